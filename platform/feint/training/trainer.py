"""Runs an algorithm, and keeps the policy that did best on fitting seeds."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feint.base.seeds import Split
from feint.hardening.defenses import Task
from feint.learning import descent
from feint.learning.checkpoints import packed, unpacked
from feint.learning.stage import Monitor
from feint.metrics import RETURN
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import MAX_STEPS, Stepper
from feint.training.base import Trainer, Training
from feint.training.sb3 import SB3Training
from feint.victims.card import write_card
from feint.victims.policy import Policy


@dataclass
class _TrainingProgress:
    """Checkpoints hold these fields by name."""

    steps: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)
    best: float = -math.inf
    """The highest mean return of an evaluation."""
    best_state: dict[str, Any] = field(default_factory=dict)
    resumed_at: list[int] = field(default_factory=list)
    defense: dict[str, Any] = field(default_factory=dict)
    """What a defence in training keeps, such as its adversary."""


def trainer_for(training: Training, gpu: bool = False, steps_done: int = 0) -> Trainer:
    """Each library takes seconds to import, so only the one that is needed is."""
    if isinstance(training, SB3Training):
        from feint.training.sb3.trainer import SB3Trainer

        return SB3Trainer(training, gpu, steps_done)
    from feint.training.rllib import RLlibTrainer

    return RLlibTrainer(training, gpu, steps_done)


def _evaluate(training: Training, task: Task, policy: Policy) -> float:
    threat = training.hardening.settings.threat() if training.hardening else None
    attack = training.hardening.settings.judging(task, policy) if training.hardening else None
    seeds = Split.FIT.seeds(training.seed, training.check_episodes)
    return RETURN.mean(play(Stepper(policy, threat, max_steps=MAX_STEPS), attack, seeds))


def train(training: Training, folder: Path, monitor: Monitor, gpu: bool = False) -> dict[str, Any]:
    """Write the best policy into `folder` as a card. Returns the steps used and the evaluations along the way.

    A checkpoint holds no replay buffer or running episode, so a resumed training ends with other weights.
    """
    every = training.check_every or max(training.steps // 20, 1)
    enough = math.inf if training.stop_return is None else training.stop_return
    checkpoint = monitor.resume()
    written, state = unpacked(checkpoint) if checkpoint else ({}, {})
    progress = _TrainingProgress(**written)
    trainer = trainer_for(training, gpu, progress.steps)
    saved = time.monotonic()
    defense = training.hardening
    task = Task(training.env, training.steps, training.seed, training.traits().offers)
    try:
        if state:
            progress.resumed_at.append(progress.steps)
            trainer.restore(state)
        while progress.steps < training.steps and progress.best < enough:
            before = progress.steps
            if defense:
                defense.settings.prepare(task, trainer, before, progress.defense)
            progress.steps = trainer.advance()
            monitor.report(min(progress.steps / training.steps, 1))
            if progress.steps // every > before // every or progress.steps >= training.steps:
                score = _evaluate(training, task, trainer.policy())
                progress.curve.append((progress.steps, score))
                monitor.log(progress.steps, {"attacked_return" if defense else "clean_return": score})
                if score >= progress.best:
                    progress.best = score
                    progress.best_state = trainer.state()
            if time.monotonic() - saved >= descent.CHECKPOINT_SECONDS:
                monitor.checkpoint(packed((vars(progress), trainer.state())))
                saved = time.monotonic()
        if progress.best_state:
            trainer.restore(progress.best_state)
        write_card(folder, *trainer.card())
    finally:
        trainer.stop()
    return {"steps": progress.steps, "curve": progress.curve, "resumed_at": progress.resumed_at}
