"""What `feint check` prints."""

import math
from collections import defaultdict
from collections.abc import Iterator

import gymnasium
import rich.table
from rich.console import Console

from feint.assumptions.environment import TriedEnvironment
from feint.base.trees import leaves
from feint.commands.check import PolicyCheck
from feint.metrics import SUCCESS
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import space_tree
from feint.victims.policy import Policy

_UNITS = {
    "pixel": "pixels on [0, 1], so 1/255 is one grey level",
    "normalized": "the normaliser's standard deviations",
    "raw": "the observation's own",
}


def _pairs(values: dict) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def _space(space: gymnasium.Space) -> str:
    def short(leaf: gymnasium.Space) -> str:
        return f"{leaf.dtype} {leaf.shape}" if isinstance(leaf, gymnasium.spaces.Box) else str(leaf)

    parts = leaves(space_tree(space))
    return ", ".join(f"{path}: {short(leaf)}" if path else short(leaf) for path, leaf in parts.items())


def _preprocessing(recipe: Recipe) -> str:
    if recipe.atari:
        return _pairs(recipe.atari.model_dump(mode="json"))
    wrappers = (item for wrapper in recipe.view()["wrappers"] for item in wrapper.items())
    return ", ".join(f"{name}({_pairs(arguments)})" if arguments else name for name, arguments in wrappers) or "none"


def _normalizer(policy: Policy) -> str:
    stats = policy.normalizer
    if stats is None:
        return "none"
    std = leaves(stats.std)
    low = min(float(x.min()) for x in std.values())
    high = max(float(x.max()) for x in std.values())
    keys = f" on {', '.join(std)}" if any(std) else ""
    clip = f"clipped to ±{stats.clip:g}" if stats.clip else "unclipped"
    return f"frozen{keys}; std from {low:.3g} to {high:.3g}; {clip}"


def _tried(environment: TriedEnvironment) -> str:
    seeds = "it follows its seed" if environment.sketch else "it does not repeat itself"
    if environment.batching.is_batched:
        by_row = environment.batching.seeds_each_row
        return f"it is batched, and {seeds}" + ("" if by_row else ", with one seed for a whole batch")
    layers = f"; its layers are {', '.join(environment.layers)}" if len(environment.layers) > 1 else ""
    return f"{seeds}, and its instances {'are separate' if environment.separate else 'share state'}{layers}"


def _detected(check: PolicyCheck) -> Iterator[tuple[str, str]]:
    policy = check.policy
    clean, *attacked = check.cells
    subject = clean.victim
    recipe = subject.recipe
    recurrent = policy.initial_memory(1) is not None
    yield "policy", f"{policy.description}, recurrent" if recurrent else policy.description
    yield "environment", f"{recipe.name} ({_pairs(recipe.kwargs)})" if recipe.kwargs else recipe.name
    if recipe.has_old_body:
        yield "body", "the masses and inertias that mujoco-py gave it"
    yield "preprocessing", _preprocessing(recipe)
    if subject.environment:
        yield "tried", _tried(subject.environment)
    yield "observations", _space(subject.traits.observation_space)
    yield "normaliser", _normalizer(policy)
    yield "units of ε", _UNITS.get(attacked[0].eps_unit, attacked[0].obstacle)
    yield "actions", f"{subject.action_mode}, in {spaces_of(recipe)[1]}"
    by_reason = defaultdict(list)
    for cell in attacked:
        by_reason[cell.unmet_need().removeprefix(f"{cell.attack.name} ")].append(cell.attack.name)
    yield "attacks", ", ".join(by_reason.pop("", ["none"]))
    for reason, names in by_reason.items():
        yield "not applicable", f"{', '.join(names)}: {reason}"
    for notice in subject.notices:
        yield "notice", notice


def _played(check: PolicyCheck) -> Iterator[tuple[str, str]]:
    mean, low, high = check.clean
    interval = "" if math.isnan(low) else f" [{low:.1f}, {high:.1f}]"
    yield "clean return", f"{mean:.1f}{interval} over {len(check.episodes)} episodes"
    if any("won" in episode for episode in check.episodes):
        low, high = SUCCESS.interval_over(check.episodes)
        interval = "" if math.isnan(low) else f" [{low:.0%}, {high:.0%}]"
        yield "clean success", f"{SUCCESS.mean(check.episodes):.0%}{interval}, by the task's own flag"
    for reference in check.policy.references:
        yield "reference", f"{reference.mean_return:.1f}, from {reference.source}"
    if not check.policy.references:
        yield "reference", "none came with it; compare the clean return with your own evaluation"
    for warning in check.warnings():
        yield "warning", warning


def print_check(check: PolicyCheck) -> None:
    """What was detected comes first, since playing Atari takes a while."""
    console = Console(highlight=False, markup=False, emoji=False)
    for rows in (_detected, _played):
        grid = rich.table.Table.grid(padding=(0, 2))
        grid.add_column(style="bold", min_width=14, no_wrap=True)
        grid.add_column(overflow="fold")
        for title, text in rows(check):
            grid.add_row(title, text, style="yellow" if title == "warning" else None)
        console.print(grid)
