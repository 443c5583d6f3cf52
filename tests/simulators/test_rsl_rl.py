"""The back end for rsl_rl's VecEnv."""

from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("rsl_rl")

import rsl_task
import toys
from feint.base.errors import InputError
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators import spaces_of
from feint.simulators.backends import batched_of, spare
from feint.simulators.batch import open_simulator
from feint.simulators.recipe import Recipe
from feint.simulators.remembering import forget_trials
from feint.victims import load_policy
from rsl_task import GROUPS, Ballbot, Exclusive


def recipe(function, groups=None, **kwargs):
    """A name stands for that function of the file."""
    source = f"{rsl_task.FILE}:{function}" if isinstance(function, str) else function
    return Recipe(id=source, groups=groups, kwargs=kwargs)


@pytest.fixture(autouse=True)
def no_simulator_is_open():
    spare._close(lambda _: True)
    Exclusive.made = 0
    forget_trials()


def stretch(env, seeds, between=lambda: None):
    with closing(open_simulator(env)) as simulator:
        seen = [simulator.join(seeds)]
        for _ in range(3):
            between()
            seen.append(simulator.step(torch.zeros(len(seeds), 2)).observation)
    return torch.stack(seen)


@pytest.mark.parametrize("kwargs", [{}, {"version": 2}, {"time_outs": False}, {"final": True}])
def test_nothing_of_the_next_episode_reaches_the_one_that_ended(kwargs):
    with closing(open_simulator(recipe("tally", **kwargs))) as simulator:
        places = simulator.join(range(6))[:, 0].numpy()
        steps = []
        while len(places):
            outcome = simulator.step(torch.tensor(places[:, None] / 8))
            steps.append((places, outcome))
            going = np.flatnonzero(~outcome.terminated & ~outcome.truncated)
            simulator.keep(going)
            places = places[going]
    assert len(steps) == 4
    for age, (places, outcome) in enumerate(steps, 1):
        assert outcome.terminated.tolist() == [age == place + 1 < 4 for place in places]
        assert outcome.truncated.tolist() == [age == 4] * len(places)
        ended = outcome.terminated | outcome.truncated
        shown_ages = age - (ended & ("final" not in kwargs))
        assert outcome.observation.tolist() == [[place, 0, own] for place, own in zip(places, shown_ages, strict=True)]
        assert outcome.reward.tolist() == (places / 8).tolist()
        assert outcome.infos.numbers("task.age").tolist() == [age] * len(places)
        assert outcome.infos[0].keys() <= {"task", "time_outs"}


@pytest.mark.parametrize("function", ["tally", "managed"])
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(drops=st.lists(st.lists(st.booleans(), min_size=6, max_size=6), max_size=10))
def test_a_row_that_joins_plays_one_whole_episode(function, drops):
    """Rows are replaced when they end, and some before that."""
    with closing(open_simulator(recipe(function))) as simulator:
        first = simulator.join(range(6)).numpy()
        ages = np.zeros(6)
        for dropped in drops:
            assert not first[:, 2].any()
            outcome = simulator.step(torch.zeros(6, 1))
            ages += 1
            ended = outcome.terminated | outcome.truncated
            assert ended.tolist() == (ages == np.minimum(first[:, 0] + 1, 4)).tolist()
            assert outcome.observation[:, :2].tolist() == first[:, :2].tolist()
            assert outcome.reward.tolist() == (100 * first[:, 1]).tolist()
            going = np.flatnonzero(~ended & ~np.array(dropped))
            simulator.keep(going)
            if new := 6 - len(going):
                first = np.concatenate([first[going], simulator.join(range(new)).numpy()])
                ages = np.append(ages[going], np.zeros(new))


def test_a_failure_in_the_last_step_is_a_failure_where_the_simulator_says_so():
    with closing(open_simulator(recipe("managed"))) as simulator:
        simulator.join(range(6))
        simulator.keep([3, 4])
        last = [simulator.step(torch.zeros(2, 1)) for _ in range(4)][-1]
    assert (last.terminated.tolist(), last.truncated.tolist()) == ([True, False], [False, True])


def test_no_curriculum_or_reward_term_carries_over_to_the_next_batch():
    env = rsl_task.managed()
    with closing(open_simulator(recipe(lambda: env))) as simulator:
        for _ in range(3):
            simulator.keep([])
            simulator.join(range(6))
            simulator.step(torch.zeros(6, 1))
    assert (env.curriculum_manager.level, env.reward_manager.steps) == (0, 1)
    env.reset()
    assert env.curriculum_manager.level == 1


