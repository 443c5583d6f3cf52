"""`report.md`, in GitHub's dialect."""

import re
from collections.abc import Iterator, Sequence

from feint.results.render.blocks import Entry, Section, Table


def escaped(text: str) -> str:
    """Brackets alone make no link, and an underscore inside a word no emphasis."""
    return re.sub(r"[\\`*<>|&~$#!@]|(?<=\])[(:\[]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)


def _cell(entry: Entry) -> str:
    text = escaped(entry.text)
    return f"{f'**{text}**' if entry.strong else text} {escaped(entry.detail)}".strip()


def table(block: Table) -> str:
    rule = ["---" if index in block.text_columns else "--:" for index in range(len(block.header))]
    rows = [list(map(escaped, block.header)), rule, *(list(map(_cell, row)) for row in block.rows)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if block.notes:
        lines += ["", *(f"- {escaped(note)}" for note in block.notes)]
    return "\n".join(lines)


def files(title: str, sections: Sequence[Section]) -> Iterator[tuple[str, bytes]]:
    parts = [f"# {escaped(title)}"]
    for section in sections:
        parts += filter(None, [f"## {section.title}", *map(escaped, (section.preface, *section.lead))])
        for name, block in section.named():
            parts += [f"### {escaped(block.title)}"] * bool(block.title)
            parts.append(table(block) if isinstance(block, Table) else f"![]({name}.svg)")
        parts += [f"- {escaped(note)}" for note in section.notes]
    yield "report.md", ("\n\n".join(parts) + "\n").encode()
