"""Runs an algorithm of RLlib's."""

import contextlib
import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.tune import register_env
from torch import Tensor

from feint.base.digests import digest
from feint.hardening.defenses import Penalty
from feint.hardening.vector_attack import VectorAttack
from feint.training.algorithm import STEPS
from feint.training.base import Training
from feint.training.envs import first_seed, learners_envs
from feint.victims.graph.export import traced_card
from feint.victims.policy import Normalizer, Policy
from feint.victims.rllib.connectors import frozen_filter
from feint.victims.rllib.internals import has_started, local_learner, observation_connectors


class _Penalised:
    penalty: Callable[[Tensor], Tensor] | None = None
    """Of a batch of the module's inputs."""

    def compute_loss_for_module(self: Any, *, batch: Any, **keywords: Any) -> Tensor:
        loss = super().compute_loss_for_module(batch=batch, **keywords)  # type: ignore[misc]
        if self.penalty is None:
            return loss
        with torch.device(loss.device) if loss.is_cuda else contextlib.nullcontext():
            return loss + self.penalty(batch["obs"].float())


def _algorithm(training: Training, gpu: bool, steps_done: int) -> Any:
    """The learner is in this process, on the GPU that its worker holds."""
    recipe = training.env
    name = f"feint-{digest(recipe.model_dump(mode='json'))}"
    register_env(name, lambda context: learners_envs(recipe, context["num_envs"]))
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
        .debugging(seed=first_seed(training.seed, steps_done), log_level="ERROR", log_sys_usage=False)
    )
    if training.normalize:
        config.env_runners(env_to_module_connector=lambda env, spaces, device: MeanStdFilter())
    if training.hardening:
        config.learners(learner_class=type("Learner", (_Penalised, config.learner_class), {}))
    with warnings.catch_warnings(action="ignore"):
        algorithm = config.build_algo()
    # RLlib makes a folder under ~/ray_results for each algorithm, and never uses or removes it.
    with contextlib.suppress(OSError):
        Path(algorithm.logdir).rmdir()
    return algorithm


class RLlibTrainer:
    def __init__(self, training: Training, gpu: bool = False, steps_done: int = 0) -> None:
        self._training, self.algorithm = training, _algorithm(training, gpu, steps_done)
        self._frozen: Policy | None = None

    def advance(self) -> int:
        return int(self.algorithm.train()["env_runners"][STEPS])

    @property
    def module(self) -> Any:
        return local_learner(self.algorithm).module[DEFAULT_MODULE_ID]

    def _normalizer(self) -> Normalizer | None:
        if not self._training.normalize:
            return None
        connector = observation_connectors(self.algorithm)[0]
        if not has_started(connector) or connector.get_state()[None]["running_stats"][0]["num_pushes"] < 2:
            shape = self.module.observation_space.shape
            return Normalizer(torch.zeros(shape).double(), torch.ones(shape).double())
        return frozen_filter(connector)

    def policy(self) -> Policy:
        self._frozen = self._frozen or self._training.untrained().eval().requires_grad_(False)
        self._frozen.load_state_dict(self.module.policy.state_dict())
        self._frozen.normalizer = self._normalizer() or self._frozen.normalizer
        return self._frozen

    def card(self) -> tuple[Any, dict[str, Any]]:
        card, tensors = traced_card(self.policy())
        source = {"trained_by": "RLlib", "settings": self._training.model_dump(mode="json", exclude={"env"})}
        return card.model_copy(update={"source": source}), tensors

    def set_attack(self, attack: VectorAttack) -> None:
        """On what the runners' environments show from now on."""
        self.algorithm.env_runner_group.foreach_env_runner(
            lambda runner: setattr(runner.env.env, "attack", attack), local_env_runner=not self._training.runners
        )

    def penalise(self, penalty: Penalty) -> None:
        """A threat is stated on raw observations, and RLlib's normaliser does its work before the module."""
        policy = copy.copy(self.module.policy)
        if normalizer := self._normalizer():
            device = next(policy.parameters()).device
            policy.normalizer = replace(normalizer, mean=normalizer.mean.to(device), std=normalizer.std.to(device))

        def of_inputs(inputs: Tensor) -> Tensor:
            return penalty(policy, inputs * policy.normalizer.std + policy.normalizer.mean if normalizer else inputs)

        local_learner(self.algorithm).penalty = of_inputs

    def state(self) -> dict[str, Any]:
        """Weights, optimiser, normaliser and step counts, in the order in which they must be set."""
        state = self.algorithm.get_state()
        learner = {
            part: state["learner_group"]["learner"][part] for part in ("rl_module", "optimizer", "weights_seq_no")
        }
        counters = {name: stat for name, stat in state["metrics_logger"]["stats"].items() if name.endswith("_lifetime")}
        parts = {"metrics_logger": {"stats": counters}, "env_runner": state["env_runner"]}
        return copy.deepcopy(parts | {"learner_group": {"learner": learner}})

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in state.items():
            self.algorithm.set_state({name: part})

    def stop(self) -> None:
        self.algorithm.stop()
