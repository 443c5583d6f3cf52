"""What the attacks that train masks share."""

from collections.abc import Set
from typing import Annotated, ClassVar, Self

from pydantic import Field
from torch import Tensor

from feint.attacks.collection import CLEAN, Collection
from feint.attacks.learned import LearnedAttack
from feint.attacks.masks.trainer import MaskTraining
from feint.attacks.needs import Need
from feint.base.settings import Positive, Whole
from feint.learning.examples import Examples
from feint.learning.stage import Fitting, Product
from feint.threat.ball import Ball


class Universal(MaskTraining, LearnedAttack):
    needs: ClassVar[Set[Need]] = frozenset({"gradients"})

    data: Collection = Collection()
    """The observations to train on: 10,000 steps of clean play, unless given."""
    temperature: Positive | None = None
    """Divides logits and Q-values, whose gaps are small. Unless given, their usual spread within a step."""
    jitter: Annotated[Whole, Field(le=16)] | None = None
    """Pixels by which an attacked image is shifted at random in training: 1 with substitutes, else 0."""

    def sized(self, pixels: bool, offers: Set[str]) -> Self:
        return self.model_copy(update={"data": self.data.sized(pixels, offers, CLEAN | {"steps": 10_000})})

    def collection(self) -> Collection:
        return self.data

    def examples(self, fitting: Fitting) -> Examples:
        assert fitting.data is not None
        usual_jitter = int(fitting.arena.threat.access != "white_box")
        return Examples(fitting.data, usual_jitter if self.jitter is None else self.jitter)


def product_of(masks: Tensor, ball: Ball, **facts: object) -> Product:
    """As they will be delivered, with the shape in which the report can draw them."""
    masks = ball.rounded(masks)
    picture = ball.picture and list(ball.picture)
    return Product({"masks": masks}, {"energy": float(masks.norm(dim=-1).max()), "picture": picture, **facts})
