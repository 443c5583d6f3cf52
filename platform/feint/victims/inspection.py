"""Checks that a policy fits its environment, and finds what attacks may ask of it."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from feint.envs import make_env, spaces_of
from feint.envs.batch import batched
from feint.envs.recipe import Recipe
from feint.envs.saving import copy_state
from feint.envs.spaces import MASK
from feint.errors import InputError, brief
from feint.trees import Tree, leaves, tree_map
from feint.victims.actions import Actions, Continuous, Discrete
from feint.victims.policy import Decision, Policy

_CONSTANT = 1e-3
_COMPARED_STEPS = 30


@dataclass(frozen=True)
class Traits:
    observation_space: gymnasium.Space
    offers: frozenset[str]
    """Among `gradients`, `q_values`, `value`, `state_value` (either of those two), `discrete_actions` and
    `a_single_discrete_action`."""
    doubts: tuple[str, ...] = ()


def probes(recipe: Recipe, count: int) -> Tree:
    """A batch of real observations, met under seeded random actions."""
    with make_env(recipe) as env:
        try:
            env.action_space.seed(0)
            seen = [copy.deepcopy(env.reset(seed=0)[0])]
            while len(seen) < count:
                observation, _, *ended, _ = env.step(_any_action(env.action_space, seen[-1]))
                seen.append(copy.deepcopy(env.reset()[0] if any(ended) else observation))
            return batched(seen)
        except Exception as error:
            raise InputError(f"{recipe.name} gives no observation that feint can use: {brief(error)}") from error


def restorable(recipe: Recipe) -> bool:
    """Whether a copy of the environment, given the same random draws, goes on as the original does."""
    if recipe.atari:
        return True
    with make_env(recipe) as env, make_env(recipe) as twin:
        env.action_space.seed(0)
        twin.reset(seed=1)
        observation, ended = env.reset(seed=0)[0], [False]
        for step in range(_COMPARED_STEPS):
            if any(ended):
                observation = env.reset()[0]
            if any(ended) or step % 10 == 0:
                copy_state(env, twin, None)
            action = _any_action(env.action_space, observation)
            observation, reward, *ended, _ = env.step(action)
            try:
                if not data_equivalence((observation, reward, *ended), twin.step(action)[:4], exact=True):
                    return False
            except Exception:
                return False
    return True


def _any_action(space: gymnasium.Space, observation: Tree) -> Any:
    mask = next((leaf for path, leaf in leaves(observation).items() if path.rpartition(".")[2] == MASK), None)
    if mask is None or not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.sample()
    legal = (np.ravel(mask) > 0).astype(np.int8)
    if isinstance(space, spaces.Discrete):
        return space.sample(legal)
    rows = legal.reshape(len(space.nvec), -1) if np.ndim(mask) == 2 else np.split(legal, space.nvec.cumsum()[:-1])
    return space.sample(tuple(row[:count] for row, count in zip(rows, space.nvec, strict=True)))


def misfit(recipe: Recipe, cause: str, remedy: str = "give the `env` that it was trained in") -> InputError:
    return InputError(f"the policy does not fit {recipe.name}: {cause}; {remedy}")


@torch.no_grad()
def first_decision(policy: Policy, observation: Tree) -> Decision:
    found = list(leaves(observation).values())
    try:
        return policy(observation, policy.initial_memory(len(found[0])))
    except Exception as error:
        shapes = ", ".join(str(tuple(leaf.shape[1:])) for leaf in found)
        raise misfit(policy.recipe, f"observations of shape {shapes} raise {brief(error)}") from error


def inspect_policy(policy: Policy) -> Traits:
    """Run the policy on a first observation. Raises `InputError` if the two do not fit."""
    recipe = policy.recipe
    observation_space, action_space = spaces_of(recipe)
    if policy.observation_shape not in (None, observation_space.shape):
        raise misfit(
            recipe, f"it takes observations of shape {policy.observation_shape}, not {observation_space.shape}"
        )
    if policy.normalizer and not all((std > 0).all() for std in leaves(policy.normalizer.std).values()):
        raise InputError("the normaliser's std must be positive everywhere; add its epsilon")
    first = tree_map(lambda x: torch.cat([x, x]), probes(recipe, 1))
    decision = first_decision(policy, tree_map(torch.clone, first))
    try:
        with torch.enable_grad():
            observation = tree_map(lambda x: x.requires_grad_(x.is_floating_point()), first)
            differentiable = policy(observation, policy.initial_memory(2)).actions.parameters.requires_grad
    except Exception:
        differentiable = False
    if not _fits(decision.actions, action_space):
        kind = "discrete" if isinstance(decision.actions, Discrete) else "continuous"
        shape = tuple(decision.actions.parameters.shape[1:])
        raise misfit(recipe, f"it gives {kind} outputs of shape {shape}, and the actions are {action_space}")
    offers = {
        "gradients": differentiable,
        "q_values": decision.q_values is not None,
        "value": decision.value is not None,
        "state_value": decision.value is not None or decision.q_values is not None,
        "discrete_actions": isinstance(decision.actions, Discrete),
        "a_single_discrete_action": isinstance(action_space, spaces.Discrete),
    }
    offered = frozenset(name for name, present in offers.items() if present)
    return Traits(observation_space, offered, (*policy.doubts, *_strangers(policy)))


def _strangers(policy: Policy) -> list[str]:
    """Inputs that never varied in training and do here. That is how a changed simulator shows."""
    if policy.normalizer is None or all((std > _CONSTANT).all() for std in leaves(policy.normalizer.std).values()):
        return []
    scores = leaves(replace(policy.normalizer, clip=None)(probes(policy.recipe, 100)))
    count = sum(
        int(((scores[path].abs().amax(0) > 1000) & (std <= _CONSTANT)).sum())
        for path, std in leaves(policy.normalizer.std).items()
    )
    return [f"{count} inputs that were constant in training vary in {policy.recipe.name}"] * (count > 0)


def _fits(actions: Actions, space: gymnasium.Space) -> bool:
    shape = tuple(actions.parameters.shape)
    if isinstance(actions, Continuous):
        return isinstance(space, spaces.Box) and shape == (2, *space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return shape == (2, *space.shape, space.nvec.max()) and not space.start.any()
    return isinstance(space, spaces.Discrete) and shape == (2, space.n) and not space.start
