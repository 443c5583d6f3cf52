"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from feint.errors import InputError, located

app = typer.Typer(
    help="Measure how much return an RL policy loses when an attacker may change what it sees.",
    epilog="Exit status: 0 done, 1 a cell failed, 2 wrong input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SuiteArgument = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped suite.")]
RunArgument = Annotated[Path, typer.Argument(help="The folder that a run wrote.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go; runs/NAME unless given.")]
StoreOption = Annotated[str | None, typer.Option(metavar="URI", help="Finished steps; OUT/store unless given.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Steps at once; one for each CPU unless given.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the suite, as in attacks.pgd.steps=20."),
]


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from feint.suite.files import parse_yaml

    overrides = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        with located(f"--set {assignment}"):
            if not equals or not key.strip():
                raise InputError("write it as key=value")
            overrides[key.strip()] = parse_yaml(value)
    return overrides


def _exit_with(results: Any) -> None:
    raise typer.Exit(int((results["status"] == "failed").any()))


@app.command()
def run(
    suite: SuiteArgument,
    out: Out = None,
    store: StoreOption = None,
    address: Annotated[str | None, typer.Option(metavar="RAY", help="Join this Ray cluster.")] = None,
    workers: Workers = None,
    assignments: Overrides = None,
) -> None:
    """Run a suite, or resume it."""
    from feint import api

    _exit_with(
        api.run(suite, out=out, store=store, address=address, workers=workers, overrides=_overrides(assignments))
    )


@app.command()
def audit(
    policy: Annotated[str, typer.Argument(help="A card folder, an RLlib checkpoint, or file.py:function.")],
    norm: Annotated[str, typer.Option(metavar="linf|l2|l1", help="The norm of the budget.")],
    eps: Annotated[str, typer.Option(metavar="E[,E...]", help="Budgets, such as 0.05 or 1/255,2/255.")],
    env: Annotated[str | None, typer.Option(metavar="ID", help="The environment, if not the policy's own.")] = None,
    attacks: Annotated[str, typer.Option(metavar="A[,B...]", help="See `feint list`.")] = "auto",
    substitute: Annotated[
        list[str] | None, typer.Option(metavar="POLICY", help="Attack as a black box, from this policy. Repeatable.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="For each cell; 10 unless given.")] = None,
    max_steps: Annotated[int | None, typer.Option(metavar="N", help="Cap on an episode; 27000 unless given.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Of the first episode; 0 unless given.")] = None,
    workers: Workers = None,
    out: Out = None,
    assignments: Overrides = None,
) -> None:
    """Attack one policy."""
    from feint import api

    results = api.audit(
        policy,
        norm=norm,
        eps=eps,
        env=env,
        attacks=attacks,
        substitutes=substitute or (),
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        out=out,
        workers=workers,
        overrides=_overrides(assignments),
    )
    _exit_with(results)


@app.command()
def plan(suite: SuiteArgument, out: Out = None, store: StoreOption = None, assignments: Overrides = None) -> None:
    """Check a suite, and show its steps and their cost."""
    from feint.cli.listings import print_plan
    from feint.job import Job

    print_plan(Job.prepare(suite, _overrides(assignments), out, store))


@app.command("list")
def list_() -> None:
    """List attacks, algorithms and shipped suites."""
    from feint.cli.listings import print_catalogue

    print_catalogue()


@app.command()
def report(run: RunArgument) -> None:
    """Write a run's tables and report again, and update MLflow."""
    from feint import api

    api.report(run)


@app.command()
def ui(run: RunArgument, port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000) -> None:
    """Serve a run's MLflow page on loopback, until Ctrl-C."""
    from feint.cli.ui import serve

    serve(run, port)


def main() -> None:
    # A pipe whose encoding has no ε must not end the run.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Importing torch and MLflow makes millions of lasting objects. Sweeping them now and at exit takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="feint")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
