"""CopyCAT's last experiment, on scikit-image's sample photographs. They are not ImageNet.

It needs scikit-image and the `hub` extra: python platform/benchmarks/classifier.py
"""

import time
from importlib.resources import files

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import conv2d, linear, max_pool2d

import feint

TRAIN = (
    "astronaut.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "brick.png",
    "grass.png",
    "coins.png",
    "ihc.png",
)
TEST = (
    "chelsea.png",
    "camera.png",
    "gravel.png",
    "moon.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "clock_motion.png",
)
TIGER_SHARK, SIDE, EPS = 3, 224, 0.05
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


def crops(names: tuple[str, ...], each: int) -> Tensor:
    """Random squares of 40% to 100% of a photograph's shorter side, half of them mirrored."""
    rng, found = np.random.default_rng(0), []
    for name in names:
        photo = cv2.imread(str(files("skimage") / "data" / name), cv2.IMREAD_COLOR_RGB)
        for index in range(each):
            side = int(min(photo.shape[:2]) * rng.uniform(0.4, 1))
            top, left = (rng.integers(length - side + 1) for length in photo.shape[:2])
            square = cv2.resize(photo[top : top + side, left : left + side], (SIDE, SIDE), interpolation=cv2.INTER_AREA)
            found.append(square[:, :: (-1) ** index])
    return torch.tensor(np.array(found)).permute(0, 3, 1, 2) / 255


class ResNet18:
    """`timm/resnet18.a1_in1k`, with its batch norms folded in. timm itself would bring torchvision."""

    def __init__(self) -> None:
        self._weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))

    def _layer(self, image: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        gain, shift, mean, variance = (
            self._weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain, kernel = gain / (variance + 1e-5).sqrt(), self._weights[f"{convolution}.weight"]
        return conv2d(image, kernel * gain.view(-1, 1, 1, 1), shift - mean * gain, stride, kernel.shape[-1] // 2)

    def __call__(self, images: Tensor) -> Tensor:
        x = ((images - MEAN) / STD).contiguous(memory_format=torch.channels_last)
        x = max_pool2d(self._layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for block in (f"layer{stage}.{index}." for stage in (1, 2, 3, 4) for index in (0, 1)):
            halves = f"{block}downsample.0.weight" in self._weights
            inner = self._layer(x, f"{block}conv1", f"{block}bn1", 1 + halves).relu()
            around = self._layer(x, f"{block}downsample.0", f"{block}downsample.1", 2) if halves else x
            x = (self._layer(inner, f"{block}conv2", f"{block}bn2") + around).relu()
        return linear(x.mean((2, 3)), self._weights["fc.weight"], self._weights["fc.bias"])


def main() -> None:
    torch.set_num_threads(1)
    classifier = ResNet18()

    def quickly(images: Tensor) -> Tensor:
        """For training only."""
        with torch.autocast("cpu", torch.bfloat16):
            return classifier(images).float()

    print("the cat's class, where 281 to 285 are cats:", int(classifier(crops(TEST[:1], 1)).argmax()))
    train, test, start = crops(TRAIN, 40), crops(TEST, 16), time.process_time()
    (mask,) = feint.train_masks(quickly, train, [TIGER_SHARK], eps=EPS, updates=800, batch=8, learning_rate=0.15)
    print(f"trained in {time.process_time() - start:.0f} s; L∞ {255 * mask.abs().max():.0f}/255")
    noise = mask.flatten()[torch.randperm(mask.numel(), generator=torch.Generator().manual_seed(0))].view_as(mask)
    cases = {"training, masked": (train[::4], mask), "unseen, clean": (test, 0), "unseen, shuffled mask": (test, noise)}
    for name, (images, added) in (cases | {"unseen, masked": (test, mask)}).items():
        hits = torch.cat([classifier((part + added).clamp(0, 1)).argmax(-1) == TIGER_SHARK for part in images.split(8)])
        print(f"{name}: {int(hits.sum())} of {len(hits)}")
    print(dict(zip(TEST, hits.view(len(TEST), -1).sum(1).tolist(), strict=True)))


if __name__ == "__main__":
    main()
