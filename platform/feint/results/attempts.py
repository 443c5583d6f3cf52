"""One command's hold on its `--out` folder. It imports nothing slow, so that a command can take hold at once.

A mark stays in the folder from the start of an attempt until its report is written. So the tables that an earlier run
left there never pass for those of a run that was refused or killed.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, Self
from urllib.parse import quote

from filelock import FileLock, Timeout

from feint.base.errors import InputError, brief, writing_to
from feint.base.origins import name_of_object
from feint.base.settings import absolute
from feint.base.yaml_text import MAX_BYTES, parse_yaml

MARK, _LOCK = ".attempt", ".lock"
UNFINISHED = "was interrupted, killed or refused, or is still going"
_current = threading.local()


class Attempt:
    def __init__(self) -> None:
        self._folder: Path | None = None
        self._lock: FileLock | None = None
        self._marked_before = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError) and self._folder:
            with suppress(OSError):
                (self._folder / MARK).write_text(f"was refused ({brief(error)})", encoding="utf-8", errors="replace")
        self.release()

    def expect(self, folder: Path) -> None:
        """Before the input is checked: take the folder only if a run has been there, so that no new one is made."""
        if any((folder / name).is_file() for name in (_LOCK, "cells.json", "trials.json")):
            self.take(folder)

    def take(self, folder: Path) -> None:
        """Raises `InputError` if another run has it. A kill releases it."""
        if self._folder == folder.resolve():
            return
        if not self._marked_before:
            self.finish()
        self.release()
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / _LOCK, thread_local=False)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise InputError(f"another run is using {folder}; wait for it, or choose another --out") from None
            self._folder, self._lock, self._marked_before = folder.resolve(), lock, (folder / MARK).exists()
            (folder / MARK).write_text(UNFINISHED, encoding="utf-8")

    def finish(self) -> None:
        if self._folder:
            (self._folder / MARK).unlink(missing_ok=True)

    def release(self) -> None:
        if self._lock:
            self._lock.release()
        self._folder = self._lock = None


@contextmanager
def attempt() -> Iterator[Attempt]:
    """A command and the function that it calls share one."""
    if (outer := getattr(_current, "attempt", None)) is not None:
        yield outer
        return
    with Attempt() as own:
        _current.attempt = own
        try:
            yield own
        finally:
            _current.attempt = None


def unfinished(folder: Path) -> str:
    """What became of the last attempt in it, or nothing if that ran to its end."""
    try:
        return (folder / MARK).read_text(encoding="utf-8", errors="replace") or UNFINISHED
    except FileNotFoundError:
        return ""


def file_name(name: str) -> str:
    """A user's name as one harmless part of a path. Different names stay different."""
    quoted = quote(name, safe="", errors="replace")
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted


def out_folder(out: str | Path | None, name: str) -> Path:
    return Path(out).expanduser() if out else Path("runs") / file_name(name)


def policy_name(source: object) -> str:
    """Of a path, or of an object that was given in its place."""
    source = source if isinstance(source, str | PurePath) else name_of_object(source)
    return name_after(absolute(str(source), Path.cwd()))


def name_after(source: str) -> str:
    """From the text alone. The working folder of a Ray job may be gone by the time of its report."""
    name = re.sub(r"(?<=.)\.(zip|onnx|pt2?|jit)$", "", PurePath(source).name.replace(".py:", "-"))
    return name.encode()[:60].decode(errors="ignore")


def audit_name(policy: object) -> str:
    return f"audit-{policy_name(policy)}"


def risk_name(policy: object) -> str:
    return f"risk-{policy_name(policy)}"


def sweep_name(name: str, preset: str | None) -> str:
    return "-".join(filter(None, ("sweep", name, preset)))


def written_name(source: str | Path | Mapping[str, Any], default: str) -> str:
    """The `name` of a suite or a Tune config, as far as it can be told from one that may not even parse."""
    if isinstance(source, Mapping):
        return str(source.get("name", default))
    path = Path(source).expanduser()
    with suppress(OSError), path.open("rb") as stream:
        content = stream.read(MAX_BYTES)
        for text in (content, *re.findall(rb"(?m)^name\s*:.*", content)):
            with suppress(InputError, KeyError, TypeError):
                return str(parse_yaml(text)["name"])
    return path.stem
