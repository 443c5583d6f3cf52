"""Sends feint's own source and the user's files to the nodes of a cluster, as Ray `py_modules`."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from feint.usercode.identity.files import holds_input
from feint.usercode.shipped import INDEX, PACKAGE, mirrored

MAX_BYTES, MAX_FILES = 400 << 20, 20_000
"""Ray refuses a package of 512 MiB."""


def pack(sources: Mapping[str, Iterable[Path]], folder: Path) -> list[str]:
    """Returns the modules. A source that does not fit is left out, and the nodes must then see it themselves."""
    root, packed, sizes = folder / PACKAGE, [], dict[Path, int]()
    for source, paths in sources.items():
        if grown := _within_limits(sizes, (file for path in paths for file in _files(path))):
            packed.append(source)
            sizes = grown
    root.mkdir()
    for file in sizes:
        mirrored(root, file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, mirrored(root, file))
    (root / "__init__.py").touch()
    (root / INDEX).write_text(json.dumps(packed), encoding="utf-8")
    return [str(Path(__file__).parents[1]), str(root)]


def _within_limits(sizes: Mapping[Path, int], files: Iterable[Path]) -> dict[Path, int] | None:
    grown, total = dict(sizes), sum(sizes.values())
    for file in files:
        if file not in grown:
            total += grown.setdefault(file, file.stat().st_size)
        if total > MAX_BYTES or len(grown) > MAX_FILES:
            return None
    return grown


def _files(path: Path) -> Iterator[Path]:
    """Hidden files stay behind, since that is where credentials are kept."""
    if path.is_file():
        yield path
    for top, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if holds_input(Path(top, name))]
        yield from filter(Path.is_file, (Path(top, name) for name in names if not name.startswith(".")))
