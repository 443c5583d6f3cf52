"""The report as files for a paper."""

import re
from collections.abc import Callable, Iterator, Sequence

from feint.base.errors import unknown
from feint.results.render.blocks import Chart, Section
from feint.results.render.exports import latex, markdown, pdf
from feint.results.render.exports.names import named
from feint.results.render.style import saved

Files = Iterator[tuple[str, bytes]]


def _svg(title: str, sections: Sequence[Section]) -> Files:
    for section in sections:
        for name, block in named(section):
            if isinstance(block, Chart):
                yield f"{name}.svg", saved(block.draw())


FORMATS: dict[str, list[Callable[[str, Sequence[Section]], Files]]] = {
    "latex": [latex.files],
    "markdown": [markdown.files, _svg],
    "pdf": [pdf.files],
    "svg": [_svg],
}
_SPELLINGS = {"tex": "latex", "md": "markdown"}


def writers(written: str) -> list[Callable[[str, Sequence[Section]], Files]]:
    """For a list such as `latex,svg`."""
    names = [_SPELLINGS.get(name, name) for name in re.split(r"[,\s]+", written.strip().lower())]
    for name in names:
        if name not in FORMATS:
            raise unknown("format", name, FORMATS)
    return list(dict.fromkeys(writer for name in names for writer in FORMATS[name]))
