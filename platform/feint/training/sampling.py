"""What the training steps of feint's own RLlib algorithms begin with."""

from typing import Any

from feint.victims.rllib.internals import sample_episodes

STEPS = "num_env_steps_sampled_lifetime"


def sampled(algorithm: Any) -> list[Any]:
    """A fragment from each runner, as pieces of episodes."""
    episodes, results = sample_episodes(algorithm)
    algorithm.metrics.aggregate(results, key="env_runners")
    return episodes


def steps_of(algorithm: Any) -> int:
    return algorithm.metrics.peek(("env_runners", STEPS), default=0)
