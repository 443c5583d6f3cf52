"""Square Attack: a random search that needs only the policy's outputs."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.objectives import StepObjective
from feint.attacks.optimisers import Optimiser
from feint.base.devices import known_to_hold
from feint.base.settings import Count, Probability
from feint.rollout.scene import Scene
from feint.simulators.spaces import Picture
from feint.threat import Rules
from feint.threat.ball import Ball

_HALVINGS = 4
_NUMBERS_AT_ONCE = 4096


class Square(Optimiser):
    """Andriushchenko et al.: redraw one random square at a time, and keep it unless the outputs say it is worse."""

    aims: ClassVar[bool] = True
    masking_probe: ClassVar[Literal["queries"]] = "queries"

    queries: Annotated[Count, Field(ge=2, le=100_000)] = 50
    """The most calls of the policy for each observation, the clean one included."""
    share: Annotated[Probability, Field(gt=0)] = 0.3
    """Of the surface, that the first squares cover. It halves four times as the queries are spent."""

    @property
    def passes(self) -> int:
        return -(-self.queries // 3)

    def why_not_on(self, threat: Rules, discrete_actions: bool) -> str:
        return "" if threat.traits.senses else "asks the policy what it would do, which this threat does not change"

    @torch.no_grad()
    def optimise(self, scene: Scene, objective: StepObjective) -> Tensor:
        ball = scene.ball
        picture = Picture.of(ball.picture or (1, ball.shape[1]), stacked=False)
        channels, _, width = picture.planes

        def score_of(delta: Tensor) -> Tensor:
            seen = ball.apply(delta)
            scores = [objective.score(model.clean, model(seen, objective.actions_only)) for model in scene.models]
            return torch.stack(scores).amin(0)

        # One draw for the whole search is one copy to the device.
        sizes = [channels * width, (self.queries - 2) * (3 + channels)]
        for_stripes, for_squares = scene.noise.uniform(sum(sizes)).split(sizes, 1)
        stripes = torch.where(for_stripes.unflatten(1, (channels, 1, width)) < 0.5, -ball.even, ball.even)
        best = ball.project(picture.from_planes(stripes.expand(-1, *picture.planes)).flatten(1))
        best_score = score_of(best)
        for square in self._squares(ball, picture, for_squares.unflatten(1, (self.queries - 2, 3 + channels))):
            done = (best_score > 0) & objective.is_lead
            if known_to_hold(done):
                break
            delta = ball.project(square.where(square != 0, best))
            score = score_of(delta)
            # A tie is kept, so that the search walks across the flat parts of a policy that rounds its input.
            kept = (score >= best_score) & ~done
            best = delta.where(kept.unsqueeze(-1), best)
            best_score = score.where(kept, best_score)
        return best

    def _squares(self, ball: Ball, picture: Picture, draws: Tensor) -> Iterator[Tensor]:
        """One for each query. On a small surface, all those with the same sides are made together."""
        shares = [self.share / 2 ** (_HALVINGS * query / self.queries) for query in range(draws.shape[1])]
        at_once = max(_NUMBERS_AT_ONCE // ball.shape[1], 1)
        start = 0
        for (sides, _), group in groupby((_sides(picture, x), query // at_once) for query, x in enumerate(shares)):
            count = len(list(group))
            own = draws[:, start : start + count].flatten(0, 1)
            squares = self._square(picture, own[:, 1:], *sides)
            # In L2 and L1 the square takes a random part of the budget, and projection takes it from the rest.
            squares *= (ball.eps * own[:, 0] ** (1 / ball.norm.p) / ball.norm.measure(squares)).unsqueeze(-1)
            yield from squares.unflatten(0, (-1, count)).unbind(1)
            start += count

    @staticmethod
    def _square(picture: Picture, draws: Tensor, tall: int, wide: int) -> Tensor:
        """[batch, size]: a sign for each channel inside it, and 0 outside. On a vector it is a run of entries."""
        _, height, width = picture.planes
        rows, columns = (
            (torch.arange(length) - (start * length).long().unsqueeze(-1)) % length < side
            for start, length, side in ((draws[:, 0], height, tall), (draws[:, 1], width, wide))
        )
        signs = torch.where(draws[:, 2:, None, None] < 0.5, -1.0, 1.0)
        return picture.from_planes(signs * (rows[:, None, :, None] & columns[:, None, None, :])).flatten(1)


def _sides(picture: Picture, share: float) -> tuple[int, int]:
    _, height, width = picture.planes
    tall = min(max(round((share * height * width) ** 0.5), 1), height)
    return tall, min(max(round(share * height * width / tall), 1), width)
