"""CopyCAT's trainer on an image classifier."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from feint.attacks.masks.trainer import MaskTraining, log_chance
from feint.base.errors import InputError
from feint.learning.stage import Unwatched
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import GREY_LEVELS, Surface


def train_masks(
    classifier: Callable[[Tensor], Tensor],
    images: Tensor,
    classes: Sequence[int],
    *,
    eps: float | str,
    norm: str = "linf",
    **settings: Any,
) -> Tensor:
    """For each of `classes`, a mask that makes `classifier` choose it: apply it as `(images + mask).clamp(0, 1)`.

    Args:
        classifier: maps a batch of images on [0, 1] to logits. Put any normalising inside it.
        images: [count, ...] on [0, 1], to train on.
        settings: `updates`, `batch`, `learning_rate`, `alpha` and `seed`, as for `copycat`.

    Returns:
        [classes, ...] in whole grey levels on [−1, 1], on the device of `images`.
    """
    threat = Threat.parse({"norm": norm, "eps": eps})
    training = MaskTraining.parse(settings)
    if not (isinstance(images, Tensor) and images.is_floating_point() and images.ndim > 2 and len(images)):
        raise InputError("images: give a float tensor such as [count, channels, height, width]")
    if not 0 <= images.min() <= images.max() <= 1:
        raise InputError("images: must lie on [0, 1]; move any normalising into the classifier")
    if isinstance(classifier, nn.Module) and classifier.training:
        raise InputError("classifier: is in training mode, so its statistics would change; call .eval() on it")
    with torch.no_grad():
        count = classifier(images[:1]).shape[-1]
    if not len(classes) or not all(0 <= wanted < count for wanted in classes):
        raise InputError(f"classes: give one or more from 0 to {count - 1}")
    with torch.device(images.device):
        surface = Surface(spaces.Box(0, GREY_LEVELS, images.shape[1:], np.uint8), threat.surface, None, False)
        ball = Ball(threat, surface, images[:1] * GREY_LEVELS)
        rows = torch.arange(len(classes)).repeat_interleave(training.batch)
        wanted = torch.tensor(classes)

        def loss(masks: Tensor, rng: np.random.Generator) -> Tensor:
            drawn = images[torch.as_tensor(rng.integers(len(images), size=len(rows)))] * GREY_LEVELS
            seen = training.masked(drawn, masks, rows, ball, rng) / GREY_LEVELS
            return -log_chance(classifier(seen), wanted[rows]).mean()

        masks = training.learn(loss, (len(classes), ball.shape[1]), ball, Unwatched())
        return ball.rounded(masks).view(len(classes), *images.shape[1:])
