"""The names of exported files. No text of the user's is in them."""

import re
from collections import Counter
from collections.abc import Iterator

from feint.results.render.blocks import Block, Section


def named(section: Section) -> Iterator[tuple[str, Block]]:
    stem = re.sub(r"[^a-z]+", "-", section.title.lower().replace("ε", "eps"))
    counts = Counter[type]()
    for block in section.blocks:
        counts[type(block)] += 1
        yield f"{stem}-{counts[type(block)]}", block
