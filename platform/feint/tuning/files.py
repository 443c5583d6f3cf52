"""Finds and reads Tune configs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feint.base.errors import InputError, located, unknown
from feint.base.yaml_text import unshared
from feint.suite.schema.files import find_file, find_suite, overridden, read_mapping
from feint.tuning.schema import Sweep

_BY_DOTTED_KEY = ("set", "space")


def find_sweep(name: str | Path) -> Path:
    """`tune_configs/NAME.yaml` names a shipped one outside a clone too."""
    path = Path(name)
    return find_file(name, "tune_configs", "Tune config", path.stem if path.parent.name == "tune_configs" else None)


def build_sweep(written: Mapping[str, Any], preset: str | None, overrides: Mapping[str, Any]) -> Sweep:
    """An override whose key is not a Tune config's goes to the suite."""
    data = {key: value for key, value in unshared(dict(written)).items() if value is not None}
    if "suite" not in data and "victims" in data:
        raise InputError("this is a suite; run it with `feint run`, or name it under `suite` in a Tune config")
    if preset is not None:
        presets = Sweep.parse(data).presets
        if preset not in presets:
            raise unknown("preset", preset, presets)
        for key, value in presets[preset].items():
            merges = key in _BY_DOTTED_KEY and isinstance(value, dict)
            data[key] = data.get(key, {}) | value if merges else value
    for key, value in overrides.items():
        head, _, rest = key.partition(".")
        if head not in Sweep.model_fields:
            head, rest = "set", key
        if head in _BY_DOTTED_KEY and rest and isinstance(data.setdefault(head, {}), dict):
            data[head][rest] = value
        else:
            data = overridden(data, {key: value})
    return Sweep.parse(data)


def suite_of(sweep: Sweep, base: Path) -> tuple[dict[str, Any], Path]:
    """The suite as it is written, and the folder to which its paths are relative."""
    if not isinstance(sweep.suite, str):
        return sweep.suite, base
    with located("suite"):
        file = find_suite(base / sweep.suite if (base / sweep.suite).is_file() else sweep.suite)
        with located(file):
            return read_mapping(file), file.parent
