"""The report of a run or a sweep, for a notebook to show."""

import html
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from feint.base.errors import InputError
from feint.results.sweep_folder import folder_at

_FRAME_STYLE = "width: 100%; height: 640px; resize: vertical; border: 1px solid #d0d7de; box-sizing: border-box"


@dataclass(frozen=True, repr=False)
class InlineReport:
    path: Path
    page: str

    def _repr_html_(self) -> str:
        """In a frame, so that the page and the notebook do not style each other. The sandbox runs no script."""
        # Without a base, a link to a section would load the notebook itself into the frame.
        page = self.page.replace("<head>", '<head>\n<base href="about:srcdoc">', 1)
        return f'<iframe title="feint report" sandbox style="{_FRAME_STYLE}" srcdoc="{html.escape(page)}"></iframe>'

    def __repr__(self) -> str:
        return f"<the report of {self.path}, which a notebook shows inline>"


def show(run_folder: str | PathLike[str]) -> InlineReport:
    """The report of a finished run or sweep. A notebook shows it as the value of a cell. Nothing is written."""
    if not isinstance(run_folder, str | PathLike):
        raise InputError(f"give the folder that a run wrote, such as runs/NAME, not a {type(run_folder).__name__}")
    folder = folder_at(Path(run_folder).expanduser())
    return InlineReport(folder.path, folder.page())
