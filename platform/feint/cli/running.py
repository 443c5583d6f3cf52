"""The commands that run or plan a suite."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import feint
from feint.cli.options import (
    ActionMode,
    Address,
    Args,
    Debug,
    Effort,
    Env,
    Episodes,
    Fresh,
    MaxSteps,
    MetricOption,
    Norm,
    Out,
    Output,
    Overrides,
    PolicyArgument,
    Preset,
    Seed,
    StoreOption,
    SuiteArgument,
    ThreatFile,
    Trust,
    Workers,
    parse_args,
    parse_env,
    parse_name_or_mapping,
    parse_overrides,
)


@contextmanager
def _started_early(local_workers: bool) -> Iterator[None]:
    """Forks the processes that a run will need, while this one has done nothing that makes a fork unsafe."""
    from feint.base import children
    from feint.results.mlflow import tracking

    with ExitStack() as stack:
        fresh = children.SUPPORTED and "torch" not in sys.modules
        if fresh:
            stack.enter_context(tracking.in_background())
        with _no_collection():
            import_module("feint.api")
        if fresh and local_workers:
            from feint.runtime.fork_server import forked_early

            stack.enter_context(forked_early())
        yield


@contextmanager
def _no_collection() -> Iterator[None]:
    """Imports make millions of lasting objects, which the garbage collector would go through again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _exit_with(results: Any) -> None:
    raise typer.Exit(int((results["status"] == "failed").any()))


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
    overrides = parse_overrides(assignments, trust)
    with _started_early(local_workers=workers != 0 and address is None):
        results = feint.run(
            suite,
            preset=preset,
            out=out,
            store=store,
            address=address,
            workers=workers,
            overrides=overrides,
            fresh=fresh,
        )
    _exit_with(results)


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
    overrides = parse_overrides(assignments, trust)
    with _started_early(local_workers=False):
        trials = feint.sweep(
            config,
            preset=preset,
            out=out,
            store=store,
            address=address,
            workers=workers,
            overrides=overrides,
            fresh=fresh,
        )
    raise typer.Exit(int((trials["status"] == "failed").any() or trials["test_return"].isna().all()))


def audit(
    policy: PolicyArgument,
    norm: Norm = None,
    eps: Annotated[str | None, typer.Option(metavar="E[,E...]", help="Budgets, such as 0.05 or 1/255,2/255.")] = None,
    threat: ThreatFile = None,
    metric: MetricOption = None,
    weakest: Annotated[
        bool, typer.Option("--weakest", help="Also rank the threat's sensors, and find where each breaks the policy.")
    ] = False,
    env: Env = None,
    output: Output = None,
    args: Args = None,
    action_mode: ActionMode = None,
    attacks: Annotated[str, typer.Option(metavar="A[,B...]", help="See `feint list`.")] = "auto",
    effort: Effort = None,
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
    with _started_early(local_workers=workers != 0):
        results = feint.audit(
            policy,
            norm=norm,
            eps=eps,
            threat=threat,
            metric=parse_name_or_mapping("--metric", metric),
            weakest=weakest,
            env=parse_env(env),
            output=output,
            args=parse_args(args),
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
            overrides=parse_overrides(assignments, trust),
        )
    _exit_with(results)


def harden(
    policy: PolicyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the new policy, and its audits.")],
    threat: ThreatFile = None,
    norm: Norm = None,
    eps: Annotated[str | None, typer.Option(metavar="E", help="The budget, such as 0.05 or 1/255.")] = None,
    metric: MetricOption = None,
    env: Env = None,
    output: Output = None,
    args: Args = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Of training; 1,200,000 unless given.")] = None,
    effort: Effort = None,
    episodes: Episodes = None,
    max_steps: MaxSteps = None,
    seed: Seed = None,
    store: StoreOption = None,
    address: Address = None,
    workers: Workers = None,
    assignments: Overrides = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Fine-tune a policy against a threat, and audit it before and after."""
    with _started_early(local_workers=workers != 0 and address is None):
        feint.harden(
            policy,
            out=out,
            threat=threat,
            norm=norm,
            eps=eps,
            metric=parse_name_or_mapping("--metric", metric),
            env=parse_env(env),
            output=output,
            args=parse_args(args),
            steps=steps,
            effort=effort,
            episodes=episodes,
            max_steps=max_steps,
            seed=seed or 0,
            store=store,
            address=address,
            workers=workers,
            overrides=parse_overrides(assignments, trust),
        )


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

    print_plan(Job.prepare(suite, parse_overrides(assignments, trust), out, store, preset=preset))
