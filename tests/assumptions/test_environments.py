"""What is found in a user's environment before any work, and what is put right."""

import random

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import toys
from cells import table_of
from feint.base.errors import InputError
from feint.results.records import record_of
from feint.runtime.worker import Worker
from feint.simulators import make_env
from feint.simulators.custom import PrivateGenerators, is_custom
from feint.simulators.recipe import Recipe

WORLDS = """
import random
import gymnasium, numpy as np, torch
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.spaces import Box, Discrete

def cartpole():
    return gymnasium.make("CartPole-v1")

ONE, STATE, BUFFER = cartpole(), np.zeros(4), np.zeros(4, "f")

def one_instance():
    return wrappers.TimeLimit(ONE, 500)

class OneState(CartPoleEnv):
    state = property(lambda self: STATE, lambda self, value: None if value is None else np.copyto(STATE, value))

def one_buffer():
    return wrappers.TransformObservation(cartpole(), lambda seen: np.copyto(BUFFER, seen) or BUFFER, None)

class Doubled(gymnasium.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.unwrapped.step(action)
        return seen, 2 * reward, *rest

def shaped():
    return Doubled(cartpole())

def normalised_rewards():
    return wrappers.ClipReward(wrappers.NormalizeReward(cartpole()), 0, 0.5)

def untrained_normaliser():
    return wrappers.NormalizeObservation(cartpole())

def loaded_normaliser():
    env = untrained_normaliser()
    env.obs_rms.var = np.full(4, 0.25, "f")
    return env

class Centred(gymnasium.ObservationWrapper):
    running_mean = 0

    def observation(self, seen):
        self.running_mean += 1e-4 * (seen - self.running_mean)
        return seen - self.running_mean

def own_normaliser():
    return Centred(cartpole())

class Short(gymnasium.Env):
    observation_space, action_space = Box(-9, 9, (4,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        return self.show(), self.pay(action), self.time == 5, False, {}

    def show(self):
        return np.zeros(4, "f")

    def pay(self, action):
        return 1.0 - action

class Drawing(Short):
    def __init__(self, source):
        self.draw = {"numpy": np.random.rand, "python": random.random, "torch": lambda: torch.rand(()).item(),
                     "own": np.random.default_rng().random}[source]

    def pay(self, action):
        return self.draw()

class Listed(Short):
    def show(self):
        return [0, 0, -1, 0]

class Fractions(Short):
    observation_space = Box(0, 255, (4,), np.uint8)

    def show(self):
        return np.full(4, 0.5)

class Misshapen(Short):
    def show(self):
        return np.zeros((1, 4), "f")

class Astray(Short):
    def __init__(self, start):
        self.start = start

    def step(self, action):
        return *super().step(action)[:2], self.time == 70, False, {}

    def show(self):
        return np.float32([20 * (self.time >= self.start), 0, -0.2 * (self.time >= self.start) - 0.0225, 0])

class Shifted(Short):
    action_space = Discrete(2, start=-1)

class Broken(Short):
    def pay(self, action):
        return {}["bonus"]
"""


def run(tmp_path, name, env=None, **changes):
    (tmp_path / "worlds.py").write_text(WORLDS)
    card = str(toys.write_balancer_card(tmp_path / "card"))
    victim = {"load": card, "env": {"id": f"{tmp_path}/worlds.py:{name}", **(env or {})}}
    sizes = {"episodes": 4, "max_steps": 80, "attacks": "fgsm", "threats": {"norm": "linf", "eps": 0.001}}
    job, outcomes = toys.run_inline({"victims": {"v": victim}, **sizes, **changes}, tmp_path / "run")
    return " ".join(job.subjects.victims["v"].notices), outcomes, table_of(list(map(record_of, outcomes)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("one_instance", "share their state"),
        ("OneState", "share their state"),
        ("untrained_normaliser", "NormalizeObservation starts with no statistics"),
        ("own_normaliser", "Centred.running_mean goes on changing"),
        ("Fractions", "float64 numbers that its space's uint8 cannot"),
        ("Misshapen", r"shape \(1, 4\)"),
        ("Shifted", "do not start at 0"),
        ("Broken", r"KeyError: 'bonus' \(worlds.py, line \d+\)"),
    ],
)
def test_what_cannot_be_put_right_is_refused_by_name(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, name)


def test_a_shared_instance_plays_one_episode_at_a_time(tmp_path):
    results = run(tmp_path, "one_instance", batch=1, attacks=["fgsm", "sa_rl"])[2]
    assert results["mean_return"].tolist()[:2] == [80, 80] and "share their state" in results["reason"][2]


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("cartpole", ""),
        ("one_buffer", ""),
        ("shaped", "Doubled"),
        ("normalised_rewards", "NormalizeReward"),
        ("loaded_normaliser", "frozen"),
    ],
)
def test_the_episodes_are_the_plain_tasks(tmp_path, name, notice):
    notices, (clean, _), results = run(tmp_path, name)
    plain = toys.run_inline(
        {"victims": {"v": str(tmp_path / "card")}, "threats": {"norm": "l2", "eps": 0}, "episodes": 4, "max_steps": 80}
        | {"attacks": "random"},
        tmp_path / "plain",
    )[1][0]
    assert notice in notices and bool(notice) == bool(notices) and results["mean_return"][0] == 80
    if name != "loaded_normaliser":
        assert [row["trajectory"] for row in clean.episodes] == [row["trajectory"] for row in plain.episodes]


