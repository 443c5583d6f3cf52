"""Drivers against executors that only pretend to compute."""

from collections import Counter

import numpy as np
import pytest

import toys
from cells import table_of
from feint.base.errors import InputError, StepError
from feint.base.seeds import Split
from feint.commands.run import Job
from feint.results.records import record_of
from feint.runtime.pool import drive
from feint.suite.drivers.cell import SuiteDriver
from feint.suite.drivers.consistency import is_contained
from feint.suite.steps.base import Stored


@pytest.fixture
def job(tmp_path):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    suite = {"victims": {"v": card}, "threats": [{"norm": "l2", "eps": 0.1}]}
    return lambda **changes: Job.prepare(suite | changes, {}, tmp_path / "out", None)


def outcomes(job, score, asked=None, **measures):
    """`score` takes the attack, or the yardstick `random actions` or `worst actions`, then the seed and ε."""

    class Pretend:
        async def run(self, step):
            if step.kind != "evaluate":
                return Stored({})
            name = step.attack.name if step.action_mode == "greedy" else f"{step.action_mode} actions"
            if asked is not None:
                asked.update({name: sum(seed >= Split.SELECT for seed in step.seeds)})
            usual = {"length": 1, "flip_rate": 1, "ended": "terminated", "max_norm": 1, **measures}
            returns = {seed: score(name, seed, step.threat and step.threat.eps) for seed in step.seeds}
            return Stored(
                {"episodes": [{"seed": s, "trajectory": s, "return": r, **usual} for s, r in returns.items()]}
            )

    return drive(lambda: SuiteDriver(job.suite, Pretend()).run(job.cells))


YARDSTICKS = {"none": 100, "random actions": 0, "worst actions": -10}


def test_auto_gives_the_lowest_test_mean_and_keeps_what_the_selection_seeds_showed(job):
    def score(attack, seed, eps):
        own = {"offset": 1, "fgsm": 9} if seed >= Split.SELECT else {"offset": 7, "fgsm": 2}
        return (YARDSTICKS | own).get(attack, 8)

    clean, auto = outcomes(job(episodes=5, batch=2, seed=3), score)
    assert (auto.chosen, auto.selection["fgsm"]) == ("fgsm", 9)
    assert [(row["seed"], row["return"]) for row in auto.episodes] == [(seed, 2) for seed in range(3, 8)]
    assert [row["seed"] for row in clean.episodes] == list(range(3, 8))
    worst = auto.counterexamples[0]
    # Both searches of `offset` score alike, and the first label wins the tie.
    assert (worst.attack, worst.source, worst.episode["return"]) == ("offset(rounds=1, linear=True)", "selection", 1)


def test_auto_drops_no_candidate_for_being_behind(job):
    """`mad` is far behind `pgd`, but for one episode in forty."""

    def score(name, seed, _):
        return {"pgd": 50, "mad": -5000 if seed == 39 else 100}.get(name, 100)

    _, auto = outcomes(job(episodes=40), score)
    assert auto.chosen == "mad" and {len(candidate.test) for candidate in auto.candidates} == {40}


def test_a_suite_plays_enough_episodes_where_they_are_cheap(job):
    pong = {"v": {"train": {"algorithm": "ppo", "env": "ALE/Pong-v5", "steps": 9}}}
    costly = [{"victims": pong}, {"attacks": "beam"}, {"threats": {"norm": "l2", "eps": 1, "certify": True}}]
    assert [job(**changes).suite.episodes for changes in ({}, {"episodes": 3}, *costly)] == [136, 3, 10, 10, 10]


@pytest.mark.parametrize(("rare_loss", "chosen", "episodes"), [(0, "beam(train_steps=0)", 10), (9000, "mad", 136)])
def test_a_planners_few_episodes_win_only_if_they_are_worse_than_all_of_anothers(job, rare_loss, chosen, episodes):
    def score(name, seed, _):
        return {"beam": 60, "mad": 90 - rare_loss * (seed == 99)}.get(name, 100)

    _, auto = outcomes(job(attacks={"auto": {"effort": "quick"}}), score)
    assert (auto.chosen, len(auto.episodes)) == (chosen, episodes)


