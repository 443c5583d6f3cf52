"""Runs a user's `file.py:function`, for a policy or for an environment."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from feint.base.digests import digest, digest_files
from feint.base.errors import InputError, brief, unknown


def is_script(source: str) -> bool:
    return re.search(r"\.py(:\w*)?$", source) is not None


def folder_of(source: str) -> Path:
    return Path(source).parent


class Script:
    """The file runs once, at the first call. Every call runs in its folder, and may import the files beside it."""

    def __init__(self, source: str, example: str) -> None:
        """`example` is a function name to suggest."""
        stem, _, name = source.rpartition(".py")
        self.file = Path(f"{stem}.py").resolve()
        self.name = name.lstrip(":")
        if not self.file.is_file():
            raise InputError("no such file; check the path")
        if not self.name:
            raise InputError(f"name the function to call, as in {self.file.name}:{example}")
        self.module_name = f"_feint_script_{digest(str(self.file))}"
        self._functions: dict[str, Any] | None = None
        self._neighbours: dict[str, ModuleType] = {}

    def __call__(self, **arguments: Any) -> Any:
        with self.running() as functions:
            if self.name not in functions:
                raise unknown("function", self.name, functions)
            return functions[self.name](**arguments)

    @contextmanager
    def running(self) -> Iterator[dict[str, Any]]:
        """The file's functions and classes. Whatever is raised inside becomes an `InputError`."""
        try:
            with self.beside(), chdir(self.file.parent):
                if self._functions is None:
                    self._functions = {key: value for key, value in vars(self._execute()).items() if callable(value)}
                yield self._functions
        except InputError:
            raise
        except SystemExit as error:
            raise InputError(
                f"ended the program with {brief(error)}; put what it does as a script under `if __name__ == '__main__'`"
            ) from error
        except Exception as error:
            raise InputError(f"raised {brief(error)}") from error

    @property
    def function(self) -> Any:
        """Once it has been called."""
        return (self._functions or {}).get(self.name)

    def identity(self) -> list[str]:
        """The function's name, and the digest of the file with the neighbours that it has imported."""
        return [self.name, digest_files([self.file, *sorted(filter(None, map(_origin, self._neighbours.values())))])]

    def _execute(self) -> ModuleType:
        spec = importlib.util.spec_from_file_location(self.module_name, self.file)
        assert spec is not None
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # Not through the loader: its bytecode cache misses an edit of the same length made within a second.
        exec(compile(self.file.read_bytes(), self.file, "exec"), vars(module))
        return module

    @contextmanager
    def beside(self) -> Iterator[None]:
        """Let the file import its neighbours afresh.

        The process's own imports are left as they were. So two scripts may each have their own `model.py`, and the
        neighbours are the same in a notebook that has imported them as in a worker that has not.
        """
        folder = self.file.parent
        hidden = _take_modules(folder)
        sys.modules.update(self._neighbours)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            self._neighbours = _take_modules(folder)
            sys.modules.update(hidden)


def _origin(module: ModuleType) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name) if name else None


def _take_modules(folder: Path) -> dict[str, ModuleType]:
    """Remove from `sys.modules` those that were found in `folder`."""
    tops = {name.removesuffix(".py") for name in os.listdir(folder)} - {"feint", "__main__"}  # noqa: PTH208
    names = [top for top in tops if top in sys.modules]
    # This runs for every environment that is made, so the thousands of other modules are searched only if need be.
    if packages := tuple(f"{top}." for top in names if hasattr(sys.modules[top], "__path__")):
        names += [name for name in list(sys.modules) if name.startswith(packages)]
    taken = {}
    for name in names:
        top = name.partition(".")[0]
        origin = _origin(sys.modules[name])
        if origin and any(map(origin.resolve().is_relative_to, (folder / f"{top}.py", folder / top))):
            taken[name] = sys.modules.pop(name)
    return taken
