"""K-FAC (Martens and Grosse, 2015): each layer's Fisher matrix as a Kronecker product of two small ones."""

from typing import Any

import torch
from torch import Tensor, nn

_DECAY, _REFRESH = 0.99, 10


class KFAC(torch.optim.Optimizer):
    """Call `observe` after each forward pass, before the loss is differentiated."""

    def __init__(
        self, network: nn.Module, trust: float, damping: float, lr: float = 0.25, momentum: float = 0.9
    ) -> None:
        super().__init__(network.parameters(), {"lr": lr})
        self._trust, self._damping, self._momentum = trust, damping, momentum
        self._layers: list[Any] = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        self._passed: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._bases: dict[nn.Module, list[Any]] = {}
        self._steps = 0
        for layer in self._layers:
            layer.register_forward_hook(lambda layer, inputs, output: self._passed.update({layer: (inputs[0], output)}))

    def observe(self, log_likelihood: Tensor) -> None:
        """[batch]: of outcomes drawn from the network's own distributions."""
        outputs = [self._passed[layer][1] for layer in self._layers]
        slopes = torch.autograd.grad(log_likelihood.sum(), outputs, retain_graph=True)
        for layer, slope in zip(self._layers, slopes, strict=True):
            inputs = self._passed.pop(layer)[0].detach()
            if slope.ndim == 4:
                patches = nn.functional.unfold(inputs, layer.kernel_size, 1, layer.padding, layer.stride)
                inputs = patches.mT.flatten(0, 1)
                slope = slope.movedim(1, -1).flatten(0, -2)
            inputs, state = nn.functional.pad(inputs, (0, 1), value=1), self.state[layer.weight]
            # A convolution sums over its places, so one factor is a sum over them and the other a mean.
            factors = {"inputs": inputs.T @ inputs / len(log_likelihood), "slopes": slope.T @ slope / len(slope)}
            for name, factor in factors.items():
                state[name] = state.get(name, factor).lerp(factor, 1 - _DECAY)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        # What belongs to no layer is the log of a deviation, whose Fisher information is 2.
        natural = {parameter: parameter.grad / 2 for parameter in group["params"]}
        for layer in self._layers:
            whole = self._solved(layer, torch.cat([layer.weight.grad.flatten(1), layer.bias.grad.unsqueeze(1)], 1))
            natural |= {layer.weight: whole[:, :-1].reshape(layer.weight.shape), layer.bias: whole[:, -1]}
        curvature = sum((direction * parameter.grad).sum() for parameter, direction in natural.items())
        length = min(group["lr"], (2 * self._trust / (float(curvature) + 1e-12)) ** 0.5)
        for parameter, direction in natural.items():
            state = self.state[parameter]
            state["velocity"] = state.get("velocity", torch.zeros_like(parameter)).lerp(
                length * direction, 1 - self._momentum
            )
            parameter -= state["velocity"]
        self._steps += 1

    def _solved(self, layer: nn.Module, gradient: Tensor) -> Tensor:
        if self._steps % _REFRESH == 0:
            state = self.state[layer.weight]  # type: ignore[index]
            self._bases[layer] = [torch.linalg.eigh(state[name].double()) for name in ("slopes", "inputs")]
        (rows, left), (columns, right) = (
            (values.clamp_min(0).float(), axes.float()) for values, axes in self._bases[layer]
        )
        return left @ (left.T @ gradient @ right / (rows.outer(columns) + self._damping)) @ right.T
