"""Where a push goes in the state of MuJoCo Playground, and of each of Brax's pipelines."""

from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np

from feint.base.errors import InputError
from feint.simulators.backends.functional import PushedField
from feint.simulators.mujoco_bodies import Body
from feint.simulators.protocol import Push


def pushed_field(env: Any, push: Push, leaves: Container[str]) -> PushedField:
    model = getattr(env, "mj_model", None) or getattr(getattr(env, "sys", None), "mj_model", None)
    data = ".state.data" if ".state.data.qpos" in leaves else ".state.pipeline_state"
    is_mjx = f"{data}.qpos" in leaves
    if model is None or not (is_mjx or f"{data}.q" in leaves):
        raise InputError("this simulator cannot be pushed, since it has no MuJoCo model as `mj_model` or in `sys`")
    body = Body(model, push.body)
    field = partial(PushedField, body.axes, f"{data}.qpos" if is_mjx else f"{data}.q")
    if push.kind == "force" and is_mjx:
        # Tasks that push the robot themselves overwrite `xfrc_applied`.
        return field(f"{data}.qfrc_applied", partial(body.joint_forces, model), True)
    if push.kind == "force":
        raise InputError(
            "only Brax's pipeline `mjx` takes a `force`; make it with `backend: mjx`, or give a `velocity`"
        )
    if f"{data}.xd_i.vel" not in leaves:
        return field(f"{data}.qvel" if is_mjx else f"{data}.qd", partial(body.joint_speeds, model))
    if not body.moves_all:
        raise InputError(f"body: this pipeline of Brax can push only the base, and not {push.body}; leave it out")
    is_moved = model.body_treeid[1:] == model.body_treeid[body.id]
    return field(f"{data}.xd_i.vel", lambda pose, amount: np.outer(is_moved, body.in_world(pose, amount)).ravel())
