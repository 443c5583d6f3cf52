"""A leaderboard's folder: the rows that it can have, the suite behind each, and those that have been measured."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, ValidationError

from feint.attacks.auto import Auto
from feint.base.digests import digest
from feint.base.errors import InputError, located, unknown
from feint.base.settings import ZOO, Settings
from feint.base.temporary import write_whole
from feint.base.yaml_text import read_yaml
from feint.results.statistics import Estimate
from feint.suite.schema.files import find_suite, read_mapping
from feint.suite.steps.evaluate import Evaluate
from feint.victims import zoo


class Config(Settings):
    suite: str = "leaderboard"
    """The protocol: a shipped suite, or a file in the folder. Its preset `fixed` has the threats of the fixed scale."""
    rows: tuple[str, ...] = ("*",)
    """Those that make the table whole, in the order in which they are computed."""
    training_runs: dict[str, Any] = {}  # noqa: RUF012
    """Keys that replace the suite's for the training runs of methods, which then have a protocol of their own."""
    robots: dict[str, dict[str, str]] = {}  # noqa: RUF012
    """For each controller, its `env`, and a threat file for each of the `measures`."""
    measures: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """The keys of each one's suite. Those under `threats` are added to the robot's threat."""
    orderings: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = ()
    """Published claims that each of some methods is more robust than each of some others."""


class Figure(Settings):
    model_config = ConfigDict(ser_json_inf_nan="strings")

    estimate: Estimate
    by: str = ""
    eps: float = 0
    returns: tuple[float, ...] = ()
    """Of the episodes behind it, from the first test seed on."""


class Record(Settings):
    """A row that has been measured."""

    name: str
    protocol: str
    """With the `auto` that made it. Only rows that agree on this are ever ranked together."""
    env: str
    steps: int
    """Simulated by `auto`'s candidates, with their test episodes."""
    figures: dict[str, Figure]
    """`clean`, `reactive`, and `planned` if a planner did more. A robot has `breaking` or `per_hour`."""
    warning: str = ""


class Task(NamedTuple):
    protocol: str
    suite: dict[str, Any]


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (file := folder / "table.yaml").is_file():
            raise InputError(f"{folder} has no table.yaml; run this at the root of a clone of feint, or give --table")
        with located(file):
            self.config = Config.parse(read_mapping(file))
            self.tasks = dict(self._of_the_zoo()) | dict(self._of_the_robots())

    def _of_the_zoo(self) -> Iterator[tuple[str, Task]]:
        own = self.folder / self.config.suite
        suite = read_mapping(find_suite(own if own.is_file() else self.config.suite))
        try:
            scales = {"own": suite.pop("threats"), "fixed": suite.pop("presets")["fixed"]["threats"]}
        except (KeyError, TypeError):
            raise InputError("suite: needs `threats`, and others in its preset `fixed`; add them") from None
        suite |= {"victims": None, "threats": scales}
        released, runs = (
            Task(self._protocol(keys.get("name", own.stem), keys), keys)
            for keys in (suite, suite | self.config.training_runs)
        )
        for source, entry in zoo.entries().items():
            protocol, shared = runs if entry.run else released
            for scale, threats in scales.items() if entry.eps else ():
                name = source.removeprefix(ZOO)
                keys = {"victims": {name: source}, "threats": [threat | {"eps": entry.eps} for threat in threats]}
                yield f"{name}/{scale}", Task(protocol, shared | keys)

    def _of_the_robots(self) -> Iterator[tuple[str, Task]]:
        suites, victims = {}, {}
        for robot, files in self.config.robots.items():
            for measure, keys in self.config.measures.items():
                name = f"{robot}/{measure}"
                suites[name] = keys | {"threats": read_yaml(self.folder / files[measure]) | keys.get("threats", {})}
                victims[name] = {robot: {"load": ZOO + robot, "env": str(self.folder / files["env"])}}
        protocol = self._protocol("robots-2", suites)
        for name, suite in suites.items():
            yield name, Task(protocol, suite | {"name": "robots-2", "victims": victims[name]})

    @staticmethod
    def _protocol(name: str, settings: object) -> str:
        """Its last part changes with any setting, with any attack that `auto` tries, and with the loop."""
        attacks = [entry.attack.identity() for entry in Auto().entries]
        return f"{name}, auto {Auto.version}, {digest([settings, attacks, Evaluate.version])[:6]}"

    def names(self, patterns: Sequence[str]) -> list[str]:
        """A pattern may leave out the last parts of a name."""
        found = []
        for pattern in patterns or self.config.rows:
            bare = pattern.removeprefix(ZOO).rstrip("/")
            matches = [name for name in self.tasks if fnmatchcase(name, bare) or fnmatchcase(name, f"{bare}/*")]
            if not matches:
                raise unknown("row", pattern, {name.rpartition("/")[0] for name in self.tasks})
            found += matches
        return list(dict.fromkeys(found))

    def file(self, name: str, suffix: str) -> Path:
        return self.folder / "rows" / f"{name.replace('/', '.')}{suffix}"

    def add(self, record: Record) -> None:
        write_whole(self.folder, self.file(record.name, ".json"), [record.model_dump_json().encode(), b"\n"])

    def is_current(self, record: Record) -> bool:
        """Whether it was measured under today's protocol."""
        return record.protocol == self.tasks[record.name].protocol

    def records(self) -> dict[str, Record]:
        found = []
        for file in sorted(self.folder.glob("rows/*.json")):
            try:
                found.append(Record.model_validate_json(file.read_bytes()))
            except ValidationError:
                raise InputError(f"{file} is no row of a leaderboard; restore it, or delete it") from None
        return {record.name: record for record in found if record.name in self.tasks}
