"""The report as files for a paper."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from feint.base.errors import unknown
from feint.results.render.blocks import Chart, Section
from feint.results.render.exports import latex, markdown, pdf
from feint.results.render.style import saved

Writer = Callable[[str, Sequence[Section]], Iterator[tuple[str, bytes]]]
"""From a report's title and sections to files, by name."""


def _figures(kind: str, title: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    for section in sections:
        for name, block in section.named():
            if isinstance(block, Chart):
                yield f"{name}.{kind}", saved(block.draw(), kind)


_SVG = partial(_figures, "svg")
FORMATS: dict[str, list[Writer]] = {
    "latex": [latex.files],
    "markdown": [markdown.files, _SVG],
    "pdf": [pdf.files, partial(_figures, "pdf")],
    "svg": [_SVG],
}
_SPELLINGS = {"tex": "latex", "md": "markdown"}


def writers(written: str) -> list[Writer]:
    """For a list such as `latex,svg`."""
    names = [_SPELLINGS.get(name, name) for name in re.split(r"[,\s]+", written.strip().lower())]
    for name in names:
        if name not in FORMATS:
            raise unknown("format", name, FORMATS)
    return list(dict.fromkeys(writer for name in names for writer in FORMATS[name]))