@pytest.mark.parametrize(("simulated", "episodes"), [(50, {136}), (500_000, {10})])
def test_a_planner_plays_every_start_if_that_is_cheap(job, simulated, episodes):
    _, auto = outcomes(job(attacks={"auto": {"effort": "thorough"}}), lambda *_: 0, simulated_steps=simulated)
    assert {len(candidate.test) for candidate in auto.candidates if candidate.simulator} == episodes


def test_auto_says_which_candidates_could_not_run_and_why(job):
    found = outcomes(job(threats={"norm": "linf", "eps": 1, "access": "query", "change": "constant"}), lambda *_: 0)
    said = table_of(list(map(record_of, found)))["left_out"][1]
    assert "pgd, mad, fgsm" in said and "(needs gradients, which query access does not give)" in said
    assert "beam" in said and "(needs an error that may change)" in said and "offset" not in said


def test_a_planner_plays_only_test_seeds_and_both_figures_are_given(job):
    asked = Counter()
    found = outcomes(job(episodes=4), lambda name, *_: {"offset": 30, "beam": 10}.get(name, 100), asked)
    row = table_of(list(map(record_of, found))).iloc[1]
    assert (row["mean_return"], row["simulator"], asked["beam"]) == (10, True, 0)
    assert (row["no_simulator_return"], row["no_simulator_chosen"]) == (30, "offset(rounds=1)")
    _, alone = outcomes(job(attacks={"auto": {"simulator": False}}), lambda name, *_: {"beam": 10}.get(name, 100))
    assert alone.episodes[0]["return"] == 100 and not any(each.simulator for each in alone.candidates)


@pytest.mark.parametrize(("floor", "lowest"), [(None, -100), (-100, -100), (-5, -5)])
def test_auto_stops_early_only_at_a_floor_that_the_user_states(job, floor, lowest):
    scores = YARDSTICKS | {"fgsm": -5, "offset": -100}
    _, auto = outcomes(job(attacks={"auto": {"floor": floor}}), lambda name, *_: scores.get(name, 50))
    assert auto.episodes[0]["return"] == lowest
    assert ("student" in auto.left_out) == (floor is not None)


def test_what_works_under_a_smaller_threat_or_in_the_suite_counts_for_auto(job):
    def score(name, seed, eps):
        return {("mad", 1): 40, ("uap", 3): 20, ("lookahead", 2): 30}.get((name, eps), 100 if name == "none" else 90)

    attacks = ["uap", "lookahead", {"auto": {"effort": "quick"}}, {"auto": {"effort": "quick", "simulator": False}}]
    found = outcomes(job(threats={"norm": "l2", "eps": [0.5, 1, 2, 3]}, attacks=attacks), score)
    both, reactive = ([(cell.episodes[0]["return"], cell.chosen) for cell in found[first::4]] for first in (3, 4))
    assert both == [(90, "pgd"), (40, "mad"), (30, "lookahead"), (20, "uap")]
    assert reactive == [(90, "pgd"), (40, "mad"), (40, "mad at ε = 1"), (20, "uap")]
    assert found[11].without_simulator.label == "mad at ε = 1"


def test_a_white_box_may_use_a_black_boxs_attack_but_not_the_other_way_round(job, tmp_path):
    threats = [{"norm": "l2", "eps": 1, "access": access} for access in ("black_box", "query")]
    threats.append({"norm": "l2", "eps": 1})
    other = {"other": str(toys.write_balancer_card(tmp_path / "other", (0, 0, 1.0, 1.0)))}
    _, black, query, white = job(substitutes=other, threats=threats).cells
    pairs = [(one, two) for one in (black, query, white) for two in (black, query, white) if is_contained(one, two)]
    assert pairs == [(black, white), (query, white)]


