"""Where a run's progress is shown: a bar on a terminal or in a notebook, and a line now and then in a log."""

import html
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

import rich.progress
from rich.console import Console

_LOG_EVERY_SECONDS = 30
Display: TypeAlias = Callable[[float, str], None]
"""Shows the share that is done, and a text."""


def display_on(console: Console, redraws: bool = True) -> AbstractContextManager[Display]:
    """Without `redraws` a terminal gets lines, which do not write over a debugger's prompt."""
    if console.is_jupyter and not console.quiet:
        return _notebook_bar()
    return _terminal_bar(console) if console.is_terminal and redraws else _log_lines(console)


@contextmanager
def _terminal_bar(console: Console) -> Iterator[Display]:
    columns = (rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}", markup=False))
    with rich.progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda share, text: bar.update(task, completed=share, description=text)


@contextmanager
def _notebook_bar() -> Iterator[Display]:
    """One output that is replaced in place. Rich's own bar would need ipywidgets."""
    from IPython.display import display

    def show(share: float, text: str) -> None:
        bar = f'<progress value="{share:.3f}"></progress> {html.escape(text)}'
        output.update({"text/plain": text, "text/html": bar}, raw=True)

    # Some libraries import tqdm, which then asks for ipywidgets for a bar that nothing shows.
    warnings.filterwarnings("ignore", message="IProgress not found")
    output = display({"text/plain": ""}, raw=True, display_id=True)
    show(0, "starting")
    yield show
    output.update({"text/plain": ""}, raw=True)


@contextmanager
def _log_lines(console: Console) -> Iterator[Display]:
    logged = time.monotonic()

    def show(share: float, text: str) -> None:
        nonlocal logged
        if time.monotonic() - logged >= _LOG_EVERY_SECONDS:
            logged = time.monotonic()
            console.print(text, markup=False, soft_wrap=True)

    yield show
