"""What each format gives: a function from several tensors to named outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from feint.victims.graph.dependence import reads_unseen, sources_of
from feint.victims.networks.attributes import changes
from feint.victims.networks.network import Outputs, named_outputs


class Input(NamedTuple):
    name: str
    shape: tuple[int | None, ...]
    """None where any size will do."""
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.name}: [{', '.join('?' if size is None else str(size) for size in self.shape)}]"

    def zeros(self) -> Tensor:
        return torch.zeros([size or 1 for size in self.shape], dtype=self.dtype)


class Program(nn.Module):
    inputs: Sequence[Input]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        """`arrays` has a tensor for each of `inputs`."""
        raise NotImplementedError

    @torch.no_grad()
    def tried(self, arrays: Sequence[Tensor]) -> Outputs:
        """A call that changes nothing."""
        # oneDNN's recurrent kernel does not check the shape of its state, which may be a guess.
        with changes(self), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            return self([array.clone() for array in arrays])

    def sources(self, arrays: Sequence[Tensor]) -> dict[str, set[str]]:
        """For each output, what its values can depend on. `arrays` are any on which it runs."""
        names = [given.name for given in self.inputs]
        with changes(self) as changed:
            found = sources_of(lambda *given: self(given), names, arrays)
        # Through its own state, any input may come to matter.
        hidden = changed or reads_unseen(self)
        return {name: sources.union(names) if hidden else sources for name, sources in found.items()}


class TorchProgram(Program):
    def __init__(self, module: nn.Module, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        """Its arguments have an `Input` wherever a tensor goes."""
        super().__init__()
        self.module = module
        self._leaves, self._structure = pytree.tree_flatten((arguments, keywords), lambda x: isinstance(x, Input))
        self.inputs = [leaf for leaf in self._leaves if isinstance(leaf, Input)]

    def forward(self, arrays: Sequence[Tensor]) -> Outputs:
        given = iter(arrays)
        found = [next(given) if isinstance(leaf, Input) else leaf for leaf in self._leaves]
        arguments, keywords = pytree.tree_unflatten(found, self._structure)
        with torch.jit.optimized_execution(False):
            return named_outputs(self.module(*arguments, **keywords))