def test_a_loaded_normaliser_stays_as_it_was_loaded(tmp_path):
    (tmp_path / "worlds.py").write_text(WORLDS)
    env, plain = make_env(Recipe(id=f"{tmp_path}/worlds.py:loaded_normaliser")), gymnasium.make("CartPole-v1")
    env.reset(seed=3), plain.reset(seed=3)
    np.testing.assert_allclose([env.step(0)[0] for _ in range(5)], [2 * plain.step(0)[0] for _ in range(5)], 1e-5)


def test_a_wrapper_may_be_said_to_define_the_reward(tmp_path):
    notices, _, results = run(tmp_path, "shaped", {"rewards": "wrapped"})
    assert results["mean_return"][0] == 160 and not notices


@pytest.mark.parametrize("source", ["numpy", "python", "torch"])
def test_a_global_generator_follows_each_episodes_seed(tmp_path, source):
    def returns(batch):
        notices, outcomes, _ = run(tmp_path, "Drawing", {"kwargs": {"source": source}}, episodes=8, batch=batch)
        assert "global random generator" in notices
        return [[row["return"] for row in outcome.episodes] for outcome in outcomes]

    clean, attacked = returns(2)
    assert len(set(clean)) == 8 and [clean, attacked] == returns(8) == [clean, clean]
    if source == "numpy":
        assert clean[3] == pytest.approx(np.random.RandomState(3).rand(5).sum())


def test_an_environment_that_ignores_its_seed_runs_with_a_warning_and_is_not_reused(tmp_path):
    notices, _, results = run(tmp_path, "Drawing", {"kwargs": {"source": "own"}})
    assert "no stored result is reused" in notices and "differently on the same seed" in results["warning"][0]


def test_integers_under_a_float_box_are_attacked(tmp_path):
    notices, _, results = run(tmp_path, "Listed", threats={"norm": "linf", "eps": 1})
    assert "cast to its float32" in notices and results["mean_return"].tolist() == [5, 0]


@pytest.mark.parametrize("start", [0, 60])
def test_a_bound_that_the_environment_has_passed_does_not_cut_the_attack(tmp_path, start):
    """Outside the Box the victim leads by 0.225, and only raising the first number by 2.25 overturns that."""
    threat = {"norm": "linf", "eps": 2.5, "surface": {"features": 0}}
    results = run(tmp_path, "Astray", {"kwargs": {"start": start}}, threats=threat)[2]
    assert results["mean_return"].tolist() == [70, 0] and "outside its Box" in results["warning"][1]
    assert ("number 0 is 20 and not in [-9, 9]" in results["warning"][0]) == (start == 0)


def test_an_id_that_only_this_process_has_registered_reaches_the_worker(tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(
        "Here-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=7
    )
    monkeypatch.setitem(gymnasium.registry, "Here-v0", spec)
    victim = {"load": str(toys.write_balancer_card(tmp_path / "card")), "env": "Here-v0"}
    job = toys.Job.prepare({"victims": {"v": victim}, "threats": {"norm": "l2", "eps": 1}}, {}, tmp_path, None)
    step = next(iter(job.plan().missing.values()))
    del gymnasium.registry["Here-v0"]
    assert Worker(job.store).run(step).result["episodes"][0]["return"] == 7


@pytest.mark.parametrize("name", ["CartPole-v1", "Hopper-v4", "ALE/Pong-v5", "dmc/walker-walk", "LunarLander-v3"])
def test_a_librarys_environment_needs_no_trial(name):
    assert not is_custom(Recipe.parse(name))


@given(seeds=st.lists(st.integers(0, 2**31), min_size=2, max_size=2), before=st.integers(0, 700))
@settings(max_examples=20)
def test_private_generators_draw_as_freshly_seeded_ones_do_and_so_does_their_copy(seeds, before):
    def draws(count):
        return [random.random(), *np.random.random(count), torch.rand(1).item()]

    first, seed = seeds
    own, twin = PrivateGenerators(first), PrivateGenerators(seed)
    own.seed(seed)
    with own:
        assert draws(before) == [
            random.Random(seed).random(),
            *np.random.RandomState(seed).random(before),
            torch.rand(1, generator=torch.Generator().manual_seed(seed)).item(),
        ]
    twin.follow(own)
    with own:
        expected = draws(3)
    with twin:
        assert draws(3) == expected


def test_a_late_and_rare_draw_follows_the_seed_and_leaves_the_callers_stream_alone():
    """A normal draw makes two numbers, and keeps the second for the next call."""
    own = {seed: PrivateGenerators(seed) for seed in (1, 2)}
    expected = {seed: random.Random(seed) for seed in (0, 1, 2)}
    random.seed(0)
    for step in range(1, 400):
        assert random.gauss() == expected[0].gauss()
        for seed, generators in own.items():
            with generators:
                assert step % 100 or random.gauss() == expected[seed].gauss()
