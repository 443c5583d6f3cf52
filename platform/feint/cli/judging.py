"""What `feint compare` and `feint gate` print."""

from pathlib import Path

from rich.console import Console

from feint.base.errors import InputError
from feint.results.folder import RunFolder
from feint.results.render.console_tables import print_table
from feint.results.verdicts.comparison import comparison
from feint.results.verdicts.gate import Gate, junit, warnings_of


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
    console.print(
        f"\nMeans of the {first[0].metric.name}, and their difference [95% bootstrap interval over paired seeds]."
    )


def number_of(flag: str, text: str | None) -> float | None:
    """`10%` is 0.1."""
    if text is None:
        return None
    digits = text.strip().removesuffix("%")
    try:
        return float(digits) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"{flag}: {text!r:.40} is not a number; write it like 0.1 or 10%") from None


def passes(gate: Gate, run: RunFolder, report: Path | None) -> bool:
    checks = gate.checks(run)
    if report:
        try:
            report.parent.mkdir(parents=True, exist_ok=True)
            report.write_bytes(junit(run.manifest()["name"], checks))
        except OSError as error:
            raise InputError(f"--junit: cannot write {report} ({error.strerror}); choose another") from None
    for check in checks:
        print(f"{'pass' if check.passed else 'FAIL'}  {check.name}\n      {check.text}")
    if not run.unfinished():
        for warning in warnings_of(run.rows()):
            print(f"warning: {warning}")
    failed = sum(not check.passed for check in checks)
    print(f"The gate fails: {failed} of {len(checks)} checks." if failed else "The gate passes.")
    return not failed
