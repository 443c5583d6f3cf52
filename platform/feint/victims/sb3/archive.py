"""The zip that `model.save` writes."""

import base64
import hashlib
import io
import json
import re
import warnings
import zipfile
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from feint.base.errors import InputError, brief
from feint.victims.formats import members_of, other_format
from feint.victims.pickles import Pickles
from feint.victims.policy import Reference

DATA, WEIGHTS = "data", "policy.pth"
_MAX_BYTES = {DATA: 2**28, WEIGHTS: 2**33}
_SIDE_PRODUCTS = r"best_model|.*_\d+_steps"


def _renamed(module: str) -> str | None:
    """Gymnasium's spaces read the state of gym's. Random generators and vector environments play no part in acting."""
    if module.startswith("gym.spaces"):
        return module.replace("gym", "gymnasium", 1)
    return None if module.startswith(("gym.", "numpy.random", "stable_baselines3.common.vec_env")) else module


def _no_optimiser(*_: object, **__: object) -> None:
    return None


def models_at(path: Path) -> list[Path]:
    """A zip, named with or without its suffix; a zip that was unpacked; or the zips in a folder."""
    if (path / WEIGHTS).is_file() and (path / DATA).is_file():
        return [path]
    zips = list(path.glob("[!.]*.zip")) if path.is_dir() else []
    if zips:
        return sorted(file for file in zips if file.name != "train_eval_metrics.zip")
    named = [file for file in (path, Path(f"{path}.zip")) if file.is_file()]
    return [file for file in named if file.suffix.lower() == ".zip" or _holds_a_model(file)][:1]


def _holds_a_model(file: Path) -> bool:
    return {DATA, WEIGHTS} <= members_of(file)


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.pickles = Pickles(_renamed)
        try:
            self._members = {name: self._member(name) for name in (DATA, WEIGHTS)}
        except (KeyError, zipfile.BadZipFile) as error:
            lacking = f"lacks `{DATA}` and `{WEIGHTS}` at its top"
            cause = (
                lacking if isinstance(error, KeyError) else "is damaged" if zipfile.is_zipfile(path) else "is no zip"
            )
            usual = f"{cause}; copy the zip that stable-baselines3 wrote"
            raise InputError(f"{path.name} {other_format(path) or usual}") from error
        self._data = json.loads(self._members[DATA])

    @classmethod
    def find(cls, source: Path) -> "Archive":
        """In a Zoo folder, the final model and not the best or an earlier one."""
        models = models_at(source)
        finals = [file for file in models if not re.fullmatch(_SIDE_PRODUCTS, file.stem)] or models
        if len(finals) > 1:
            raise InputError(
                f"holds several zips ({', '.join(file.name for file in finals[:4])}); give the path of one"
            )
        return cls(finals[0])

    def _member(self, name: str) -> bytes:
        if self.path.is_dir():
            return (self.path / name).read_bytes()
        with zipfile.ZipFile(self.path) as archive:
            if archive.getinfo(name).file_size > _MAX_BYTES[name]:
                raise InputError(f"its `{name}` unpacks to more than {_MAX_BYTES[name] >> 20} MB, which is the limit")
            return archive.read(name)

    def __getitem__(self, key: str) -> Any:
        """One attribute of the saved algorithm, or None. The rest stay pickled: an old schedule would not load."""
        value = self._data.get(key)
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        try:
            return self.pickles.read(base64.b64decode(value[":serialized:"]))
        except ImportError as error:
            raise InputError(f"its {key} needs your own code ({error}); put it on PYTHONPATH") from error

    @cached_property
    def spaces(self) -> tuple[Any, Any]:
        """The observation space, after all wrappers and with images' channels first, and the action space."""
        found = self["observation_space"], self["action_space"]
        for space in found:
            # A network draws from its space to learn its own sizes, and the saved generator is inert.
            space.seed(0)
        return found

    @property
    def on_policy(self) -> bool:
        return "n_steps" in self._data and "buffer_size" not in self._data

    def network(self, whole: bool = False) -> Any:
        """The library's own policy object. The algorithm round it, with its replay buffer, is never built.

        Nor is its optimiser, for which torch would take seconds to import its compiler, unless it is wanted `whole`
        or has code of the user's. The identity of such a policy is taken from all that it holds.
        """
        if self._data.keys() & {"delta_std", "delta_std_schedule"}:
            raise InputError("feint does not read ARS; wrap its policy with file.py:function")
        keywords = {key: value for key, value in self["policy_kwargs"].items() if key not in ("device", "sde_net_arch")}
        layers = keywords.get("net_arch")
        if isinstance(layers, list) and layers and isinstance(layers[0], dict):
            keywords["net_arch"] = layers[0]
        if self["use_sde"]:
            keywords["use_sde"] = True
        weights = torch.load(io.BytesIO(self._members[WEIGHTS]), "cpu", weights_only=True)
        if any(".shared_net." in name for name in weights):
            raise InputError(
                "its actor and critic share layers, which stable-baselines3 dropped in 1.8; use file.py:function"
            )
        policy_class = self["policy_class"]
        if not whole and not self.pickles.users_code():
            keywords["optimizer_class"] = _no_optimiser
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            network = policy_class(*self.spaces, lambda _: 0.0, **keywords)
        # Before 1.7 the features extractor was saved under one name, and now it has three.
        aliases = {
            name: re.sub(r"^(pi|vf)_features_extractor", "features_extractor", name) for name in network.state_dict()
        }
        try:
            network.load_state_dict({name: weights[old] for name, old in aliases.items() if old in weights} | weights)
        except RuntimeError as error:
            raise InputError(f"its weights do not fit its network ({brief(error)}); save it again") from error
        return network

    def references(self) -> list[Reference]:
        returns = [episode["r"] for episode in self["ep_info_buffer"] or ()]
        return [Reference(fmean(returns), f"its last {len(returns)} training episodes, exploring")] if returns else []

    def digest(self) -> list[str]:
        return [*(hashlib.sha256(member).hexdigest() for member in self._members.values()), *self.pickles.users_code()]
