"""Where tensors live. Inside `computing_on`, torch's default device is the step's, so no other code names one."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def on_gpu() -> bool:
    return torch.get_default_device().type == "cuda"


def device_name() -> str:
    return torch.cuda.get_device_name() if on_gpu() else "cpu"


@contextmanager
def computing_on(device: str) -> Iterator[None]:
    if device == "cpu":
        yield
        return
    # A victim must act as it does in float32, and TF32 keeps ten bits. The rest makes one card repeat itself.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.allow_tf32 = False
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    with torch.device(device):
        yield


def on_host() -> AbstractContextManager[Any]:
    """Round code that is no part of the computation, such as an environment that uses torch for itself."""
    return torch.device("cpu") if on_gpu() else nullcontext()


def mixed_precision() -> AbstractContextManager[Any]:
    """bfloat16 on a GPU that has it. It has float32's range, so losses need no scaling."""
    return torch.autocast("cuda", torch.bfloat16) if on_gpu() and torch.cuda.is_bf16_supported(False) else nullcontext()


def wait() -> None:
    """Until the GPU has done what it was given, so that a clock means something."""
    if on_gpu():
        torch.cuda.synchronize()


def moved(module: M) -> M:
    """To the default device, in place, with the tensors that it holds as plain attributes."""
    if on_gpu():
        for part in module.to(torch.get_default_device()).modules():
            vars(part).update({key: _moved(value) for key, value in vars(part).items() if not _is_torchs(key)})
            if isinstance(part, nn.RNNBase):
                # cuDNN gives no gradient in evaluation mode. Without dropout the two modes compute the same.
                part.train().dropout = 0.0
    return module


def _is_torchs(attribute: str) -> bool:
    return attribute in ("_parameters", "_buffers", "_modules", "_flat_weights")


def _moved(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.to(torch.get_default_device())
    if type(value) in (list, tuple):
        return type(value)(map(_moved, value))
    if type(value) is dict:
        return {key: _moved(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        vars(value).update(_moved(vars(value)))
    return value
