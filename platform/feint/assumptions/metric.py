"""Looks for a metric in an environment's `info`, so that a wrong key is found before any work."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from feint.base.errors import InputError, StepError
from feint.base.seeds import Split
from feint.metrics import Metric
from feint.rollout.stepper import Stepper
from feint.simulators import make_env
from feint.simulators.masks import any_action
from feint.simulators.recipe import Recipe
from feint.victims.policy import Policy


def try_metric(metric: Metric, recipe: Recipe, policy: Policy | None, max_steps: int) -> None:
    """A key may come only with a failure or only with a success, so random actions play, and then the policy."""
    if not metric.lacking({}):
        return
    keys: dict[str, None] = {}
    try:
        for info in chain(_at_random(recipe, max_steps), _as_played(policy, recipe, max_steps) if policy else ()):
            if not metric.lacking(info):
                return
            keys |= dict.fromkeys(info)
    except StepError as error:
        raise InputError(str(error)) from error
    raise InputError(f"the info of {recipe.name} has {metric.lacking(keys)}")


def _at_random(recipe: Recipe, max_steps: int) -> Iterator[dict[str, Any]]:
    with make_env(recipe) as env:
        env.action_space.seed(0)
        observation, _ = env.reset(seed=int(Split.FIT))
        for _ in range(max_steps):
            observation, _, terminated, truncated, info = env.step(any_action(env.action_space, observation))
            yield info
            if terminated or truncated:
                return


def _as_played(policy: Policy, recipe: Recipe, max_steps: int) -> Iterator[dict[str, Any]]:
    with closing(Stepper(policy, recipe=recipe, max_steps=max_steps)) as stepper:
        stepper.reset([int(Split.FIT)])
        while stepper.running:
            yield stepper.step(None).infos[0]
