"""A tree of arrays and plain values, such as an RLlib algorithm's state, as named tensors. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SKELETON = "skeleton"
_SEQUENCES = {"list": list, "tuple": tuple}


def packed(tree: Any) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}

    def skeleton(node: Any) -> Any:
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
    def tree(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "array":
            return tensors[content].numpy().copy()
        if kind == "dict":
            return {tree(key): tree(value) for key, value in content}
        return _SEQUENCES[kind](map(tree, content))

    return tree(json.loads(tensors[_SKELETON].numpy().tobytes()))
