"""The defences in training, which lend the pool of opponents or the penalty to a library's learner."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol, Self, TypeAlias

import numpy as np
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from feint.attacks import ATTACKS, SingleAttack
from feint.attacks.base import Attack
from feint.attacks.gradient import Steps
from feint.attacks.learned import LearnedAttack
from feint.base.errors import InputError, located
from feint.base.registry import Registry
from feint.base.seeds import MAX_SEED
from feint.base.settings import Count, NonNegative, Positive, Probability, keyword
from feint.hardening.penalty import instability
from feint.hardening.pool import Mixture, OpponentPool, fitted_attacker
from feint.hardening.vector_attack import VectorAttack
from feint.learning.stage import Product
from feint.rollout import Attacker
from feint.rollout.arena import Arena
from feint.rollout.stepper import MAX_STEPS, units_of
from feint.simulators.recipe import Recipe
from feint.threat import NormName, Rules, Threat
from feint.threat.surface import rounds_away
from feint.usercode.named import Named
from feint.victims.policy import Policy

Penalty: TypeAlias = Callable[[Policy, Tensor], Tensor]
"""From the learner's policy and a batch of raw observations to a term of its loss."""
_MOST_SA_RL_NUMBERS = 512


class Hooks(Protocol):
    """What a defence needs of a library's learner."""

    def policy(self) -> Policy: ...

    def set_attack(self, attack: VectorAttack) -> None: ...

    def penalise(self, penalty: Penalty) -> None: ...


@dataclass(frozen=True)
class Task:
    """What a defence knows of the training that it is part of."""

    env: Recipe
    steps: int
    seed: int
    offers: Set[str]

    def sized(self, named: SingleAttack) -> Attack:
        return named.sized(self.env.pixels, self.offers).attack


class Hardening(Rules):
    """Its threat is written as a suite's is, with one ε."""

    usual_wait: ClassVar[float] = 0.2

    norm: NormName = "linf"
    """Of the budget."""
    eps: NonNegative
    """The budget to train against, in the units of a threat's. With `sensors` it is 1 unless given."""
    ramp: Probability = 0.3
    """The share of `steps` over which ε rises from 0."""
    wait: Probability | None = None
    """The share of `steps` before it starts to rise, in which the policy learns its task. Unless given, 0 for
    `adversarial`, and for the others 0.2, or what `ramp` leaves."""
    judge: SingleAttack | None = None
    """The attack of the evaluations, by which the best checkpoint is kept: `pgd` unless given."""

    @model_validator(mode="before")
    @classmethod
    def _whole_tolerances(cls, data: Any) -> Any:
        return {"eps": 1} | data if isinstance(data, dict) and data.get("sensors") else data

    @model_validator(mode="after")
    def _can_be_trained_against(self) -> Self:
        if not self.traits.differentiable:
            raise ValueError("a defence trains against errors in the observation; leave out `channel`")
        if self.access != "white_box":
            raise ValueError("a defence's attacks are handed the learner itself; leave out `access`")
        self.check_limits()
        if self.wait and self.wait + self.ramp > 1:
            raise ValueError("`wait` and `ramp` add up to more than 1, so ε would never be reached; lower one")
        return self

    def check(self, task: Task, normalized: bool) -> None:
        """Raises `InputError` if it does not suit the task, or a learner that is or is not `normalized`."""
        surface = self._arena_without_policy(task).surface
        if surface.pixels and self.quantize and rounds_away(self.eps):
            raise InputError("`eps` is under one grey level, which rounding would erase; give 1/255 or more")
        if self.units == "normalized" and not normalized:
            raise InputError("`units: normalized` needs a normaliser; set `normalize: true`, or write `raw`")
        if self.judge:
            with located("judge"):
                _check_usable(self.judge, task.offers)

    def threat(self, progress: float = 1) -> Threat:
        """After this share of the training."""
        wait = min(self.usual_wait, 1 - self.ramp) if self.wait is None else self.wait
        risen = (progress - wait) / self.ramp if self.ramp else float(progress >= wait)
        rules = {key: getattr(self, key) for key in Rules.model_fields}
        return Threat.model_construct(**rules, eps=self.eps * min(max(risen, 0), 1))

    def judging(self, task: Task, policy: Policy) -> Attacker:
        """Fitted afresh, if it learns, at the whole budget."""
        return fitted_attacker(task.sized(self.judge or SingleAttack("pgd")), _arena(task, policy, self.threat()))

    def prepare(self, task: Task, learner: Hooks, steps: int, kept: dict[str, Any]) -> None:
        """Before each iteration, with the `steps` so far. What it leaves in `kept` is there again after a resume."""
        threat = self.threat(steps / task.steps)
        if threat.eps:
            self.apply(task, learner, _arena(task, learner.policy(), threat), steps, kept)

    def apply(self, task: Task, learner: Hooks, arena: Arena, steps: int, kept: dict[str, Any]) -> None:
        raise NotImplementedError

    def _arena_without_policy(self, task: Task) -> Arena:
        return Arena([], task.env, self.threat(), "greedy", MAX_STEPS, None)


class Adversarial(Hardening):
    """Behzadan and Munir: the learner plays on observations that are attacked, against its latest weights."""

    usual_wait: ClassVar[float] = 0

    attack: SingleAttack = Field(default_factory=lambda: SingleAttack("fgsm"))
    """Any attack that learns nothing; `fgsm` unless given."""
    share: Probability = 1.0
    """Of the observations."""

    def check(self, task: Task, normalized: bool) -> None:
        super().check(task, normalized)
        if isinstance(self.attack.attack, LearnedAttack) or not self.attack.attack.requires <= task.offers:
            raise InputError(
                f"{self.attack.name} cannot attack this learner at each step; choose one such as pgd, or `alternating`"
            )

    def apply(self, task: Task, learner: Hooks, arena: Arena, steps: int, kept: dict[str, Any]) -> None:
        learner.set_attack(VectorAttack(arena, self.attack.attack, self.share, (task.seed, steps)))


