"""Alternating training against an adversary that is fitted again and again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field, field_validator
from torch import Tensor

from feint.attacks import ATTACKS, SingleAttack
from feint.attacks.adversaries.base import TrainedAdversary
from feint.base.errors import InputError, located
from feint.base.settings import Count, Positive, Probability, keyword
from feint.learning.stage import Product
from feint.rollout import Attacker
from feint.rollout.scene import Scene
from feint.training.base import Training
from feint.training.defenses.base import Hardening, IterationHook, ObservationAttack
from feint.training.defenses.refitting import attacker_from, check_usable, for_turn, product_of
from feint.victims.inspection import Traits

_LARGEST = 512


class Alternating(Hardening):
    """Zhang et al.'s ATLA: the learner and an adversary take turns to train against each other."""

    adversary: SingleAttack | None = None
    """Any attack that needs no copy of the simulator: `sa_rl` on vectors and `pa_ad` on pixels, unless given."""
    turn: Count = 4096
    """Steps in a turn of the learner."""
    ratio: Positive = 1.0
    """The adversary's steps for each of the learner's, unless it has `train_steps` of its own."""
    share: Probability = 1.0
    """Of the learner's observations that the adversary attacks."""
    pool: Annotated[Count, Field(le=64)] = 1
    """The learner faces the adversaries of this many turns together, each in some of its environments."""

    @field_validator("adversary", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        """`PA-AD` is `pa_ad`, and the path of a user's class is left as it is."""
        return keyword(value) if keyword(value) in ATTACKS.names() else value

    def check(self, pixels: bool, traits: Traits) -> None:
        super().check(pixels, traits)
        adversary = self._adversary(pixels)
        with located("adversary"):
            check_usable(adversary, traits.offers)
        if adversary.name == "sa_rl" and (pixels or max(traits.observation_space.shape or ()) > _LARGEST):
            raise InputError(f"sa_rl chooses at most {_LARGEST} numbers here; set `adversary: pa_ad`")

    def iteration_hook(self, training: Training, trainer: Any, kept: dict[str, Any]) -> IterationHook:
        attack = self._adversary(training.pixels).sized(training.pixels, training.traits().offers).attack
        stored = kept.setdefault("adversaries", [])

        def before(steps: int) -> None:
            arena = self.arena(training, trainer.policy(), steps)
            if not arena.eps:
                return
            if steps >= kept.get("due", 0):
                own = for_turn(attack, round(self.ratio * self.turn), training.seed + steps)
                latest = product_of(own, arena, _product(stored[-1]) if stored else None)
                stored[:] = [*stored, _arrays(latest)][-self.pool :]
                kept["due"] = steps + self.turn
            attackers = [_exploring(attacker_from(attack, _product(each), arena)) for each in stored]
            trainer.set_attack(ObservationAttack(arena, _Pool(attackers), self.share, (training.seed, steps)))

        return before

    def _adversary(self, pixels: bool) -> SingleAttack:
        return self.adversary or SingleAttack("pa_ad" if pixels else "sa_rl")


@dataclass
class _Pool:
    """The environments are dealt out to its attackers, the latest first."""

    attackers: Sequence[Attacker]

    def propose(self, scene: Scene) -> Tensor:
        places = scene.episodes % len(self.attackers)
        proposal = scene.ball.zeros()
        for place, attacker in enumerate(reversed(self.attackers)):
            proposal += scene.on_rows((places == place).nonzero()[:, 0].tolist(), attacker.propose)
        return proposal


def _exploring(attacker: Attacker) -> Attacker:
    """An RL adversary draws its choices, as in its own training."""
    if isinstance(attacker, TrainedAdversary):
        attacker.explores = True
    return attacker


def _arrays(product: Product) -> dict[str, Any]:
    tensors = {name: tensor.numpy(force=True).copy() for name, tensor in product.tensors.items()}
    return {"tensors": tensors, "facts": dict(product.facts)}


def _product(arrays: dict[str, Any]) -> Product:
    return Product({name: torch.tensor(array) for name, array in arrays["tensors"].items()}, arrays["facts"])
