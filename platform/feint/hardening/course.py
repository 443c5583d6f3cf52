"""The rounds of a fine-tuning, and the choice among them."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import torch

from feint.hardening.learners import Learner
from feint.hardening.opponents import Opponents, Standing
from feint.victims.policy import Policy

Weights = dict[str, torch.Tensor]
_SCORE = attrgetter("standing.score")


class Round(NamedTuple):
    name: str
    standing: Standing
    weights: Weights


class Course:
    """It begins by judging `student`, which has the original's weights then."""

    def __init__(self, student: Policy, opponents: Opponents, tell: Callable[[str, Standing], None]) -> None:
        self._student = student
        self._opponents = opponents
        self._tell = tell
        self.rounds: list[Round] = []
        self._judgements: list[Round] = []
        self.original = self._judged("The original", opponents.challenge())

    def return_to_best(self) -> None:
        self._student.load_state_dict(self._best().weights)

    def train(self, learner: Learner, count: int, patience: int | None = None) -> None:
        """At most `count` rounds. It ends after `patience` of them without a new best."""
        fruitless = 0
        for _ in range(count):
            learner.train()
            latest = self._judged(f"Round {len(self.rounds) + 1} ({learner.name})", self._opponents.challenge())
            self.rounds.append(latest)
            keeps_clean = latest.standing.keeps_clean(self.original.standing)
            is_best = self._best() is latest
            learner.review(keeps_clean=keeps_clean, is_best=is_best)
            if not keeps_clean:
                self.return_to_best()
            fruitless = 0 if is_best else fruitless + 1
            if fruitless == patience:
                return

    def conclude(self, *, restorable: bool) -> bool:
        """Leaves the best weights in the student, and says whether they beat the original's.

        A round's short search can miss a failure, so the round with the best score is partly the luckiest.
        """
        rounds = self.rounds
        finalists = {each.name: each.weights for each in (rounds[-1], max(reversed(rounds), key=_SCORE))}
        finalists["The mean of the later rounds"] = _mean_weights(rounds[len(rounds) * 2 // 3 :])
        best = max((self._rejudged(name, weights, restorable) for name, weights in finalists.items()), key=_SCORE)
        original = self.original
        if _SCORE(best) <= _SCORE(original):
            original = self._rejudged(original.name, original.weights, restorable)
        gained = _SCORE(best) > _SCORE(original)
        self._student.load_state_dict((best if gained else original).weights)
        return gained

    def standings_of(self, weights: Weights) -> list[Standing]:
        """From every search that met these very weights."""
        same = (each for each in self._judgements if all(map(torch.equal, each.weights.values(), weights.values())))
        return [each.standing for each in same]

    def _best(self) -> Round:
        return max([self.original, *self.rounds], key=_SCORE)

    def _judged(self, name: str, standing: Standing) -> Round:
        self._tell(name, standing)
        weights = {key: weight.clone() for key, weight in self._student.state_dict().items()}
        self._judgements.append(Round(name, standing, weights))
        return self._judgements[-1]

    def _rejudged(self, name: str, weights: Weights, restorable: bool) -> Round:
        self._student.load_state_dict(weights)
        return self._judged(f"{name}, under a longer search", self._opponents.final_challenge(restorable))


def _mean_weights(rounds: Sequence[Round]) -> Weights:
    """Each round leans against its own attacks, and their mean leans less."""
    return {
        name: torch.stack([each.weights[name] for each in rounds]).mean(0) if last.is_floating_point() else last
        for name, last in rounds[-1].weights.items()
    }
