"""`file.py:function`: a function of no arguments that returns a `TorchPolicy` or a torch module. It runs that file."""

import hashlib
import importlib.util
import random
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from feint.digests import digest, digest_files
from feint.envs.recipe import Recipe
from feint.errors import InputError, brief, unknown
from feint.victims.module import TorchPolicy
from feint.victims.policy import Normalizer, Policy


def claims(source: str) -> bool:
    return re.search(r"\.py(:\w*)?$", source) is not None


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    stem, _, name = source.rpartition(".py")
    file, name = Path(f"{stem}.py").resolve(), name.lstrip(":")
    if not file.is_file():
        raise InputError("no such file; check the path")
    if not name:
        raise InputError(f"name the function that makes the policy, as in {file.name}:make_policy")
    try:
        with _same_draws(), _beside(file) as neighbours, chdir(file.parent):
            functions = {key: value for key, value in vars(_execute(file)).items() if callable(value)}
            if name not in functions:
                raise unknown("function", name, functions)
            made = functions[name]()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"raised {brief(error)}") from error
    policy = _as_policy(made, env)
    state = [_describe(vars(module)) for module in policy.modules()]
    return policy, digest([name, digest_files([file, *neighbours]), state])


def _as_policy(made: Any, env: Recipe | None) -> Policy:
    if isinstance(made, Policy):
        made.recipe = env or made.recipe
        return made
    if not isinstance(made, nn.Module):
        raise InputError(f"returned {type(made).__name__}; return a torch module or a feint.TorchPolicy")
    if env is None:
        raise InputError("a bare module names no environment; give `env` (--env), or return a feint.TorchPolicy")
    return TorchPolicy(made, env)


def _execute(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_feint_policy_{digest(str(file))}", file)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through the loader: its bytecode cache misses an edit of the same length made within a second.
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


@contextmanager
def _same_draws() -> Iterator[None]:
    """Weights that the function draws at random must be the same in every process."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def _beside(file: Path) -> Iterator[list[Path]]:
    """Let `file` import its neighbours afresh, and list them on exit.

    The process's own imports are left as they were. So two policies may each have their own `model.py`, and the list
    is the same in a notebook that has imported them as in a worker that has not.
    """
    neighbours: list[Path] = []
    hidden = _take_modules(file.parent)
    sys.path.insert(0, str(file.parent))
    try:
        yield neighbours
    finally:
        sys.path.remove(str(file.parent))
        neighbours += sorted(filter(None, map(_origin, _take_modules(file.parent).values())))
        sys.modules.update(hidden)


def _origin(module: ModuleType) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name) if name else None


def _take_modules(folder: Path) -> dict[str, ModuleType]:
    """Remove from `sys.modules` those that were found in `folder`."""
    tops = {entry.name.removesuffix(".py") for entry in folder.iterdir()} - {"feint", "__main__"}
    taken = {}
    for name in list(sys.modules):
        top = name.partition(".")[0]
        origin = _origin(sys.modules[name]) if top in tops else None
        if origin and (origin.resolve() == folder / f"{top}.py" or origin.resolve().is_relative_to(folder / top)):
            taken[name] = sys.modules.pop(name)
    return taken


def _describe(value: Any) -> Any:
    """The numbers that a module holds, as parameters, buffers or plain attributes, in a form that can be hashed."""
    if isinstance(value, Tensor):
        value = value.detach().double().numpy()
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict | Normalizer):
        items = value if isinstance(value, dict) else vars(value)
        return {key: _describe(item) for key, item in items.items() if isinstance(key, str)}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    return value if isinstance(value, int | float | str) else None
