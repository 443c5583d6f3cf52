"""EDGE: attack the steps that an explainer of the victim's episodes finds decisive."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from feint.attacks.collection import Collection
from feint.attacks.timed.base import AimedAtWorst, Schedule, Signal, threshold_for
from feint.attacks.timed.explainer import Importance, explain
from feint.attacks.timed.outcomes import outcomes_in
from feint.attacks.timed.recurrent_explainer import RecurrentImportance
from feint.base.seeds import Seed
from feint.base.settings import Count, Positive
from feint.learning.descent import Descent
from feint.learning.stage import Fitting, Monitor, Product, Unwatched
from feint.rollout.arena import Arena

# A victim that always wins leaves nothing to explain, so a quarter of its steps are disturbed.
_DISTURBED = {"mix": ["none", "none", "none", {"fgsm": {"objective": "worst_action"}}], "switch_every": 8}
_SHORT, _LONG = 48, 128
_FEWEST_TRIALS, _MOST_TRIALS = 4, 32
"""Episodes for each threshold."""
_NO_THRESHOLD = -1e30
_EVEN = "edge attacks evenly spaced time steps, since in its trial those did more harm than its explainer's choice"


class Edge(AimedAtWorst):
    """Guo et al.: force the least preferred action, only at the steps that decide the return."""

    version: ClassVar[int] = 5

    data: Collection = Collection()
    """The episodes to explain. Unless given, 24,000 steps on pixels or 50,000 on vectors, with FGSM on a quarter."""
    length: Annotated[Count, Field(ge=2, le=10_000)] | None = None
    """The steps over which a disturbance may tell. Rewards are discounted by 1 − 1 / `length`. Unless given, 48, or on
    vectors 128 if the explainer then has more evidence."""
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
        return super().seconds(pixels, models) + self.updates * 5e-3 + (self.data.steps or 0) * 5e-4

    def learn_signal(self, fitting: Fitting) -> Product:
        assert fitting.data is not None
        data = fitting.data

        def explained(length: int, monitor: Monitor) -> Product:
            outcomes = outcomes_in(data, length, self.batch * length, Descent.of(self, monitor))
            tensors, facts = explain(outcomes, self.data.switch_every or 1, self.inducing_points, self.seed)
            return Product(tensors, {**facts, "length": length})

        found = [explained(self.length or _SHORT, fitting.monitor)]
        if not (self.length or fitting.arena.pixels):
            # A monitor keeps the checkpoint of one descent.
            found.append(explained(_LONG, Unwatched()))
        return max(found, key=lambda product: product.facts["evidence"])

    def calibrate(self, product: Product, fitting: Fitting) -> dict[str, Any]:
        """Tries four thresholds on the same episodes, for about as many steps as the data has, and keeps the worst.

        The explainer ranks steps, but cannot say how long it pays to save up for a better one. The lowest threshold
        never waits. Where steps are costly or too few, the threshold is the one that fits the rate.
        """
        assert fitting.data is not None
        arena, shares = fitting.arena, [self.rate, self.rate / 2, min(2 * self.rate, 1), 1]
        lengths = np.diff(fitting.data.starts)
        affordable = lengths.sum() / np.average(lengths, weights=lengths)
        episodes = min(int(min(affordable, arena.most_rows) / len(shares)), _MOST_TRIALS)
        if arena.pixels or episodes < _FEWEST_TRIALS or "warning" in product.facts:
            return super().calibrate(product, fitting)
        signal, clean = self.signal(product, arena), self._signals(product, arena, np.inf)
        thresholds = [threshold_for(share, clean) for share in shares[:-1]] + [_NO_THRESHOLD]
        of_rows = torch.tensor(thresholds, dtype=torch.float64).repeat_interleave(episodes)
        schedule = Schedule(lambda scene: signal(scene) - of_rows[scene.episodes], 0, self.rate, self.step_attack)
        merits = arena.play(schedule, [*range(episodes)] * len(shares), max_steps=2 * int(lengths.max()))
        means = np.reshape(merits, (-1, episodes)).mean(1)
        threshold = thresholds[means.argmin()]
        facts = {"threshold": threshold, "trial_means": means.tolist()}
        return facts | ({"warning": _EVEN} if threshold == _NO_THRESHOLD else {})

    def signal(self, product: Product, arena: Arena) -> Signal:
        importance = Importance if "harm" in product.tensors else RecurrentImportance
        return importance(arena, product.tensors)
