"""The back end for Gymnasium's and ale-py's vector environments."""

from contextlib import closing
from functools import partial
from itertools import count, islice

import gymnasium
import numpy as np
import pytest
import torch
from ale_py.vector_env import AtariVectorEnv
from gymnasium import spaces
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import vector as wrappers
from hypothesis import given, settings
from hypothesis import strategies as st

import feint
from feint.base.errors import InputError
from feint.base.seeds import Split
from feint.rollout import collect
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.backends import batched_of
from feint.simulators.batch import open_simulator
from feint.simulators.recipe import Recipe
from feint.threat import Threat

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
COUNTS = spaces.Box(0, 1000, (2,))


class Counter(gymnasium.Env):
    """It shows its age and its length, and pays its age. An odd length ends in a time limit."""

    observation_space, action_space = COUNTS, spaces.Discrete(2)

    def __init__(self, lengths=(2, 3, 4, 7)):
        self.lengths = lengths

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, self.np_random.choice(self.lengths)
        return np.array([0, self.length], np.float32), {"age": 0}

    def step(self, action):
        assert self.age < self.length
        self.age += 1
        over, odd = self.age == self.length, self.length % 2 == 1
        return (
            np.array([self.age, self.length], np.float32),
            self.age,
            over and not odd,
            over and odd,
            {"age": self.age},
        )


class Counters(VectorEnv):
    """The same in arrays, which it gives out and writes to again. It ignores `reset_mask` unless it needs one."""

    single_observation_space, single_action_space = COUNTS, spaces.Discrete(2)

    def __init__(self, num_envs, mode, stated=None, final=True, opaque=False):
        self.num_envs, self.mode, self.final = num_envs, mode, final
        self.metadata = {"autoreset_mode": stated} if stated else {}
        self.observation_space = batch_space(COUNTS, num_envs)
        self.state, self.over = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)
        self.handle = iter(()) if opaque else None

    def restart(self, rows):
        self.state[rows, 0], self.state[rows, 1] = 0, self.np_random.choice((2, 3, 4, 7), rows.sum())
        self.over[rows] = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.restart(options["reset_mask"] if options and self.mode is DISABLED else np.ones(self.num_envs, bool))
        return self.state, {}

    def step(self, actions):
        assert self.mode is not DISABLED or not self.over.any()
        age, length = self.state.T
        age += 1
        self.restart(self.over.copy())
        self.over[:] = age == length
        flags = self.over & (length % 2 == 0), self.over & (length % 2 == 1)
        reward, info = age.copy(), {"age": age.copy() if self.mode is SAME else age}
        if self.mode is SAME and self.over.any():
            last = {"final_obs": self.state.copy(), "final_info": info}
            self.restart(self.over.copy())
            info = {"age": age, **last} if self.final else info
        return self.state, reward, *flags, info


def sync(mode, wrap=lambda env: env, kind=SyncVectorEnv, env=Counter):
    return lambda num_envs: wrap(kind([env] * num_envs, autoreset_mode=mode, copy=False))


def own(*arguments, **keywords):
    return lambda num_envs: Counters(num_envs, *arguments, **keywords)


def scaled(env):
    return wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(env))


EXACT = {
    **{f"sync-{mode.value}": sync(mode) for mode in AutoresetMode},
    **{f"own-{mode.value}": own(mode, mode) for mode in AutoresetMode},
    **{f"unstated-{mode.value}": own(mode) for mode in AutoresetMode},
    **{f"opaque-{mode.value}": own(mode, mode, opaque=True) for mode in AutoresetMode},
    "misstated": own(SAME, NEXT, opaque=True),
    "async": sync(SAME, kind=AsyncVectorEnv),
    "wrapped": sync(NEXT, scaled),
    "wrapped inside": sync(NEXT, env=lambda: gymnasium.wrappers.ClipReward(Counter(), 0, 1)),
    "list of infos": sync(SAME, wrappers.DictInfoToList),
    "torch": lambda num_envs: InTorch(Counters(num_envs, NEXT, NEXT)),
    "fixed size": lambda: Counters(4, NEXT, NEXT),
}
LAST_IS_LOST = {
    "no final": own(SAME, SAME, final=False, opaque=True),
    "no final, misstated": own(SAME, NEXT, final=False, opaque=True),
}


