"""The two kinds of failure, and the wording that they share."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from feint.base.origins import origin_of


class InputError(ValueError):
    """Something the user gave is wrong. The message names the cause and the remedy."""


class StepError(RuntimeError):
    """A step could not give a result that deserves trust. Its cells fail with this message."""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file name or a key in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or brief(error)
        raise InputError(f"cannot write to {folder}: {cause}; mend that, or choose another --out") from None


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    known = sorted(choices)
    spellings = {choice.lower(): choice for choice in known}
    near = get_close_matches(str(name).lower(), spellings, n=1)
    remedy = f"did you mean {spellings[near[0]]!r}?" if near else f"choose from {', '.join(known)}"
    return InputError(f"unknown {kind} {name!r}; {remedy if known else 'there is none to choose'}")


def check_format(found: object, *readable: int) -> None:
    """For anything stored with a format number: a run, a store entry, a card."""
    if found not in readable:
        raise InputError(f"this feint reads format {' or '.join(map(str, readable))}, not {found!r}; upgrade feint")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Round the imports of an optional dependency."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"needs the `{extra}` extra ({error}); in feint's folder, run pip install '.[{extra}]'"
        ) from error


def brief(error: BaseException) -> str:
    """One line that says what went wrong, for an exception from anyone's code, and where if that is the user's."""
    # TorchScript puts its whole traceback before the cause.
    cause = str(error).strip().rpartition("\n")[2] if "Traceback of TorchScript" in str(error) else str(error)
    text = " ".join(cause.split())
    if isinstance(error, InputError | StepError):
        return text
    frames = traceback.extract_tb(error.__traceback__)
    # The frames start where the error was caught, so a script that called feint is not among them.
    own = [frame for frame in frames if origin_of(frame.filename) == "own"]
    shown = own[-1] if own else frames[-1] if frames and not text else None
    if not text and frames:
        text = f"`{frames[-1].line}`" if frames[-1].line else ""
    place = f" ({Path(shown.filename).name}, line {shown.lineno})" if shown else ""
    return ": ".join(filter(None, (type(error).__name__, text[:300]))) + place
