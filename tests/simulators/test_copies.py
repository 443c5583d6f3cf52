"""A copy is trusted only if it follows its original, wherever the state is kept, and knows no noise to come."""

import array
import functools
import hashlib
import itertools
import math
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from feint.simulators import make_env
from feint.simulators.following import why_not_copied
from feint.simulators.foresight import why_copies_foretell
from feint.simulators.recipe import Recipe
from feint.simulators.saving import copy_state


class Task(gymnasium.Env):
    """It pays what `pay(action)` gives, and `setup(env, seed)` makes that at each reset."""

    observation_space, action_space = Box(-99, 99, (1,)), Discrete(3)

    def __init__(self, name):
        self.name = name

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.pay = SETUPS[self.name](self, seed)
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(self.pay(int(action))), False, self.time == 30, {}


def recipe_of(name):
    return Recipe.parse(lambda: Task(name))


class Counter:
    total = 0

    def __call__(self, action):
        if action:
            self.total += action
        return self.total


class Slotted:
    __slots__ = ("total",)

    def add(self, action):
        self.total = getattr(self, "total", 0) + action
        return self.total


def closure(*_):
    total = 0

    def add(action):
        nonlocal total
        total += action
        return total

    return add


def summed(actions, action):
    actions.append(action)
    return sum(actions)


def in_object_array(*_):
    counters = np.array([Counter()])
    return lambda action: counters[0](action)


def through_a_view(*_):
    whole = np.zeros(3)
    part = whole[1:]
    return lambda action: np.add(part, action, out=part)[0] + whole.sum()


def from_torch(env, _):
    env.level = torch.zeros(1).numpy()
    return lambda action: np.add(env.level, action, out=env.level)[0]


def weakly_held(env, _):
    env.counter = Counter()
    return weakref.proxy(env.counter)


@dataclass(eq=False)
class Ground:
    grip: float


ICE, TAR = Ground(0.1), Ground(1.0)


def chosen_constant(env, seed):
    env.ground = (ICE, TAR)[env.np_random.integers(2)]
    return lambda action: action * env.ground.grip + (env.ground is ICE)


def sampled_space(env, seed):
    space = Discrete(9, seed=seed)
    return lambda _: space.sample()


def logged(*_):
    LOG.append("reset")
    return lambda action: LOG.append(action) or cached(action)


@functools.cache
def cached(action):
    return action**2


LOG = []
COPIED = {
    "callable object": lambda *_: Counter(),
    "method and slots": lambda *_: Slotted().add,
    "closure": closure,
    "partial": lambda *_: functools.partial(summed, []),
    "default argument": lambda *_: lambda action, actions=[]: summed(actions, action),
    "iterator": lambda *_: lambda action, ticks=itertools.count(): action * next(ticks),  # noqa: B008
    "compiled container": lambda *_: functools.partial(summed, array.array("i")),
    "object array": in_object_array,
    "view": through_a_view,
    "torch's memory": from_torch,
    "weak proxy": weakly_held,
    "chosen constant": chosen_constant,
    "sampled space": sampled_space,
    "global log and cache": logged,
}


def generator(*_):
    def trips():
        run = 0
        while True:
            run = (run + 1) * ((yield run > 25) == 2)

    next(running := trips())
    return running.send


def on_the_class(*_):
    Ground.run = 0
    return lambda action: setattr(Ground, "run", (Ground.run + 1) * (action == 2)) or Ground.run > 99


def in_the_module(*_):
    HEAT.level = 0.0
    return lambda action: setattr(HEAT, "level", HEAT.level + action) or HEAT.level > 999


HEAT = SimpleNamespace()
REFUSED = {"a generator": generator, "Ground.run": on_the_class, "HEAT.level": in_the_module}


def private_lcg(env, seed):
    env.key = seed

    def pay(action):
        env.key = (1103515245 * env.key + 12345) % 2**31
        return action == (env.key >> 16) % 3

    return pay


def raw_key(env, seed):
    env.key = env.np_random.integers(2**32, size=2, dtype=np.uint32)

    def pay(action):
        env.key = np.frombuffer(hashlib.sha256(env.key.tobytes()).digest()[:8], np.uint32)
        return action * (env.key[0] / 2**32)

    return pay


def drawn(make, read):
    def setup(env, _):
        env.drawn = make(env.np_random)
        return lambda action: read(env.drawn, env.time, action)

    return setup


