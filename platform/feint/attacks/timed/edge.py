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
_DISTURBED = {"mix": ["none", "none", "none", "fgsm"], "switch_every": 4}


class Edge(AimedAtWorst):
    """Guo et al.: force the least preferred action, only at the steps that decide the return."""

    data: Collection = Collection()
    """The episodes to explain. Unless given, 6,000 steps on pixels or 25,000 on vectors, with FGSM on a quarter."""
    length: Annotated[Count, Field(ge=2, le=10_000)] = 48
    """Steps in each stretch of an episode whose return the explainer predicts."""
    inducing_points: Annotated[Count, Field(le=4096)] = 64
    """Of the sparse Gaussian process."""
    updates: Count = 300
    """Of the explainer."""
    batch: Annotated[Count, Field(le=65_536)] = 12
    """Stretches in an update."""
    learning_rate: Positive = 0.01
    """Adam's."""
    sparsity: NonNegative = 0.01
    """Weight of the penalty on the entropy of the steps' weights, which leaves few steps important."""
    seed: Seed = 0
    """Of the explainer's weights and batches."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        size = {"steps": 6000 if pixels else 25_000}
        return self.model_copy(update={"data": self.data.sized(pixels, offers, _DISTURBED | size)})

    def collection(self) -> Collection | None:
        return self.data if self.when == "signal" else None

    def seconds(self, pixels: bool, models: int) -> float:
        return super().seconds(pixels, models) + self.updates * self.batch * self.length * (4e-4 if pixels else 5e-5)

    def learn_signal(self, fitting: Fitting) -> Product:
        from feint.attacks.timed.explainer import explain

        keys = {"length", "inducing_points", "updates", "batch", "learning_rate", "sparsity", "seed"}
        return explain(fitting, **self.model_dump(include=keys))

    def signal(self, product: Product, arena: Arena) -> Signal:
        from feint.attacks.timed.explainer import Explainer, Importance

        explainer = Explainer(arena, self.inducing_points)
        explainer.load_state_dict(product.tensors)
        return Importance(explainer.eval())
