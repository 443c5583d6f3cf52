"""Holds whatever an attack proposes to the threat, and delivers it. The stepper knows a threat only through this."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feint.base.trees import Tree
from feint.simulators.protocol import Simulator
from feint.threat.ball import Ball, norm_over
from feint.threat.channels.base import Delivery, OpenChannel, batch_size


class ThreatState(NamedTuple):
    """Each part has a row for each episode, or is None."""

    channel: Tree
    held: Tensor | None
    """Under a `change`: the last step's perturbation, before any sensor's range cut it. It begins as NaN."""
    gaps: Tensor | None
    """Of the `Feedback`."""


class Enforcer:
    """It keeps nothing between steps. Within one, its methods are called in the order in which they stand."""

    def __init__(self, channel: OpenChannel) -> None:
        self.channel = channel
        self.threat = channel.threat
        self.surface = channel.surface
        self._attackers_channel = copy.deepcopy(channel)
        self._norm = norm_over(self.threat, self.surface)

    def at_reset(self, simulator: Simulator, rows: Sequence[int], first: Tree) -> ThreatState:
        self.channel.at_reset(simulator, rows)
        return self.opening(first)

    def opening(self, first: Tree) -> ThreatState:
        """Of episodes that begin with this observation."""
        feedback = self.channel.feedback
        shape = (batch_size(first), len(self.surface.scale))
        held = torch.full(shape, torch.nan, dtype=torch.float64) if self.threat.change else None
        gaps = feedback.opening(batch_size(first)) if feedback else None
        return ThreatState(self.channel.opening(first), held, gaps)

    def ball(self, observation: Tree, state: ThreatState) -> Ball:
        """The attack's own, through which it cannot reach what is enforced."""
        return self._attackers_channel.ball(observation, state.channel)

    def summary(self, state: ThreatState) -> Tensor | None:
        """[batch, numbers]: how earlier steps limit this one."""
        if state.held is not None and not self.threat.is_constant and not self.surface.has_pixels:
            return state.held.nan_to_num().float()
        return self.channel.summary(state.channel)

    def set_physics(self, simulator: Simulator, proposal: Tensor | None, ages: np.ndarray) -> dict[int, Tree]:
        """In the episodes that begin with this step. Returns what `Simulator.set_physics` does."""
        if proposal is None or not self.channel.set_once or ages.all():
            return {}
        rows = np.flatnonzero(ages == 0).tolist()
        edits = {row: own for row, own in zip(rows, self.channel.edits(proposal[rows]), strict=True) if own}
        return simulator.set_physics(edits) if edits else {}

    def held(self, proposal: Tensor | None, state: ThreatState) -> tuple[Tensor | None, ThreatState]:
        """As near to the proposal as the threat's `change` allows in one step. None asks for no perturbation."""
        change, eps, last = self.threat.change, self.threat.eps, state.held
        if change is None or last is None:
            return proposal, state
        wanted = torch.zeros_like(last) if proposal is None else self._norm.project(proposal.double(), eps)
        held = last.where(~last.isnan(), wanted)
        if reach := change.rate * eps:
            held = held + self._norm.project(wanted - held, reach)
        return held, state._replace(held=held)

    def sense(
        self, seen: Tree, proposal: Tensor | None, state: ThreatState, ages: np.ndarray, by: Callable[..., Tree] | None
    ) -> Delivery:
        """`by` is a trace of the channel's own `sense`, for steps that are not scored."""
        delivery = Delivery(*(by or self.channel.sense)(seen, proposal, state.channel))
        past = self.channel.past
        return delivery._replace(observation=past.repeat(delivery.observation, ages == 0)) if past else delivery

    def following(
        self, fresh: Tree, delivery: Delivery, chosen: Tensor, played: Tensor, state: ThreatState
    ) -> tuple[Tree, ThreatState]:
        """What the victim would see next if left alone. Older frames stay as they were delivered, and where it is
        shown its last action, that is the one that it chose."""
        channel, gaps = self.channel, state.gaps
        if self.surface.newest_frame:
            fresh = torch.cat([delivery.observation[:, 1:], fresh[:, -1:]], 1)
        elif channel.past:
            fresh = channel.past.carry(delivery.observation, fresh)
        if channel.feedback and gaps is not None:
            gaps = channel.feedback.after(gaps, chosen, played)
            fresh = channel.feedback.corrected(fresh, gaps)
        return fresh, ThreatState(delivery.state, state.held, gaps)
