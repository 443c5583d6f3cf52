"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from feint.base.errors import InputError, StepError, located

app = typer.Typer(
    help="Measure how much return an RL policy loses when an attacker may change what it sees.",
    epilog="Exit status: 0 done, 1 a cell, a trial or a gate failed, 2 wrong input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SuiteArgument = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped suite.")]
RunArgument = Annotated[Path, typer.Argument(help="The folder that a run or a sweep wrote.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Where results go; runs/NAME unless given.")]
StoreOption = Annotated[str | None, typer.Option(metavar="URI", help="Finished steps; OUT/store unless given.")]
Address = Annotated[str | None, typer.Option(metavar="RAY", help="Join this Ray cluster.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help="One of its presets, such as small.")]
Workers = Annotated[int | None, typer.Option(metavar="N", help="Steps at once; one for each CPU unless given.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the suite, as in attacks.pgd.steps=20."),
]
PolicyArgument = Annotated[
    str,
    typer.Argument(
        help="A stable-baselines3 zip or its folder, an RLlib checkpoint, a card folder, hf://owner/name, "
        "or file.py:function."
    ),
]
Env = Annotated[
    str | None,
    typer.Option(metavar="ID", help="If not the policy's own: an id, file.py:function, or {id: ..., kwargs: ...}."),
]
ActionMode = Annotated[str | None, typer.Option(metavar="greedy|sample", help="Greedy unless its card says otherwise.")]
Episodes = Annotated[int | None, typer.Option(metavar="N", help="For each cell; 10 unless given.")]
MaxSteps = Annotated[int | None, typer.Option(metavar="N", help="Cap on an episode; 27000 unless given.")]
Seed = Annotated[int | None, typer.Option(metavar="S", help="Of the first episode; 0 unless given.")]
Trust = Annotated[bool, typer.Option("--trust-remote-code", help="Load hf:// policies whose pickles can run code.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Compute every step again, in place of what is stored.")]
_LOG = logging.getLogger("feint")


def _debugging(wanted: bool) -> None:
    if wanted:
        _LOG.setLevel(logging.DEBUG)
        _LOG.handlers, _LOG.propagate = [logging.StreamHandler()], False


Debug = Annotated[bool, typer.Option("--debug", callback=_debugging, help="Show the whole traceback of an error.")]


@app.callback()
def _feint(debug: Debug = False) -> None: ...


def _env(written: str | None) -> Any:
    from feint.base.yaml_text import parse_yaml

    with located("--env"):
        return parse_yaml(written) if written and written.lstrip().startswith("{") else written


def _overrides(assignments: list[str] | None, trust: bool) -> dict[str, Any]:
    from feint.base.yaml_text import parse_yaml

    overrides: dict[str, Any] = {"trust_remote_code": True} if trust else {}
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
    preset: Preset = None,
    out: Out = None,
    store: StoreOption = None,
    address: Address = None,
    workers: Workers = None,
    assignments: Overrides = None,
    trust: Trust = False,
    fresh: Fresh = False,
    debug: Debug = False,
) -> None:
    """Run a suite, or resume it."""
    from feint import api

    overrides = _overrides(assignments, trust)
    _exit_with(
        api.run(
            suite,
            preset=preset,
            out=out,
            store=store,
            address=address,
            workers=workers,
            overrides=overrides,
            fresh=fresh,
        )
    )


@app.command()
def sweep(
    config: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped Tune config.")],
    preset: Preset = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="runs/sweep-NAME unless given.")] = None,
    store: StoreOption = None,
    address: Address = None,
    workers: Workers = None,
    assignments: Overrides = None,
    trust: Trust = False,
    fresh: Fresh = False,
    debug: Debug = False,
) -> None:
    """Search a suite's settings for the strongest attack, or resume the search."""
    from feint import api

    overrides = _overrides(assignments, trust)
    trials = api.sweep(
        config, preset=preset, out=out, store=store, address=address, workers=workers, overrides=overrides, fresh=fresh
    )
    raise typer.Exit(int((trials["status"] == "failed").any() or trials["test_return"].isna().all()))


