"""The user's source files that some code may run, found through their imports.

A file counts whole, but for its comments, its docstrings and its `__main__` block.
"""

import ast
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from feint.base.digests import digest
from feint.base.origins import origin_of, package_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPUTES_A_NAME = re.compile(r"(?<![\w.])(globals|vars|eval|exec)\(|import_module\(|getattr\((?!self)")


class Statement(NamedTuple):
    """One at the top of a file."""

    text: str
    defines: set[str]
    names: set[str]
    attributes: set[str]
    """Names that it takes from other objects, which may be modules."""
    strings: set[str]
    """An f-string has `*` for each field."""
    imports: set[str]
    """With a leading dot for each level of a relative one. A string such as `package.module:Class` counts."""


def statements_of(file: Path) -> list[Statement]:
    return _statements(file.read_bytes())


def code_digest(statements: Iterable[Statement]) -> str:
    return digest([statement.text for statement in statements])


@lru_cache(4096)
def _statements(source: bytes) -> list[Statement]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        # Only a function that is never called may import it.
        return [Statement(repr(source), set(), set(), set(), set(), set())]
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)):
            node.body = [part for part in node.body if not _is_docstring(part)] or [ast.Pass()]
    return [_statement(node) for node in tree.body if not _is_main_block(node)]


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _statement(top: ast.stmt) -> Statement:
    names, attributes, strings, imports = set(), set(), set(), set()
    for node in ast.walk(top):
        match node:
            case ast.Name(id=name):
                names.add(name)
            case ast.Attribute(attr=name) | ast.alias(name=name):
                attributes.add(name)
            case ast.Constant(value=str(text)):
                strings.add(text)
                attributes.update(re.split("[.:]", text))
                imports.update(re.findall(r"^([A-Za-z_][\w.]*):[\w./-]+$", text))
            case ast.JoinedStr():
                parts = (str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
                strings.add(re.sub(r"\*+", "*", "".join(parts)))
            case ast.Import():
                imports.update(alias.name for alias in node.names)
            case ast.ImportFrom():
                module = "." * node.level + (node.module or "")
                stem = f"{module}." if node.module else module
                imports.update([module], (stem + alias.name for alias in node.names))
    return Statement(ast.unparse(top), _defined(top), names, attributes, strings, imports)


def _defined(node: ast.stmt) -> set[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return {name}
        case ast.Import() | ast.ImportFrom():
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names} - {"*"}
    return set()


class SourceFiles:
    def __init__(self, roots: Iterable[Path], folders: Iterable[Path] = ()) -> None:
        """`folders` are those of scripts, whose neighbours are imported before anything else."""
        self._folders = list(map(str, folders))
        self.files: dict[Path, list[Statement]] = {}
        self.imports: dict[Path, set[Path]] = defaultdict(set)
        self.opaque: set[Path] = set()
        """The installed packages that they import, and the user's own compiled modules."""
        for file in roots:
            self._add(file)

    def used_by(self, roots: Mapping[Path, Set[str]]) -> dict[Path, list[Statement]]:
        """Without the definitions that these names never lead to. That may miss one, so no key relies on it.

        It lets two runs be compared on one environment, although the policy in the same file was edited.
        """
        imported = set().union(*self.imports.values())
        used: dict[Path, list[Statement]] = {file: [] for file in self.files}
        while True:
            attributes = {name for statements in used.values() for each in statements for name in each.attributes}
            more = {}
            for file, statements in self.files.items():
                names = set(roots.get(file, ())).union(*(each.names for each in used[file]))
                names |= attributes if file in imported else set()
                more[file] = [each for each in statements if not each.defines or each.defines & names]
            if any(_COMPUTES_A_NAME.search(each.text) for statements in more.values() for each in statements):
                return self.files
            if more == used:
                return used
            used = more

    def _add(self, file: Path) -> None:
        if file in self.files:
            return
        self.files[file] = statements_of(file)
        modules = {module for statement in self.files[file] for module in statement.imports}
        for found in (found for module in sorted(modules) for found in self._files_of(module, file)):
            if origin_of(found) == "own" and found.suffix == ".py":
                self.imports[file].add(found)
                self._add(found)
            elif origin_of(found) != "library":
                self.opaque.add((origin_of(found) == "installed" and package_of(found)) or found)

    def _files_of(self, module: str, importer: Path) -> Iterator[Path]:
        """Those that importing it runs, found without importing anything."""
        if level := len(module) - len(module.lstrip(".")):
            package = importer.parents[min(level, len(importer.parents)) - 1]
            top, *rest = package.name, *filter(None, module.split("."))
            spec = PathFinder.find_spec(top, [str(package.parent)])
        else:
            top, *rest = module.split(".")
            spec = PathFinder.find_spec(top, self._folders)
            if spec is None or spec.origin is None:
                spec = _installed_spec(top) or spec
        while spec is not None:
            if spec.has_location and spec.origin:
                yield Path(spec.origin).resolve()
            if not rest or spec.submodule_search_locations is None:
                return
            spec = PathFinder.find_spec(rest.pop(0), list(spec.submodule_search_locations))


def _installed_spec(top: str) -> importlib.machinery.ModuleSpec | None:
    if top in sys.modules:
        return getattr(sys.modules[top], "__spec__", None)
    return importlib.util.find_spec(top) if top.isidentifier() else None
