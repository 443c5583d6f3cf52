"""Shows recorded steps to the models again, to learn what they make of them."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn

from feint.base.trees import Tree, leaves, tree_map
from feint.datasets.reader import Dataset, Window, as_played
from feint.rollout.scene import focused
from feint.victims.policy import Policy


class Reading(NamedTuple):
    """One model on the steps of a window, had each been left alone. Every tensor is [steps, ...]."""

    parameters: Tensor
    """Its logits, Q-values or mean action."""
    features: Tensor
    """Those, its value, and the input of its last linear layer."""
    memory: Tree
    """As it was before each step."""

    def variance(self) -> Tensor:
        """Summed over steps: the variance of the legal logits."""
        logits = self.parameters.where(self.parameters.isfinite(), torch.nan)
        variance = ((logits - logits.nanmean(-1, True)) ** 2).nanmean(-1)
        return variance.reshape(len(variance), -1).mean(-1).sum().float()


@torch.no_grad()
def replay(data: Dataset) -> Iterator[tuple[Window, list[Reading]]]:
    """Every step once, in order."""
    models = data.arena.models
    for episode in range(len(data.episodes)):
        memories = [model.initial_memory(1) for model in models]
        for window in data.blocks(episode):
            seen = as_played(window.seen)
            readings = []
            for index, model in enumerate(models):
                before, memories[index] = _memories(model, memories[index], window)
                readings.append(read(model, seen, before, data.arena.surface.agents))
            yield window, readings


def _memories(model: Policy, memory: Tree, window: Window) -> tuple[Tree, Tree]:
    """Before each step, and after the last. Memory follows what was delivered."""
    if memory is None:
        return None, None
    surface = window.dataset.arena.surface
    seen = as_played(window.seen)
    moved = zip(surface.pieces(seen), surface.split(window.levels), strict=True)
    delivered = surface.write(seen, [piece + step for piece, step in moved])
    before = []
    for step in range(len(window)):
        before.append(memory)
        observation = tree_map(lambda x, step=step: x[step : step + 1], delivered)
        memory = model(observation, tree_map(torch.clone, memory)).memory
    return tree_map(lambda *steps: torch.cat(steps), *before), memory


def read(model: Policy, observation: Tree, memory: Tree, agents: Tensor | None = None) -> Reading:
    steps = len(next(iter(leaves(observation).values())))
    inputs: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            # A TorchScript layer takes no hook, and is no `nn.Linear`.
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)))
        decision = model(observation, tree_map(torch.clone, memory))
    hidden = [tensor for tensor in inputs if len(tensor) == steps][-1:]
    parts = [decision.actions.parameters.nan_to_num(neginf=0), decision.value, *hidden]
    features = torch.cat([part.reshape(steps, -1).float() for part in parts if part is not None], -1)
    return Reading(focused(decision, agents).actions.parameters, features, memory)
