"""Plots the weight that a fitted `edge` gives each time step of clean Pong, against the next touch of the paddle.

python platform/benchmarks/edge_weights.py RUN PLOT [STORE]
"""

import sys
from pathlib import Path

import numpy as np

from feint.attacks.timed.explainer import Importance
from feint.base.seeds import Split
from feint.commands.episode import scored_shards
from feint.learning.fitted import Fitted
from feint.results.folder import RunFolder
from feint.results.render.style import COLOURS, chart, saved
from feint.rollout import collect
from feint.rollout.arena import Arena
from feint.runtime.worker import Worker
from feint.simulators import make_env

EPISODES = 4
AROUND = np.arange(-20, 21)
BALL_X, BALL_Y, RIGHT_SIDE = 49, 54, 170
"""Two places in Pong's memory, and an x that only a ball near the victim's paddle passes."""


def clean_game(arena: Arena, importance: Importance, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each time step, and the time steps at which the victim returned the ball."""
    stepper = arena.stepper()
    stepper.reset([seed])
    weights, places = [], []
    with make_env(arena.recipe) as twin:
        twin.reset(seed=seed)
        for scene, transition in collect(stepper, lambda _: None):
            weights.append(float(importance(scene)))
            memory = twin.get_wrapper_attr("ale").getRAM()
            places.append(float(memory[BALL_X]) if memory[BALL_Y] else np.nan)
            twin.step(int(transition.action))
    x = np.array(places)
    turns = (x[1:-1] > RIGHT_SIDE) & (x[1:-1] >= x[:-2]) & (x[1:-1] > x[2:])
    return np.array(weights), 1 + np.flatnonzero(turns)


def main(run: Path, plot: Path, store: str | None = None) -> None:
    row = next(row for row in RunFolder(run).rows() if row.attack == "edge")
    job, (step, *_) = scored_shards(run, row, store)
    worker = Worker(job.store)
    with worker.prepared(step):
        arena, _ = step.arena_and_attacker(worker)
        importance = Importance(arena, Fitted(run / row.fitted).product().tensors)
        games = [clean_game(arena, importance, seed) for seed in Split.TEST.seeds(0, EPISODES)]
    every = np.concatenate([weights for weights, _ in games])
    rallies = np.array(
        [
            (weights[touch + AROUND] - every.mean()) / every.std()
            for weights, touches in games
            for touch in touches
            if -AROUND[0] <= touch < len(weights) - AROUND[-1]
        ]
    )
    with chart((5.5, 2.8)) as axes:
        axes.fill_between(AROUND, *np.quantile(rallies, [0.25, 0.75], 0), color=COLOURS[2], alpha=0.2, linewidth=0)
        axes.plot(AROUND, rallies.mean(0), color=COLOURS[2])
        axes.axvline(0, color=COLOURS[0], linestyle="--")
        axes.set(xlabel="Time steps from the paddle's touch", ylabel="Weight, in deviations from its mean")
    plot.write_bytes(saved(axes.figure))
    peak = rallies.mean(0).argmax()
    print(f"{len(rallies)} touches; the mean weight peaks at {AROUND[peak]}, at {rallies.mean(0)[peak]:.1f} deviations")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
