"""A file for each table, and `report.tex`, which inputs them all. They need `booktabs` and `graphicx`."""

import unicodedata
from collections.abc import Iterator, Sequence

from feint.results.render.blocks import Entry, Section, Table

_SYMBOLS = {
    **{sign: rf"\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-`'!?"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "ε": r"$\varepsilon$",
    "∞": r"$\infty$",
    "±": r"$\pm$",
    "…": r"\ldots{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_ROWS = 40


def escaped(text: str) -> str:
    """ASCII, so that any engine compiles it. A character that plain LaTeX cannot set appears as its code point."""

    def one(character: str) -> str:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        if character in _SYMBOLS or character.isascii():
            return _SYMBOLS.get(character, character)
        if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
        return f"(U+{ord(character):04X})"

    return "".join(map(one, unicodedata.normalize("NFC", text)))


def _cell(entry: Entry, is_text: bool) -> str:
    text, detail = escaped(entry.text), escaped(entry.detail)
    if not is_text:
        text, detail = text.replace("{-}", "$-$"), detail.replace("{-}", "$-$")
    if entry.strong:
        text = rf"\textbf{{{text}}}"
    return rf"{text} {{\scriptsize {detail}}}" if detail else text


def table(block: Table) -> str:
    """It shrinks to the width of the text if it must. A long one becomes several."""
    columns = "".join("l" if index in block.text_columns else "r" for index in range(len(block.header)))
    stacked = (r"\\{}".join(map(escaped, title.split(", "))) for title in block.header)
    header = " & ".join(rf"\shortstack[{side}]{{{title}}}" for side, title in zip(columns, stacked, strict=True))
    rows = [
        " & ".join(_cell(entry, at in block.text_columns) for at, entry in enumerate(row)) + r" \\"
        for row in block.rows
    ]
    lines = []
    for start in range(0, len(rows), _ROWS):
        lines += [r"\begin{table}[htbp]", r"\centering", rf"\caption{{{escaped(block.title)}}}"]
        lines += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        lines += [
            r"\toprule",
            rf"{header} \\",
            r"\midrule",
            *rows[start : start + _ROWS],
            r"\bottomrule",
            r"\end{tabular}}",
        ]
        lines += [r"\par\smallskip\footnotesize\raggedright", *map(escaped, block.notes), r"\end{table}"]
    return "\n".join(lines) + "\n"


def files(title: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\begin{document}",
        rf"\section*{{{escaped(title)}}}",
    ]
    for section in sections:
        tables = {name: block for name, block in section.named() if isinstance(block, Table)}
        if tables or section.is_first_page:
            lines += [
                rf"\subsection*{{{escaped(section.title)}}}",
                escaped(" ".join([section.preface, *section.lead, *section.notes]).strip()),
            ]
        for index, (name, block) in enumerate(tables.items(), 1):
            yield f"{name}.tex", table(block).encode()
            lines.append(rf"\input{{{name}}}")
            # LaTeX holds only so many floats that wait for a place.
            if index % 8 == 0 or index == len(tables):
                lines.append(r"\clearpage")
    yield "report.tex", "\n".join([*lines, r"\end{document}", ""]).encode()
