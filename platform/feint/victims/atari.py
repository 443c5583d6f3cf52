"""The zoo's Atari networks: three convolutions and a dense layer, then an actor and a critic, or duelling Q-values."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from feint.base.digests import digest, digest_files
from feint.simulators.recipe import Recipe
from feint.victims.atla.checkpoint import read_checkpoint
from feint.victims.graph.layers import FORMAT, LayerCard, as_graph
from feint.victims.graph.module import GraphPolicy
from feint.victims.policy import Policy

RUNS_CODE = False
Weights = dict[str, Tensor]


def load(source: str, env: Recipe | None) -> tuple[Policy, str]:
    weights = _read(Path(source))
    if "state_value.weight" in weights:
        weights |= _folded(weights)
        hidden, heads = ("cnn_layer.conv1", "cnn_layer.conv2", "cnn_layer.conv3", "dense"), {"q_values": "q"}
    else:
        hidden, heads = ("main.0", "main.2", "main.4", "main.7"), {"logits": "dist.linear", "value": "critic_linear"}
    *convolutions, dense = hidden
    trunk = []
    for name, stride in zip(convolutions, (4, 2, 1), strict=True):
        trunk += [_layer("conv2d", name) | {"stride": stride}, {"type": "relu"}]
    trunk += [{"type": "flatten"}, _layer("linear", dense), {"type": "relu"}]
    outputs = {kind: {"kind": kind, "layers": [_layer("linear", name)]} for kind, name in heads.items()}
    card = {
        "format": FORMAT,
        "name": Path(source).name,
        "algorithm": "a duelling DQN" if "q_values" in heads else "an actor and a critic",
        "env": env,
        "observation": {"shape": (4, 84, 84), "dtype": "uint8", "scale": 1 / 255},
        "network": {"trunk": trunk, "heads": outputs},
        "action": {"type": "discrete", "head": next(iter(heads)), "mode": "argmax"},
    }
    policy = GraphPolicy(*as_graph(LayerCard.parse(card), weights))
    policy.description = f"an Atari network, {card['algorithm']}"
    return policy, digest([digest_files([Path(source)]), "atari"])


def _layer(kind: str, name: str) -> dict[str, Any]:
    return {"type": kind, "weight": f"{name}.weight", "bias": f"{name}.bias"}


def _read(file: Path) -> Weights:
    """It holds a state dict, or else a list that starts with the whole module."""
    saved: Any = read_checkpoint(file)
    weights = _state_dict(saved[0]) if isinstance(saved, list) else saved
    return {name.removeprefix("base."): tensor for name, tensor in weights.items()}


def _state_dict(module: Any, prefix: str = "") -> Weights:
    """Of the record of a module that was pickled whole. A parameter's record has its tensor as the first argument."""
    weights = {prefix + name: parameter.arguments[0] for name, parameter in module._parameters.items()}
    for name, child in module._modules.items():
        weights |= _state_dict(child, f"{prefix}{name}.")
    return weights


def _folded(weights: Weights) -> Weights:
    """The two streams as one dense layer, and Q = V + A − mean(A) as one linear layer after it."""
    folded = {}
    for part in ("weight", "bias"):
        folded[f"dense.{part}"] = torch.cat([weights[f"action_fc.{part}"], weights[f"state_value_fc.{part}"]])
        folded[f"q.{part}"] = weights[f"action_value.{part}"] - weights[f"action_value.{part}"].mean(0)
    folded["q.weight"] = torch.cat([folded["q.weight"], weights["state_value.weight"].expand_as(folded["q.weight"])], 1)
    folded["q.bias"] += weights["state_value.bias"]
    return folded
