"""A network's outputs as a decision."""

import gymnasium
import torch
from torch import Tensor, nn

from feint.base.trees import Tree, leaves, tree_map
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import MASK, TeamSpace
from feint.victims.actions import CERTAIN, Actions, Continuous, Discrete, Squashed
from feint.victims.networks.batching import RowByRow, Way
from feint.victims.networks.masks import by_dimension
from feint.victims.networks.network import rows_in
from feint.victims.networks.outputs import SCORES, choices_of
from feint.victims.networks.step import Parts, Step
from feint.victims.policy import Decision, Policy

PROBES = 24
"""The length of the run of observations on which a network is tried."""


class NetworkPolicy(Policy):
    def __init__(self, way: Way, step: Step, recipe: Recipe) -> None:
        super().__init__()
        self.way = way
        self.recipe = recipe
        self.notices = step.network.notices
        if isinstance(way, RowByRow):
            self.notices += ("it is run on one observation at a time, which is slower than on a batch",)
        seen, space = spaces_of(recipe)
        self._team = isinstance(seen, TeamSpace)
        self._shape = tuple(space.shape or ())
        self._bounds: list[Tensor] = []
        self._choices: list[int] = []
        if isinstance(space, gymnasium.spaces.Box):
            self._bounds = [torch.tensor(side).float() for side in (space.low, space.high)]
        else:
            self._choices = choices_of(space)
        self.chooses = bool(self._choices) and "action" in step.roles
        self._samples = not self.chooses and "scores" not in step.roles
        self._link = step.link
        self._masks = dict(step.network.findings.masks)
        self.mask_paths = tuple(self._masks)

    @property
    def scores(self) -> bool:
        return self._samples

    def initial_memory(self, batch: int) -> Tree:
        return tuple(torch.stack([tensor] * batch) for tensor in self.way.initial) or None

    def forward(self, observation: Tree, memory: Tree = None) -> Decision:
        inputs = self.normalizer(observation) if self.normalizer else observation
        if self.no_gradient:
            inputs = tree_map(Tensor.detach, inputs)
        parts, memory = self.way(inputs, memory or self.initial_memory(rows_in(inputs)) or ())
        parts = tree_map(Tensor.float, parts)
        actions = self._continuous(parts) if self._bounds else self._discrete(parts, observation)
        q_values = actions.parameters if "q_values" in parts else None
        value = parts["value"].squeeze(-1) if "value" in parts else None
        return Decision(actions, q_values, value, memory or None)

    def _continuous(self, parts: Parts) -> Actions:
        mean = parts["mean"] if "mean" in parts else parts["action"]
        log_std = parts["std"].log() if "std" in parts else parts.get("log_std")
        if log_std is not None:
            log_std = log_std.expand_as(mean).unflatten(1, self._shape)
        mean = mean.unflatten(1, self._shape)
        if self._link:
            action = parts["action"].unflatten(1, self._shape) if "action" in parts else None
            return self._link.actions(mean, log_std, action, *self._bounds)
        if "low" in parts:
            low, high = (parts[side][0].view(self._shape) for side in ("low", "high"))
            return Squashed.of(mean, log_std, low, high)
        return Continuous(mean, log_std, *self._bounds)

    def _discrete(self, parts: Parts, observation: Tree) -> Actions:
        if self.chooses:
            scores = CERTAIN * nn.functional.one_hot(parts["action"].long(), max(self._choices)).flatten(1)
        elif "probabilities" in parts:
            scores = parts["probabilities"].clamp_min(torch.finfo().tiny).log()
        else:
            scores = next(parts[role] for role in SCORES if role in parts)
        scores = self._by_dimension(scores)
        for path, coding in self._masks.items():
            legal = self._by_dimension(coding.read(leaves(observation)[path]).flatten(1).float())
            # Where nothing is legal, the network's own choice stands.
            scores = scores.where(legal >= legal.amax(-1, keepdim=True), -torch.inf)
        return Discrete(scores.where(observation[MASK] > 0, -torch.inf) if self._team else scores)

    def _by_dimension(self, scores: Tensor) -> Tensor:
        if not self._shape:
            return scores
        scores = by_dimension(scores, self._choices)
        return scores if len(self._shape) == 1 else scores.unflatten(1, self._shape)
