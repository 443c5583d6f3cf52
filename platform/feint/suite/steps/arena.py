"""What collecting and fitting share: the arena in which they play."""

from dataclasses import dataclass, replace
from typing import Any

from feint.metrics import RETURN, Metric
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.simulators.recipe import Recipe
from feint.suite.steps.base import Context, PolicyRef, Step
from feint.suite.steps.evaluate import Evaluate
from feint.threat import Threat
from feint.victims.policy import ActionMode


@dataclass(frozen=True)
class ArenaSpec:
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
    metric: Metric = RETURN

    def alone(self, player: int) -> "ArenaSpec":
        """One of the models, attacked as a white box."""
        threat = self.threat.model_copy(update={"access": "white_box"})
        return replace(self, models=(self.models[player],), threat=threat, queried=None)

    def identity(self) -> dict[str, Any]:
        return {
            "loop": Evaluate.version,
            "models": [ref.digest for ref in self.models],
            "env": self.recipe.identity(),
            "threat": self.threat.identity(),
            "action_mode": self.action_mode,
            "max_steps": self.max_steps,
            "units": self.units and self.units.digest,
            **({"queried": self.queried.digest} if self.queried else {}),
            **self.metric.identity(),
        }

    def open(self, context: Context) -> Arena:
        models = [context.policy(ref) for ref in self.models]
        units = units_of(context.policy(self.units)) if self.units else None
        queried = context.policy(self.queried) if self.queried else None
        arena = Arena(models, self.recipe, self.threat, self.action_mode, self.max_steps, units, queried, self.metric)
        return replace(arena, worst=context.worst, practises=True)


@dataclass(frozen=True)
class ArenaStep(Step):
    name: str
    """Of the attack or the stage that it is for."""
    arena_spec: ArenaSpec

    @property
    def affinity(self) -> object:
        return self.arena_spec.models[0].digest

    @property
    def on_pixels(self) -> bool:
        return self.arena_spec.pixels

    @property
    def group(self) -> str:
        return f"{self.kind} for {self.name}"
