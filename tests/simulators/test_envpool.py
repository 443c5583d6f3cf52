"""The back end for EnvPool."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
import torch

pytest.importorskip("envpool")

import envpool

import feint
from feint.base.errors import InputError
from feint.base.seeds import Split
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators import outline_of, spaces_of
from feint.simulators.batch import open_simulator
from feint.simulators.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


class Halved(gymnasium.Wrapper):
    def step(self, actions):
        seen, reward, *rest = self.env.step(actions)
        return seen, reward / 2, *rest


def fixed():
    return envpool.make_gymnasium("CartPole-v1", num_envs=3, batch_size=2, seed=9)


def wrapped(num_envs):
    return Halved(envpool.make_gymnasium("CartPole-v1", num_envs=num_envs))


@pytest.mark.parametrize("env", ["envpool/CartPole-v1", fixed, wrapped])
def test_each_episode_is_that_of_a_pool_of_one_with_its_seed(env):
    torch.manual_seed(3)
    victim, expected = feint.TorchPolicy(torch.nn.Linear(4, 2, bias=False), env), []
    for seed in range(8):
        pool = envpool.make_gymnasium("CartPole-v1", seed=[seed])
        seen, over, total = pool.reset()[0], False, 0
        while not over:
            seen, reward, terminated, truncated, _ = pool.step(victim(torch.as_tensor(seen)).actions.greedy().numpy())
            over, total = terminated[0] or truncated[0], total + reward[0]
        expected.append(total)
    episodes = play(Stepper(victim, max_steps=1000), None, range(8))
    assert [episode["return"] for episode in episodes] == expected and len(set(expected)) > 1


def test_rows_that_join_have_whole_episodes_and_a_time_limit_is_no_failure():
    recipe = Recipe(id="envpool/Hopper-v4", kwargs={"max_episode_steps": 3})
    with closing(open_simulator(recipe)) as simulator:
        fifth, ages = simulator.join([4, 5, 6])[1], np.zeros(3)
        for seed in Split.FIT.seeds(0, 8):
            outcome = simulator.step(torch.zeros(3, 3))
            ages += 1
            assert outcome.infos.numbers("elapsed_step").tolist() == ages.tolist()
            assert outcome.truncated.tolist() == (ages == 3).tolist() and not outcome.terminated.any()
            going = np.argsort(ages)[:2] if seed > Split.FIT else np.array([1])
            going = going[ages[going] < 3]
            simulator.keep(going)
            simulator.join([seed] * (3 - len(going)))
            ages = np.append(ages[going], np.zeros(3 - len(going)))
        simulator.keep([0])
        assert simulator.join([5])[0].equal(fifth)


def test_spaces_are_those_of_the_plain_tasks():
    assert outline_of(Recipe(id="envpool/Hopper-v4"))[:3] == outline_of(Recipe(id="Hopper-v4"))[:3]
    assert (spaces_of(Recipe(id="envpool/CartpoleBalance-v1"))[0]["velocity"].low == -np.inf).all()
    joined = Recipe(id="envpool/CartpoleBalance-v1", groups=["velocity", "position"])
    assert spaces_of(joined)[0].shape == (5,)


def test_a_game_is_whole_and_unclipped_whatever_the_function_asks():
    def clipped(num_envs):
        return envpool.make_gymnasium("SpaceInvaders-v5", num_envs=num_envs, episodic_life=True, reward_clip=True)

    with closing(open_simulator(Recipe(id=clipped))) as simulator:
        simulator.join([0])
        played = [simulator.step(torch.tensor([1])) for _ in range(300)]
    assert max(step.reward[0] for step in played) >= 5
    assert played[-1].infos[0]["lives"] < 3 and not any(step.terminated[0] for step in played)


@pytest.mark.parametrize(
    ("own", "options"),
    [
        (None, {}),
        (
            {"stack": 2, "resize": (42, 64), "sticky_probability": 0.25},
            {"stack_num": 2, "img_height": 42, "img_width": 64, "repeat_action_probability": 0.25}
            | {"use_fire_reset": False},
        ),
    ],
)
def test_a_policys_preprocessing_becomes_envpools_options(own, options):
    recipe = Recipe(id="envpool/Breakout-v5")
    recipe = Recipe(id="ALE/Breakout-v5", atari=own).overridden_by(recipe) if own else recipe
    pool = envpool.make_gymnasium("Breakout-v5", seed=[2], **options)
    pool.reset()
    with closing(open_simulator(Recipe.model_validate_json(recipe.model_dump_json()))) as simulator:
        simulator.join([2])
        for action in [2, 3, 3] * 5:
            assert np.array_equal(simulator.step(torch.tensor([action])).observation, pool.step(np.array([action]))[0])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("envpool/Hoper-v4", "did you mean 'Hopper-v4'"),
        ("envpool/TicTacToe-v1", "several players"),
        ({"id": "envpool/Hopper-v4", "kwargs": {"num_envs": 4}}, "feint chooses"),
        ({"id": "envpool/Hopper-v4", "kwargs": {"frameskip": 4}}, "did you mean 'frame_skip'"),
        ({"id": "envpool/Hopper-v4", "atari": {}}, "no Atari game"),
        ({"id": "envpool/Pong-v5", "atari": {"padding": 0}}, "atari.padding: 0; play ALE/Pong-v5"),
        ({"id": "envpool/Pong-v5", "kwargs": {"stack_num": 1}}, "set atari.stack"),
        ({"id": "Hopper-v4", "groups": "state"}, "`groups` is for a batched simulator"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(env, message):
    with pytest.raises(InputError, match=message):
        spaces_of(Recipe.parse(env))
