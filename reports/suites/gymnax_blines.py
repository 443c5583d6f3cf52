"""The PPO policies with discrete actions of RobertTLange/gymnax-blines (Apache-2.0), from their Flax parameters."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

import feint

_ARRAYS = {("numpy.core.multiarray", "_reconstruct"), ("numpy", "ndarray"), ("numpy", "dtype")}
_MAPPINGS = {("flax.core.frozen_dict", "FrozenDict"), ("dotmap", "DotMap"), ("collections", "OrderedDict")}


class _Mapping(dict):
    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state["_map"])


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function to be called. This one may name only arrays and mappings."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ARRAYS:
            return super().find_class(module.replace(".core.", "._core."), name)
        if (module, name) in _MAPPINGS:
            return _Mapping
        raise pickle.UnpicklingError(f"the file names {module}.{name}, which is no array or mapping")


def policy(file: str) -> feint.TorchPolicy:
    """`file` is a `ppo.pkl`. The actor's layers are those that Flax has named Dense_0, Dense_1 and so on."""
    with Path(file).open("rb") as stream:
        saved = _ArraysOnly(stream).load()
    layers: list[nn.Module] = [nn.Flatten()]
    for name, dense in sorted(saved["network"]["params"].items()):
        if name.startswith("Dense_"):
            linear = nn.Linear(*dense["kernel"].shape)
            linear.load_state_dict({"weight": torch.tensor(dense["kernel"].T), "bias": torch.tensor(dense["bias"])})
            layers += [linear, nn.ReLU()]
    return feint.TorchPolicy(nn.Sequential(*layers[:-1]), f"gymnax/{saved['train_config']['env_name']}")
