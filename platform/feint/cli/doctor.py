"""What `feint doctor` prints."""

from rich.console import Console
from rich.table import Table

from feint.commands.doctor import Finding

_STYLES = {"ok": "green", "note": "yellow", "fault": "red"}


def print_finding(finding: Finding) -> None:
    """One at a time, since some take a while."""
    table = Table.grid(padding=(0, 2))
    for width in (5, 9):
        table.add_column(width=width)
    table.add_column(overflow="fold")
    table.add_row(finding.verdict, finding.topic, finding.text, style=_STYLES[finding.verdict])
    Console(highlight=False, markup=False, emoji=False).print(table)
