"""Where a run's progress is shown: a bar on a terminal or in a notebook, and a line now and then in a log."""

import html
import time
import warnings
from typing import Protocol

import rich.progress
from rich.console import Console

_LOG_EVERY_SECONDS = 30


class Display(Protocol):
    def show(self, share: float, text: str) -> None: ...

    def close(self) -> None: ...


def display_on(console: Console, redraws: bool = True) -> Display:
    """Without `redraws` a terminal gets lines, which do not write over a debugger's prompt."""
    if console.is_jupyter and not console.quiet:
        return _NotebookBar()
    return _TerminalBar(console) if console.is_terminal and redraws else _LogLines(console)


class _TerminalBar:
    def __init__(self, console: Console) -> None:
        columns = (rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}", markup=False))
        self._bar = rich.progress.Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task("starting", total=1)
        self._bar.start()

    def show(self, share: float, text: str) -> None:
        self._bar.update(self._task, completed=share, description=text)

    def close(self) -> None:
        self._bar.stop()


class _NotebookBar:
    """One output that is replaced in place. Rich's own bar would need ipywidgets."""

    def __init__(self) -> None:
        from IPython.display import display

        # Some libraries import tqdm, which then asks for ipywidgets for a bar that nothing shows.
        warnings.filterwarnings("ignore", message="IProgress not found")
        self._output = display({"text/plain": ""}, raw=True, display_id=True)
        self.show(0, "starting")

    def show(self, share: float, text: str) -> None:
        bar = f'<progress value="{share:.3f}"></progress> {html.escape(text)}'
        self._output.update({"text/plain": text, "text/html": bar}, raw=True)

    def close(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)


class _LogLines:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._logged = time.monotonic()

    def show(self, share: float, text: str) -> None:
        if time.monotonic() - self._logged >= _LOG_EVERY_SECONDS:
            self._logged = time.monotonic()
            self._console.print(text, markup=False, soft_wrap=True)

    def close(self) -> None:
        pass
