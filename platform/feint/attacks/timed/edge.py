"""EDGE: attack the steps that an explainer of the victim's episodes finds decisive."""

from collections.abc import Set
from typing import Annotated, Self

from pydantic import Field

from feint.attacks.collection import Collection
from feint.attacks.timed.base import AimedAtWorst, Signal
from feint.base.seeds import Seed
from feint.base.settings import Count, NonNegative, Positive
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena

# A victim that always wins leaves nothing to explain, so a quarter of its steps are disturbed.
_DISTURBED = {"mix": ["none", "none", "none", {"fgsm": {"objective": "worst_action"}}], "switch_every": 8}


class Edge(AimedAtWorst):
    """Guo et al.: force the least preferred action, only at the steps that decide the return."""

    data: Collection = Collection()
    """The episodes to explain. Unless given, 24,000 steps on pixels or 50,000 on vectors, with FGSM on a quarter."""
    length: Annotated[Count, Field(ge=2, le=10_000)] = 48
    """The steps over which a disturbance may tell. Rewards are discounted by 1 − 1 / `length`."""
    inducing_points: Annotated[Count, Field(le=4096)] = 64
    """Of the sparse Gaussian process."""
    updates: Count = 300
    """Of the network that says what return to expect."""
    batch: Annotated[Count, Field(le=65_536)] = 12
    """An update has this many times `length` steps."""
    learning_rate: Positive = 0.01
    """Adam's."""
    sparsity: NonNegative = 0.01
    """It has no effect, and is accepted so that older suites still run."""
    seed: Seed = 0
    """Of the explainer's weights and batches."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        size = {"steps": 24_000 if pixels else 50_000}
        return self.model_copy(update={"data": self.data.sized(pixels, offers, _DISTURBED | size)})

    def collection(self) -> Collection | None:
        return self.data if self.when == "signal" else None

    def seconds(self, pixels: bool, models: int) -> float:
        return super().seconds(pixels, models) + self.updates * 5e-3 + (self.data.steps or 0) * 5e-4 * pixels

    def learn_signal(self, fitting: Fitting) -> Product:
        from feint.attacks.timed.explainer import explain
        from feint.attacks.timed.outcomes import Play, expected_returns, surprises

        assert fitting.data is not None
        discount = 1 - 1 / self.length
        play = Play.of(fitting.data, discount)
        descent = self.model_dump(include={"updates", "learning_rate", "seed"})
        expected = expected_returns(play, batch=self.batch * self.length, monitor=fitting.monitor, **descent)
        outcomes = surprises(play, expected, discount, self.length // 2)
        return explain(play, outcomes, self.data.switch_every or 1, self.inducing_points, self.seed)

    def signal(self, product: Product, arena: Arena) -> Signal:
        from feint.attacks.timed.explainer import Importance
        from feint.attacks.timed.former_explainer import FormerExplainer

        return (
            Importance(arena, product.tensors) if "harm" in product.tensors else FormerExplainer(arena, product.tensors)
        )
