"""Replay of whole episodes, which recurrent agents need."""

from collections import defaultdict, deque
from typing import Any

import numpy as np


class EpisodeReplay:
    def __init__(self, capacity: int, seed: int | None) -> None:
        self._episodes: deque[dict[str, np.ndarray]] = deque(maxlen=capacity)
        self._unfinished: dict[str, list[Any]] = defaultdict(list)
        self._rng = np.random.default_rng(seed)
        self.added = 0

    def add(self, chunk: Any) -> None:
        """A piece of an RLlib episode, as lists. Its first observation is the last of the piece before."""
        self._unfinished[chunk.id_].append(chunk)
        if not chunk.is_done:
            return
        chunks = self._unfinished.pop(chunk.id_)
        seen = [step for part in chunks for step in part.get_observations()[:-1]]
        episode = {key: np.stack([step[key] for step in seen]) for key in seen[0]}
        episode["actions"] = np.stack([action for part in chunks for action in part.get_actions()])
        episode["rewards"] = np.array([reward for part in chunks for reward in part.get_rewards()], np.float32)
        episode["real"] = np.ones_like(episode["rewards"])
        # A time limit is an end too. Nothing trains the memory past it, so a value from there would drift.
        episode["terminateds"] = np.arange(len(seen)) == len(seen) - 1
        self._episodes.append(episode)
        self.added += 1

    def sample(self, count: int) -> dict[str, np.ndarray]:
        """[count, steps, ...], padded to the longest. Padding is not `real`."""
        episodes = [self._episodes[index] for index in self._rng.choice(len(self._episodes), count, replace=False)]
        longest = max(len(episode["real"]) for episode in episodes)
        batch = {}
        for key, first in episodes[0].items():
            batch[key] = np.zeros((count, longest, *first.shape[1:]), first.dtype)
            for row, episode in zip(batch[key], episodes, strict=True):
                row[: len(episode[key])] = episode[key]
        return batch
