"""Every private member of RLlib's that feint reads. After an upgrade of Ray, this is the file to check.

A module's `_forward` methods are not here where feint only defines them, since RLlib documents them for that.
"""

from typing import Any

from ray.rllib.execution.rollout_ops import synchronous_parallel_sample


class WithoutStepCounts:
    """A mixin for a learner. It leaves out the counters that RLlib logs for each minibatch, which feint never reads."""

    def _log_metrics(self, batch: Any) -> None: ...

    def _log_steps_trained_metrics(self, batch: Any) -> None: ...

    def _compute_off_policyness(self, batch: Any) -> None: ...


def local_learner(algorithm: Any) -> Any:
    return algorithm.learner_group._learner


def remote_runners(algorithm: Any) -> list[Any]:
    """Their actor handles."""
    return list(algorithm.env_runner_group._worker_manager.actors().values())


def sample_episodes(algorithm: Any) -> tuple[list[Any], list[Any]]:
    """A fragment from each runner as pieces of episodes, and each runner's metrics."""
    return synchronous_parallel_sample(
        worker_set=algorithm.env_runner_group,
        concat=True,
        sample_timeout_s=algorithm.config.sample_timeout_s,
        _uses_new_env_runners=True,
        _return_metrics=True,
    )


def observation_connectors(algorithm: Any) -> list[Any]:
    return algorithm.env_runner._env_to_module.connectors


def has_started(mean_std_filter: Any) -> bool:
    """Before its first observation, it has no state to give."""
    return mean_std_filter._filters is not None


def removed_keys(flatten_observations: Any) -> list[str]:
    return flatten_observations._keys_to_remove


def forward_train(module: Any, batch: dict[str, Any]) -> dict[str, Any]:
    """Unlike the public method, it also serves a module that is marked as for inference only."""
    return module._forward_train(batch)


def forward_inference(module: Any, batch: dict[str, Any]) -> dict[str, Any]:
    return module._forward_inference(batch)
