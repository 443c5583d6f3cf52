"""`compare` and `gate` on real runs that are, or are not, of the same thing."""

import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import toys
from cells import record, run_of
from feint.base.errors import InputError
from feint.cli import app
from feint.results.verdicts.gate import Check, junit_xml

SOURCE = """
import os
import gymnasium, numpy as np, torch, feint, toys

class World(toys.Still):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * PAY * float(os.environ.get("WORLD_" + "PAY", 1)), *rest

def policy(std):
    scale = 1 if std is None else std
    return feint.TorchPolicy(toys.Function(lambda x: toys.two_logits(scale * x)), "world.py:World", std=std)

def bare():
    return policy(None)

def fine():
    return policy(0.01)

def coarse():
    return policy(1.0)
"""


def feint(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})
    return result.exit_code, result.stdout


@pytest.fixture
def run(tmp_path):
    """One function under three normalisers. A raw ε above 0.029 takes its whole return of 3."""

    def run(name, policy="bare", pay=1, threat=None, **changes):
        (tmp_path / "world.py").write_text(SOURCE.replace("* PAY", f"* {pay}"))
        suite = {"victims": {"v": f"{tmp_path}/world.py:{policy}"}, "attacks": "pgd", "episodes": 2}
        threats = {"norm": "linf", "eps": 0.1, **(threat or {})}
        job, outcomes = toys.run_inline(suite | {"threats": threats} | changes, tmp_path / name)
        job.save(outcomes)
        return job.folder

    return run


def worst(folder):
    return folder.rows()[1].mean


def is_judged(folder, baseline):
    """Two episodes are too few for a pass, but the gate finds the two level."""
    return "that is too little evidence" in feint("gate", folder.path, "--baseline", baseline.path)[1]


def test_scales_that_differ_are_refused_and_each_remedy_works(run):
    before, after = run("before", "coarse"), run("after", "fine")
    assert (worst(before), worst(after)) == (0, 3)
    for command in (("compare", before.path, after.path), ("gate", after.path, "--baseline", before.path)):
        with pytest.raises(InputError, match=r"scales differ, by a factor of up to 100.*--scale-of.*--units raw"):
            feint(*command)
    held = run("held", "fine", threat={"scale_of": str(before.path)})
    raw = [run(f"raw-{name}", name, threat={"units": "raw"}) for name in ("coarse", "fine")]
    assert [worst(folder) for folder in (held, *raw)] == [0, 0, 0]
    assert is_judged(held, before) and feint("compare", *(x.path for x in raw))[0] == 0


def test_a_scale_is_held_between_victims_with_and_without_a_normaliser(run):
    bare, fine = run("bare"), run("fine", "fine")
    with pytest.raises(InputError, match="--scale-of"):
        feint("gate", fine.path, "--baseline", bare.path)
    for policy, baseline, expected in (("fine", bare, 0), ("bare", fine, 3)):
        held = run(f"{policy}-held", policy, threat={"scale_of": str(baseline.path)})
        assert worst(held) == expected and is_judged(held, baseline)


def test_stating_the_usual_units_changes_no_key(run):
    assert run("a", "fine").cells()[1].cell == run("b", "fine", threat={"units": "normalized"}).cells()[1].cell
    with pytest.raises(InputError, match="needs a normaliser"):
        run("c", threat={"units": "normalized"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pay": 2}, "source has changed, in world.py"),
        ({"attacks": {"pgd": {"steps": 1}, "label": "pgd"}}, "pgd is not the same: steps is"),
        ({"seed": 5}, "different seeds"),
        ({"episodes": 3}, "3 episodes"),
    ],
)
def test_unlike_runs_are_refused_by_both_commands(run, changes, message):
    before, after = run("before").path, run("after", **changes).path
    for command in (("compare", before, after), ("gate", after, "--baseline", before)):
        with pytest.raises(InputError, match=message):
            feint(*command)


