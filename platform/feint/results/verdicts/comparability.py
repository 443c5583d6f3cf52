"""Whether two runs measured the same thing, so that a difference between them is the victims'."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feint.assumptions.environment import same_sketch
from feint.base.errors import InputError
from feint.results.panels import Case
from feint.results.records import USUAL, differing_files
from feint.results.rows import Row
from feint.results.verdicts.pairing import CaseKey

_AGAIN = "run the older one again"
_SAME = "run both with the same"
_ONE_SCALE = (
    "run the candidate with --scale-of BASELINE (`scale_of` in a threat), or both with --units raw (`units: raw`)"
)
_ATTACK = ("attack", "candidates", "selection_episodes")


def check_comparable(first: Case, second: Case) -> None:
    """Raises `InputError` with each difference and its remedy. What one run did not record counts as a difference."""
    found = [*_setting(first.clean, second.clean), *_environment(first.clean, second.clean)]
    for label, row in first.cells.items():
        if label in second.cells:
            found += _attack(row, second.cells[label])
    found += _threat(first.first, second.first)
    if found:
        raise InputError(f"the runs cannot be compared: {'. Also, '.join(dict.fromkeys(found))}")


def check_units(first: Mapping[CaseKey, Case], second: Mapping[CaseKey, Case]) -> None:
    """Raises `InputError` if a victim met threats in the two runs that are alike but for the unit of ε."""
    theirs = {key._replace(unit="", repeat=0): key.unit for key in second if key not in first}
    for key in first:
        other = theirs.get(key._replace(unit="", repeat=0), key.unit)
        if key not in second and other != key.unit:
            raise InputError(
                f"the threats differ: ε is in {key.unit} units in one run and {other} ones in the other, so their "
                f"scales differ; {_ONE_SCALE}"
            )


def rounding_differences(first: Case, second: Case) -> list[str]:
    pairs = {key: (first.clean.settings.get(key), second.clean.settings.get(key)) for key in ("batch", "threads")}
    pairs["torch"] = _software(first.clean).get("torch"), _software(second.clean).get("torch")
    effects = {"batch": "so the episodes are not paired"} if first.clean.settings.get("seeded_by") == "batch" else {}
    return [
        f"{_differs(key, a, b)}, {effects.get(key, 'which changes only rounding')}"
        for key, (a, b) in pairs.items()
        if a != b
    ]


def doubts(first: Case, second: Case) -> list[str]:
    """What may differ between two comparable runs without feint's knowing."""
    shared = [(row, second.cells[label]) for label, row in first.cells.items() if label in second.cells]
    unchecked = [row.label for row, other in shared if _has_unknown_code(row, other)]
    return [f"two versions of feint cannot tell whether the code of {label} is the same" for label in unchecked]


def _has_unknown_code(first: Row, second: Row) -> bool:
    """Each version takes the digest of a user's code in its own way."""
    is_own = all("code" in row.attack_as_written for row in (first, second))
    return is_own and first.settings.get("version") != second.settings.get("version")


def _software(row: Row) -> dict[str, str]:
    return {name: found.partition("+")[0] for name, found in row.settings.get("software", {}).items()}


def _differs(name: str, first: Any, second: Any) -> str:
    """Of two mappings, it names the first key that differs."""
    if isinstance(first, dict) and isinstance(second, dict):
        key = next(key for key in (*first, *second) if first.get(key, ...) != second.get(key, ...))
        return _differs(f"{name}.{key}", first.get(key), second.get(key))
    return f"{name} is {first!s:.100} in one and {second!s:.100} in the other"


def _setting(first: Row, second: Row) -> Iterator[str]:
    if first.metric != second.metric:
        yield f"{_differs('metric', first.metric.written(), second.metric.written())}; {_SAME}"
    for key in ("env", "max_steps", "action_mode"):
        one, other = (_without_usual(row.settings.get(key)) for row in (first, second))
        if one != other:
            yield f"{_differs(key, one, other)}; {_SAME}"
    usual, others_usual = (row.sources.get(USUAL, {}) for row in (first, second))
    if usual != others_usual:
        yield f"the usual opponents differ, in {differing_files(usual, others_usual)}; {_SAME}"
    ours, theirs = _software(first), _software(second)
    for package in sorted((ours.keys() & theirs.keys()) - {"torch", "environment"}):
        if ours[package] != theirs[package]:
            yield f"{_differs(package, ours[package], theirs[package])}; {_SAME} simulator"
    seeds = [[episode["seed"] for episode in row.episodes] for row in (first, second)]
    if all(seeds) and seeds[0] != seeds[1]:
        spans = " and ".join(f"{len(own)} episodes from seed {own[0]}" for own in seeds)
        yield f"they played different seeds, {spans}; give both the same `seed` and `episodes`"


