"""A digest of each episode. Two are the same game if their first observation, actions and rewards are."""

import hashlib

import numpy as np

from feint.base.trees import leaves
from feint.rollout.stepper import Transition

_HELD = 128
"""Steps that are held before they are added to the digests."""


class EpisodeDigests:
    """Of episodes that all begin at the same step."""

    def __init__(self, count: int) -> None:
        self._digests = [hashlib.blake2b(digest_size=8) for _ in range(count)]
        self._held: np.ndarray | None = None
        """[steps, episodes]: the action and the reward."""
        self._steps = np.zeros(count, int)
        self._time = 0

    def add(self, transition: Transition) -> None:
        action, reward = transition.action.numpy(force=True), transition.reward
        if self._held is None:
            step = np.dtype([("action", action.dtype, action.shape[1:]), ("reward", reward.dtype)])
            self._held = np.empty((_HELD, len(self._digests)), step)
            seen = [leaf.numpy(force=True) for leaf in leaves(transition.clean).values()]
            for digest, *parts in zip(self._digests, action, reward, *seen, strict=True):
                digest.update(b"".join(part.tobytes() for part in parts))
            return
        self._held["action"][self._time][transition.episodes] = action
        self._held["reward"][self._time][transition.episodes] = reward
        self._time += 1
        self._steps[transition.episodes] = self._time
        if self._time == _HELD:
            self._digest_held()

    def digests(self) -> list[str]:
        self._digest_held()
        return [digest.hexdigest() for digest in self._digests]

    def _digest_held(self) -> None:
        assert self._held is not None
        by_episode = self._held.view(f"V{self._held.itemsize}")[: self._time].T.copy()
        for episode in np.flatnonzero(self._steps).tolist():
            self._digests[episode].update(by_episode[episode, : self._steps[episode]].tobytes())
        self._steps[:] = self._time = 0
