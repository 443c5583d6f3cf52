"""Runs an RLlib algorithm, and keeps the policy that did best on fitting seeds."""

import copy
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import ClipReward, DtypeObservation, TransformObservation
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune import register_env

from feint.attacks import descent
from feint.attacks.learned import Monitor
from feint.digests import digest
from feint.envs import make_env
from feint.envs.recipe import Recipe
from feint.envs.team import Team
from feint.rollout.episodes import play
from feint.rollout.stepper import MAX_STEPS, Stepper
from feint.seeds import MAX_SEED, Split
from feint.training.base import CONVOLUTIONS, Training
from feint.training.checkpoints import packed, unpacked
from feint.training.export import CardExporter
from feint.victims.card import CardPolicy, write_card
from feint.victims.card_schema import Card
from feint.victims.export import card_of
from feint.victims.inspection import probes
from feint.victims.policy import Policy
from feint.victims.rllib.connectors import frozen_filter


def learners_env(recipe: Recipe) -> gymnasium.Env:
    """Float32 observations. Atari frames are channels-last on [0, 1], and its rewards are clipped to ±1."""
    env = make_env(recipe)
    if isinstance(env.unwrapped, Team):
        return env.unwrapped.with_state(env)
    if recipe.atari is None:
        return DtypeObservation(env, np.float32)
    space = gymnasium.spaces.Box(0, 1, (*recipe.atari.resize, recipe.atari.stack), np.float32)
    return ClipReward(TransformObservation(env, lambda x: np.moveaxis(x, 0, -1) / np.float32(255), space), -1, 1)


def _learners_envs(recipe: Recipe, count: int) -> VectorEnv:
    env = make_env(recipe)
    faster = env.many(count) if isinstance(env, Team) else None
    env.close()
    return faster or SyncVectorEnv([lambda: learners_env(recipe)] * count)


def _default_model(training: Training) -> DefaultModelConfig:
    if training.pixels:
        filters = [[*layer, "valid"] for layer in CONVOLUTIONS]
        return DefaultModelConfig(conv_filters=filters, head_fcnet_hiddens=training.widths, vf_share_layers=True)
    return DefaultModelConfig(
        fcnet_hiddens=training.widths,
        fcnet_activation=training.activation,
        vf_share_layers=False,
        free_log_std="discrete_actions" not in training.traits().offers,
    )


def build_algorithm(training: Training, gpu: bool = False, steps_done: int = 0) -> Any:
    """The learner is in this process, on the GPU that its worker holds. A resumed one plays other episodes."""
    recipe, name = training.env, f"feint-{digest(training.env.model_dump(mode='json'))}"
    register_env(name, lambda context: _learners_envs(recipe, context["num_envs"]))
    config = (
        training.rllib_config()
        .environment(name, disable_env_checking=True)
        .training(gamma=training.gamma)
        # Without a timeout, a slow runner delays a batch but never changes what is in it.
        .env_runners(
            num_env_runners=training.runners,
            num_envs_per_env_runner=training.envs_per_runner,
            sample_timeout_s=None,
            gym_env_vectorize_mode="vector_entry_point",
        )
        .learners(num_gpus_per_learner=int(gpu))
        .debugging(seed=int(Split.FIT + training.seed + steps_done % MAX_SEED), log_level="ERROR", log_sys_usage=False)
    )
    if not training.own_module:
        config.rl_module(model_config=_default_model(training))
    if training.normalize:
        config.env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
    with warnings.catch_warnings(action="ignore"):
        return config.build_algo()


def export(training: Training, algorithm: Any) -> tuple[Card, dict[str, Any]]:
    exporter = CardExporter(training, algorithm.learner_group.get_weights()["default_policy"])
    connectors = algorithm.env_runner._env_to_module.connectors
    normalizer = frozen_filter(connectors[0]) if training.normalize else None
    return exporter.card(normalizer), exporter.tensors


def _snapshot(training: Training, algorithm: Any) -> tuple[Policy, Callable[[], tuple[Any, dict[str, Any]]]]:
    """The policy as it stands, and what makes its card."""
    if training.own_module:
        policy = training.policy(algorithm.get_module())
        return policy, lambda: card_of(policy, probes(training.env, 16), f"{training.algorithm} on {training.env.name}")
    card, tensors = export(training, algorithm)
    return CardPolicy(card, tensors), lambda: (card, tensors)


def _state(algorithm: Any) -> dict[str, Any]:
    """Weights, optimiser, normaliser and step counts, in the order in which they must be set."""
    state = algorithm.get_state()
    learner = {part: state["learner_group"]["learner"][part] for part in ("rl_module", "optimizer", "weights_seq_no")}
    counters = {name: stat for name, stat in state["metrics_logger"]["stats"].items() if name.endswith("_lifetime")}
    parts = {"metrics_logger": {"stats": counters}, "env_runner": state["env_runner"]}
    return copy.deepcopy(parts | {"learner_group": {"learner": learner}})


def _restore(algorithm: Any, state: dict[str, Any]) -> None:
    for name, part in state.items():
        algorithm.set_state({name: part})


@dataclass
class _Course:
    """How far training has come."""

    steps: int = 0
    curve: list[tuple[int, float]] = field(default_factory=list)
    best: float = -math.inf
    best_state: dict[str, Any] = field(default_factory=dict)
    resumed_at: list[int] = field(default_factory=list)


def train(training: Training, folder: Path, monitor: Monitor, gpu: bool = False) -> dict[str, Any]:
    """Write the best policy into `folder` as a card. Returns the steps used and the evaluations along the way.

    A checkpoint holds no replay buffer and no running episode, so a resumed training ends with other weights.
    """
    every = training.check_every or max(training.steps // 20, 1)
    seeds = Split.FIT.seeds(training.seed, training.check_episodes)
    written, state = unpacked(kept) if (kept := monitor.resume()) else ({}, {})
    course = _Course(**written)
    course.resumed_at += [course.steps] * bool(state)
    algorithm, saved = build_algorithm(training, gpu, course.steps), time.monotonic()
    try:
        _restore(algorithm, state)
        while course.steps < training.steps and (training.stop_return is None or course.best < training.stop_return):
            before, course.steps = course.steps, int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
            monitor.report(min(course.steps / training.steps, 1))
            if course.steps // every > before // every or course.steps >= training.steps:
                stepper = Stepper(_snapshot(training, algorithm)[0], max_steps=MAX_STEPS)
                score = fmean(episode["return"] for episode in play(stepper, None, seeds))
                course.curve.append((course.steps, score))
                monitor.log(course.steps, {"clean_return": score})
                if score >= course.best:
                    course.best, course.best_state = score, _state(algorithm)
            if time.monotonic() - saved >= descent.CHECKPOINT_SECONDS:
                monitor.checkpoint(packed((vars(course), _state(algorithm))))
                saved = time.monotonic()
        _restore(algorithm, course.best_state)
        write_card(folder, *_snapshot(training, algorithm)[1]())
    finally:
        algorithm.stop()
    return {"steps": course.steps, "curve": course.curve, "resumed_at": course.resumed_at}
