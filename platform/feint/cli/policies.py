"""The commands that take one policy and attack nothing."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from feint.base.errors import located
from feint.cli.options import (
    ActionMode,
    Args,
    Debug,
    Env,
    Episodes,
    MaxSteps,
    Output,
    PolicyArgument,
    Seed,
    Trust,
    parse_args,
    parse_env,
)


def _source(policy: str, env: str | None, output: str | None, args: str | None, mode: str | None) -> dict[str, Any]:
    """As a suite's victim."""
    return {"load": policy, "env": parse_env(env), "output": output, "args": parse_args(args), "action_mode": mode}


def check(
    policy: PolicyArgument,
    env: Env = None,
    output: Output = None,
    args: Args = None,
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
    source = _source(policy, env, output, args, action_mode)
    print_check(PolicyCheck.of(source, {key: value for key, value in settings.items() if value is not None}))


def export(
    policy: PolicyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The card's folder, new or empty.")],
    env: Env = None,
    output: Output = None,
    args: Args = None,
    action_mode: ActionMode = None,
    trust: Trust = False,
    debug: Debug = False,
) -> None:
    """Write a policy as a card, which holds no pickles."""
    from feint.commands.check import PolicyCheck
    from feint.victims.graph import export

    found = PolicyCheck.of(_source(policy, env, output, args, action_mode), {"trust_remote_code": trust})
    found.policy.action_mode = found.cells[0].victim.action_mode
    for notice in found.policy.notices:
        print(f"notice: {notice}", file=sys.stderr)
    with located(policy):
        export.export(found.policy, out.expanduser())
    print(f"Wrote {out}. On {export.PROBES} observations it gives the policy's own outputs.")
