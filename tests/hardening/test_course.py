"""The choice among rounds, with a student of one weight whose standing at each value is given beforehand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from feint.hardening.course import Course
from feint.hardening.opponents import Outcome, Standing
from feint.hardening.smoothness import Smoothness


class Scripted:
    """Both the opponents and the learner. Round n sets the weight to n, and the original has 0."""

    name = "scripted"

    def __init__(self, short, long=None):
        self.student = nn.Linear(1, 1, bias=False).requires_grad_(False)
        self.student.weight.zero_()
        self.short = dict(enumerate(short))
        self.long = self.short | (long or {})
        self.began_from = []
        self.reviews = []
        self.course = Course(self.student, self, lambda *_: None)

    @property
    def weight(self):
        return float(self.student.weight)

    def challenge(self):
        return Standing(*(Outcome(earned, earned) for earned in self.short[self.weight]))

    def final_challenge(self, restorable):
        return Standing(*(Outcome(earned, earned) for earned in self.long[self.weight]))

    def train(self):
        self.began_from.append(self.weight)
        self.student.weight.copy_(torch.tensor(len(self.began_from)))

    def review(self, *, keeps_clean, is_best):
        self.reviews.append((keeps_clean, is_best))


def test_training_goes_back_to_the_best_round_only_after_one_that_costs_clean_return():
    run = Scripted([(100, 0), (100, 50), (91, 10), (89, 10), (100, 60)])
    run.course.train(run, 4)
    assert run.began_from == [0, 1, 2, 1]
    assert run.reviews == [(True, True), (True, False), (False, False), (True, True)]


def test_patience_counts_the_rounds_since_the_last_best():
    run = Scripted([(100, 0), (100, -1), (100, 20), (100, 10), (100, 10), (100, 90)])
    run.course.train(run, 5, patience=2)
    assert len(run.course.rounds) == 4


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
    run.course.train(run, 2)
    assert run.course.conclude(restorable=False) == (kept != 0)
    assert run.weight == kept
    met = {standing.attacked.metric for standing in run.course.standings_of(run.student.state_dict())}
    assert met == {run.short[kept][1], run.long[kept][1]}


def weights_after(reviews, continuous=True):
    smoothness = Smoothness(continuous=continuous)
    weights = [smoothness.weight]
    for keeps_clean, is_best in reviews:
        smoothness.review(keeps_clean=keeps_clean, is_best=is_best)
        weights.append(smoothness.weight)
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
