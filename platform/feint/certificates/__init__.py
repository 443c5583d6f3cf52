"""What no perturbation in the budget can do, by interval bound propagation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from feint.base.devices import to_device
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves, replace
from feint.certificates.intervals import Interval, Unbounded, bounded
from feint.rollout.stepper import Transition
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.victims.actions import Continuous, Discrete, Squashed
from feint.victims.export import traced_card
from feint.victims.graph import GraphPolicy, operation
from feint.victims.graph_schema import Node
from feint.victims.policy import Decision, Policy

_SLACK = 1e-5
"""Of the largest output. A lead must exceed it, since the policy and the bounds both round in float32."""


class _IntervalGraph(GraphPolicy):
    def _function(self, node: Node) -> Callable[..., Any]:
        return bounded(node.op.partition(".")[0], operation(node.op))


class Bounds:
    """A policy's outputs over the box that encloses the ball. Raises `InputError` for one that it cannot bound."""

    def __init__(self, policy: Policy, threat: Threat, surface: Surface) -> None:
        if policy.initial_memory(1) is not None:
            raise InputError("it has memory, which earlier perturbations may have changed")
        self._graph = _IntervalGraph(*traced_card(policy))
        self._threat = threat.model_copy(update={"norm": "linf"})
        self._surface = surface

    @torch.no_grad()
    def outputs(self, observation: Tree) -> Interval:
        """Of the logits or Q-values, or of the greedy continuous action."""
        ball = Ball(self._threat, self._surface, observation, exact=True)
        low, high = (leaves(ball.deliver(ball.zeros() + sign * ball.eps)[0]) for sign in (-1, 1))
        box = replace(observation, {path: Interval(low[path], high[path]) for path in self._surface.paths})
        actions = self._graph.forward(box).actions
        found: Any = actions.chosen if isinstance(actions, Squashed) else actions.parameters
        if isinstance(found, Unbounded):
            raise InputError(f"it uses {found.op}, for which feint has no bound")
        found = found if isinstance(found, Interval) else Interval(found, found)
        if isinstance(actions, Continuous):
            return Interval(*(end.clamp(actions.low, actions.high) for end in (found.low, found.high)))
        return found

    def possible(self, observation: Tree, logits: Tensor) -> Tensor:
        """Like `logits`, the clean ones: whether no bound rules out that the action becomes the greedy one."""
        slack = _SLACK * logits.nan_to_num(neginf=0).abs().amax(-1, True).clamp_min(1)
        return logits.isfinite() & ~(self.outputs(observation).leads() > slack.unsqueeze(-1)).any(-2)


class Certifier:
    """A recorder of clean play. It sums the certified steps, or for continuous actions the bound on their shift."""

    def __init__(self, policy: Policy, bounds: Bounds) -> None:
        self._policy, self._bounds = policy, bounds
        self.sums: dict[str, float] = {"steps": 0}

    @torch.no_grad()
    def record(self, transition: Transition, attack_seconds: float) -> None:
        action = to_device(transition.greedy)
        if action.is_floating_point():
            ends = self._bounds.outputs(transition.clean)
            name = "shift_bound"
            values = torch.maximum(ends.high - action, action - ends.low).flatten(1).norm(dim=1)
        else:
            possible = self._bounds.possible(transition.clean, self._policy(transition.clean).actions.parameters)
            name = "certified_share"
            values = (possible.sum(-1) == 1).reshape(len(action), -1).all(-1)
        self.sums |= {"steps": self.sums["steps"] + len(action), name: self.sums.get(name, 0) + float(values.sum())}


class GreedyWorstCase(Policy):
    """Oikarinen et al.'s greedy worst case: of the actions that stay possible, the one that the policy rates lowest."""

    def __init__(self, policy: Policy, bounds: Bounds) -> None:
        super().__init__()
        self.policy, self._bounds, self.recipe = policy, bounds, policy.recipe

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        logits = self.policy(observation).actions.parameters
        return Decision(Discrete((-logits).where(self._bounds.possible(observation, logits), -torch.inf)))
