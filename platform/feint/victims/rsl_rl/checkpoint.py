"""Finds the weights in a checkpoint of any version, and gives them the names that they have since version 5."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from feint.base.errors import InputError
from feint.victims.formats import is_saved_with
from feint.victims.pickles import Inert

Weights: TypeAlias = dict[str, Tensor]

USE_AN_EXPORT = "export it from rsl_rl as TorchScript or ONNX, and give that file"
_MARKS = ((b"actor_state_dict", b"mlp."), (b"student_state_dict", b"mlp."), (b"model_state_dict", b"infos"))
_MODEL = r"mlp\.\d+\.(weight|bias)|rnn\.rnn\.(weight|bias)_[ih]h_l\d+|obs_normalizer\.(_mean|_var|_std|count)"
_DISTRIBUTION = {
    "std": "std",
    "log_std": "log_std",
    "distribution.std_param": "std",
    "distribution.log_std_param": "log_std",
    "distribution.range_scale": "radius",
    "distribution.range_offset": "centre",
}


@dataclass(frozen=True)
class Checkpoint:
    role: Literal["actor", "student"]
    """rsl_rl's name for the model that acts."""
    actor: Weights
    distribution: Weights
    """`std` or `log_std`, or the `centre` and `radius` of squashed actions, or nothing."""
    critic: Weights | None
    """None unless it is one that feint can build."""
    is_joint: bool
    """Whether actor and critic were one module, as before version 4."""


def checkpoint_at(path: Path) -> Path | None:
    """The file itself, or the latest in a run's folder."""
    numbered = {
        int(found[1]): file for file in path.glob("*") if (found := re.fullmatch(r"model_(\d+)\.pt", file.name))
    }
    if numbered:
        return numbered[max(numbered)] if any(map(_is_checkpoint, numbered.values())) else None
    return path if _is_checkpoint(path) else None


def _is_checkpoint(file: Path) -> bool:
    return any(is_saved_with(file, marks) for marks in _MARKS)


def read_checkpoint(file: Path) -> Checkpoint:
    saved = _read(file)
    is_joint = "model_state_dict" in saved
    models = _taken_apart(saved) if is_joint else {key.removesuffix("_state_dict"): part for key, part in saved.items()}
    role: Literal["actor", "student"] = "student" if models.get("student") else "actor"
    actor = dict(models.get(role, {}))
    distribution = {name: actor.pop(key).float() for key, name in _DISTRIBUTION.items() if key in actor}
    if not _is_plain(actor):
        raise InputError(f"its {role} {_what_is_unknown(actor)}")
    critic = models.get("critic", {})
    return Checkpoint(role, actor, distribution, critic if _is_plain(critic) else None, is_joint)


def _read(file: Path) -> dict[str, Any]:
    """`infos` may hold objects of any class. Those become inert."""
    if not _is_checkpoint(file):
        raise InputError(f"its latest checkpoint, {file.name}, is cut off; copy it again, or give an earlier one")
    try:
        with safe_globals([(Inert, name) for name in get_unsafe_globals_in_checkpoint(file)]):
            return torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"it is damaged, or holds more than weights, which could run code; "
            f"save it without `infos`, or {USE_AN_EXPORT}"
        ) from error


def _taken_apart(saved: dict[str, Any]) -> dict[str, Weights]:
    """Whatever belongs to no critic or teacher counts as the actor's, so that no unknown part is passed over."""
    joint = saved["model_state_dict"]
    acting = "student" if any(key.startswith("student.") for key in joint) else "actor"
    models: dict[str, Weights] = {acting: {}, "critic": {}, "teacher": {}}
    for key, tensor in joint.items():
        role = next((role for role in models if key.startswith((role, f"memory_{role[0]}."))), acting)
        prefixes = {f"{role}.": "mlp.", f"memory_{role[0]}.": "rnn.", f"{role}_": ""}
        prefix = next(filter(key.startswith, prefixes), "")
        models[role][prefixes.get(prefix, "") + key.removeprefix(prefix)] = tensor
    # Version 2 saved the normalisers apart. A critic with no observations of its own used the actor's.
    if actors := saved.get("obs_norm_state_dict"):
        critics = saved.get("privileged_obs_norm_state_dict") or saved.get("critic_obs_norm_state_dict") or actors
        for role, statistics in ((acting, actors), ("critic", critics if critics["_mean"].any() else actors)):
            models[role] |= {f"obs_normalizer.{key}": tensor for key, tensor in statistics.items()}
    return models


def _is_plain(weights: Weights) -> bool:
    """Whether it is an MLP with one activation between its layers, perhaps after a normaliser and a recurrent layer."""
    places = sorted({int(key.split(".")[1]) for key in weights if re.match(r"mlp\.\d+\.", key)})
    return (
        bool(places)
        and all(re.fullmatch(_MODEL, key) for key in weights)
        and places == list(range(0, 2 * len(places), 2))
        and all(weights[f"mlp.{place}.weight"].ndim == 2 for place in places)
    )


def _what_is_unknown(weights: Weights) -> str:
    others = [key for key in weights if not re.fullmatch(_MODEL, key)]
    if any("cnn" in key for key in others):
        return "is a CNN model, which feint does not read from a checkpoint; export it as ONNX, and give that file"
    sign = f", since it has {others[0]}" if others else ""
    return f"is none of rsl_rl's MLP, LSTM and GRU models{sign}; {USE_AN_EXPORT}"
