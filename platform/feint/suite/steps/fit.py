"""The step that fits one stage."""

import time
from dataclasses import dataclass
from typing import Any, ClassVar

from feint.attacks.collection import Collection
from feint.attacks.leader import as_leader
from feint.base.devices import device_name
from feint.base.errors import StepError
from feint.datasets.quality import of_quality
from feint.datasets.reader import Dataset, Shard
from feint.learning.fitted import Fitted, Manifest
from feint.learning.stage import Fitting, Product, Stage
from feint.rollout.arena import Arena
from feint.suite.steps.arena import ArenaStep
from feint.suite.steps.base import Artifact, Context
from feint.threat import StoredThreat
from feint.usercode.identity.plug_ins import code_of
from feint.usercode.named import stated


@dataclass(frozen=True)
class Data:
    """Where a worker finds a `Dataset`."""

    collection: Collection
    shards: tuple[tuple[int, Artifact], ...]
    """Each with its player."""
    clean_returns: tuple[float, ...]
    """Each player's, if the data is filtered by quality."""

    def identity(self) -> dict[str, Any]:
        return {
            "shards": [[player, artifact.digest] for player, artifact in self.shards],
            "clean_returns": self.clean_returns,
            **self.collection.model_dump(mode="json", include={"quality", "floor"}),
        }

    def open(self, context: Context, arena: Arena) -> Dataset:
        folders = context.locate([artifact for _, artifact in self.shards])
        shards = (Shard(folder, player) for folder, (player, _) in zip(folders, self.shards, strict=True))
        episodes = [episode for shard in shards for episode in shard.episodes]
        if self.collection.quality:
            episodes = of_quality(episodes, self.collection.quality, self.clean_returns, self.collection.floor)
        return Dataset(episodes, arena)


@dataclass(frozen=True)
class Fit(ArenaStep):
    kind: ClassVar[str] = "fit"
    resumes: ClassVar[bool] = True
    stage: Stage
    data: Data | None
    earlier: Artifact | None
    leader: Artifact | None = None

    def identity(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.stage.version,
            "software": self.software,
            "settings": stated(self.stage),
            **self.arena_spec.identity(),
            "data": self.data and self.data.identity(),
            "earlier": self.earlier and self.earlier.digest,
            **({"leader": self.leader.digest} if self.leader else {}),
            **code_of(self.stage),
        }

    def estimate(self) -> tuple[float, int]:
        pixels = self.arena_spec.pixels
        return 2 + self.stage.seconds(pixels, len(self.arena_spec.models)), 10_000_000 if pixels else 1_000_000

    def run(self, context: Context) -> dict[str, Any]:
        start = time.monotonic()
        arena_spec = self.arena_spec
        arena = arena_spec.open(context)
        data = self.data.open(context, arena) if self.data else None
        earlier = Fitted(context.fetch(self.earlier)).product() if self.earlier else None
        leader = as_leader(Fitted(context.fetch(self.leader))) if self.leader else None
        with self.user_code.generators(0):
            product = self.stage.fit(Fitting(arena, data, earlier, context, leader))
        if not isinstance(product, Product):
            raise StepError(f"`fit` returned {type(product).__name__}; return feint.Product(tensors)")
        manifest = Manifest(
            name=self.name,
            settings=stated(self.stage),
            env=arena_spec.recipe.model_copy(update={"id": arena_spec.recipe.name}),
            threat=StoredThreat.of(arena_spec.threat),
            normalized=arena_spec.units is not None or arena_spec.threat.scale is not None,
            policies=tuple(ref.digest for ref in arena_spec.models),
            facts=dict(product.facts),
        )
        Fitted.write(context.folder, manifest, product)
        used = {"steps": len(data), "episodes": len(data.episodes)} if data else {}
        cost = {"seconds": time.monotonic() - start, "device": device_name()}
        return {**used, "facts": manifest.facts, "curves": context.curves, **cost, "worst": arena.evidence()}
