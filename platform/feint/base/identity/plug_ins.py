"""The identity of attacks, defences and other settings whose classes are not feint's own."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from feint.base.identity import Fingerprint
from feint.base.identity.state import State
from feint.base.origins import origin_of_module
from feint.base.settings import Settings


def plug_ins(*values: Any) -> dict[str, Fingerprint]:
    """By class name, those that these settings are or hold at any depth."""
    return {kind.__name__: fingerprint_of(kind) for kind in _classes(values)}


def code_of(*values: Any) -> dict[str, Any]:
    """What a key gains from them, which is nothing if all are built in."""
    found = {name: fingerprint.digest for name, fingerprint in plug_ins(*values).items()}
    return {"code": found} if found else {}


@cache
def fingerprint_of(kind: type) -> Fingerprint:
    """Taken once for a run."""
    return Fingerprint.of([State({"class": kind})])


def _classes(value: Any) -> Iterator[type]:
    if isinstance(value, Settings):
        if origin_of_module(type(value).__module__) != "library":
            yield type(value)
        yield from _classes(tuple(vars(value).values()))
    elif isinstance(value, dict):
        yield from _classes(tuple(value.values()))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _classes(item)
    elif isinstance(getattr(value, "settings", None), Settings):
        yield from _classes(value.settings)
