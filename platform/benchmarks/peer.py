"""What a user writes today: Gymnasium's wrappers, one environment, and an attack at each step.

The weights are those of a policy that feint has loaded, in torch's own layers. On pixels it needs torchattacks,
unless the attack is `lean`.
"""

import copy
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import ale_py
import gymnasium
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from torch import Tensor, nn

from feint.simulators.recipe import in_ale
from feint.victims.atla.policy import AtlaPolicy
from feint.victims.graph.module import linear
from feint.victims.policy import Policy

Attack = Callable[[Tensor], Tensor]
_WITHOUT_WEIGHTS = {"relu": nn.ReLU, "relu_": nn.ReLU, "tanh": nn.Tanh, "flatten": nn.Flatten}
gymnasium.register_envs(ale_py)
warnings.filterwarnings("ignore", message=".*is out of date")


def _layers(policy: Any) -> Iterator[nn.Module]:
    """From its scaled input to its action. It is a plain stack of layers, as a graph or in ATLA's format."""
    if isinstance(policy, AtlaPolicy):
        for layer in policy.actor.hidden:
            yield from (layer, nn.Tanh())
        yield policy.actor.head
        return
    graph = policy.acting
    block_sides = {node.name: node.args[1] for node in graph.nodes if node.kind == "blocks"}
    for node in graph.nodes:
        if node.kind == "conv2d":
            image, weight, bias, (stride, *_) = node.args[:4]
            yield _convolution(graph.tensors[weight], graph.tensors[bias], stride, block_sides.get(image, 1))
        elif node.kind == "linear":
            yield linear(*(graph.tensors[name] for name in node.args[1:]))
        elif node.kind in _WITHOUT_WEIGHTS:
            yield _WITHOUT_WEIGHTS[node.kind]()


def _convolution(weight: Tensor, bias: Tensor, stride: int, block_side: int) -> nn.Conv2d:
    """feint computes a strided convolution over blocks of pixels, and the script does not."""
    weight = nn.functional.pixel_shuffle(weight, block_side)
    outputs, inputs, side, _ = weight.shape
    convolution = nn.Conv2d(inputs, outputs, side, stride * block_side)
    convolution.load_state_dict({"weight": weight, "bias": bias})
    return convolution


class Peer:
    def __init__(self, policy: Policy) -> None:
        self.network = copy.deepcopy(nn.Sequential(*_layers(policy))).eval().requires_grad_(False)
        self._normalizer = policy.normalizer
        self._pixels = policy.recipe.pixels
        if self._pixels:
            game = gymnasium.make(in_ale(policy.recipe.id), frameskip=1, repeat_action_probability=0)
            self._env: gymnasium.Env = FrameStackObservation(AtariPreprocessing(game), 4)
        else:
            self._env = gymnasium.make(policy.recipe.id)
        self.seen = self._env.reset(seed=0)[0]

    def attack(self, name: str, eps: float) -> Attack:
        """L∞. torchattacks serves only classifiers, so continuous actions get the usual loop."""
        if name == "none":
            return lambda seen: seen
        if name == "lean":
            return lambda seen: self._fgsm(seen, eps)
        if not self._pixels:
            return lambda seen: self._shift(seen, eps, 1 if name == "fgsm" else 10)
        import torchattacks

        library = (
            torchattacks.FGSM(self.network, eps) if name == "fgsm" else torchattacks.PGD(self.network, eps, eps / 4, 10)
        )
        return lambda seen: library(seen, self.network(seen).argmax(-1))

    def _fgsm(self, seen: Tensor, eps: float) -> Tensor:
        """With no library, and with one pass for both the clean action and the gradient."""
        logits = self.network(seen.requires_grad_())
        gradient = torch.autograd.grad(nn.functional.cross_entropy(logits, logits.argmax(-1)), seen)[0]
        return (seen.detach() + eps * gradient.sign()).clamp(0, 1)

    def _shift(self, seen: Tensor, eps: float, steps: int) -> Tensor:
        clean, delta = self.network(seen), torch.empty_like(seen).uniform_(-eps, eps)
        for _ in range(steps):
            distance = (self.network(seen + delta.requires_grad_()) - clean).square().sum()
            direction = torch.autograd.grad(distance, delta)[0].sign()
            delta = eps * direction if steps == 1 else (delta.detach() + eps / 4 * direction).clamp(-eps, eps)
        return seen + delta

    def inputs(self) -> Tensor:
        seen = torch.as_tensor(self.seen).unsqueeze(0)
        return self._normalizer(seen).float() if self._normalizer else seen / 255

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
