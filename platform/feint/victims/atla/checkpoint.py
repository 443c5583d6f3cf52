"""Reads a checkpoint without running its code. Each class that it names, NumPy's too, becomes a mere record."""

import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.base.errors import InputError
from feint.victims.formats import is_saved_with
from feint.victims.pickles import Inert

_REAL = {("collections", "OrderedDict"), ("_codecs", "encode"), ("torch._utils", "_rebuild_tensor_v2")}
_MARKS = (b"policy_model", b"state_filter")


class _Record(Inert):
    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state if isinstance(state, dict) else {"state": state})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _REAL else type(name, (_Record,), {})


def is_checkpoint(file: Path) -> bool:
    return is_saved_with(file, _MARKS)


def read_checkpoint(file: Path) -> dict[str, Any]:
    reader = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=lambda *a, **k: _Unpickler(*a, **k).load())
    return torch.load(file, torch.get_default_device(), pickle_module=reader, weights_only=False)


def tensor_of(array: Any) -> Tensor:
    """Of the record of a NumPy vector."""
    *_, dtype, _, content = array.state
    if dtype.arguments[0] not in ("f4", "f8"):
        raise InputError("its normaliser holds no real numbers; copy the file again")
    return torch.tensor(np.frombuffer(content, dtype.state[1] + dtype.arguments[0]).astype(float))
