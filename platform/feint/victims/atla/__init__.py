"""The checkpoints that ATLA, SA-PPO, PA-ATLA, WocaR, RADIAL and CAR-PPO share: `policy_model`, and old Gym objects."""

from pathlib import Path
from typing import Any

import torch

from feint.base.digests import digest, digest_files
from feint.base.errors import InputError
from feint.simulators import spaces_of
from feint.simulators.contact_forces import with_forces_as_trained
from feint.simulators.recipe import Recipe, other_body
from feint.victims.atla.checkpoint import is_checkpoint, read_checkpoint, tensor_of
from feint.victims.atla.policy import AtlaPolicy
from feint.victims.policy import Normalizer, Policy

RUNS_CODE = False
_TASKS = ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "Swimmer")


def claims(source: str) -> bool:
    return is_checkpoint(Path(source))


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    checkpoint = read_checkpoint(Path(source))
    saved = checkpoint["envs"][0]
    normalizer = _normalizer(saved.state_filter)
    own = _own_recipe(saved.env)
    if not (given := env or own):
        raise InputError(f"it was trained on {_task(saved.env)}, which feint cannot name; give its `env`")
    recipe = with_forces_as_trained(given, normalizer.mean if normalizer else None)
    policy = AtlaPolicy(checkpoint["policy_model"], checkpoint.get("val_model"), spaces_of(recipe)[1])
    policy.recipe = recipe
    policy.notices = other_body(own, recipe) if own else ()
    policy.normalizer = normalizer
    policy.observation_shape = (saved.num_features,)
    return policy, digest([digest_files([Path(source)]), "atla"])


def _normalizer(saved: Any) -> Normalizer | None:
    kind = type(saved).__name__
    if kind == "Identity":
        return None
    if kind != "ZFilter" or not (saved.center and saved.scale):
        raise InputError(
            f"its observations pass through a {kind} that feint does not know; load it in a file.py:function"
        )
    statistics = saved.rs
    std = torch.sqrt(tensor_of(statistics._S) / max(statistics._n - 1, 1))
    return Normalizer(tensor_of(statistics._M), std + 1e-8, saved.clip or None)


def _task(saved: Any) -> str:
    while hasattr(saved, "env"):
        saved = saved.env
    return type(saved).__name__.removesuffix("Env")


def _own_recipe(saved: Any) -> Recipe | None:
    return Recipe(id=f"{_task(saved)}-v2").current() if _task(saved) in _TASKS else None
