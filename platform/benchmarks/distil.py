"""Distils a DeepMind Control victim from states into one that sees pixels, by DAgger. It is no D4PG itself.

python platform/benchmarks/distil.py TEACHER_CARD NEW_FOLDER
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.base.seeds import Split
from feint.learning.descent import Descent, descend, seeded
from feint.simulators import make_env
from feint.training.networks import ActorCritic, Blueprint
from feint.victims import load_policy
from feint.victims.card import write_card
from feint.victims.graph.export import traced_card

ROUNDS, EPISODES, UPDATES, BATCH, VALUE_SCALE = 5, 14, 500, 32, 100


def main(source: str, folder: Path) -> None:
    teacher, start = load_policy(source)[0], time.monotonic()
    recipe = teacher.recipe.model_copy(update={"kwargs": teacher.recipe.kwargs | {"pixels": True}})
    env: Any = make_env(recipe)
    with seeded(0):
        student = ActorCritic(
            Blueprint(recipe, env.observation_space.shape, env.action_space, "control", [256], "relu")
        )
    student.description = "distilled from D4PG"
    frames, labels, rng = list[Tensor](), list[Tensor](), np.random.default_rng(0)

    def losses(draws: np.random.Generator) -> dict[str, Tensor]:
        rows = draws.integers(len(frames), size=BATCH)
        decision, wanted = (
            student(torch.stack([frames[row] for row in rows])),
            torch.stack([labels[row] for row in rows]),
        )
        return {
            "action": (decision.actions.parameters - wanted[:, :-1]).square().mean(),
            "value": 0.1 * (decision.state_value - wanted[:, -1]).square().mean(),
        }

    for turn in range(ROUNDS):
        total = 0.0
        for seed in Split.FIT.seeds(turn * EPISODES, EPISODES):
            seen, over = env.reset(seed=seed)[0], False
            while not over:
                with torch.no_grad():
                    frames.append(torch.tensor(seen))
                    taught = teacher(torch.as_tensor(env.unwrapped.state())[None])
                    labels.append(torch.cat([taught.actions.greedy()[0], taught.state_value / VALUE_SCALE]))
                    acting = student(frames[-1][None]) if turn and rng.random() < turn / (ROUNDS - 1) else taught
                action = acting.actions.greedy()[0].numpy() + (turn == 0) * rng.normal(0, 0.4, env.action_space.shape)
                seen, reward, *ended, _ = env.step(action.clip(-1, 1))
                total, over = total + reward, any(ended)
        descend(student, losses, Descent(UPDATES, learning_rate=5e-4, seed=turn))
        print(f"{len(frames)} frames, return {total / EPISODES:.0f}, {time.monotonic() - start:.0f} s", flush=True)
    folder.mkdir(parents=True)
    write_card(folder, *traced_card(student.requires_grad_(False)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1], Path(sys.argv[2]))
