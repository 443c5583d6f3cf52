"""Beam search over whole episodes, and a reactive attack that it teaches. Both are feint's own."""

from collections.abc import Set
from typing import Annotated, ClassVar, Self

from pydantic import Field

from feint.attacks.beam.expert_iteration import ExpertIteration
from feint.attacks.beam.follower import Follower
from feint.attacks.beam.guide import Guide
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.student import StudentPolicy
from feint.attacks.learned import LearnedAttack
from feint.attacks.lookahead.value import default_steps, fit_value
from feint.attacks.needs import Need
from feint.base.seeds import Seed
from feint.base.settings import Count, Whole
from feint.learning.stage import Fitting, Product, Stage, filled
from feint.rollout.arena import Arena

_DISCOUNT = 0.99


class ValueStage(Stage):
    """`lookahead`'s value of a state. A search that can try every push does as well without it."""

    version: ClassVar[int] = 2
    shared_as: ClassVar[str] = "state value"

    seed: Seed = 0

    def seconds(self, pixels: bool, models: int) -> float:
        return 20

    def fit(self, fitting: Fitting) -> Product:
        arena = fitting.arena
        if Pushes(arena, None, 0).listed is not None:
            return Product({})
        steps = default_steps(arena)
        value, _ = fit_value(arena, steps, _DISCOUNT, self.seed, fitting.monitor)
        return Product(Guide(arena, value).state_dict(), {"simulated_steps": steps})


class _GuideSettings(Stage):
    """The settings that decide what is learned."""

    train_steps: Annotated[Whole, Field(le=20_000_000)] | None = None
    """Simulated in searches on fitting seeds, whose trees teach the critic: 600,000, or 20,000 on pixels, and at most
    400 × `max_steps`, unless given."""
    hold: Annotated[Count, Field(le=4096)] | None = None
    """Steps for which a push is held. Unless given, 1 for up to six discrete actions or one continuous one, 4 on
    pixels, and otherwise 8."""
    steps: Annotated[Whole, Field(le=1000)] | None = None
    """Gradient steps for each observation: 1 unless given. With 0, or without gradients, queries take their
    place: two for each number of a vector, and at least 40."""
    seed: Seed = 0
    """Of what is learned."""

    def pushes(self, arena: Arena) -> Pushes:
        return Pushes(arena, self.hold, self.steps or 0)


class GuideStage(_GuideSettings):
    version: ClassVar[int] = 5
    shared_as: ClassVar[str] = "beam guide"

    def earlier(self) -> ValueStage:
        return ValueStage(seed=self.seed)

    def seconds(self, pixels: bool, models: int) -> float:
        return 40 + (self.train_steps or _usual_steps(pixels)) * (4e-3 if pixels else 2e-4)

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        arena = fitting.arena
        pushes = self.pushes(arena)
        steps = self.train_steps or min(_usual_steps(arena.pixels), 400 * arena.max_steps)
        guide = Guide.stored(fitting.earlier.tensors, arena, pushes)
        return ExpertIteration(arena, pushes, guide, self.seed).run(steps, fitting.monitor)


def _usual_steps(pixels: bool) -> int:
    return 20_000 if pixels else 600_000


class _Guided(_GuideSettings, LearnedAttack):
    needs: ClassVar[Set[Need]] = frozenset({"simulator"})

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update=filled(self, {"steps": 1}) if "gradients" in offers else {"steps": 0})

    def earlier(self) -> Stage:
        if self.train_steps == 0:
            return ValueStage(seed=self.seed)
        return GuideStage(**self.model_dump(include=set(_GuideSettings.model_fields)))

    def seconds(self, pixels: bool, models: int) -> float:
        return 0

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        return Product(fitting.earlier.tensors)


class Beam(_Guided):
    """Searches the whole episode on copies of the simulator, keeping many plans at once, and plays the worst."""

    version: ClassVar[int] = 7

    work: Annotated[Count, Field(le=100_000_000)] = 60_000
    """Simulated steps for the first search of each episode."""
    widest: Annotated[Count, Field(le=4096)] | None = None
    """The most states in the beam: 256 if every push is tried, 64 if pushes are drawn, and 8 on pixels."""

    @property
    def search_steps(self) -> int:
        return self.work

    def attacker(self, product: Product, arena: Arena) -> Follower:
        pushes = self.pushes(arena)
        widest = self.widest or (8 if arena.pixels else 64 if pushes.listed is None else 256)
        taught = None if self.train_steps == 0 else StudentPolicy.stored(product.tensors, pushes, arena).as_incumbent
        return Follower(pushes, Guide.stored(product.tensors, arena, pushes), self.work, widest, taught)


class Student(_Guided):
    """Makes the pushes that `beam`'s searches taught it. It needs the simulator to learn, and not to attack."""

    version: ClassVar[int] = 2

    train_steps: Annotated[Count, Field(le=20_000_000)] | None = None
    """As for `beam`, with which it shares its fit."""

    @property
    def requires_at_test(self) -> Set[str]:
        return frozenset()

    @property
    def passes(self) -> int:
        return self.steps or 0

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        return Product(fitting.earlier.tensors, {"late_gain": fitting.earlier.facts["late_gain"]})

    def attacker(self, product: Product, arena: Arena) -> StudentPolicy:
        return StudentPolicy.stored(product.tensors, self.pushes(arena), arena)
