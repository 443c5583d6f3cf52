"""rsl_rl's `model_N.pt`, or the folder of a run. Loading one runs no code, and needs no rsl_rl."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feint.base.digests import digest, digest_files
from feint.simulators import spaces_of
from feint.simulators.recipe import Recipe
from feint.victims.files.loading import required
from feint.victims.inspection import misfit
from feint.victims.policy import Policy
from feint.victims.rsl_rl.checkpoint import Checkpoint, checkpoint_at, read_checkpoint
from feint.victims.rsl_rl.config import CONFIG, RunConfig
from feint.victims.rsl_rl.policy import Model, RslRlPolicy

RUNS_CODE = False
OPTIONS = ("args",)


def claims(source: str) -> bool:
    return checkpoint_at(Path(source)) is not None


def load(source: str, env: Recipe | None, args: Mapping[str, Any] | None = None) -> tuple[Policy, str]:
    file = checkpoint_at(Path(source))
    assert file
    recipe = required(env, "an rsl_rl checkpoint")
    checkpoint = read_checkpoint(file)
    config = RunConfig(file, checkpoint, args or {})
    actor = Model(checkpoint.actor, config.activation)
    if config.groups and not recipe.groups:
        recipe = recipe.model_copy(update={"groups": config.groups})
    observations, actions = spaces_of(recipe)
    if observations.shape != (actor.inputs,):
        cause = f"it takes {actor.inputs} numbers, and is given {observations}"
        raise misfit(recipe, cause, "give the `env` that it was trained in, with the `groups` that it saw")
    critic = _critic(checkpoint, config, actor)
    policy = RslRlPolicy(actor, critic, checkpoint.distribution, config, actions)
    policy.recipe = recipe
    policy.description = f"rsl_rl's {checkpoint.role}, {actor.description}, from {file.name}"
    policy.files = (file, config.file) if config.file else (file,)
    if not config.file and not recipe.groups:
        policy.notices = (
            f"no {CONFIG} names its groups of observations; if it saw several, list them in `env.groups`",
        )
    return policy, digest([digest_files([file]), config.identity()])


def _critic(checkpoint: Checkpoint, config: RunConfig, actor: Model) -> Model | None:
    """feint gives a policy only what its actor sees, so a critic that saw anything else is left out."""
    if checkpoint.critic is None or not config.critic_activation:
        return None
    critic = Model(checkpoint.critic, config.critic_activation)
    return critic if critic.outputs == 1 and critic.may_share_inputs(actor) else None
