"""Turns the weights of a module that feint configured into a card, which needs neither RLlib nor pickles."""

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from feint.simulators import spaces_of
from feint.training.base import Training
from feint.training.networks import CONVOLUTIONS
from feint.victims.card_schema import FORMAT, Card
from feint.victims.policy import Normalizer
from feint.victims.rllib.connectors import action_mapping

Layers = list[dict[str, Any]]


class CardExporter:
    """Each method returns layers of a card, and moves the tensors that they name into `tensors`."""

    def __init__(self, training: Training, weights: Mapping[str, Any]) -> None:
        self._training = training
        self._weights = {name: torch.tensor(array) for name, array in weights.items()}
        self._observations, self._actions = spaces_of(training.env)
        self._activation = {"type": "relu" if training.pixels else training.activation}
        self.tensors: dict[str, Tensor] = {}

    def _layers(self, prefix: str) -> Layers:
        layers: Layers = []
        for name, weight in self._weights.items():
            if name.startswith(f"{prefix}.net.") and name.endswith(".weight"):
                bias = name.removesuffix("weight") + "bias"
                self.tensors |= {name: weight, bias: self._weights[bias]}
                layer: dict[str, Any] = {"type": "linear", "weight": name, "bias": bias}
                if weight.ndim == 4:
                    layer |= {"type": "conv2d", "stride": CONVOLUTIONS["mnih2015"][len(layers) // 2][2]}
                layers += [layer, self._activation]
        return layers

    def encoder(self, prefix: str) -> Layers:
        layers = self._layers(prefix)
        return [*layers, {"type": "flatten"}] if layers and self._training.pixels else layers

    def head(self, prefix: str) -> Layers:
        layers = self._layers(prefix)[:-1]
        if self._training.pixels:
            # RLlib flattens by row, column, channel, and a card by channel, row, column.
            name = layers[0]["weight"]
            self.tensors[name] = self.tensors[name].unflatten(1, (-1, CONVOLUTIONS["mnih2015"][-1][0])).mT.flatten(1)
        return layers

    def policy_head(self, layers: Layers, log_std: str) -> dict[str, Any]:
        """Logits, or a Gaussian whose last layer takes in RLlib's mapping of actions onto their bounds."""
        if not isinstance(self._actions, spaces.Box):
            return {"kind": "logits", "layers": layers}
        scale, offset = action_mapping(self._actions, normalize_actions=True)
        weight, bias = layers[-1]["weight"], layers[-1]["bias"]
        self.tensors[weight] = self.tensors[weight] * scale.unsqueeze(1)
        self.tensors[bias] = self.tensors[bias] * scale + offset
        self.tensors[log_std] = self._weights[log_std] + scale.log()
        return {"kind": "gaussian_mean", "layers": layers, "log_std": log_std}

    def card(self, normalizer: Normalizer | None) -> Card:
        training, actions = self._training, self._actions
        observation: dict[str, Any] = {"shape": self._observations.shape, "dtype": str(self._observations.dtype)}
        if normalizer is None:
            observation["scale"] = 1 / 255 if training.pixels else 1
        else:
            observation["normalize"] = {"mean": "obs_mean", "std": "obs_std", "clip": normalizer.clip}
            self.tensors |= {"obs_mean": normalizer.mean, "obs_std": normalizer.std}
        action: dict[str, Any]
        if isinstance(actions, spaces.Discrete):
            action = {"type": "discrete", "mode": "argmax", "n": int(actions.n)}
        else:
            assert isinstance(actions, spaces.Box)
            clip = [actions.low.tolist(), actions.high.tolist()] if actions.is_bounded() else None
            action = {"type": "continuous", "mode": "mean", "shape": actions.shape, "clip": clip}
        return Card.model_validate(
            {
                "format": FORMAT,
                "name": f"{training.algorithm} on {training.env.id}",
                "algorithm": training.algorithm.upper(),
                "env": training.env,
                "observation": observation,
                "network": training.layers(self),
                "action": action | {"head": "action"},
                "source": {"trained_by": "RLlib", "settings": training.model_dump(mode="json", exclude={"env"})},
            }
        )
