"""The part of the user's source that some functions and classes can reach.

A definition at the top of a file is left out if no reachable code names it. So are comments, docstrings and the
`__main__` block. Whatever else runs on import stays in, and a file that looks names up as it runs stays in whole.
"""

import ast
import builtins
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from feint.base.digests import digest
from feint.base.origins import origin_of, package_of

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LONGEST_NAME = 255


@dataclass
class Mentions:
    """What some statements refer to."""

    names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    """Names that it takes from other objects, which may be modules."""
    strings: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)
    """Its f-strings, with `*` for each field."""
    imports: set[str] = field(default_factory=set)
    """With a leading dot for each level of a relative one."""

    def add(self, statement: ast.AST) -> None:
        for node in ast.walk(statement):
            match node:
                case ast.Name():
                    self.names.add(node.id)
                case ast.Attribute():
                    self.attributes.add(node.attr)
                case ast.Constant(value=str(text)) if len(text) <= _LONGEST_NAME:
                    self.strings.add(text)
                case ast.JoinedStr():
                    parts = (str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
                    self.patterns.add(re.sub(r"\*+", "*", "".join(parts)))
                case ast.Import():
                    self.imports |= {alias.name for alias in node.names}
                case ast.ImportFrom():
                    module = "." * node.level + (node.module or "")
                    stem = f"{module}." if node.module else module
                    self.attributes |= {alias.name for alias in node.names}
                    self.imports |= {module, *(stem + alias.name for alias in node.names if alias.name != "*")}

    def searches_everything(self) -> bool:
        """Whether it may find any definition by a name that it computes."""
        built_in = {"globals", "locals", "eval", "exec", "__import__", "import_module"}
        in_sys = "modules" in self.attributes and "sys" in self.names | self.imports
        return in_sys or bool(self.names & built_in or self.attributes & {"import_module", "__subclasses__"})

    def searches_other_files(self) -> bool:
        return bool(self.names & {"getattr", "vars", "getmembers"} or self.attributes & {"__dict__", "getmembers"})

    def offered(self) -> set[str]:
        """The names by which it may reach into other files."""
        return self.attributes | (self.names if "*" in self.attributes else set())

    def words(self) -> set[str]:
        """The names in strings such as `package.module:Class`."""
        dotted = (text for text in self.strings if re.fullmatch(r"[\w.:]+", text))
        return {word for text in dotted for word in re.split(r"[.:]", text)}

    def modules(self) -> set[str]:
        """Those that it imports, or names in a string such as `package.module:Class`."""
        references = (re.fullmatch(r"([A-Za-z_][\w.]*):[\w./-]+", text) for text in self.strings)
        return self.imports | {found[1] for found in references if found}


@dataclass
class Statement:
    node: ast.stmt
    defines: frozenset[str] | None
    """None if running it may do more than bind names."""

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)


def statements_of(file: Path) -> list[Statement]:
    return _statements(file.read_bytes(), file)


@lru_cache(4096)
def _statements(source: bytes, file: Path) -> list[Statement]:
    tree = ast.parse(source, file)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)):
            node.body = [part for part in node.body if not _is_docstring(part)] or [ast.Pass()]
    body = [node for node in tree.body if not _is_main_block(node)]
    foreign = {name for node in body for name in _foreign_imports(node, file)}
    rebound = {node.name for node in body if isinstance(node, _DEFINITIONS)}
    harmless = (foreign | set(vars(builtins))) - rebound - {"setattr", "exec", "eval"}
    return [Statement(node, _defined(node, file, harmless)) for node in body]


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _foreign_imports(node: ast.stmt, file: Path) -> list[str]:
    """The names that it binds, if it imports nothing of the user's."""
    if not isinstance(node, ast.Import | ast.ImportFrom) or node.names[0].name == "*":
        return []
    if isinstance(node, ast.ImportFrom) and (node.level or node.module == "__future__"):
        return []
    modules = [str(node.module)] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
    for top in (module.partition(".")[0] for module in modules):
        found = next(find_modules(top, [file.parent]), None)
        if origin_of(found) == "own" if found else top not in sys.stdlib_module_names:
            return []
    return [alias.asname or alias.name.partition(".")[0] for alias in node.names]


