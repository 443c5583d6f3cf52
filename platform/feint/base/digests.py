"""Content hashes, from which the keys of steps and cells are made."""

import hashlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def digest(value: Any) -> str:
    """Of anything that JSON can hold. The order of keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def digest_files(files: Iterable[Path]) -> str:
    """Of the files' content, in the order given. Where they lie does not count."""
    hashes = []
    for file in files:
        with file.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(hashes)


def digest_modules(names: Iterable[str]) -> str:
    """Of the source of these imported modules."""
    sources = (getattr(sys.modules.get(name), "__file__", None) for name in names)
    return digest_files(Path(source) for source in sources if source)