class InTorch(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return torch.from_numpy(self.env.reset(seed=seed)[0]), {}

    def step(self, actions):
        *arrays, info = self.env.step(actions.numpy())
        return *map(torch.from_numpy, arrays), {"age": torch.from_numpy(info["age"])}


def zeros(rows):
    return torch.zeros(rows, dtype=torch.long)


def check_counting(function, dropped, joined, shows_last=True):
    """Each step drops the rows that have ended and perhaps one more, and lets some join."""
    seeds = count(Split.FIT)
    with closing(open_simulator(Recipe(id=function))) as simulator:
        seen, before = simulator.join(list(islice(seeds, 5))), []
        for drop, join in zip(dropped, joined, strict=True):
            outcome = simulator.step(zeros(len(seen)))
            age, length = seen[:, 0].numpy() + 1, seen[:, 1].numpy()
            over = age == length
            assert outcome.observation.tolist() == np.stack([age - over * (not shows_last), length], 1).tolist()
            assert outcome.reward.tolist() == age.tolist() == [outcome.infos[row]["age"] for row in range(len(age))]
            assert outcome.terminated.tolist() == (over & (length % 2 == 0)).tolist()
            assert outcome.truncated.tolist() == (over & (length % 2 == 1)).tolist()
            before.append((outcome, age))
            going = np.setdiff1d(np.flatnonzero(~over), [drop])[::-1]
            simulator.keep(going)
            seen = outcome.observation[going.copy()]
            if join or not len(going):
                first = simulator.join(list(islice(seeds, join or 1)))
                assert not first[:, 0].any()
                seen = torch.cat([seen, first])
    assert all(outcome.infos.numbers("age").tolist() == age.tolist() for outcome, age in before)


@pytest.mark.parametrize("name", EXACT | LAST_IS_LOST)
def test_nothing_of_one_episode_reaches_another(name):
    rng = np.random.default_rng(0)
    steps = 8 if name == "async" else 40
    check_counting(
        (EXACT | LAST_IS_LOST)[name], rng.integers(12, size=steps), rng.integers(3, size=steps), name in EXACT
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["own-NextStep", "opaque-NextStep", "opaque-SameStep", "opaque-Disabled", "wrapped", "fixed size"]),
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 5)), min_size=1, max_size=12),
)
def test_rows_may_come_and_go_in_any_order(name, moves):
    check_counting(EXACT[name], *zip(*moves, strict=True))


def policy(env, inputs=2):
    torch.manual_seed(0)
    return feint.TorchPolicy(torch.nn.Linear(inputs, 2), env)


def returns(victim, seeds, recipe=None):
    return [episode["return"] for episode in play(Stepper(victim, max_steps=1000, recipe=recipe), None, seeds)]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_short_and_long_episodes_are_those_of_the_plain_environment(mode):
    plain = partial(Counter, (5, 500))
    expected = returns(policy(plain), range(6))
    assert set(expected) == {15, 125250}
    assert returns(policy(sync(mode, env=plain)), range(6)) == expected
    assert batched_of(Recipe(id=sync(mode, env=plain))).seeds_each_row


def test_a_sub_environment_that_draws_from_a_global_generator_follows_its_own_seed():
    class Global(Counter):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, np.random.random(), *rest

    assert returns(policy(sync(NEXT, env=Global)), range(4)) == returns(policy(lambda: Global()), range(4))


def cartpoles(num_envs):
    return CartPoleVectorEnv(num_envs)


def test_a_batch_of_cartpoles_is_the_first_episode_of_each_row_in_the_librarys_own_loop():
    victim, env = policy(cartpoles, 4), CartPoleVectorEnv(32)
    seen, total, going = env.reset(seed=7)[0], np.zeros(32), np.ones(32, bool)
    while going.any():
        seen, reward, terminated, truncated, _ = env.step(victim(torch.as_tensor(seen)).actions.greedy().numpy())
        total += reward * going
        going &= ~(terminated | truncated)
    assert returns(victim, range(7, 39)) == total.tolist()
    backend = batched_of(victim.recipe)
    assert (backend.limit, backend.seeds_each_row, backend.why_not_copied) == (500, False, "")


@pytest.mark.parametrize("name", ["own-NextStep", "opaque-NextStep", "wrapped", "fixed size"])
def test_a_batch_does_not_depend_on_what_was_played_before(name):
    with closing(open_simulator(Recipe(id=EXACT[name]))) as simulator:
        firsts = []
        for seeds in (range(9), range(20, 29), range(9), range(30), range(9)):
            simulator.keep([])
            firsts.append(simulator.join(seeds).tolist())
            simulator.step(zeros(len(seeds)))
    assert firsts[0] == firsts[2] == firsts[4] != firsts[1]


@pytest.mark.parametrize(("name", "most"), [("own-NextStep", 1), ("wrapped", 1), ("opaque-NextStep", 8)])
def test_refilling_needs_few_simulators(name, most):
    stepper = Stepper(policy(EXACT[name]), Threat(norm="linf", eps=0.1), max_steps=100)
    seeds = count(Split.FIT)
    with closing(stepper):
        stepper.reset(list(islice(seeds, 64)))
        for _, step in islice(collect(stepper, lambda _: None, seeds), 60):
            assert step.reward.tolist() == (step.clean[:, 0] + 1).tolist() and len(step.reward) == 64
        assert len(stepper._simulator.rows_by_bank()) <= most


