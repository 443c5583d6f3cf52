"""Finds, reads and writes the quantities of a MuJoCo model."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import mujoco
import numpy as np

from feint.base.errors import InputError, unknown
from feint.simulators.mujoco_models import body_volumes
from feint.simulators.physics.contacts import friction_of, write_friction
from feint.simulators.physics.edits import ALL, Edit, Kind, Quantity, Reading

_FREE, _SLIDE, _HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "SLIDE", "HINGE"))
_OF_DOFS: dict[Kind, str] = {"damping": "dof_damping", "armature": "dof_armature", "joint_friction": "dof_frictionloss"}
_UNITS: dict[Kind, tuple[str, str]] = {
    "damping": ("N·m·s/rad", "N·s/m"),
    "armature": ("kg·m²", "kg"),
    "joint_friction": ("N·m", "N"),
    "zero": ("rad", "m"),
}
"""For joints that turn, and for those that slide."""
_CHANGE_CONSTANTS = ("mass", "center_of_mass", "armature", "zero")
_WRITTEN = ("body_", "dof_", "jnt_", "geom_", "pair_", "actuator_", "qpos", "tendon_", "site_", "eq_", "cam_", "light_")
"""The fields that an edit or `mj_setConst` may change begin so."""
_FIELDS = ["bvh_aabb", *(name for name in vars(mujoco.MjModel) if name.startswith(_WRITTEN))]
_LEAST_OF_A_MASS = 1e-3


class _Choice(NamedTuple):
    """The things of a model of which a quantity may be."""

    word: str
    labels: list[str]
    able: np.ndarray
    why_not: str
    usual: np.ndarray
    """Those that `all` stands for, if they are able."""


def read(model: Any, quantity: Quantity) -> Reading:
    """Raises `InputError` for a name that is unknown, or of a thing that has no such quantity."""
    kind = quantity.kind
    ids, labels = _targets(model, quantity)
    if kind == "friction":
        return Reading([", ".join(quantity.names)], np.array([[friction_of(model, ids)]]))
    if kind == "mass":
        return Reading(labels, model.body_mass[ids, None], "kg")
    if kind == "center_of_mass":
        return Reading(labels, model.body_ipos[ids[:, None], quantity.axes], "m")
    if kind == "gain":
        return Reading(labels, model.actuator_gainprm[ids, :1])
    field, places = ("qpos0", model.jnt_qposadr) if kind == "zero" else (_OF_DOFS[kind], model.jnt_dofadr)
    units = {_UNITS[kind][joint == _SLIDE] for joint in model.jnt_type[ids].tolist()}
    return Reading(labels, getattr(model, field)[places[ids], None], units.pop() if len(units) == 1 else "")


def write(model: Any, edits: Sequence[Edit]) -> None:
    """With all that MuJoCo derives from what has changed."""
    for edit in edits:
        _write(model, edit)
    if any(edit.quantity.kind in _CHANGE_CONSTANTS for edit in edits):
        # These three only frame the picture, and a model's file may have set them.
        framing = model.stat.center.copy(), model.stat.extent, model.stat.meansize
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.stat.center, model.stat.extent, model.stat.meansize = framing


def fields_of(model: Any) -> dict[str, np.ndarray]:
    """Copies of all that `write` may change."""
    fields = {name: np.array(_field(model, name)) for name in _FIELDS}
    return fields | {"meaninertia": np.array(model.stat.meaninertia)}


def put_field(model: Any, name: str, where: Any, values: np.ndarray) -> None:
    if name == "meaninertia":
        model.stat.meaninertia = values.item()
    else:
        _field(model, name)[where] = values


def _field(model: Any, name: str) -> np.ndarray:
    return body_volumes(model) if name == "bvh_aabb" else getattr(model, name)


def _write(model: Any, edit: Edit) -> None:
    kind = edit.quantity.kind
    ids, _ = _targets(model, edit.quantity)
    if kind == "friction":
        return write_friction(model, ids, edit)
    old = read(model, edit.quantity).values
    new = edit.of(old)
    if kind == "center_of_mass":
        model.body_ipos[ids[:, None], edit.quantity.axes] = new
    elif kind == "zero":
        # Only the reading moves: the joint's stops and its spring stay where they were.
        model.qpos0[model.jnt_qposadr[ids]] = new[:, 0]
        model.qpos_spring[model.jnt_qposadr[ids]] += (new - old)[:, 0]
        model.jnt_range[ids] += new - old
    elif kind == "mass":
        new = new.clip(_LEAST_OF_A_MASS * old)
        model.body_mass[ids] = new[:, 0]
        model.body_inertia[ids] *= _ratio(new, old)
    elif kind == "gain":
        # A servo has its gain in its bias too.
        model.actuator_gainprm[ids, :1] = new
        model.actuator_biasprm[ids, :3] *= _ratio(new, old)
    else:
        for joint, value in zip(ids, new[:, 0].clip(0), strict=True):
            getattr(model, _OF_DOFS[kind])[model.dof_jntid == joint] = value
    return None


def _ratio(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.divide(new, old, out=np.ones_like(new), where=old != 0)


def _targets(model: Any, quantity: Quantity) -> tuple[np.ndarray, list[str]]:
    choice = _choice(model, quantity.kind)
    ids = np.unique(np.concatenate([_named(model, choice, name) for name in quantity.names]))
    labels = [choice.labels[each] or f"{choice.word} {each}" for each in ids]
    if quantity.kind == "center_of_mass" and (simple := model.body_simple[ids]).any():
        raise InputError(
            f'MuJoCo cannot move that of {labels[(simple > 0).argmax()]}; give that body simple="false" in its XML'
        )
    return ids, labels


def _named(model: Any, choice: _Choice, name: str) -> np.ndarray:
    """A name may be a pattern. The name of a body stands for its geoms."""
    is_named = choice.usual if name == ALL else _matching(choice.labels, name)
    known = {label for label, is_able in zip(choice.labels, choice.able, strict=True) if label and is_able}
    if choice.word == "geom" and not is_named.any():
        is_named = _matching(_names(model.body, model.nbody), name)[model.geom_bodyid]
        known |= {model.body(body).name for body in model.geom_bodyid} - {""}
    if not is_named.any() and name != ALL:
        raise unknown(choice.word, name, known)
    if not (is_named & choice.able).any():
        subject = f"every {choice.word}" if name == ALL else name
        cause = f"{subject} {choice.why_not}" if is_named.any() else f"the model has no such {choice.word}"
        raise InputError(f"it has no effect, since {cause}; name another, or leave it out")
    return np.flatnonzero(is_named & choice.able)


def _matching(labels: list[str], name: str) -> np.ndarray:
    is_exact = name in labels
    return np.array([label == name if is_exact else bool(label) and fnmatchcase(label, name) for label in labels], bool)


def _names(accessor: Any, count: int) -> list[str]:
    return [accessor(each).name for each in range(count)]


def _choice(model: Any, kind: Kind) -> _Choice:
    if kind == "friction":
        every = np.ones(model.ngeom, bool)
        return _Choice("geom", _names(model.geom, model.ngeom), every, "", every)
    if kind in ("mass", "center_of_mass"):
        moves = model.body_treeid >= 0
        return _Choice("body", _names(model.body, model.nbody), moves, "is fixed to the world", model.body_mass > 0)
    joints = _names(model.joint, model.njnt)
    driven = np.where(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT), model.actuator_trnid[:, 0], -1)
    if kind == "gain":
        names = _names(model.actuator, len(driven))
        labels = [name or (joints[joint] if joint >= 0 else "") for name, joint in zip(names, driven, strict=True)]
        is_fixed = model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED)
        return _Choice("actuator", labels, is_fixed, "has no fixed gain", np.ones_like(is_fixed))
    able = np.isin(model.jnt_type, (_SLIDE, _HINGE)) | (kind != "zero")
    return _Choice("joint", joints, able, "is neither a hinge nor a slide", ~_of_a_floating_base(model, driven))


def _of_a_floating_base(model: Any, driven: np.ndarray) -> np.ndarray:
    """[joints]. A planar robot's base has two slides, which nothing drives, and a hinge."""
    is_loose = (model.body_parentid[model.jnt_bodyid] == 0) & ~np.isin(np.arange(model.njnt), driven)
    slides = np.bincount(model.jnt_bodyid[is_loose & (model.jnt_type == _SLIDE)], minlength=model.nbody)
    return (model.jnt_type == _FREE) | (is_loose & (slides[model.jnt_bodyid] > 1))
