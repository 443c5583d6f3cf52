"""How much of the threat the training episodes meet."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toys
from feint.hardening.curriculum import CHANCE, CLEAN, Curriculum
from feint.hardening.difficulty import Difficulty, time_limit, widened
from feint.hardening.experience import usual_states
from feint.rollout import collect
from feint.rollout.witness import Tape
from feint.victims import load_policy

GAUGES = Path(__file__).with_name("gauges.py")


def settled(fails, difficulty=None):
    difficulty = difficulty or Difficulty([1])
    seen = []
    for _ in range(400):
        difficulty.note(0, fails(difficulty.multiples[0]))
        seen.append(difficulty.multiples[0])
    return np.median(seen[200:])


@given(st.floats(0.1, 0.95))
def test_the_multiple_settles_where_the_policy_begins_to_fail(breaking):
    assert settled(lambda multiple: multiple > breaking) == pytest.approx(breaking, rel=0.1)


def test_it_passes_the_threat_only_on_a_task_that_has_been_failed():
    assert settled(lambda _: False) == 1
    assert settled(lambda _: False, Difficulty([0.5], has_seen_a_failure=True)) == pytest.approx(3)


def test_failures_that_need_no_threat_do_not_make_it_milder():
    rng = np.random.default_rng(0)
    difficulty = Difficulty([1], fails_unattacked=0.5)
    assert settled(lambda multiple: multiple > 0.6 or rng.random() < 0.5, difficulty) > 0.5


def test_time_limits_are_log_uniform_from_a_hundred_steps_to_the_whole():
    rng = np.random.default_rng(0)
    limits = [time_limit(10_000, rng) for _ in range(4000)]
    assert np.log10(np.quantile(limits, [0, 0.25, 0.5, 1])) == pytest.approx([2, 2.5, 3, 4], abs=0.05)
    assert time_limit(60, rng) == 60


def test_each_episode_ends_at_its_own_time_limit():
    arena = toys.arena(toys.policy(toys.two_logits), norm="linf", eps=0.1)
    with closing(arena.stepper()) as stepper:
        stepper.time_limits = np.array([3, 1, 2]).take
        stepper.reset(range(3))
        ends = [step.episodes[step.over].tolist() for _, step in collect(stepper, lambda _: None)]
    assert ends == [[1], [2], [0]]


def test_only_added_errors_have_a_margin():
    physics = {"channel": "physics", "parameters": {"weak": {"attribute": "weak", "range": [-0.3, 0.1]}}}
    arena = toys.arena(load_policy(f"{GAUGES}:trusting")[0], together=[{"norm": "linf", "eps": 0.1}, physics])
    assert widened(arena)[1].tolist() == pytest.approx([3, 3, 1])


@pytest.mark.parametrize("multiple", [0.5, 1, 2.5])
def test_an_attack_meets_the_policy_at_its_multiple_and_chance_within_the_threat(multiple):
    arena = toys.arena(load_policy(f"{GAUGES}:trusting")[0], max_steps=10, norm="linf", eps=0.1)
    state = {"difficulty": [[1, 1, *[multiple] * 8]]}
    observation, rng = usual_states(arena).observation, np.random.default_rng(0)
    past_the_limit = toys.Proposes(lambda scene: scene.ball.zeros() + 9)
    curriculum = Curriculum(arena, None, [past_the_limit], [], observation, rng, state)
    with closing(curriculum.arena.stepper()) as stepper:
        stepper.reset(list(islice(curriculum, 200)))
        _, step = next(collect(stepper, curriculum.propose))
    kinds, errors = torch.as_tensor(curriculum.kinds(step.episodes)), step.perturbation.abs().amax(1)
    assert (kinds == CLEAN).sum() == pytest.approx(200 * 0.12 / 0.46, abs=1)
    assert errors[kinds == CLEAN].max() == 0 and 0.09 < errors[kinds == CHANCE].max() < 0.1001
    assert errors[kinds > CHANCE].max() == pytest.approx(0.1 * multiple, rel=1e-3)


def test_a_counterexample_is_played_at_its_own_size_from_its_own_start():
    arena = toys.arena(load_policy(f"{GAUGES}:trusting")[0], max_steps=10, norm="linf", eps=0.1)
    tape = Tape(torch.zeros(1), torch.full((1, 2), 0.07))
    observation, rng = usual_states(arena).observation, np.random.default_rng(0)
    curriculum = Curriculum(arena, None, [], [(77, tape)], observation, rng, {})
    seeds = list(islice(curriculum, 200))
    with closing(curriculum.arena.stepper()) as stepper:
        stepper.reset(seeds)
        _, step = next(collect(stepper, curriculum.propose))
    assert step.perturbation[seeds.index(77)].tolist() == pytest.approx([0.07, 0.07])
