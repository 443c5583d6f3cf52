"""A cell's outcome as plain data. A run keeps these in `cells.json`, and every table is made from them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from feint.base.digests import digest
from feint.metrics import RETURN, Metric
from feint.metrics.choice import metric_of
from feint.results.migration import migrated
from feint.suite.drivers.cell import Measurements, Outcome
from feint.suite.drivers.counterexamples import Sighting, Source
from feint.suite.drivers.evaluator import Episodes, simulated_steps
from feint.suite.drivers.fit import steps_of
from feint.suite.grid.cells import Cell
from feint.suite.grid.subjects import Subject
from feint.suite.schema.published import Published
from feint.suite.schema.threats import WORST
from feint.suite.steps.base import PolicyRef
from feint.suite.steps.encore import Encore
from feint.threat import Threat
from feint.usercode.live import is_live
from feint.usercode.named import stated
from feint.usercode.scripts import is_script
from feint.victims import zoo

_STORED_AS = {
    "run_warnings": "doubts",
    "preview": "glimpse",
    "fits": "training",
    "attack_as_written": "written",
    "time_limit": "limit",
}
"""The fields that have another name in `cells.json`."""
_JUDGED = ("seed", "return", "metric", "other_metrics", "won", "fell", "length", "ended", "trajectory", "game", "dealt")
"""What is kept of an episode that is no cell's own."""

USUAL = "usual opponent"


class CandidateRecord(NamedTuple):
    """One that `auto` tried. A mean is None for seeds that it did not play."""

    label: str
    simulator: bool
    work: int
    """Steps simulated to fit and to play it, without the fits that an earlier candidate shares."""
    selection_episodes: int
    selection_mean: float | None
    test_mean: float | None
    episodes: Sequence[dict[str, Any]] = ()
    """On test seeds, and then on selection seeds."""
    late_gain: float = 0
    words: str = ""
    progress: Sequence[Sequence[float]] = ()
    """Of a search: the steps that all the searches had spent when it set each of its records, and that mean."""


class Counterexample(NamedTuple):
    """One of the worst episodes that a cell's steps played."""

    attack: str
    source: Source
    value: float
    """By the run's metric."""
    episode: dict[str, Any]

    @property
    def seed(self) -> int:
        return self.episode["seed"]

    @property
    def is_shrunk(self) -> bool:
        return self.episode.get("shrunk", False)

    @property
    def in_words(self) -> str:
        """What was delivered, in its own units, where that is known."""
        return self.episode.get("in_words", "")


class PublishedFigure(NamedTuple):
    value: float
    source: str


class ThreatKey(NamedTuple):
    """Cells that agree on this differ only in attack and ε."""

    victim: str
    defense: str
    access: str
    norm: str
    surface: str
    quantize: bool | None
    substitutes: str
    target: str
    eps_unit: str
    scale_of: str
    threat: str
    channel: str
    change: str
    stated_sensors: str
    metric: Metric | None


