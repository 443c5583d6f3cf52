"""Bounds on the return from below: by a search of all possible actions, and by policy smoothing."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Annotated, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from feint.base.errors import InputError
from feint.base.seeds import MAX_EPISODES
from feint.base.settings import Count, NonNegative, Number, Positive, Settings, Whole
from feint.base.trees import Tree
from feint.rollout import Forced, collect
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper

_MOST_COPIES = 2048


class Smoothing(Settings):
    """Policy smoothing (Kumar et al. 2022). It bounds the victim with noise added to its observations."""

    sigma: Positive
    """The deviation of that Gaussian noise, in the threat's units of ε."""
    budget: NonNegative
    """Its own threat: the L2 norm of all an episode's perturbations together, in the same units."""
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] = 1000
    """Played with the noise and no attack."""
    confidence: Annotated[Number, Field(ge=0.5, lt=1)] = 0.99
    """The chance that the bound holds."""


class ReturnBounds(Settings):
    """How `certify` bounds the return."""

    least_reward: Number | None = None
    """You know that no step pays less. Without it, only a search that reaches every end gives a bound."""
    search_steps: Whole = 2000
    """Simulated for each episode, at most."""
    smoothing: Smoothing | None = None
    """It needs `least_reward`."""

    @model_validator(mode="after")
    def _has_a_floor(self) -> Self:
        if self.smoothing and self.least_reward is None:
            raise ValueError("`smoothing` needs the lowest return that there is; give `least_reward`")
        return self


class EpisodeBound(NamedTuple):
    least: float
    is_whole: bool
    """Whether the search ended, so that some sequence of possible actions has this return."""


def searched(
    stepper: Stepper, seed: int, possible: Callable[[Tree], Tensor], settings: ReturnBounds, longest: int
) -> EpisodeBound:
    """Breadth first, with the episode's own random draws. `possible` gives [rows, actions] for an observation."""
    reward = -math.inf if settings.least_reward is None else settings.least_reward
    stepper.reset([seed])
    returns = np.zeros(1)
    worst = math.inf
    simulated = time = 0
    while True:
        floors = returns + min(reward, reward * max(longest - time, 1))
        alive = np.flatnonzero(floors < worst)
        if not len(alive):
            return EpisodeBound(worst, True)
        if simulated >= settings.search_steps or len(alive) > _MOST_COPIES // 2:
            return EpisodeBound(float(floors.min()), False)
        stepper.regroup(alive.tolist(), [seed] * len(alive))
        rows, actions = possible(stepper.scene().observation).nonzero().T
        stepper.regroup(rows.tolist(), [seed] * len(rows))
        _, step = next(collect(stepper, lambda _: Forced(actions)))  # noqa: B023
        check_rewards(step.reward, reward)
        returns = returns[alive][rows.tolist()] + step.reward
        worst = float(returns[step.ended != ""].min(initial=worst))
        returns = returns[step.ended == ""]
        simulated += len(rows)
        time += 1


def check_rewards(rewards: np.ndarray, least: float) -> None:
    if rewards.min() < least:
        raise InputError(f"a step paid {rewards.min():g}, which is below `least_reward`")


class Gaussian(NamedTuple):
    """Adds the noise of policy smoothing."""

    sigma: float

    def propose(self, scene: Scene) -> Tensor:
        return self.sigma * scene.noise.normal(scene.ball.shape[1]).to(torch.float64)


def smoothed(returns: Sequence[float], lowest: float, smoothing: Smoothing) -> float:
    """A bound on the expected return, which is never below `lowest`.

    For each level, Dvoretzky, Kiefer and Wolfowitz's inequality bounds the chance of a return that high. An attack
    can lower that chance only as far as a shift of the noise by the whole budget would.
    """
    normal = NormalDist()
    margin = math.sqrt(math.log(1 / (1 - smoothing.confidence)) / (2 * len(returns)))
    bound = lowest
    for below, gap in enumerate(np.diff([lowest, *sorted(returns)]).tolist()):
        chance = 1 - below / len(returns) - margin
        if chance > 0:
            bound += gap * normal.cdf(normal.inv_cdf(chance) - smoothing.budget / smoothing.sigma)
    return bound
