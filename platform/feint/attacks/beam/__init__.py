"""Beam search over whole episodes, and a reactive attack that it teaches. Both are feint's own."""

from collections.abc import Set
from typing import Annotated, ClassVar, Self

from pydantic import Field

from feint.attacks.annealing import Baseline
from feint.attacks.beam.expert_iteration import ExpertIteration
from feint.attacks.beam.follower import Follower
from feint.attacks.beam.guide import Guide
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.search import Incumbent
from feint.attacks.beam.student import PREFIX, StudentPolicy
from feint.attacks.leader import leader_in, with_leader
from feint.attacks.learned import LearnedAttack
from feint.attacks.lookahead.value import default_steps, fit_value
from feint.attacks.needs import Need
from feint.base.seeds import Seed
from feint.base.settings import Count, Whole
from feint.learning.stage import Fitting, Product, Stage, filled, under
from feint.rollout.arena import Arena

_DISCOUNT, _VALUE_EPISODES = 0.99, 320
_NARROWEST_PASS = 24
"""States side by side, with their branches."""


class ValueStage(Stage):
    """`lookahead`'s value of a state. A search that can try every push does as well without it."""

    version: ClassVar[int] = 3
    shared_as: ClassVar[str] = "state value"

    def earlier(self) -> Baseline:
        return Baseline()

    def seconds(self, pixels: bool, models: int) -> float:
        return 20

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        arena = fitting.arena
        if Pushes(arena, None, 0).listed is not None:
            return Product({})
        steps = min(default_steps(arena), int(_VALUE_EPISODES * fitting.earlier.facts["episode_length"]))
        value, _ = fit_value(arena, steps, _DISCOUNT, 0, fitting.monitor)
        return Product(Guide(arena, value).state_dict(), {"simulated_steps": steps})


class _Guided(LearnedAttack):
    """The settings that decide what is learned."""

    needs: ClassVar[Set[Need]] = frozenset({"simulator"})

    train_steps: Annotated[Whole, Field(le=20_000_000)] | None = None
    """Simulated on fitting seeds, in searches whose trees teach the critic and in trials of it: 800,000, or 20,000 on
    pixels, and at most 400 × `max_steps`, unless given."""
    hold: Annotated[Count, Field(le=4096)] | None = None
    """Steps for which a push is held. Unless given, 1 for up to six discrete actions or one continuous one, 4 on
    large images, and otherwise 8."""
    steps: Annotated[Whole, Field(le=1000)] | None = None
    """Gradient steps for each observation: 1 unless given. With 0, or without gradients, queries take their
    place: two for each number of a vector, and at least 40."""
    seed: Seed = 0
    """Of what is learned."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update=filled(self, {"steps": 1}) if "gradients" in offers else {"steps": 0})


class Student(_Guided):
    """Makes the pushes that `beam`'s searches taught it. It needs the simulator to learn, and not to attack."""

    version: ClassVar[int] = 3
    shared_as: ClassVar[str] = "student"

    train_steps: Annotated[Count, Field(le=20_000_000)] | None = None
    """As for `beam`, with which it shares its fit."""

    @property
    def requires_at_test(self) -> Set[str]:
        return frozenset()

    @property
    def passes(self) -> int:
        return self.steps or 0

    def earlier(self) -> ValueStage:
        return ValueStage()

    def seconds(self, pixels: bool, models: int) -> float:
        return 20 + (self.train_steps or _usual_steps(pixels)) * (4e-3 if pixels else 2e-4)

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        arena = fitting.arena
        pushes = Pushes(arena, self.hold, self.steps or 0)
        steps = self.train_steps or min(_usual_steps(arena.pixels), 400 * arena.max_steps)
        guide = Guide.stored(fitting.earlier.tensors, arena, pushes)
        return ExpertIteration(arena, pushes, guide, self.seed).run(steps, fitting.monitor)

    def attacker(self, product: Product, arena: Arena) -> StudentPolicy:
        return StudentPolicy.stored(product.tensors, Pushes(arena, self.hold, self.steps or 0), arena)


class Beam(_Guided):
    """Searches the whole episode on copies of the simulator, keeping many plans at once, and plays the worst."""

    version: ClassVar[int] = 8

    work: Annotated[Count, Field(le=100_000_000)] = 60_000
    """Simulated steps for the first search of each episode."""
    widest: Annotated[Count, Field(le=4096)] | None = None
    """The most states in the beam: 256 if every push is tried and 64 if pushes are drawn, or four times as many in
    a batched simulator or a twin; and 8 on large images."""

    @property
    def search_steps(self) -> int:
        return self.work

    @property
    def steps_ahead(self) -> int:
        return _NARROWEST_PASS

    def earlier(self) -> Stage:
        return ValueStage() if self.train_steps == 0 else Student(**self.model_dump(include={*Student.model_fields}))

    def seconds(self, pixels: bool, models: int) -> float:
        return 0

    def fit(self, fitting: Fitting) -> Product:
        assert fitting.earlier
        return with_leader(Product(fitting.earlier.tensors), fitting.leader)

    def attacker(self, product: Product, arena: Arena) -> Follower:
        leader = leader_in(product, arena)
        pushes = Pushes(arena, self.hold, self.steps or 0, leader)
        usual = (64 if pushes.listed is None else 256) * (4 if arena.copies_cheaply else 1)
        widest = self.widest or (8 if arena.large_images else usual)
        first_guess: Incumbent | None = pushes.leaders if leader else None
        if not leader and under(PREFIX, product.tensors):
            first_guess = StudentPolicy.stored(product.tensors, pushes, arena).as_incumbent
        return Follower(pushes, Guide.stored(product.tensors, arena, pushes), self.work, widest, first_guess)


def _usual_steps(pixels: bool) -> int:
    return 20_000 if pixels else 800_000
