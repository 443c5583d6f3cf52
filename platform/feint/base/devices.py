"""Where tensors live. Inside `computing_on`, torch's default device is the step's, so no other code names one."""

import dataclasses
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from feint.base.trees import Tree, tree_map

M = TypeVar("M", bound=nn.Module)
Rows: TypeAlias = list[int] | range | np.ndarray
RECORDING = ContextVar("recording", default=False)
"""Whether a trace is being recorded. Code must then take no shortcut that depends on a tensor's values."""


def on_gpu() -> bool:
    """A step asks a dozen times. A default device is one of torch's function modes, which are far faster to count."""
    return torch._C._len_torch_function_stack() > 0 and torch.get_default_device().type == "cuda"


def device_name() -> str:
    return torch.cuda.get_device_name() if on_gpu() else "cpu"


@contextmanager
def computing_on(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    # A victim must act as it does in float32, and TF32 keeps ten bits.
    torch.backends.cudnn.allow_tf32 = False
    with _repeatable(), torch.device(device):
        yield


@contextmanager
def _repeatable() -> Iterator[None]:
    """Kernels that give one card the same bits each time.

    A user's network may need a kernel that has no such form, so that only warns. But when it only warns, torch keeps
    its unrepeatable kernels for fused attention, so those are turned off. See `cumsum` too.
    """
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.set_deterministic_debug_mode(before)


def cumsum(values: Tensor) -> Tensor:
    """Along the last axis. torch does not promise one order of additions for floats on a GPU, and this has one."""
    if values.is_cpu:
        return values.cumsum(-1)
    reach = 1
    while reach < values.shape[-1]:
        values = values + nn.functional.pad(values[..., :-reach], (reach, 0))
        reach *= 2
    return values


def on_host() -> AbstractContextManager[Any]:
    """Round code that is no part of the computation, such as an environment that uses torch for itself."""
    return torch.device("cpu") if on_gpu() else nullcontext()


def mixed_precision() -> AbstractContextManager[Any]:
    """bfloat16 on a GPU that has it. It has float32's range, so losses need no scaling."""
    return torch.autocast("cuda", torch.bfloat16) if on_gpu() and torch.cuda.is_bf16_supported(False) else nullcontext()


class Stopwatch:
    """Times the work that is begun inside it. A GPU's own clock marks its ends, so nothing waits until it is read."""

    def __enter__(self) -> Self:
        self._start = _mark()
        return self

    def __exit__(self, *_: object) -> None:
        self._end = _mark()

    @property
    def seconds(self) -> float:
        if isinstance(self._end, float):
            return self._end - self._start
        self._end.synchronize()
        return self._start.elapsed_time(self._end) / 1000


def _mark() -> Any:
    if not on_gpu() or not torch.backends.cuda.is_built():
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def to_host(tree: Tree) -> Tree:
    """The same tree on the CPU, at the cost of one wait. It is for small tensors, which cross as float64."""
    if not on_gpu():
        return tree
    tensors: list[Tensor] = []
    tree_map(tensors.append, tree)
    remote = [tensor.detach().flatten().double() for tensor in tensors if not tensor.is_cpu]
    if not remote:
        return tree
    parts = iter(torch.cat(remote).cpu().split([len(flat) for flat in remote]))
    return tree_map(lambda x: x if x.is_cpu else next(parts).to(x.dtype).view(x.shape), tree)


def to_device(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_default_device())


def known_to_hold(condition: Tensor) -> bool:
    """For a shortcut that changes no result. It is taken only where the condition `can_be_read`."""
    return can_be_read(condition) and bool(condition.all())


def can_be_read(tensor: Tensor) -> bool:
    """On a GPU, reading a value costs a wait. While a trace is recorded, the value is only that of one example."""
    return tensor.is_cpu and not RECORDING.get()


def row_index(rows: Rows) -> Tensor:
    """These numbers as a tensor. A GPU counts out each run of them itself, since a copy from the host would wait."""
    numbers = np.array(rows, np.int64)
    if not len(numbers) or not on_gpu():
        return torch.as_tensor(numbers)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return torch.cat([torch.arange(int(run[0]), int(run[-1]) + 1) for run in runs])


def repeats(rows: Rows) -> np.ndarray:
    """For each: whether it has been named before."""
    is_repeat = np.ones(len(rows), bool)
    is_repeat[np.unique(rows, return_index=True)[1]] = False
    return is_repeat


def take_rows(tree: Tree, rows: Rows) -> Tree:
    """Copies of these rows of each leaf, on that leaf's device."""
    index = row_index(rows)
    return tree_map(lambda x: x.index_select(0, index) if x.device == index.device else x[rows], tree)


def moved(module: M) -> M:
    """To the default device, in place, with the tensors that it holds as plain attributes."""
    if on_gpu():
        # Not `module.to`, which a subclass may have made to call this.
        nn.Module.to(module, torch.get_default_device())
        for part in module.modules():
            vars(part).update({key: _moved(value) for key, value in vars(part).items() if not _is_torchs(key)})
            if isinstance(part, nn.RNNBase):
                # cuDNN gives no gradient in evaluation mode. Without dropout the two modes compute the same.
                part.train().dropout = 0.0
    return module


def _is_torchs(attribute: str) -> bool:
    return attribute in ("_parameters", "_buffers", "_modules", "_flat_weights")


def _moved(value: Any) -> Any:
    if isinstance(value, Tensor):
        return to_device(value)
    if type(value) in (list, tuple):
        return type(value)(map(_moved, value))
    if type(value) is dict:
        return {key: _moved(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and not isinstance(value, type):
        vars(value).update(_moved(vars(value)))
    return value
