"""Pushes and the length of a step in each kind of simulator. Bodies in empty space give answers known beforehand."""

import gymnasium
import mujoco
import numpy as np
import pytest
import torch

from feint.base.errors import InputError
from feint.simulators import spaces_of
from feint.simulators.batch import open_simulator
from feint.simulators.clock import episode_steps_of, step_seconds_of
from feint.simulators.protocol import Push
from feint.simulators.pushes import pusher_for
from feint.simulators.recipe import Recipe

SATELLITE = """
<mujoco>
  <option timestep="0.005" gravity="0 0 0"><flag contact="disable"/></option>
  <worldbody>
    <body name="post"><geom size="0.1"/></body>
    <body name="hull" euler="0 0 90"><freejoint/><geom size="0.1" mass="3"/>
      <body name="boom"><joint axis="0 0 1"/><geom size="0.1" pos="0.5 0 0" mass="1"/></body>
    </body>
  </worldbody>
</mujoco>"""
VELOCITY, FORCE = Push("velocity", None), Push("force", None)


class Satellite(gymnasium.Env):
    """It weighs 4 kg and faces along y. It shows the velocity of its centre of mass, and then of its boom."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, wipes=False):
        self.world = mujoco.MjModel.from_xml_string(SATELLITE)
        self.state = mujoco.MjData(self.world)
        self.wipes = wipes

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.world, self.state)
        return np.zeros(4, np.float32), {}

    def step(self, action):
        if self.wipes:
            self.state.xfrc_applied[:] = 0
        mujoco.mj_step(self.world, self.state, 4)
        mujoco.mj_forward(self.world, self.state)
        mujoco.mj_subtreeVel(self.world, self.state)
        return np.float32(self.state.subtree_linvel[2:, :2]).ravel(), 0.0, False, self.state.time > 0.59, {}


def recipe_of(name, **kwargs):
    return Recipe(id=f"{__file__}:{name}", kwargs=kwargs)


def after_a_push(recipe, push, amount, steps=2):
    """The observations of a row that is pushed at its first step, and of one that is not."""
    simulator = open_simulator(recipe)
    simulator.join([0, 0])
    actions = torch.zeros(2, *spaces_of(recipe)[1].shape)
    simulator.push(push, np.array([amount, [0, 0]], float))
    seen = [simulator.step(actions).observation.numpy() for _ in range(steps)]
    simulator.close()
    return seen[-1]


def test_a_velocity_is_the_whole_robots_and_follows_its_heading():
    pushed, alone = after_a_push(recipe_of("Satellite"), VELOCITY, [0.3, 0.4])
    assert pushed == pytest.approx([-0.4, 0.3, -0.4, 0.3], abs=1e-6) and not alone.any()


def test_a_limb_gains_its_velocity_by_an_impulse():
    pushed, _ = after_a_push(recipe_of("Satellite"), Push("velocity", "boom"), [0, 0.01], steps=1)
    assert pushed[2:] == pytest.approx([-0.01, 0], abs=1e-5) and -0.004 < pushed[0] < -0.002


@pytest.mark.parametrize("wipes", [False, True])
def test_a_force_acts_for_one_step_even_where_the_environment_sets_its_own(wipes):
    pushed, alone = after_a_push(recipe_of("Satellite", wipes=wipes), FORCE, [100, 0])
    assert pushed[:2] == pytest.approx([0, 100 * 0.02 / 4], abs=1e-4) and not alone.any()
    assert mujoco.get_mjcb_passive() is None


@pytest.mark.parametrize(("name", "speed"), [("Hopper-v5", 5), ("dmc/cartpole-balance", 3)])
def test_a_planar_body_is_pushed_along_its_one_axis(name, speed):
    recipe = Recipe(id=name)
    assert pusher_for(recipe, VELOCITY).axes == (0,)
    pushed, alone = after_a_push(recipe, VELOCITY, [0.5, 0], steps=1)
    assert pushed[speed] - alone[speed] == pytest.approx(0.5, abs=1e-3)


def test_a_heavy_foot_is_no_trunk():
    pushed, alone = after_a_push(Recipe(id="Hopper-v5"), Push("velocity", "foot"), [0.5, 0], steps=1)
    assert abs(pushed[5] - alone[5]) < 0.25


@pytest.mark.parametrize(
    ("recipe", "body", "message"),
    [
        (recipe_of("Satellite"), "hul", "unknown body 'hul'; did you mean 'hull'"),
        (recipe_of("Satellite"), "post", "post is fixed to the world"),
        (Recipe(id="Reacher-v5"), None, "no floating base; name a `body` out of body0"),
        (
            Recipe(id="Pendulum-v1"),
            None,
            r"holds no MuJoCo simulation; give it a method `apply_push\(self, velocity\)`",
        ),
    ],
)
def test_what_cannot_be_pushed_is_refused(recipe, body, message):
    with pytest.raises(InputError, match=message):
        pusher_for(recipe, Push("velocity", body))


def vector(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs)


def test_the_clock_is_mujocos_own_or_what_a_batched_simulator_states():
    assert step_seconds_of(recipe_of("Satellite")) == 0.02 and episode_steps_of(recipe_of("Satellite")) == 30
    assert step_seconds_of(Recipe(id="dmc/cartpole-balance", kwargs={"repeat": 3})) == 0.03
    assert step_seconds_of(recipe_of("vector")) == 0.02
    assert step_seconds_of(Recipe(id="MountainCar-v0")) is None
