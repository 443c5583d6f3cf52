"""The rounds of a fine-tuning, and the choice among them."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

import torch

from feint.hardening.curriculum import Curriculum, Evaluation, Means
from feint.hardening.learners import Imitation, Learner, Reinforcement
from feint.learning.stage import Monitor
from feint.metrics import Metric
from feint.victims.policy import Policy

Weights = dict[str, torch.Tensor]
_SCORE = attrgetter("evaluation.score")
_ORIGINAL = "The original"
_IMITATING = 0.5
"""The share of the rounds, at most."""
_PATIENCE = 2
"""Imitation ends after this many rounds without a new best."""


class Worst(NamedTuple):
    """What the searches of a fine-tuning found against one policy, by the metric."""

    mean: float
    episode: float


class Finetuned(NamedTuple):
    original: Worst
    hardened: Worst | None
    """None if no round beat the original."""
    finalists: list[tuple[str, float, float]]
    """The name of each, and its metric without an attack and under a longer search."""

    @classmethod
    def stored(cls, written: Sequence[Any]) -> Self:
        original, hardened, finalists = written
        return cls(Worst(*original), Worst(*hardened) if hardened else None, finalists)


class Round(NamedTuple):
    method: str
    """Empty for the original, and for a finalist."""
    evaluation: Evaluation
    weights: Weights


def round_name(point: Mapping[str, float]) -> str:
    """Of a point on the curves that `Rounds` logs."""
    method = Reinforcement.name if point["ppo"] else Imitation.name
    return f"Round {point['update']:.0f} ({method})" if point["update"] else _ORIGINAL


class Rounds:
    """The original is round 0."""

    def __init__(self, count: int, student: Policy, curriculum: Curriculum, monitor: Monitor) -> None:
        self._count = count
        self._student = student
        self._curriculum = curriculum
        self._monitor = monitor
        self._rounds: list[Round] = []

    @property
    def done(self) -> int:
        return len(self._rounds) - 1

    def begin(self) -> None:
        self._evaluate("")

    def next_method(self) -> str | None:
        if self.done == self._count:
            return None
        is_stuck = self.done - self._best() >= _PATIENCE
        if is_stuck or self.done >= round(_IMITATING * self._count) or self._rounds[-1].method == Reinforcement.name:
            return Reinforcement.name
        return Imitation.name

    def train(self, learner: Learner) -> None:
        """One round. The next goes on from it, unless it has cost too much without an attack."""
        # The last searches take about as long as two rounds.
        learner.train(lambda share: self._monitor.report((self.done + share) / (self._count + 2)))
        keeps_clean = self._evaluate(learner.name).keeps_clean(self._rounds[0].evaluation)
        learner.review(keeps_clean=keeps_clean, is_best=self._best() == self.done)
        if not keeps_clean:
            self.return_to_best()

    def return_to_best(self) -> None:
        self._student.load_state_dict(self._rounds[self._best()].weights)

    def conclude(self, metric: Metric, *, restorable: bool) -> Finetuned:
        """Leaves the best weights in the student.

        A round's short search can miss a failure, so the round with the best score is partly the luckiest.
        """
        original, *trained = self._rounds
        finalists: dict[str, Round] = {}

        def evaluated(name: str, weights: Weights) -> Round:
            self._student.load_state_dict(weights)
            finalists[name] = Round("", self._curriculum.evaluate_longer(restorable), weights)
            return finalists[name]

        highest = max(range(self.done, 0, -1), key=lambda number: _SCORE(self._rounds[number]))
        entrants = {f"Round {number}": self._rounds[number].weights for number in (self.done, highest)}
        entrants["The mean of the later rounds"] = _mean_weights(trained[len(trained) * 2 // 3 :])
        best = max((evaluated(name, weights) for name, weights in entrants.items()), key=_SCORE)
        if _SCORE(best) <= _SCORE(original):
            original = evaluated(_ORIGINAL, original.weights)
        gained = _SCORE(best) > _SCORE(original)
        self._student.load_state_dict((best if gained else original).weights)
        rounds = [*self._rounds, *finalists.values()]
        return Finetuned(
            _worst_found(metric, original.weights, rounds),
            _worst_found(metric, best.weights, rounds) if gained else None,
            [(name, each.evaluation.clean.metric, each.evaluation.attacked.metric) for name, each in finalists.items()],
        )

    def state(self) -> list[Round]:
        return self._rounds

    def restore(self, state: Sequence[Any]) -> None:
        self._rounds = [
            Round(method, Evaluation(Means(*clean), Means(*attacked), worst_episode), weights)
            for method, (clean, attacked, worst_episode), weights in state
        ]

    def _best(self) -> int:
        return max(range(len(self._rounds)), key=lambda number: _SCORE(self._rounds[number]))

    def _evaluate(self, method: str) -> Evaluation:
        evaluation = self._curriculum.evaluate()
        weights = {name: weight.clone() for name, weight in self._student.state_dict().items()}
        self._rounds.append(Round(method, evaluation, weights))
        means = {"clean": evaluation.clean.metric, "attacked": evaluation.attacked.metric}
        self._monitor.log(self.done, means | {"ppo": method == Reinforcement.name})
        return evaluation


def _mean_weights(rounds: Sequence[Round]) -> Weights:
    """Each round leans against its own attacks, and their mean leans less."""
    return {
        name: torch.stack([each.weights[name] for each in rounds]).mean(0) if last.is_floating_point() else last
        for name, last in rounds[-1].weights.items()
    }


def _worst_found(metric: Metric, weights: Weights, rounds: Sequence[Round]) -> Worst:
    """By every search that met these very weights."""
    met = [
        each.evaluation for each in rounds if all(torch.equal(each.weights[name], weights[name]) for name in weights)
    ]
    mean = metric.worst((each.attacked.metric for each in met), float)
    return Worst(mean, metric.worst((each.worst_episode for each in met), float))
