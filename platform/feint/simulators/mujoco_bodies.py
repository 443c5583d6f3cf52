"""The bodies of a MuJoCo model, as things to push."""

from typing import Any

import mujoco
import numpy as np

from feint.base.errors import InputError, unknown

_NEGLIGIBLE = 1e-6
_NEARLY_SINGULAR = 1e-4
_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
_SLIDE = int(mujoco.mjtJoint.mjJNT_SLIDE)
_HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


class Body:
    """It holds only places in a model, and so serves every model of the same environment."""

    def __init__(self, model: Any, name: str | None) -> None:
        """Without a name, the floating base of the robot, which is the tree of bodies with the most joints."""
        self.id = _base_id(model) if name is None else _id_of(model, name)
        tree = model.body_treeid[self.id]
        if tree < 0:
            raise InputError(f"body: {name} is fixed to the world; name one that can move")
        members = np.flatnonzero(model.body_treeid == tree)
        root = members[0]
        first_joint = model.body_jntadr[root]
        self.quaternion = int(model.jnt_qposadr[first_joint]) + 3 if model.jnt_type[first_joint] == _FREE else None
        """Where `qpos` has the orientation of its base, if that is free."""
        self.base_dofs = _translations(model, root)
        jacobian = _jacobian(model, _posed(model, _bent(model)), self.id)
        self.moves_all = _is_trunk(model, self.id, members) and bool(_horizontal_axes(jacobian[:, self.base_dofs]))
        """Whether a change of its velocity is one of the whole robot's. Otherwise it is an impulse."""
        self.base_speeds = np.linalg.pinv(jacobian[:, self.base_dofs])[:, :2]
        """[base_dofs, 2]: those that give a horizontal velocity."""
        self.axes = _horizontal_axes(jacobian[:, self.base_dofs] if self.moves_all else jacobian)
        """Of x and y, those along which it can move."""
        if name is None and not self.moves_all:
            raise InputError(f"the robot has no floating base; name a `body` out of {', '.join(_moving(model))}")
        if not self.axes:
            raise InputError(f"body: {name} cannot move horizontally; name one that can")

    def in_world(self, qpos: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """[3], from an amount that is forwards and to the left, as the base is heading."""
        heading = 0.0 if self.quaternion is None else 2 * np.arctan2(qpos[self.quaternion + 3], qpos[self.quaternion])
        cos, sin = np.cos(heading), np.sin(heading)
        return np.array([cos * amount[0] - sin * amount[1], sin * amount[0] + cos * amount[1], 0])

    def joint_speeds(self, model: Any, qpos: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """The change of `qvel` by which its centre of mass gains this velocity, or as much as the joints allow."""
        velocity = self.in_world(qpos, amount)
        if not self.moves_all:
            return self._by_impulse(model, qpos, velocity)
        speeds = np.zeros(model.nv)
        speeds[self.base_dofs] = self.base_speeds @ velocity[:2]
        return speeds

    def joint_forces(self, model: Any, qpos: np.ndarray, amount: np.ndarray) -> np.ndarray:
        """The `qfrc_applied` of this force on its centre of mass."""
        return _jacobian(model, _posed(model, qpos), self.id).T @ self.in_world(qpos, amount)

    def _by_impulse(self, model: Any, qpos: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        """The change of every joint's speed, M⁻¹Jᵀp, under the impulse p that gives the body this velocity."""
        posed = _posed(model, qpos)
        jacobian = _jacobian(model, posed, self.id)
        responses = np.zeros_like(jacobian)
        mujoco.mj_solveM(model, posed, responses, jacobian)
        return responses.T @ np.linalg.pinv(jacobian @ responses.T, _NEARLY_SINGULAR) @ velocity


def _base_id(model: Any) -> int:
    if not model.nv:
        raise InputError("nothing in its MuJoCo model can move, so nothing can be pushed")
    return int(np.argmax(model.body_treeid == np.bincount(model.dof_treeid).argmax()))


def _is_trunk(model: Any, body: int, members: np.ndarray) -> bool:
    """Whether it is part of the base, or the heaviest body and one from which limbs branch."""
    is_heaviest = body == members[model.body_mass[members].argmax()]
    return bool(model.body_weldid[body] == members[0] or (is_heaviest and (model.body_parentid == body).sum() > 1))


def _id_of(model: Any, name: str) -> int:
    found = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, name)
    if found < 0:
        raise unknown("body", name, _moving(model))
    return found


def _moving(model: Any) -> list[str]:
    return [name for body in np.flatnonzero(model.body_treeid >= 0) if (name := model.body(body).name)]


def _translations(model: Any, body: int) -> np.ndarray:
    """Its own degrees of freedom that move it without turning it."""
    dofs = np.flatnonzero(model.dof_bodyid == body)
    kinds = model.jnt_type[model.dof_jntid[dofs]]
    return dofs[:3] if kinds[0] == _FREE else dofs[kinds == _SLIDE]


def _bent(model: Any) -> np.ndarray:
    """A pose in which no hinge is straight, since a straight arm cannot move along itself."""
    qpos = model.qpos0.copy()
    hinges = model.jnt_type == _HINGE
    qpos[model.jnt_qposadr[hinges]] += 0.1
    return qpos


def _posed(model: Any, qpos: np.ndarray) -> Any:
    """Data of its own, since the environment may read what its last step has left in its."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_fwdPosition(model, data)
    return data


def _jacobian(model: Any, data: Any, body: int) -> np.ndarray:
    """[3, dofs], of its centre of mass."""
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
    return jacobian


def _horizontal_axes(jacobian: np.ndarray) -> tuple[int, ...]:
    return tuple(axis for axis in (0, 1) if np.abs(jacobian[axis]).max(initial=0) > _NEGLIGIBLE)
