"""Looks for a metric in an environment's `info`, so that a wrong key is found before any work."""

from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any

from feint.base.errors import InputError, StepError
from feint.base.seeds import Split
from feint.metrics import Metric
from feint.rollout import score
from feint.rollout.stepper import Stepper, Transition
from feint.simulators import make_env
from feint.simulators.random_play import episodes_at_random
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
    """Of one episode's steps."""
    with make_env(recipe) as env:
        after_the_reset = islice(episodes_at_random(env, int(Split.FIT)), 1, 1 + max_steps)
        yield from (moment.info for moment in takewhile(lambda moment: moment.age > 0, after_the_reset))


class _Infos(list[dict[str, Any]]):
    def record(self, transition: Transition, attack_seconds: float) -> None:
        self.append(dict(transition.infos[0]))


def _as_played(policy: Policy, recipe: Recipe, max_steps: int) -> Iterator[dict[str, Any]]:
    infos = _Infos()
    score(Stepper(policy, recipe=recipe, max_steps=max_steps), None, [int(Split.FIT)], [infos])
    yield from infos
