"""Tells a CUDA error from others. After most of them, every later CUDA call of the same process fails too."""

import re
from collections.abc import Iterator

import torch

from feint.base.errors import StepError

_LIBRARY_ERROR = re.compile(
    r"(CUDA( driver| runtime)?|cuDNN|cuFFT|cusolver|NCCL) error|CUDA out of memory|CUDA_ERROR_|"
    r"CU(BLAS|DNN|SOLVER|SPARSE|RAND)_STATUS_",
    re.IGNORECASE,
)
"""CUDA's libraries reach Python as a plain `RuntimeError`, which only its text tells apart."""


class CudaError(StepError):
    """The worker that reports it must not be used again."""


def met_cuda_error(error: BaseException, device: str) -> bool:
    """Also if someone's code has raised another error in its place."""
    for cause in _chain(error):
        if isinstance(cause, torch.AcceleratorError | torch.OutOfMemoryError) or _LIBRARY_ERROR.search(str(cause)):
            return True
    return device == "cuda" and torch.cuda.is_available() and not _gpu_answers()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _gpu_answers() -> bool:
    try:
        torch.ones(1, device="cuda").item()
    except RuntimeError:
        return False
    return True
