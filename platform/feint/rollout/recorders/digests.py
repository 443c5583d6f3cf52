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
        """[steps, episodes]: the bytes of each."""
        self._steps = np.zeros(count, int)
        self._time = 0

    def add(self, transition: Transition) -> None:
        played = _records(transition.action.numpy(force=True), transition.reward)
        if self._held is None:
            self._held = np.empty((_HELD, len(self._digests)), played.dtype)
            seen = _records(*(leaf.numpy(force=True) for leaf in leaves(transition.clean).values()))
            for digest, own, first in zip(self._digests, played, seen, strict=True):
                digest.update(own.tobytes() + first.tobytes())
            return
        self._held[self._time, transition.episodes] = played
        self._time += 1
        self._steps[transition.episodes] = self._time
        if self._time == _HELD:
            self._digest_held()

    def digests(self) -> list[str]:
        self._digest_held()
        return [digest.hexdigest() for digest in self._digests]

    def _digest_held(self) -> None:
        assert self._held is not None
        for episode in np.flatnonzero(self._steps).tolist():
            self._digests[episode].update(self._held[: self._steps[episode], episode].tobytes())
        self._steps[:] = self._time = 0


def _records(*arrays: np.ndarray) -> np.ndarray:
    """[rows]: each row's part of all the arrays, as one run of bytes."""
    by_row = [np.ascontiguousarray(array).reshape(len(array), -1) for array in arrays]
    runs = [part.view(f"V{part.shape[1] * part.itemsize}").ravel() for part in by_row if part.size]
    joined = np.empty(len(arrays[0]), [(f"part{index}", run.dtype) for index, run in enumerate(runs)])
    for index, run in enumerate(runs):
        joined[f"part{index}"] = run
    return joined.view(f"V{joined.itemsize}")
