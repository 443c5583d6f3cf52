"""The step that makes the perturbations of one recorded episode again, by the clock, from any start."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from feint.attacks import NamedAttack
from feint.base.digests import digest
from feint.rollout import Attacker, Forced, Recorder
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.scene import Scene
from feint.rollout.witness import Tape
from feint.suite.steps.base import Context
from feint.suite.steps.evaluate import Evaluate


@dataclass(frozen=True)
class Encore(Evaluate):
    tape: str = ""
    attack_label: str = ""
    forced: bool = False
    """Whether the recorded actions take the place of the victim's. That shows the episode, and is no attack."""

    @classmethod
    def of(cls, template: Evaluate, tape: str, attack_label: str) -> Self:
        return cls.like(template, attack=NamedAttack("none"), fitted=None, tape=tape, attack_label=attack_label)

    @property
    def group(self) -> str:
        return "evaluate counterexamples"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"tape": digest(self.tape), "forced": self.forced}

    def _whole_attacker(self, context: Context, arena: Arena) -> Attacker:
        return Tape.of_text(self.tape)

    def run(self, context: Context, *recorders: Recorder) -> dict[str, Any]:
        if not self.forced:
            return super().run(context, *recorders)
        arena, attacker = self.arena_and_attacker(context)
        actions = Tape.of_text(self.tape).actions
        stepper = arena.stepper(max_steps=len(actions))
        return {"episodes": play(stepper, _ForcedPlayback(attacker, actions), self.seeds, *recorders)}


@dataclass
class _ForcedPlayback:
    attacker: Attacker
    actions: Tensor

    def propose(self, scene: Scene) -> Forced:
        action = self.actions[scene.time]
        return Forced(action.expand(scene.ball.shape[0], *action.shape), self.attacker.propose(scene))
