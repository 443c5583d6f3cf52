"""`zoo:source/name`: a policy that its authors released, fetched from their repository. `zoo.yaml` lists them."""

import os
from functools import cache
from pathlib import Path

from feint.base.errors import InputError, brief, unknown
from feint.base.settings import ZOO, Settings
from feint.base.yaml_text import read_yaml

CLONES, ADDRESS = "FEINT_ZOO_CLONES", "FEINT_ZOO_ADDRESS"
_GITHUB = "https://raw.githubusercontent.com"


class Entry(Settings):
    repository: str
    commit: str
    licence: str
    method: str
    eps: float
    """The usual L∞ budget, in its normaliser's units."""
    path: str
    sha256: str
    published: tuple[float, float] | None = None
    """The clean return, and that under the authors' strongest attack."""

    @property
    def source(self) -> str:
        return f"the README of {self.repository}"


@cache
def entries() -> dict[str, Entry]:
    found = {}
    for source, shared in read_yaml(Path(__file__).with_name("zoo.yaml")).items():
        for name, own in shared.pop("policies").items():
            found[f"{ZOO}{source}/{name}"] = Entry.parse(shared | own)
    return found


def claims(source: object) -> bool:
    return isinstance(source, str) and source.startswith(ZOO)


def entry_of(source: str) -> Entry:
    if source not in entries():
        raise unknown("policy of the zoo", source, entries())
    return entries()[source]


def download(source: str) -> str:
    """Its file in a local clone, or else in the cache. Either has the checksum that the zoo lists."""
    import pooch

    entry = entry_of(source)
    if clones := os.environ.get(CLONES):
        file = Path(clones).expanduser() / entry.repository.partition("/")[2] / entry.path
        if file.is_file() and pooch.file_hash(str(file)) != entry.sha256:
            raise InputError(f"{file} is not the released file; check out commit {entry.commit[:7]}")
        if file.is_file():
            return str(file)
    address = f"{os.environ.get(ADDRESS, _GITHUB).rstrip('/')}/{entry.repository}/{entry.commit}/{entry.path}"
    pooch.get_logger().setLevel("WARNING")
    try:
        return pooch.retrieve(address, entry.sha256, f"{entry.sha256}.model", pooch.os_cache("feint") / "zoo")
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot be downloaded ({brief(error)}); without a connection, clone {entry.repository} into a folder "
            f"and name that folder in {CLONES}"
        ) from error