def _without_usual(setting: Any) -> Any:
    """Of an environment's usual opponent it keeps only the action mode. That is compared by its sources."""
    return setting | {"usual": setting["usual"][-1]} if isinstance(setting, dict) and "usual" in setting else setting


def _environment(first: Row, second: Row) -> Iterator[str]:
    ours, theirs = first.sources.get("environment"), second.sources.get("environment")
    if not first.sources or not second.sources:
        if _software(first).get("environment") != _software(second).get("environment"):
            yield f"one run did not record the environment's source, which may have changed; {_AGAIN}"
    elif ours != theirs:
        yield f"the environment's source has changed, in {differing_files(ours or {}, theirs or {})}; {_AGAIN}"
    elif first.sketch and second.sketch and not same_sketch(first.sketch, second.sketch):
        yield f"the environment has changed, since it plays otherwise on the same seed and actions; {_AGAIN}"
    elif first.time_limit != second.time_limit:
        yield f"the environment's {_differs('time limit', first.time_limit, second.time_limit)}; {_AGAIN}"


def _attack(first: Row, second: Row) -> Iterator[str]:
    """Settings that feint fills in from the victim may differ, if the two were written alike."""
    ours, theirs = ({key: row.settings.get(key) for key in _ATTACK} for row in (first, second))
    if first.attack_as_written and second.attack_as_written:
        ours["attack"] = first.attack_as_written
        theirs["attack"] = second.attack_as_written
    if _has_unknown_code(first, second):
        theirs["attack"] = second.attack_as_written | {"code": first.attack_as_written["code"]}
    ours, theirs = _as_far_as_known(ours, theirs), _as_far_as_known(theirs, ours)
    if ours != theirs:
        text = _differs("", ours, theirs).removeprefix(".").removeprefix("attack.")
        if text.startswith("code"):
            text = "its code has changed"
        yield f"the attack {first.label} is not the same: {text}; {_SAME} settings, or label them apart"
    if {first.adaptive, second.adaptive} == {True, False}:
        yield f"the attacks are adaptive in only one; {_SAME}"
    if first.policies and second.policies and first.policies[1:] != second.policies[1:]:
        yield f"a substitute or a target of the same name is another policy; {_SAME}"


def _as_far_as_known(own: Any, other: Any) -> Any:
    """Without the settings that are switched off here, and that the other run's attack did not have at all."""
    if isinstance(own, list) and isinstance(other, list) and len(own) == len(other):
        return list(map(_as_far_as_known, own, other))
    if isinstance(own, dict) and isinstance(other, dict):
        known = (key for key, value in own.items() if key in other or not (value is None or value is False))
        return {key: _as_far_as_known(own[key], other.get(key)) for key in known}
    return own


def _threat(first: Row, second: Row) -> Iterator[str]:
    if first.eps_unit != "normalized" or not first.eps:
        return
    differ = "ε is in each victim's own units, and their scales differ"
    if not first.scale or not second.scale:
        if _victim_digests(first).isdisjoint(_victim_digests(second)):
            yield f"ε is in a normaliser's units, and one run did not record that scale; {_AGAIN}"
    elif len(first.scale) != len(second.scale):
        yield f"{differ}; {_ONE_SCALE}"
    elif not np.allclose(first.scale, second.scale, rtol=1e-4, atol=0):
        ratios = np.divide(first.scale, second.scale)
        yield f"{differ}, by a factor of up to {max(ratios.max(), 1 / ratios.min()):.4g}; {_ONE_SCALE}"


def _victim_digests(row: Row) -> set[str]:
    return set(filter(None, [row.settings.get("victim"), *row.policies[:1]]))