def _defined(node: ast.stmt, file: Path, harmless: Set[str]) -> frozenset[str] | None:
    """`harmless` are the names whose calls run none of the user's code."""
    if isinstance(node, ast.Pass):
        return frozenset()
    if isinstance(node, _DEFINITIONS):
        acts = not all(_root(decorator) in harmless for decorator in node.decorator_list)
        return None if acts or node.name.startswith("__") else frozenset([node.name])
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = [part for target in targets for part in (target.elts if isinstance(target, ast.Tuple) else [target])]
        names = [part.id for part in parts if isinstance(part, ast.Name)]
        calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
        return frozenset(names) if len(names) == len(parts) and all(_root(c) in harmless for c in calls) else None
    return frozenset(_foreign_imports(node, file)) or None


def _root(node: ast.expr) -> str | None:
    """`a` of `a.b(c).d`."""
    while isinstance(node, ast.Attribute | ast.Call):
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return node.id if isinstance(node, ast.Name) else None


def find_modules(name: str, folders: Iterable[Path], loaded: bool = True) -> Iterator[Path]:
    """The files that importing it runs, found without importing anything. `folders` are searched first."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, list(map(str, folders)))
    if loaded and (spec is None or spec.origin is None):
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


def code_digest(file: Path, wanted: Set[str] | None) -> str:
    """Of the statements that are kept when these names are wanted. None keeps them all."""
    return digest([statement.text for statement in statements_of(file) if _is_kept(statement, wanted)])


def _is_kept(statement: Statement, wanted: Set[str] | None) -> bool:
    return wanted is None or statement.defines is None or not statement.defines.isdisjoint(wanted)


class ReachableCode:
    """All that can run from some names in some files, followed through the user's imports."""

    def __init__(self, roots: Mapping[Path, Set[str]], folders: Iterable[Path] = ()) -> None:
        """`folders` are those of scripts, whose neighbours are imported before anything else."""
        self._roots, self._folders = roots, list(folders)
        self._read: set[int] = set()
        self.mentions: dict[Path, Mentions] = {file: Mentions() for file in roots}
        self.imports: dict[Path, set[Path]] = defaultdict(set)
        self.packages: set[Path] = set()
        """Installed ones that it imports."""
        self.binaries: set[Path] = set()
        """The user's own compiled modules."""
        self.wanted: dict[Path, frozenset[str] | None] = {}
        while self._grow():
            pass

    def _grow(self) -> bool:
        """One pass over the files. Returns whether it found more."""
        grew = False
        self.wanted = self._wanted()
        for file, wanted in self.wanted.items():
            kept = (statement for statement in statements_of(file) if _is_kept(statement, wanted))
            if fresh := [statement for statement in kept if id(statement) not in self._read]:
                for statement in fresh:
                    self._read.add(id(statement))
                    self.mentions[file].add(statement.node)
                self._follow(file)
                grew = True
        return grew

    def _wanted(self) -> dict[Path, frozenset[str] | None]:
        if any(mentions.searches_everything() for mentions in self.mentions.values()):
            return dict.fromkeys(self.mentions)
        searching = {file for file, mentions in self.mentions.items() if mentions.searches_other_files()}
        words = {word for mentions in self.mentions.values() for word in mentions.words()}
        askers: dict[str, set[Path]] = defaultdict(set)
        for file, mentions in self.mentions.items():
            for name in mentions.offered():
                askers[name].add(file)
        imported = set().union(*self.imports.values())
        wanted: dict[Path, frozenset[str] | None] = {}
        for file, mentions in self.mentions.items():
            defined = {name for statement in statements_of(file) for name in statement.defines or ()}
            from_outside = {name for name in defined if askers[name] - {file}} if file in imported else set()
            names = mentions.names | (words & defined) | from_outside | set(self._roots.get(file, ()))
            wanted[file] = None if file in imported and searching - {file} else frozenset(names)
        return wanted

    def _follow(self, file: Path) -> None:
        for name in self.mentions[file].modules():
            for found in self._files_of(name, file):
                if origin_of(found) == "installed":
                    self.packages.add(package_of(found) or found)
                elif origin_of(found) == "own" and found.suffix != ".py":
                    self.binaries.add(found)
                elif origin_of(found) == "own" and found != file:
                    self.imports[file].add(found)
                    self.mentions.setdefault(found, Mentions())

    def _files_of(self, name: str, importer: Path) -> Iterator[Path]:
        if not name.startswith("."):
            return find_modules(name, self._folders)
        level = len(name) - len(name.lstrip("."))
        package = importer.parents[min(level, len(importer.parents)) - 1]
        return find_modules(f"{package.name}.{name[level:]}".rstrip("."), [package.parent], loaded=False)
