"""Whether two runs measured the same thing, so that a difference between them is the victims'."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feint.assumptions.environment import same_sketch
from feint.base.errors import InputError
from feint.envs import FILE_DIGESTS
from feint.reporting.pairing import Case, Key
from feint.reporting.panels import Row
from feint.reporting.records import differing_files

_AGAIN = "run the older one again"
_SAME = "run both with the same"
ONE_SCALE = (
    "run the candidate with --scale-of BASELINE (`scale_of` in a threat), or both with --units raw (`units: raw`)"
)
_ATTACK = ("attack", "candidates", "selection_episodes")


def differences(first: Case, second: Case) -> list[str]:
    """Each with its remedy. What one run did not record, and so cannot be told, is among them."""
    found = [*_setting(first.clean, second.clean), *_environment(first.clean, second.clean)]
    for label in (label for label in first.cells if label in second.cells):
        found += _attack(first.cells[label], second.cells[label])
    found += _threat(*(next(iter(case.cells.values())) for case in (first, second)))
    return list(dict.fromkeys(found))


def check_units(first: Mapping[Key, Case], second: Mapping[Key, Case]) -> None:
    """Raises `InputError` if a victim met threats in the two runs that are alike but for the unit of ε."""
    theirs = {key._replace(unit="", repeat=0): key.unit for key in second if key not in first}
    for key in (key for key in first if key not in second):
        if (other := theirs.get(key._replace(unit="", repeat=0), key.unit)) != key.unit:
            raise InputError(
                f"the threats differ: ε is in {key.unit} units in one run and {other} ones in the other, so their "
                f"scales differ; {ONE_SCALE}"
            )


def asides(first: Case, second: Case) -> list[str]:
    """Differences that only change rounding."""
    ours, theirs = (_settings(case.clean) for case in (first, second))
    pairs = {key: (ours.get(key), theirs.get(key)) for key in ("batch", "threads")}
    pairs["torch"] = _software(first.clean).get("torch"), _software(second.clean).get("torch")
    return [f"{_differs(key, a, b)}, which changes only rounding" for key, (a, b) in pairs.items() if a != b]


def _settings(row: Row) -> dict[str, Any]:
    return json.loads(row["settings"])


def _software(row: Row) -> dict[str, str]:
    return {name: found.partition("+")[0] for name, found in _settings(row).get("software", {}).items()}


def _differs(name: str, first: Any, second: Any) -> str:
    """Of two mappings, it names the first key that differs."""
    if isinstance(first, dict) and isinstance(second, dict):
        key = next(key for key in (*first, *second) if first.get(key, ...) != second.get(key, ...))
        return _differs(f"{name}.{key}", first.get(key), second.get(key))
    return f"{name} is {first!s:.100} in one and {second!s:.100} in the other"


def _setting(first: Row, second: Row) -> Iterator[str]:
    ours, theirs = _settings(first), _settings(second)
    for key in ("env", "max_steps", "action_mode"):
        if ours.get(key) != theirs.get(key):
            yield f"{_differs(key, ours.get(key), theirs.get(key))}; {_SAME}"
    own, other = _software(first), _software(second)
    for package in sorted((own.keys() & other.keys()) - {"torch", *FILE_DIGESTS}):
        if own[package] != other[package]:
            yield f"{_differs(package, own[package], other[package])}; {_SAME} simulator"
    seeds = [[episode["seed"] for episode in row["played"]] for row in (first, second)]
    if all(seeds) and seeds[0] != seeds[1]:
        spans = " and ".join(f"{len(own)} episodes from seed {own[0]}" for own in seeds)
        yield f"they played different seeds, {spans}; give both the same `seed` and `episodes`"


def _environment(first: Row, second: Row) -> Iterator[str]:
    ours, theirs = first["sources"].get("environment"), second["sources"].get("environment")
    if not first["sources"] or not second["sources"]:
        if _file_digests(first) != _file_digests(second):
            yield f"the environment's source has changed; {_AGAIN}"
    elif ours != theirs:
        yield f"the environment's source has changed, in {differing_files(ours or {}, theirs or {})}; {_AGAIN}"
    elif first["sketch"] and second["sketch"] and not same_sketch(first["sketch"], second["sketch"]):
        yield f"the environment has changed, since it plays otherwise on the same seed and actions; {_AGAIN}"
    elif first["limit"] != second["limit"]:
        yield f"the environment's {_differs('time limit', first['limit'], second['limit'])}; {_AGAIN}"


def _file_digests(row: Row) -> dict[str, str]:
    """An older feint kept them among the software."""
    software = _settings(row).get("software", {})
    return row["file_digests"] if row["sources"] else {key: software[key] for key in FILE_DIGESTS if key in software}


def _attack(first: Row, second: Row) -> Iterator[str]:
    """Settings that feint fills in from the victim may differ, if the two were written alike."""
    ours, theirs = ({key: _settings(row).get(key) for key in _ATTACK} for row in (first, second))
    if first["written"] and second["written"]:
        ours["attack"], theirs["attack"] = first["written"], second["written"]
    if ours != theirs:
        text = _differs("", ours, theirs).removeprefix(".").removeprefix("attack.")
        text = "its code has changed" if text.startswith("code") else text
        yield f"the attack {first['label']} is not the same: {text}; {_SAME} settings, or label them apart"
    if {first["adaptive"], second["adaptive"]} == {True, False}:
        yield f"the attacks are adaptive in only one; {_SAME}"
    if first["policies"] and second["policies"] and first["policies"][1:] != second["policies"][1:]:
        yield f"a substitute or a target of the same name is another policy; {_SAME}"


def _threat(first: Row, second: Row) -> Iterator[str]:
    if first["eps_unit"] != "normalized" or not first["eps"]:
        return
    if not first["scale"] or not second["scale"]:
        if not {*_victim(first)} & {*_victim(second)}:
            yield f"ε is in a normaliser's units, and one run did not record that scale; {_AGAIN}"
    elif len(first["scale"]) != len(second["scale"]) or not np.allclose(first["scale"], second["scale"], 1e-4, 0):
        yield f"ε is in each victim's own units, and their scales differ{_ratio(first, second)}; {ONE_SCALE}"


def _victim(row: Row) -> list[str]:
    return list(filter(None, [_settings(row).get("victim"), *row["policies"][:1]]))


def _ratio(first: Row, second: Row) -> str:
    if len(first["scale"]) != len(second["scale"]):
        return ""
    ratios = np.divide(first["scale"], second["scale"])
    return f", by a factor of up to {max(ratios.max(), 1 / ratios.min()):.4g}"