def test_the_selection_seeds_show_that_the_best_of_attacks_that_do_nothing_was_lucky(job):
    rng = np.random.default_rng(0)
    one = job(episodes=1, attacks={"auto": {"effort": "quick", "simulator": False}})
    cells = [outcomes(one, lambda name, *_: YARDSTICKS.get(name, rng.normal()))[1] for _ in range(60)]
    assert np.mean([cell.episodes[0]["return"] for cell in cells]) < -1
    assert np.mean([cell.selection[cell.chosen] for cell in cells]) == pytest.approx(0, abs=0.2)


def test_auto_falls_back_on_doing_nothing(job):
    _, auto = outcomes(job(), lambda name, *_: 3 if name == "none" else 4)
    assert (auto.chosen, auto.episodes[0]["return"]) == ("none", 3) and "above the clean return" in auto.warnings[0]


def test_a_failed_candidate_fails_auto_and_nothing_else(job):
    def score(attack, *_):
        if attack == "mad":
            raise StepError("broken")
        return 0

    statuses = [cell.status for cell in outcomes(job(attacks=["pgd", "mad", "auto"]), score)]
    assert statuses == ["ok", "ok", "failed", "failed"]


def test_a_plan_of_auto_spends_most_of_its_budget_and_no_more(job):
    steps = job(episodes=5, attacks={"auto": {"budget": 2_000_000, "simulator": False}}).plan().missing.values()
    rounds = [step.stage.train_steps for step in steps if step.kind == "fit" and hasattr(step.stage, "train_steps")]
    assert 1_500_000 <= sum(rounds) <= 2_000_000


def breaking_row(job, score, eps=1, **changes):
    threat = {"norm": "l2", "eps": [eps / 2, eps], "breaking": True}
    found = outcomes(job(attacks="pgd", threats=threat, **changes), score)
    results = table_of([record_of(outcome) for outcome in found])
    assert results["breaking_low"][:2].isna().all()
    return results.iloc[2]


@pytest.mark.parametrize("truth", [0.9, 0.13, 0.002])
def test_bisection_brackets_the_budget_that_halves_the_return_above_a_random_policys(job, truth):
    row = breaking_row(job, lambda name, _, eps: {"none": 21, "random actions": -19}.get(name) or 21 - 20 * eps / truth)
    assert row["breaking_low"] < truth <= row["breaking_eps"] == row["breaking_high"] < 1.1 * row["breaking_low"]
    assert row["random_return"] == -19


def test_the_breaking_interval_covers_the_truth_when_episodes_vary(job):
    def covers(seed):
        def score(name, seed, eps):
            return YARDSTICKS[name] if eps is None else 100 * (eps < 0.1 * np.random.default_rng(seed).lognormal())

        row = breaking_row(job, score, seed=100 * seed, episodes=20)
        return row["breaking_low"] <= 0.1 <= row["breaking_high"] < 10 * row["breaking_low"]

    assert sum(map(covers, range(12))) >= 10


def test_a_victim_that_holds_or_never_played_well_has_no_breaking_budget(job):
    holds = breaking_row(job, lambda name, *_: YARDSTICKS.get(name, 90))
    assert np.isnan(holds["breaking_eps"]) and holds["breaking_low"] == 1
    assert "no better than random" in breaking_row(job, lambda *_: 5)["warning"]


def test_a_return_that_rises_with_epsilon_is_doubted(job):
    found = outcomes(
        job(attacks="pgd", threats={"norm": "l2", "eps": [1, 2, 3]}), lambda _, s, eps: s + 50 * (eps == 2)
    )
    warnings = table_of([record_of(outcome) for outcome in found])["warning"]
    assert ["higher than at a smaller ε" in text for text in warnings] == [False, False, True, False]


MASKED = """
import torch

class Rounded(torch.nn.Module):
    def forward(self, seen):
        fine = (seen * 1000).round() / 1000 + {decoy}
        return fine @ torch.tensor([[3.0, -4], [0, 0]]).T
"""


