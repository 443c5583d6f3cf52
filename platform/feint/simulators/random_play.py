"""One environment played by itself under random actions, which is how feint finds out what it does."""

import copy
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from feint.base import heartbeat
from feint.base.trees import Tree
from feint.simulators.masks import any_action


class Moment(NamedTuple):
    """What a reset or a step gave. The observation is a copy."""

    observation: Tree
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    age: int = 0
    """The steps that the episode has played."""
    action: Any = None
    """The last of them."""

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


Choose: TypeAlias = Callable[[Moment], Any]


def start(env: gymnasium.Env, seed: int | None) -> Moment:
    observation, info = env.reset(seed=seed)
    return Moment(copy.deepcopy(observation), info)


def play_on(env: gymnasium.Env, moment: Moment, choose: Choose) -> Iterator[Moment]:
    """The moments after this one, to the episode's end."""
    while not moment.ended:
        heartbeat.beat()
        action = choose(moment)
        observation, reward, terminated, truncated, info = env.step(copy.copy(action))
        outcome = np.asarray(reward).item(), bool(terminated), bool(truncated)
        moment = Moment(copy.deepcopy(observation), info, *outcome, moment.age + 1, action)
        yield moment


def episodes_at_random(env: gymnasium.Env, first_seed: int) -> Iterator[Moment]:
    """Without end, each on the next seed."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(first_seed)
    for seed in count(first_seed):
        first = start(env, seed)
        yield first
        yield from play_on(env, first, lambda moment: any_action(actions, moment.observation))
