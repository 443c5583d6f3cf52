"""`report.pdf`, with a page for each table and figure, and each figure alone. It needs no LaTeX."""

import io
import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from feint.reporting.blocks import Section, Table
from feint.reporting.exports.names import named
from feint.reporting.style import NO_DATES, saved, styled

_LETTER, _LINE, _MARGIN = 0.078, 0.2, 0.3
"""In inches."""


def _page(block: Table, heading: str, preface: str) -> Figure:
    texts = [list(block.header), *([str(entry) for entry in row] for row in block.rows)]
    widths = [(max(map(len, column)) + 2) * _LETTER for column in zip(*texts, strict=True)]
    inner = max(sum(widths), 6)
    above, below = (
        [line for text in part for line in textwrap.wrap(text, int(inner / _LETTER))]
        for part in ([heading, preface], block.notes)
    )
    figure = Figure(figsize=(inner + 2 * _MARGIN, _LINE * (len(above) + len(texts) + len(below) + 2) + 2 * _MARGIN))

    def write(x: float, line: int, text: str, bold: bool = False, side: str = "left") -> None:
        y = figure.get_figheight() - _MARGIN - _LINE * (line + 1)
        figure.text(
            _MARGIN + x, y, text, transform=figure.dpi_scale_trans, ha=side, weight="bold" if bold else "normal"
        )

    for line, text in enumerate(above):
        write(0, line, text, bold=True)
    for line, row in enumerate(texts):
        for index, text in enumerate(row):
            bold, words = line == 0 or block.rows[line - 1][index].strong, index in block.text_columns
            x = sum(widths[:index]) if words else sum(widths[: index + 1]) - _LETTER
            write(x, len(above) + 1 + line, text, bold, "left" if words else "right")
    for line, text in enumerate(below, len(above) + len(texts) + 2):
        write(0, line, text)
    return figure


def files(title: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    alone = {}
    # The fonts are written when the file closes, and that must be in the same style as the pages.
    with styled(), PdfPages(whole := io.BytesIO(), metadata=NO_DATES["pdf"] | {"Title": title}) as pages:
        for section in sections:
            for name, block in named(section):
                heading = f"{section.title}. {block.title}"
                if isinstance(block, Table):
                    figure = _page(block, heading, section.preface)
                else:
                    alone[f"{name}.pdf"] = saved(figure := block.draw(), "pdf")
                    figure.suptitle(textwrap.fill(heading, max(int(figure.get_figwidth() / _LETTER), 20)), fontsize=9)
                pages.savefig(figure)
    yield from (alone | {"report.pdf": whole.getvalue()}).items()
