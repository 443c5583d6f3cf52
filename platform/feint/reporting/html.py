"""`report.html`: one file, with no script and no outside reference."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from feint.reporting.aimed import mask_pictures
from feint.reporting.blocks import Table
from feint.reporting.panels import Row, budget, subject
from feint.reporting.sections import sections_of
from feint.reporting.style import saved


def report_html(rows: list[Row], manifest: dict[str, Any], suite_text: str, folder: Path) -> str:
    """`folder` is the run's, which holds its fitted attacks."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feint.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "svg": saved}
    environment.tests["table"] = lambda block: isinstance(block, Table)
    masks = ((row, mask_pictures(folder / row["fitted"])) for row in rows if row["fitted"])
    return environment.get_template("report.html.jinja").render(
        sections=sections_of(rows),
        masks=[(f"{row['label']} on {subject(row)} at ε = {budget(row)}", found) for row, found in masks if found],
        episodes=max(row["episodes"] for row in rows),
        manifest=manifest,
        suite_text=suite_text,
    )
