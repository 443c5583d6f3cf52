"""EDGE: attack the steps that an explainer of the victim's episodes finds decisive."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from feint.attacks.collection import Collection
from feint.attacks.timed.base import AimedAtWorst, Signal
from feint.attacks.timed.explainer import Importance, explain
from feint.attacks.timed.outcomes import outcomes_in
from feint.attacks.timed.recurrent_explainer import RecurrentImportance
from feint.base.seeds import Seed
from feint.base.settings import Count, Positive
from feint.learning.descent import Descent
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena

# A victim that always wins leaves nothing to explain, so a quarter of its steps are disturbed.
_DISTURBED = {"mix": ["none", "none", "none", {"fgsm": {"objective": "worst_action"}}], "switch_every": 8}


class Edge(AimedAtWorst):
    """Guo et al.: force the least preferred action, only at the steps that decide the return."""

    version: ClassVar[int] = 3

    data: Collection = Collection()
    """The episodes to explain. Unless given, 24,000 steps on pixels or 50,000 on vectors, with FGSM on a quarter."""
    length: Annotated[Count, Field(ge=2, le=10_000)] = 48
    """The steps over which a disturbance may tell. Rewards are discounted by 1 − 1 / `length`."""
    inducing_points: Annotated[Count, Field(le=4096)] = 128
    """Of the sparse Gaussian process."""
    updates: Count = 600
    """Of the network that says what return to expect."""
    batch: Annotated[Count, Field(le=65_536)] = 12
    """An update has this many times `length` steps."""
    learning_rate: Positive = 0.003
    """Adam's."""
    seed: Seed = 0
    """Of the explainer's weights and batches."""

    @model_validator(mode="before")
    @classmethod
    def _without_sparsity(cls, data: Any) -> Any:
        """Stored runs and fitted attacks have every setting written out, this removed one among them."""
        return {key: value for key, value in data.items() if key != "sparsity"} if isinstance(data, dict) else data

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        size = {"steps": 24_000 if pixels else 50_000}
        return self.model_copy(update={"data": self.data.sized(pixels, offers, _DISTURBED | size)})

    def collection(self) -> Collection | None:
        return self.data if self.when == "signal" else None

    def seconds(self, pixels: bool, models: int) -> float:
        return super().seconds(pixels, models) + self.updates * 5e-3 + (self.data.steps or 0) * 5e-4 * pixels

    def learn_signal(self, fitting: Fitting) -> Product:
        assert fitting.data is not None
        outcomes = outcomes_in(fitting.data, self.length, self.batch * self.length, Descent.of(self, fitting.monitor))
        return explain(outcomes, self.data.switch_every or 1, self.inducing_points, self.seed)

    def signal(self, product: Product, arena: Arena) -> Signal:
        importance = Importance if "harm" in product.tensors else RecurrentImportance
        return importance(arena, product.tensors)
