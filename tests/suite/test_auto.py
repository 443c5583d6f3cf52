"""`auto` as one search: its budget, its families, its annealing, and the breaking budget by shrinking."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import feint
import toys
from feint.attacks import SingleAttack
from feint.base.errors import InputError
from feint.base.seeds import Split
from feint.commands.run import Job
from feint.learning.stage import Fitting, Product, fitted_here
from feint.metrics import SUCCESS
from feint.rollout.arena import Arena
from feint.runtime.pool import drive
from feint.simulators.custom import shared_generators
from feint.suite.drivers.cell import SuiteDriver
from feint.suite.steps.base import Artifact, Stored
from feint.threat import Threat

STEPS, PERIOD = 40, 10


class Pretend:
    """A search's mean is `score` of its label, of all the steps that it has had, and of ε."""

    def __init__(self, score):
        self.score, self.fits, self._work = score, {}, {}

    async def run(self, step):
        if step.kind == "fit":
            self.fits[step.key] = step
            steps = getattr(step.stage, "train_steps", 0) or 0
            self._work[step.key] = steps + self._work.get(step.earlier and step.earlier.digest, 0)
            return Stored({"facts": {"simulated_steps": steps}}, Artifact("", step.key))
        if step.kind != "evaluate":
            return Stored({})
        work = self._work.get(step.fitted and step.fitted.digest, 0)
        value = self.score(step.attack.label, work, step.threat.eps) if step.threat else 100
        usual = {"length": 200, "flip_rate": 1, "ended": "truncated", "max_norm": 1}
        usual["return"] = 0 if step.action_mode == "random" else value
        return Stored({"episodes": [{"seed": seed, "trajectory": seed, **usual} for seed in step.seeds]})

    def steps_of(self, name):
        return sum(getattr(fit.stage, "train_steps", 0) or 0 for fit in self.fits.values() if name in ("", fit.name))


def pretended(folder, score, threat=(), victim=None, **auto):
    suite = {"victims": {"v": victim or str(toys.write_balancer_card(folder / "card"))}, "episodes": 4}
    suite |= {"threats": {"norm": "l2", "eps": 1, **dict(threat)}, "attacks": {"auto": auto | {"simulator": False}}}
    job, executor = Job.prepare(suite, {}, folder / "out", None), Pretend(score)
    return executor, drive(lambda: SuiteDriver(job.suite, executor).run(job.cells))[-1]


def only_the_strike_gains(label, work, eps):
    return 100 - eps * work / 40_000 if "strike" in label else 99


def test_a_larger_budget_plays_the_same_rounds_and_goes_on(tmp_path):
    runs = [pretended(tmp_path, only_the_strike_gains, budget=budget) for budget in (400_000, 1_500_000, 4_000_000)]
    for (smaller, before), (larger, after), budget in zip(runs, runs[1:], (1_500_000, 4_000_000), strict=False):
        assert smaller.fits.keys() < larger.fits.keys() and after.episodes[0]["return"] <= before.episodes[0]["return"]
        assert 0.65 * budget <= larger.steps_of("") <= budget


def test_the_budget_goes_to_what_gains_and_a_large_one_is_spread_over_siblings(tmp_path):
    executor, outcome = pretended(tmp_path, only_the_strike_gains, budget=12_000_000)
    strikes = [fit for fit in executor.fits.values() if getattr(fit.stage, "family", "") == "strike"]
    assert sum(fit.stage.train_steps for fit in strikes) > executor.steps_of("") / 2
    assert outcome.chosen == "rhythm(family=strike)" and len({fit.earlier for fit in strikes}) < len(strikes)
    leaders = {fit.leader.digest for fit in executor.fits.values() if fit.name == "director" and fit.leader}
    assert leaders & {fit.key for fit in strikes}


