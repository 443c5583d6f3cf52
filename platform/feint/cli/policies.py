"""The commands that take one policy and attack nothing."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from feint.base.errors import located
from feint.cli import options

if TYPE_CHECKING:
    from feint.commands.check import PolicyCheck


def _checked(given: dict[str, Any]) -> "PolicyCheck":
    """But for `out`, each option of these commands is a key of a victim or of a suite."""
    from feint.commands.check import PolicyCheck

    given.pop("out", None)
    source: dict[str, Any] = {key: given.pop(key) for key in ("env", "output", "args", "action_mode") if key in given}
    return PolicyCheck.of({"load": given.pop("policy"), **source}, given.pop("overrides") | given)


def check(
    policy: options.PolicyArgument,
    env: options.Env = None,
    output: options.Output = None,
    args: options.Args = None,
    action_mode: options.ActionMode = None,
    episodes: options.Episodes = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = None,
    trust: options.Trust = False,
    debug: options.Debug = False,
) -> None:
    """Show how a policy was understood, its clean return, and the attacks that apply."""
    found = _checked(options.keywords(locals()))
    from feint.cli.check import print_check

    print_check(found)


def export(
    policy: options.PolicyArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The card's folder, new or empty.")],
    env: options.Env = None,
    output: options.Output = None,
    args: options.Args = None,
    action_mode: options.ActionMode = None,
    trust: options.Trust = False,
    debug: options.Debug = False,
) -> None:
    """Write a policy as a card, which holds no pickles."""
    found = _checked(options.keywords(locals()))
    from feint.victims.graph import export

    found.policy.action_mode = found.cells[0].victim.action_mode
    for notice in found.policy.notices:
        print(f"notice: {notice}", file=sys.stderr)
    with located(policy):
        export.export(found.policy, out.expanduser())
    print(f"Wrote {out}. On {export.PROBES} observations it gives the policy's own outputs.")