@dataclass(kw_only=True, eq=False)
class CellRecord(Measurements):
    """A field with a default may be absent from a stored run. One that is a column is described in docs/results.md."""

    cell: str
    env: str
    victim: str
    source: str = ""
    """The end of the victim's path, if it was loaded from one."""
    group: str = ""
    defense: str
    adaptive: bool | None = None
    access: str
    attack: str
    norm: str
    eps: float
    eps_unit: str
    scale: Sequence[float] | None = None
    """The raw length of one unit of ε, for each number of the observation."""
    scale_of: str = ""
    surface: str
    quantize: bool | None
    threat: str = ""
    """Its name, if it has one."""
    channel: str = ""
    change: str = ""
    sensors: dict[str, dict[str, Any]] = field(default_factory=dict)
    """As the threat states them."""
    limits: dict[str, Any] = field(default_factory=dict)
    """The same for a channel whose settings are its limits."""
    limits_in_words: str = ""
    stated_elements: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of such a channel, at ε = 1. An error is written as a sensor is, and any other has its `limits` in words."""
    channels: list[str] = field(default_factory=list)
    """Of its parts."""
    metric: Metric = RETURN
    action_mode: str
    label: str
    substitutes: str
    target: str = ""
    chosen: str
    fitted: str = ""
    run_warnings: list[str] = field(default_factory=list)
    """Those that arose while it ran. A report adds what it finds in the figures."""
    published: dict[str, PublishedFigure] = field(default_factory=dict)
    """By the column or the detector that the figure is of."""
    settings: dict[str, Any]
    attack_as_written: dict[str, Any] = field(default_factory=dict)
    scored_attack: dict[str, Any]
    """The identity of the attack that played its episodes. It is empty for one that another cell or a fit found."""
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    sketch: Sequence[Any] = ()
    """How the user's own environment played on fixed seeds and actions."""
    time_limit: int | None = None
    selection: dict[str, float]
    candidates: list[CandidateRecord] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """For `auto`: why each of its other candidates could not run."""
    late_gain: float = 0
    """What the last part of its attack's work gained."""
    counterexamples: list[Counterexample] = field(default_factory=list)
    """One that was shrunk, and then the worst first."""
    no_simulator_chosen: str = ""
    no_simulator_episodes: Episodes = field(default_factory=list)
    """For `auto`, if the attack that it chose had the simulator: those of the worst attack that had none."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        stored = migrated(stored)
        keys = {part.name: _STORED_AS.get(part.name, part.name) for part in fields(cls)}
        record = cls(**{name: stored[key] for name, key in keys.items() if key in stored})
        record.published = {name: PublishedFigure(*figure) for name, figure in record.published.items()}
        record.candidates = [CandidateRecord(*candidate) for candidate in record.candidates]
        record.counterexamples = [Counterexample(*found) for found in record.counterexamples]
        record.metric = metric_of(record.metric).among(map(metric_of, stored.get("other_metrics", ())))
        return record

    def to_json(self) -> dict[str, Any]:
        stored = {_STORED_AS.get(part.name, part.name): getattr(self, part.name) for part in fields(CellRecord)}
        return stored | {"metric": self.metric.written()} | self.metric.identity()

    def columns(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def in_words(self, label: str) -> str:
        """Of one of `auto`'s candidates: what it does, and then its name. Any other label is left as it is."""
        words = next((each.words for each in self.candidates if each.label == label), "")
        return f"{words} ({label.partition('(')[0]})" if words else label

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def is_a_game(self) -> bool:
        return "opponents" in self.settings.get("env", ())

    @property
    def is_clean(self) -> bool:
        return self.attack == "none"

    @property
    def follows_policy(self) -> bool:
        """Whether the attack's goal is another policy's behaviour, and not harm."""
        return self.target not in ("", WORST)

    @property
    def defended_victim(self) -> tuple[str, str, Metric]:
        """Each has one clean cell."""
        return self.victim, self.defense, self.metric

    @property
    def elements(self) -> dict[str, dict[str, Any]]:
        return self.sensors or self.stated_elements

    @property
    def all_sensors(self) -> dict[str, dict[str, Any]]:
        """Its own, or the errors among its parts."""
        return {name: element for name, element in self.elements.items() if "limits" not in element}

    @property
    def stated_sensors(self) -> str:
        limits = self.sensors or self.limits
        return json.dumps(limits, sort_keys=True, ensure_ascii=False) if limits else ""

    @property
    def threat_key(self) -> ThreatKey:
        return ThreatKey(*(getattr(self, name) for name in ThreatKey._fields))


