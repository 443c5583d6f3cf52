from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import toys
from feint.hardening.experience import Sampler, usual_states
from feint.hardening.learners import Imitation, Reinforcement
from feint.hardening.pool import Mixture
from feint.learning.descent import seeded
from feint.metrics import LENGTH, RETURN
from feint.simulators.recipe import Recipe
from feint.victims import load_policy

GAUGES = Path(__file__).with_name("gauges.py")


def distance_left(metric):
    """The share that PPO leaves of a student's distance from the original, under a metric that is blind to it."""
    original = load_policy(f"{GAUGES}:trusting_continuous")[0]
    arena = replace(toys.arena(original, max_steps=10, norm="linf", eps=0.01), metric=metric)
    student = deepcopy(original)
    for weight in student.parameters():
        weight.data *= 2
    state = torch.tensor([[0.1, 1]])

    def distance():
        return float((student(state).actions.greedy() - original(state).actions.greedy()).abs())

    at_first = distance()
    mixture = Mixture([None])
    with seeded(0) as rng, closing(Sampler(arena, student, mixture, usual_states(arena), rng)) as sampler:
        learner = Reinforcement(sampler, None, rng, steps=640)
        for _ in range(12):
            learner.train(lambda _: None)
    return distance() / at_first


def test_ppo_keeps_to_the_originals_actions_only_where_the_metric_leaves_the_reward_out():
    assert distance_left(LENGTH) < 0.5
    assert distance_left(RETURN) > 1


def test_a_round_leaves_the_only_simulator_free_for_its_evaluation(tmp_path):
    rsl_task = pytest.importorskip("rsl_task", reason="needs rsl_rl")
    rsl_task.train(tmp_path, rsl_task.config())
    original = load_policy(str(tmp_path), Recipe(id=f"{rsl_task.FILE}:fixed"))[0]
    arena = toys.arena(original, max_steps=60, norm="linf", eps=0.1)
    with (
        seeded(0) as rng,
        closing(Sampler(arena, deepcopy(original), Mixture([None]), usual_states(arena), rng)) as sampler,
    ):
        learner = Imitation(sampler, None, rng, steps=32)
        for _ in range(2):
            learner.train(lambda _: None)
            assert len(arena.play(Mixture([None]), range(8))) == sampler.rows == 8
