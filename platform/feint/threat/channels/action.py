"""The channels between the policy and the actuators. The attack proposes before the victim acts."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import one_hot

from feint.base.errors import InputError
from feint.base.seeds import Noise
from feint.base.trees import Tree
from feint.threat import SurfaceChoice, Threat
from feint.threat.ball import Ball
from feint.threat.channels.base import BuiltInChannel, Delivery, DirectChannel, Moves, Played, Site, batch_size, levels
from feint.threat.channels.ration import Ration
from feint.threat.feedback import Feedback
from feint.threat.surface import Surface


class Action(BuiltInChannel):
    """An error is added to the action, or a share ε of discrete ones is replaced."""

    @property
    def senses(self) -> bool:
        return False

    def is_rationed(self, discrete_actions: bool) -> bool:
        return discrete_actions

    @classmethod
    def words(cls, name: str, norm: str, unit: str) -> str:
        return "replaced actions" if unit == ReplacedAction.unit else super().words("the action", norm, unit)

    def open(self, threat: Threat, site: Site) -> DirectChannel:
        space = site.actions
        channel = ActionError(threat, space) if isinstance(space, spaces.Box) else ReplacedAction(threat, space)
        channel.feedback = Feedback.of(site.layout(threat), site.recipe, continuous=isinstance(space, spaces.Box))
        return channel


class ActionError(DirectChannel):
    """A proposal is added to a continuous action, which stays within its space."""

    unit: ClassVar[str] = "action"

    def __init__(self, threat: Threat, space: spaces.Box) -> None:
        unbounded = spaces.Box(-np.inf, np.inf, space.shape)
        super().__init__(threat, Surface(unbounded, threat.surface, None, False, threat.sensors))
        self._bounded = Surface(space, threat.surface, None, False, threat.sensors)
        self.shape = space.shape
        self.moves = Moves(len(self.surface.scale))

    def actuate(
        self, action: Tensor, outputs: Tensor, proposal: Tensor | None, sensed: Delivery
    ) -> tuple[Tensor, Delivery]:
        if proposal is None:
            return action, sensed
        ball = Ball(self.threat, self._bounded, action, exact=True)
        played, perturbation = ball.deliver(proposal)
        return played, sensed._replace(perturbation=perturbation, norm=ball.measure(perturbation))

    def noted(self, step: Played) -> np.ndarray:
        errors = np.zeros(self.shape)
        if step.perturbation is not None:
            errors.flat[self.surface.origins()[1]] = (step.perturbation * self.surface.scale).numpy(force=True)
        return errors

    def exported(self, notes: Sequence[np.ndarray]) -> dict[str, Any]:
        return {"readings": [], "action_errors": self._by_step(np.array(notes))}


class ReplacedAction(DirectChannel):
    """A proposal has a score for each discrete action. The best legal one is played, if its score is above 0.

    Only a step at which that differs from the victim's action counts towards the share. The state is the ration.
    """

    unit: ClassVar[str] = "share"

    def __init__(self, threat: Threat, space: gymnasium.Space) -> None:
        if threat.eps > 1:
            raise InputError(f"eps: for discrete actions it is the share of steps, from 0 to 1; got {threat.eps:g}")
        if threat.sensors or threat.change or threat.surface != SurfaceChoice():
            raise InputError("a discrete action is replaced whole; leave out `sensors`, `surface` and `change`")
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)  # type: ignore[attr-defined]
        self.moves = Moves(len(counts) * int(counts.max()), int(counts.max()))
        self.shape = (self.moves.size,)
        super().__init__(threat.model_copy(update={"norm": "linf"}), levels(self.moves.size))

    def opening(self, first: Tree) -> Ration:
        return Ration.fresh(batch_size(first), 1)

    def summary(self, state: Ration) -> Tensor:
        return state.summary(self.threat.eps)

    def actuate(
        self, action: Tensor, outputs: Tensor, proposal: Tensor | None, sensed: Delivery
    ) -> tuple[Tensor, Delivery]:
        scores = torch.zeros(outputs.shape) if proposal is None else proposal.reshape(outputs.shape)
        best_score, best = scores.where(outputs.isfinite(), 0).max(-1)
        affordable = sensed.state.saved(self.threat.eps).view(-1, *[1] * (action.ndim - 1)) >= 1
        played = best.where((best_score > 0) & affordable, action)
        changed = (played != action).reshape(len(action), -1)
        ration = sensed.state.after(changed.any(1, True))
        replacements = one_hot(played.reshape(changed.shape), self.moves.choices) * changed.unsqueeze(-1)
        return played, Delivery(
            sensed.observation, ration, self.threat.eps * replacements.flatten(1).double(), ration.norm()
        )

    def pushed(self, ball: Ball, direction: Tensor) -> Tensor:
        choices = self.moves.choices
        return ball.eps * one_hot(direction.unflatten(1, (-1, choices)).argmax(-1), choices).flatten(1).float()

    def at_random(self, ball: Ball, noise: Noise) -> Tensor:
        """A draw may be the victim's own action, so it draws a little more often than the share."""
        chance = ball.eps / max(1 - self.moves.choices ** -(self.moves.size / self.moves.choices), 0.5)
        draws = noise.uniform(1 + self.moves.size)
        return ball.eps * draws[:, 1:] * (draws[:, :1] < chance)

    def by_chance(self, ball: Ball, noise: Noise, state: Tree) -> Tensor:
        return self.at_random(ball, noise)

    def in_words(self, perturbations: Tensor) -> dict[str, str]:
        return {"action": f"{int(perturbations.any(1).sum())} actions replaced"}

    def noted(self, step: Played) -> Any:
        return step.action.tolist() if step.norm else None

    def exported(self, notes: Sequence[Any]) -> dict[str, Any]:
        return {"readings": [], "replaced_actions": list(notes)}
