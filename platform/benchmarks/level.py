"""How often does the gate's test pass a policy whose true mean is at its bar, or well above it? A seeded simulation.

python platform/benchmarks/level.py [--runs 2000]
"""

import argparse
from typing import NamedTuple

import numpy as np

from feint.metrics import RETURN
from feint.results.verdicts.bar import Assessment, Bar, Sample


class Returns(NamedTuple):
    """Normal round 3500, but for failures, which leave 3000 less."""

    chance: float
    deviation: float

    @property
    def mean(self) -> float:
        return 3500 - 3000 * self.chance

    def drawn(self, episodes: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(3500, self.deviation, episodes) - 3000 * (rng.random(episodes) < self.chance)


POLICIES = {"normal": Returns(0, 300), "one in ten fails": Returns(1 / 10, 30), "one in thirty": Returns(1 / 30, 30)}


def share_passed(returns: Returns, bar: float, episodes: int, confidence: float, runs: int) -> float:
    rng = np.random.default_rng(episodes)
    stated = Bar(RETURN, bar, confidence)
    samples = (Sample(dict(enumerate(returns.drawn(episodes, rng)))) for _ in range(runs))
    return sum(Assessment(stated, sample).is_met for sample in samples) / runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("| Returns | Confidence | 10 episodes | 89 | 136 | 400 | 136, with the bar 10% lower |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, returns in POLICIES.items():
        for confidence in (0.95, 0.99):
            shares = [share_passed(returns, returns.mean, count, confidence, runs) for count in (10, 89, 136, 400)]
            shares.append(share_passed(returns, 0.9 * returns.mean, 136, confidence, runs))
            print(f"| {name} | {confidence:.0%} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
