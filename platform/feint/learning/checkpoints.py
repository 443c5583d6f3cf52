"""A tree of tensors, arrays and plain values, such as a learner's state, as named tensors. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feint.base.devices import to_device

_SKELETON = "skeleton"
_SEQUENCES = {"list": list, "tuple": tuple}


def packed(tree: Any) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}

    def skeleton(node: Any) -> Any:
        if isinstance(node, Tensor):
            tensors[name := str(len(tensors))] = node.detach().clone()
            return {"tensor": name}
        if isinstance(node, np.ndarray):
            tensors[name := str(len(tensors))] = torch.tensor(node)
            return {"array": name}
        if isinstance(node, Mapping):
            return {"dict": [[skeleton(key), skeleton(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple):
            return {"list" if isinstance(node, list) else "tuple": list(map(skeleton, node))}
        return node.item() if isinstance(node, np.generic) else node

    text = json.dumps(skeleton(tree)).encode()
    return tensors | {_SKELETON: torch.frombuffer(bytearray(text), dtype=torch.uint8)}


def unpacked(tensors: Mapping[str, Tensor]) -> Any:
    """Its tensors are on the step's device, and a named tuple is a plain one."""

    def tree(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "tensor":
            return to_device(tensors[content])
        if kind == "array":
            return tensors[content].numpy(force=True).copy()
        if kind == "dict":
            return {tree(key): tree(value) for key, value in content}
        return _SEQUENCES[kind](map(tree, content))

    return tree(json.loads(tensors[_SKELETON].numpy().tobytes()))
