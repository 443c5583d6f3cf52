"""Small JAX tasks whose episodes are known beforehand, and the functions with which a user would hand them over."""

import gymnax
import jax
import jax.numpy as jnp
import mujoco
from brax import envs
from brax.envs.wrappers import training
from flax import struct
from gymnax import wrappers
from gymnax.wrappers.purerl import GymnaxWrapper
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground import MjxEnv, State, wrapper


@struct.dataclass
class System:
    speed: jax.Array
    edge: jax.Array


class Walk(envs.Env):
    """It moves by its action times its speed, earns 1 a step, and fails at the edge. It sees its place and a draw."""

    action_size, observation_size, backend = 1, 2, "none"

    def __init__(self, typed_key=False):
        self.sys = System(jnp.ones(()), jnp.array(3.0))
        self.typed_key = typed_key

    def reset(self, rng):
        rng = jax.random.wrap_key_data(rng) if self.typed_key else rng
        info = {"rng": rng, "cell": jnp.array([3, 4], jnp.uint32), "nested": {"odd": jnp.array(False)}}
        return envs.State(jnp.zeros(()), self.seen(0.0, 0.0, info), jnp.zeros(()), jnp.zeros(()), {"place": 0}, info)

    def step(self, state, action):
        rng, key = jax.random.split(state.info["rng"])
        place = state.pipeline_state + self.sys.speed * action[0]
        state.info.update(rng=rng, nested={"odd": ~state.info["nested"]["odd"]})
        state.metrics.update(place=place)
        seen = self.seen(place, jax.random.uniform(key), state.info)
        return state.replace(pipeline_state=place, obs=seen, reward=jnp.ones(()), done=1.0 * (place >= self.sys.edge))

    def seen(self, place, draw, info):
        return jnp.array([place, draw, info["cell"][0]])


class Doubled(envs.Wrapper):
    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(reward=2 * state.reward)


def walk(typed_key=False):
    return Walk(typed_key)


def walk_for_training(length=6, repeat=1):
    return training.EvalWrapper(training.wrap(Doubled(Walk()), length, repeat))


def walk_wrapped_as_a_batch():
    return Doubled(training.wrap(Walk()))


def randomised_walk():
    def randomise(system):
        return system.replace(speed=jnp.array([0.25, 0.5])), System(0, None)

    return training.wrap(Walk(), randomization_fn=randomise)


class Robot(MjxEnv):
    """`Walk` as Playground would offer it: with a config, groups of observations, and a model whose mass slows it."""

    action_size, xml_path = 1, ""

    def __init__(self):
        super().__init__(config_dict.create(ctrl_dt=1, sim_dt=1, episode_length=7, action_repeat=2))
        body = "<body><joint type='slide'/><geom size='1' mass='1'/></body>"
        self._mj_model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
        self._mjx_model = mjx.put_model(self._mj_model, impl="jax")
        self._walk = Walk()

    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._mjx_model)

    def reset(self, rng):
        return self.grouped(self._walk.reset(rng))

    def step(self, state, action):
        return self.grouped(self._walk.step(state, action / self.mjx_model.body_mass[1]))

    def grouped(self, state):
        return state.replace(obs={"state": state.obs, "privileged_state": -state.obs[:1]})


def robot():
    return Robot()


def randomised_robot():
    def randomise(model):
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": jnp.array([[0.0, 4.0], [0.0, 2.0]])}), axes

    return wrapper.wrap_for_brax_training(Robot(), randomization_fn=randomise)


class Puck(MjxEnv):
    """Two kilograms on a rail along x, in MJX itself. It sees its speed, and wipes out `xfrc_applied` at each step."""

    action_size, xml_path = 1, ""

    def __init__(self):
        super().__init__(config_dict.create(ctrl_dt=0.02, sim_dt=0.02, episode_length=7))
        body = "<body name='puck'><joint type='slide' axis='1 0 0'/><geom size='1' mass='2'/></body>"
        world = f"<mujoco><option timestep='0.02'/><worldbody>{body}</worldbody></mujoco>"
        self._mj_model = mujoco.MjModel.from_xml_string(world)
        self._mjx_model = mjx.put_model(self._mj_model, impl="jax")

    mj_model = property(lambda self: self._mj_model)
    mjx_model = property(lambda self: self._mjx_model)

    def reset(self, rng):
        data = mjx.make_data(self.mj_model, impl="jax")
        return State(data, data.qvel, jnp.zeros(()), jnp.zeros(()), {}, {})

    def step(self, state, action):
        data = mjx.step(self.mjx_model, state.data.replace(xfrc_applied=0 * state.data.xfrc_applied))
        return state.replace(data=data, obs=data.qvel)


class Shaped(GymnaxWrapper):
    """It plays each action twice, negates what is seen, and pays a tenth. It knows nothing of final observations."""

    def reset(self, key, params=None):
        seen, state = self._env.reset(key, params)
        return -seen, state

    def step(self, key, state, action, params=None):
        def once(state, _):
            seen, state, *rest = self._env.step(key, state, action, params)
            return state, (seen, *rest)

        state, (seen, reward, terminated, truncated, _) = jax.lax.scan(once, state, length=2)
        return -seen[-1], state, reward.sum() / 10, terminated.any(), truncated.any(), {}


def shaped_cartpole():
    env, params = gymnax.make("CartPole-v1")
    return wrappers.LogWrapper(Shaped(env)), params.replace(max_steps_in_episode=6)


def legacy_catch():
    env, params = gymnax.make("Catch-bsuite")
    flat = wrappers.FlattenObservationWrapper(env)
    return wrappers.LegacyStepAPIWrapper(flat), params.replace(max_steps_in_episode=4)


class VecEnv(GymnaxWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.step = jax.vmap(env.step, in_axes=(0, 0, 0, None))


def vectorised_cartpole():
    return VecEnv(gymnax.make("CartPole-v1")[0])