@app.command()
def audit(
    policy: PolicyArgument,
    norm: Annotated[str, typer.Option(metavar="linf|l2|l1", help="The norm of the budget.")],
    eps: Annotated[str, typer.Option(metavar="E[,E...]", help="Budgets, such as 0.05 or 1/255,2/255.")],
    env: Env = None,
    action_mode: ActionMode = None,
    attacks: Annotated[str, typer.Option(metavar="A[,B...]", help="See `feint list`.")] = "auto",
    effort: Annotated[
        str | None, typer.Option(metavar="quick|standard|thorough", help="Of auto; standard unless given.")
    ] = None,
    breaking: Annotated[
        bool, typer.Option("--breaking", help="Also find the smallest ε that halves the return.")
    ] = False,
    units: Annotated[
        str | None, typer.Option(metavar="raw|normalized", help="Of ε; the normaliser's, if any, unless given.")
    ] = None,
    scale_of: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Give ε the physical size that it had in that run.")
    ] = None,
    substitute: Annotated[
        list[str] | None, typer.Option(metavar="POLICY", help="Attack as a black box, from this policy. Repeatable.")
    ] = None,
    episodes: Episodes = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    workers: Workers = None,
    out: Out = None,
    assignments: Overrides = None,
    trust: Trust = False,
    fresh: Fresh = False,
    debug: Debug = False,
) -> None:
    """Attack one policy."""
    from feint import api

    results = api.audit(
        policy,
        norm=norm,
        eps=eps,
        env=_env(env),
        action_mode=action_mode,
        attacks=attacks,
        effort=effort,
        breaking=breaking,
        units=units,
        scale_of=scale_of,
        fresh=fresh,
        substitutes=substitute or (),
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
        out=out,
        workers=workers,
        overrides=_overrides(assignments, trust),
    )
    _exit_with(results)


