"""The channel that adds an error to the observation."""

from torch import Tensor

from feint.base.trees import Tree
from feint.threat.ball import Ball
from feint.threat.channels.base import Channel, Delivery


class ObservationError(Channel):
    def ball(self, observation: Tree, state: Tree) -> Ball:
        return Ball(self.threat, self.surface, observation)

    def sense(self, observation: Tree, proposal: Tensor | None, state: Tree) -> Delivery:
        if proposal is None:
            return Delivery(observation)
        ball = Ball(self.threat, self.surface, observation, exact=True)
        delivered, perturbation = ball.deliver(proposal)
        return Delivery(delivered, None, perturbation, ball.measure(perturbation))
