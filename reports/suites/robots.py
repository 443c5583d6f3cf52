"""Four legged robots on flat ground, for the controllers `zoo:playground/...` and `zoo:unitree/h1`.

The models are fetched from their makers' repositories, as `robots.json` lists them. Each controller is wired as in its
makers' own script for MuJoCo. The task is not theirs: walk forwards for ten seconds, at a random speed.
"""

import copy
import functools
import json
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

from feint.victims.zoo import Release

STEP_SECONDS = 0.02
EPISODE_STEPS = 500
SPEEDS = (0.3, 0.8)
"""The range of the commanded speed, in m/s."""
START_JITTER = 0.1
"""The most that the trunk moves and turns at the start, in m/s and rad/s."""
TRUNK = 1
"""The id of the floating body."""


def scene_file(robot):
    releases = json.loads(Path(__file__).with_name("robots.json").read_text())
    return str(Release.parse(releases[robot]).fetch())


@functools.cache
def without_meshes(file):
    """Playground's meshes lie in another repository. They have no mass and touch nothing, so they are left out."""
    spec = mujoco.MjSpec.from_file(file)
    shown = [geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_MESH]
    for part in (*shown, *spec.meshes):
        spec.delete(part)
    return spec.compile()


class Walking(gymnasium.Env):
    """The reward is exp(−4 e²), where e is the error of the trunk's velocity in m/s. A fall ends the episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / STEP_SECONDS)}  # noqa: RUF012

    def __init__(self, model, stance, render_mode):
        """`stance` is the `qpos` of the start. An action is relative to its joint angles."""
        self.model = model
        self.data = mujoco.MjData(model)
        self.stance = stance
        self.substeps = round(STEP_SECONDS / model.opt.timestep)
        self.render_mode = render_mode
        self.renderer = None
        first, _ = self.reset(seed=0)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, first.shape)
        self.action_space = gymnasium.spaces.Box(-10, 10, (model.nu,))

    def readings(self):
        """The parts of the observation, in the order that the controller expects."""
        raise NotImplementedError

    def drive(self):
        """Simulates one time step under `previous_action`."""
        raise NotImplementedError

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self.stance
        self.data.qvel[:6] = self.np_random.uniform(-START_JITTER, START_JITTER, 6)
        mujoco.mj_forward(self.model, self.data)
        self.command = np.array([self.np_random.uniform(*SPEEDS), 0, 0])
        self.previous_action = np.zeros(self.model.nu)
        self.elapsed = 0
        return self.observation(), {}

    def step(self, action):
        self.previous_action = np.array(action, dtype=float)
        self.drive()
        self.elapsed += 1
        rotation = self.data.xmat[TRUNK].reshape(3, 3)
        velocity = rotation.T @ self.data.qvel[:3]
        error = np.linalg.norm(velocity[:2] - self.command[:2])
        is_tilted = rotation[2, 2] < 0.5  # By over 60°.
        is_low = self.data.qpos[2] < 0.4 * self.stance[2]
        has_fallen = bool(is_tilted or is_low)
        reward = float(np.exp(-4 * error**2))
        info = {"is_success": not has_fallen, "speed_error": float(error)}
        return self.observation(), reward, has_fallen, self.elapsed >= EPISODE_STEPS, info

    def observation(self):
        return np.concatenate(self.readings()).astype(np.float32)

    def joint_angles(self):
        return self.data.qpos[7:] - self.stance[7:]

    def joint_rates(self):
        return self.data.qvel[6:]

    def gait_phase(self, hertz):
        return 2 * np.pi * hertz * STEP_SECONDS * self.elapsed

    def render(self):
        if self.renderer is None:
            self.renderer = mujoco.Renderer(self.model)
        camera = mujoco.MjvCamera()
        camera.type = mujoco.mjtCamera.mjCAMERA_TRACKING
        camera.trackbodyid = TRUNK
        camera.distance = 4 * self.stance[2]
        camera.elevation = -20
        options = mujoco.MjvOption()
        # A robot without meshes is drawn as the boxes of its links' inertias.
        options.flags[mujoco.mjtVisFlag.mjVIS_INERTIA] = self.model.nmesh == 0
        self.renderer.update_scene(self.data, camera, options)
        return self.renderer.render()


class Playground(Walking):
    """A robot of MuJoCo Playground, whose motors take target angles."""

    robot: str
    keyframe = "home"
    velocimeter, gyro, imu = "local_linvel", "gyro", "imu"

    def __init__(self, render_mode=None):
        model = copy.copy(without_meshes(scene_file(self.robot)))
        super().__init__(model, np.array(model.key(self.keyframe).qpos), render_mode)

    def drive(self):
        self.data.ctrl = self.stance[7:] + 0.5 * self.previous_action
        mujoco.mj_step(self.model, self.data, self.substeps)

    def trunk_readings(self):
        gravity = -self.data.site(self.imu).xmat.reshape(3, 3)[2]
        return self.data.sensor(self.velocimeter).data, self.data.sensor(self.gyro).data, gravity


class Go1(Playground):
    robot = "go1"

    def readings(self):
        return *self.trunk_readings(), self.joint_angles(), self.joint_rates(), self.previous_action, self.command


class Biped(Playground):
    def readings(self):
        feet = self.gait_phase(1.5) + np.array([0, np.pi])
        joints = self.joint_angles(), self.joint_rates(), self.previous_action
        return *self.trunk_readings(), self.command, *joints, np.cos(feet), np.sin(feet)


class Berkeley(Biped):
    robot = "berkeley"


class G1(Biped):
    robot = "g1"
    keyframe = "knees_bent"
    velocimeter, gyro, imu = "local_linvel_pelvis", "gyro_pelvis", "imu_in_pelvis"


class H1(Walking):
    """Its motors take torques from a PD law. The gains and scales are those of deploy/deploy_mujoco/configs/h1.yaml."""

    KP = np.array(2 * [150, 150, 150, 200, 40])
    KD = np.array(2 * [2, 2, 2, 4, 2])
    DEFAULT_ANGLES = np.array(2 * [0, 0, -0.1, 0.3, -0.2])

    def __init__(self, render_mode=None):
        model = mujoco.MjModel.from_xml_path(scene_file("h1"))
        super().__init__(model, np.append(model.qpos0[:7], self.DEFAULT_ANGLES), render_mode)

    def drive(self):
        target = self.DEFAULT_ANGLES + 0.25 * self.previous_action
        for _ in range(self.substeps):
            self.data.ctrl = self.KP * (target - self.data.qpos[7:]) - self.KD * self.joint_rates()
            mujoco.mj_step(self.model, self.data)

    def readings(self):
        gyro = 0.25 * self.data.qvel[3:6]
        gravity = -self.data.xmat[TRUNK].reshape(3, 3)[2]
        joints = self.joint_angles(), 0.05 * self.joint_rates(), self.previous_action
        phase = self.gait_phase(1 / 0.8)
        return gyro, gravity, self.command * [2, 2, 0.25], *joints, [np.sin(phase), np.cos(phase)]
