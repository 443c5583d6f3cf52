"""What every detector is: a score that is learned from clean play, and a threshold from other clean play."""

from collections.abc import Set
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from feint.attacks.collection import FinalStage
from feint.attacks.needs import VictimNeed, check_needs
from feint.base.seeds import Split
from feint.base.settings import Count, Number
from feint.detectors.states import Score, States
from feint.learning.stage import Fitting, Product
from feint.rollout import score
from feint.victims.policy import Policy


class Detector(FinalStage):
    needs: ClassVar[Set[VictimNeed]] = frozenset()

    false_alarm: Annotated[Number, Field(gt=0, lt=1)] = 0.05
    """The share of held-out clean states that the threshold flags."""
    states: Annotated[Count, Field(le=100_000)] = 1000
    """Scored in each cell, in equal shares from its episodes; and as many for the threshold."""
    held_out: Annotated[Count, Field(le=4096)] = 8
    """Clean episodes for the threshold. They are neither the data's nor the test's."""

    def check_class(self) -> None:
        check_needs(self.needs, VictimNeed)

    def learn(self, fitting: Fitting) -> Product:
        raise NotImplementedError

    def score(self, product: Product, policy: Policy) -> Score:
        raise NotImplementedError

    def fit(self, fitting: Fitting) -> Product:
        # A dataset's seeds lie far above the first fitting ones.
        product = self.learn(fitting)
        arena = fitting.arena
        seeds = Split.FIT.seeds(0, self.held_out)
        scorer = self.score(product, arena.models[0])
        states = States(seeds, -(-self.states // len(seeds)), False)
        score(arena.stepper(), None, seeds, [states])
        scores = [value for episode in range(len(seeds)) for value in states.scores(scorer, episode)]
        threshold = float(np.quantile(scores, 1 - self.false_alarm, method="higher"))
        return Product(product.tensors, {**product.facts, "threshold": threshold})

    def findings(self, product: Product, policy: Policy, states: States, attacked: bool) -> list[dict[str, Any]]:
        """For each episode."""
        scorer = self.score(product, policy)
        rule = {"threshold": product.facts["threshold"], "aim": self.false_alarm}
        return [
            rule
            | {
                "scores": states.scores(scorer, index),
                "unperturbed": states.scores(scorer, index, True) if attacked else [],
            }
            for index in range(len(states.kept))
        ]
