"""A notebook's process outlives a run, and keeps modules that the user has edited since. Workers import them anew."""

import functools
import gc
import importlib
import importlib.util
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from feint.base.errors import InputError, brief
from feint.base.origins import origin_of
from feint.usercode.identity import reads
from feint.usercode.identity.code import SourceFiles

_Stamp = tuple[int, int] | None
_stamps: dict[Path, dict[Path, _Stamp]] = {}
"""For each source file that a run has used, its own stamp and those of the files that it read on import."""
_imports: dict[Path, set[Path]] = {}
_CACHED_FUNCTION = type(functools.cache(print))


def remember(code: SourceFiles) -> None:
    for file in code.files:
        _stamps.setdefault(file, {part: _stamp(part) for part in (file, *reads.ON_IMPORT.get(file, ()))})
        _imports.setdefault(file, set()).update(code.imports[file])


def empty_caches() -> None:
    """Those that feint cannot look into. What they held is then read again, and so is seen to be read."""
    for cached in (thing for thing in gc.get_objects() if type(thing) is _CACHED_FUNCTION):
        code = getattr(getattr(cached, "__wrapped__", None), "__code__", None)
        if code and origin_of(code.co_filename) == "own":
            cached.cache_clear()
    if (mujoco := sys.modules.get("mujoco")) and hasattr(mujoco, "mj_clearCache"):
        mujoco.mj_clearCache(mujoco.mj_getCache())


def _forget_changed() -> set[Path]:
    """Returns the source files that may still hold what has changed."""
    # A notebook's own caches are part of its objects' state, or are emptied.
    reads.FOUND.pop(reads.FILELESS, None)
    earlier = {pair for found in reads.FOUND.values() for pair in found.items()}
    changed = {access for access, then in earlier if access.found() != then}
    for file, found in reads.FOUND.items():
        reads.FOUND[file] = {access: then for access, then in found.items() if access not in changed}
    holding = {access.path.resolve() for access in changed if access.how == "imported"}
    for access in changed:
        readers = reads.READERS.pop(access, Counter())
        holding |= {file for file, times in readers.items() if times == 1 and access.path not in reads.WRITTEN}
    if changed:
        empty_caches()
    return holding - {reads.FILELESS}


def reload_edited() -> None:
    """Import again each such module that has changed or may hold data that has, and those that import it."""
    importlib.invalidate_caches()
    holding = _forget_changed()
    stale = sorted(holding - _stamps.keys())
    visited: set[Path] = set()

    def visit(file: Path) -> bool:
        if file not in visited and file in _stamps:
            visited.add(file)
            through_imports = [visit(other) for other in _imports[file]]
            edited = any(_stamp(part) != stamp for part, stamp in _stamps[file].items())
            if edited or file in holding or any(through_imports):
                stale.append(file)
        return file in stale

    for file in _stamps:
        visit(file)
    for file in stale:
        _reload(file)
        _stamps.pop(file, None)


def _reload(file: Path) -> None:
    reads.ON_IMPORT.pop(file, None)
    # Python's bytecode cache misses an edit of the same length made within a second.
    with suppress(OSError, ValueError):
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
