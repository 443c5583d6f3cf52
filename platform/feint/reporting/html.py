"""`report.html`: one file, with no script and no outside reference."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from feint.reporting import panels
from feint.reporting.aimed import goal_curve, goals_of, mask_pictures
from feint.reporting.plots import return_curve


def report_html(results: pd.DataFrame, manifest: dict[str, Any], suite_text: str, folder: Path) -> str:
    """`folder` is the run's, which holds its fitted attacks."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feint.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        name: getattr(panels, name)
        for name in ("breaking_of", "budget", "interval", "number", "remarks", "score", "wins")
    }
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "curve": return_curve,
        "goals": goals_of,
        "goal_curve": goal_curve,
        "masks": lambda row: mask_pictures(folder / row["fitted"]) if row["fitted"] else [],
    }
    return environment.get_template("report.html.jinja").render(
        victims=panels.victims_of(results),
        statuses=results["status"].value_counts().to_dict(),
        episodes=results["episodes"].max(),
        manifest=manifest,
        suite_text=suite_text,
    )
