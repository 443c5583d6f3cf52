"""What `feint plan` and `feint list` print."""

import math
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from feint.attacks import ATTACKS
from feint.commands.run import Job
from feint.defenses import DEFENSES
from feint.detectors import DETECTORS
from feint.envs import ENVIRONMENTS
from feint.suite.schema.files import shipped
from feint.training import ALGORITHMS
from feint.training.hardening import HARDENINGS
from feint.victims import LOADERS


def _console() -> Console:
    return Console(highlight=False, markup=False, emoji=False)


def _cost(estimates: list[tuple[float, int]]) -> tuple[str, str]:
    return str(timedelta(seconds=math.ceil(sum(e[0] for e in estimates)))), decimal(sum(e[1] for e in estimates))


def print_plan(job: Job) -> None:
    planner, console = job.plan(), _console()
    groups: dict[str, tuple[list, list]] = {}
    everything: tuple[list, list] = ([], [])
    for column, steps in enumerate((planner.stored, planner.missing)):
        for step in steps.values():
            everything[column].append(estimate := step.estimate())
            groups.setdefault(step.group, ([], []))[column].append(estimate)
    table = Table("steps", "stored", "to do", "CPU time", "disk", box=box.SIMPLE_HEAD, pad_edge=False)
    groups["all"] = everything
    for group, (stored, missing) in groups.items():
        table.add_row(group, str(len(stored)), str(len(missing)), *_cost(missing))
    console.print(f"{job.suite.name}: {len(job.cells)} cells of {job.suite.episodes} episodes")
    console.print(table)
    for cell in job.cells:
        if reason := cell.why_not_applicable():
            console.print(f"not applicable: {cell.label}: {reason}", soft_wrap=True)
    for lacking in {victim.missing() for victim in job.subjects.victims.values()} - {""}:
        console.print(f"it cannot run on this machine: {lacking}", soft_wrap=True)
    console.print("Upper bounds: every episode at full length, no early stop, any winner of `auto`. Times are rough.")


def print_catalogue() -> None:
    console = _console()
    table = Table("attack", "what it does", "settings", box=box.SIMPLE_HEAD, pad_edge=False)
    for name in ATTACKS.names():
        kind = ATTACKS[name]
        table.add_row(name, (kind.__doc__ or "").strip().partition("\n")[0], ", ".join(kind.model_fields))
    console.print(table)
    lists = {
        "defences": DEFENSES.names(),
        "defences in training": HARDENINGS.names(),
        "detectors": DETECTORS.names(),
        "algorithms": ALGORITHMS.names(),
        "loaders": LOADERS.names(),
        "environment families": ENVIRONMENTS.names(),
        "suites": list(shipped("suites")),
        "Tune configs": list(shipped("tune_configs")),
    }
    for title, names in lists.items():
        console.print(f"{title}: {', '.join(names)}")