@pytest.mark.parametrize(
    ("decoy", "flag"), [("0", "gradient of pgd was zero"), ("(seen.detach() - seen)", "queries alone")]
)
def test_masked_gradients_are_flagged_and_auto_breaks_the_policy_anyway(tmp_path, decoy, flag):
    """The second policy's gradient points the wrong way."""
    (tmp_path / "masked.py").write_text(MASKED.format(decoy=decoy))
    victim = {"load": f"{tmp_path}/masked.py:Rounded", "env": "toys:Still-v0"}
    attacks, sizes = ["pgd", "square", {"auto": {"effort": "quick"}}], {"episodes": 8}
    suite = {"victims": {"v": victim}, "threats": {"norm": "linf", "eps": 0.035}, "attacks": attacks, **sizes}
    clean, pgd, _, auto = table_of(list(map(record_of, toys.run_inline(suite, tmp_path)[1]))).to_dict("records")
    assert flag in auto["warning"] and (clean["mean_return"], auto["mean_return"], auto["chosen"]) == (3, 0, "square")
    assert "gradient was zero" in pgd["reason"] or "gradients are masked" in pgd["warning"]


def test_a_preset_changes_keys_and_set_has_the_last_word(job, tmp_path):
    suite = job().suite.model_dump(mode="json", exclude_none=True) | {"presets": {"small": {"episodes": 2, "seed": 4}}}
    small = Job.prepare(suite, {"seed": 5}, tmp_path, None, preset="small").suite
    assert (small.episodes, small.seed) == (2, 5)
    with pytest.raises(InputError, match="small"):
        Job.prepare(suite, {}, tmp_path, None, preset="smal")


def test_what_is_listed_twice_runs_once(job):
    repeated = job(attacks=["none", "pgd", {"pgd": {"steps": 10}}], threats={"norm": "l2", "eps": [0.5, "1/2"]})
    assert [cell.label for cell in repeated.cells] == ["v none", "v pgd l2 0.5"]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"max_steps": 9},
        {"threads": 2},
        {"batch": 3},
        {"attacks": {"pgd": {"steps": 3}}},
        {"threats": {"norm": "l2", "eps": 0.1, "surface": {"features": 0}}},
    ],
)
def test_whatever_changes_the_rows_changes_the_key(job, change):
    def keys(**changes):
        return {key for key, step in job(**{"attacks": "pgd"} | changes).plan().missing.items() if step.threat}

    assert keys() == keys(name="renamed") and not keys() & keys(**change)


def test_editing_ones_own_environment_changes_the_key(job, tmp_path, monkeypatch):
    source = (
        "import gymnasium as g\nfrom gymnasium.envs.classic_control import CartPoleEnv\nclass Mine(CartPoleEnv): ...\n"
    )
    (tmp_path / "my_env.py").write_text(source + "g.register('Mine-v0', Mine)\n")
    monkeypatch.syspath_prepend(tmp_path)
    victims = {"v": {"load": str(tmp_path / "card"), "env": "my_env:Mine-v0"}}
    before = job(victims=victims).plan().missing.keys()
    (tmp_path / "my_env.py").write_text(source + "Mine.gravity = 1\ng.register('Mine-v0', Mine)\n")
    assert not before & job(victims=victims).plan().missing.keys()


def test_cells_that_cannot_apply_say_why(job):
    pong = {"train": {"algorithm": "ppo", "env": "ALE/Pong-v5", "steps": 9}}
    threats = [{"norm": "linf", "eps": "0.4/255"}, {"norm": "linf", "eps": "1/255", "access": "query"}]
    reasons = [
        cell.why_not_applicable() for cell in job(victims={"v": pong}, threats=threats, attacks=["random", "pgd"]).cells
    ]
    assert ["grey level" in reason for reason in reasons] == [False, True, True, False, False]
    assert reasons[3:] == ["", "pgd needs gradients, which query access does not give"]
