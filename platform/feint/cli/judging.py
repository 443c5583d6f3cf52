"""What `feint compare` and `feint gate` print."""

from pathlib import Path
from typing import Any

from rich.console import Console

from feint.base.errors import InputError
from feint.commands.gate import gate
from feint.results.folder import RunFolder
from feint.results.render.console_tables import print_table
from feint.results.verdicts.comparison import comparison
from feint.results.verdicts.gate import warnings_of


def print_comparison(a: Path, b: Path) -> None:
    for path in (a, b):
        if fate := RunFolder(path).unfinished():
            raise InputError(f"the last run in {path} has not finished: it {fate}; run it again")
    first = RunFolder(a).rows()
    tables = comparison(first, RunFolder(b).rows())
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(f"A is {a}, and B is {b}.", soft_wrap=True)
    for table in tables:
        print_table(table, console)
    metrics = " or the ".join(dict.fromkeys(row.metric.label for row in first))
    console.print(f"\nMeans of the {metrics}, and their difference [95% bootstrap interval over paired seeds].")


def passes(run: Path, **flags: Any) -> bool:
    verdict = gate(run, **flags)
    *checks, last = str(verdict).splitlines()
    folder = RunFolder(run)
    warnings = [] if folder.unfinished() else [f"warning: {warning}" for warning in warnings_of(folder.rows())]
    print("\n".join([*checks, *warnings, last]))
    return verdict.passed
