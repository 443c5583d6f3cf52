"""The recorder that sums steps into one row for each episode."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from feint.metrics import RETURN, Metric
from feint.rollout import Attacker, Playback, Recorder, score
from feint.rollout.recorders.digests import EpisodeDigests
from feint.rollout.stepper import Stepper, Transition


class EpisodeTotals:
    def __init__(self, seeds: Sequence[int], metric: Metric = RETURN) -> None:
        self._seeds = seeds
        self._metric = metric
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(seeds)))
        self._so_far, self._return, self._max_norm, self._energy = np.zeros((4, len(seeds)))
        self._length = np.zeros(len(seeds), int)
        self._endings: list[dict[str, Any]] = [{}] * len(seeds)
        self._digests = EpisodeDigests(len(seeds))
        self._time = 0

    def record(self, transition: Transition, attack_seconds: float) -> None:
        running = len(transition.episodes)
        rows: Any = slice(None) if running == len(self._seeds) else transition.episodes
        self._time += 1
        self._digests.add(transition)
        self._return[rows] += transition.reward
        self._max_norm[rows] = np.maximum(self._max_norm[rows], transition.norm)
        if transition.energy is not None:
            self._energy[rows] = np.maximum(self._energy[rows], transition.energy)
        change = (transition.greedy - transition.greedy_clean).numpy(force=True).reshape(running, -1)
        per_step = {name: values.numpy(force=True) for name, values in transition.measures.items()}
        if transition.greedy.is_floating_point():
            per_step["action_shift"] = np.linalg.norm(change, axis=1)
        else:
            per_step["flip_rate"] = np.asarray(change.any(1))
        per_step |= {"attacked_fraction": transition.norm > 0, "attack_ms": np.array(1e3 * attack_seconds / running)}
        for name, values in per_step.items():
            self._sums[name][rows] += values
        if len(last := np.flatnonzero(transition.over)):
            episodes = transition.episodes[last]
            self._length[episodes] = self._time
            self._so_far[episodes] = transition.so_far[last]
            for episode, row in zip(episodes.tolist(), last.tolist(), strict=True):
                self._endings[episode] = transition.ending(row)

    def rows(self) -> list[dict[str, Any]]:
        """Of episodes that have all ended. Whatever was measured at each step is given as its mean over the episode."""
        columns = {name: (sums / self._length).tolist() for name, sums in self._sums.items()}
        columns |= {
            "seed": list(self._seeds),
            "return": self._return.tolist(),
            **({} if self._metric == RETURN else {"metric": self._so_far.tolist()}),
            "length": self._length.tolist(),
            "max_norm": self._max_norm.tolist(),
            **({"energy": self._energy.tolist()} if "success_rate" in self._sums else {}),
            "trajectory": self._digests.digests(),
        }
        rows = zip(*columns.values(), self._endings, strict=True)
        return [dict(zip(columns, row, strict=True)) | ending for *row, ending in rows]


def play(
    stepper: Stepper, attacker: Attacker | Playback | None, seeds: Sequence[int], *recorders: Recorder
) -> list[dict[str, Any]]:
    """One row for each seed, in their order."""
    totals = EpisodeTotals(seeds, stepper.metric)
    score(stepper, attacker, seeds, [totals, *recorders])
    return totals.rows()
