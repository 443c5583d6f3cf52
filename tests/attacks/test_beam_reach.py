"""`beam` and `student` cover the whole episode and every number of the surface, however little work they are given."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import feint
import toys
from feint.base.seeds import Split
from feint.rollout.recorders.episodes import play
from feint.simulators.recipe import Recipe
from feint.victims import load_policy

LITTLE_WORK = {"train_steps": 0, "work": 50}


class LateFine(gymnasium.Env):
    """Action 1 at the first step costs 500 at the last. At the second it ends the episode, which looks far worse."""

    action_space = Discrete(2)

    def __init__(self, length, width):
        self.length, self.observation_space = length, Box(-np.inf, np.inf, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.owes = 0
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.time += 1
        self.owes |= int(action) * (self.time == 1)
        last = self.time == self.length
        seen = np.zeros(self.observation_space.shape, np.float32)
        seen[1:2] = self.owes
        return seen, -500.0 if last and self.owes else 1.0, last or (self.time == 2 and action == 1), False, {}


def worst_return(tmp_path, attack, scores, length, width, **threat):
    victim = feint.TorchPolicy(toys.Function(scores), lambda: LateFine(length, width))
    threat |= {"norm": "linf", "eps": 0.1}
    arena = toys.arena(victim, max_steps=length, **threat)
    attacker = toys.fit(toys.sized(attack, arena), arena, tmp_path)
    return sum(step.reward.item() for step in toys.transitions(victim, attacker, [0], length, **threat))


@pytest.mark.parametrize("attack", [{"beam": LITTLE_WORK}, {"student": {"train_steps": 50}}])
def test_it_finds_a_failure_at_the_last_step(tmp_path, attack):
    found = worst_return(tmp_path, attack, lambda x: torch.stack([0.05 + 0 * x[:, 0], x[:, 0]], -1), 50, 2)
    assert found == 49 - 500


def test_by_queries_it_moves_each_number_by_itself(tmp_path):
    def scores(seen):
        return torch.stack([13.5 + 0 * seen[:, 0], seen @ torch.tensor([1.0, -1.0] * 70)], -1)

    assert worst_return(tmp_path, {"beam": LITTLE_WORK}, scores, 1, 140, access="query") == -500


def test_it_keeps_to_a_plan_that_balances_the_victim_where_rounding_grows(tmp_path, shared_victims):
    """From this start the pendulum can be held near the bottom, where each step costs from 7.5 to 10."""
    victim = load_policy(str(shared_victims / "sb3/ppo/Pendulum-v1"), Recipe(id="Pendulum-v1"))[0]
    arena = toys.arena(victim, norm="linf", eps=0.1)
    attacker = toys.fit(toys.sized({"beam": {"train_steps": 0}}, arena), arena, tmp_path)
    [episode] = play(arena.stepper(), attacker, [Split.SELECT + 25])
    assert episode["return"] < -8.5 * 200
