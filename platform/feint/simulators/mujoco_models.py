"""Copies one MuJoCo model over another, far faster than MuJoCo's own copy, which takes every texture and mesh along."""

import ctypes
from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

_ASSETS = ("mesh_", "tex_", "bvh_", "oct_", "skin_")
_LARGE = 1 << 16
"""Bytes, from which an asset is copied only if a sample of it differs."""
_SAMPLE = 61
_ALIGNMENT = 64


class _Span(NamedTuple):
    address: int
    length: int


class _Layout(NamedTuple):
    shapes: int
    """A hash of those of all its arrays."""
    settings: _Span
    """The head of the C structure, which holds `opt` and ends with `stat`. It is only ever read."""
    arrays: list[_Span]
    """Each is a run of them that lie end to end."""
    assets: list[tuple[str, int]]
    """The name of each large one, and the stride of its sample."""


_layouts: WeakKeyDictionary[Any, _Layout] = WeakKeyDictionary()


def have_same_shapes(first: Any, second: Any) -> bool:
    return _layout(first).shapes == _layout(second).shapes


def copy_model(source: Any, target: Any) -> None:
    """They must `have_same_shapes`."""
    theirs, ours = _layout(source), _layout(target)
    for their, our in zip(theirs.arrays, ours.arrays, strict=True):
        ctypes.memmove(our.address, their.address, our.length)
    for name, stride in theirs.assets:
        asset, own = getattr(source, name), getattr(target, name)
        if asset.ravel()[::stride].tobytes() != own.ravel()[::stride].tobytes():
            own[:] = asset
    if ctypes.string_at(*theirs.settings) != ctypes.string_at(*ours.settings):
        for struct, own in ((source.opt, target.opt), (source.stat, target.stat), (source, target)):
            for name, field in vars(type(struct)).items():
                if getattr(field, "fset", None) and (struct is not source or name.startswith("flg_")):
                    setattr(own, name, getattr(struct, name))


def parameters_of(model: Any) -> bytes:
    """All but the large assets."""
    layout = _layout(model)
    return b"".join(ctypes.string_at(*span) for span in (layout.settings, *layout.arrays))


def body_volumes(model: Any) -> np.ndarray:
    """The part of `bvh_aabb` that bounds bodies, and moves with their centres of mass. The rest is of meshes."""
    starts = model.body_bvhadr[model.body_bvhnum > 0]
    return model.bvh_aabb[min(starts, default=0) : (model.body_bvhadr + model.body_bvhnum).max().clip(0)]


def _layout(model: Any) -> _Layout:
    if model not in _layouts:
        fields = {name: getattr(model, name) for name in vars(type(model)) if not name.startswith("_")}
        arrays = {name: x for name, x in fields.items() if isinstance(x, np.ndarray) and x.size and not x.flags.owndata}
        large = [name for name, array in arrays.items() if name.startswith(_ASSETS) and array.nbytes >= _LARGE]
        small = [array for name, array in arrays.items() if name not in large]
        last = model.stat.center
        _layouts[model] = _Layout(
            hash((model.nbuffer, model.names, *((name, array.shape) for name, array in arrays.items()))),
            _Span(model._address, last.ctypes.data + last.nbytes - model._address),
            _runs([*small, body_volumes(model)] if "bvh_aabb" in large else small),
            [(name, arrays[name].size // _SAMPLE) for name in large],
        )
    return _layouts[model]


def _runs(arrays: Iterable[np.ndarray]) -> list[_Span]:
    runs: list[_Span] = []
    for address, length in sorted((array.ctypes.data, array.nbytes) for array in arrays):
        is_adjacent = runs and address - (runs[-1].address + runs[-1].length) < _ALIGNMENT
        start = runs.pop().address if is_adjacent else address
        runs.append(_Span(start, address + length - start))
    return runs
