"""CopyCAT's last experiment, on scikit-image's sample photographs. They are not ImageNet.

It needs scikit-image and transformers: python platform/benchmarks/classifier.py
"""

import time
from importlib.resources import files

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import ResNetForImageClassification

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


def main() -> None:
    torch.set_num_threads(1)
    network = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval().requires_grad_(False)

    def classifier(images: Tensor) -> Tensor:
        return network(((images - MEAN) / STD).contiguous(memory_format=torch.channels_last)).logits

    train, test, start = crops(TRAIN, 40), crops(TEST, 16), time.process_time()
    (mask,) = feint.train_masks(classifier, train, [TIGER_SHARK], eps=EPS, updates=300, batch=4)
    print(f"trained in {time.process_time() - start:.0f} s; L∞ {255 * mask.abs().max():.0f}/255")
    noise = mask.flatten()[torch.randperm(mask.numel(), generator=torch.Generator().manual_seed(0))].view_as(mask)
    cases = {"training, masked": (train[::4], mask), "unseen, clean": (test, 0), "unseen, shuffled mask": (test, noise)}
    for name, (images, added) in (cases | {"unseen, masked": (test, mask)}).items():
        hits = torch.cat([classifier((part + added).clamp(0, 1)).argmax(-1) == TIGER_SHARK for part in images.split(8)])
        print(f"{name}: {int(hits.sum())} of {len(hits)}")
    print(dict(zip(TEST, hits.view(len(TEST), -1).sum(1).tolist(), strict=True)))


if __name__ == "__main__":
    main()
