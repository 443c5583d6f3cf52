import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import ttest_rel

import toys
from feint.base.errors import InputError
from feint.commands.run import Job
from feint.commands.sweep import SweepJob
from feint.results.render.sweep import trial_table
from feint.results.sweep_folder import folder_at
from feint.results.trials import ranked, trials_frame
from feint.suite.schema.files import shipped
from feint.tuning.trial import Trial

CLEAN = """\
suite: suite.yaml
space:
  attacks.pgd.steps: [1, 2, 3]
  attacks.pgd.step_size: [0.001, 0.5]
"""


@pytest.fixture
def file(tmp_path):
    toys.write_balancer_card(tmp_path / "card")
    (tmp_path / "suite.yaml").write_text(
        "victims: {v: card}\nthreats: {norm: l2, eps: 0.1}\nattacks: [random, pgd, aat]"
    )
    (tmp_path / "tune.yaml").write_text(CLEAN)
    return tmp_path / "tune.yaml"


def study(source, preset=None, **overrides):
    return SweepJob(source, preset, overrides, None, None).study


DEFENCES = ["adversarial", "alternating", "sa-mdp"]


@pytest.mark.parametrize("name", DEFENCES)
@pytest.mark.parametrize("preset", [None, "small"])
def test_each_repeat_of_a_defences_config_trains_anew_against_the_budget_of_its_attack(name, preset):
    found = study(name, preset)
    (first,), (second,) = (found.cells(found.first, repeat) for repeat in (0, 1))
    trainings = [cell.victim.origin.training for cell in (first, second)]
    assert [training.seed for training in trainings] == [0, 1]
    assert trainings[0].defense.settings.eps == first.threat.eps


@pytest.mark.parametrize("name", sorted(shipped("tune_configs").keys() - DEFENCES))
def test_a_shipped_config_is_valid_at_the_papers_size_and_small(name):
    for preset in [None] if name == "quickstart" else [None, "small"]:
        found = study(f"tune_configs/{name}.yaml", preset)
        (cell,) = found.cells(found.first)
        size = "quick" if name == "quickstart" else preset or "paper"
        assert found.size > 1 and (cell.target if name == "copycat" else cell.attack.attack.preset == size)
        assert list(found.suite(found.first).victims) == [cell.victim.name], "the winner's run would train the others"


def test_trials_towards_a_target_rank_by_success_and_then_by_energy():
    found = [(0.9, 1, 0), (1, 3, 5), (1, 2, 9)]
    trials = [Trial(n, {}, "ok", returns=[[r]], success_rate=s, energy=e) for n, (s, e, r) in enumerate(found)]
    assert [trial.number for trial in ranked(trials)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ({"attacks.pgd.steps": {"low": 2, "high": 4}}, (2, 3, 4)),
        ({"attacks.pgd.steps": {"low": "1e1", "high": 30.0, "step": 10}}, (10, 20, 30)),
        ({"attacks.pgd.step_size": {"low": 0.1, "high": 0.3, "step": 0.1}}, (0.1, 0.2, 0.3)),
        ({"attacks.pgd.steps": [2, 1, 2]}, (2, 1)),
    ],
)
def test_a_grid_has_both_ends_of_a_range_and_each_value_once(file, written, values):
    assert list(study(file, space=written).dimensions.values()) == [values]


def test_only_the_attacks_in_the_space_are_scored_and_repeats_share_their_data(file):
    found = study(file, space={"attacks.aat.window": [1, 2]})
    (first,), (second,) = (found.cells(found.first, repeat) for repeat in (0, 1))
    assert (first.attack.attack.seed, second.attack.attack.seed) == (0, 1)
    assert first.attack.attack.model_dump(exclude={"seed"}) == second.attack.attack.model_dump(exclude={"seed"})
    assert found.suite(found.first, 1).seed == 10


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"space.attacks.pgd.stepz": [1]}, "did you mean 'steps'"),
        ({"space.attacks.pdg.steps": [1]}, "cannot set attacks.pdg.steps"),
        ({"space.atacks.pgd.steps": [1]}, "did you mean 'attacks'"),
        ({"space.attacks.pgd.steps": []}, "attacks.pgd.steps: is empty"),
        ({"space.attacks.pgd.steps": {"low": 5, "high": 1}}, "from 5 to 1 is empty"),
        ({"space.attacks.pgd.steps": {"min": 1, "max": 5}}, "unknown key 'min'"),
        ({"space.attacks.pgd.steps": "1, 2"}, "in brackets"),
        ({"space.attacks.pgd.steps": [1, 0]}, "with attacks.pgd.steps=0: .*greater than or equal to 1"),
        ({"space.attacks.pgd.steps": {"low": 1, "high": 99_999}}, "more than 10,000"),
        ({"space.attacks.pgd.steps": {"low": 1, "high": 9999}}, "19,998 points"),
        ({"space.attacks.pgd.step_size": {"low": 1, "high": 3}}, "a grid needs a list or a `step`"),
        ({"space.attacks.pgd.step_size": {"low": 0, "high": 3, "log": True}}, "`low` above 0"),
        ({"space.seed": [1, 2]}, "give `repeats`"),
        ({"space": {}}, "space: is empty"),
        ({"search": "optuna"}, "needs `trials`"),
        ({"trials": 3}, "leave out `trials`"),
        ({"asha": True}, "reports its return while it trains"),
        ({"resources.gpus": 1.5}, "whole ones"),
        ({"suite": "aat-smal"}, "did you mean 'aat-small'"),
        ({"threats.access": "query"}, "pgd needs gradients"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(file, overrides, message):
    with pytest.raises(InputError, match=message):
        study(file, **overrides)


def test_a_suite_and_an_unknown_preset_are_named(file):
    with pytest.raises(InputError, match="this is a suite"):
        study(file.with_name("suite.yaml"))
    with pytest.raises(InputError, match="did you mean 'small'"):
        study("window", "smal")


@pytest.mark.parametrize(
    ("included", "message"), [("victims: {}", "holds only `attacks`, `threats`"), (None, "cannot be read")]
)
def test_a_wrong_include_is_named(file, included, message):
    if included:
        file.write_text(included)
    with pytest.raises(InputError, match=f"include: .*{message}"):
        Job.prepare(file.with_name("suite.yaml"), {"include": file.name if included else "none.yaml"}, None, None)


def test_a_stored_sweep_gives_the_table_that_it_gave(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "sweep-1"
    table = folder_at(shutil.copytree(stored, tmp_path / "sweep")).render()
    expected = pd.read_csv(stored / "trials.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "sweep" / "trials.csv")[expected.columns], expected)
    assert table["rank"].count() == 5 and "window: 1" in (tmp_path / "sweep" / "best.yaml").read_text()


def test_trials_are_told_from_the_winner_by_paired_differences():
    means = [[100, 200, 300], [103, 204, 305], [90, 230, 310]]
    trials = [
        Trial(number, {"x": number}, "ok", returns=[[mean] for mean in own], attack_ms=1)
        for number, own in enumerate(means, 1)
    ]
    frame = trials_frame(trials, ["x"])
    expected = ttest_rel(means[1], means[0]).confidence_interval()
    assert frame.loc[1, ["difference", "difference_low", "difference_high"]].tolist() == pytest.approx([4, *expected])
    assert frame["difference"].isna().tolist() == [True, False, False]
    assert trial_table(trials, ["x"]).notes[-1].endswith("cannot be told from the winner: 3.")
