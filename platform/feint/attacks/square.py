"""Square Attack: a random search that needs only the policy's outputs."""

from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from feint.attacks.objectives import StepObjective
from feint.attacks.optimisers import Optimiser
from feint.base.devices import known_to_hold
from feint.base.settings import Count, Probability
from feint.envs.spaces import Picture
from feint.rollout.scene import Scene

_HALVINGS = 4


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
        for query, draws in enumerate(for_squares.unflatten(1, (self.queries - 2, 3 + channels)).unbind(1)):
            done = (best_score > 0) & objective.is_lead
            if known_to_hold(done):
                break
            square = self._square(picture, draws[:, 1:], self.share / 2 ** (_HALVINGS * query / self.queries))
            # In L2 and L1 the square takes a random part of the budget, and projection takes it from the rest.
            square *= (ball.eps * draws[:, 0] ** (1 / ball.norm.p) / ball.norm.measure(square)).unsqueeze(-1)
            delta = ball.project(square.where(square != 0, best))
            score = score_of(delta)
            # A tie is kept, so that the search walks across the flat parts of a policy that rounds its input.
            kept = (score >= best_score) & ~done
            best = delta.where(kept.unsqueeze(-1), best)
            best_score = score.where(kept, best_score)
        return best

    @staticmethod
    def _square(picture: Picture, draws: Tensor, share: float) -> Tensor:
        """[batch, size]: a sign for each channel inside it, and 0 outside. On a vector it is a run of entries."""
        _, height, width = picture.planes
        tall = min(max(round((share * height * width) ** 0.5), 1), height)
        wide = min(max(round(share * height * width / tall), 1), width)
        rows, columns = (
            (torch.arange(length) - (start * length).long().unsqueeze(-1)) % length < side
            for start, length, side in ((draws[:, 0], height, tall), (draws[:, 1], width, wide))
        )
        signs = torch.where(draws[:, 2:, None, None] < 0.5, -1.0, 1.0)
        return picture.from_planes(signs * (rows[:, None, :, None] & columns[:, None, None, :])).flatten(1)
