import gymnasium
import numpy as np
import pytest

import toys
from feint.base.errors import InputError, StepError
from feint.rollout.recorders.blank import BlankFrames
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators import make_env
from feint.simulators.recipe import Recipe
from feint.simulators.retired import successor
from feint.suite.grid.trying import begin_afresh, tried_environment

WORLD = """
import gymnasium

def make(gravity=10.0):
    from limits import STEPS
    return gymnasium.make("Pendulum-v1", g=gravity, max_episode_steps=STEPS)

def many():
    return [gymnasium.make("Pendulum-v1")] * 2
"""


def world(folder, steps=7, function="make", **kwargs):
    folder.mkdir(exist_ok=True)
    (folder / "world.py").write_text(WORLD)
    (folder / "limits.py").write_text(f"STEPS = {steps}")
    return Recipe(id=f"world.py:{function}", kwargs=kwargs).anchored(folder)


def test_a_file_makes_the_environment_and_counts_by_its_content(tmp_path):
    def key(recipe):
        begin_afresh()
        return recipe.identity(), tried_environment(recipe).fingerprint.digest

    env = make_env(world(tmp_path / "a", gravity=3))
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (3, 7)
    assert key(world(tmp_path / "a")) == key(world(tmp_path / "b")) != key(world(tmp_path / "b", steps=80))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "mak"}, "did you mean 'make'"),
        ({"function": "many"}, "returned list; return a gymnasium.Env"),
        ({"g": 1}, "TypeError"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=rf"world\.py.*{message}"):
        make_env(world(tmp_path, **options))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Hopper-v2", "Hopper-v4"),
        ("Hopper-v3", "Hopper-v4"),
        ("LunarLander-v2", "LunarLander-v3"),
        ("Pendulum-v0", "Pendulum-v1"),
        ("Hopper-v4", None),
        ("CartPole-v0", None),
        ("Hopper-v9", None),
        ("toys:Still-v0", None),
    ],
)
def test_only_a_retired_id_has_a_successor(old, new):
    assert successor(old) == new


def test_no_wrapper_changes_the_return():
    clipped = {"gymnasium.wrappers.ClipReward": {"max_reward": 0.25}}
    env = make_env(Recipe.parse({"id": "toys:Still-v0", "wrappers": [clipped, {"frame_stack": {"size": 2}}]}))
    np.testing.assert_allclose(env.reset(seed=0)[0], [0, 0, 0.6, 0.4])
    assert [env.step(0)[1] for _ in range(3)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("wrappers", "message"),
    [
        ("frame_stak", "did you mean 'frame_stack'"),
        ([{"frame_stack": {"size": 10**9}}], "from 1 to 1024"),
        ([{"frame_stack": {"sise": 2}}], "sise"),
        ([{"pad_zeros": {"size": 1}}], "lengthens a vector"),
        ([["time_feature"]], "write a wrapper as"),
    ],
)
def test_a_wrong_wrapper_is_named(wrappers, message):
    with pytest.raises(InputError, match=message):
        make_env(Recipe.parse({"id": "CartPole-v1", "wrappers": wrappers}))


@pytest.mark.parametrize("length", [3, 10_000])
def test_a_blank_renderer_stops_the_run(length):
    def rows(corner):
        state = [[corner, 0], [0, 0]]
        victim = toys.policy(lambda s: s[:, 0], state=state, low=0, high=255, dtype="uint8", length=length)
        blank = BlankFrames(gymnasium.spaces.Box(0, 255, (2, 2), np.uint8))
        return play(Stepper(victim, max_steps=200), None, [0], blank)

    assert rows(corner=1)
    with pytest.raises(StepError, match=f"every frame of {min(length, 100)} steps was blank"):
        rows(corner=0)
