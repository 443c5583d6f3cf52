"""What a user writes today: Gymnasium's wrappers, one environment, and an attack at each step.

The weights are those of a feint card, in torch's own layers. It needs torchattacks.
"""

import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import torch
import torchattacks
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from safetensors.torch import load_file
from torch import Tensor, nn

Attack = Callable[[Tensor], Tensor]
gymnasium.register_envs(ale_py)
warnings.filterwarnings("ignore", message=".*is out of date")


class Peer:
    def __init__(self, folder: Path) -> None:
        card, self._weights = json.loads((folder / "card.json").read_text()), load_file(folder / "weights.safetensors")
        layers = card["network"]["trunk"] + card["network"]["heads"][card["action"]["head"]]["layers"]
        self.network = nn.Sequential(*map(self._layer, layers)).eval().requires_grad_(False)
        self._pixels = "atari" in card["env"]
        if self._pixels:
            game = gymnasium.make(card["env"]["id"], frameskip=1, repeat_action_probability=0)
            self._env: gymnasium.Env = FrameStackObservation(AtariPreprocessing(game), 4)
        else:
            self._env = gymnasium.make(card["env"]["id"])
        self.seen = self._env.reset(seed=0)[0]

    def _layer(self, layer: dict[str, Any]) -> nn.Module:
        if "weight" not in layer:
            return {"relu": nn.ReLU, "tanh": nn.Tanh, "flatten": nn.Flatten}[layer["type"]]()
        weight = self._weights[layer["weight"]].float()
        outputs, inputs, *kernel = weight.shape
        made = nn.Conv2d(inputs, outputs, kernel[0], layer["stride"]) if kernel else nn.Linear(inputs, outputs)
        made.load_state_dict({"weight": weight, "bias": self._weights[layer["bias"]]})
        return made

    def attack(self, name: str, eps: float) -> Attack:
        """L∞. torchattacks serves only classifiers, so continuous actions get the usual loop."""
        if name == "none":
            return lambda seen: seen
        if not self._pixels:
            return lambda seen: self._shift(seen, eps, 1 if name == "fgsm" else 10)
        library = (
            torchattacks.FGSM(self.network, eps) if name == "fgsm" else torchattacks.PGD(self.network, eps, eps / 4, 10)
        )
        return lambda seen: library(seen, self.network(seen).argmax(-1))

    def _shift(self, seen: Tensor, eps: float, steps: int) -> Tensor:
        clean, delta = self.network(seen), torch.empty_like(seen).uniform_(-eps, eps)
        for _ in range(steps):
            distance = (self.network(seen + delta.requires_grad_()) - clean).square().sum()
            direction = torch.autograd.grad(distance, delta)[0].sign()
            delta = eps * direction if steps == 1 else (delta.detach() + eps / 4 * direction).clamp(-eps, eps)
        return seen + delta

    def inputs(self) -> Tensor:
        seen = torch.as_tensor(self.seen).unsqueeze(0)
        if self._pixels:
            return seen / 255
        return ((seen - self._weights["obs_mean"]) / self._weights["obs_std"]).clamp(-10, 10).float()

    def play(self, attack: Attack, steps: int) -> float:
        """CPU seconds for a step. Resets are not counted."""
        spent = 0.0
        for _ in range(steps):
            start = time.process_time()
            output = self.network(attack(self.inputs()))[0]
            self.seen, _, *ended, _ = self._env.step(
                int(output.argmax()) if self._pixels else output.clamp(-1, 1).numpy()
            )
            spent += time.process_time() - start
            if any(ended):
                self.seen = self._env.reset()[0]
        return spent / steps