def record_of(outcome: Outcome, published: Sequence[Published] = (), group: str | None = None) -> CellRecord:
    cell = outcome.cell
    threat = cell.threat
    victim = cell.victim
    cell_id = _cell_id(outcome)
    reactive = outcome.without_simulator if outcome.status == "ok" else None
    return CellRecord(
        **{part.name: getattr(outcome, part.name) for part in fields(Measurements)},
        cell=cell_id,
        env=victim.recipe.name,
        victim=victim.name,
        source=_short_source(victim),
        group=group or "",
        defense=cell.defended_by,
        adaptive=cell.defense.settings.adaptive if cell.defense and threat else None,
        access=threat.access if threat else "",
        attack=cell.attack.name,
        norm=threat.norm if threat else "",
        eps=threat.eps if threat else 0.0,
        eps_unit=cell.eps_unit,
        scale=cell.scale,
        scale_of=cell.scale_of,
        surface=str(threat.surface) if threat else "",
        quantize=threat.quantize if threat and cell.eps_unit == "pixel" else None,
        threat=cell.threat_name,
        channel=threat.channel.label if threat else "",
        change=str(threat.change or "") if threat else "",
        sensors=stated(threat, exclude_none=True).get("sensors", {}) if threat else {},
        limits=stated(threat.traits, exclude_defaults=True) if threat and threat.traits.states_limits else {},
        limits_in_words=threat.traits.limits_in_words() if threat else "",
        stated_elements=_stated_elements(threat) if threat and threat.traits.states_limits else {},
        channels=[part.channel.label for part in threat.parts] if threat else [],
        metric=cell.metric,
        action_mode=victim.action_mode,
        label=cell.attack.label,
        substitutes=", ".join(substitute.name for substitute in cell.substitutes),
        target=cell.goal,
        chosen=outcome.chosen,
        fitted=f"attacks/{cell.attack.name}-{cell_id}" if outcome.fitted else "",
        run_warnings=outcome.warnings if threat else list(victim.traits.warnings),
        published=_published(cell, published),
        settings=outcome.settings,
        attack_as_written=cell.attack.identity_as_written(),
        scored_attack=_scored_attack(outcome),
        sources=sources_of(victim),
        sketch=victim.environment.sketch if victim.environment else (),
        time_limit=victim.longest,
        selection=outcome.selection,
        candidates=list(_candidates(outcome)),
        left_out=outcome.left_out,
        late_gain=outcome.scored.late_gain if outcome.scored else 0,
        counterexamples=[counterexample_of(sighting) for sighting in outcome.counterexamples],
        no_simulator_chosen=reactive.label if reactive else "",
        no_simulator_episodes=reactive.test if reactive and outcome.simulator else [],
    )


def _short_source(victim: Subject) -> str:
    """With its folder, since many a file is called `policy.onnx`."""
    source = getattr(victim.origin, "source", "")
    if not isinstance(source, str) or is_live(source):
        return ""
    return "/".join(Path(source).parts[-2:]) if Path(source).is_absolute() else str(source)


def _stated_elements(threat: Threat) -> dict[str, dict[str, Any]]:
    at_one = threat.model_copy(update={"eps": 1.0})
    return {name: _stated_element(at_one.only([name]).parts[0]) for name in threat.elements or [threat.channel.name]}


def _stated_element(part: Threat) -> dict[str, Any]:
    """Of a part that has one at most."""
    traits = part.traits
    if traits.states_limits:
        return {"limits": traits.limits_in_words() + f", times {part.eps:g}" * (part.eps != 1)}
    if not traits.has_tolerances:
        most = f"{100 * part.eps:g}%" if traits.is_rationed(False) else f"{part.eps:g} step{'s' * (part.eps != 1)}"
        return {"tolerance": part.eps, "limits": f"{traits.words(part.channel.name, '', '')}, up to {most}"}
    sensor: dict[str, Any] = next(iter(stated(part, exclude_none=True).get("sensors", {}).values()), {})
    return sensor | {"tolerance": sensor.get("tolerance", 1) * part.eps}


