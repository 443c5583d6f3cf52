"""What a pass rests on: the bound, the number of episodes, every candidate, and every counterexample."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import level
from cells import record, run_of
from feint.metrics import RETURN, SUCCESS
from feint.results.verdicts.bar import Assessment, Bar, Sample
from feint.results.verdicts.gate import Gate


def verdict(run, **bar):
    checks = Gate(**bar).checks(run)
    return all(check.passed for check in checks), " ".join(check.text for check in checks)


def episodes(returns, **more):
    return [episode | more for episode in record("pgd", returns).episodes]


def audit(folder, candidates, clean=(10,) * 136, late_gain=0, **changes):
    """Of `auto`, which gives the first candidate's episodes."""
    listed = [[label, False, 0, 0, None, 0, played, late_gain] for label, played in candidates.items()]
    chosen, played = next(iter(candidates.items()))
    changes = {"settings": {"episodes": len(clean)}, "episodes": played, "chosen": chosen} | changes
    return run_of(folder, record("none", clean), record("auto", [], candidates=listed, **changes))


@pytest.mark.parametrize("returns", level.POLICIES.values(), ids=level.POLICIES)
@pytest.mark.parametrize(("confidence", "count"), [(0.95, 10), (0.95, 100), (0.99, 150)])
def test_a_policy_at_its_bar_passes_no_more_often_than_the_level_allows(returns, confidence, count):
    runs = 150
    passes = runs * level.share_passed(returns, returns.mean, count, confidence, runs)
    assert passes <= (stats.binom.ppf(0.99, runs, 1 - confidence) if count > 10 else 0)


@pytest.mark.parametrize("returns", level.POLICIES.values(), ids=level.POLICIES)
def test_a_policy_well_above_its_bar_passes(returns):
    assert level.share_passed(returns, 0.88 * returns.mean, 136, 0.95, 30) > 0.9


@settings(max_examples=15, deadline=None, derandomize=True)
@given(trials=st.integers(5, 400), share=st.floats(0.2, 1), confidence=st.sampled_from([0.9, 0.95, 0.99]))
def test_the_bound_on_a_rate_is_clopper_and_pearsons(trials, share, confidence):
    count = round(share * trials)
    sample = Sample({seed: float(seed < count) for seed in range(trials)})
    known = stats.binomtest(count, trials).proportion_ci(confidence).low
    assert Assessment(Bar(SUCCESS, 0, confidence), sample).assured_margin == pytest.approx(known, abs=0.008)


def test_the_bound_on_many_normal_returns_is_near_students():
    values = np.random.default_rng(0).normal(5, 2, 5000)
    known = stats.ttest_1samp(values, 0).confidence_interval().low
    found = Assessment(Bar(RETURN, 0, 0.95), Sample(dict(enumerate(values)))).assured_margin
    assert found == pytest.approx(known, abs=0.01)


@pytest.mark.parametrize(("confidence", "needed", "rarity"), [(0.95, 89, 30), (0.99, 136, 30)])
def test_ten_episodes_carry_no_release_and_a_pass_says_what_it_could_miss(tmp_path, confidence, needed, rarity):
    def judged(count):
        run = run_of(tmp_path / str(count), record("none", [9] * count), record("offset", [9] * count))
        return verdict(run, min_return=1, confidence=confidence)

    passed, text = judged(10)
    assert not passed and f"needs {needed} episodes" in text and not judged(needed - 1)[0]
    passed, text = judged(needed)
    assert passed and f"rarer than 1 episode in {rarity} could have been missed" in text


def test_the_episodes_that_a_gate_asks_for_are_those_of_the_attack_that_needs_most(tmp_path):
    """A mean of 1 with a deviation of 10 clears 0 at about (1.96 × 10)² = 384 episodes, and one of 2 at a quarter."""
    attacks = [record(name, [mean - 10, mean + 10] * 30) for name, mean in (("pgd", 2), ("offset", 1), ("cw", 3))]
    passed, text = verdict(run_of(tmp_path, record("none", [9] * 60), *attacks), min_return=0)
    assert not passed and int(re.search(r"needs (\d+) episodes", text)[1]) == pytest.approx(384, rel=0.1)


def test_a_tail_and_another_metric_judge_every_candidate(tmp_path):
    steady, rare = episodes([7] * 136, won=True), episodes([10] * 116, won=True)
    rare += [episode | {"seed": 116 + episode["seed"]} for episode in episodes([5] * 20, won=False)]
    run = audit(tmp_path, {"offset": steady, "pgd": rare})
    for episode in (cells := run.cells())[0].episodes:
        episode["won"] = True
    run.save("v", "{}", cells)
    assert verdict(run, min_return=6)[0]
    for bar in ({"min_return": 6, "tail": 0.1}, {"min_success": 0.9}):
        passed, text = verdict(run, **bar)
        assert not passed and "pgd leaves" in text


@pytest.mark.parametrize("source", ["fitting", "selection"])
def test_a_counterexample_refutes_perfection_and_widens_the_interval(tmp_path, source):
    fall = {"seed": 7, "return": -300, "won": False, "length": 2, "ended": "terminated"}

    def runs(metric):
        for found in ([], [["pgd", source, -300, fall]]):
            played = episodes([10] * 136, won=True)
            run = audit(tmp_path / f"{metric}{len(found)}", {"offset": played}, counterexamples=found)
            for cell in (cells := run.cells()):
                cell.episodes, cell.metric = played, metric
            run.save("v", "{}", cells)
            yield run

    for metric, bar in ((SUCCESS, {"min_success": 1}), (RETURN, {"min_return": 8}), (RETURN, {"max_drop": 2})):
        safe, refuted = runs(metric)
        passed, text = verdict(refuted, **bar)
        assert verdict(safe, **bar)[0] and not passed and f"under pgd at 0.1, on the {source} seed 7" in text
    assert verdict(refuted, baseline=refuted)[0] and not verdict(refuted, baseline=safe)[0]
    assert verdict([*runs(SUCCESS)][1], min_success=0.9)[0]


def test_no_pass_while_the_search_was_still_gaining_near_the_bar(tmp_path):
    run = audit(tmp_path, {"offset": episodes([7] * 136)}, late_gain=1)
    passed, text = verdict(run, min_return=6)
    assert not passed and "may yet reach the bar" in text and verdict(run, min_return=4)[0]


def test_a_costly_attack_counts_with_its_few_episodes_and_the_pass_says_so(tmp_path):
    def judged(left):
        return verdict(
            audit(tmp_path / str(left), {"offset": episodes([9] * 136), "beam": episodes([left] * 10)}), **bar
        )

    bar = {"min_return": 8}
    passed, text = judged(9)
    assert passed and "1 episode in 3 could have been missed if only beam can cause it" in text
    assert judged(8.5)[0] and not judged(7)[0]


def test_a_run_that_lacks_a_candidates_episodes_does_not_pass(tmp_path):
    passed, text = verdict(audit(tmp_path, {"offset": episodes([9] * 136), "pgd": []}), min_return=0)
    assert not passed and "lacks the episodes of pgd" in text


def test_episodes_that_are_all_the_same_count_as_one(tmp_path):
    run = run_of(tmp_path, record("none", [9] * 99, same=True), record("offset", [9] * 99, same=True))
    passed, text = verdict(run, min_return=0, one_start=True)
    assert passed and "rarer" not in text and not verdict(run, min_return=0)[0]
