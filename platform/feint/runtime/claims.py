"""Lets one process at a time publish a step, also on S3, where pyarrow has no lock and no conditional write.

A process leaves a claim, and goes ahead only if it then sees no other. Of two that claim at once, the one that looks
last sees both, so they cannot both go ahead.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import fs

from feint.base import heartbeat
from feint.base.temporary import is_abandoned, temporary_name

PATIENCE_SECONDS = 60
"""A claim is held for one small write. One that stays this long is taken for that of a node that was lost."""
_RETRY_SECONDS = 0.05


@contextmanager
def claimed(files: fs.FileSystem, folder: str, key: str) -> Iterator[None]:
    prefix = f".claim-{key}-"
    own = temporary_name(prefix)

    def withdraw() -> None:
        with suppress(OSError):
            files.delete_file(f"{folder}/{own}")

    if not isinstance(files, fs.S3FileSystem):
        files.create_dir(folder)
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while True:
            files.open_output_stream(f"{folder}/{own}").close()
            rivals = _claims(files, folder, prefix) - {own}
            if not rivals or time.monotonic() > deadline:
                break
            # All but the first by name step back, or they would wait for each other.
            if min(rivals) < own:
                withdraw()
            heartbeat.beat()
            time.sleep(_RETRY_SECONDS)
        yield
    finally:
        withdraw()


def _claims(files: fs.FileSystem, folder: str, prefix: str) -> set[str]:
    names = (file.base_name for file in files.get_file_info(fs.FileSelector(folder)))
    return {name for name in names if name.startswith(prefix) and not is_abandoned(name)}
