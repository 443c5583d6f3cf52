"""A network as a pure function of an observation and a memory of plain tensors."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.utils import _pytree as pytree

from feint.base.devices import on_gpu, to_device
from feint.base.errors import InputError
from feint.base.trees import Tree
from feint.victims.networks.network import Network, copied, name_of
from feint.victims.networks.outputs import parts_of
from feint.victims.networks.sampler import Link

Memory = tuple[Tensor, ...]
Parts = dict[str, Tensor]
"""By role, each [batch, numbers]."""
_NUMBERS = (Tensor, np.ndarray, np.generic, bool, int, float)


class StateLayout:
    """How a state of any containers and numbers is written as tensors."""

    def __init__(self, example: Any) -> None:
        self._example = copied(example)
        self.shapes = [tuple(tensor.shape) for tensor in self.pack(example)]
        numbers = (leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, _NUMBERS))
        self.only_tensors = all(isinstance(leaf, Tensor) for leaf in numbers)

    def fits(self, state: Any) -> bool:
        if pytree.tree_structure(state) != pytree.tree_structure(self._example):
            return False
        return self.shapes == [tuple(tensor.shape) for tensor in self.pack(state)]

    def pack(self, state: Any) -> Memory:
        numbers = (leaf for leaf in pytree.tree_leaves(state) if isinstance(leaf, _NUMBERS))
        return tuple(leaf if isinstance(leaf, Tensor) else torch.tensor(np.array(leaf)) for leaf in numbers)

    def unpack(self, memory: Sequence[Tensor]) -> Any:
        """Of copies, which the network may change in place."""
        tensors = iter(memory)
        return pytree.tree_map_only(_NUMBERS, lambda leaf: _like(leaf, next(tensors)), self._example)


def _like(example: Any, tensor: Tensor) -> Any:
    if isinstance(example, Tensor):
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.numpy(force=True).copy() if isinstance(example, np.ndarray) else tensor.item()


class PureNetwork(nn.Module):
    """Its memory is in the network's own layout, and so for a batch of one unless the caller knows better."""

    def __init__(self, network: Network, roles: dict[str, str], later: Any, link: Link | None = None) -> None:
        """`later` is the state after a first call."""
        super().__init__()
        self.network = network
        self.roles = roles
        self.link = link
        """From its `mean` to its action, if they differ."""
        self.layout = StateLayout(later)
        self.starts_blank = not self.layout.fits(network.initial)
        """Whether the initial state is None, or else unlike the later ones. The memory is then zeros at first."""
        blank = tuple(torch.zeros_like(tensor) for tensor in self.layout.pack(later))
        self.initial = blank if self.starts_blank else copied(self.layout.pack(network.initial))
        self._scripted = any(isinstance(part, torch.jit.ScriptModule) for part in network.modules())

    def forward(self, observation: Tree, memory: Memory | None) -> tuple[Parts, Memory]:
        """A memory of None stands for the network's own initial state."""
        if memory is None:
            state = pytree.tree_map_only(Tensor, to_device, copied(self.network.initial))
        else:
            state = self.layout.unpack(memory)
        with _without_validation(), self._differentiable(state):
            outputs, state = self.network(observation, state)
        return parts_of(outputs, self.roles), tuple(tensor.detach() for tensor in self.layout.pack(state))

    @contextmanager
    def _differentiable(self, state: Any) -> Iterator[None]:
        with ExitStack() as contexts:
            if self._scripted:
                # Its optimiser changes the last bits after a few calls, and cuDNN has no gradient in evaluation mode.
                contexts.enter_context(torch.jit.optimized_execution(False))
                if on_gpu():
                    contexts.enter_context(torch.backends.cudnn.flags(enabled=False))
            if self.initial and torch.is_grad_enabled() and not torch.compiler.is_compiling():
                contexts.enter_context(_saving_copies_of(state))
            yield


@contextmanager
def _without_validation() -> Iterator[None]:
    """A distribution checks its parameters by reading them, which cannot be traced and makes a GPU wait."""
    validates = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(validates)


def _saving_copies_of(state: Any) -> torch.autograd.graph.saved_tensors_hooks:
    """A network may overwrite its state after using it, and the backward pass needs what was there."""
    held = {leaf.untyped_storage().data_ptr() for leaf in pytree.tree_leaves(state) if isinstance(leaf, Tensor)}

    def save(tensor: Tensor) -> Tensor:
        is_state = not tensor.is_mkldnn and tensor.untyped_storage().data_ptr() in held
        return tensor.detach().clone() if is_state else tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor)


def check_fixed_size(states: Sequence[Any]) -> None:
    layout = StateLayout(states[0])
    for before, state in itertools.pairwise(states):
        if not layout.fits(state):
            changed = sorted(filter(None, _names_in(before) ^ _names_in(state)))
            where = f" ({changed[0]})" if changed else ""
            raise InputError(f"its state changes size during an episode{where}; give it its full size from the start")


def _names_in(state: Any) -> set[str]:
    return {name_of(path) for path, _ in pytree.tree_leaves_with_path(state)}
