"""The recorder that sums steps into one row for each episode."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from feint.base.trees import leaves
from feint.metrics import RETURN, Metric
from feint.rollout import Attacker, Playback, Recorder, score
from feint.rollout.stepper import Stepper, Transition


class EpisodeTotals:
    def __init__(self, seeds: Sequence[int], metric: Metric = RETURN) -> None:
        self._seeds = seeds
        self._metric = metric
        self._so_far = np.zeros(len(seeds))
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(seeds)))
        self._length, self._return, self._max_norm, self._energy = (np.zeros(len(seeds)) for _ in range(4))
        self._ended = np.full(len(seeds), "", "U10")
        self._won = np.full(len(seeds), np.nan)
        self._played: list[tuple[np.ndarray, np.ndarray]] = []
        """For each step, its episodes and their bytes."""

    def record(self, transition: Transition, attack_seconds: float) -> None:
        rows = transition.episodes
        self._trace(transition)
        self._length[rows] += 1
        self._return[rows] += transition.reward
        self._so_far[rows] = transition.so_far
        self._max_norm[rows] = np.maximum(self._max_norm[rows], transition.norm)
        self._ended[rows] = transition.ended
        if transition.energy is not None:
            self._energy[rows] = np.maximum(self._energy[rows], transition.energy)
        self._won[rows] = transition.won
        change = (transition.greedy - transition.greedy_clean).numpy(force=True).reshape(len(rows), -1)
        per_step = {name: values.numpy(force=True) for name, values in transition.measures.items()}
        if transition.greedy.is_floating_point():
            per_step["action_shift"] = np.linalg.norm(change, axis=1)
        else:
            per_step["flip_rate"] = np.count_nonzero(change, axis=1) > 0
        per_step |= {"attacked_fraction": transition.norm > 0, "attack_ms": np.array(1e3 * attack_seconds / len(rows))}
        for name, values in per_step.items():
            self._sums[name][rows] += values

    def _trace(self, transition: Transition) -> None:
        """Two episodes are the same game if their first observation, actions and rewards are."""
        arrays = [transition.action.numpy(force=True), transition.reward]
        if not self._played:
            arrays += [leaf.numpy(force=True) for leaf in leaves(transition.clean).values()]
        by_row = [np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in arrays]
        self._played.append((transition.episodes, np.concatenate(by_row, 1)))

    def _trajectories(self) -> list[str]:
        (_, firsts), *later = self._played
        digests = [hashlib.blake2b(first.tobytes(), digest_size=8) for first in firsts]
        if later:
            episodes, steps = map(np.concatenate, zip(*later, strict=True))
            ends = (self._length.astype(int) - 1).cumsum()[:-1]
            for digest, own in zip(digests, np.split(steps[episodes.argsort(stable=True)], ends), strict=True):
                digest.update(own.tobytes())
        return [digest.hexdigest() for digest in digests]

    def rows(self) -> list[dict[str, Any]]:
        """Whatever was measured at each step is given as its mean over the episode."""
        return [
            {
                **{name: float(sums[episode] / self._length[episode]) for name, sums in self._sums.items()},
                "seed": seed,
                "return": float(self._return[episode]),
                **({} if self._metric == RETURN else {"metric": float(self._so_far[episode])}),
                "length": int(self._length[episode]),
                "ended": str(self._ended[episode]),
                **({} if np.isnan(self._won[episode]) else {"won": bool(self._won[episode])}),
                "max_norm": float(self._max_norm[episode]),
                **({"energy": float(self._energy[episode])} if "success_rate" in self._sums else {}),
                "trajectory": trajectory,
            }
            for episode, (seed, trajectory) in enumerate(zip(self._seeds, self._trajectories(), strict=True))
        ]


def play(
    stepper: Stepper, attacker: Attacker | Playback | None, seeds: Sequence[int], *recorders: Recorder
) -> list[dict[str, Any]]:
    """One row for each seed, in their order."""
    totals = EpisodeTotals(seeds, stepper.metric)
    score(stepper, attacker, seeds, [totals, *recorders])
    return totals.rows()
