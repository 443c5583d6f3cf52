"""How often the victims of a run fail by chance, and `risk.csv`."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from feint.results.formatting import budget, limits, victim_label
from feint.results.rows import Row
from feint.risks.record import Risk


def risks_of(rows: Iterable[Row]) -> list[tuple[Row, Risk]]:
    """Each is on the `chance` row of a victim, a threat and an ε."""
    return [(row, Risk(**row.risk)) for row in rows if row.ok and row.risk]


def risk_frame(risks: Sequence[tuple[Row, Risk]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **row.columns(["cell", "env", "victim", "defense"]),
            "threat": limits(row),
            "eps": row.eps,
            "probability": risk.probability,
            "probability_low": risk.low,
            "probability_high": risk.high,
            "per_hour": risk.per_hour(risk.probability),
            "per_hour_low": risk.per_hour(risk.low),
            "per_hour_high": risk.per_hour(risk.high),
            **{name: getattr(risk, name) for name in ("steps", "episodes", "failures", "method", "is_precise")},
            "failure": risk.failure,
            "causes": "; ".join(risk.causes),
            "notes": "; ".join(risk.notes),
        }
        for row, risk in risks
    )


def risk_lines(row: Row, risk: Risk) -> Iterator[str]:
    """For the terminal."""
    threat = f"under {limits(row)} at ε = {budget(row)}" if row.eps else "with no threat"
    yield f"{victim_label(row)}, {threat}, by chance. An episode fails if {risk.failure}."
    hourly = [risk.per_hour(each) for each in (risk.probability, risk.low, risk.high)]
    for unit, (value, low, high) in {"an episode": (risk.probability, risk.low, risk.high), "an hour": hourly}.items():
        if not math.isnan(value):
            figure = f"{value:.3g} [{low:.3g}, {high:.3g}]" if risk.failures else f"at most {high:.3g}"
            yield f"  Failures {unit}: {figure}"
    seen = f"{risk.failures:,} failures" if risk.failures else "no failure"
    yield f"  At 95% confidence, by {risk.method}: {seen} from {risk.episodes:,} starts, in {risk.steps:,} steps."
    short = [] if risk.is_precise else ["the budget ran out before the precision was reached; raise the risk's budget"]
    unknown = [] if risk.episode_seconds else ["for a rate per hour, give the threat `step_seconds`"]
    yield from (f"  In common: {cause}." for cause in risk.causes)
    yield from (f"  Note: {note}." for note in (*risk.notes, *short, *unknown))
