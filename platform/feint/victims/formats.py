"""Says what a file is, from its content."""

import mmap
import zipfile
from collections.abc import Iterable
from pathlib import Path

ONNX, TORCHSCRIPT, EXPORTED = "an ONNX file", "a TorchScript file", "a torch.export file"
SUFFIXES = (".onnx", ".pt", ".pt2", ".jit")
"""Those that the three usually have."""
_THROUGH_A_SCRIPT = "load it in a function, and give that as file.py:function"
_WITHOUT_THE_CLASS = f"build the network and {_THROUGH_A_SCRIPT}, or save it with torch.export or as ONNX"
SAVED = "a file from torch.save, such as a state_dict, and no TorchScript or torch.export program"
_BY_MEMBER = {
    "constants.pkl": TORCHSCRIPT,
    "archive_format": EXPORTED,
    "serialized_exported_program.json": EXPORTED,
    "data.pkl": SAVED,
    "model.weights.h5": "a Keras model",
}
_BY_START = {
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": SAVED,
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file, as Keras writes",
}
_BY_MARK = {b"TFL3": "a TensorFlow Lite model", b"ORTM": "a model in onnxruntime's own format, not ONNX"}
"""The name of a FlatBuffers format, which follows the first four bytes."""
_BY_SUFFIX = {".safetensors": "weights alone", ".npz": "NumPy arrays", ".pkl": "a pickle"}
_ONNX_FIELDS = b"\x12\x1a\x22\x28\x32\x3a\x42"
"""What can follow the version number with which an ONNX model starts."""


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(64)


def format_of(file: Path) -> str:
    """A kind of model or data, or nothing. An ONNX file may yet turn out to be cut off."""
    if not file.is_file():
        return ""
    start = _start(file)
    if start.startswith(b"PK"):
        members = members_of(file)
        return next((kind for member, kind in _BY_MEMBER.items() if member in members), "")
    if start[:1] == b"\x08" and start[2:3] in _ONNX_FIELDS and start[4:8] not in _BY_MARK:
        return ONNX
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return _BY_SUFFIX[".safetensors"]
    return _BY_MARK.get(start[4:8]) or next((kind for mark, kind in _BY_START.items() if start.startswith(mark)), "")


def is_saved_with(file: Path, keys: Iterable[bytes]) -> bool:
    """Whether it is from `torch.save` and has all these. torch compresses nothing, so they can be seen."""
    if format_of(file) != SAVED:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in keys)


def members_of(file: Path) -> set[str]:
    """The names in a zip, and none if it is no whole zip. A cut-off zip may end with one that it holds."""
    try:
        with zipfile.ZipFile(file) as archive:
            inner = all(member.header_offset for member in archive.infolist())
            return set() if inner else {Path(name).name for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def other_format(file: Path) -> str:
    """What a file that no loader reads is and what to do, or nothing if that is not known."""
    start = _start(file)
    if start.startswith(b"version https://git-lfs"):
        return "is only a Git LFS pointer; fetch the file itself with `git lfs pull`"
    if not start:
        return "is empty; copy it again"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page; download the file itself, and not the page that shows it"
    if start.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        return "is compressed; unpack it first"
    if start.startswith(b"PK\x03\x04") and not members_of(file):
        return "is cut off; copy it again"
    kind = format_of(file) or _BY_SUFFIX.get(file.suffix.lower())
    if kind in (ONNX, TORCHSCRIPT, EXPORTED):
        return f"is {kind}; give its own path"
    if kind:
        return f"is {kind}; {_WITHOUT_THE_CLASS if kind == SAVED else _THROUGH_A_SCRIPT}"
    if members_of(file) and file.suffix.lower() != ".zip":
        return "is a zip that holds no stable-baselines3 model, TorchScript or torch.export program; unpack it"
    if file.suffix.lower() in SUFFIXES:
        return "is no ONNX, TorchScript or torch.export file, whatever its name says; export it again"
    return ""
