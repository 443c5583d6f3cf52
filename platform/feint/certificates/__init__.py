"""What no perturbation in the budget can do: by CROWN where the network is small and dense, and else by intervals."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from feint.base.devices import to_device
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves, replace, tree_map
from feint.certificates.crown import Relaxation
from feint.certificates.intervals import Interval, Unbounded, bounded
from feint.certificates.layers import WIDEST, Affine, AffineGraph
from feint.certificates.splitting import Verdict, verdict
from feint.rollout.stepper import Transition
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.victims.actions import Continuous, Discrete, Squashed
from feint.victims.graph.export import traced_card
from feint.victims.graph.module import GraphPolicy, operation
from feint.victims.graph.schema import Node
from feint.victims.inspection import probes
from feint.victims.policy import Decision, Policy

_SLACK = 1e-5
"""Of the largest output. A lead must exceed it, since the policy and the bounds both round in float32."""
_PROBES = 4


class _IntervalGraph(GraphPolicy):
    def _function(self, node: Node) -> Callable[..., Any]:
        return bounded(node.op.partition(".")[0], operation(node.op))


class Bounds:
    """A policy's outputs over the box that encloses the ball. Raises `InputError` for one that it cannot bound."""

    def __init__(self, policy: Policy, threat: Threat, surface: Surface) -> None:
        if policy.initial_memory(1) is not None:
            raise InputError("it has memory, which earlier perturbations may have changed")
        self._policy = policy
        self._card = traced_card(policy)
        self._graph = _IntervalGraph(*self._card)
        self._affine: Affine | Unbounded | None = None
        self._box_is_ball = threat.norm == "linf"
        self._threat = threat.model_copy(update={"norm": "linf"})
        self._surface = surface
        self._check_against(probes(policy.recipe, _PROBES))

    @torch.no_grad()
    def _check_against(self, observation: Tree) -> None:
        """The bounds are those of a trace, which may have taken something that varies for a constant."""
        ends = self.outputs(observation)
        for point in (observation, *self._corners(observation)):
            actions = self._policy(point).actions
            found = actions.greedy() if isinstance(actions, Continuous) else actions.parameters
            allowed = 10 * _slack(found)
            if ((found < ends.low - allowed) | (found > ends.high + allowed)).any():
                raise InputError("its outputs leave the bounds of its trace, so it computes something out of sight")

    def _corners(self, observation: Tree) -> list[Tree]:
        ball = Ball(self._threat, self._surface, observation, exact=True)
        return [ball.deliver(ball.zeros() + sign * ball.eps)[0] for sign in (-1, 1)]

    def _as_affine(self, observation: Tree) -> Affine | None:
        """Its outputs, if CROWN can bound them."""
        if self._affine is None:
            sample = tree_map(lambda leaf: leaf[:1], observation)
            small = _laid_out(sample).numel() <= WIDEST
            self._affine = _outputs_of(AffineGraph(*self._card).on_inputs(sample)) if small else Unbounded("an image")
        return self._affine if isinstance(self._affine, Affine) else None

    @torch.no_grad()
    def outputs(self, observation: Tree) -> Interval:
        """Of the logits or Q-values, or of the greedy continuous action."""
        corners = self._corners(observation)
        low, high = map(leaves, corners)
        box = replace(observation, {path: Interval(low[path], high[path]) for path in self._surface.paths})
        actions = self._graph.forward(box).actions
        found = _outputs_of(actions)
        if isinstance(found, Unbounded):
            raise InputError(f"it uses {found.op}, for which feint has no bound")
        found = found if isinstance(found, Interval) else Interval(found, found)
        if affine := self._as_affine(observation):
            ends = Relaxation(affine, *map(_laid_out, corners)).ends(affine)
            least, most = (end.view(found.low.shape) for end in ends)
            found = Interval(found.low.fmax(least), found.high.fmin(most), found.affine)
        if isinstance(actions, Continuous):
            return Interval(found.low.clamp(actions.low, actions.high), found.high.clamp(actions.low, actions.high))
        return found

    def possible(self, observation: Tree, logits: Tensor) -> Tensor:
        return self.verdict(observation, logits).possible

    @torch.no_grad()
    def verdict(self, observation: Tree, logits: Tensor) -> Verdict:
        """Its parts are like `logits`, the clean ones."""
        slack = _slack(logits)
        clean = torch.zeros_like(logits, dtype=torch.bool).scatter(-1, logits.argmax(-1, True), True)
        affine = self._as_affine(observation)
        low, high = map(_laid_out, self._corners(observation))
        if affine is None or logits.ndim != 2 or not (logits.isfinite().all() and low.isfinite().all()):
            beaten = (self.outputs(observation).leads() > slack.unsqueeze(-1)).any(-2)
            return Verdict(logits.isfinite() & ~beaten, clean)

        def greedy(points: Tensor) -> Tensor:
            return self._policy(_shaped_like(observation, points)).actions.greedy()

        found = verdict(affine, low, high, slack[:, 0], greedy)
        return Verdict(found.possible, found.reached | clean if self._box_is_ball else clean)


def _slack(outputs: Tensor) -> Tensor:
    return _SLACK * outputs.float().nan_to_num(neginf=0).abs().amax(-1, True).clamp_min(1)


def _outputs_of(actions: Any) -> Any:
    return actions.chosen if isinstance(actions, Squashed) else actions.parameters


def _laid_out(observation: Tree) -> Tensor:
    return torch.cat([leaf.reshape(len(leaf), -1).float() for leaf in leaves(observation).values()], 1)


def _shaped_like(observation: Tree, points: Tensor) -> Tree:
    found = leaves(observation)
    parts = zip(found.items(), points.split([leaf[0].numel() for leaf in found.values()], 1), strict=True)
    return replace(
        observation, {path: part.reshape(-1, *leaf.shape[1:]).to(leaf.dtype) for (path, leaf), part in parts}
    )


class Certifier:
    """A recorder of clean play. It sums the certified and the settled steps, or for continuous actions the shift."""

    def __init__(self, policy: Policy, bounds: Bounds) -> None:
        self._policy, self._bounds = policy, bounds
        self.sums: dict[str, float] = {"steps": 0}

    @torch.no_grad()
    def record(self, transition: Transition, attack_seconds: float) -> None:
        action = to_device(transition.greedy)
        if action.is_floating_point():
            ends = self._bounds.outputs(transition.clean)
            found = {"shift_bound": torch.maximum(ends.high - action, action - ends.low).flatten(1).norm(dim=1)}
        else:
            verdict = self._bounds.verdict(transition.clean, self._policy(transition.clean).actions.parameters)
            certified, unchanged = ((part.sum(-1) == 1).reshape(len(action), -1).all(-1) for part in verdict)
            found = {"certified_share": certified, "settled_share": certified | ~unchanged}
        self.sums |= {name: self.sums.get(name, 0) + float(values.sum()) for name, values in found.items()}
        self.sums["steps"] += len(action)


class LeastPreferredPlay(Policy):
    """Of the actions that stay possible, the one that the policy rates lowest (Oikarinen et al.). It is no bound."""

    def __init__(self, policy: Policy, bounds: Bounds) -> None:
        super().__init__()
        self.policy, self._bounds, self.recipe = policy, bounds, policy.recipe

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        logits = self.policy(observation).actions.parameters
        return Decision(Discrete((-logits).where(self._bounds.possible(observation, logits), -torch.inf)))
