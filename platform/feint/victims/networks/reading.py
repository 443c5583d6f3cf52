"""Finds out, from a run of a network, which of its outputs make the decision and how."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium
import torch
from gymnasium import spaces
from torch import Tensor

from feint.base.trees import Tree, leaves
from feint.simulators import spaces_of
from feint.simulators.masks import choices_in
from feint.simulators.recipe import Recipe
from feint.victims.graph.form import arguments_of
from feint.victims.graph.recording import Dispatched
from feint.victims.inspection import check_actions
from feint.victims.networks.masks import by_dimension
from feint.victims.networks.network import Network, Outputs, behind, close, is_behind, played, shapes_of
from feint.victims.networks.outputs import SCORES, find_roles, fits, halves, role_in_name
from feint.victims.networks.pure import PureNetwork, check_fixed_size
from feint.victims.networks.sampler import Link, Sampler

_GREEDY = r"(?i).*(deterministic|greedy).*|(.*_)?mode"
_RLLIBS = r"state_outs|actions?_dist_inputs"
"""An output that marks a network as RLlib's, or as Godot's, which is laid out after it."""


def read_network(
    network: Network, observations: Tree, recipe: Recipe, stated: Sequence[str], scores: str | None = None
) -> PureNetwork:
    """`stated` and `scores` are as for `find_roles`."""
    space = spaces_of(recipe)[1]
    check_actions(space)
    with _TypicalDraws() if network.findings.drawn else nullcontext():
        outputs, states = played(network, observations)
    check_fixed_size(states)
    run = _Run(network, observations, outputs, space)
    own = {name: value for name, value in outputs[-1].items() if not is_behind(name)}
    if not network.findings.fed_back and len(stated) == len(own):
        stated = [role.replace("memory", "ignore") for role in stated]
    roles = find_roles(own, stated, space, lambda name: scores or run.kind_of_scores(name), run.likeliest)
    link = None
    if isinstance(space, spaces.Box):
        roles, link = run.with_gaussian(roles, stated)
    else:
        roles = run.with_scores(roles, stated)
    unused = {name: value for name, value in own.items() if not run.accounts_for(name, roles)}
    if unused and len(stated) < 2:
        network.notices += (
            f"these outputs are not used: {shapes_of(unused)}; if one is a value or a deviation, give `output` "
            "(--output) with a role for each output in order",
        )
    return PureNetwork(network, roles, states[0], link)


class _TypicalDraws(Dispatched):
    """Inside, each random draw comes out at its most typical, so a sampled action is the greedy one."""

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **(keywords or {}))
        name = operator.overloadpacket.__name__.removesuffix("_")
        given = arguments_of(operator, arguments, keywords or {})
        if name == "multinomial":
            return result.copy_(given["self"].argmax(-1, keepdim=True))
        if re.fullmatch(r"normal|randn(_like)?", name):
            return result.copy_(torch.as_tensor(given.get("mean", 0)))
        if re.fullmatch(r"uniform|exponential|rand(_like)?", name):
            return result.fill_((given.get("from", 0) + given.get("to", 1)) / 2)
        return result


class _Run:
    def __init__(self, network: Network, observations: Tree, outputs: list[Outputs], space: gymnasium.Space) -> None:
        self._network = network
        self._findings = network.findings
        self._observations = observations
        self._space = space
        self._choices = choices_in(space).tolist()
        self._outputs = outputs
        self._last = outputs[-1]
        self._values = {
            name: torch.stack([each[name].flatten() for each in outputs]).double()
            for name, value in self._last.items()
            if isinstance(value, Tensor) and all(each[name].shape == value.shape for each in outputs)
        }
        """Each [observations, numbers]."""
        self._is_rllibs = any(re.fullmatch(_RLLIBS, name) for name in (*self._last, *network.findings.fed_back))

    def _same(self, first: str, second: str) -> bool:
        both = first in self._values and second in self._values
        return first == second or (both and torch.equal(self._values[first], self._values[second]))

    def _is_constant(self, name: str) -> bool:
        return name in self._findings.constant and bool((self._values[name] == self._values[name][0]).all())

    def accounts_for(self, name: str, roles: dict[str, str]) -> bool:
        """Whether the output says nothing that those with these roles do not."""
        inner = {other for other in self._last for role in SCORES if behind(other, role) == roles.get(role)}
        used = inner.union(roles.values())
        is_sample = self._has_steady_twin(name)
        return self._is_constant(name) or is_sample or any(self._same(name, other) for other in used)

    def likeliest(self, names: list[str]) -> list[str]:
        """Of outputs that could each be the one that acts, those that still could."""
        sampler = self._findings.sampler
        for sign in (
            lambda name: not self._is_constant(name),
            lambda name: re.fullmatch(_GREEDY, name),
            lambda name: sampler and name == sampler.action,
            lambda name: name in self._findings.sampled and self._last[name].is_floating_point(),
            lambda name: not self._has_steady_twin(name),
            lambda name: name in self._findings.steady and not self._last[name].is_floating_point(),
            role_in_name,
            lambda name: role_in_name(name) == "action",
        ):
            names = list(filter(sign, names)) or names
        first = self._values.get(names[0])
        if first is None or not all(self._same(names[0], name) for name in names):
            return names
        # A nameless value and action may both stay at zero through a short run.
        surely_one = role_in_name(names[0]) or not self._last[names[0]].is_floating_point() or (first != first[0]).any()
        return names[:1] if surely_one else names

    def _has_steady_twin(self, name: str) -> bool:
        """Whether it is a sample, and another output is what it would be without the noise."""
        drawn = self._findings.drawn
        steady = (values for other, values in self._values.items() if other not in drawn)
        return name in drawn and any(close(self._values[name], values, 1e-6) for values in steady)

    def _chooses_by(self, scores: str, action: str) -> bool:
        """Whether one output is always the legal action that the other scores highest."""
        found = by_dimension(self._values[scores], self._choices)
        for path, coding in self._findings.masks.items():
            legal = coding.read(leaves(self._observations)[path]).flatten(1)
            found = found.where(by_dimension(legal.double(), self._choices) > 0, -torch.inf)
        return torch.equal(found.argmax(-1).double(), self._values[action])

    def _scores_behind(self, action: str) -> tuple[str, str] | None:
        """Their role and their name, if the loader has exposed them."""
        for role in SCORES:
            name = behind(action, role)
            if name in self._values and fits(role, self._last[name], self._space) and self._chooses_by(name, action):
                return role, name
        return None

    def _chosen_actions(self) -> list[str]:
        return [
            name
            for name in self._values
            if fits("action", self._last[name], self._space) and not self._is_constant(name)
            if role_in_name(name) == "action" or not self._last[name].is_floating_point()
        ]

    def kind_of_scores(self, name: str) -> str | None:
        """What their values or their company show them to be."""
        scores = by_dimension(self._values[name], self._choices)
        ones = torch.ones(scores.shape[:2]).double()
        if (self._values[name] >= 0).all() and close(scores.clamp_min(0).sum(-1), ones, 1e-3):
            return "probabilities"
        if self._is_rllibs or close(scores.exp().sum(-1), ones, 1e-3):
            return "logits"
        return "scores" if self._findings.masks or self._findings.unfed_masks or self._chosen_actions() else None

    def with_scores(self, roles: dict[str, str], stated: Sequence[str]) -> dict[str, str]:
        """Scores stand for a discrete action wherever the network chooses by them, since they have a gradient."""
        acting = next(role for role in roles if role in ("action", "distribution", *SCORES))
        others = {role: name for role, name in roles.items() if role != acting}
        name = roles[acting]
        chosen = [each for each in self._chosen_actions() if each in self._findings.steady]
        if acting in SCORES and chosen and not stated and not any(self._chooses_by(name, each) for each in chosen):
            acting, name = "action", self.likeliest(chosen)[0]
        if acting == "action":
            acting, name = self._scores_behind(name) or (acting, name)
        return {acting: name, **others}

    def with_gaussian(self, roles: dict[str, str], stated: Sequence[str]) -> tuple[dict[str, str], Link | None]:
        """With the parameters of the Gaussian behind a continuous action, and the link from that to the action."""
        assert isinstance(self._space, spaces.Box)
        low, high = (torch.tensor(side).float().flatten() for side in (self._space.low, self._space.high))
        value = {"value": roles["value"]} if "value" in roles else {}
        name = roles.get("action") or roles.get("mean", "")
        if name not in self._values:
            return roles, None
        if self._last[name].numel() > len(low):
            return self._side_by_side(name, stated, low, high, value)
        sampler = self._findings.sampler
        if sampler and self._is_sampled_by(sampler, name) and sampler.link.fits(low, high):
            return {"action": name, **sampler.parameters, **value}, sampler.link
        means = [other for other in self._values if role_in_name(other) == "mean" or other == roles.get("mean")]
        if "action" in roles and not all(self._same(name, mean) for mean in means):
            # Its deviation is of the Gaussian, and something unknown lies between that and the action.
            return {"action": name, **value}, None
        return {role: each for role, each in roles.items() if role != "mean" or "action" not in roles}, None

    def _is_sampled_by(self, sampler: Sampler, name: str) -> bool:
        is_whole = self._values.keys() >= {sampler.action, *sampler.parameters.values()}
        return is_whole and close(self._values[name], self._values[sampler.action], 1e-6)

    def _side_by_side(
        self, name: str, stated: Sequence[str], low: Tensor, high: Tensor, value: dict[str, str]
    ) -> tuple[dict[str, str], Link | None]:
        """An output of twice the action's size holds the means and then the deviations."""
        spreads = [role for role in stated if role in ("std", "log_std")]
        if self._is_rllibs or "log" in name or any((halves(outputs[name])[1] < 0).any() for outputs in self._outputs):
            spreads.append("log_std")
        elif "std" in name:
            spreads.append("std")
        spread = next(iter(spreads), "ignore")
        notice = f"the first half of its output {name} is taken for the mean action"
        notice += (
            f", and the second for `{spread}`" if spreads else "; to sample, give `output` as mean,std or mean,log_std"
        )
        rescales = self._is_rllibs and "action" not in stated and bool((high - low).isfinite().all())
        rescales = rescales and not ((low == -1) & (high == 1)).all()
        if rescales:
            notice += (
                "; as in RLlib, -1 and 1 stand for the bounds of the actions, so give `output` as action if it was "
                "trained without `normalize_actions`"
            )
        self._network.notices += (notice,)
        return {"mean": name, spread: name, **value}, Link.onto(low, high) if rescales else None
