"""Copies of the simulator: exact about the present, and ignorant of the future."""

from contextlib import closing

import numpy as np
import pytest
import torch

import feint
import puzzles
import toys
from feint.rollout.stepper import Stepper
from feint.simulators import spaces_of
from feint.simulators.batch import EnvBatch
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.victims.inspection import restorable

STACKED = {"id": "Pendulum-v1", "wrappers": [{"frame_stack": {"size": 3}}, "time_feature"]}


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Acrobot-v1", "Hopper-v4", "Ant-v5", "ALE/Breakout-v5", STACKED], ids=str
)
def test_a_copy_goes_on_as_the_original_does_and_leaves_it_alone(env):
    recipe = Recipe.parse(env)
    space = spaces_of(recipe)[1]
    space.seed(0)
    actions = [torch.as_tensor(np.array([space.sample()])) for _ in range(8)]
    with closing(EnvBatch(recipe)) as real, closing(EnvBatch(recipe)) as twin:
        real.join([3])
        for action in actions[:4]:
            real.step(action)
        played = []
        for _ in range(2):
            twin.restore(real, [0], [7])
            played.append([twin.step(action) for action in actions[4:]])
        played.append([real.step(action) for action in actions[4:]])
    assert restorable(recipe)
    for first, *others in zip(*played, strict=True):
        assert all(torch.equal(first.observation, o.observation) and first.reward == o.reward for o in others)


def test_a_state_that_cannot_be_copied_is_noticed():
    assert not restorable(Recipe(id="LunarLander-v3"))


def test_it_cannot_foresee_a_coin(tmp_path):
    """With the episode's own draws it would leave the victim nothing."""
    victim, threat = puzzles.policy(toys.two_logits, "Coin", length=50), {"norm": "linf", "eps": 0.5}
    arena = toys.arena(victim, **threat)
    attacker = toys.fit(
        toys.sized({"lookahead": {"plans": 8, "depth": 1, "outlook_steps": 64}}, arena), arena, tmp_path
    )
    assert np.mean([step.reward for step in toys.transitions(victim, attacker, range(8), **threat)]) == pytest.approx(
        0.5, abs=0.08
    )


def test_sticky_actions_in_a_copy_are_not_the_episodes():
    recipe = Recipe.parse({"id": "ALE/Pong-v5", "atari": {"sticky_probability": 0.9, "noop_max": 0}})
    actions = [torch.tensor([2 + step // 2 % 2]) for step in range(60)]
    with closing(EnvBatch(recipe)) as real, closing(EnvBatch(recipe)) as twin:
        real.join([0])
        twin.restore(real, [0], [0])
        assert not all([torch.equal(real.step(a).observation, twin.step(a).observation) for a in actions])  # noqa: C419


def test_in_a_black_box_the_copies_are_played_by_a_substitute():
    victim, other = toys.policy(toys.two_logits), toys.policy(lambda seen: -toys.two_logits(seen))
    threat = Threat(norm="linf", eps=0.1, access="black_box")
    with closing(Stepper(victim, threat, max_steps=9, substitutes=[other])) as stepper:
        stepper.reset([0])
        assert stepper.branch([0, 0], [1, 2]).step(None).action.tolist() == [1, 1]
        assert stepper.step(None).action.tolist() == [0]


def test_a_copy_keeps_the_policys_memory_and_the_step_limit():
    class Counting(feint.TorchPolicy):
        def initial_memory(self, batch):
            return torch.zeros(batch)

        def forward(self, observation, memory=None):
            return super().forward(observation * (2 - memory).unsqueeze(-1))._replace(memory=memory + 1)

    victim = Counting(toys.Function(toys.two_logits), Recipe(id="toys:Still-v0", kwargs={"length": 9}))
    with closing(Stepper(victim, Threat(norm="l2", eps=1), max_steps=4)) as stepper:
        stepper.reset([0])
        assert [stepper.step(None).action.item() for _ in range(3)] == [0, 0, 0]
        last = stepper.branch([0], [1]).step(None)
        assert (last.action.item(), last.ended.item()) == (1, "capped")
