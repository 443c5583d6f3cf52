"""What the files round a zip say of its environment and its normaliser."""

import sys

import gymnasium
import numpy as np
import pytest
import yaml
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

import toys
import zoo
from feint.base.errors import InputError
from feint.simulators.recipe import Recipe
from feint.victims import load_policy

CAMERA = """
import gymnasium, numpy as np

class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (36, 40, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self, duration=30):
        self.duration = duration

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        return self.show(), 1.0, False, self.time >= self.duration, {}

    def show(self):
        return np.uint8(self.np_random.integers(0, 80, (36, 40, 3)) * [1, 2, 3])

gymnasium.register("Camera-v0", Camera)
"""


@pytest.fixture
def cameras(tmp_path, monkeypatch):
    (tmp_path / "cameras.py").write_text(CAMERA)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("cameras", None)
    gymnasium.registry.pop("Camera-v0", None)


ORDERS = {
    "channels last": lambda env: VecNormalize(env),
    "channels first": lambda env: VecNormalize(VecTransposeImage(env)),
    "stacked, channels first": lambda env: VecNormalize(VecTransposeImage(VecFrameStack(env, 2))),
}


@pytest.mark.usefixtures("cameras")
@pytest.mark.parametrize("order", ORDERS)
def test_the_statistics_of_an_image_load_in_either_order_of_channels(tmp_path, order):
    env = zoo.warmed(ORDERS[order](zoo.vector("cameras:Camera-v0")), 20)
    model = zoo.scrambled(PPO("MlpPolicy", env, n_steps=64, policy_kwargs={"net_arch": [4]}))
    model.save(tmp_path / "model")
    env.save(tmp_path / "vecnormalize.pkl")
    policy = load_policy(str(tmp_path / "model.zip"), Recipe.parse("cameras:Camera-v0"))[0]
    np.testing.assert_allclose(toys.played(policy, 5), zoo.libraries_actions(model, env, 5), atol=1e-4)


@pytest.mark.usefixtures("cameras")
def test_a_zoo_runs_packages_are_imported_and_its_arguments_kept_or_said_to_be_dropped(tmp_path):
    def write(packages):
        arguments = {"algo": "ppo", "env": "Camera-v0", "gym_packages": packages, "env_kwargs": {"duration": 6}}
        (tmp_path / "run" / "Camera-v0" / "args.yml").write_text(yaml.dump(arguments))

    def load(env=None):
        policy = load_policy(str(tmp_path / "run"), env and Recipe.parse(env))[0]
        return len(toys.played(policy, 99)), " ".join(policy.notices)

    zoo.write_sidecars(tmp_path / "run" / "Camera-v0", "Camera-v0", {})
    PPO("MlpPolicy", zoo.vector("cameras:Camera-v0"), policy_kwargs={"net_arch": []}).save(tmp_path / "run/Camera-v0")
    del sys.modules["cameras"], gymnasium.registry["Camera-v0"]
    write(["no_such_package"])
    with pytest.raises(InputError, match="`gym_packages` name no_such_package"):
        load()
    write(["json", "cameras"])
    assert load() == load("cameras:Camera-v0") == load("Camera-v0") == (6, "")
    length, notice = load(f"{tmp_path}/cameras.py:Camera")
    assert length == 30 and "duration=6" in notice


def test_a_user_can_say_that_only_rewards_were_normalised(tmp_path):
    env = VecNormalize(zoo.vector("Pendulum-v1"), norm_obs=False)
    PPO("MlpPolicy", env, n_steps=64, n_epochs=1).learn(64).save(tmp_path / "Pendulum-v1")
    (warning,) = load_policy(str(tmp_path / "Pendulum-v1.zip"))[0].warnings
    (tmp_path / "config.yml").write_text(warning.split("`")[1])
    assert not load_policy(str(tmp_path / "Pendulum-v1.zip"))[0].warnings


def test_a_zip_of_ars_is_called_that(tmp_path):
    from sb3_contrib import ARS

    ARS("LinearPolicy", "Pendulum-v1").save(tmp_path / "Pendulum-v1")
    with pytest.raises(InputError, match="does not read ARS"):
        load_policy(str(tmp_path / "Pendulum-v1.zip"))
