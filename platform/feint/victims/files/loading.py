"""What the loaders of files share."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from torch import nn

from feint.base.digests import digest, digest_files
from feint.base.errors import InputError
from feint.base.trees import Tree, leaves
from feint.simulators import make_env, spaces_of
from feint.simulators.layout import mask_paths
from feint.simulators.masks import choices_in, declared_masks
from feint.simulators.recipe import Recipe
from feint.simulators.spaces import is_image, space_tree
from feint.victims.files.network import ProgramNetwork
from feint.victims.inspection import probes
from feint.victims.networks.attributes import with_changing_attributes
from feint.victims.networks.batching import Baseline, Way
from feint.victims.networks.network import Network
from feint.victims.networks.policy import PROBES, NetworkPolicy
from feint.victims.networks.reading import read_network
from feint.victims.policy import Policy

_FLAT = (
    r"arg_?m(ax|in)|multinomial|.*quantize.*|qlinear.*|.*integer|hardmax|round_?|floor_?|ceil_?|sign_?|trunc_?",
    r"greater.*|less.*|equal|gt|ge|lt|le|eq|max|topk|item|int",
    r"cast|to",
)
"""Operators that pass no gradient, the surest first."""
_RANDOM = r"rand.*|normal_?|uniform_?|multinomial|bernoulli_?|dropout_?"


def required(env: Recipe | None, kind: str) -> Recipe:
    if env is None:
        raise InputError(f"it is {kind}, which does not name its environment; give `env` (--env)")
    return env


def _fitted(build: Callable[[Tree, Recipe], Network], env: Recipe) -> tuple[Network, Tree, Recipe]:
    """The network, some observations, and their environment, which shows its mask if the network reads that."""
    hidden = _has_mask_apart(env)
    if hidden:
        with suppress(InputError):
            masked = env.wrapped("action_mask")
            observations = probes(masked, PROBES)
            network = build(observations, masked)
            if isinstance(network, ProgramNetwork) and network.reads_the_mask:
                return network, observations, masked
    observations = probes(env, PROBES)
    network = build(observations, env)
    if hidden and (unfed := network.findings.unfed_masks):
        raise InputError(
            f"its input {unfed[0]} is a mask, and feint cannot pass on the one that {env.name} gives; "
            "let its method `action_masks` return a flag for each action, or put that in a Dict observation"
        )
    return network, observations, env


def _has_mask_apart(recipe: Recipe) -> bool:
    """Whether it says what is legal, but not in its observations."""
    if not len(choices_in(spaces_of(recipe)[1])) or recipe.atari or mask_paths(recipe):
        return False
    # A fault of the environment's is named when it is played.
    with suppress(Exception), make_env(recipe) as env:
        return bool(declared_masks(env, env.reset(seed=0)[1]))
    return False


def baseline_of(
    build: Callable[[Tree, Recipe], Network], env: Recipe, stated: Sequence[str], module: nn.Module | None = None
) -> tuple[Baseline, Recipe]:
    """Of the network that `build` fits to some observations. `module` is a part of it that may keep state."""
    network, observations, recipe = _fitted(build, env)
    if module is not None:
        network = with_changing_attributes(network, module, observations)
    return Baseline(read_network(network, observations, recipe, stated), observations), recipe


def file_policy(
    way: Way, baseline: Baseline, recipe: Recipe, operators: Sequence[str], files: Sequence[Path], no_gradient: str = ""
) -> tuple[Policy, str]:
    """`operators` are the file's, by which a fault is named. `no_gradient` is a cause that is known already."""
    policy = NetworkPolicy(recipe)
    policy.play_by(way, baseline.pure)
    policy.files = tuple(files)
    policy.no_gradient = no_gradient or _why_no_gradient(way, baseline, operators)
    if policy.no_gradient:
        remedy = "; export the scores that it chooses from to have one" if policy.chooses else ""
        policy.notices += (f"{policy.no_gradient}, so it takes only the attacks that need no gradient{remedy}",)
    if any(map(is_image, leaves(space_tree(spaces_of(recipe)[0])).values())):
        policy.notices += ("it is given pixels on 0 to 255, so any scaling must be inside the file",)
    if not baseline.repeats:
        random = _among(operators, _RANDOM)
        cause = f" ({random})" if random else ""
        policy.warnings += (
            f"the policy draws random numbers{cause}, so its actions change without any attack and cells are not "
            "paired; export its greedy action or its scores, in evaluation mode",
        )
    # The same file read with other roles is another policy.
    return policy, digest(
        [digest_files(files), baseline.pure.roles, getattr(baseline.pure.network, "next_memory", None)]
    )


def _why_no_gradient(way: Way, baseline: Baseline, operators: Sequence[str]) -> str:
    """Nothing if it has one. A gradient of zero counts as none only where an operator accounts for it."""
    if not any(leaf.is_floating_point() for leaf in leaves(baseline.observations).values()):
        return "its observations are discrete"
    gradient = baseline.gradient(way)
    if gradient:
        return ""
    for pattern in _FLAT:
        if flat := _among(operators, pattern):
            return f"no gradient passes its operator {flat}"
    return "no gradient reaches its input" if gradient is None else ""


def _among(operators: Iterable[str], pattern: str) -> str:
    return ", ".join(dict.fromkeys(name for name in operators if re.fullmatch(pattern, name.lower())))
