"""Draws MuJoCo's frames without a screen."""

import functools
import importlib
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from feint.base.errors import InputError, StepError

_PROBE = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco><worldbody><geom size='1'/></worldbody></mujoco>")
data = mujoco.MjData(model)
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 32, 32) as renderer:
    renderer.update_scene(data)
    assert renderer.render().std() > 0
"""
_BACKENDS = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}
_REMEDY = "install OSMesa (Debian: libosmesa6) on every node, and set MUJOCO_GL=osmesa or leave it unset"
_cameras = threading.local()


@functools.cache
def backend() -> str:
    """`MUJOCO_GL`, or else the first that draws. Each is tried in a process of its own, since a wrong one can abort."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    candidates = (chosen,) if chosen else _BACKENDS.get(sys.platform, ("glfw",))
    for name in candidates:
        tried = subprocess.run(
            [sys.executable, "-c", _PROBE], env=os.environ | {"MUJOCO_GL": name}, capture_output=True
        )
        if not tried.returncode:
            return name
    raise InputError(f"MuJoCo cannot draw with {' or '.join(candidates)}; {_REMEDY}")


def choose_backend() -> None:
    """For an environment that draws by itself. MuJoCo reads the choice once, when it is imported."""
    if "mujoco" not in sys.modules:
        try:
            os.environ["MUJOCO_GL"] = backend()
        except InputError:
            os.environ["MUJOCO_GL"] = "disable"


@contextmanager
def drawing(with_mujoco: bool) -> Iterator[None]:
    """The same for a while, where MuJoCo has been imported already. pygame meanwhile looks for no screen or speaker."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy"))
        if with_mujoco and "MUJOCO_GL" not in os.environ:
            os.environ["MUJOCO_GL"] = backend()
            context = importlib.import_module(f"mujoco.{backend()}").GLContext
            for chooser in [each for each in sys.modules if re.fullmatch(r"mujoco\..*gl_context", each)]:
                stack.enter_context(patch.object(sys.modules[chooser], "GLContext", context, create=True))
        yield


class Camera:
    def __init__(self, model: Any, index: int, size: int) -> None:
        import mujoco

        # The software renderer would start a thread for each core, in every worker.
        os.environ.setdefault("LP_NUM_THREADS", "0")
        self._gl = importlib.import_module(f"mujoco.{backend()}").GLContext(size, size)
        self._gl.make_current()
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, 10_000)
        self._view = mujoco.MjvCamera()
        self._options = mujoco.MjvOption()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._view.fixedcamid = index
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._size = size

    @classmethod
    def shared(cls, name: str, model: Any, index: int, size: int) -> "Camera":
        """One for all the environments of a name. A context belongs to the thread that made it."""
        made = vars(_cameras)
        if name not in made:
            made[name] = cls(model, index, size)
        return made[name]

    def frame(self, data: Any) -> np.ndarray:
        """[size, size, 3] bytes."""
        import mujoco

        self._gl.make_current()
        area = mujoco.MjrRect(0, 0, self._size, self._size)
        frame = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjv_updateScene(
            data.model, data, self._options, None, self._view, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        mujoco.mjr_render(area, self._scene, self._context)
        mujoco.mjr_readPixels(frame, None, area, self._context)
        if frame.min() == frame.max():
            raise StepError(f"MuJoCo drew a blank frame; {_REMEDY}")
        return frame[::-1].copy()
