"""Where a worker finds the user's files that the driver sent it. `runtime/shipping.py` is the sender."""

import functools
import json
from importlib.util import find_spec
from pathlib import Path

PACKAGE, INDEX = "feint_shipped", "index.json"


def mirrored(root: Path, path: str | Path) -> Path:
    """The package mirrors the driver's whole tree, so files keep their neighbours."""
    return root.joinpath(*Path(path).parts[1:])


@functools.cache
def _copies() -> dict[str, str]:
    if (root := _root()) is None:
        return {}
    return {source: str(mirrored(root, source)) for source in json.loads((root / INDEX).read_bytes())}


def here(source: str) -> str:
    """The copy of a path or a `file.py:function` that the driver named, or else that name itself."""
    return _copies().get(source, source)


def is_shipped() -> bool:
    """Whether this process runs on a cluster's node, and so may not see the driver's files."""
    return _root() is not None


def copy_of(path: Path) -> Path:
    """Of any file in a folder that was sent, or else that file itself."""
    root = _root()
    return copy if root and (copy := mirrored(root, path)).exists() else path


def original_of(path: Path) -> Path:
    """The driver's name for a copy, or else that path itself."""
    root = _root()
    return Path("/", path.relative_to(root)) if root and path.is_relative_to(root) else path


@functools.cache
def _root() -> Path | None:
    spec = find_spec(PACKAGE)
    return Path(spec.origin).parent if spec and spec.origin else None
