"""What a zip does not hold, from the files that the RL Zoo keeps in a subfolder and the hub keeps beside it."""

import ast
import json
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feint.base.digests import digest_files
from feint.base.errors import InputError, located
from feint.base.settings import listed
from feint.base.trees import leaves
from feint.base.yaml_text import read_settings
from feint.simulators.spaces import space_tree
from feint.victims.policy import Normalizer, Reference
from feint.victims.sb3.archive import Archive

CONFIG, ARGUMENTS, ENV_KWARGS = "config.yml", "args.yml", "env_kwargs.yml"


class Sidecars:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._folder = _folder_of(archive.path)
        config = self._mapping(CONFIG)
        # Beside a bare zip, a config.yml may belong to anything.
        self.config = config if config.keys() & {"policy", "n_timesteps"} else {}
        self._normalize = (config.get("normalize") or False) if self.config else _only_rewards(config)
        arguments = self._mapping(ARGUMENTS)
        if "algo" in arguments and not self.config and (self._folder / CONFIG).exists():
            raise InputError(f"{CONFIG} names no `policy`, so it is empty or cut off; copy it again")
        self.algorithm = str(arguments.get("algo") or "").upper()
        self.env_id: str | None = arguments.get("env")
        self.packages = [str(package) for package in listed(arguments.get("gym_packages") or [])]
        self.env_kwargs = self._mapping(ENV_KWARGS) or arguments.get("env_kwargs") or self.config.get("env_kwargs")
        self.warnings: list[str] = []
        self.digest = ""
        self.normalizer = self._normalizer()

    def files(self) -> list[Path]:
        """Those that decide how it acts."""
        statistics = filter(_is_statistics, (*self._folder.glob("*.pkl"), *self._archive.path.parent.glob("*.pkl")))
        return [*(self._folder / name for name in (CONFIG, ARGUMENTS, ENV_KWARGS)), *statistics]

    def _mapping(self, name: str) -> dict[str, Any]:
        file = self._folder / name
        with located(name):
            return read_settings(file) if file.is_file() else {}

    def _normalizes(self) -> bool | None:
        """Whether observations were normalised, if the Zoo's config says."""
        if (written := self._normalize) is None:
            return None
        if isinstance(written, str):
            found = re.search(r"norm_obs\b\W*(True|False)", written)
            return ast.literal_eval(found[1]) if found else written.strip().lower() != "false"
        return written.get("norm_obs", True) if isinstance(written, dict) else bool(written)

    def _normalizer(self) -> Normalizer | None:
        stated = self._normalizes()
        if stated is False:
            return None
        if (file := self._statistics_file()) is None:
            if stated:
                raise InputError(f"{CONFIG} says `normalize`, and there is no vecnormalize.pkl; put it beside {CONFIG}")
            if self._was_normalized():
                self.warnings.append(
                    "it seems to have been trained under VecNormalize, and no statistics were found, so it sees raw "
                    "observations; save them beside the zip as vecnormalize.pkl, or if only rewards were normalised, "
                    f"write `normalize: {{norm_obs: false}}` into a {CONFIG} there"
                )
            return None
        if stated is None and self._was_normalized() is False:
            raise InputError(
                f"it was trained without VecNormalize, and {file.name} lies beside it; move one of the two"
            )
        self.digest = digest_files([file])
        try:
            saved = self._archive.pickles.read(file.read_bytes())
        except (EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{file.name} is cut off; copy it again") from error
        if not saved.norm_obs:
            return None
        statistics = leaves(saved.obs_rms)
        mean = {path: torch.tensor(part.mean).double() for path, part in statistics.items()}
        std = {path: torch.tensor(np.sqrt(part.var + saved.epsilon)).double() for path, part in statistics.items()}
        return Normalizer(mean, std, float(saved.clip_obs))

    def _statistics_file(self) -> Path | None:
        """A checkpoint's own, as `CheckpointCallback` names it, before that of the end of training."""
        stem = self._archive.path.stem
        folders = {self._archive.path.parent, self._folder}
        files = sorted(file for folder in folders for file in folder.glob("[!.]*.pkl") if _is_statistics(file))
        own = [file for file in files if re.sub(r"(?i)[-_.]?vec[-_]?norm(alize)?", "", file.stem) == stem]
        found = own or [file for file in files if not file.stem.endswith("_steps")]
        if len(found) > 1:
            raise InputError(f"{found[0].name} and {found[1].name} could each be its normaliser; keep one beside it")
        return found[0] if found else None

    def _was_normalized(self) -> bool | None:
        """From the last observation that training saw. None where that cannot tell."""
        archive = self._archive
        if (last := archive["_last_obs"]) is None:
            return None
        if archive.on_policy:
            return archive["_last_original_obs"] is not None
        boxes = leaves(space_tree(archive.spaces[0]))
        signs = (
            seen.dtype != boxes[path].dtype or ((seen < boxes[path].low - 0.1) | (seen > boxes[path].high + 0.1)).any()
            for path, seen in leaves(last).items()
            if hasattr(boxes[path], "low") and seen.dtype.kind == "f"
        )
        return any(signs) or None

    def references(self) -> list[Reference]:
        found = []
        folder = self._archive.path.parent
        file = folder / "results.json"
        results = _json(file) if file.is_file() else {}
        if "mean_reward" in results:
            found.append(Reference(float(results["mean_reward"]), file.name))
        file = folder / "evaluations.npz"
        if file.is_file():
            means = np.load(file)["results"].mean(-1)
            best = self._archive.path.stem == "best_model"
            found.append(Reference(float(means.max() if best else means[-1]), file.name))
        return found


def _only_rewards(config: dict[str, Any]) -> bool | None:
    """Of a file that is not the Zoo's, only this one statement counts."""
    return False if config.get("normalize") == {"norm_obs": False} else None


def _json(file: Path) -> Any:
    """A reference is a courtesy, so a file that is someone else's gives none."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        return {}


def _is_statistics(file: Path) -> bool:
    return re.search(r"vec[-_]?norm", file.name, re.IGNORECASE) is not None


def _folder_of(model: Path) -> Path:
    """The Zoo's subfolder is named after the environment, and so is its final model, but not its best one."""
    for home in (model.parent, model.resolve().parent):
        zoo = [file.parent for file in sorted(home.glob(f"*/{CONFIG}")) if (home / f"{file.parent.name}.zip").exists()]
        if model.stem == "best_model" or model.stem.endswith("_steps"):
            zoo = zoo or [file.parent for file in sorted(home.glob(f"*/{ARGUMENTS}"))]
        else:
            zoo = [folder for folder in zoo if folder.name == model.stem]
        if len(zoo) == 1:
            return zoo[0]
        if (home / CONFIG).exists() or any(map(_is_statistics, home.glob("*.pkl"))):
            return home
    return model.parent