@pytest.mark.parametrize("version", [2, 5])
def test_groups_are_joined_in_the_order_given(version):
    env = recipe("tally", ["age", "place"], version=version)
    with closing(open_simulator(env)) as simulator:
        assert simulator.join(range(3)).tolist() == [[0, 0], [0, 1], [0, 2]]
    assert spaces_of(env)[0].shape == (2,) and not spaces_of(env)[1].is_bounded("above")
    with pytest.raises(InputError, match="did you mean 'place'"):
        batched_of(recipe("tally", "plaice"))


def shared(kind):
    held = []

    def make():
        # Tensors that were made in training can be changed only under inference mode.
        with torch.inference_mode():
            held[:] = held or [kind(8)]
        return held[0]

    return make


@pytest.mark.parametrize(
    "function", [rsl_task.ballbot, rsl_task.exclusive, rsl_task.fixed, shared(Ballbot), shared(Exclusive)]
)
def test_a_batch_follows_its_seeds_whatever_else_is_drawn_or_was_played(function):
    env = recipe(function)
    before = torch.get_rng_state()
    first = stretch(env, range(4))
    assert torch.equal(before, torch.get_rng_state())
    other = stretch(env, range(10, 15))
    forget_trials()
    assert torch.equal(first, stretch(env, range(4), between=lambda: torch.rand(3)))
    assert not np.isin(first, other).any()


def test_a_simulator_of_a_size_of_its_own_is_made_once():
    for groups, rows in (("policy", 1), (GROUPS, 8), (GROUPS, 3)):
        stretch(recipe(rsl_task.fixed, groups), range(rows))
    assert (Exclusive.made, batched_of(recipe(rsl_task.fixed)).size) == (1, 8)


def test_the_size_of_the_last_batch_is_not_taken_for_a_size_of_its_own():
    stretch(recipe(rsl_task.exclusive), range(3))
    assert batched_of(recipe(rsl_task.exclusive, GROUPS)).size is None


def test_it_stays_at_hand_while_other_functions_play():
    for function in (rsl_task.fixed, rsl_task.ballbot, rsl_task.fixed):
        stretch(recipe(function), range(2))
    assert Exclusive.made == 1
    stretch(recipe(rsl_task.exclusive), range(2))
    stretch(recipe(rsl_task.fixed), range(2))


def test_a_new_run_makes_it_anew():
    for _ in range(2):
        stretch(recipe(rsl_task.fixed), range(2))
        forget_trials()
    assert Exclusive.made == 2


@pytest.mark.parametrize(
    ("function", "cause"), [(rsl_task.fixed, "context already exists"), (shared(Ballbot), "the one that is playing")]
)
def test_too_few_rows_are_named(function, cause):
    with pytest.raises(InputError, match=f"by 1, and cannot have a second simulator .*{cause}.*give it more rows"):
        stretch(recipe(function), range(9))


@pytest.mark.parametrize("actor", [{}, {"class_name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 8}])
def test_clean_returns_are_those_of_rsl_rls_own_loop(tmp_path, actor):
    theirs = rsl_task.train(tmp_path, rsl_task.config(actor), 4 if actor else 50).get_inference_policy()
    theirs.reset()
    torch.manual_seed(5)
    env = Ballbot(24)
    observations, going = env.get_observations(), torch.ones(24, dtype=torch.bool)
    returns, fell = torch.zeros(24), torch.zeros(24, dtype=torch.bool)
    with torch.inference_mode():
        while going.any():
            observations, rewards, dones, extras = env.step(theirs(observations))
            theirs.reset(dones)
            returns += rewards * going
            fell |= going & dones & ~extras["time_outs"]
            going &= ~dones
    policy, _ = load_policy(str(tmp_path), recipe("ballbot"))
    episodes = play(Stepper(policy, max_steps=100), None, range(5, 29))
    assert [episode["return"] for episode in episodes] == pytest.approx(returns.tolist(), abs=1e-2)
    assert [episode["ended"] for episode in episodes] == ["terminated" if own else "truncated" for own in fell]
    assert (fell.sum() > 12) == bool(actor), "one policy is trained until it stays up, and the other is not"


def test_searches_keep_to_the_rows_of_the_only_simulator(tmp_path):
    rsl_task.train(tmp_path / "run", rsl_task.config())
    suite = {
        "victims": {"v": {"load": str(tmp_path / "run"), "env": f"{rsl_task.FILE}:fixed"}},
        "threats": {"norm": "linf", "eps": [0, 0.5]},
        "attacks": ["random", {"offset": {"train_steps": 2000, "rounds": 1}}, {"sa_rl": toys.TINY["sa_rl"]}],
        "episodes": 10,
    }
    _, outcomes = toys.run_inline(suite, tmp_path)
    assert [each.reason for each in outcomes if each.status == "failed"] == []
    clean, *attacked = ([episode["return"] for episode in each.episodes] for each in outcomes if each.status == "ok")
    assert attacked[0] == clean and len(attacked) >= 4
