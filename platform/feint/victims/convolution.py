"""A strided convolution over few channels, computed as a dense one over blocks of pixels.

The function is the same, and its gradient with respect to the input is several times faster on a CPU.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from feint.base.devices import RECORDING


class Convolution(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> None:
        super().__init__()
        self.block = _block(weight, stride, padding)
        self.stride = stride // self.block
        self.padding = padding
        self.weight = nn.Parameter(blocks(weight, self.block))
        self.bias = None if bias is None else nn.Parameter(bias)

    def forward(self, image: Tensor) -> Tensor:
        return nn.functional.conv2d(blocks(image, self.block), self.weight, self.bias, self.stride, self.padding)


class Blocked(TorchFunctionMode):
    """Inside, anyone's convolution of that kind is computed in that way. No module is changed."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function in (torch.conv2d, torch.ops.aten.conv2d.default) and not keywords and len(arguments) > 3:
            image, weight, bias, *rest = arguments
            stride, padding, *others = (
                {*part} if isinstance(part, list | tuple) else {part} for part in (*rest, 0)[: max(len(rest), 2)]
            )
            plain = image.ndim == 4 and len(stride) == 1 and padding == {0} and all(part == {1} for part in others)
            if plain and (side := _block(weight, min(stride), 0)) > 1:
                return function(blocks(image, side), blocks(weight, side), bias).contiguous()
        return function(*arguments, **(keywords or {}))


def _block(weight: Tensor, stride: int, padding: int) -> int:
    fits = padding == 0 and weight.shape[1] <= 16 and all(side % stride == 0 for side in weight.shape[2:])
    return stride if fits else 1


def blocks(image: Tensor, side: int, scale: float = 1) -> Tensor:
    """`pixel_unshuffle` of the whole blocks of `image * scale`, with channels last in memory."""
    if image.shape[2] % side or image.shape[3] % side:
        image = image[..., : image.shape[2] // side * side, : image.shape[3] // side * side]
    if side == 4 and image.dtype == torch.float32 and not (RECORDING.get() or torch.compiler.is_compiling()):
        return _Fours.apply(image, scale)
    if scale != 1:
        image = image * scale
    if side != 1:
        image = nn.functional.pixel_unshuffle(image, side)
    return image.contiguous(memory_format=torch.channels_last)


class _Fours(torch.autograd.Function):
    """Moves each row of a 4 × 4 block as one 16-byte number, which takes a fraction of the time of moving four."""

    @staticmethod
    def forward(context: Any, image: Tensor, scale: float) -> Tensor:
        context.scale = scale
        count, channels, height, width = image.shape
        moved = _gathered(image, (channels, height // 4, 4, width // 4), (1, 3, 0, 2), scale)
        return moved.view(count, height // 4, width // 4, 16 * channels).permute(0, 3, 1, 2)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        count, depth, height, width = gradient.shape
        moved = _gathered(gradient.permute(0, 2, 3, 1), (height, width, depth // 16, 4), (2, 0, 3, 1), context.scale)
        return moved.view(count, depth // 16, 4 * height, 4 * width), None


def _gathered(values: Tensor, shape: tuple[int, ...], order: tuple[int, ...], scale: float) -> Tensor:
    """A flat, scaled copy. Each image is taken as 16-byte numbers of this `shape`, and its axes are put in `order`.

    A gather takes a third of the time of copying a permuted view, whose innermost loop is only four numbers long.
    """
    index = _permutation(shape, order, values.device)
    wide = _wide(values).view(len(values), len(index))
    moved = wide.gather(1, index.expand(wide.shape)).view(-1).view(torch.float32)
    return moved if scale == 1 else moved.mul_(scale)


@lru_cache(16)
def _permutation(shape: tuple[int, ...], order: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.arange(math.prod(shape), device=device).view(shape).permute(order).flatten()


def _wide(values: Tensor) -> Tensor:
    aligned = values.is_contiguous() and values.storage_offset() % 4 == 0
    whole = values if aligned else values.clone(memory_format=torch.contiguous_format)
    return whole.view(-1).view(torch.complex128)