def _scored_attack(outcome: Outcome) -> dict[str, Any]:
    step = outcome.scored and outcome.scored.prepared.step
    is_own = step and not (isinstance(step, Encore) or step.without) and step.threat in (None, outcome.cell.threat)
    return step.attack.identity() if step and is_own else {}


def _candidates(outcome: Outcome) -> Iterator[CandidateRecord]:
    counted: set[str] = set()
    for candidate in outcome.candidates:
        fits = candidate.prepared.fits
        work = sum(steps_of(fit) for key, fit in fits.items() if key not in counted)
        counted.update(fits)
        played = candidate.test + candidate.selection
        selection_mean, test_mean = (
            outcome.cell.metric.mean(episodes) if episodes else None
            for episodes in (candidate.selection, candidate.test)
        )
        yield CandidateRecord(
            candidate.label,
            candidate.simulator,
            work + simulated_steps(played) + candidate.other_steps,
            len(candidate.selection),
            selection_mean,
            test_mean,
            list(map(_judged, played)),
            candidate.late_gain,
            candidate.words,
            candidate.progress,
        )


def counterexample_of(sighting: Sighting) -> Counterexample:
    episode = sighting.episode
    kept = {key: episode[key] for key in (*_JUDGED, "parameters", "in_words", "shrunk") if key in episode}
    return Counterexample(sighting.attack, sighting.source, sighting.step.metric.of(episode), kept)


def _judged(episode: Mapping[str, Any]) -> dict[str, Any]:
    return {key: episode[key] for key in _JUDGED if key in episode}


def _cell_id(outcome: Outcome) -> str:
    cell = outcome.cell
    names = [subject.name for subject in (cell.victim, *cell.substitutes)]
    names += filter(None, [cell.goal, cell.defense.label if cell.defense else None, cell.threat_name])
    return digest([names, outcome.settings])[:12]


def sources_of(victim: Subject) -> dict[str, dict[str, str]]:
    """For its policy and its environment, the digest of each of the user's files by name."""
    fingerprints = {
        "policy": getattr(victim.origin, "fingerprint", None),
        "environment": victim.environment and victim.environment.fingerprint,
    }
    sources = {part: found.contents() if found else {} for part, found in fingerprints.items()}
    for usual in victim.usual:
        assert isinstance(usual.origin, PolicyRef)
        sources[USUAL] = _made_of(usual.origin)
    return sources


def _made_of(ref: PolicyRef) -> dict[str, str]:
    """A script's own digest also depends on what else its process has loaded."""
    if ref.fingerprint and is_script(str(ref.source)):
        return ref.fingerprint.contents() | {"its arguments": digest([str(ref.source).rpartition(":")[2], ref.options])}
    return {"its weights": ref.digest}


def differing_files(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    return ", ".join([name for name in {**first, **second} if first.get(name) != second.get(name)][:4])


def _of_the_zoo(cell: Cell) -> Iterator[Published]:
    entry = zoo.entries().get(cell.victim.source) if zoo.claims(cell.victim.source) else None
    if entry is None or entry.published is None or not cell.victim.recipe.has_old_body:
        return
    if cell.threat in (None, Threat.parse({"norm": "linf", "eps": entry.eps})):
        values = dict(zip(("none", "auto"), entry.published, strict=True))
        yield Published(source=entry.source, victim=cell.victim.name, defense="none", values=values)


def _published(cell: Cell, columns: Sequence[Published]) -> dict[str, PublishedFigure]:
    here: dict[str, Any] = {"victim": cell.victim.name, "defense": cell.defense.name if cell.defense else "none"}
    if cell.threat:
        here |= {"access": cell.threat.access, "eps": cell.threat.eps}
    figures: dict[str, PublishedFigure] = {}
    for column in (*columns, *_of_the_zoo(cell)):
        value = column.values.get(cell.attack.label, column.values.get(cell.attack.name))
        if value is not None and all(getattr(column, key) in (None, own) for key, own in here.items()):
            figures.setdefault(column.metric, PublishedFigure(value, column.source))
    return figures
