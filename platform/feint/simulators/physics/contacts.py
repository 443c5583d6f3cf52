"""Changes the sliding friction of every contact that some geoms take part in.

MuJoCo takes a contact's friction from its pair if it has one, else from the geom of higher priority, and else from the
larger of the two. So to write a geom's own friction often does nothing.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from cachetools import LRUCache, cached

from feint.base.errors import InputError
from feint.simulators.physics.edits import Edit

_MOST_MEASURED = 5000
_FAR = 100.0
"""Metres."""


class _Contacts(NamedTuple):
    pairs: np.ndarray
    """The model's pairs that have one of the geoms."""
    usual: tuple[int, int]
    """The two geoms of the contact that is nearest to touching."""
    rivals: np.ndarray
    """Other geoms that have a say in the friction of these contacts."""
    outranked: dict[int, int]
    """If the rivals touch other things too, and so may not change: each geom that has any, with its nearest one."""


def friction_of(model: Any, geoms: np.ndarray) -> float:
    """That of their usual contact."""
    first, second = _contacts(model, geoms).usual
    pairs = np.flatnonzero(np.isin(model.pair_geom1, (first, second)) & np.isin(model.pair_geom2, (first, second)))
    return float(model.pair_friction[pairs[0], 0] if len(pairs) else _mixed_friction(model, first, second)[0])


def write_friction(model: Any, geoms: np.ndarray, edit: Edit) -> None:
    contacts = _contacts(model, geoms)
    for geom, rival in contacts.outranked.items():
        _take_over(model, geom, rival)
    if contacts.outranked:
        model.geom_priority[list(contacts.outranked)] = model.geom_priority.max() + 1
    else:
        geoms = np.append(geoms, contacts.rivals)
    model.geom_friction[geoms, :1] = edit.of(model.geom_friction[geoms, :1]).clip(0)
    model.pair_friction[contacts.pairs, :2] = edit.of(model.pair_friction[contacts.pairs, :2]).clip(0)


def _take_over(model: Any, geom: int, rival: int) -> None:
    """Priority decides all of a contact, so the geom first gets what their contact has had."""
    deciding = _deciding(model, geom, rival)
    softness = model.geom_solref[deciding]
    model.geom_friction[geom] = _mixed_friction(model, geom, rival)
    model.geom_condim[geom] = model.geom_condim[deciding].max()
    model.geom_solimp[geom] = model.geom_solimp[deciding].mean(0)
    model.geom_solref[geom] = softness.mean(0) if (softness[:, 0] > 0).all() else softness.min(0)


def _deciding(model: Any, first: int, second: int) -> list[int]:
    highest = model.geom_priority[[first, second]].max()
    return [geom for geom in (first, second) if model.geom_priority[geom] == highest]


def _mixed_friction(model: Any, first: int, second: int) -> np.ndarray:
    frictions = model.geom_friction[_deciding(model, first, second)]
    largest, least = frictions.max(0), frictions.min(0)
    # In the order of `mjtFricMix`, which MuJoCo has had since version 4.
    return (largest, np.sqrt(largest * least), least)[int(getattr(model.opt, "fricmix", 0))]


def _key(model: Any, geoms: np.ndarray) -> tuple[bytes, ...]:
    fields = ["geom_bodyid", "geom_contype", "geom_conaffinity", "geom_condim", "geom_priority", "pair_dim"]
    fields += ["pair_signature", "geom_pos", "body_pos"]
    return model.names, geoms.tobytes(), *(getattr(model, name).tobytes() for name in fields)


@cached(LRUCache(64), _key)
def _contacts(model: Any, geoms: np.ndarray) -> _Contacts:
    named = np.isin(np.arange(model.ngeom), geoms)
    rubbing = _rubbing(model)
    pairs = np.flatnonzero((named[model.pair_geom1] | named[model.pair_geom2]) & (model.pair_dim > 1))
    paired = np.column_stack([model.pair_geom1[pairs], model.pair_geom2[pairs]])
    touching = np.concatenate([paired, np.argwhere(rubbing & named[:, None])])
    if not len(touching):
        raise InputError("it has no effect, since it touches nothing with friction; name a geom that does")
    has_a_say = rubbing & named[:, None] & ~named & (model.geom_priority >= model.geom_priority[:, None])
    rivals = np.flatnonzero(has_a_say.any(0))
    trees = model.body_treeid[model.geom_bodyid]
    touch_others = (rubbing[rivals] & ~named & (trees != trees[rivals, None])).any()
    posed = mujoco.MjData(model)
    mujoco.mj_kinematics(model, posed)
    contested = np.argwhere(has_a_say & touch_others)
    nearest = (_nearest(model, posed, contested[contested[:, 0] == geom]) for geom in np.unique(contested[:, 0]))
    return _Contacts(pairs, _nearest(model, posed, touching), rivals, dict(nearest))


def _rubbing(model: Any) -> np.ndarray:
    """[geoms, geoms]: whether two can touch with friction, and no pair stands for their contact."""
    matches = (model.geom_contype[:, None] & model.geom_conaffinity) != 0
    welds = model.body_weldid[model.geom_bodyid]
    is_child = (model.body_weldid[model.body_parentid[welds]][:, None] == welds) & (welds != 0)
    is_child &= not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    gives_friction = (model.geom_priority[:, None] >= model.geom_priority) & (model.geom_condim[:, None] > 1)
    rubbing = (matches | matches.T) & (gives_friction | gives_friction.T) & ~(is_child | is_child.T)
    rubbing[model.pair_geom1, model.pair_geom2] = rubbing[model.pair_geom2, model.pair_geom1] = False
    return rubbing & (welds[:, None] != welds)


def _nearest(model: Any, posed: Any, couples: np.ndarray) -> tuple[int, int]:
    """A contact with something fixed, such as the floor, comes before any other."""
    is_grounded = (model.body_treeid[model.geom_bodyid[couples]] < 0).any(1)
    measured = (couples[is_grounded] if is_grounded.any() else couples)[:_MOST_MEASURED].tolist()
    first, second = min(measured, key=lambda couple: mujoco.mj_geomDistance(model, posed, *couple, _FAR, None))
    return first, second
