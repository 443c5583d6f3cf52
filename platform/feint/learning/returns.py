"""The one estimator of returns: λ-returns, whose advantage is GAE, and n-step returns."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from feint.datasets.reader import Dataset


class NStep(NamedTuple):
    """The n-step return of each step is `reward + weight × value[later]`."""

    reward: Tensor
    weight: Tensor
    """The discount of `later`, or 0 if the episode has terminated before it."""
    later: Tensor


class Trajectories:
    """The steps of many episodes, which may be interleaved. Every tensor is [steps], and an episode's are in order.

    Only termination leaves nothing more to earn. Where an episode is `truncated`, or its record just stops, its last
    state stands in for the next. A learner that sees the step's number should count a time limit as termination.
    """

    def __init__(self, episodes: Tensor, rewards: Tensor, terminated: Tensor, truncated: Tensor | None = None) -> None:
        self.rewards = rewards.double()
        self._terminated = terminated
        self._ended = terminated if truncated is None else terminated | truncated
        by_episode, self._order = episodes.sort(stable=True)
        self._place = self._order.argsort()
        self._steps_left = torch.searchsorted(by_episode, episodes, right=True) - self._place
        self._longest = int(self._steps_left.max())

    @classmethod
    def of(cls, data: Dataset, terminated: list[bool] | None = None) -> Self:
        """With the victim's rewards. `terminated` has one entry for each episode, in place of the data's own word."""
        terminated = terminated or [episode.ended == "terminated" for episode in data.episodes]
        steps = torch.arange(len(data))
        stops = torch.as_tensor(data.starts[1:])
        episodes = torch.searchsorted(stops, steps, right=True)
        is_last = steps + 1 == stops[episodes]
        return cls(episodes, torch.cat(list(data.rewards())), is_last & torch.tensor(terminated)[episodes])

    def lambda_returns(
        self, values: Tensor, discount: float, gae_lambda: float, last_values: Tensor | None = None
    ) -> Tensor:
        """Less `values`, these are the generalised advantages of Schulman et al.

        `last_values` are of the states that the episodes which are still running have reached, in the order of their
        last steps. Any after those, which are of episodes that have yet to take a step, are ignored.
        """
        return self.retrace(values, values, discount, gae_lambda, last_values)

    def retrace(
        self, values: Tensor, q_values: Tensor, discount: float, traces: Tensor | float, last_values: Tensor | None
    ) -> Tensor:
        """Munos et al.'s target for each step's action. With Q = V and λ for every trace, it is the λ-return."""
        following = self._later(1)
        next_values = values[following]
        if last_values is not None:
            [running] = ((self._steps_left == 1) & ~self._ended).nonzero(as_tuple=True)
            next_values[running] = last_values[: len(running)]
        td_errors = self.rewards + discount * next_values.double() * ~self._terminated - q_values
        next_traces = traces[following] if isinstance(traces, Tensor) else traces
        return (q_values + self._discounted_sums(td_errors, discount * next_traces)).float()

    def first_returns(self, discount: float, gae_lambda: float) -> Tensor:
        """The λ-returns before anything is learned, when every state is taken to be worth the same."""
        usual = self.rewards.mean() / (1 - discount * (~self._terminated).double().mean() + 1e-6)
        return self.lambda_returns(usual.expand_as(self.rewards), discount, gae_lambda)

    def returns(self, discount: float) -> Tensor:
        """The discounted sum of the recorded rewards, from each step on."""
        return self._discounted_sums(self.rewards, discount)

    def n_step(self, discount: float, n: int) -> NStep:
        returns = self.returns(discount)
        later = self._later(n)
        inside = self._steps_left > n
        reward = returns - discount**n * returns[later] * inside
        weight = discount ** self._steps_left.clamp_max(n) * (inside | ~self._terminated[later])
        return NStep(reward.float(), weight.float(), later)

    def _later(self, steps: int) -> Tensor:
        """For each step, the index of the one that comes this much later in its episode, or else of the last."""
        return self._order[self._place + (self._steps_left - 1).clamp_max(steps)]

    def _discounted_sums(self, terms: Tensor, decay: Tensor | float) -> Tensor:
        """Each pass doubles the steps that a sum covers, so a long episode needs no long loop."""
        weights = decay * (self._steps_left > 1).double()
        covered = 1
        while covered < self._longest:
            later = self._later(covered)
            terms = terms + weights * terms[later]
            weights = weights * weights[later]
            covered *= 2
        return terms
