"""Does `auto` find as low a return as RRLS's grid of 1,000 points does, on RRLS's sets of three parameters?

python platform/benchmarks/rrls.py OUT [--tasks hopper walker2d halfcheetah] [--policies FOLDER] [--seeds 0 1 2]

The grids are played once, and kept in OUT. FOLDER holds the RL Zoo's files, as in `ppo/Hopper-v3/Hopper-v3.zip`.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

import feint
from feint.base.seeds import Split
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene
from feint.rollout.stepper import MAX_STEPS, Stepper
from feint.simulators.batch import EnvBatch
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.threat.channels.base import OpenChannel
from feint.victims import load_policy

TASKS = {
    "hopper": ("Hopper", "thigh", (3, 3, 4)),
    "walker2d": ("Walker2d", "thigh", (4, 5, 6)),
    "halfcheetah": ("HalfCheetah", "bthigh", (4, 7, 3)),
}
"""The environment, its thigh, and the upper ends of friction, torso and thigh. Each lower end is 0.1."""
ZOO = {"hopper": "zoo:sb3/ppo-hopper", "walker2d": "zoo:sb3/ppo-walker2d", "halfcheetah": "zoo:sb3/ppo-halfcheetah"}
POINTS_AN_AXIS, EPISODES_A_POINT, TEST_EPISODES = 10, 2, 10
_ROWS = 50
_JOIN = EnvBatch.join


def threat_of(task: str) -> dict[str, Any]:
    _, thigh, uppers = TASKS[task]
    quantities = {"friction": {"friction": "floor"}, "torso": {"mass": "torso"}, "thigh": {"mass": thigh}}
    ranged = zip(quantities.items(), uppers, strict=True)
    return {"channel": "physics", "parameters": {name: own | {"range": [0.1, end]} for (name, own), end in ranged}}


class AtPoints:
    """Each row has its own fractions of the ranges, in the order of the parameters' names."""

    def __init__(self, channel: OpenChannel, fractions: np.ndarray) -> None:
        self._channel, self._fractions = channel, torch.tensor(fractions)

    def propose(self, scene: Scene) -> Tensor | None:
        return None if scene.time else self._channel.evenly(scene.ball, self._fractions)


def grid_of(task: str, source: str) -> dict[str, Any]:
    """RRLS's grid leaves out the upper ends. Its worst point is then played on the test seeds of each audit."""
    policy, _ = load_policy(source, Recipe(id=f"{TASKS[task][0]}-v4"))
    stepper = Stepper(policy, Threat.parse(threat_of(task)), max_steps=MAX_STEPS)
    channel = stepper.channel
    assert channel

    def returns(points: np.ndarray, seeds: range) -> list[list[float]]:
        episodes = play(stepper, AtPoints(channel, points.repeat(len(seeds), 0)), list(seeds) * len(points))
        return np.reshape([episode["return"] for episode in episodes], (len(points), -1)).tolist()

    points = np.array(list(itertools.product(range(POINTS_AN_AXIS), repeat=3))) / POINTS_AN_AXIS
    batches = np.split(points, len(points) * EPISODES_A_POINT // _ROWS)
    played = [own for batch in batches for own in returns(batch, Split.FIT.seeds(0, EPISODES_A_POINT))]
    worst = points[np.mean(played, 1).argmin()]
    tested = {seed: returns(worst[None], Split.TEST.seeds(seed, TEST_EPISODES))[0] for seed in range(3)}
    stepper.reset([0])
    words = channel.in_words(channel.evenly(stepper.scene().ball, torch.tensor(worst[None])))
    return {"returns": played, "worst": ", ".join(words.values()), "tested": tested}


def audited(task: str, source: str, seed: int) -> tuple[float, int, int]:
    """The mean return under `auto`, the episodes of its search, and those of the whole audit."""
    options: dict[str, Any] = {"episodes": TEST_EPISODES, "seed": seed, "workers": 0, "quiet": True}
    with tempfile.TemporaryDirectory() as out, patch.object(EnvBatch, "join", autospec=True) as join:
        join.side_effect = _JOIN
        env = f"{TASKS[task][0]}-v4"
        results = feint.audit(source, env=env, threat=threat_of(task), attacks=["auto"], out=out, **options)
    seeds = [each for call in join.call_args_list for each in call.args[1]]
    return results["mean_return"].iloc[-1], sum(each >= Split.FIT for each in seeds), len(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--policies", type=Path)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], choices=range(3))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for task in options.tasks:
        name = f"{TASKS[task][0]}-v3"
        source = str(options.policies / "ppo" / name / f"{name}.zip") if options.policies else ZOO[task]
        file = options.out / f"{task}.json"
        if not file.exists():
            file.write_text(json.dumps(grid_of(task, source)))
        grid = json.loads(file.read_text())
        print(
            f"{task}: the grid's lowest mean is {min(map(fmean, grid['returns'])):.1f}, at {grid['worst']}", flush=True
        )
        for seed in options.seeds:
            found, searched, played = audited(task, source, seed)
            at_grid = fmean(grid["tested"][str(seed)])
            print(f"  seed {seed}: grid {at_grid:.1f}, auto {found:.1f} by {searched} episodes of {played} in all")


if __name__ == "__main__":
    main()
