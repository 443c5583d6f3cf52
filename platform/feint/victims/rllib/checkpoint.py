"""The files of a checkpoint. No algorithm is built, so the workers and GPUs that trained it need not exist here."""

import importlib.util
import logging
import pickle
from pathlib import Path
from typing import Any

from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline

from feint.base.digests import digest, digest_files
from feint.base.errors import InputError, unknown
from feint.victims.pickles import Pickles

_CONSTRUCTOR, _WEIGHTS = "class_and_ctor_args.pkl", "module_state.pkl"
_MODULES, _ONLY = "learner_group/learner/rl_module", "default_policy"


def _if_installed(module: str) -> str | None:
    return module if module == "__main__" or importlib.util.find_spec(module.partition(".")[0]) else None


class Checkpoint:
    def __init__(self, root: Path) -> None:
        folders = sorted(folder for folder in (root / _MODULES).glob("*") if folder.is_dir())
        if not folders:
            inner = sorted(root.glob("checkpoint_*"))
            raise InputError(
                f"is a folder of checkpoints; give one of them, such as {inner[-1].name}"
                if inner
                else f"has no {_MODULES}; give the whole folder that Algorithm.save_to_path wrote on the current API"
            )
        logging.getLogger("ray").setLevel(logging.ERROR)
        runner = root / "env_runner" if (root / "env_runner").is_dir() else root
        self._root, self._pickles = root, Pickles()
        self._folders = runner / "env_to_module_connector", runner / "module_to_env_connector"
        self._files = [folder / _CONSTRUCTOR for folder in (root, *folders, *self._folders)]
        self._files += [folder / _WEIGHTS for folder in folders]
        self._files += [folder / "state.pkl" for folder in self._folders[0].glob("*Filter")]
        # The config also names callbacks, loggers and environment classes, which may live only on the cluster.
        self.config = self._read(self._files[0], Pickles(_if_installed))["ctor_args_and_kwargs"][0][0]
        # RLlib passes over some files that it cannot read, and would give another policy. So each is read here first.
        self._saved = {file: self._read(file, self._pickles) for file in self._files[1:]}
        self._modules = {folder.name: folder for folder in folders}

    def _read(self, file: Path, pickles: Pickles) -> Any:
        name = file.relative_to(self._root)
        try:
            return pickles.read(file.read_bytes())
        except ImportError as error:
            raise InputError(f"{name} needs your own code ({error}); put it on PYTHONPATH") from error
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{name} is missing or cut off; copy the whole checkpoint again") from error

    def module(self, name: str = _ONLY) -> Any:
        if name not in self._modules:
            raise unknown("module", name, self._modules)
        constructor, weights = (self._saved[self._modules[name] / file] for file in (_CONSTRUCTOR, _WEIGHTS))
        arguments, keywords = constructor["ctor_args_and_kwargs"]
        module = constructor["class"](*arguments, **keywords)
        if missing := module.state_dict().keys() - weights.keys():
            raise InputError(f"it holds no weights for {min(missing)}; use the module's code as it was in training")
        module.set_state(weights)
        return module

    @property
    def multi_agent(self) -> bool:
        connectors = self._saved[self._folders[0] / _CONSTRUCTOR]["ctor_args_and_kwargs"][1]["connectors"]
        return any(kind.__name__ == "AgentToModuleMapping" for kind, *_ in connectors)

    def pipelines(self) -> tuple[Any, Any]:
        inward, outward = map(str, self._folders)
        return EnvToModulePipeline.from_checkpoint(inward), ModuleToEnvPipeline.from_checkpoint(outward)

    def digest(self) -> str:
        files, code = digest_files(self._files), self._pickles.users_code()
        return digest([files, *code]) if code else files
