"""Whose code a file is: the user's own, an installed package's, or that of a library that feint builds on."""

import csv
import functools
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

Origin: TypeAlias = Literal["own", "installed", "library"]

_LIBRARIES = frozenset(
    """
    feint torch numpy scipy gymnasium ale_py mujoco Box2D pygame cv2 dm_control envpool pettingzoo
    ray stable_baselines3 sb3_contrib safetensors cloudpickle pydantic pydantic_core typing_extensions
    matplotlib PIL imageio pandas rich tqdm typer click yaml ruamel pytest _pytest pluggy
    """.split()  # noqa: SIM905
)
"""Those whose versions are recorded, and those that only show or carry data."""
_FEINT = Path(__file__).resolve().parents[1]
_FEINT_AS_IMPORTED = str(Path(__file__).parents[1])


def origin_of(file: str | Path) -> Origin:
    """A package that was installed from a folder or a repository is the user's own, since its version says little."""
    return _origin(str(file))


@cache
def _origin(file: str) -> Origin:
    if file.startswith("<"):
        return "own" if file.startswith(("<stdin", "<ipython")) else "library"
    path = Path(file).resolve()
    if path.is_relative_to(_FEINT):
        return "library"
    if (package := package_of(path)) is not None:
        if package.name.partition(".")[0] in _LIBRARIES:
            return "library"
        return "own" if package.name in _installed_from_source(package.parent) else "installed"
    return "library" if path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()) else "own"


def origin_of_module(name: object) -> Origin:
    """Of a module that is imported, or that was. A compiled type may have anything as its `__module__`."""
    if not isinstance(name, str):
        return "library"
    top = name.partition(".")[0]
    if top in _LIBRARIES:
        return "library"
    file = getattr(sys.modules.get(name), "__file__", None)
    if file:
        return origin_of(file)
    if top in sys.stdlib_module_names:
        return "library"
    file = getattr(sys.modules.get(top), "__file__", None)
    return origin_of(file) if file else "own"


def is_feints(file: str) -> bool:
    return file.startswith(_FEINT_AS_IMPORTED)


def package_of(file: Path) -> Path | None:
    """The folder, or the single file, of the installed package that holds it."""
    for folder in _site_folders():
        if file.is_relative_to(folder) and file != folder:
            return folder / file.relative_to(folder).parts[0]
    return None


@cache
def _site_folders() -> tuple[Path, ...]:
    return tuple(Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages()))


@cache
def _installed_from_source(site_folder: Path) -> frozenset[str]:
    tops = set()
    for mark in site_folder.glob("*.dist-info/direct_url.json"):
        record = mark.with_name("RECORD")
        if record.is_file():
            rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
            tops |= {row[0].partition("/")[0] for row in rows if row}
    return frozenset(tops)


def name_of_object(value: Any) -> str:
    while isinstance(value, functools.partial):
        value = value.func
    name = getattr(value, "__name__", None)
    return name.strip("<>") if isinstance(name, str) else type(value).__name__
