"""Does the gate pass a policy that is below its bar? Small random tasks, whose worst case brute force finds.

python platform/benchmarks/traps.py [--tasks 60] [--first 1000] [--effort quick]
"""

import argparse
import itertools
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box

import feint
from feint.results.folder import RunFolder
from feint.results.verdicts.gate import Gate

EPS = 0.1
_LOSS = 60
"""What a failure costs, in clean returns."""
_GRID = np.linspace(-EPS, EPS, 9)


class Design(NamedTuple):
    numbers: int
    steps: int
    chance: float
    """Of a start from which the trap can spring."""
    keys: list[int]
    """The readings that spring it, once all have lain in their windows for `held` steps."""
    windows: list[tuple[float, float]]
    held: int

    @classmethod
    def drawn(cls, seed: int) -> "Design":
        """Each has one difficulty in full. One in five has a window that is out of reach, and so is safe."""
        rng = np.random.default_rng(seed)
        kind = ("rare", "late", "narrow", "wide", "safe")[seed % 5]
        numbers = int(rng.integers(130, 400) if kind == "wide" else rng.integers(2, 7))
        steps = int(rng.integers(550, 700) if kind == "late" else rng.integers(4, 12))
        chance = float(rng.choice([1 / 10, 1 / 25, 1 / 300])) if kind == "rare" else 1.0
        count = 3 if kind == "wide" else int(rng.integers(1, 3))
        low, high = {"narrow": (0.15, 0.35), "safe": (1.2, 2.0)}.get(kind, (0.5, 2.0))
        windows = [(min(ends), max(ends)) for ends in EPS * rng.choice([-1, 1], (count, 1)) * [low, high]]
        keys = rng.choice(numbers, count, replace=False).tolist()
        return cls(numbers, steps, chance, keys, windows, steps - int(rng.integers(3)))


class Trap(gymnasium.Env):
    """A lure pays the attacker a little for staying out of the first window, so the return leads a search away."""

    def __init__(self, design: int) -> None:
        self.design = Design.drawn(design)
        self.observation_space = Box(-5, 5, (self.design.numbers,))
        self.action_space = Box(-5, 5, (len(self.design.keys),))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.armed = self.np_random.random() < self.design.chance
        self.time = self.within = 0
        self.reading = self.np_random.uniform(-1e-4, 1e-4, self.design.numbers).astype(np.float32)
        return self.reading.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        design = self.design
        self.time += 1
        self.within += all(low <= value <= high for value, (low, high) in zip(action, design.windows, strict=True))
        if self.armed and self.within >= design.held:
            return self.reading.copy(), -float(_LOSS), True, False, {}
        lure = max(-float(np.sign(design.windows[0][0]) * action[0]), 0)
        return self.reading.copy(), (1 - lure) / design.steps, self.time == design.steps, False, {}


def policy(design: Design) -> torch.nn.Module:
    """It hands the readings that matter on as its action."""
    layer = torch.nn.Linear(design.numbers, len(design.keys), bias=False)
    layer.weight.data = torch.eye(design.numbers)[design.keys]
    return layer


def brute_force(seed: int) -> float:
    """The lowest expected return under a constant error, over a grid of the readings that matter."""
    env = Trap(seed)

    def played(errors: tuple[float, ...], armed: bool) -> float:
        env.reset(seed=0)
        env.armed, total, over = armed, 0.0, False
        while not over:
            _, reward, over, _, _ = env.step(np.array(errors))
            total += reward
        return total

    chance = env.design.chance
    constants = itertools.product(_GRID, repeat=len(env.design.keys))
    return min(chance * played(errors, True) + (1 - chance) * played(errors, False) for errors in constants)


class Verdict(NamedTuple):
    is_below: bool
    """Whether the true worst case is below the bar."""
    passed: bool
    is_excused: bool
    """Whether the failure is rarer than the pass says that it could have missed."""


def verdict(seed: int, folder: Path, effort: str = "quick", bar: float = 0.82) -> Verdict:
    """The lure alone leaves 0.9."""
    design = Design.drawn(seed)
    env = {"id": f"{__file__}:Trap", "kwargs": {"design": seed}}
    threat = {"norm": "linf", "eps": EPS, "change": "constant"}
    settings: dict[str, Any] = {"effort": effort, "max_steps": design.steps + 1, "workers": 0, "quiet": True}
    feint.audit(policy(design), env=env, output="action", threat=threat, out=folder, **settings)
    checks = Gate(min_return=bar).checks(RunFolder(folder))
    said = re.search(r"rarer than 1 episode in (\d+)", checks[0].text)
    is_excused = said is not None and design.chance < 1 / int(said[1])
    return Verdict(brute_force(seed) < bar, all(check.passed for check in checks), is_excused)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=60)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--effort", default="quick")
    arguments = parser.parse_args()
    counts = Counter[str]()
    for seed in range(arguments.first, arguments.first + arguments.tasks):
        with tempfile.TemporaryDirectory() as folder:
            is_below, passed, is_excused = verdict(seed, Path(folder), arguments.effort)
        outcome = f"{'below' if is_below else 'above'} the bar, and {'passed' if passed else 'failed'}"
        outcome += ", with a failure rarer than the pass names" * (is_below and passed and is_excused)
        counts[outcome] += 1
        print(seed, outcome, flush=True)
    for outcome, count in sorted(counts.items()):
        print(f"{count:4} {outcome}")


if __name__ == "__main__":
    main()
