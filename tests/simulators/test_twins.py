"""The twins of classic control, against Gymnasium's own loop, and when feint trusts them."""

from contextlib import closing
from dataclasses import replace
from functools import partialmethod

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, pendulum

import toys
from feint.attacks.gradient import FGSM
from feint.base.seeds import Split
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.rollout.witness import Tape
from feint.simulators.batch import EnvBatch
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import forget_trials
from feint.simulators.twins import classic, equations, open_twin, twin_of

CART_POLE = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
BUDGET = {"norm": "linf", "eps": 0.3}


@pytest.fixture(autouse=True)
def fresh_trials():
    forget_trials()
    yield
    forget_trials()


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v0", {"sutton_barto_reward": True, "max_episode_steps": 17}),
        ("Pendulum-v1", {"g": 3.7}),
        ("Acrobot-v1", {"max_episode_steps": 150}),
        ("MountainCar-v0", {"goal_velocity": 0.01}),
        ("MountainCarContinuous-v0", {"max_episode_steps": 300}),
    ],
)
def test_a_twin_plays_gymnasiums_episodes(name, kwargs):
    twin = twin_of(Recipe(id=name, kwargs=kwargs)).open()
    env = gymnasium.make(name, **kwargs)
    env.action_space.seed(0)
    for seed in range(3):
        twin.keep([])
        seen = env.reset(seed=seed)[0]
        assert np.array_equal(twin.join([seed])[0], seen)
        over = False
        while not over:
            # The larger of two draws while the last reading is positive, which swings the task up to its end.
            action = (max if seen[-1] > 0 else min)(env.action_space.sample(), env.action_space.sample())
            seen, reward, terminated, truncated, _ = env.step(action)
            outcome = twin.step(torch.as_tensor(np.array([action])))
            assert np.array_equal(outcome.observation[0], seen)
            assert outcome.reward[0] == pytest.approx(reward, abs=1e-9)
            assert (outcome.terminated[0], outcome.truncated[0]) == (terminated, truncated)
            over = terminated or truncated


def test_copies_of_real_rows_go_on_as_those_do_and_keep_their_age():
    recipe = Recipe(id="Pendulum-v1", kwargs={"max_episode_steps": 3})
    with closing(EnvBatch(recipe)) as real, closing(open_twin(recipe, copied=True)) as twin:
        real.join([1, 2])
        real.step(torch.ones(2, 1))
        real.join([3])
        twin.restore(real, [2, 0, 2], [0, 0, 0])
        twin.keep([1, 0, 0, 2])
        for _ in range(2):
            expected, found = real.step(torch.ones(3, 1)), twin.step(torch.ones(4, 1))
    assert isinstance(twin, classic.ClassicControl)
    assert torch.equal(found.observation, expected.observation[[0, 2, 2, 2]])
    assert found.truncated.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    "recipe",
    [{"id": "CartPole-v1", "wrappers": "time_feature"}, lambda: gymnasium.make("CartPole-v1"), "FrozenLake-v1"],
)
def test_only_a_plain_id_has_a_twin(recipe):
    assert twin_of(Recipe.model_validate(recipe)) is None


def test_a_changed_method_or_constant_is_noticed(monkeypatch):
    step = CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda env, action: step(env, 0 if env.state[0] > 2.3 else action))
    monkeypatch.setattr(AcrobotEnv, "torque_noise_max", 0.1)
    assert twin_of(Recipe(id="CartPole-v1")) is None and twin_of(Recipe(id="Acrobot-v1")) is None


@pytest.mark.parametrize(
    ("name", "owner", "key", "replaced"),
    [
        ("Pendulum-v1", pendulum, "angle_normalize", lambda own: lambda angle: own(angle)),
        ("CartPole-v1", gymnasium.wrappers.TimeLimit, "step", lambda own: lambda env, action: own(env, action)),
        ("CartPole-v1", CartPoleEnv, "step", partialmethod),
        ("Acrobot-v1", AcrobotEnv, "dt", lambda own: property(lambda env: own)),
    ],
)
def test_replaced_code_has_no_twin_although_no_trial_could_tell(monkeypatch, name, owner, key, replaced):
    monkeypatch.setattr(owner, key, replaced(getattr(owner, key)))
    assert twin_of(Recipe(id=name)) is None


@pytest.mark.parametrize(
    ("name", "part"),
    [("MountainCar-v0", "_has_arrived"), ("MountainCarContinuous-v0", "_has_arrived"), ("Pendulum-v1", "_within")],
)
def test_the_trial_reaches_goals_and_limits(monkeypatch, name, part):
    faults = {"_has_arrived": lambda env, state: state[0] > 9, "_within": lambda values, bound: values}
    monkeypatch.setattr(equations, part, faults[part])
    assert twin_of(Recipe(id=name)) is None


def test_a_channel_that_changes_the_environment_gets_the_real_one(tmp_path):
    (tmp_path / "wind.py").write_text(
        "import feint\n\nclass Wind(feint.Channel):\n"
        "    def before_step(self, env, perturbation):\n        env.unwrapped.state[2] = 1\n"
    )
    arena = replace(toys.arena(toys.balancer(), channel=f"{tmp_path}/wind.py:Wind", **BUDGET), practises=True)
    with closing(arena.stepper()) as stepper:
        stepper.reset([0])
        for each in (stepper.branch([0], [0]), stepper):
            assert each.step(None).ended.tolist() == ["terminated"]


@pytest.mark.parametrize("error", [0, 1e-6])
def test_evidence_is_of_the_real_environment(monkeypatch, error):
    def generous(*arguments):
        stepped = equations.cart_pole(*arguments)
        return stepped._replace(reward=stepped.reward + error)

    monkeypatch.setitem(classic._EQUATIONS, CART_POLE, generous)
    arena = replace(toys.arena(toys.balancer(), **BUDGET), worst=[], practises=True)
    practised = min(arena.play(FGSM(), range(3)))
    [found] = arena.evidence()
    real = Stepper(arena.models[0], arena.threat, max_steps=500)
    [again] = play(real, Tape.of_text(found["tape"]), [found["seed"]])
    assert found["seed"] >= Split.FIT and found["return"] == again["return"] == again["length"]
    assert practised == pytest.approx(again["return"] * (1 + error), rel=1e-9)