@app.command()
def check(
    policy: PolicyArgument,
    env: Env = None,
    action_mode: ActionMode = None,
    episodes: Episodes = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Show how a policy was understood, its clean return, and the attacks that apply."""
    from feint.cli.check import print_check
    from feint.commands.check import PolicyCheck

    settings = {"episodes": episodes, "max_steps": max_steps, "seed": seed, "trust_remote_code": trust}
    source = {"load": policy, "env": _env(env), "action_mode": action_mode}
    print_check(PolicyCheck.of(source, {key: value for key, value in settings.items() if value is not None}))


@app.command()
def export(
    policy: PolicyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The card's folder, new or empty.")],
    env: Env = None,
    action_mode: ActionMode = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Write a policy as a card, which holds no pickles."""
    from feint.commands.check import PolicyCheck
    from feint.victims import export

    found = PolicyCheck.of({"load": policy, "env": _env(env), "action_mode": action_mode}, {"trust_remote_code": trust})
    found.policy.action_mode = found.cells[0].victim.action_mode
    for notice in found.policy.notices:
        print(f"notice: {notice}", file=sys.stderr)
    with located(policy):
        export.export(found.policy, out.expanduser())
    print(f"Wrote {out}. On {export.PROBES} observations it gives the policy's own outputs.")


@app.command()
def plan(
    suite: SuiteArgument,
    preset: Preset = None,
    out: Out = None,
    store: StoreOption = None,
    assignments: Overrides = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Check a suite, and show its steps and their cost."""
    from feint.cli.listings import print_plan
    from feint.commands.run import Job

    print_plan(Job.prepare(suite, _overrides(assignments, trust), out, store, preset=preset))


@app.command()
def doctor(
    store: Annotated[str | None, typer.Option(metavar="URI", help="Check this store; else the working folder.")] = None,
    address: Address = None,
    debug: Debug = False,
) -> None:
    """Check Ray, GPUs, rendering, extras and storage."""
    from feint.cli.doctor import print_finding
    from feint.commands.doctor import examine
    from feint.runtime.connection import address_of

    verdicts = []
    for finding in examine(store, address_of(address)):
        print_finding(finding)
        verdicts.append(finding.verdict)
    raise typer.Exit(int("fault" in verdicts))


@app.command("list")
def list_(debug: Debug = False) -> None:
    """List attacks, defences, algorithms, and shipped suites and Tune configs."""
    from feint.cli.listings import print_catalogue

    print_catalogue()


@app.command()
def report(
    run: RunArgument,
    export: Annotated[
        str | None, typer.Option(metavar="F[,F...]", help="Write latex, markdown, pdf or svg into RUN/export instead.")
    ] = None,
    debug: Debug = False,
) -> None:
    """Write a run's tables and report again, and update MLflow."""
    if export is None:
        from feint import api

        api.report(run)
    else:
        from feint.reporting.folder import RunFolder

        print(f"Wrote {RunFolder(run).export(export)}")


@app.command()
def replay(
    run: RunArgument,
    victim: Annotated[str | None, typer.Option(metavar="NAME", help="If the run has several.")] = None,
    attack: Annotated[str | None, typer.Option(metavar="A", help="A name or a label; the worst unless given.")] = None,
    eps: Annotated[str | None, typer.Option(metavar="E", help="If the run has several.")] = None,
    cell: Annotated[str | None, typer.Option(metavar="ID", help="From results.csv, in place of those three.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="The cell's worst episode unless given.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="An .mp4 or .webm; in RUN unless given.")] = None,
    store: StoreOption = None,
    fps: Annotated[float, typer.Option(min=1, max=240, help="Steps for each second of video.")] = 15,
    debug: Debug = False,
) -> None:
    """Play an episode again, as a video."""
    from feint.commands import replay as replaying
    from feint.threat import Threat

    budget = None if eps is None else Threat.parse({"norm": "linf", "eps": eps}).eps
    given = {"cell": cell, "victim": victim, "attack": attack, "eps": budget}
    print(
        replaying.replay(run, {key: value for key, value in given.items() if value is not None}, seed, out, store, fps)
    )


@app.command()
def compare(a: RunArgument, b: RunArgument, debug: Debug = False) -> None:
    """Show how run B differs from run A, seed by seed."""
    from feint.cli.judging import print_comparison

    print_comparison(a, b)


@app.command()
def gate(
    run: RunArgument,
    min_return: Annotated[float | None, typer.Option(metavar="R", help="The worst case must reach this.")] = None,
    max_drop: Annotated[
        float | None, typer.Option(metavar="D", help="It may be this far below the clean return.")
    ] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="RUN", help="It must reach that run's worst case.")] = None,
    tolerance: Annotated[float, typer.Option(metavar="T", min=0, help="It may be this far below the baseline.")] = 0,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the checks as JUnit XML.")] = None,
    debug: Debug = False,
) -> None:
    """Exit with 1 if a worst case is too low, or a cell is missing or failed."""
    from feint.cli.judging import passes
    from feint.reporting.folder import RunFolder
    from feint.reporting.gate import Gate

    bars = Gate(min_return, max_drop, RunFolder(baseline) if baseline else None, tolerance)
    raise typer.Exit(int(not passes(bars, RunFolder(run), junit)))


@app.command()
def ui(
    run: RunArgument,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    debug: Debug = False,
) -> None:
    """Serve a run's MLflow page on loopback, until Ctrl-C."""
    from feint.cli.ui import serve

    serve(run, port)


@contextmanager
def _holding_its_folder(arguments: list[str]) -> Iterator[None]:
    if not {"run", "audit", "sweep"} & set(arguments[:2]):
        yield
        return
    from feint.base.attempts import attempt
    from feint.cli.early import folder_of

    with attempt() as hold:
        if folder := folder_of(app, arguments):
            hold.expect(folder)
        yield


def main() -> None:
    # A pipe whose encoding has no ε must not end the run.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Importing torch and MLflow makes millions of lasting objects. Sweeping them now and at exit takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with _holding_its_folder(sys.argv[1:]):
            app(prog_name="feint")
    except (InputError, StepError) as error:
        _LOG.debug("", exc_info=error)
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
