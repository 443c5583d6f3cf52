"""What no perturbation in the budget can do: by CROWN where the network is small and dense, and else by intervals."""

from typing import Any

import torch
from torch import Tensor

from feint.base.devices import to_device
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves, replace, tree_map
from feint.certificates.affine import WIDEST, Affine, as_inputs, on_affine
from feint.certificates.crown import Relaxation
from feint.certificates.intervals import Interval, Unbounded, on_intervals
from feint.certificates.splitting import Verdict, verdict
from feint.rollout.stepper import Transition
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.victims.actions import Continuous, Discrete
from feint.victims.graph.export import graph_of
from feint.victims.graph.form import Call
from feint.victims.inspection import probes
from feint.victims.policy import Decision, Policy

_SLACK = 1e-5
"""Of the largest output. A lead must exceed it, since the policy and the bounds both round in float32."""
_PROBES, _CHECKED = 16, 4


class Bounds:
    """A policy's outputs over the box that encloses the ball. Raises `InputError` for one that it cannot bound."""

    def __init__(self, policy: Policy, threat: Threat, surface: Surface) -> None:
        if policy.initial_memory(1) is not None:
            raise InputError("it has memory, which earlier perturbations may have changed")
        self._policy = policy
        seen = probes(policy.recipe, _PROBES)
        self._paths = list(leaves(seen))
        graph = graph_of(policy, seen)
        acting = next(graph.outputs[part] for part in ("logits", "chosen", "mean") if part in graph.outputs)
        self._graph = graph.giving([acting, graph.outputs.get("low"), graph.outputs.get("high")])
        """It gives the outputs that are bounded, and the ends of the range of a continuous action."""
        self._affine: Affine | Unbounded | None = None
        self._box_is_ball = threat.norm == "linf"
        self._threat = threat.model_copy(update={"norm": "linf"})
        self._surface = surface
        self._check_against(tree_map(lambda leaf: leaf[:_CHECKED], seen))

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

    def _run(self, inputs: dict[str, Any], call: Call) -> list[Any]:
        return self._graph.run((inputs[path] for path in self._paths), call)

    def _as_affine(self, observation: Tree) -> Affine | None:
        """Its outputs, if CROWN can bound them."""
        if self._affine is None:
            sample = {path: leaf[:1] for path, leaf in leaves(observation).items()}
            small = sum(leaf.numel() for leaf in sample.values()) <= WIDEST
            self._affine = self._run(as_inputs(sample), on_affine)[0] if small else Unbounded("an image")
        return self._affine if isinstance(self._affine, Affine) else None

    @torch.no_grad()
    def outputs(self, observation: Tree) -> Interval:
        """Of the logits or Q-values, or of the greedy continuous action."""
        corners = self._corners(observation)
        low, high = map(leaves, corners)
        box = leaves(observation) | {path: Interval(low[path], high[path]) for path in self._surface.paths}
        found, *limits = self._run(box, on_intervals)
        if isinstance(found, Unbounded):
            raise InputError(f"it uses {found.op}, for which feint has no bound")
        found = found if isinstance(found, Interval) else Interval(found, found)
        if affine := self._as_affine(observation):
            ends = Relaxation(affine, *map(_laid_out, corners)).ends(affine)
            least, most = (end.view(found.low.shape) for end in ends)
            found = Interval(found.low.fmax(least), found.high.fmin(most), found.affine)
        return found if limits[0] is None else Interval(found.low.clamp(*limits), found.high.clamp(*limits))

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
