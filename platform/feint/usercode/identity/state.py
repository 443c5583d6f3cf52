"""All that some live objects hold: their attributes, and the closures and globals of the user's functions.

A description has an entry for each attribute of each object that was reached. So two descriptions of one object show
which attributes have changed.
"""

import ctypes
import hashlib
import io
import logging
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
import types
import weakref
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from feint.base.digests import digest
from feint.base.origins import origin_of, origin_of_module, package_of
from feint.usercode.scripts import Script

MAX_OBJECTS = 200_000
_MAX_DEPTH = 20
_STARTED = time.time() - 60
_NUMBERS = (type(None), bool, int, float, complex, range, slice, type(...))
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random, torch.Generator)
_IGNORED = (logging.Logger, io.IOBase, weakref.ref, threading.Thread, types.FrameType, type(os.environ))
_EXTERNAL = (socket.socket, subprocess.Popen, ctypes.CDLL)
"""They lead to something outside Python, which may change unseen."""
_BOOKKEEPING = {"_abc_impl", "_is_protocol", "_np_random_seed", "_ezpickle_args", "_ezpickle_kwargs"}
_TORCHS_OWN = {"_modules", "_parameters", "_buffers"}
"""A module's attributes that hold others, which users know by their own names."""


class State:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.entries: dict[str, str] = {}
        """A digest by each attribute's dotted path."""
        self.definitions: dict[Path, set[str]] = defaultdict(set)
        """The user's functions and classes that were reached, by file."""
        self.packages: set[Path] = set()
        """Installed ones, whose classes or functions were reached."""
        self.strings: set[str] = set()
        self.places: dict[str, list[str]] = defaultdict(list)
        """The absolute paths in each entry."""
        self.unseen: list[str] = []
        """What it could not look into."""
        self.generators: list[str] = []
        """The paths of random generators, whose state is left out."""
        self._places: dict[int, tuple[str, Any]] = {}
        self._waiting: deque[tuple[str, Any]] = deque()
        self._modules: dict[str, types.ModuleType] = {}
        self._names_in_code: set[str] = set()
        self._describe(roots)

    def changed(self, other: "State") -> list[str]:
        paths = dict.fromkeys([*self.entries, *other.entries])
        return [path for path in paths if self.entries.get(path) != other.entries.get(path)]

    def _describe(self, roots: Mapping[str, Any]) -> None:
        for path, root in roots.items():
            self._enter(path, root)
        while self._waiting:
            if len(self._places) > MAX_OBJECTS:
                self.unseen.append(f"more than {MAX_OBJECTS:,} objects")
                return
            path, value = self._waiting.popleft()
            try:
                for name, part in self._parts(path, value):
                    self._enter(f"{path}.{name}", part)
            except Exception:
                self._give_up(path, value)
            if not self._waiting:
                self._enter_modules()

    def _give_up(self, path: str, value: Any) -> None:
        """What a library's own object hides, such as an emulator, came from code and data that are seen."""
        kind = type(value)
        if origin_of_module(kind.__module__) != "library":
            self.unseen.append(f"a {kind.__module__}.{kind.__name__} ({path})")

    def _enter(self, path: str, value: Any) -> None:
        described = digest(self._value(path, value, 0))
        self.entries[path] = digest([self.entries[path], described]) if path in self.entries else described

    def _enter_modules(self) -> None:
        """Of a module of the user's, the attributes that any reachable code names."""
        for path, module in list(self._modules.items()):
            for name in sorted(self._names_in_code & vars(module).keys()):
                if f"{path}.{name}" not in self.entries and not name.startswith("__"):
                    self._enter(f"{path}.{name}", vars(module)[name])

    def _value(self, path: str, value: Any, depth: int) -> Any:
        """Plain data in full. For any other object, where its own entries are."""
        kind = type(value)
        if kind in (int, float) and _is_time_stamp(value):
            return "a time"
        if kind in _NUMBERS or isinstance(value, Enum | np.dtype | torch.dtype | torch.device):
            return repr(value)
        if isinstance(value, str | PurePath):
            return self._text(path, str(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return hashlib.sha256(bytes(value)).hexdigest()
        if isinstance(value, torch.Tensor):
            return _tensor(value)
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, _GENERATORS):
            self.generators.append(path)
            return kind.__name__
        if isinstance(value, Script):
            return self._value(path, value.function, depth)
        if isinstance(value, _IGNORED):
            return kind.__name__
        if depth < _MAX_DEPTH and origin_of_module(kind.__module__) == "library":
            if isinstance(value, dict | types.MappingProxyType):
                items = (([key, item], f"{path}[{key if isinstance(key, str) else ''}]") for key, item in value.items())
                return [self._value(place, pair, depth + 1) for pair, place in items]
            if isinstance(value, set | frozenset):
                return sorted(str(self._value(path, item, depth + 1)) for item in value)
            if isinstance(value, list | tuple | deque):
                return [self._value(path, item, depth + 1) for item in value]
        return self._reference(path, value)

    def _text(self, path: str, text: str) -> str:
        """A file counts by its content and not by its place, nor by whether it has been written yet."""
        self.strings.add(text)
        if not (found := re.fullmatch(r"(/[^/\0]+)[^\0\n]*", text)) or not os.path.isdir(found[1]):  # noqa: PTH112
            return text
        self.places[path].append(text)
        return Path(text).name

    def _reference(self, path: str, value: Any) -> str:
        if isinstance(value, types.ModuleType):
            return self._module(path, value)
        if isinstance(value, type | types.FunctionType):
            origin = self._note(value)
            path = value.__qualname__
            if origin != "own" and not getattr(value, "__closure__", None):
                return f"{value.__module__}.{path}"
        if id(value) not in self._places:
            # The object is kept, so that no later one gets its id.
            self._places[id(value)] = path, value
            self._waiting.append((path, value))
        return self._places[id(value)][0]

    def _module(self, path: str, module: types.ModuleType) -> str:
        file = vars(module).get("__file__")
        if file is None and "__path__" not in vars(module):
            return module.__name__
        if file and origin_of(file) == "installed":
            self.packages.add(package_of(Path(file).resolve()) or Path(file))
        elif origin_of(file) == "own" if file else origin_of_module(module.__name__) == "own":
            self._modules.setdefault(module.__name__, module)
        return module.__name__

    def _note(self, definition: Any) -> str:
        """Returns its origin."""
        file = _file_of(definition)
        origin = origin_of(file) if file else origin_of_module(definition.__module__)
        if file and origin == "installed":
            self.packages.add(package_of(Path(file).resolve()) or Path(file))
        # A notebook's or a calling script's own file is no source: its objects reach the workers as they stand.
        if file and origin == "own" and definition.__module__ != "__main__" and Path(file).is_file():
            self.definitions[Path(file).resolve()].add(definition.__qualname__.partition(".")[0])
        return origin

    def _parts(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, type):
            yield "bases", value.__bases__
            for name, part in vars(value).items():
                if name not in _BOOKKEEPING and (not name.startswith("__") or callable(part)):
                    yield name, part
        elif isinstance(value, types.BuiltinMethodType):
            yield "method", (value.__qualname__, value.__self__)
        elif isinstance(value, types.MethodType | staticmethod | classmethod):
            yield "method", (value.__func__, getattr(value, "__self__", None))
        elif isinstance(value, property):
            yield "property", (value.fget, value.fset)
        elif isinstance(value, torch.jit.ScriptModule):
            yield from value.named_buffers()
            yield "script", _script(value)
        elif isinstance(value, torch.jit.ScriptFunction):
            yield "script", _script(value)
        else:
            yield "class", type(value)
            yield from self._instance(path, value)

    def _function(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                yield name, _contents(cell)
        if origin_of(function.__code__.co_filename) != "own":
            return
        yield "defaults", (function.__defaults__, function.__kwdefaults__, vars(function))
        names: set[str] = set()
        yield "code", _bytecode(function.__code__, function.__doc__, names)
        self._names_in_code |= names
        module = Path(function.__code__.co_filename).stem if function.__module__ != "__main__" else "__main__"
        for name in sorted(names & function.__globals__.keys()):
            if f"{module}.{name}" not in self.entries and not name.startswith("__"):
                self._enter(f"{module}.{name}", function.__globals__[name])

    def _instance(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        if isinstance(value, _EXTERNAL):
            self.unseen.append(f"a {kind.__name__} ({path})")
            return
        for name, part in list(getattr(value, "__dict__", {}).items()):
            if name in _TORCHS_OWN and isinstance(part, dict):
                yield from part.items()
            elif name not in _BOOKKEEPING:
                yield name, part
        if _is_plain(kind) or kind.__name__ == "MjData":
            return
        try:
            saved = value.__reduce_ex__(4)
        except Exception:
            self._give_up(path, value)
            yield "name", getattr(value, "__name__", None) if callable(value) else None
            return
        # The last two are iterators over its items.
        yield "saved", saved if isinstance(saved, str) else [*saved[:3], *(list(more or ()) for more in saved[3:5])]


def _is_time_stamp(number: float) -> bool:
    """Of this process, in seconds or nanoseconds, as a monitor keeps one."""
    now = time.time()
    return _STARTED <= number <= now or _STARTED * 1e9 <= number <= now * 1e9


def _is_plain(kind: type) -> bool:
    """Whether its instances hold nothing but their `__dict__`."""
    heap_type = 1 << 9
    bases = kind.__mro__[:-1]
    written_in_python = all(base.__flags__ & heap_type and "__new__" not in vars(base) for base in bases)
    return written_in_python and not any(vars(base).get("__slots__") for base in bases)


def _file_of(definition: Any) -> str | None:
    if isinstance(definition, types.FunctionType):
        return definition.__code__.co_filename
    if file := getattr(sys.modules.get(definition.__module__), "__file__", None):
        return file
    # A script's neighbours are not kept in `sys.modules`.
    methods = (part for part in vars(definition).values() if isinstance(part, types.FunctionType))
    return next((m.__code__.co_filename for m in methods if m.__module__ == definition.__module__), None)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _bytecode(code: types.CodeType, docstring: str | None, names: set[str]) -> list[Any]:
    """Without its line numbers. It adds to `names` those that it uses."""
    names.update(code.co_names)
    constants = [
        _bytecode(part, None, names) if isinstance(part, types.CodeType) else None if part is docstring else part
        for part in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def _tensor(tensor: torch.Tensor) -> list[Any]:
    if tensor.is_meta:
        return ["meta", tuple(tensor.shape)]
    dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    content = dense.cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return [str(tensor.dtype), tuple(tensor.shape), hashlib.sha256(content.data).hexdigest()]


def _script(script: Any) -> Any:
    """TorchScript keeps its code and its numbers outside Python. What it saves is those, and what it was made from."""
    with zipfile.ZipFile(io.BytesIO(script.save_to_buffer())) as archive:
        names = (name for name in archive.namelist() if not name.endswith((".debug_pkl", "serialization_id")))
        # The compiler numbers the classes that it has met in this process.
        files = (name.encode() + archive.read(name) for name in names)
        return sorted(re.sub(rb"[./]?___torch_mangle_\d+", b"", file) for file in files)
