"""The steps that certify a batch of episodes."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.certificates import Bounds, Certifier, LeastPreferredPlay
from feint.certificates.returns import Gaussian, ReturnBounds, searched
from feint.metrics import RETURN
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import units_of
from feint.simulators import spaces_of
from feint.suite.steps.base import Context
from feint.suite.steps.evaluate import Evaluate
from feint.threat import Threat
from feint.threat.units import surface_in
from feint.victims.policy import Policy

VERSION = 3


@dataclass(frozen=True)
class Certify(Evaluate):
    bounds: ReturnBounds = ReturnBounds()  # noqa: RUF009
    searches: bool = False
    """Whether the victim's environment and actions allow a search of all that is possible."""

    @property
    def group(self) -> str:
        return "certify"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "certify": VERSION,
            "search": self.searches and self.bounds.model_dump(exclude={"smoothing"}),
        }

    def seconds(self, lengths: Sequence[int]) -> float:
        return 5 + 4 * super().seconds(lengths)

    def run(self, context: Context, *recorders: Any) -> dict[str, Any]:
        assert self.threat
        victim = context.policy(self.victim)
        # Behind a camera the older frames were perturbed too, so the box covers the whole stack.
        choice = self.threat.surface.model_copy(update={"newest_frame": False})
        whole = self.threat.model_copy(update={"surface": choice})
        surface = surface_in(self.threat, self.recipe, spaces_of(self.recipe)[0], units_of(victim), with_past=True)

        def played(policy: Any, *watching: Any) -> list[dict[str, Any]]:
            return play(self.stepper(policy, None), None, self.seeds, *watching, *recorders)

        try:
            bounds = Bounds(victim, self.threat, surface)
            certifier = Certifier(victim, bounds)
            played(victim, certifier)
            floors = self._searched(victim, bounds, whole) if self.searches else []
        except InputError as error:
            return {"reason": str(error).partition(";")[0]}
        worst = played(LeastPreferredPlay(victim, bounds)) if "certified_share" in certifier.sums else []
        return {"sums": certifier.sums, "returns": RETURN.values(worst), "floors": floors}

    def _searched(self, victim: Policy, bounds: Bounds, threat: Threat) -> list[list[Any]]:
        """For each episode its bound, or None, and whether the search ended."""

        def possible(observation: Tree) -> Tensor:
            return bounds.possible(observation, victim(observation).actions.parameters)

        with closing(self.stepper(victim, threat)) as stepper:
            found = [searched(stepper, seed, possible, self.bounds, self.longest) for seed in self.seeds]
        return [[least if math.isfinite(least) else None, is_whole] for least, is_whole in found]


@dataclass(frozen=True)
class Smooth(Evaluate):
    """Plays the victim with Gaussian noise on the threat's surface, whose budget is too large to cut any off."""

    sigma: float = 0

    @property
    def group(self) -> str:
        return "certify"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"smooth": VERSION, "sigma": self.sigma}

    def run(self, context: Context, *recorders: Any) -> dict[str, Any]:
        stepper = self.stepper(context.policy(self.victim), self.threat)
        return {"returns": RETURN.values(play(stepper, Gaussian(self.sigma), self.seeds, *recorders))}
