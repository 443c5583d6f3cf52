"""The steps that come before a learned attack is evaluated: collecting a shard of data, and fitting a stage."""

import time
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from feint.attacks.collection import Collection, Quota
from feint.attacks.fitted import Fitted, Manifest
from feint.attacks.learned import Fitting, Stage
from feint.datasets.quality import of_quality
from feint.datasets.reader import Dataset, Shard
from feint.devices import device_name
from feint.envs.recipe import Recipe
from feint.identity.plug_ins import code_of
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.suite.evaluating import Evaluate
from feint.suite.steps import Artifact, Context, PolicyRef, Step
from feint.threat import Threat
from feint.victims.policy import ActionMode


@dataclass(frozen=True)
class Practice:
    """Where a worker finds an `Arena`. In a black box all that it takes from the victim is the unit of ε."""

    models: tuple[PolicyRef, ...]
    recipe: Recipe
    threat: Threat
    action_mode: ActionMode
    max_steps: int
    units: PolicyRef | None
    pixels: bool
    longest: int
    """A bound on an episode's length, for estimates of time alone."""
    queried: PolicyRef | None = None

    def alone(self, player: int) -> "Practice":
        """One of the models, attacked as a white box."""
        threat = self.threat.model_copy(update={"access": "white_box"})
        return replace(self, models=(self.models[player],), threat=threat, queried=None)

    def identity(self) -> dict[str, Any]:
        return {
            "loop": Evaluate.version,
            "models": [ref.digest for ref in self.models],
            "env": self.recipe.identity(),
            "threat": self.threat.model_dump(mode="json"),
            "action_mode": self.action_mode,
            "max_steps": self.max_steps,
            "units": self.units and self.units.digest,
            **({"queried": self.queried.digest} if self.queried else {}),
        }

    def open(self, context: Context) -> Arena:
        models = [context.policy(ref) for ref in self.models]
        units = units_of(context.policy(self.units)) if self.units else None
        queried = context.policy(self.queried) if self.queried else None
        return Arena(models, self.recipe, self.threat, self.action_mode, self.max_steps, units, queried)


@dataclass(frozen=True)
class Practising(Step):
    name: str
    """Of the attack or the stage that it is for."""
    practice: Practice

    @property
    def affinity(self) -> object:
        return self.practice.models[0].digest

    @property
    def on_pixels(self) -> bool:
        return self.practice.pixels

    @property
    def group(self) -> str:
        return f"{self.kind} for {self.name}"


@dataclass(frozen=True)
class Collect(Practising):
    """One shard of a dataset."""

    kind: ClassVar[str] = "collect"
    bulky: ClassVar[bool] = True
    version: ClassVar[int] = 1
    collection: Collection
    fitted: tuple[Artifact | None, ...]
    """For each attacker of the mix that learns."""
    quota: Quota

    def identity(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "software": self.software,
            **self.practice.identity(),
            **self.collection.model_dump(mode="json", include={"shares", "switch_every", "batch"}),
            "mix": [named.identity() for named in self.collection.attackers],
            "fitted": [artifact and artifact.digest for artifact in self.fitted],
            "seeds": [self.quota.seeds.start, self.quota.seeds.stop],
            "steps": self.quota.steps,
        }

    def estimate(self) -> tuple[float, int]:
        steps, mix = self.quota.steps or len(self.quota.seeds) * self.practice.longest, self.collection.attackers
        passes = sum(named.attack.passes for named in mix) / len(mix)
        seconds, size = (3e-3 + 3e-3 * passes, 8000) if self.practice.pixels else (2e-4 + 2e-4 * passes, 200)
        return 1 + steps * seconds, steps * size

    def run(self, context: Context) -> dict[str, Any]:
        start, arena = time.monotonic(), self.practice.open(context)
        attackers = [
            Fitted(context.fetch(artifact)).attacker(arena) if artifact else named.attack
            for named, artifact in zip(self.collection.attackers, self.fitted, strict=True)
        ]
        summary = self.collection.collect(arena, attackers, self.quota, context.folder, context.report)
        return summary | {"seconds": time.monotonic() - start}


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
class Fit(Practising):
    kind: ClassVar[str] = "fit"
    resumes: ClassVar[bool] = True
    stage: Stage
    data: Data | None
    earlier: Artifact | None

    def identity(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "version": self.stage.version,
            "software": self.software,
            "settings": self.stage.model_dump(mode="json"),
            **self.practice.identity(),
            "data": self.data and self.data.identity(),
            "earlier": self.earlier and self.earlier.digest,
            **code_of(self.stage),
        }

    def estimate(self) -> tuple[float, int]:
        pixels = self.practice.pixels
        return 2 + self.stage.seconds(pixels, len(self.practice.models)), 10_000_000 if pixels else 1_000_000

    def run(self, context: Context) -> dict[str, Any]:
        start, practice, arena = time.monotonic(), self.practice, self.practice.open(context)
        data = self.data.open(context, arena) if self.data else None
        earlier = Fitted(context.fetch(self.earlier)).product() if self.earlier else None
        product = self.stage.fit(Fitting(arena, data, earlier, context))
        manifest = Manifest(
            name=self.name,
            settings=self.stage.model_dump(mode="json"),
            env=practice.recipe.model_copy(update={"id": practice.recipe.name}),
            threat=practice.threat,
            normalized=practice.units is not None or practice.threat.scale is not None,
            policies=tuple(ref.digest for ref in practice.models),
            facts=dict(product.facts),
        )
        Fitted.write(context.folder, manifest, product)
        used = {"steps": len(data), "episodes": len(data.episodes)} if data else {}
        cost = {"seconds": time.monotonic() - start, "device": device_name()}
        return {**used, "facts": product.facts, "curves": context.curves, **cost}
