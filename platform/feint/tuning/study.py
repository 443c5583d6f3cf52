"""A sweep tied to its suite: what each point of the space means, all checked before any trial."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from feint.attacks import NamedAttack
from feint.base.digests import digest
from feint.base.errors import InputError, located
from feint.base.seeds import MAX_SEED
from feint.suite.grid.cells import Cell, cells_of
from feint.suite.grid.subjects import Subjects, check_subjects
from feint.suite.schema.files import build_suite, overridden, with_includes
from feint.suite.schema.keys import PLACEMENT, PolicySource, Suite
from feint.suite.schema.resources import USUAL_GPUS
from feint.suite.steps.base import with_build
from feint.suite.steps.train import Train
from feint.tuning.files import suite_of
from feint.tuning.schema import Sweep
from feint.tuning.space import MAX_TRIALS, Dimension, Point, Range, WholeRange, shown, tidy
from feint.usercode.named import short_name, stated


class Study:
    def __init__(self, sweep: Sweep, base: Path) -> None:
        self.sweep = sweep
        written, self._base = suite_of(sweep, base)
        asked: dict[str, Any] = {"threads": sweep.resources.cpus} if sweep.resources.cpus else {}
        if sweep.resources.gpus:
            asked |= {f"resources.{kind}.gpus": sweep.resources.gpus for kind in USUAL_GPUS}
        if sweep.resources.max_wait:
            asked["resources.max_wait"] = sweep.resources.max_wait
        with located("set"):
            self._written = overridden(with_includes(written, self._base), sweep.set | asked) | {"name": sweep.name}
        self._subjects: dict[str, Subjects] = {}
        self.first: Point = {key: _ends(dimension)[0] for key, dimension in sweep.space.items()}
        self._check(self.first)
        self.dimensions = {key: self._checked(key, dimension) for key, dimension in sweep.space.items()}
        self.size = sweep.trials or math.prod(
            len(values) for values in self.dimensions.values() if isinstance(values, tuple)
        )
        if self.size > MAX_TRIALS:
            raise InputError(
                f"space: its grid has {self.size:,} points, and the limit is {MAX_TRIALS:,}; use `search: random`"
            )
        self.checks = min(map(checks_of, self.cells(self.first)))
        if sweep.asha and self.checks <= sweep.asha.grace:
            raise InputError(
                "asha: needs an attack that reports its return while it trains, more often than `grace`; "
                "raise `attacks.aat.checks`, or leave `asha` out"
            )

    def _checked(self, key: str, dimension: Dimension) -> Dimension:
        """Each value, or each end of a range, beside the first value of every other setting."""
        for value in _ends(dimension)[1:]:
            self._check(self.first | {key: value}, key)
        if not isinstance(dimension, Range):
            return dimension
        whole = float(dimension.low).is_integer() and dimension.high - dimension.low >= 1
        if whole:
            with suppress(InputError):
                self.suite(self.first | {key: dimension.low + 0.5})
                whole = False
        with located(f"space.{key}"):
            if self.sweep.search != "grid":
                return WholeRange(**dimension.model_dump()) if whole else dimension
            if not whole or dimension.log:
                raise InputError("a grid needs a list or a `step` here; give one, or `search: random`")
            return dimension.stepped(1)

    def _check(self, point: Point, *changed: str) -> None:
        with located(f"with {', '.join(f'{key}={shown(point[key])}' for key in changed or point)}"):
            self.cells(point)

    def written(self, point: Point) -> dict[str, Any]:
        """The suite as a user would write it for this point, with only the attacks that are being tuned."""
        data = overridden(self._written, point)
        named = {key.split(".")[1] for key in point if key.startswith("attacks.")}
        if named and "attacks" not in point:
            with located("attacks"):
                listed = enumerate(data["attacks"])
                data["attacks"] = [item for index, item in listed if named & {str(index), short_name(item)}]
        return data

    def suite(self, point: Point, repeat: int = 0) -> Suite:
        suite = build_suite(self.written(point), {}, self._base)
        seed = suite.seed + repeat * (suite.selection_episodes or suite.episodes)
        if seed > MAX_SEED:
            raise InputError(f"its repeats would pass the last seed, {MAX_SEED:,}; lower `seed`")
        victims = {name: _retrained(source, repeat) for name, source in suite.victims.items()}
        return suite.model_copy(update={"seed": seed} | ({"victims": victims} if self.sweep.tunes == "defense" else {}))

    def subjects(self, suite: Suite) -> Subjects:
        """Loaded once for all the trials that differ only in their attacks."""
        key = suite.model_dump_json(exclude={"attacks": True, "seed": True, "threats": {"__all__": {"eps"}}})
        if key not in self._subjects:
            self._subjects[key] = check_subjects(suite)
        return self._subjects[key]

    def cells(self, point: Point, repeat: int = 0) -> list[Cell]:
        """Those whose mean return is the trial's score."""
        suite = self.suite(point, repeat)
        attacked = [cell for cell in cells_of(suite, self.subjects(suite)) if cell.threat]
        cells = [
            replace(cell, attack=_reseeded(cell.attack, repeat)) for cell in attacked if not cell.why_not_applicable()
        ]
        if not cells:
            raise InputError(attacked[0].why_not_applicable() if attacked else "the suite has no attack; add one")
        return cells

    def sample_cells(self) -> list[Cell]:
        """Of every listed value and every end of a range, so they hold each policy that a trial can load."""
        points = [self.first | {key: value} for key, values in self.sweep.space.items() for value in _ends(values)]
        return [cell for point in points or [self.first] for cell in self.cells(point)]

    def fingerprint(self) -> str:
        """Of all that decides which trials are drawn, and what they give."""
        suite = self.suite(self.first)
        origins = [
            (subject.origin, with_build(subject.software)) for role in self.subjects(suite) for subject in role.values()
        ]
        policies = [
            (origin.key if isinstance(origin, Train) else origin.digest, software) for origin, software in origins
        ]
        attacks = [cell.attack.identity() for cell in self.cells(self.first)]
        written = (
            stated(self.sweep, exclude={"trials": True, "resources": {"max_wait"}}),
            suite.model_dump(mode="json", exclude=PLACEMENT),
        )
        return digest([*written, policies, attacks])


def checks_of(cell: Cell) -> int:
    """How often its attack reports a return while it trains."""
    return 0 if cell.loaded else getattr(cell.attack.attack, "checks", 0)


def _ends(dimension: Dimension) -> tuple[Any, ...]:
    return (tidy(dimension.low), tidy(dimension.high)) if isinstance(dimension, Range) else dimension


def _reseeded(named: NamedAttack, repeat: int) -> NamedAttack:
    """Only the attack's own seed moves, so its data and its earlier stages are shared by the repeats."""
    seed = getattr(named.attack, "seed", None)
    if named.loads or seed is None:
        return named
    return named.changed(named.attack.model_copy(update={"seed": seed + repeat}))


def _retrained(source: PolicySource, repeat: int) -> PolicySource:
    if source.train is None:
        return source
    return source.model_copy(update={"train": source.train.model_copy(update={"seed": source.train.seed + repeat})})
