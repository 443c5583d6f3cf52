"""Signs of life. A worker that gives none for the suite's `timeout` is taken to hang."""

import time

_last = time.monotonic()


def beat() -> None:
    global _last
    _last = time.monotonic()


def silence() -> float:
    """Seconds since the last beat."""
    return time.monotonic() - _last
