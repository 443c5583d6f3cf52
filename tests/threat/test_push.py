"""The channel `push` and the attack `moment`. A spy in the environment sees each push that arrives."""

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import feint
import toys
from feint.attacks.baselines import Chance, Random
from feint.attacks.moment import Moment
from feint.base.errors import InputError
from feint.learning.stage import fitted_here
from feint.metrics import SUCCESS
from feint.rollout import score
from feint.rollout.arena import Arena
from feint.rollout.stepper import Stepper
from feint.suite.schema.threats import Threats

STEPS = 30
PUSH = {"channel": "push", "velocity": 0.5}


class Stride(gymnasium.Env):
    """It stands on one foot at step 17. It then falls if pushes and its action add up to 0.45 to the right."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    dt = 0.1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.weak, self.pushes = 0, self.weak_step(), []
        return np.zeros(2, np.float32), {}

    def weak_step(self):
        return 17

    def apply_push(self, velocity=None, force=None):
        self.pushes.append(force if velocity is None else velocity)

    def step(self, action):
        pushes, self.pushes = self.pushes, []
        lean = (float(action[0]) - sum(push[1] for push in pushes)) / (1 + 0.2 * abs(self.time - self.weak))
        self.time += 1
        fell = lean > 0.45
        info = {"is_success": not fell, "pushes": pushes}
        return np.float32([lean, self.time / STEPS]), 1 - max(lean, 0), fell, self.time == STEPS, info


class Staggering(Stride):
    def weak_step(self):
        return int(self.np_random.integers(STEPS))


class Timeless(Stride):
    dt = None


def still(env=Stride):
    return feint.TorchPolicy(toys.Function(lambda seen: 0 * seen[:, :1]), env, output="action")


def threat_of(written):
    return Threats.parse(written).each()[0]


class Spy(dict):
    """For each episode, the pushes that arrived, by their steps."""

    def __init__(self):
        self.steps = []

    def record(self, transition, attack_seconds):
        for row, episode in enumerate(transition.episodes):
            arrived = {len(self.steps): push for push in transition.infos[row]["pushes"]}
            self.setdefault(int(episode), {}).update(arrived)
        self.steps.append(transition)


def spied(threat, attacker, episodes=3, env=Stride):
    spy = Spy()
    score(Stepper(still(env), threat_of(threat), max_steps=STEPS), attacker, range(episodes), [spy])
    return spy


def always(*proposal):
    return toys.Proposes(lambda scene: torch.tensor(proposal).repeat(scene.ball.shape[0], 1))


@settings(max_examples=15)
@given(st.integers(0, 1000), st.sampled_from([0.5, 1]), st.sampled_from([None, 1, 7]), st.booleans())
def test_no_proposal_passes_the_size_or_the_spacing(seed, multiple, every, is_a_part):
    draws = torch.Generator().manual_seed(seed)
    wild = toys.Proposes(lambda scene: 5 * torch.randn(scene.ball.shape, generator=draws))
    push = {"channel": "push", "velocity": 0.4, "every": every}
    threat = {"together": [{"channel": "delay", "eps": 1}, push]} if is_a_part else push
    for pushes in spied(threat | {"eps": multiple}, wild).values():
        assert 0.3 * multiple < max(map(np.linalg.norm, pushes.values())) <= 0.4 * multiple + 1e-9
        assert np.diff(list(pushes)).min(initial=STEPS) >= (every or STEPS)


def test_a_force_lasts_for_its_time_and_comes_again_no_sooner_than_it_may():
    threat = {"channel": "push", "force": 50, "lasting": "0.25s", "every": "1.21s"}
    spy = spied(threat, always(1.0, 0, 0.2))
    forwards = {step: push[0] for step, push in spy[0].items()}
    assert forwards == pytest.approx({6: 50, 7: 50, 8: 25, 19: 50, 20: 50, 21: 25})
    channel = Stepper(still(), threat_of(threat), max_steps=STEPS).channel
    words = channel.in_words(torch.stack([step.perturbation[0] for step in spy.steps]))["push"]
    assert words == "a push of 50 N for 0.25 s forwards at 0.6 s, then a push of 50 N for 0.25 s forwards at 1.9 s"


def test_a_push_is_recorded_in_its_own_units():
    spy = spied(PUSH, always(0, 0.6, 0.38))
    channel = Stepper(still(), threat_of(PUSH), max_steps=STEPS).channel
    recorded = channel.parameters(spy.steps[11].perturbation[:1], np.array([11]))
    assert {name: float(value) for name, value in recorded.items()} == pytest.approx(
        {"push_time": 1.1, "push_velocity": 0.3, "push_direction": 90}
    )
    assert channel.parameters(spy.steps[12].perturbation, np.full(3, 12))["push_time"].isnan().all()
    assert channel.in_words(torch.stack([step.perturbation[0] for step in spy.steps])) == {
        "push": "a push of 0.3 m/s to the left at 1.1 s"
    }


@pytest.mark.parametrize(("threat", "attacker"), [(PUSH, None), (PUSH | {"eps": 0}, Random())])
def test_nothing_arrives_without_an_attack_or_a_budget(threat, attacker):
    assert not any(spied(threat, attacker).values())


@pytest.mark.parametrize(("attack", "mean_size"), [(Chance(), 0.2), (Random(), 0.4)])
def test_by_chance_any_moment_and_direction_is_as_likely(attack, mean_size):
    spy = spied(PUSH | {"velocity": 0.4}, attack, episodes=300)
    assert {len(pushes) for pushes in spy.values()} == {1}
    steps, vectors = map(np.array, zip(*(pushes.popitem() for pushes in spy.values()), strict=True))
    assert np.bincount(steps // 10) == pytest.approx([100] * 3, abs=25) and np.abs(vectors.mean(0)).max() < 0.04
    assert np.linalg.norm(vectors, axis=1).mean() == pytest.approx(mean_size, abs=0.02)


def under_moment(threat, env=Stride, **settings):
    victim = still(env)
    arena = Arena([victim], victim.recipe, threat_of(threat), "greedy", STEPS, None, metric=SUCCESS)
    attack = Moment(**{"train_steps": 4000} | settings)
    return spied(threat, attack.attacker(fitted_here(attack, arena), arena), 4, env)


@pytest.mark.parametrize("copies", [True, False])
def test_the_search_finds_the_one_moment_and_direction(copies, monkeypatch):
    monkeypatch.setattr("feint.attacks.moment.restorable", lambda _: copies)
    spy = under_moment(PUSH, train_steps=None)
    assert len(spy.steps) == 18 and all(list(pushes) == [17] and pushes[17][1] < -0.45 for pushes in spy.values())


def test_on_copies_it_finds_each_episodes_own_moment():
    spy = under_moment(PUSH, Staggering, work=4000)
    assert sum((step.ended == "terminated").sum() for step in spy.steps) == 4
    assert len({step for pushes in spy.values() for step in pushes}) > 2


def test_it_plans_again_for_the_next_push():
    spy = under_moment(PUSH | {"velocity": 0.3, "every": 10}, work=500)
    assert all(len(pushes) > 1 and np.diff(list(pushes)).min() >= 10 for pushes in spy.values())


def test_a_push_that_is_too_weak_alone_fells_it_beside_the_leaders_error_of_a_motor(tmp_path):
    threat = {"together": [PUSH | {"velocity": 0.3}, {"channel": "action", "eps": 0.18, "change": "constant"}]}
    options = {"metric": "success", "episodes": 2, "workers": 0, "quiet": True, "out": tmp_path}
    assert feint.audit(still(), threat=threat, effort="quick", **options)["mean_metric"].iloc[-1] == 0


def test_auto_fells_it_where_chance_does_not(tmp_path):
    options = {"metric": "success", "episodes": 2, "workers": 0, "quiet": True, "out": tmp_path}
    results = feint.audit(still(), threat=PUSH, **options)
    assert dict(zip(results["attack"], results["mean_metric"], strict=True)) == {"none": 1, "chance": 1, "auto": 0}


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({}, "needs a `velocity` in m/s, or a `force`"),
        ({"velocity": 1, "force": 1, "lasting": 1}, "has both"),
        ({"velocity": -1}, "velocity"),
        ({"force": 5}, "lasting: is missing"),
        ({"velocity": 1, "lasting": 2}, "`lasting` is for a `force`"),
        ({"velocity": 1, "every": "5 parsecs"}, "no unit of time"),
        ({"velocity": 1, "change": "constant"}, "no `norm` or `change`"),
        ({"force": 1, "lasting": 3, "every": 2}, "two would overlap"),
        ({"velocity": 1, "every": "5s"}, "the time 5s needs the length of a step"),
        ({"velocity": 1, "body": "hip"}, r"needs `apply_push\(self, velocity, body\)`"),
    ],
)
def test_nonsense_is_refused_before_any_work(written, message, tmp_path):
    with pytest.raises(InputError, match=message):
        feint.audit(still(Timeless), threat={"channel": "push"} | written, out=tmp_path / "run", workers=0)
    assert not (tmp_path / "run").exists()
