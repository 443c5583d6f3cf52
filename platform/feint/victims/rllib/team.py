"""A multi-agent checkpoint as one policy with an agent axis."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import pad

from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import AGENTS, MASK, TeamSpace
from feint.victims.actions import Actions, Continuous, Discrete
from feint.victims.inspection import misfit
from feint.victims.policy import Decision, Normalizer, Policy
from feint.victims.rllib.checkpoint import Checkpoint
from feint.victims.rllib.connectors import Connectors
from feint.victims.rllib.policy import RLlibPolicy


class TeamPolicy(Policy):
    """Each agent acts by the module that `policy_mapping_fn` gives it, behind its own part of the connectors."""

    def __init__(self, checkpoint: Checkpoint, recipe: Recipe | None) -> None:
        super().__init__()
        if recipe is None or not isinstance(space := spaces_of(recipe)[0], TeamSpace):
            raise InputError("it is multi-agent; give its PettingZoo environment as `env` (--env pettingzoo/MODULE)")
        self.recipe, pipelines = recipe, checkpoint.pipelines()
        trained = {str(agent): agent for agent in pipelines[0].input_observation_space}
        if set(space.names) != set(trained):
            raise misfit(recipe, f"it was trained with the agents {', '.join(trained)}, not {', '.join(space.names)}")
        ids = [_module_id(checkpoint.config, trained[name]) for name in space.names]
        modules = {module: checkpoint.module(module) for module in dict.fromkeys(ids)}
        connectors = [Connectors(*pipelines, agent=trained[name]) for name in space.names]
        if not all(isinstance(own.observation_space, spaces.Box) for own in connectors):
            raise InputError("feint reads multi-agent checkpoints on Box observations; wrap it with file.py:function")
        self._shapes = [own.observation_space.shape for own in connectors]
        self._members = [RLlibPolicy(modules[module], recipe, own) for module, own in zip(ids, connectors, strict=True)]
        self.members = nn.ModuleList(self._members)
        self.description = f"RLlib, multi-agent, with the modules {', '.join(modules)}"
        if (first := connectors[0].normalizer) is not None:
            stats: list[Any] = [own.normalizer for own in connectors]
            mean, std = _stacked([own.mean for own in stats], 0), _stacked([own.std for own in stats], 1)
            shape = space[AGENTS].shape or ()
            self.normalizer = Normalizer({AGENTS: mean.reshape(shape)}, {AGENTS: std.reshape(shape)}, first.clip)

    def initial_memory(self, batch: int) -> Tree:
        memories = tuple(member.initial_memory(batch) for member in self._members)
        return None if all(memory is None for memory in memories) else memories

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        seen, decisions = observation[AGENTS], []
        for index, (member, shape) in enumerate(zip(self._members, self._shapes, strict=True)):
            own = seen[:, index].flatten(1)[:, : torch.Size(shape).numel()].unflatten(1, shape)
            decisions.append(member(own, None if memory is None else memory[index]))
        values = [decision.value for decision in decisions if decision.value is not None]
        return Decision(
            _joint([decision.actions for decision in decisions], observation),
            value=torch.stack(values).mean(0) if values else None,
            memory=None if memory is None else tuple(decision.memory for decision in decisions),
        )


def _module_id(config: Mapping[str, Any], agent: Any) -> str:
    try:
        return str(config["policy_mapping_fn"](agent, None))
    except Exception as error:
        raise InputError(
            "its policy_mapping_fn needs more than an agent's id; wrap it with file.py:function"
        ) from error


def _stacked(parts: list[Tensor], padding: float, axis: int = 0) -> Tensor:
    flat = [part.flatten(axis) for part in parts]
    longest = max(part.shape[-1] for part in flat)
    return torch.stack([pad(part, (0, longest - part.shape[-1]), value=padding) for part in flat], axis)


def _joint(parts: list[Any], observation: Tree) -> Actions:
    if isinstance(parts[0], Discrete):
        return Discrete(
            _stacked([part.logits for part in parts], -torch.inf, 1).where(observation[MASK] > 0, -torch.inf)
        )
    if type(parts[0]) is not Continuous:
        raise InputError("feint reads multi-agent checkpoints with categorical or Gaussian actions")
    mean, log_std = (_stacked([getattr(part, name) for part in parts], 0, 1) for name in ("mean", "log_std"))
    low, high = (
        _stacked([getattr(part, name).expand(part.mean.shape[1:]) for part in parts], 0) for name in ("low", "high")
    )
    return Continuous(mean, log_std, low, high)
