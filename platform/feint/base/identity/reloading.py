"""A notebook's process outlives a run, and keeps modules that the user has edited since. Workers import them anew."""

import importlib
import importlib.util
import sys
from contextlib import suppress
from pathlib import Path

from feint.base.errors import InputError, brief
from feint.base.identity import reads
from feint.base.identity.code import ReachableCode

_Stamp = tuple[int, int] | None
_stamps: dict[Path, dict[Path, _Stamp]] = {}
"""For each source file that a run has used, its own stamp and those of the files that it read on import."""
_imports: dict[Path, set[Path]] = {}


def remember(code: ReachableCode) -> None:
    for file in code.wanted:
        _stamps.setdefault(file, {part: _stamp(part) for part in (file, *reads.ON_IMPORT.get(file, ()))})
        _imports.setdefault(file, set()).update(code.imports[file])


def reload_edited() -> None:
    """Import again each such module that has changed, and those that import it."""
    importlib.invalidate_caches()
    stale: list[Path] = []
    visited: set[Path] = set()

    def visit(file: Path) -> bool:
        if file not in visited and file in _stamps:
            visited.add(file)
            through_imports = [visit(other) for other in _imports[file]]
            if any(through_imports) or any(_stamp(part) != stamp for part, stamp in _stamps[file].items()):
                stale.append(file)
        return file in stale

    for file in _stamps:
        visit(file)
    for file in stale:
        _reload(file)
        del _stamps[file]


def _reload(file: Path) -> None:
    reads.ON_IMPORT.pop(file, None)
    # Python's bytecode cache misses an edit of the same length made within a second.
    with suppress(OSError):
        Path(importlib.util.cache_from_source(str(file))).unlink()
    for name, module in list(sys.modules.items()):
        found = getattr(module, "__dict__", {}).get("__file__")
        if not found or Path(found).name != file.name or Path(found).resolve() != file or name == "__main__":
            continue
        try:
            with reads.recording():
                importlib.reload(module)
        except ModuleNotFoundError:
            del sys.modules[name]
        except Exception as error:
            del sys.modules[name]
            raise InputError(f"{file.name} has changed, and no longer imports: {brief(error)}") from error


def _stamp(file: Path) -> _Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
