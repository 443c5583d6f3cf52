"""`feint leaderboard`: computes a table's rows, replays them, or tries another attack on them."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from feint import api
from feint.base.errors import InputError, StepError
from feint.base.temporary import write_whole
from feint.board import tapes
from feint.board.page import page
from feint.board.table import Board, Figure, Record
from feint.commands.cell_steps import stored_outcome
from feint.commands.run import Job
from feint.metrics import RETURN
from feint.metrics.intervals import mean_interval
from feint.results.folder import RunFolder
from feint.results.formatting import interval, number
from feint.results.render.blocks import estimate_entry
from feint.results.risks import risks_of
from feint.results.rows import Row
from feint.results.statistics import Estimate

_Findings = Iterator[tuple[str, str, float, str]]
"""The figure, what became of it, its value, and that in words."""


def leaderboard(
    rows: str | Sequence[str] = (),
    *,
    check: bool = False,
    attack: object = None,
    table: str | Path = "reports/leaderboard",
    out: str | Path = "runs/leaderboard",
    store: str | Path | None = None,
    address: str | None = None,
    workers: int | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Compute those `rows` that the `table` lacks under today's protocol, and write each as it comes.

    With `check`, replay the rows that it has. With an `attack`, written as in a suite, play that against them. Returns
    a line for each figure, whose `status` is `measured`, `replayed`, `broken`, `stands` or `failed`.
    """
    if check and attack is not None:
        raise InputError("--check replays the table's own attacks; give it or --attack, not both")
    board, out = Board(Path(table).expanduser()), Path(out).expanduser()
    patterns, records = [rows] if isinstance(rows, str) else rows, board.records()
    say: Callable[[str], None] = (lambda _: None) if quiet else (lambda text: print(text, flush=True))
    if check or attack is not None:
        names = [name for name in board.names(patterns or ["*"]) if name in records]
        names = [name for name in names if any(figure.eps for figure in records[name].figures.values())]
        if not names:
            raise InputError("none of those rows has an attack yet; compute them without --check and --attack")
    else:
        wanted = board.names(patterns)
        names = [name for name in wanted if name not in records or not board.is_current(records[name])]
        say(f"{len(wanted) - len(names)} of {len(wanted)} rows are measured under today's protocol.")
        _write_page(board)
    store = str(store or out / "store")
    suites = {name: board.tasks[name].suite | {"trust_remote_code": trust_remote_code} for name in names}
    # Or a policy that cannot be loaded would end the command hours later.
    for name in () if check else names[1:]:
        Job.prepare(suites[name], {}, out / name, store, address)

    def played(suite: dict[str, Any], folder: Path) -> list[Row]:
        api.run(suite, out=folder, store=store, address=address, workers=workers, quiet=quiet)
        found = RunFolder(folder).rows()
        for row in (row for row in found if not row.ok):
            raise StepError(f"{row.label}: {row.reason}")
        return found

    def findings(name: str, suite: dict[str, Any], folder: Path) -> _Findings:
        if check:
            return _replayed(Job.prepare(suite, {}, folder, store), board.file(name, ".npz"), records[name])
        if attack is not None:
            return _challenged(played(suite | {"attacks": [attack]}, folder / "challenge")[-1], records[name])
        return _measured(board, name, played(suite, folder / "auto"), folder / "auto", store)

    lines = []
    for name, suite in suites.items():
        try:
            found = list(findings(name, suite, out / name))
        except StepError as error:
            found = [("", "failed", math.nan, str(error))]
        for figure, status, value, words in found:
            say(f"{name} {figure}: {status}: {words}".replace(" :", ":", 1))
            lines.append((name, figure, status, value, words))
    return pd.DataFrame(lines, columns=["row", "figure", "status", "value", "in_words"])


def _measured(board: Board, name: str, rows: list[Row], folder: Path, store: str) -> _Findings:
    """A row is written only once its file has been replayed."""
    clean, row = rows[0], rows[-1]
    figures, content = {"clean": Figure(estimate=clean.estimate)}, b""
    for _, risk in risks_of(rows):
        hourly = Estimate(*map(risk.per_hour, (risk.probability, risk.low, risk.high)))
        figures["per_hour"] = Figure(estimate=hourly, by=risk.method if risk.failures else "no fall, so an upper bound")
    if row.attack == "auto":
        job, outcome = stored_outcome(folder, row, store)
        attacks = {"reactive": outcome.without_simulator, "planned": outcome.scored if row.simulator else None}
        if row.breaking:
            attacks, figures["breaking"] = {"breaking": outcome.breaker}, Figure(estimate=Estimate(), eps=row.eps)
        found = {figure: each for figure, each in attacks.items() if each}
        for figure, each in found.items():
            estimate = row.breaking_eps if row.breaking else Estimate.of(RETURN, each.test)
            eps = threat.eps if (threat := each.prepared.step.threat) else 0
            figures[figure] = Figure(estimate=estimate, by=each.label, eps=eps, returns=tuple(RETURN.values(each.test)))
        content = tapes.recorded(job, {figure: each.shards for figure, each in found.items()})
    protocol, steps = board.tasks[name].protocol, sum(each.work for each in row.candidates)
    record = Record(name=name, protocol=protocol, env=row.env, steps=steps, figures=figures, warning=row.warning)
    if content:
        list(_replayed(job, io.BytesIO(content), record))
        write_whole(board.folder, board.file(name, ".npz"), [content])
    board.add(record)
    _write_page(board)
    for figure, own in figures.items():
        yield figure, "measured", own.estimate.value, str(estimate_entry(own.estimate, own.by and f"by {own.by}"))


def _replayed(job: Job, file: Path | io.BytesIO, record: Record) -> _Findings:
    for name, figure in record.figures.items():
        if figure.returns and figure.eps:
            if not math.isclose(figure.estimate.value, figure.eps if name == "breaking" else fmean(figure.returns)):
                raise StepError(f"its figure `{name}` does not follow from its episodes")
            returns = tapes.replayed(job, file, name, figure)
            share = f"{len(returns)} of its {len(figure.returns)} episodes, at ε = {figure.eps:.3g}, each as recorded"
            yield name, "replayed", fmean(returns), f"{share}, with a mean return of {number(fmean(returns))}"


def _challenged(row: Row, record: Record) -> _Findings:
    """A record is broken by a return that is clearly lower on its own seeds, or by an ε below its interval."""
    if breaking := record.figures.get("breaking"):
        value = row.breaking_eps.value
        status = "broken" if value <= row.eps and not value >= breaking.estimate.low else "stands"
        yield "breaking", status, value, f"{number(value) or 'none'} against {estimate_entry(breaking.estimate)}"
        return
    rivals = {"reactive": record.figures["reactive"], "planned": record.figures.get("planned")}
    if row.simulator:
        rivals = {"planned": rivals["planned"] or rivals["reactive"]}
    for name, figure in ((name, figure) for name, figure in rivals.items() if figure):
        pairs = list(zip(RETURN.values(row.episodes), figure.returns, strict=False))
        low, high = mean_interval([ours - theirs for ours, theirs in pairs], row.effective_among(len(pairs)))
        ours, theirs = map(fmean, zip(*pairs, strict=True))
        words = f"{number(ours)} against {number(theirs)}, a difference in {interval(low, high)}"
        yield name, "broken" if high < 0 else "stands", ours, words


def _write_page(board: Board) -> None:
    write_whole(board.folder, board.folder / "README.md", [page(board).encode()])
