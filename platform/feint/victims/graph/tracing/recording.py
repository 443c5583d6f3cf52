"""Records torch's operations, those of autograd's backward pass too, as assignments that each name a new value."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from feint.base.devices import RECORDING
from feint.base.trees import Tree, tree_map
from feint.victims.graph.tracing.operators import ROWS, Operation, Value
from feint.victims.graph.tracing.program import Compiled, Program

_MOST_OPERATIONS = 20_000
_UNSEEN_READS = frozenset({Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__})
_REFUSED_TAGS = (torch.Tag.nondeterministic_seeded, torch.Tag.data_dependent_output)


class Untraceable(Exception):
    """The function is no fixed sequence of operations."""


def record(function: Callable[..., Tree], arguments: Sequence[Tree], inputs: Sequence[Tensor]) -> Compiled:
    """`inputs` are the tensors in `arguments`, each with `ROWS` rows."""
    recorder = _Recorder(inputs)
    token = RECORDING.set(True)
    try:
        with recorder, _NoReads():
            result = function(*arguments)
    finally:
        RECORDING.reset(token)
    return recorder.program.compiled(tree_map(recorder.value_of, result))


class _NoReads(TorchFunctionMode):
    """These take numbers out of a tensor without an operation that could be recorded."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in _UNSEEN_READS:
            raise Untraceable(f"it calls {function.__name__}")
        return function(*arguments, **(keywords or {}))


class _Recorder(TorchDispatchMode):
    """A tensor is known by its place in memory, which autograd's own copies of it share."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.program = Program(len(inputs))
        self._storages: dict[int, dict[tuple[Any, ...], tuple[Value, Tensor]]] = {}
        self._computed: set[int] = set()
        self._kept: list[Tensor] = []
        for name, tensor in zip(self.program.inputs, inputs, strict=True):
            self._bind(tensor, name)
            self._computed.add(_storage(tensor))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or else torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        self._check(operator, arguments)
        operands = [self._operand(argument) for argument in arguments]
        options = {name: self._operand(argument) for name, argument in keywords.items()}
        if operator._schema.is_mutable:
            operator = self._without_mutation(operator, arguments[0])
            result = arguments[0].copy_(operator(*arguments, **keywords))
        else:
            result = operator(*arguments, **keywords)
        if operator is torch.ops.aten.lift_fresh.default or self._is_known(result):
            return result
        outputs = [result] if isinstance(result, Tensor) else list(result)
        expression = Operation(operator, operands, options, result, self.program).expression()
        for name, output in zip(self.program.assign(expression, len(outputs)), outputs, strict=True):
            if output is not None:
                if _storage(output) not in self._storages:
                    self._computed.add(_storage(output))
                self._bind(output, name)
        return result

    def _check(self, operator: Any, arguments: Sequence[Any]) -> None:
        tags = operator.tags
        by_mask = operator is torch.ops.aten.index.Tensor and any(_is_mask(index) for index in arguments[1])
        sized_by_values = torch.Tag.dynamic_output_shape in tags and operator is not torch.ops.aten.index.Tensor
        if by_mask or sized_by_values or any(tag in tags for tag in _REFUSED_TAGS):
            raise Untraceable(f"{operator} is random, or depends on values")
        if len(self.program) > _MOST_OPERATIONS:
            raise Untraceable("it is too long")

    def _without_mutation(self, operator: Any, target: Tensor) -> Any:
        """`x.add_(y)` becomes a new value for `x`. Other views of its numbers are forgotten, and cannot be used."""
        name, _, overload = operator.__name__.partition(".")
        if not name.endswith("_") or _storage(target) not in self._computed or torch.Tag.inplace_view in operator.tags:
            raise Untraceable(f"{operator} changes something outside the function")
        views = self._storages[_storage(target)]
        for layout, (_, view) in list(views.items()):
            if view is target or np.shares_memory(_array(view), _array(target)):
                del views[layout]
        return getattr(getattr(torch.ops.aten, name.removesuffix("_")), overload)

    def _operand(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._operand(item) for item in argument]
        return self.value_of(argument) if isinstance(argument, Tensor) else argument

    def value_of(self, tensor: Tensor) -> Value:
        if known := self._storages.get(_storage(tensor), {}).get(_layout(tensor)):
            return known[0]
        if _storage(tensor) in self._computed or any(size and size % ROWS == 0 for size in tensor.shape):
            raise Untraceable("it uses a tensor that was made out of sight, or changed through another view")
        return self._bind(tensor, self.program.constant(_array(tensor)))

    def _is_known(self, result: Any) -> bool:
        return isinstance(result, Tensor) and _layout(result) in self._storages.get(_storage(result), ())

    def _bind(self, tensor: Tensor, name: str) -> Value:
        """The tensor is kept, so that no later one gets its place."""
        self._kept.append(tensor)
        value = Value(name, tuple(tensor.shape), tensor.dtype)
        self._storages.setdefault(_storage(tensor), {})[_layout(tensor)] = (value, tensor)
        return value


def _array(tensor: Tensor) -> np.ndarray:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return tensor.numpy(force=True)


def _storage(tensor: Tensor) -> int:
    return torch._C._storage_id(tensor)  # type: ignore[attr-defined]


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