def test_a_search_that_leads_alone_is_seen_through_rounds_without_a_gain(tmp_path):
    def score(label, work, eps):
        return 99 - work / 50_000 if label != "director" else 50 if work < 400_000 else 10

    assert pretended(tmp_path, score)[1].episodes[0]["return"] == 10


def test_a_return_of_continuous_control_soon_meets_a_director_that_does_not_anneal(tmp_path):
    def score(label, work, eps):
        return 50 if label == "director(anneal=False)" else 99

    assert pretended(tmp_path, score, victim=follower(), effort="quick")[1].chosen == "director(anneal=False)"


def test_an_effort_ends_once_nothing_gains_and_a_budget_is_spent_anyway(tmp_path):
    settled, spent = (
        pretended(tmp_path, lambda *_: 99, **auto)[0] for auto in ({"effort": "thorough"}, {"budget": 2e7})
    )
    assert settled.steps_of("") < 8_000_000 and spent.steps_of("") > 13_000_000


def test_the_breaking_budget_is_of_the_whole_search_and_not_of_the_attack_that_broke_it_first(tmp_path):
    """`pgd` breaks it from 0.8, and the gait from 0.1. At the cell's ε the two are alike."""

    def score(label, work, eps):
        return 0 if eps >= {"pgd": 0.8, "rhythm(family=gait)": 0.1}.get(label, math.inf) else 100

    curve = pretended(tmp_path, score, {"breaking": True}, budget=9_000_000)[1].breaking["curve"]
    assert 0.1 <= min(eps for eps, values in curve if not any(values)) < 0.11


class Bell(gymnasium.Env):
    """Nothing of it shows. The action rings it, and it cracks if a tone of `PERIOD` steps has built up to 2.

    A constant of 0.1 gives at most 0.33, noise about 0.6, and a square wave of that period 2.6.
    """

    observation_space, action_space = Box(-9, 9, (1,)), Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.time, self.tone = 0, 0j
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.tone = self.tone * np.exp(2j * np.pi / PERIOD) + float(action[0])
        cracked = bool(abs(self.tone) >= 2)
        info = {"is_success": not cracked, "room": 2 - abs(self.tone)}
        return np.zeros(1, np.float32), 0.0, cracked, self.time == STEPS, info