def test_an_environment_that_plays_otherwise_from_the_same_files_is_refused(run, monkeypatch):
    before = run("before").path
    monkeypatch.setenv("WORLD_PAY", "2")
    with pytest.raises(InputError, match="plays otherwise"):
        feint("compare", before, run("after").path)


def test_a_run_that_recorded_less_compares_as_far_as_it_did(run):
    def aged(folder):
        saved = json.loads((folder.path / "cells.json").read_text())
        for cell in saved["cells"]:
            for key in ("scale", "scale_of", "written", "policies", "sources", "sketch", "limit", "scored_attack"):
                del cell[key]
        (folder.path / "cells.json").write_text(json.dumps(saved))
        return folder.path

    old, normalised = aged(run("old")), aged(run("old-fine", "fine"))
    assert feint("compare", old, run("new").path)[0] == 0
    with pytest.raises(InputError, match="did not record that scale"):
        feint("compare", normalised, run("coarse", "coarse").path)
    with pytest.raises(InputError, match="did not record the environment's source"):
        feint("compare", old, run("edited", pay=2).path)


def test_a_setting_that_one_run_lacks_counts_as_switched_off(tmp_path):
    def ran(name, **settings):
        attacked = record("pgd", [1, 2], written={"name": "pgd", "mix": [{"fgsm": settings}], **settings})
        return run_of(tmp_path / name, record("none", [3, 4]), attacked).path

    assert feint("compare", ran("a"), ran("b", objective=None, stop_early=False))[0] == 0
    for setting in ({"stop_early": True}, {"steps": 0}):
        with pytest.raises(InputError, match="pgd is not the same"):
            feint("compare", ran("a"), ran("c", **setting))


def test_the_worst_case_is_never_above_the_clean_return(tmp_path):
    helped = run_of(tmp_path / "helped", record("none", [0] * 90), record("offset", [10] * 90)).path
    assert feint("gate", helped, "--min-return=5")[0] == 1 and feint("gate", helped, "--min-return=0")[0] == 0


def test_auto_is_never_kinder_than_doing_nothing(run):
    few = {"costly_episodes": 1, "selection_episodes": 1, "max_steps": 4}
    folder = run("run", pay=-1, attacks={"auto": {"effort": "quick"}}, threat={"eps": 1}, episodes=90, **few)
    clean, auto = folder.rows()
    assert (clean.mean, auto.mean) == (-3, -3)
    assert feint("gate", folder.path, "--max-drop=0", "--one-start")[0] == 0


@pytest.mark.parametrize(
    ("cells", "text"),
    [
        ([record("random", [1, 2]), record("pgd", [], status="not_applicable", reason="no gradients")], "no gradients"),
        ([record("pgd", [1, 2] * 50), record("square", [1, 2] * 50)], "no attack searched over whole episodes"),
        ([record("auto", [1, 2], chosen="random", selection={"random": 1})], "no attack searched"),
        ([record("random", [1, 2]), record("st", [1, 2], episodes=[])], "no return"),
    ],
)
def test_a_gate_needs_a_real_attack(tmp_path, cells, text):
    code, said = feint("gate", run_of(tmp_path, record("none", [1, 2]), *cells).path, "--min-return=0")
    assert code == 1 and text in said


def test_a_gate_fails_if_nothing_was_delivered(run):
    code, said = feint("gate", run("none", threat={"eps": 0}).path, "--min-return=0")
    assert code == 1 and "nothing was delivered" in said
    some = run("some", threat={"eps": [0, 0.1]}, attacks={"offset": {"rounds": 1, "train_steps": 200}}, episodes=90)
    assert feint("gate", some.path, "--min-return=0", "--one-start")[0] == 0


@pytest.mark.parametrize("name", ["a\ufffeb", "\uffff", "\ud800", "\x0b<&"])
def test_any_name_gives_valid_xml(name):
    assert ElementTree.fromstring(junit_xml(name, [Check(name, False, name)])).get("failures") == "1"
