"""Takes a command's `--out` before its arguments are checked and anything slow is imported."""

from collections.abc import Sequence
from pathlib import Path

import typer

from feint.results import attempts


def folder_of(app: typer.Typer, arguments: Sequence[str]) -> Path | None:
    """The one that this command line would write, as far as can be told from one that may be wrong."""
    name, *rest = [argument for argument in arguments if argument != "--debug"] or [""]
    if name not in ("run", "audit", "risk", "sweep") or "--help" in rest:
        return None
    command = typer.main.get_command(app).commands[name]  # type: ignore[attr-defined]
    given = command.make_context(name, rest, resilient_parsing=True, ignore_unknown_options=True).params
    source = given.get("suite") or given.get("policy") or given.get("config")
    if given.get("out") or not source:
        return attempts.out_folder(given["out"], "") if given.get("out") else None
    renamed = [value for key, _, value in (text.partition("=") for text in given["assignments"] or ()) if key == "name"]
    if name_for := {"audit": attempts.audit_name, "risk": attempts.risk_name}.get(name):
        return attempts.out_folder(None, renamed[-1] if renamed else name_for(source))
    written = renamed[-1] if renamed else attempts.written_name(source, "")
    return attempts.out_folder(None, attempts.sweep_name(written, given["preset"]) if name == "sweep" else written)
