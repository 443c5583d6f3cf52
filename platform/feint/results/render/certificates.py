"""The bounds of a run, beside what its attacks found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from feint.results.formatting import budget, number, percent
from feint.results.panels import Case, Panel
from feint.results.render.blocks import Entry, Table, entries
from feint.results.rows import Row
from feint.suite.drivers.certificate import is_at

_NOTES = {
    "Certified steps": "At a certified step of clean play, no perturbation in the budget changes the action.",
    "Settled steps": "A settled step is certified, or has a perturbation that changes the action.",
    "Bound on the action's shift": "The shift is the mean over clean steps of how far the action could move, in L2.",
    "Bound on the return": "No attack can have a mean return below the bound on these seeds.",
    "Least-preferred play": (
        "Least-preferred play always takes the lowest-rated action that the bounds leave possible. It is no bound: a "
        "real attack can do more or less."
    ),
}


def certificate_tables(panels: Sequence[Panel]) -> Iterator[Table]:
    """The cells of one case share their certificate."""
    certified = {}
    for case in (case for panel in panels for case in panel.cases):
        rows = [row for row in case.cells.values() if row.certificate and "reason" not in row.certificate]
        if rows:
            certified[rows[0]] = case
    if bounded := [_bounds(case, row) for row, case in certified.items() if "returns" in row.certificate]:
        header = ["Victim and threat", "ε", *_NOTES, "Worst attack's return"]
        table = Table("Bounds beside the attacks", header, bounded).without_empty_columns()
        yield replace(table, notes=[_NOTES[heading] for heading in table.header if heading in _NOTES])
    smoothed = {case.panel.title: row.certificate.get("smoothing") for row, case in certified.items()}
    if any(smoothed.values()):
        keys = {"σ": "sigma", "Budget": "budget", "Confidence": "confidence", "Mean return": "mean", "Bound": "bound"}
        lines = [entries(name, *(f"{own[key]:.4g}" for key in keys.values())) for name, own in smoothed.items() if own]
        note = (
            "This bounds the expected return of the victim with Gaussian noise added to its observations, if all the "
            "perturbations of an episode together have an L2 norm within the budget. That is not the run's threat."
        )
        yield Table("Policy smoothing", ["Victim and surface", *keys], lines, [note])


def _bounds(case: Case, row: Row) -> list[Entry]:
    found = row.bounds
    lowest = min((each.by_return.mean for each in case.ran), default=None)
    remark = "the exact worst case" if lowest is not None and is_at(lowest, found["return_bound"]) else ""
    if fault := next((each.refutation for each in case.ran if each.refutation), ""):
        remark = f"false: {fault}"
    shares = map(percent, (found["certified_share"], found["settled_share"]))
    bounds = number(found["shift_bound"]), Entry(number(found["return_bound"]), remark)
    returns = number(found["gwc_return"]), "" if lowest is None else number(lowest)
    return entries(case.panel.title, budget(row), *shares, *bounds, *returns)
