"""What a learner is shown of a batched simulator."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from feint.base.errors import InputError
from feint.simulators.backends import batched_of
from feint.simulators.recipe import Recipe
from feint.training.envs import learners_envs
from feint.training.simulator_envs import SimulatorEnvs

pytest.importorskip("mujoco_playground")
WALK = Recipe(id=f"{Path(__file__).parents[1] / 'jax_tasks.py'}:walk_for_training")


def played(envs, steps):
    """[steps, envs] of places, rewards and the two flags. The first walks off the edge, and the second runs out."""
    assert not envs.reset(seed=0)[0][:, 0].any()
    seen, *rest, _ = zip(*(envs.step(np.array([[1.0], [0.25]])) for _ in range(steps)), strict=True)
    return np.array(seen)[..., 0], *map(np.array, rest)


def test_a_learner_gets_the_wrapped_rewards_each_final_observation_and_then_a_step_for_the_reset():
    envs = learners_envs(WALK, 2)
    places, rewards, terminated, truncated = played(envs, 8)
    assert isinstance(envs.unwrapped, SimulatorEnvs)
    assert places.T.tolist() == [[1, 2, 3, 0, 1, 2, 3, 0], [0.25, 0.5, 0.75, 1, 1.25, 1.5, 0, 0.25]]
    assert np.array_equal(rewards, 2 * (places > 0))
    assert np.array_equal(terminated, places == 3) and np.array_equal(truncated, places == 1.5)


def test_a_simulator_of_a_fixed_size_is_always_full_and_the_step_that_it_hides_is_not_paid():
    backend = replace(batched_of(WALK), size=2)
    places, rewards, terminated, _ = played(SimulatorEnvs(backend, 2, backend.observations), 6)
    assert places[:, 0].tolist() == [1, 2, 3, 1, 2, 3]
    assert rewards[:, 0].tolist() == [1, 1, 1, 0, 1, 1]
    assert np.array_equal(terminated, places == 3)
    with pytest.raises(InputError, match="has 2 rows; set `envs_per_runner`"):
        SimulatorEnvs(backend, 3, backend.observations)
