"""Checks a machine, a cluster and a store before they are needed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from feint.base.cpus import local_cpus
from feint.base.errors import InputError, brief
from feint.runtime.capacity import Capacity
from feint.runtime.connection import check_reachable, connected, prepare_environment
from feint.runtime.leftovers import remove_leftovers
from feint.runtime.nodes import Expectations, survey, version_of
from feint.runtime.store import Store
from feint.simulators.rendering import backend

EXTRAS = {
    "cluster": ("opencensus", "`ray up` and `ray job submit`"),
    "sb3": ("sb3_contrib", "stable-baselines3 zips"),
    "onnx": ("onnxruntime", "ONNX files"),
    "hub": ("huggingface_hub", "hf:// policies"),
    "box2d": ("Box2D", "LunarLander and its like"),
    "dmc": ("dm_control", "DeepMind Control"),
    "football": ("envpool", "Google Research Football"),
    "teams": ("pettingzoo", "PettingZoo teams"),
    "smax": ("jaxmarl", "SMAX maps"),
    "smac": ("s2clientprotocol", "StarCraft II maps"),
}
"""For each, a module that it installs, and what it is for."""
_SHARED_PACKAGES = ("torch", "gymnasium", "ale-py", "mujoco")
_LOW_DISK = 2e9


class Finding(NamedTuple):
    topic: str
    verdict: Literal["ok", "note", "fault"]
    """A note limits what can run here. A fault stops every run."""
    text: str


def examine(location: str | None, address: str | None) -> Iterator[Finding]:
    prepare_environment(address)
    remove_leftovers()
    yield Finding("CPUs", "ok", f"{local_cpus()} may be used here")
    yield _gpus()
    yield _rendering()
    yield from _extras()
    store: Store | None
    try:
        store = Store(location or ".")
        store.check_writable()
        store.remove_leftovers()
        yield _space(location or ".")
    except InputError as error:
        store = None
        yield Finding("storage", "fault", str(error))
    yield from _ray(address, store)


def _gpus() -> Finding:
    if not torch.cuda.is_available():
        if shutil.which("nvidia-smi") is None:
            return Finding("GPUs", "ok", "none here, so steps on this machine use the CPU")
        remedy = (
            "install torch's CUDA build" if torch.version.cuda is None else "see what nvidia-smi says of the driver"
        )
        return Finding("GPUs", "note", f"NVIDIA's driver is here, and torch {torch.__version__} sees no GPU; {remedy}")
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        return Finding("GPUs", "fault", f"{brief(error)}; install a torch built for this card, or set `device: cpu`")
    return Finding("GPUs", "ok", ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))))


def _rendering() -> Finding:
    try:
        return Finding("rendering", "ok", f"MuJoCo draws frames with {backend()}")
    except InputError as error:
        return Finding("rendering", "note", f"for its pixel tasks alone: {error}")


def _extras() -> Iterator[Finding]:
    if present := [extra for extra, (module, _) in EXTRAS.items() if find_spec(module)]:
        yield Finding("extras", "ok", ", ".join(present))
    for extra, (_, use) in EXTRAS.items():
        if extra not in present:
            yield Finding("extras", "note", f"for {use}, run pip install '.[{extra}]' in feint's folder")
    if "missing" not in (version_of("pygame"), version_of("pygame-ce")):
        remedy = "run pip uninstall pygame pygame-ce && pip install pygame-ce"
        yield Finding("extras", "note", f"pygame and pygame-ce have overwritten each other's files; {remedy}")


def _space(location: str) -> Finding:
    if "://" in location:
        return Finding("storage", "ok", "the store is writable")
    free = shutil.disk_usage(Path(location).expanduser()).free
    text = f"{location} is writable, with {free / 1e9:.1f} GB free"
    return Finding("storage", "ok", text) if free > _LOW_DISK else Finding("storage", "note", f"{text}; free some")


def _ray(address: str | None, store: Store | None) -> Iterator[Finding]:
    connection = ExitStack()
    try:
        if address:
            check_reachable(address)
        connection.enter_context(connected(address, 1, {}))
    except Exception as error:
        remedy = "" if isinstance(error, InputError) else "; Ray's logs are under /tmp/ray/session_latest"
        yield Finding("Ray", "fault", brief(error) + remedy)
        return
    with connection:
        capacity = Capacity.of_cluster()
        yield Finding("Ray", "ok", f"{version_of('ray')}, {capacity}")
        if address and os.environ.get("RAY_AUTH_MODE") == "disabled":
            yield Finding("Ray", "note", "anyone who reaches its ports can run code there; unset RAY_AUTH_MODE")
        if not capacity.total("CPU"):
            yield Finding("nodes", "note", "none with a CPU is up; a run asks for them, and checks each as it joins")
        elif store:
            software, probe = {name: version_of(name) for name in _SHARED_PACKAGES}, store.leave_probe()
            lacks = survey(Expectations(store, probe, software, ()))
            store.remove_probe(probe)
            yield from (Finding("nodes", "fault", lack) for lack in lacks)
            if not lacks:
                yield Finding("nodes", "ok", "each starts feint, has this machine's versions and sees the store")
