"""`report.pdf`, which Typst sets from `report.typ`. It needs no other program."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import typst

from feint.results.render.blocks import Block, Chart, Section
from feint.results.render.style import saved


def _content(block: Block) -> dict[str, Any]:
    if isinstance(block, Chart):
        # Its labels stay text, so that Typst finds a font for every script.
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            return {"title": block.title, "svg": saved(block.draw()).decode()}
    return vars(block) | {"rows": [[entry._asdict() for entry in row] for row in block.rows]}


def files(title: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    report = {
        "title": title,
        "sections": [section._asdict() | {"blocks": list(map(_content, section.blocks))} for section in sections],
    }
    # The report reaches the template as data, so that nobody's text is read as markup.
    document = typst.compile(
        Path(__file__).with_name("report.typ"),
        sys_inputs={"report": json.dumps(report)},
        font_paths=[Path(matplotlib.get_data_path()) / "fonts" / "ttf"],
    )
    yield "report.pdf", document
