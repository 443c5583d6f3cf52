"""One update of a network: the gradients of its losses, and Adam's step along them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn

from feint.base.trees import Tree
from feint.victims.graph.tracing import TracedWhole

Gradients: TypeAlias = Sequence[Tensor | None]
"""One for each weight, laid out in memory as that is. None where the losses do not depend on it."""
Differentiated: TypeAlias = Callable[..., tuple[dict[str, Tensor], Gradients]]


class Adam(nn.Module):
    """torch's fused kernel without `torch.optim`, which imports the compiler and doubles a small update's cost.

    Its `state_dict` holds the moments, and not the weights.
    """

    def __init__(self, weights: Iterable[Tensor], max_norm: float, eps: float = 1e-8) -> None:
        super().__init__()
        self._weights = list(weights)
        self._max_norm = max_norm
        self._eps = eps
        self._states = [(torch.zeros_like(each), torch.zeros_like(each), torch.zeros(())) for each in self._weights]
        for index, state in enumerate(self._states):
            for name, tensor in zip(("mean", "square", "steps"), state, strict=True):
                self.register_buffer(f"{name}{index}", tensor)

    def differentiated(self, losses: Callable[..., Mapping[str, Tensor]], traced: bool = False) -> Differentiated:
        """It gives the named `losses` of a batch, and the gradients of their sum.

        They can be `traced` if they take only tensors, and all else that they read is a tensor that changes in place.
        """

        @torch.enable_grad()
        def with_gradients(*batch: Tree) -> tuple[dict[str, Tensor], Gradients]:
            parts = losses(*batch)
            first, *others = parts.values()
            found = torch.autograd.grad(sum(others, first), self._weights, allow_unused=True)
            return {name: part.detach() for name, part in parts.items()}, tuple(map(_laid_out, found, self._weights))

        is_plain = all(weight.is_contiguous() for weight in self._weights)
        return TracedWhole(with_gradients) if traced and is_plain else with_gradients

    def step(self, gradients: Gradients, learning_rate: float) -> bool:
        """Clips them to a joint norm of `max_norm`. False, and no step, if they are not finite."""
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        slopes = [gradient for gradient in gradients if gradient is not None]
        norm = float(torch.linalg.vector_norm(torch.stack(torch._foreach_norm(slopes))))
        if not norm < torch.inf:
            return False
        if norm > self._max_norm:
            slopes = list(torch._foreach_mul(slopes, self._max_norm / (norm + 1e-6)))
        means, squares, steps = map(list, zip(*(self._states[index] for index in used), strict=True))
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(
            [self._weights[index].detach() for index in used],
            *(slopes, means, squares, [], steps),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )
        return True


def _laid_out(gradient: Tensor | None, weight: Tensor) -> Tensor | None:
    """The fused kernel reads both as flat memory."""
    if gradient is None or weight.is_contiguous():
        return None if gradient is None else gradient.contiguous()
    return torch.empty_like(weight).copy_(gradient)