FORETOLD = {
    "seed and step": lambda env, seed: lambda action: action == np.random.default_rng([seed, env.time]).integers(3),
    "rare gust": lambda env, seed: lambda _: np.random.default_rng([seed, env.time]).random() < 1e-4,
    "lcg": private_lcg,
    "raw key": raw_key,
    "text": drawn(lambda rng: rng.bytes(4).hex(), lambda key, t, _: hashlib.md5(f"{key}{t}".encode()).digest()[0]),
    "hashed fraction": drawn(lambda rng: rng.random(), lambda x, t, _: math.sin(91 * x + t) * 43758.5 % 1),
    "coins": drawn(lambda rng: rng.integers(2, size=31), lambda coins, t, action: coins[t] == action % 2),
    "popped": drawn(lambda rng: rng.normal(size=40).tolist(), lambda gusts, _, action: gusts.pop() + action),
    "iterated": drawn(lambda rng: iter(rng.normal(size=40)), lambda gusts, *_: next(gusts)),
    "dealt": drawn(lambda rng: list(rng.permutation(99)), lambda deck, _, action: action and deck.pop()),
    "events": drawn(lambda rng: set(rng.integers(30, size=6).tolist()), lambda gusts, t, _: t in gusts),
    "time last": drawn(lambda rng: rng.normal(size=(2, 31)), lambda gusts, t, _: gusts[:, t].sum()),
    "start in a table": drawn(lambda rng: int(rng.integers(5000)), lambda start, t, _: TABLE[start + t]),
}
TABLE = np.random.default_rng(0).normal(size=6000)


def walk_on(env, _):
    env.ground, env.place = env.np_random.normal(size=70), 0

    def pay(action):
        env.place += action
        return env.ground[env.place]

    return pay


FIXED = {
    "fresh noise": lambda env, _: lambda action: action * env.np_random.normal(),
    "torch's noise": drawn(
        lambda rng: torch.Generator().manual_seed(int(rng.integers(99))), lambda g, *_: torch.rand(1, generator=g)
    ),
    "hidden mass": drawn(lambda rng: rng.uniform(1, 2), lambda mass, t, action: t * action / mass),
    "hidden payoffs": drawn(lambda rng: rng.normal(size=3), lambda payoffs, _, action: payoffs[action]),
    "hidden goal": drawn(lambda rng: int(rng.integers(9000)), lambda goal, t, action: -abs(goal - t * action)),
    "task by seed": lambda env, seed: lambda action: action == seed % 3,
    "hidden terrain": walk_on,
}
SETUPS = COPIED | REFUSED | FORETOLD | FIXED


@pytest.mark.parametrize("name", COPIED)
def test_state_is_copied_wherever_it_is_kept(name):
    recipe = recipe_of(name)
    for seed in range(4):
        env, twin, unseen = (make_env(recipe) for _ in range(3))
        for each, own, actions in ((env, seed, [0, seed % 3]), (unseen, seed, [0, seed % 3]), (twin, 9, [2, 2, 1])):
            each.reset(seed=own)
            list(map(each.step, actions))
        copy_state(env, twin, None)
        first, second, third = ([each.step(action)[1] for action in (1, 2, 0)] for each in (twin, env, unseen))
        assert first == second == third
    assert not why_not_copied(recipe) and (ICE.grip, TAR.grip) == (0.1, 1)


@pytest.mark.parametrize("cause", REFUSED)
def test_state_that_cannot_be_copied_is_named_although_random_play_never_shows_it(cause):
    assert cause in why_not_copied(recipe_of(cause))


@pytest.mark.parametrize("name", FORETOLD | FIXED)
def test_noise_that_a_copy_knows_is_told_from_hidden_state(name):
    assert name in FORETOLD or not why_not_copied(recipe_of(name))
    assert bool(why_copies_foretell(recipe_of(name))) == (name in FORETOLD)


class Payload(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        model, heavy = self.unwrapped.model, seed % 50 == 49
        model.body_mass[1], model.opt.gravity[2], model.opt.density = (9, -5, 3) if heavy else (3, -9.81, 0)
        return super().reset(seed=seed, options=options)


def test_mujocos_model_is_copied_with_its_data():
    recipe = Recipe.parse(lambda: Payload(gymnasium.make("Hopper-v5")))
    with make_env(recipe) as env, make_env(recipe) as twin:
        env.reset(seed=49)
        twin.reset(seed=0)
        copy_state(env, twin, None)
        assert all(np.array_equal(env.step(push)[0], twin.step(push)[0]) for push in np.eye(3))
    assert not why_not_copied(recipe) and not why_copies_foretell(recipe)


def rebuilt(env, seed):
    balls = "<body><freejoint/><geom size='1'/></body>" * (1 + seed % 3)
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{balls}</worldbody></mujoco>")
    data = mujoco.MjData(model)
    return lambda action: mujoco.mj_step(model, data, 1 + action) or data.qpos.sum()


SETUPS["rebuilt"] = rebuilt


def test_a_model_that_each_reset_builds_anew_is_copied():
    assert not why_not_copied(recipe_of("rebuilt"))


def test_sticky_actions_are_copied():
    assert not why_not_copied(Recipe.parse({"id": "ALE/Pong-v5", "atari": {"sticky_probability": 0.9}}))


class FixedStart(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


def sticky_pong():
    return gymnasium.make("ale_py:ALE/Pong-v5", obs_type="ram")


def test_box2d_and_the_emulators_own_sticky_actions_are_not_trusted():
    assert "LunarLander.world" in why_not_copied(Recipe.parse(lambda: FixedStart(gymnasium.make("LunarLander-v3"))))
    assert "sticky actions" in why_not_copied(Recipe.parse(sticky_pong))
