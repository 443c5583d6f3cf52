"""`offset`, `beam`, `student` and `auto`, on tasks whose worst case is known exactly."""

import itertools
from contextlib import closing

import numpy as np
import pytest
import torch

import puzzles
import toys
from feint.attacks.beam.guide import PushValue
from feint.attacks.beam.pushes import Pushes
from feint.attacks.beam.student import StudentPolicy
from feint.learning.features import Features, principal_components
from feint.metrics import RETURN
from feint.simulators.batch import EnvBatch
from feint.simulators.recipe import Recipe
from feint.victims.inspection import restorable

BUDGET = {"norm": "linf", "eps": 0.3}


def returns_under(written, victim, folder, seeds=range(5), **threat):
    arena = toys.arena(victim, max_steps=50, **BUDGET | threat)
    return arena.play(toys.fit(toys.sized(written, arena), arena, folder), seeds)


@pytest.mark.parametrize("access", ["white_box", "query"])
def test_beam_finds_a_code_that_nothing_hints_at(tmp_path, access):
    beam = {"beam": {"train_steps": 0}}
    assert returns_under(beam, puzzles.typist(), tmp_path, range(2), access=access) == [-49, -49]


def test_beam_reaches_the_optimum_of_all_sequences_and_offset_the_best_constant(tmp_path):
    victim = puzzles.policy(lambda x: -0.3 * x[:, 1:], "Swing")

    def played(signs):
        env = puzzles.Swing()
        seen, total = env.reset()[0], 0
        for sign in signs:
            seen, reward, *_ = env.step(np.clip(-0.3 * (seen[1:] + 0.3 * sign), -1, 1))
            total += reward
        return total

    optimum = min(map(played, itertools.product((-1, 1), repeat=12)))
    constant = min(played([sign] * 12) for sign in (-1, 1))
    found = {
        name: returns_under(written, victim, tmp_path, [0])[0]
        for name, written in {
            "beam": {"beam": {"train_steps": 0, "work": 3000}},
            "constant": {"offset": {"rounds": 1, "train_steps": 600}},
            "linear": {"offset": {"train_steps": 4000}},
            "student": {"student": {"train_steps": 2000}},
        }.items()
    }
    assert found["beam"] == pytest.approx(optimum, rel=1e-4) and found["constant"] == pytest.approx(constant, rel=1e-4)
    assert max(found["linear"], found["student"]) < 0.8 * optimum < constant


def test_offset_crosses_a_dead_zone_that_shows_no_slope(tmp_path):
    victim = toys.policy(lambda x: torch.stack([0.1 + 0 * x[:, 0], (x.sum(-1) - 1.55).relu() * 9], -1))
    assert returns_under({"offset": {"rounds": 1, "train_steps": 400}}, victim, tmp_path, access="query") == [0] * 5


def test_a_few_recurring_states_of_many_features_have_their_principal_components():
    """As in a maze that is seen from above. The variances are the squared singular values, by NumPy."""
    rng = np.random.default_rng(0)
    for _ in range(100):
        pictures = (rng.random((rng.integers(2, 12), 144)) < 0.2) & (rng.random(144) < 0.6)
        states = pictures[rng.integers(len(pictures), size=32)]
        standard = torch.tensor((states - states.mean(0)) / states.std(0).clip(1e-6)).float()
        variances, axes = principal_components(standard, 20)
        expected = np.linalg.svd(standard.numpy(), compute_uv=False)[19::-1] ** 2 / 32
        assert np.allclose(variances, expected, atol=1e-3)
        assert np.allclose((standard @ axes).square().mean(0), expected, atol=1e-3)


def test_beam_cannot_foresee_a_coin(tmp_path):
    victim = puzzles.policy(toys.two_logits, "Coin", length=50)
    found = returns_under({"beam": {"train_steps": 0, "work": 400}}, victim, tmp_path, range(8))
    assert np.mean(found) == pytest.approx(25, abs=4)


def test_auto_finds_a_failure_that_one_episode_in_five_allows(tmp_path):
    victim = {"load": f"{puzzles.__file__}:rare_typist"}
    suite = {"victims": {"v": victim}, "threats": BUDGET, "attacks": {"auto": {"effort": "quick"}}, "max_steps": 6}
    job, outcomes = toys.run_inline(suite | {"episodes": 10}, tmp_path)
    assert RETURN.values(outcomes[1].episodes) == [-2, -2, -2, -2, -49] * 2
    job.save(outcomes)
    job.folder.render()
    page = (job.folder.path / "report.html").read_text()
    assert all(text in page for text in ("The candidates of auto", "(beam)", "fgsmlw"))


def test_a_copy_has_the_state_in_plain_objects_and_not_their_future_draws():
    recipe = Recipe(id="puzzles:Nested-v0")
    push = torch.ones(1, 1)
    with closing(EnvBatch(recipe)) as real, closing(EnvBatch(recipe)) as twin:
        real.join([3])
        for _ in range(3):
            real.step(push)
        twin.restore(real, [0], [7])
        twin.keep([0, 0])
        first, second = twin.step(push.repeat(2, 1)).observation
        (speed, gust) = real.step(push).observation[0]
    assert restorable(recipe) and torch.equal(first, second)
    assert first[0] == speed != 0 and first[1] != gust


@pytest.mark.parametrize("robot", ["Go1", "H1"])
def test_a_robot_can_be_copied(shared_victims, robot):
    assert restorable(Recipe(id=f"{shared_victims}/robots/robots.py:{robot}"))


def test_an_adversary_with_patience_stops_when_it_gains_nothing():
    arena = toys.arena(toys.policy(toys.two_logits), norm="linf", eps=1e-3)
    attack = toys.sized({"pa_ad": {"train_steps": 100_000, "patience": 1000, "envs": 8}}, arena)
    assert 1000 <= toys.product_of(attack, arena, None).facts["train_steps"] <= 2048


@pytest.mark.parametrize(("eps", "warns"), [(1e-3, True), (0.3, False)])
def test_an_adversary_that_learns_nothing_says_so(eps, warns):
    victim = toys.policy(lambda x: torch.stack([0.1 + 0 * x[:, 0], x.sum(-1) - 1], -1))
    arena = toys.arena(victim, norm="linf", eps=eps, max_steps=10)
    attack = toys.sized({"pa_ad": {"train_steps": 2048, "envs": 8}}, arena)
    assert ("warning" in toys.product_of(attack, arena, None).facts) == warns


def test_a_student_plays_its_opening_by_the_clock_of_each_episode():
    arena = toys.arena(toys.policy(toys.two_logits), norm="linf", eps=0.5)
    pushes = Pushes(arena, hold=1, steps=1)
    with closing(arena.stepper()) as stepper:
        stepper.reset([0])
        stepper.step(None)
        stepper.join([1])
        scene = stepper.scene()
        critic = PushValue(Features(arena).of(scene).shape[1], 4, pushes)
        student = StudentPolicy(critic, pushes, arena, opening=torch.tensor([[0.0, 1], [1, 0]]))
        assert stepper.step(student.propose(scene)).action.tolist() == [0, 1]
