from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

import toys
from feint.hardening.experience import Player, usual_states
from feint.hardening.learners import PPO
from feint.hardening.opponents import Opponents
from feint.learning.descent import seeded
from feint.metrics import LENGTH, RETURN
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
    opponents = Opponents(replace(arena, models=[student]), [], None, steps=200, seed=0)
    opponents.challenge()
    with seeded(0) as rng, closing(Player(arena, student, opponents, usual_states(arena), rng)) as player:
        learner = PPO(player, rng, steps=640, director=None)
        for _ in range(12):
            learner.train()
    return distance() / at_first


def test_ppo_keeps_to_the_originals_actions_only_where_the_metric_leaves_the_reward_out():
    assert distance_left(LENGTH) < 0.5
    assert distance_left(RETURN) > 1
