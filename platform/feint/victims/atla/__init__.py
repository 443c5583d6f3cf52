"""The checkpoints that ATLA, SA-PPO, PA-ATLA, WocaR, RADIAL and CAR-PPO share: `policy_model`, and old Gym objects."""

from pathlib import Path
from typing import Any

import torch

from feint.base.digests import digest, digest_files
from feint.base.errors import InputError
from feint.envs import spaces_of
from feint.envs.recipe import Recipe
from feint.victims.atla.checkpoint import is_checkpoint, read_checkpoint, tensor_of
from feint.victims.atla.policy import AtlaPolicy
from feint.victims.policy import Normalizer, Policy

RUNS_CODE = False
_TASKS = ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid")
_ANT_WITH_FORCES = 111


def claims(source: str) -> bool:
    return is_checkpoint(Path(source))


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    checkpoint = read_checkpoint(Path(source))
    saved = checkpoint["envs"][0]
    normalizer = _normalizer(saved.state_filter)
    recipe = env or _recipe(saved.env, saved.num_features)
    policy = AtlaPolicy(checkpoint["policy_model"], checkpoint.get("val_model"), spaces_of(recipe)[1])
    policy.recipe = recipe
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


def _recipe(saved: Any, features: int) -> Recipe:
    while hasattr(saved, "env"):
        saved = saved.env
    task = type(saved).__name__.removesuffix("Env")
    if task not in _TASKS:
        raise InputError(f"it was trained on {task}, which feint cannot name; give its `env`")
    # Ant-v2's contact forces were always zero on MuJoCo 2, and its successor leaves them out.
    padding = {"wrappers": [{"pad_zeros": {"size": features}}]} if (task, features) == ("Ant", _ANT_WITH_FORCES) else {}
    return Recipe.parse({"id": f"{task}-v2", **padding}).current()
