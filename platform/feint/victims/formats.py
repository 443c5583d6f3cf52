"""Says what a file is, when it is no policy that feint reads."""

import zipfile
from pathlib import Path

_THROUGH_A_SCRIPT = "load it in a function, and give that as file.py:function"
_BY_MEMBER = {
    "constants.pkl": "a TorchScript file",
    "archive_format": "a torch.export file",
    "serialized_exported_program.json": "a torch.export file",
    "data.pkl": "a file from torch.save",
}
_BY_SUFFIX = {".onnx": "an ONNX file", ".safetensors": "weights alone", ".npz": "NumPy arrays", ".pkl": "a pickle"}


def other_format(file: Path) -> str:
    """What it is and what to do, or nothing if that is not known."""
    with file.open("rb") as stream:
        start = stream.read(64)
    if start.startswith(b"version https://git-lfs"):
        return "is only a Git LFS pointer; fetch the file itself with `git lfs pull`"
    if not start:
        return "is empty; copy it again"
    if zipfile.is_zipfile(file):
        try:
            with zipfile.ZipFile(file) as archive:
                members = {Path(name).name for name in archive.namelist()}
                inner = all(member.header_offset for member in archive.infolist())
        except zipfile.BadZipFile:
            return "is damaged; copy it again"
        # What is left of a zip that holds zips may end with one of those.
        if inner and members:
            return "is cut off; copy it again"
        for member in (member for member in _BY_MEMBER if member in members):
            return f"is {_BY_MEMBER[member]}; {_THROUGH_A_SCRIPT}"
    elif start.startswith(b"PK"):
        return "is cut off; copy it again"
    kind = _BY_SUFFIX.get(file.suffix.lower())
    return f"is {kind}; {_THROUGH_A_SCRIPT}" if kind else ""
