"""The identity of attacks, defences and other settings whose classes are not feint's own."""

from collections.abc import Iterator
from typing import Any

from feint.base.origins import origin_of_module
from feint.base.settings import Settings
from feint.usercode.identity import Fingerprint
from feint.usercode.identity.state import State
from feint.usercode.user_classes import FILES, ClassFile, class_file

_PLAIN = (type(None), int, float, str)
"""Most values are, and a plan asks about those of every step."""
_taken: dict[Any, tuple[Fingerprint, Any]] = {}
"""Each fingerprint is taken once for a run. What it describes is kept with it, so that no later object gets its id."""


def forget_plug_ins() -> None:
    """A new run reads their files again."""
    _taken.clear()
    class_file.cache_clear()


def plug_ins(*values: Any) -> dict[str, Fingerprint]:
    """By class name, those that these settings are or hold at any depth."""
    found: dict[str, Fingerprint] = {}
    for settings in _own_settings(values):
        name = type(settings).__name__
        fingerprint = _fingerprint(settings)
        while found.setdefault(name, fingerprint).digest != fingerprint.digest:
            name += "'"
    return found


def code_of(*values: Any) -> dict[str, Any]:
    """What a key gains from them, which is nothing if all are built in."""
    found = {name: fingerprint.digest for name, fingerprint in plug_ins(*values).items()}
    return {"code": found} if found else {}


def class_files(*values: Any) -> list[ClassFile]:
    """Of those that are named as `file.py:Class`."""
    return [file for settings in _own_settings(values) if (file := FILES.get(type(settings)))]


def _fingerprint(settings: Settings) -> Fingerprint:
    kind = type(settings)
    held = _held(settings) if kind in FILES else {}
    key = (kind, *((name, value if isinstance(value, str) else id(value)) for name, value in held.items()))
    if key not in _taken:
        _taken[key] = _take(kind, held), held
    return _taken[key][0]


def _take(kind: type, held: dict[str, Any]) -> Fingerprint:
    if kind not in FILES:
        return Fingerprint.of([State({"class": kind})])
    state = State({"class": kind, "held": held})
    if file := FILES[kind]:
        return Fingerprint.of([state], opened=file.opened, script=file.script)
    unread = not any(path.endswith(".code") for path in state.entries) and not state.packages
    return Fingerprint.of([state], uncertainty="its code is from no file or notebook cell" if unread else "")


def _held(settings: Settings) -> dict[str, Any]:
    """What its written settings may not show, such as a network, a private attribute, or a file behind a name."""
    fields = {name: value for name, value in settings if not isinstance(value, int | float | Settings | None)}
    return fields | (settings.__pydantic_private__ or {})


def _own_settings(value: Any) -> Iterator[Settings]:
    if isinstance(value, Settings):
        if type(value) in FILES or origin_of_module(type(value).__module__) != "library":
            yield value
        yield from _own_settings(tuple(vars(value).values()))
    elif isinstance(value, dict):
        yield from _own_settings(tuple(value.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            if not isinstance(item, _PLAIN):
                yield from _own_settings(item)
    elif isinstance(getattr(value, "settings", None), Settings):
        yield from _own_settings(value.settings)
