"""The robots of Gymnasium's MuJoCo tasks, as mujoco-py built them.

Until 2.1.1, MuJoCo gave a capsule the mass and the inertia of a cylinder that is longer than its middle by one radius.
mujoco-py never ran a later MuJoCo. So the same files gave other bodies in every `-v2` and `-v3` task.
"""

import copy
import warnings
from functools import lru_cache

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from feint.base.errors import InputError


def give_old_body(env: gymnasium.Env) -> None:
    """To an environment that has just been made."""
    core = env.unwrapped
    if not isinstance(core, MujocoEnv):
        raise InputError("`body` is for Gymnasium's MuJoCo tasks, such as Hopper-v4; leave it out")
    with warnings.catch_warnings():
        # The files are Gymnasium's, so a user can do nothing about them.
        warnings.filterwarnings("ignore", message=".*is deprecated")
        model = _old_model(core.fullpath, core.width, core.height)
    core.model = core.mujoco_renderer.model = copy.copy(model)
    core.data = core.mujoco_renderer.data = mujoco.MjData(core.model)


@lru_cache(16)
def _old_model(file: str, width: int, height: int) -> mujoco.MjModel:
    """It is compiled, since the solver's constants and the bounding volumes follow from the inertias."""
    old = _with_cylinders(file)
    spec = mujoco.MjSpec.from_file(file)
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    spec.visual.global_.offwidth, spec.visual.global_.offheight = width, height
    for index, body in enumerate(spec.bodies[1:], 1):
        body.explicitinertial = True
        body.mass, body.inertia = old.body_mass[index], old.body_inertia[index]
        body.ipos, body.iquat = old.body_ipos[index], old.body_iquat[index]
    return spec.compile()


def _with_cylinders(file: str) -> mujoco.MjModel:
    """MuJoCo itself then adds up the geoms of each body, and scales them to a stated total mass."""
    spec = mujoco.MjSpec.from_file(file)
    model = spec.compile()
    for geom in spec.geoms:
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            radius, half_length, _ = model.geom_size[geom.id]
            geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
            geom.size = np.array([radius, half_length + radius / 2, 0])
            geom.pos, geom.quat = model.geom_pos[geom.id], model.geom_quat[geom.id]
            geom.fromto[0] = np.nan
            geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    return spec.compile()
