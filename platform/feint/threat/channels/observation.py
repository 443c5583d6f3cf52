"""The channel that adds an error to the observation."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from feint.base.trees import Tree, leaves
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.channels.base import BuiltInChannel, Delivery, OpenChannel, Played, Site
from feint.threat.units import surface_in


class Observation(BuiltInChannel):
    """An error is added to the observation."""

    differentiable: ClassVar[bool] = True

    @classmethod
    def words(cls, name: str, norm: str, unit: str) -> str:
        return norm

    def open(self, threat: Threat, site: Site) -> "ObservationError":
        return ObservationError(
            threat, surface_in(threat, site.recipe, site.observations, site.units, lasting=site.is_shared)
        )


class ObservationError(OpenChannel):
    def ball(self, observation: Tree, state: Tree) -> Ball:
        return Ball(self.threat, self.surface, observation)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        if proposal is None:
            return Delivery(observation)
        ball = Ball(self.threat, self.surface, observation, exact=True)
        delivered, perturbation = ball.deliver(proposal)
        return Delivery(delivered, None, perturbation, ball.measure(perturbation))

    def noted(self, step: Played) -> dict[str, np.ndarray]:
        clean, seen = leaves(step.clean), leaves(step.delivered)
        errors = {path: (seen[path].double() - clean[path]).nan_to_num() for path in self.surface.paths}
        return {path: own.flatten().numpy(force=True) for path, own in errors.items()}

    def exported(self, notes: Sequence[dict[str, np.ndarray]]) -> dict[str, Any]:
        return {"readings": list(self._errors(notes))}

    def _errors(self, notes: Sequence[dict[str, np.ndarray]]) -> Iterator[dict[str, Any]]:
        for entry, _ in self.surface.entries():
            errors = np.array([note[entry["path"]] for note in notes])
            if self.surface.newest_frame:
                entry["features"] = list(range(errors.shape[1]))
            yield entry | {"errors": self._by_step(errors[:, entry["features"]])}