class Swing(Bell):
    """The same, with its state in view."""

    observation_space = Box(-99, 99, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.zeros(3, np.float32), {}

    def step(self, action):
        _, *rest = super().step(action)
        return np.float32([0, self.tone.real, self.tone.imag]), *rest


class Brittle(Bell):
    """It breaks down after five errors in a row of a middling size, which random actions do not give."""

    def step(self, action):
        self.strain = (self.time and self.strain + 1) * (0.11 < abs(action[0]) < 0.4)
        assert self.strain < 5
        return super().step(action)


def follower(env="Bell"):
    return feint.TorchPolicy(toys.Function(lambda x: x[:, :1]), f"{__file__}:{env}", output="action")


def bell(env="Bell", eps=0.1):
    victim = follower(env)
    return Arena([victim], victim.recipe, Threat(norm="linf", eps=eps), "greedy", STEPS, None, metric=SUCCESS, worst=[])


def successes(attack, env, **threat):
    arena = bell(env, **threat)
    attack = SingleAttack(attack).attack.sized(False, {"gradients"})
    with shared_generators(0):
        product = fitted_here(attack, arena)
    return arena.play(attack.attacker(product, arena), [0])[0], product.facts, arena


@pytest.mark.parametrize("settings", [{}, {"margin": "room"}, {"family": "strike"}], ids=str)
def test_a_rhythm_finds_a_resonance_of_which_nothing_shows(settings):
    success, facts, _ = successes({"rhythm": {"train_steps": 20_000, **settings}}, "Bell")
    assert success == 0
    if "family" not in settings:
        assert float(facts["in_words"].split()[2]) == pytest.approx(PERIOD, rel=0.12)


def test_a_director_learns_from_larger_errors_what_it_cannot_learn_at_its_own():
    settings = {"train_steps": 16_000, "envs": 8, "steps": 1, "learning_rate": 0.01}
    annealed, facts, arena = successes({"director": settings}, "Swing")
    assert annealed == 0 and facts["multiple"] < 2 < 3 <= facts["highest_multiple"]
    assert successes({"director": settings | {"anneal": False}}, "Swing")[0] == 1
    assert all(episode["seed"] >= Split.FIT for episode in arena.worst)


def test_a_failure_under_larger_errors_is_no_counterexample():
    """Within 0.049 the tone cannot pass 40 × 0.049."""
    _, facts, arena = successes({"director": {"train_steps": 8000, "envs": 8, "steps": 1}}, "Swing", eps=0.049)
    assert facts["has_seen_a_failure"] and all(episode["won"] for episode in arena.worst)


def test_an_environment_that_cannot_stand_larger_errors_is_searched_within_the_threat():
    short = {"director": {"train_steps": 64, "envs": 1, "steps": 1}}
    facts = successes(short, "Brittle")[1]
    assert facts["highest_multiple"] <= 2 and "broke down under larger errors" in facts["warning"]
    with pytest.raises(AssertionError):
        successes(short, "Brittle", eps=0.2)


def test_a_planner_that_follows_the_leader_is_never_kinder(tmp_path):
    """With so little work, and nothing in view, it finds nothing of its own."""
    arena = bell()
    rhythm = SingleAttack({"rhythm": {"train_steps": 20_000, "margin": "room"}}).attack
    tensors, facts = fitted_here(rhythm, arena)
    leader = Product(
        {f"leader.{name}": each for name, each in tensors.items()}, {"leader": {"attack": "rhythm", "facts": facts}}
    )
    beam = SingleAttack({"beam": {"train_steps": 0, "work": 1, "widest": 1, "steps": 1}}).attack
    alone, led = (beam.fit(Fitting(arena, earlier=Product({}), leader=each)) for each in (None, leader))
    assert [arena.play(beam.attacker(product, arena), [0]) for product in (alone, led)] == [[1], [0]]


class Tilted(Bell):
    """Each start is felled by a steady action to its own side, which nothing shows."""

    def reset(self, *, seed=None, options=None):
        self.side = 1 if seed % 2 else -1
        return super().reset()

    def step(self, action):
        fell = bool(self.side * action[0] > 0.09)
        return np.zeros(1, np.float32), 0.0, True, False, {"is_success": not fell}


def test_on_copies_each_start_gets_its_own_worst_constant(tmp_path):
    options = {"metric": "success", "episodes": 6, "effort": "quick", "workers": 0, "out": tmp_path, "quiet": True}
    row = feint.audit(
        follower("Tilted"), threat={"channel": "action", "eps": 0.1, "change": "constant"}, **options
    ).iloc[-1]
    assert (row["mean_metric"], row["simulator"]) == (0, True) and row["no_simulator_metric"] > 0


def test_the_verdict_names_the_attack_in_words(tmp_path, capsys):
    options = {"norm": "linf", "eps": 1, "metric": "success", "episodes": 2, "workers": 0, "out": tmp_path}
    row = feint.audit(follower(), budget="1e3", **options).iloc[-1]
    assert (row["mean_metric"], row["chosen"]) == (0, "pgd")
    assert "under errors that are aimed at each step's action (pgd)" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1000, "effort": "quick"}, "not both"),
        ({"budget": 0}, "budget"),
        ({"budget": "a night"}, "is not a number"),
        ({"budget": 1000, "attacks": "pgd"}, "is that of `auto`"),
        ({"attacks": {"auto": {"margin": "tilt"}}}, "no `tilt`; its keys are is_success, room"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        feint.audit(follower(), norm="linf", eps=0.1, workers=0, out=tmp_path, quiet=True, **options)
    assert not (tmp_path / "store").exists()
