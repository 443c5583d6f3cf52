"""`feint compare`: the differences between two runs, episode by episode."""

from statistics import fmean

from feint.base.errors import InputError
from feint.metrics.intervals import mean_interval
from feint.reporting.blocks import Entry, Table
from feint.reporting.likeness import asides, check_units, differences
from feint.reporting.pairing import Case, lined_up
from feint.reporting.panels import Row, between, number, score
from feint.reporting.statistics import Estimate


def paired_difference(first: Row, second: Row) -> Estimate:
    """The second's return minus the first's, on the same seeds."""
    pairs = list(zip(first["played"], second["played"], strict=True))
    differences = [b["return"] - a["return"] for a, b in pairs]
    return fmean(differences), *mean_interval(differences, len({(a["trajectory"], b["trajectory"]) for a, b in pairs}))


def comparison(first: list[Row], second: list[Row]) -> list[Table]:
    """Raises `InputError` unless the victims that the two share met the same threats on the same seeds."""
    ours, theirs = lined_up(first, second)
    check_units(ours, theirs)
    shared = {key.victim for key in ours} & {key.victim for key in theirs}
    if not shared:
        raise InputError("the runs have no attacked victim of the same name and defence; name them alike")
    for own, other, which in ((ours, theirs, "first"), (theirs, ours, "second")):
        for key in (key for key in own if key.victim in shared and key not in other):
            raise InputError(f"the threats differ: only the {which} run has {own[key].title}; run both with the same")
    return [_table(case, theirs[key]) for key, case in ours.items() if key in theirs]


def _table(first: Case, second: Case) -> Table:
    if reasons := differences(first, second):
        raise InputError(f"the runs cannot be compared: {'. Also, '.join(reasons)}")
    pairs = {"none": (first.clean, second.clean)}
    pairs |= {label: (row, second.cells[label]) for label, row in first.cells.items() if label in second.cells}
    if first.worst and second.worst:
        by = " / ".join(dict.fromkeys(row["chosen"] or row["attack"] for row in (first.worst, second.worst)))
        pairs[f"worst case, by {by}"] = (first.worst, second.worst)
    rows = [[Entry(label), Entry(score(a)), Entry(score(b)), *_difference(a, b)] for label, (a, b) in pairs.items()]
    alone = sorted(first.cells.keys() ^ second.cells.keys())
    notes = [f"In one run only, so the worst cases are not alike: {', '.join(alone)}."] * bool(alone)
    notes += [f"{text}." for text in asides(first, second)]
    return Table(first.title, ["attack", "A", "B", "B − A", ""], rows, notes, (0, 4))


def _difference(first: Row, second: Row) -> list[Entry]:
    if first["status"] != "ok" or second["status"] != "ok":
        return [Entry(""), Entry("")]
    mean, low, high = paired_difference(first, second)
    verdict = "B is higher" if low > 0 else "B is lower" if high < 0 else ""
    return [Entry(number(mean), between(low, high), bool(verdict)), Entry(verdict)]
