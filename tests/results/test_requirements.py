"""Several requirements at once: their file, an audit that aims at each, and a gate on the risk."""

from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import feint
from cells import record, run_of
from feint.base.errors import InputError
from feint.results.risks import risks_of
from feint.risks.record import Risk
from feint.suite.schema.requirements import Requirement, requirements_of
from rigs import audited

HEAT = {"info": "heat", "worse": "high"}
LEVER = {"sensors": {"lever": {"features": [0], "tolerance": 0.3}}}
SEARCH = {"offset": {"rounds": 1, "train_steps": 300}}

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize(
    "text",
    [
        "confidence: 90%\nfalls: {min_success: 99%}\nrate: {max_risk: 0.1/h}",
        "- {name: falls, min-success: 0.99, confidence: .9}\n- {name: rate, --max-risk: 1 per 10 h, confidence: .9}",
        "Requirements:\n  falls:\n    Min Success: 99 %\n  rate:\n    max_risk: 1e-1 / hour\nconfidence: 0.9",
    ],
)
def test_a_file_may_be_a_list_or_have_names(tmp_path, text):
    (file := tmp_path / "requirements.yaml").write_text(text)
    found = [(each.name, each.min_success, each.max_risk, each.confidence) for each in requirements_of(file)]
    assert found == [("falls", 0.99, None, 0.9), ("rate", None, (0.1, "/h"), 0.9)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should be `key: value` lines"),
        ("falls: {min_sucess: 0.9}", "falls: unknown key 'min_sucess'; did you mean 'min_success'"),
        ("falls: {min_success: 99}", "falls: min_success: is a share"),
        ("min_return: 1\nmin_success:", "min_success: has no value"),
        ("- {name: speed, metric: speed, limit: 1}", "speed: metric: unknown metric 'speed'"),
        ("speed: {metric: length}", "speed: has no bar"),
        ("speed: {metric: length, min_return: 3}", "metric: is for `limit`"),
        ("max_risk: 1", "a chance between 0 and 1"),
        ("max_risk: 0,1/h", "write it like 0.001"),
        ("{max_risk: 1/h, confidence: 99%}", "only a 95% interval"),
        ("baseline: runs/old", "is only a flag"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place(tmp_path, text, message):
    (file := tmp_path / "requirements.yaml").write_text(text)
    with pytest.raises(InputError, match=f"requirements.yaml: .*{message}"):
        requirements_of(file)


@given(st.floats(1e-9, 0.99), st.sampled_from(["", "%", "/h"]))
def test_a_requirement_means_the_same_after_a_run_has_stored_it(value, unit):
    stated = Requirement(max_risk=f"{value}{unit}", max_drop=f"{value}%", metric=HEAT)
    (again,) = requirements_of(stated.model_dump(mode="json", exclude_none=True))
    assert again.max_risk.unit == unit and again.metric == stated.metric
    assert (again.max_risk.value, again.max_drop.value) == pytest.approx((stated.max_risk.value, value / 100))


def test_an_audit_aims_at_each_metric_and_every_episode_counts_against_each(tmp_path):
    """In `Fork` the lowest return is −6, with no heat. The most heat is 12, which fails the motor and pays 8."""
    stated = {"pay": {"min_return": -7}, "cool": {"metric": HEAT, "limit": 11}}
    few = {"episodes": 89, "batch": 89}
    run, _ = audited(tmp_path / "both", "fork", LEVER, SEARCH, requirements=stated, **few)
    assert [(row.metric.name, row.mean) for row in run.rows()[1::2]] == [("return", -6), ("heat", 12)]
    pay, cool, *searched = feint.gate(run.path).checks
    assert pay.passed and not cool.passed and "fails in all 89 episodes" in cool.text and len(searched) == 2
    (success, _) = feint.gate(run.path, min_success="50%").checks
    assert not success.passed and "(aimed at total heat) leaves 0 " in success.text
    assert feint.gate(run.path, requirements={"metric": HEAT, "limit": 12})
    assert feint.gate(run.path, baseline=run.path)

    blind, _ = audited(tmp_path / "one", "fork", LEVER, SEARCH, **few)
    assert "did not measure the total heat" in feint.gate(blind.path, requirements=stated).checks[1].text
    verdict = feint.gate(blind.path, min_success="50%")
    assert not verdict and "leaves 1 on average" in str(verdict) and "no attack aimed at the success" in str(verdict)


def test_an_audit_estimates_each_risk_that_a_requirement_is_on(tmp_path):
    """The lever's error is uniform within 0.3, so a step heats with the chance 1/6. Four such fail the motor."""
    stated = {"holds": {"max_risk": 0.1}, "cool": {"metric": HEAT, "below": 0, "max_risk": 0.1}}
    run, _ = audited(tmp_path, "fork", LEVER, "chance", requirements=stated, metric="success", risk={"budget": 6000})
    (_, fails), (_, heats) = risks_of(run.rows())
    assert fails.low < binom.sf(3, 6, 1 / 6) < fails.high and heats.low < binom.sf(0, 6, 1 / 6) < heats.high
    assert [check.passed for check in feint.gate(run.path).checks] == [True, False]
    assert "Requirements that are not met: 1 of 2" in (run.path / "report.html").read_text()


def with_risk(folder, **changes):
    """An episode lasts 36 s, so 100 make an hour."""
    found = {"probability": 0.001, "low": 0.0005, "high": 0.002, "failure": "it falls", "method": "splitting"}
    found |= {"failures": 9, "episodes": 9, "steps": 9, "episode_seconds": 36, "is_precise": True}
    return run_of(folder, record("none", [1, 2]), record("chance", [1, 2], risk=asdict(Risk(**found | changes)))).path


def test_a_risk_is_judged_by_the_upper_end_of_its_interval(tmp_path):
    run = with_risk(tmp_path)
    bars = (0.002, "0.2%", "0.21/h", 0.0019, "0.19/h", "1 per 10 hours")
    assert [bool(feint.gate(run, max_risk=bar)) for bar in bars] == [True] * 3 + [False] * 3
    assert "1 episode in 1,000, or once in 10 hours" in str(feint.gate(run, max_risk=0.5))


def test_no_pass_without_an_estimate_of_that_very_risk(tmp_path):
    none = run_of(tmp_path / "a", record("none", [1, 2]), record("offset", [1, 2])).path
    other = with_risk(tmp_path / "b", below=5, episode_seconds=None)
    assert feint.gate(other, max_risk=0.5, below=5)
    for verdict in (feint.gate(none, max_risk=0.5), feint.gate(other, max_risk=0.5, below=6)):
        assert not verdict and "no estimate of that risk" in str(verdict)
    with pytest.raises(InputError, match="step_seconds"):
        feint.gate(other, max_risk="1/h")
