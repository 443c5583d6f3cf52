"""`hf://owner/name`, or `hf://owner/name@revision`: a model repository on the Hugging Face hub."""

import re

from feint.base.errors import InputError, brief, needs_extra
from feint.usercode.live import is_live

_WANTED = ["*.zip", "*.yml", "*.pkl", "*.json", "*.safetensors", "*.onnx", "*.onnx?data", "*.pt", "*.pt2", "*.jit"]


def claims(source: str) -> bool:
    return "://" in source and not is_live(source)


def download(source: str) -> str:
    """Its folder in the hub's cache, which also serves when the hub is out of reach."""
    parts = re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@(\S+?))?/?", source)
    if parts is None:
        raise InputError("write a repository on the hub as hf://owner/name; download anything else yourself")
    with needs_extra("hub"):
        from huggingface_hub import snapshot_download
    try:
        return snapshot_download(
            parts[1], revision=parts[2], allow_patterns=_WANTED, ignore_patterns=["train_eval_metrics.zip"]
        )
    except Exception as error:
        raise InputError(f"cannot be downloaded ({brief(error)}); check its name and your connection") from error
