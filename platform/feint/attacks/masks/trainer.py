"""Learns masks that work whatever the observation: Adam, with a projection onto the ball after each update."""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from feint.base.seeds import Seed
from feint.base.settings import Count, Keyword, NonNegative, Positive, Settings
from feint.base.trees import Tree
from feint.learning.descent import Descent, descend
from feint.learning.stage import Monitor
from feint.threat.ball import Ball
from feint.threat.surface import GREY_LEVELS

Loss: TypeAlias = Callable[[Tensor, np.random.Generator], Tensor]
"""From the masks, [masks, size] in units of ε, to their mean loss on a batch that it draws."""


class MaskTraining(Settings):
    updates: Count = 800
    """Of all the masks together."""
    batch: Annotated[Count, Field(le=4096)] = 8
    """Observations on which each mask is tried in an update."""
    learning_rate: Positive = 0.2
    """Adam's, as a share of the budget for one number. It decays to a twentieth."""
    alpha: NonNegative = 0.0
    """α, the weight of a penalty on each mask's L2 norm."""
    older_frames: Annotated[Literal["masked", "clean"], Keyword] = "masked"
    """On `newest_frame`: whether the older frames hold masks in training, as they will under attack. The paper's are
    `clean`."""
    seed: Seed = 0
    """Of the first masks and the batches."""

    def learn(self, loss: Loss, shape: tuple[int, int], ball: Ball, monitor: Monitor) -> Tensor:
        """A mask that is shorter than the surface is repeated along it."""
        repeats = ball.shape[1] // shape[1]
        step = ball.eps / ball.shape[1] ** (1 / ball.norm.p)
        start = np.random.default_rng(self.seed).uniform(-0.1, 0.1, shape).astype(np.float32)
        held = nn.ParameterList([torch.as_tensor(start)])

        def losses(rng: np.random.Generator) -> dict[str, Tensor]:
            masks = step * held[0].repeat(1, repeats)
            return {"action_loss": loss(masks, rng), "norm_loss": self.alpha * masks.norm(dim=-1).mean()}

        def project(update: int) -> None:
            held[0].data = ball.norm.project(held[0].data.repeat(1, repeats), ball.eps / (step or 1))[
                :, : shape[1]
            ].contiguous()

        descend(held, losses, Descent.of(self, monitor), after=project)
        return step * held[0].detach().repeat(1, repeats)

    def masked(self, observation: Tree, masks: Tensor, rows: Tensor, ball: Ball, rng: np.random.Generator) -> Tree:
        """Each observation under the mask that `rows` gives it."""
        if self.older_frames == "masked":
            observation = with_older_masks(observation, masks, ball, rng)
        return applied(observation, masks[rows], ball)


def with_older_masks(observation: Tree, masks: Tensor, ball: Ball, rng: np.random.Generator) -> Tree:
    """As under an attack on the newest frame: each older one holds a mask, drawn at random."""
    if not ball.newest_frame:
        return observation
    older = observation[:, :-1]
    drawn = torch.as_tensor(rng.integers(len(masks), size=older.shape[:2]))
    # The first steps of an episode have clean older frames.
    first = torch.as_tensor(
        np.arange(older.shape[1]) < rng.integers(-8 * older.shape[1], older.shape[1] + 1, (len(older), 1))
    )
    levels = GREY_LEVELS * masks[drawn] * ~first.unsqueeze(-1)
    older = (older + levels.view_as(older)).clamp(0, GREY_LEVELS)
    return torch.cat([older, observation[:, -1:]], 1)


def applied(observation: Tree, masks: Tensor, ball: Ball) -> Tree:
    """Each observation under its own mask, as far as the threat allows that."""
    around = ball.around(observation)
    return around.apply(_allowed(masks, around))


def _allowed(delta: Tensor, ball: Ball) -> Tensor:
    """Cut to the valid range. An entry that was cut keeps the gradient that leads back, or it would stay lost."""
    with torch.no_grad():
        excess = delta - ball.project(delta)
    allowed = delta - excess
    if allowed.requires_grad:
        allowed.register_hook(lambda gradient: gradient * (gradient * excess >= 0))
    return allowed


def log_chance(logits: Tensor, wanted: Tensor) -> Tensor:
    """[batch]: log π of the wanted action, and 0 where that is illegal."""
    chance = logits.clamp_min(-1e30).log_softmax(-1).gather(-1, wanted.unsqueeze(-1)).squeeze(-1)
    return chance.where(chance > -1e20, 0)