class SAMDP(Hardening):
    """Zhang et al.'s SA-DQN and SA-PPO: the loss grows with how far a perturbation can move the policy."""

    kappa: Positive | None = None
    """The penalty's weight. Unless given, 0.01 for PPO, and for DQN 0.1, or 0.005 on pixels. Search from 0.003 to 1."""
    steps: Steps = 1
    """Of PGD, in each update."""

    def apply(self, task: Task, learner: Hooks, arena: Arena, steps: int, kept: dict[str, Any]) -> None:
        of_dqn = 0.005 if task.env.pixels else 0.1
        kappa = self.kappa or (of_dqn if "q_values" in task.offers else 0.01)
        rng = np.random.default_rng([task.seed, steps])
        # While ε rises, whole grey levels would erase it.
        unrounded = _arena(task, arena.models[0], arena.threat.model_copy(update={"quantize": False}))

        def penalty(policy: Policy, observation: Tensor) -> Tensor:
            ball = unrounded.channel.ball(observation, None)
            return kappa * instability(policy, ball, observation, None, rng, self.steps).mean()

        learner.penalise(penalty)


class Alternating(Hardening):
    """Zhang et al.'s ATLA: the learner and an adversary take turns to train against each other."""

    adversary: SingleAttack | None = None
    """Any attack that needs no copy of the simulator: `offset` on vectors and `pa_ad` on pixels, unless given."""
    turn: Count = 8192
    """Steps in a turn of the learner."""
    ratio: Positive | None = None
    """The adversary's steps for each of the learner's, unless it has `train_steps` of its own: 2, or 1 on pixels."""
    share: Probability = 1.0
    """Of the learner's observations that the adversary attacks."""
    pool: Annotated[Count, Field(le=64)] = 8
    """The learner faces the adversaries of this many turns together, each in some of its environments."""

    @field_validator("adversary", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        """`PA-AD` is `pa_ad`, and the path of a user's class is left as it is."""
        return keyword(value) if keyword(value) in ATTACKS.names() else value

    def check(self, task: Task, normalized: bool) -> None:
        super().check(task, normalized)
        adversary = self._adversary(task)
        with located("adversary"):
            _check_usable(adversary, task.offers)
        if adversary.name == "sa_rl" and self._arena_without_policy(task).size > _MOST_SA_RL_NUMBERS:
            raise InputError(f"sa_rl chooses at most {_MOST_SA_RL_NUMBERS} numbers here; set `adversary: pa_ad`")

    def apply(self, task: Task, learner: Hooks, arena: Arena, steps: int, kept: dict[str, Any]) -> None:
        products: list[Product] = kept.setdefault("adversaries", [])
        pool = OpponentPool(task.sized(self._adversary(task)), products, size=self.pool)
        if steps >= kept.get("due", 0):
            ratio = self.ratio or (1 if task.env.pixels else 2)
            pool.fit(_for_turn(pool.attack, round(ratio * self.turn), task.seed + steps), arena)
            kept["due"] = steps + self.turn
        # The latest first, since there may be fewer environments than adversaries.
        mixture = Mixture(pool.attackers(arena)[::-1])
        learner.set_attack(VectorAttack(arena, mixture, self.share, (task.seed, steps)))

    def _adversary(self, task: Task) -> SingleAttack:
        return self.adversary or SingleAttack("pa_ad" if task.env.pixels else "offset")


HARDENINGS: Registry[type[Hardening]] = Registry(
    "training_defense",
    adversarial=f"{__name__}:Adversarial",
    sa_mdp=f"{__name__}:SAMDP",
    alternating=f"{__name__}:Alternating",
)


class NamedHardening(Named[Hardening]):
    registry, example = HARDENINGS, "a defence as `{sa_mdp: {eps: 0.1}}`"

    def _unusual(self) -> dict[str, Any]:
        """For its label. Its channel is always the same, and a sensor is told by its name and its tolerance."""
        unusual = {key: value for key, value in super()._unusual().items() if key != "channel"}
        if sensors := self.settings.sensors:
            unusual["sensors"] = "+".join(f"{name}±{sensor.tolerance:g}" for name, sensor in sensors.items())
        return unusual


def _arena(task: Task, policy: Policy, threat: Threat) -> Arena:
    return Arena([policy], task.env, threat, "greedy", MAX_STEPS, units_of(policy))


def _check_usable(named: SingleAttack, offers: Set[str]) -> None:
    attack = named.attack
    if lacking := attack.requires_at_test - offers:
        need = min(lacking).replace("_", " ")
        raise InputError(f"{named.name} needs {need}, which a learner does not offer; choose one such as offset")
    if named.loads:
        raise InputError(f"{named.name} is fitted on the learner; leave out its `load`")
    if getattr(getattr(attack, "data", None), "quality", None):
        raise InputError(f"{named.name} learns from all its data here; leave out `quality`")


def _for_turn(attack: Attack, steps: int, seed: int) -> Attack:
    """With a seed of its own, and with `steps` to train for unless the user has given them."""
    changes = {}
    if hasattr(attack, "seed"):
        changes["seed"] = (attack.seed + seed) % MAX_SEED
    if getattr(attack, "train_steps", 0) is None:
        changes["train_steps"] = max(steps // getattr(attack, "rounds", 1), 1)
    return attack.model_copy(update=changes)
