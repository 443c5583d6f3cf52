"""The step that certifies a batch of clean episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from feint.base.errors import InputError
from feint.certificates import Bounds, Certifier, GreedyWorstCase
from feint.envs import spaces_of
from feint.metrics import RETURN
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper, units_of
from feint.suite.steps.base import Context
from feint.suite.steps.evaluate import Evaluate
from feint.threat.units import surface_under

VERSION = 1


@dataclass(frozen=True)
class Certify(Evaluate):
    @property
    def group(self) -> str:
        return "certify"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"certify": VERSION}

    def seconds(self, lengths: Sequence[int]) -> float:
        return 5 + 4 * super().seconds(lengths)

    def run(self, context: Context, *recorders: Any) -> dict[str, Any]:
        assert self.threat
        victim = context.policy(self.victim)
        # Behind a camera the older frames were perturbed too, so the box covers the whole stack.
        choice = self.threat.surface.model_copy(update={"newest_frame": False})
        whole = self.threat.model_copy(update={"surface": choice})
        surface = surface_under(whole, spaces_of(self.recipe)[0], units_of(victim), self.recipe.stacked)

        def played(policy: Any, *watching: Any) -> list[dict[str, Any]]:
            stepper = Stepper(policy, recipe=self.recipe, action_mode="greedy", max_steps=self.max_steps)
            return play(stepper, None, self.seeds, *watching, *recorders)

        try:
            bounds = Bounds(victim, self.threat, surface)
            certifier = Certifier(victim, bounds)
            played(victim, certifier)
        except InputError as error:
            return {"reason": str(error).partition(";")[0]}
        worst = played(GreedyWorstCase(victim, bounds)) if "certified_share" in certifier.sums else []
        return {"sums": certifier.sums, "returns": RETURN.values(worst)}
