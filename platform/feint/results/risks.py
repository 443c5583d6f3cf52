"""How often the victims of a run fail by chance, and `risk.csv`."""

from collections.abc import Iterable, Sequence

import pandas as pd

from feint.results.formatting import limits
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
