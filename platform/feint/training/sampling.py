"""What the training steps of feint's own RLlib algorithms begin with."""

from typing import Any

from ray.rllib.execution.rollout_ops import synchronous_parallel_sample

STEPS = "num_env_steps_sampled_lifetime"


def sampled(algorithm: Any) -> list[Any]:
    """A fragment from each runner, as pieces of episodes."""
    episodes, results = synchronous_parallel_sample(
        worker_set=algorithm.env_runner_group,
        concat=True,
        sample_timeout_s=algorithm.config.sample_timeout_s,
        _uses_new_env_runners=True,
        _return_metrics=True,
    )
    algorithm.metrics.aggregate(results, key="env_runners")
    return episodes


def steps_of(algorithm: Any) -> int:
    return algorithm.metrics.peek(("env_runners", STEPS), default=0)
