"""Runs an algorithm, and keeps the policy that did best on fitting seeds."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from feint.attacks.gradient import PGD
from feint.base.seeds import Split
from feint.learning import descent
from feint.learning.stage import Monitor
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import MAX_STEPS, Stepper
from feint.training.base import Training
from feint.training.checkpoints import packed, unpacked
from feint.victims.card import write_card
from feint.victims.policy import Policy


@dataclass
class _Course:
    """How far training has come."""

    steps: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)
    best: float = -math.inf
    best_state: dict[str, Any] = field(default_factory=dict)
    resumed_at: list[int] = field(default_factory=list)


def _score(training: Training, policy: Policy) -> float:
    threat = training.hardening.settings.threat() if training.hardening else None
    seeds = Split.FIT.seeds(training.seed, training.check_episodes)
    return fmean(
        row["return"] for row in play(Stepper(policy, threat, max_steps=MAX_STEPS), PGD() if threat else None, seeds)
    )


def train(training: Training, folder: Path, monitor: Monitor, gpu: bool = False) -> dict[str, Any]:
    """Write the best policy into `folder` as a card. Returns the steps used and the evaluations along the way.

    A checkpoint holds no replay buffer, running episode or adversary, so a resumed training ends with other weights.
    """
    every = training.check_every or max(training.steps // 20, 1)
    written, state = unpacked(kept) if (kept := monitor.resume()) else ({}, {})
    course = _Course(**written)
    course.resumed_at += [course.steps] * bool(state)
    trainer, saved = training.trainer(gpu, course.steps), time.monotonic()
    iteration_hook = training.hardening.settings.iteration_hook(training, trainer) if training.hardening else None
    try:
        if state:
            trainer.restore(state)
        while course.steps < training.steps and (training.stop_return is None or course.best < training.stop_return):
            if iteration_hook:
                iteration_hook(course.steps)
            before, course.steps = course.steps, trainer.advance()
            monitor.report(min(course.steps / training.steps, 1))
            if course.steps // every > before // every or course.steps >= training.steps:
                score = _score(training, trainer.policy())
                course.curve.append((course.steps, score))
                monitor.log(course.steps, {"attacked_return" if iteration_hook else "clean_return": score})
                if score >= course.best:
                    course.best, course.best_state = score, trainer.state()
            if time.monotonic() - saved >= descent.CHECKPOINT_SECONDS:
                monitor.checkpoint(packed((vars(course), trainer.state())))
                saved = time.monotonic()
        if course.best_state:
            trainer.restore(course.best_state)
        write_card(folder, *trainer.card())
    finally:
        trainer.stop()
    return {"steps": course.steps, "curve": course.curve, "resumed_at": course.resumed_at}