def test_a_copied_cartpole_goes_on_as_its_original():
    recipe = Recipe(id=cartpoles)
    with closing(open_simulator(recipe)) as original, closing(open_simulator(recipe)) as copies:
        original.join(range(3))
        original.step(torch.tensor([0, 1, 1]))
        copies.restore(original, [2, 0], [50, 51])
        copies.keep([1, 0, 0])
        for _ in range(5):
            expected = original.step(torch.tensor([1, 0, 0])).observation[[0, 2, 2]]
            assert copies.step(torch.tensor([1, 0, 0])).observation.equal(expected)


def test_rows_that_share_their_draws_or_a_clock_are_not_copied():
    class Noisy(Counters):
        def step(self, actions):
            seen, reward, *rest = super().step(actions)
            return seen, reward + self.np_random.random(self.num_envs), *rest

    class Clocked(Counters):
        def reset(self, **keywords):
            self.clock = 0
            return super().reset(**keywords)

        def step(self, actions):
            self.clock += 1
            return super().step(actions)

    assert "one generator" in batched_of(Recipe(id=lambda num_envs: Noisy(num_envs, NEXT))).why_not_copied
    assert "changes its clock" in batched_of(Recipe(id=lambda num_envs: Clocked(num_envs, NEXT))).why_not_copied


def test_an_idle_place_is_given_a_legal_action():
    class Masked(Counters):
        single_observation_space = spaces.Dict(count=COUNTS, action_mask=spaces.MultiBinary(2))

        def shown(self):
            return {"count": self.state, "action_mask": np.eye(2, dtype=np.int8)[self.state[:, 0].astype(int) % 2]}

        def reset(self, **keywords):
            super().reset(**keywords)
            return self.shown(), {}

        def step(self, actions):
            assert (actions == self.state[:, 0] % 2).all()
            _, *rest = super().step(actions)
            return self.shown(), *rest

    with closing(open_simulator(Recipe(id=lambda num_envs: Masked(num_envs, NEXT)))) as simulator:
        simulator.join(range(6))
        simulator.step(zeros(6))
        simulator.keep([0])
        simulator.join([9])
        assert simulator.step(torch.tensor([1, 0])).reward.tolist() == [2, 1]


def test_a_normaliser_is_frozen_if_it_was_loaded_and_else_refused():
    def loaded(env):
        env = wrappers.NormalizeObservation(env)
        env.obs_rms.mean[:], env.obs_rms.count = 1, 1000
        return env

    with closing(open_simulator(Recipe(id=sync(NEXT, loaded)))) as simulator:
        simulator.join(range(3))
        simulator.keep([0])
        assert simulator.join([8])[0, 0] == pytest.approx(-1)
        assert simulator.step(zeros(2)).observation[:, 0].tolist() == [0, 0]
    inside = sync(NEXT, env=lambda: gymnasium.wrappers.NormalizeObservation(Counter()))
    for function in (sync(NEXT, wrappers.NormalizeObservation), inside):
        with pytest.raises(InputError, match="NormalizeObservation starts with no statistics"):
            batched_of(Recipe(id=function))


def test_wrapped_rewards_are_paid_on_request():
    recipe = Recipe(id=sync(NEXT, partial(wrappers.ClipReward, max_reward=1), env=partial(Counter, [3])))
    victim = policy(recipe)
    assert returns(victim, [0]) == [6]
    assert returns(victim, [0], recipe.model_copy(update={"rewards": "wrapped"})) == [3]


def test_one_object_for_every_call_is_refused():
    only = Counters(4, NEXT)
    with pytest.raises(InputError, match="same vector environment each time"):
        batched_of(Recipe(id=lambda: only))


def test_ales_rewards_are_not_clipped_and_its_frames_are_its_own():
    env = AtariVectorEnv("space_invaders", 1, reward_clipping=False, num_threads=1)
    env.reset(seed=np.array([5]))
    expected = [env.step(np.array([1]))[:2] for _ in range(200)]
    with closing(open_simulator(Recipe(id=lambda num_envs: AtariVectorEnv("space_invaders", num_envs)))) as simulator:
        simulator.join([3, 4])
        simulator.step(zeros(2))
        simulator.keep([1])
        simulator.join([5])
        played = [simulator.step(torch.tensor([0, 1])) for _ in expected]
    assert sum(step.reward[1] for step in played) == sum(reward[0] for _, reward in expected) >= 5
    assert np.array_equal(played[-1].observation[1], expected[-1][0][0])
