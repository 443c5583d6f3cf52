"""DeepMind Control and football."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import feint
import toys
from feint.base.errors import InputError, StepError
from feint.simulators import make_env, rendering
from feint.simulators.recipe import Recipe
from feint.victims.inspection import restorable

ORIGINAL = """
import sys, numpy
from dm_control import suite
env = suite.load("cheetah", "run", task_kwargs={"random": 7})
env.reset()
rewards = [env.step(numpy.full(6, 0.5)).reward for _ in range(4)]
state = numpy.concatenate(list(env.task.get_observation(env.physics).values()))
numpy.savez(sys.argv[1], frame=env.physics.render(84, 84, 0), reward=sum(rewards), state=state)
"""


def control(name, **kwargs):
    return make_env(Recipe.parse({"id": f"dmc/{name}", "kwargs": kwargs}))


def test_states_rewards_and_frames_are_dm_controls_own(tmp_path):
    toys.needs_opengl()
    environment = os.environ | {"MUJOCO_GL": rendering.backend()}
    subprocess.run([sys.executable, "-c", ORIGINAL, tmp_path / "own.npz"], env=environment, check=True)
    own, shown = np.load(tmp_path / "own.npz"), []
    for kwargs in ({}, {"pixels": True, "shadows": True}, {"pixels": True}):
        with control("HalfCheetah", repeat=4, **kwargs) as env:
            env.reset(seed=7)
            seen, reward, *_ = env.step(np.full(6, 0.5))
            shown.append(seen)
            assert reward == own["reward"]
    state, frames, plain = shown
    np.testing.assert_allclose(state, own["state"], rtol=1e-6)
    assert frames.shape == (4, 84, 84, 3) and np.array_equal(frames[-1], own["frame"])
    assert 0 < np.abs(plain[-1].astype(int) - frames[-1]).mean() < 10


def test_an_episode_has_a_thousand_control_steps_and_can_be_copied():
    with control("cartpole-balance", repeat=300) as env:
        env.reset(seed=0)
        assert [env.step(np.zeros(1))[2:4] for _ in range(4)] == [(False, False)] * 3 + [(False, True)]
    assert restorable(Recipe.parse("dmc/walker-walk"))


def test_a_state_task_loads_no_opengl():
    code = "from feint.simulators import *; make_env(Recipe.parse('dmc/Hopper')).reset()"
    code += "; import sys; sys.exit('OpenGL' in sys.modules)"
    environment = {key: value for key, value in os.environ.items() if key != "MUJOCO_GL"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_without_opengl_a_pixel_task_stops_with_the_remedy(monkeypatch):
    monkeypatch.setattr("feint.simulators.dmc.backend", rendering.backend.__wrapped__)
    monkeypatch.setattr(rendering, "_PROBE", "raise SystemExit(1)")
    with pytest.raises(InputError, match=r"cannot draw with .*libosmesa6"):
        control("Pendulum", pixels=True)


def test_a_blank_frame_is_an_error(monkeypatch):
    toys.needs_opengl()
    monkeypatch.setattr("mujoco.mjr_readPixels", lambda frame, *_: frame.fill(0))
    with control("Pendulum", pixels=True) as env, pytest.raises(StepError, match="blank frame"):
        env.reset(seed=0)


def test_a_pixel_task_renders_in_a_ray_worker(ray_session, tmp_path):
    toys.needs_opengl()
    env = {"id": "dmc/cartpole-swingup", "kwargs": {"pixels": True, "size": 24}}
    suite = {
        "victims": {"v": {"train": {"algorithm": "d4pg", "env": env, "steps": 0, "buffer": 600}}},
        "threats": {"norm": "linf", "eps": "2/255", "surface": "newest_frame"},
        "attacks": ["fgsm"],
    }
    results = feint.run(suite | {"episodes": 2, "max_steps": 3}, out=tmp_path, workers=1, quiet=True)
    assert results["status"].tolist() == ["ok", "ok"] and results["max_norm"].tolist() == pytest.approx([0, 2 / 255])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("dmc/Ant", "no Ant.*quadruped"),
        ("dmc/cheetah_run", "did you mean 'cheetah-run'"),
        ({"id": "dmc/Walker", "kwargs": {"from_pixels": True}}, "did you mean 'pixels'"),
        ({"id": "dmc/Walker", "kwargs": {"pixels": "yes"}}, "pixels: should be a valid boolean"),
        ("football/academy_empty_goal_clos", "did you mean 'academy_empty_goal_close'"),
    ],
)
def test_a_wrong_name_gets_the_near_one(env, message):
    with pytest.raises(InputError, match=message):
        make_env(Recipe.parse(env))


def test_football_shows_envpools_own_frames_for_a_seed_whatever_it_played_before():
    import envpool

    own = envpool.make_gymnasium("gfootball/11_vs_11_stochastic-v1", num_envs=1, seed=[3])
    own.reset()
    expected = [own.step(np.array([5]))[0][0].copy() for _ in range(25)][-1]
    with make_env(Recipe.parse("football/11_vs_11_stochastic")) as env:
        frames = []
        for seed in (4, 3):
            env.reset(seed=seed)
            frames.append([env.step(5)[0] for _ in range(25)][-1])
    assert expected.shape == (72, 96, 4) and [np.array_equal(frame, expected) for frame in frames] == [False, True]


def test_a_shot_at_the_empty_goal_scores():
    shooter = feint.TorchPolicy(
        toys.Function(lambda x: torch.eye(19)[12].expand(len(x), 19)), "football/academy_empty_goal_close"
    )
    assert sum(step.reward[0] for step in toys.transitions(shooter, None)) == 1
