"""The episode loop. Everything that plays an attacked victim goes through `rollout` or its `Stepper`."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Protocol

from torch import Tensor

from feint.base.devices import wait
from feint.rollout.scene import Scene
from feint.rollout.stepper import Stepper, Transition


class Attacker(Protocol):
    def propose(self, scene: Scene) -> Tensor | None:
        """A perturbation of `scene.ball.shape`, or None to leave this step alone."""


class Recorder(Protocol):
    def record(self, transition: Transition, attack_seconds: float) -> None: ...


def rollout(stepper: Stepper, attacker: Attacker | None, seeds: Sequence[int], recorders: Sequence[Recorder]) -> None:
    """Play one episode for each seed, as one batch, each to its end."""
    with closing(stepper):
        stepper.reset(seeds)
        while stepper.running:
            proposal, seconds = None, 0.0
            if attacker is not None:
                scene = stepper.scene()
                start = time.perf_counter()
                proposal = attacker.propose(scene)
                wait()
                seconds = time.perf_counter() - start
            transition = stepper.step(proposal)
            for recorder in recorders:
                recorder.record(transition, seconds)
