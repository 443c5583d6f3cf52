import cv2
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from feint.base.errors import InputError
from feint.simulators import make_env
from feint.simulators.atari import LoadedOnce, Shrinker
from feint.simulators.recipe import Recipe


def atari(env_id, **settings):
    return make_env(Recipe.parse({"id": env_id, "atari": settings}))


def assert_same_game(ours, theirs, convert, steps=200):
    np.testing.assert_array_equal(convert(ours.reset(seed=3)[0]), theirs.reset(seed=3)[0])
    for action in np.random.default_rng(0).integers(ours.action_space.n, size=steps):
        mine, other = ours.step(action), theirs.step(action)
        np.testing.assert_array_equal(convert(mine[0]), other[0])
        assert mine[1:4] == other[1:4]


@pytest.mark.parametrize(("game", "sticky"), [("Pong", 0.0), ("Seaquest", 0.25)])
def test_frames_equal_those_of_gymnasiums_wrappers(game, sticky):
    ours = atari(f"ALE/{game}-v5", sticky_probability=sticky)
    base = gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=sticky)
    assert_same_game(ours, FrameStackObservation(AtariPreprocessing(base), 4), lambda frames: frames)


def test_the_rllib_pipeline_equals_rllibs_wrapper():
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    ours = atari("ALE/Pong-v5", pipeline="rllib", resize=[64, 64], fire_on_reset=[1, 2])
    base = gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0.0)
    assert_same_game(ours, wrap_atari_for_new_api_stack(base, framestack=4), lambda x: np.moveaxis(x, 0, -1) / 128 - 1)


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_step_is_four_frames_without_sticky_actions(env_id):
    env = make_env(Recipe.parse(env_id))
    env.reset(seed=0)
    ale = env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    env.step(0)
    assert (ale.getEpisodeFrameNumber() - before, ale.getFloat("repeat_action_probability")) == (4, 0)


def test_an_episode_is_every_life_with_unclipped_reward():
    env = atari("ALE/SpaceInvaders-v5")
    env.reset(seed=0)
    rewards, done = [], False
    while not done:
        _, reward, done, _, _ = env.step(1)
        rewards.append(reward)
    assert env.unwrapped.ale.lives() == 0 and max(rewards) >= 5


def test_breakout_goes_on_only_if_fire_follows_a_lost_life():
    def ends(fire):
        env = atari("ALE/Breakout-v5", fire_on_reset=[1], fire_on_life_loss=fire)
        env.reset(seed=0)
        return any(env.step(0)[2] for _ in range(300))

    assert (ends([1]), ends([])) == (True, False)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"id": "ALE/Pong-v5", "kwargs": {"frameskip": 4}}, "set atari.frame_skip"),
        ({"id": "ALE/Pong-v5", "atari": {"action_meanings": ["NOOP"]}}, "action_meanings"),
        ({"id": "ALE/Pong-v5", "atari": {"fire_on_reset": [6]}}, "actions 0 to 5"),
        ("CartPol-v1", "CartPole"),
    ],
)
def test_a_wrong_recipe_is_refused(recipe, message):
    with pytest.raises(InputError, match=message):
        make_env(Recipe.parse(recipe))


@pytest.mark.parametrize("size", [(84, 84), (105, 80), (64, 64), (210, 160)])
@pytest.mark.parametrize("shape", [(210, 160), (210, 160, 3)])
def test_shrinking_only_what_changed_gives_opencvs_own_frame(size, shape):
    rng, shrink = np.random.default_rng(0), Shrinker(size)
    screen = rng.integers(256, size=shape, dtype=np.uint8)
    for rows in (0, 0, 1, 7, 60):
        screen = screen.copy()
        screen[rng.integers(210, size=rows), ::3] = rng.integers(256)
        assert np.array_equal(shrink(screen), cv2.resize(screen, size[::-1], interpolation=cv2.INTER_AREA))


def test_an_emulator_that_is_used_again_plays_as_one_that_was_just_loaded():
    def memories(env, seed):
        env.reset(seed=seed)
        return [env.step(step // 9 % 4)[0].tolist() for step in range(300)], env.np_random.random()

    arguments = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "ram"}
    with LoadedOnce.made("ALE/Breakout-v5", arguments) as used:
        memories(used, 1)
    used.close()
    with LoadedOnce.made("ALE/Breakout-v5", arguments) as env, LoadedOnce.made("ALE/Breakout-v5", arguments) as other:
        assert env.unwrapped is used.unwrapped is not other.unwrapped
        assert memories(env, 2) == memories(gymnasium.make("ALE/Breakout-v5", **arguments), 2)
