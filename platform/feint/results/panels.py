"""Results arranged for reading: for each victim and kind of threat, attacks down and budgets across."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from feint.results.formatting import (
    access,
    attack_at_budget,
    budget,
    interval,
    joined,
    left_out,
    limits,
    number,
    victim_label,
)
from feint.results.grouping import grouped, once_each
from feint.results.records import ThreatKey
from feint.results.rows import Row, worst_of

_UNITS = {
    "pixel": "pixels on [0, 1]",
    "normalized": "the normaliser's units",
    "raw": "raw observation units",
    "tolerance": "multiples of the tolerances",
    "action": "raw action units",
    "steps": "time steps",
    "share": "shares of the time steps",
    "channel": "the channel's own units",
}


@dataclass(frozen=True)
class Panel:
    """One victim under one threat, at every ε."""

    clean: Row
    rows: list[Row]

    @property
    def first(self) -> Row:
        """For what all its rows share."""
        return self.rows[0]

    def threat_parts(self, name_substitutes: bool = True) -> list[str]:
        first = self.first
        parts = [limits(first), joined(access(first), first.substitutes if name_substitutes else "", by=" from ")]
        if first.adaptive is not None:
            parts.append("adaptive" if first.adaptive else "not adaptive")
        if first.surface != "all":
            parts.append(first.surface.replace("newest_frame", "newest frame"))
        if first.eps_unit == "pixel":
            parts.append("whole grey levels" if first.quantize else "unrounded pixels")
        if first.target:
            parts.append(self.goal)
        if first.metric.others:
            parts.append(f"aimed at {first.metric.label}")
        return parts

    @property
    def threat(self) -> str:
        return ", ".join(self.threat_parts())

    @property
    def title(self) -> str:
        return f"{victim_label(self.clean)}: {self.threat}"

    @property
    def title_at_largest_eps(self) -> str:
        return f"{self.title}, ε = {budget(self.cases[-1].first)}"

    @property
    def follows_policy(self) -> bool:
        return self.first.follows_policy

    @property
    def goal(self) -> str:
        if not self.follows_policy:
            return "aimed at the worst action"
        text = f"made to follow {self.first.target}"
        measured = [row.target_mean for row in self.rows if row.target_episodes]
        if not measured:
            return text
        mean, low, high = measured[0]
        return joined(f"{text}, whose own {self.first.metric.name} is {number(mean)}", interval(low, high))

    @property
    def unit(self) -> str:
        if self.first.scale_of:
            return f"the units of {self.first.scale_of}"
        return _UNITS.get(self.first.eps_unit, "")

    @cached_property
    def attacks(self) -> dict[str, list[Row]]:
        """For each attack's label, its rows by rising ε."""
        return grouped((row.label, row) for row in sorted(self.rows, key=lambda row: row.eps))

    @cached_property
    def cases(self) -> list["Case"]:
        """By rising ε."""
        columns = zip(*self.attacks.values(), strict=True)
        return [Case(self, {row.label: row for row in column}) for column in columns]

    @property
    def at_largest_eps(self) -> list[Row]:
        """The cells that ran there."""
        return self.cases[-1].ran

    @property
    def searched_breaking(self) -> bool:
        return any(row.searched_breaking for row in self.rows)


@dataclass(frozen=True)
class Case:
    """One victim under one threat at one ε."""

    panel: Panel
    cells: dict[str, Row]
    """By the attack's label."""

    @property
    def first(self) -> Row:
        return next(iter(self.cells.values()))

    @property
    def clean(self) -> Row:
        return self.panel.clean

    @property
    def setting(self) -> tuple[ThreatKey, float]:
        """Cases that agree on this differ only in the metric at which their attacks aim."""
        return self.first.threat_key._replace(metric=None), self.first.eps

    @property
    def title(self) -> str:
        return joined(f"{self.panel.title}, ε = {budget(self.first)}", self.panel.unit, by=" in ")

    @property
    def rows(self) -> list[Row]:
        """The clean cell first."""
        return [self.clean, *self.cells.values()]

    @property
    def ran(self) -> list[Row]:
        return [row for row in self.cells.values() if row.ok]

    @property
    def has_failures(self) -> bool:
        return any(row.status == "failed" for row in self.cells.values())

    @cached_property
    def worst(self) -> Row | None:
        """The worst case, which may be the clean cell. There is none if no attack ran, or if their goal is no harm."""
        if not self.ran or self.panel.follows_policy:
            return None
        return worst_of([*self.ran, self.clean] if self.clean.ok else self.ran)

    def did_most_harm(self, row: Row) -> bool:
        return row is self.worst and row.drop > 0


def victims_of(rows: Sequence[Row]) -> list[tuple[Row, list[Panel]]]:
    """The clean row of each victim and defence, with its panels."""
    threats = grouped((row.threat_key, row) for row in rows if not row.is_clean)
    by_victim = grouped((attacked[0].defended_victim, attacked) for attacked in threats.values())
    return [
        (clean, [Panel(clean, attacked) for attacked in by_victim.get(clean.defended_victim, ())])
        for clean in rows
        if clean.is_clean
    ]


def panels_of(rows: Sequence[Row]) -> list[Panel]:
    return [panel for _, panels in victims_of(rows) for panel in panels]


def by_metric(rows: Sequence[Row]) -> list[list[Row]]:
    """Those of the run's own metric come first."""
    return list(grouped((row.metric, row) for row in rows).values())


def cases_of(panels: Sequence[Panel]) -> list[Case]:
    """Those whose attacks seek harm."""
    return [case for panel in panels if not panel.follows_policy for case in panel.cases]


def never_together(rows: Sequence[Row]) -> dict[str, str]:
    """For each victim that faced several channels, and no threat that has them all: a sentence that says so."""
    found = {}
    for clean, panels in victims_of(by_metric(rows)[0]):
        played = [case.first.channels for case in cases_of(panels) if case.ran and case.first.eps > 0]
        channels = list(dict.fromkeys(channel for own in played for channel in own))
        if channels and not any(set(own) == set(channels) for own in played):
            listed, each = f"{', '.join(channels[:-1])} and {channels[-1]}", "all " * (len(channels) > 2)
            found[victim_label(clean)] = (
                f"the threats on {listed} were never {each}played together, and may do more harm at once; to see that, "
                "list them under `together`"
            )
    return found


def remarks(rows: Sequence[Row]) -> list[str]:
    """Every failure, reason and warning among these rows, once, after the cells that it concerns."""
    texts = ((text, attack_at_budget(row)) for row in rows for text in _remarks_on(row) if text)
    return once_each(texts, len(rows), "every cell")


def _remarks_on(row: Row) -> Iterator[str]:
    yield row.warning if row.ok else f"{row.status.replace('_', ' ')}: {row.reason}"
    if row.simulator:
        yield "it had copies of the simulator, which few attackers do"
    if row.ok and len(row.episodes) < row.settings.get("episodes", 0):
        yield f"it is costly, so it played only the first {len(row.episodes)} episodes"
    if row.left_out:
        yield f"could not run: {left_out(row.left_out)}"
    if row.no_simulator_episodes:
        mean, *bounds = row.no_simulator
        yield f"without the simulator, {row.in_words(row.no_simulator_chosen)} left {number(mean)} {interval(*bounds)}"
