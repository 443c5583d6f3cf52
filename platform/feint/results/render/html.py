"""`report.html`: one file, with no script and no outside reference."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from feint.metrics import RETURN
from feint.results.formatting import budget, interval_name, victim_label
from feint.results.render.blocks import Section, Table
from feint.results.render.style import saved
from feint.results.render.targeted import mask_pictures
from feint.results.rows import Row
from feint.results.words import policy_name


def report_html(
    manifest: dict[str, Any],
    sections: Sequence[Section],
    rows: Sequence[Row] = (),
    suite_text: str = "",
    folder: Path = Path(),
    notice: str = "",
) -> str:
    """`folder` is that of the run of the `rows`, and holds its fitted attacks."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feint.results.render", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "svg": saved}
    environment.tests["table"] = lambda block: isinstance(block, Table)
    masks = ((row, mask_pictures(folder / row.fitted)) for row in rows if row.fitted)
    return environment.get_template("report.html.jinja").render(
        sections=sections,
        notice=notice,
        policy=policy_name(rows[0]) if len({victim_label(row) for row in rows}) == 1 else "",
        metric=rows[0].metric if rows else RETURN,
        interval_name=interval_name(rows),
        seeded_by_batch={row.env: row.settings["batch"] for row in rows if row.settings.get("seeded_by") == "batch"},
        masks=[(f"{row.label} on {victim_label(row)} at ε = {budget(row)}", found) for row, found in masks if found],
        episodes=max((len(row.episodes) for row in rows), default=0),
        manifest=manifest,
        suite_text=suite_text,
    )
