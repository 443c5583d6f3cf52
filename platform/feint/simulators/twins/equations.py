"""One step of each of Gymnasium's classic control tasks, for all rows at once.

Each function takes the real environment, for its constants, a float64 state of [numbers, rows], the actions, and the
steps that each row has played. They round as Gymnasium's scalar code does, so that a chaotic episode does not part
from the real one: the order of the operations matters, and so does `_squared`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np


class Stepped(NamedTuple):
    state: np.ndarray
    readings: np.ndarray
    """[numbers, rows]: the observation."""
    reward: np.ndarray
    terminated: np.ndarray


Equations: TypeAlias = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], Stepped]
_HILL_GRAVITY = 0.0025
_ACROBOT_GRAVITY = 9.8


def cart_pole(env: Any, state: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> Stepped:
    """Barto, Sutton and Anderson's equations, by Euler's method."""
    _, speed, angle, spin = state
    cos, sin = np.cos(angle), np.sin(angle)
    force = np.where(actions == 1, env.force_mag, -env.force_mag)
    thrust = (force + env.polemass_length * (spin * spin) * sin) / env.total_mass
    inertia = env.length * (4 / 3 - env.masspole * (cos * cos) / env.total_mass)
    angular = (env.gravity * sin - cos * thrust) / inertia
    linear = thrust - env.polemass_length * angular * cos / env.total_mass
    state = state + env.tau * np.array([speed, linear, spin, angular])
    fallen = (abs(state[0]) > env.x_threshold) | (abs(state[2]) > env.theta_threshold_radians)
    reward = 0.0 - fallen if env._sutton_barto_reward else np.ones(len(fallen))
    return Stepped(state, state, reward, fallen)


def pendulum(env: Any, state: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> Stepped:
    """The torque stays float32."""
    angle, spin = state
    torque = _within(actions[:, 0], env.max_torque)
    from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
    cost = _squared(from_upright) + 0.1 * _squared(spin) + 0.001 * (torque * torque)
    angular = 3 * env.g / (2 * env.l) * np.sin(angle) + 3 / (env.m * env.l**2) * torque
    spin = _within(spin + angular * env.dt, env.max_speed)
    angle = angle + spin * env.dt
    readings = np.array([np.cos(angle), np.sin(angle), spin])
    return Stepped(np.array([angle, spin]), readings, -cost, np.zeros(len(cost), bool))


def acrobot(env: Any, state: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> Stepped:
    """One step of the classic Runge-Kutta method."""
    torque = np.array(env.AVAIL_TORQUE)[actions]
    first = _acrobot_rates(env, state, torque)
    second = _acrobot_rates(env, state + env.dt / 2 * first, torque)
    third = _acrobot_rates(env, state + env.dt / 2 * second, torque)
    fourth = _acrobot_rates(env, state + env.dt * third, torque)
    state = state + env.dt / 6 * (first + 2 * second + 2 * third + fourth)
    angles = state[:2]
    while (outside := abs(angles) > np.pi).any():
        angles -= 2 * np.pi * np.sign(angles) * outside
    state[2:] = _within(state[2:], np.array([[env.MAX_VEL_1], [env.MAX_VEL_2]]))
    cos, sin = np.cos(angles), np.sin(angles)
    is_up = -cos[0] - np.cos(angles[0] + angles[1]) > 1
    return Stepped(state, np.array([cos[0], sin[0], cos[1], sin[1], *state[2:]]), is_up - 1.0, is_up)


def _acrobot_rates(env: Any, state: np.ndarray, torque: np.ndarray) -> np.ndarray:
    """The equations of Sutton and Barto's book. The motor is at the elbow."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    upper_mass, lower_mass, length, moment = env.LINK_MASS_1, env.LINK_MASS_2, env.LINK_LENGTH_1, env.LINK_MOI
    upper_centre, lower_centre = env.LINK_COM_POS_1, env.LINK_COM_POS_2
    cos, sin = np.cos(elbow), np.sin(elbow)
    reach = length**2 + lower_centre**2 + 2 * length * lower_centre * cos
    inertia = upper_mass * upper_centre**2 + lower_mass * reach + moment + moment
    coupling = lower_mass * (lower_centre**2 + length * lower_centre * cos) + moment
    lever = lower_mass * length * lower_centre
    lower_weight = lower_mass * lower_centre * _ACROBOT_GRAVITY * np.cos(shoulder + elbow - np.pi / 2)
    upper_weight = (upper_mass * upper_centre + lower_mass * length) * _ACROBOT_GRAVITY * np.cos(shoulder - np.pi / 2)
    coriolis = -lever * _squared(elbow_spin) * sin - 2 * lever * elbow_spin * shoulder_spin * sin
    load = coriolis + upper_weight + lower_weight
    drive = torque + coupling / inertia * load - lever * _squared(shoulder_spin) * sin - lower_weight
    at_elbow = drive / (lower_mass * lower_centre**2 + moment - _squared(coupling) / inertia)
    return np.array([shoulder_spin, elbow_spin, -(coupling * at_elbow + load) / inertia, at_elbow])


def mountain_car(env: Any, state: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> Stepped:
    state = _driven(env, state, (actions - 1) * env.force - env.gravity * np.cos(3 * state[0]))
    return Stepped(state, state, np.full(len(actions), -1.0), _has_arrived(env, state))


def continuous_mountain_car(env: Any, state: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> Stepped:
    """Gymnasium keeps its state as float32 from the first step on."""
    throttle = actions[:, 0]

    def driven(start: np.ndarray) -> np.ndarray:
        slope = (_HILL_GRAVITY * np.cos((3 * start[0]).astype(float))).astype(np.float32)
        return _driven(env, start, throttle.clip(env.min_action, env.max_action) * env.power - slope)

    later = driven(state.astype(np.float32))
    arrived = _has_arrived(env, later)
    if not ages.all():
        later = np.where(ages == 0, driven(state).astype(np.float32), later)
    return Stepped(later.astype(float), later, 100.0 * arrived - _squared(throttle) * 0.1, arrived)


def _driven(env: Any, state: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    """The wall on the left stops the car dead."""
    speed = _within(state[1] + acceleration, env.max_speed)
    position = np.minimum(np.maximum(state[0] + speed, env.min_position), env.max_position)
    return np.array([position, np.where((position == env.min_position) & (speed < 0), 0, speed)])


def _has_arrived(env: Any, state: np.ndarray) -> np.ndarray:
    return (state[0] >= env.goal_position) & (state[1] >= env.goal_velocity)


def _within(values: np.ndarray, bound: np.ndarray | float) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)


def _squared(values: np.ndarray) -> np.ndarray:
    """By C's `pow`, as for a scalar. That differs from a product in the last bit of one number in a thousand."""
    return np.float_power(values, 2)
