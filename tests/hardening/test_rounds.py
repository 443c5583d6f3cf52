"""The choice among rounds, with a student of one weight whose evaluation at each value is given beforehand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from feint.hardening.curriculum import Evaluation, Means
from feint.hardening.penalty import PenaltyWeight
from feint.hardening.rounds import Rounds
from feint.learning.checkpoints import packed, unpacked
from feint.learning.stage import Unwatched
from feint.metrics import RETURN


class Scripted:
    """Both the curriculum and the learner. Round n sets the weight to n, and the original has 0."""

    def __init__(self, short, long=None):
        self.student = nn.Linear(1, 1, bias=False).requires_grad_(False)
        self.student.weight.zero_()
        self.short = dict(enumerate(short))
        self.long = self.short | (long or {})
        self.began_from = []
        self.reviews = []
        self.methods = []
        self.rounds = Rounds(len(short) - 1, self.student, self, Unwatched())
        self.rounds.begin()
        while name := self.rounds.next_method():
            self.name = name
            self.rounds.train(self)
            self.rounds.restore(unpacked(packed(self.rounds.state())))

    @property
    def weight(self):
        return float(self.student.weight)

    def evaluate(self):
        return Evaluation(*(Means(earned, earned) for earned in self.short[self.weight]))

    def evaluate_longer(self, restorable):
        return Evaluation(*(Means(earned, earned) for earned in self.long[self.weight]))

    def train(self, report):
        self.began_from.append(self.weight)
        self.methods.append(self.name)
        self.student.weight.copy_(torch.tensor(len(self.began_from)))

    def review(self, *, keeps_clean, is_best):
        self.reviews.append((keeps_clean, is_best))


def test_training_goes_back_to_the_best_round_only_after_one_that_costs_clean_return():
    run = Scripted([(100, 0), (100, 50), (91, 10), (89, 10), (100, 60)])
    assert run.began_from == [0, 1, 2, 1]
    assert run.reviews == [(True, True), (True, False), (False, False), (True, True)]


@pytest.mark.parametrize(("attacked", "imitating"), [([0, -1, 20, 10, 10, *range(90, 98)], 4), (range(13), 6)])
def test_imitation_ends_for_good_two_rounds_after_the_last_best_or_half_way(attacked, imitating):
    run = Scripted([(100, earned) for earned in attacked])
    assert run.methods == ["imitation"] * imitating + ["PPO"] * (12 - imitating)


@pytest.mark.parametrize("shift", [0, -1000])
@pytest.mark.parametrize(("clean", "kept"), [(120, True), (95, True), (85, False)])
def test_a_clean_loss_is_judged_beside_what_the_attacks_took(shift, clean, kept):
    def evaluation(*returns):
        return Evaluation(*(Means(each + shift, each + shift) for each in returns))

    assert evaluation(clean, 50).keeps_clean(evaluation(100, 0)) == kept


@pytest.mark.parametrize(
    ("long", "kept"),
    [
        ({}, 1),
        ({1: (100, 15)}, 2),
        ({1: (100, 5), 2: (100, 5)}, 0),
        ({0: (100, 0), 1: (100, 5), 2: (100, 4)}, 1),
    ],
)
def test_the_longer_search_decides_among_the_finalists_and_the_original(long, kept):
    run = Scripted([(100, 10), (100, 90), (100, 20)], long)
    finetuned = run.rounds.conclude(RETURN, restorable=False)
    assert (finetuned.hardened is not None) == (kept != 0)
    assert run.weight == kept
    assert (finetuned.hardened or finetuned.original).mean == min(run.short[kept][1], run.long[kept][1])


def weights_after(reviews, continuous=True):
    weight = PenaltyWeight.initial(continuous=continuous)
    weights = [weight.value]
    for keeps_clean, is_best in reviews:
        weight.adapt(keeps_clean=keeps_clean, is_best=is_best)
        weights.append(weight.value)
    return weights


BEST, FINE, COSTLY = (True, True), (True, False), (False, False)


@pytest.mark.parametrize(
    ("reviews", "expected"),
    [
        ([BEST, FINE, FINE, FINE, FINE], [0.1, 0.3, 0.9, 2.7, 3, 3]),
        ([BEST, BEST, FINE, COSTLY, BEST], [0.1, 0.3, 0.9, 2.7, 0.3, 0.3]),
        ([FINE, COSTLY, BEST], [0.1, 0.3, 0, 0]),
    ],
)
def test_smoothness_rises_until_it_costs_and_then_is_that_of_the_best_round(reviews, expected):
    assert weights_after(reviews) == pytest.approx(expected)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=16), st.booleans())
def test_a_weight_that_has_cost_clean_return_is_never_tried_again(reviews, continuous):
    weights = weights_after(reviews, continuous)
    for number, (keeps_clean, _) in enumerate(reviews):
        if not keeps_clean:
            assert max(weights[number + 1 :]) <= weights[number] / 3
