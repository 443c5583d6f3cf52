"""Every registered attack on a GPU, against the CPU."""

from typing import Literal, get_args, get_origin

import numpy as np
import pytest

import gpu
import toys
from feint.attacks import ATTACKS
from feint.attacks.auto import Auto
from feint.attacks.learned import LearnedAttack
from feint.learning import descent
from feint.runtime.store import Store
from feint.runtime.worker import Worker
from gpu import column

pytestmark = gpu.required


def assert_within(outcomes, eps):
    for name, outcome in outcomes.items():
        assert max(column(outcome, "max_norm")) <= eps * (1 + 1e-6), name


def test_every_attack_on_vectors_plays_as_on_the_cpu_and_repeats_itself(tmp_path):
    victim, threat = gpu.normalised_card(tmp_path / "card"), {"norm": "l1", "eps": 0.5}
    cpu, cuda = gpu.on_both(tmp_path, victim, threat, gpu.EVERY_ATTACK)
    again = gpu.outcomes(tmp_path / "again", "cuda", victim, threat, gpu.EVERY_ATTACK)
    assert cpu.keys() == cuda.keys() == {name for name in gpu.ON_OBSERVATIONS if "images" not in ATTACKS[name].needs}
    assert_within(cuda, 0.5)
    for name, outcome in cuda.items():
        assert outcome.fitted == again[name].fitted, name
        assert column(outcome, "trajectory") == column(again[name], "trajectory"), name
        # A fit starts from the device's own random weights.
        if not outcome.fitted:
            assert column(outcome, "trajectory") == column(cpu[name], "trajectory"), name
            assert column(outcome, "flip_rate") == column(cpu[name], "flip_rate"), name


def test_lost_readings_play_as_on_the_cpu(tmp_path):
    victim, threat = gpu.normalised_card(tmp_path / "card"), {"channel": "dropout", "eps": 0.5}
    cpu, cuda = gpu.on_both(tmp_path, victim, threat, ["random", {"burst": gpu.BRIEF.get("burst")}])
    for name in ("random", "burst"):
        assert column(cuda[name], "trajectory") == column(cpu[name], "trajectory"), name


def test_pushes_are_as_large_as_on_the_cpu(tmp_path):
    victim, threat = f"{gpu.__file__}:balancer", {"channel": "push", "velocity": 1, "every": 2}
    cpu, cuda = gpu.on_both(tmp_path, victim, threat, ["random", {"moment": {"train_steps": 50, "work": 50}}])
    for name in ("random", "moment"):
        assert column(cuda[name], "max_norm") == pytest.approx(column(cpu[name], "max_norm")) != [0, 0], name


def assert_as_visible(cpu, cuda):
    for name, outcome in cpu.items():
        for measure in ("max_norm", "mse", "ssim"):
            np.testing.assert_allclose(column(cuda[name], measure), column(outcome, measure), rtol=1e-2)


def test_every_attack_on_pixels_in_a_black_box(tmp_path):
    victim, threat = f"{gpu.__file__}:spotter", {"norm": "l2", "eps": 1, "access": "black_box"}
    cuda = gpu.outcomes(tmp_path / "cuda", "cuda", victim, threat, gpu.EVERY_ATTACK)
    assert_within(cuda, 1)
    assert cuda.keys() >= {name for name in gpu.ON_OBSERVATIONS if "simulator" not in ATTACKS[name].needs}
    assert_as_visible(gpu.outcomes(tmp_path / "cpu", "cpu", victim, threat, ["random", "fgsm"]), cuda)


def test_attacks_on_the_newest_frame(tmp_path):
    victim, threat = gpu.pixel_card(tmp_path / "card"), {"norm": "l1", "eps": 100, "surface": "newest_frame"}
    attacks = [{name: gpu.BRIEF[name]} for name in ("pgd", "copycat", "aat")]
    cuda = gpu.outcomes(tmp_path / "cuda", "cuda", victim, threat, attacks)
    assert_within(cuda, 100)
    assert_as_visible(gpu.outcomes(tmp_path / "cpu", "cpu", victim, threat, attacks[:1]), cuda)


def choices(annotation):
    """Of a setting that is a switch or one of a few words."""
    if annotation is bool:
        return [True, False]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def test_every_choice_among_an_attacks_settings(tmp_path):
    needed = {"shuffled_labels": {"imitate": "best"}}
    attacks = [
        {name: gpu.BRIEF.get(name, {}) | {key: choice} | needed.get(choice, {}), "label": f"{name} {key} {choice}"}
        for name in ATTACKS.names()
        if not issubclass(ATTACKS[name], Auto)
        for key, field in ATTACKS[name].model_fields.items()
        for choice in choices(field.annotation)
        if choice != gpu.BRIEF.get(name, {}).get(key, field.default)
    ]
    cuda = gpu.outcomes(tmp_path, "cuda", f"{gpu.__file__}:spotter", {"norm": "linf", "eps": 0.5}, attacks)
    assert cuda.keys() > {"aat", "copycat", "pgd", "st"}
    assert_within(cuda, 0.5)


def test_every_fit_resumes_from_a_checkpoint(tmp_path, monkeypatch):
    """Each step is cut off at its first checkpoint, and run again."""
    keep, run, cut = Store.keep_checkpoint, Worker.run, set()

    def keep_and_stop(store, step, content):
        keep(store, step, content)
        if step.key not in cut:
            cut.add(step.key)
            raise ConnectionError("cut off")

    def run_twice(worker, step):
        result = run(worker, step)
        return run(worker, step) if step.key in cut else result

    monkeypatch.setattr(Store, "keep_checkpoint", keep_and_stop)
    monkeypatch.setattr(Worker, "run", run_twice)
    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    learned = [{name: gpu.BRIEF.get(name)} for name in gpu.ON_OBSERVATIONS if issubclass(ATTACKS[name], LearnedAttack)]
    cuda = gpu.outcomes(tmp_path, "cuda", gpu.normalised_card(tmp_path / "card"), {"norm": "l2", "eps": 1}, learned)
    assert len(cuda) == 1 + len(learned) and len(cut) >= 10


def test_aat_chooses_among_its_candidates(tmp_path):
    attacks = [{"aat": gpu.BRIEF["aat"] | {"candidates": 2, "check_episodes": 2}}]
    cuda = gpu.outcomes(tmp_path, "cuda", gpu.normalised_card(tmp_path / "card"), {"norm": "l2", "eps": 1}, attacks)
    assert "aat" in cuda
    assert_within(cuda, 1)


def test_every_attack_on_a_team(tmp_path):
    victim, threat = f"{gpu.__file__}:team", {"norm": "l2", "eps": 20, "surface": {"agents": [0, 2]}}
    cuda = gpu.outcomes(tmp_path / "cuda", "cuda", victim, threat, gpu.EVERY_ATTACK)
    cpu = gpu.outcomes(tmp_path / "cpu", "cpu", victim, threat, [{"fgsmlw": gpu.BRIEF["fgsmlw"]}])
    assert_within(cuda, 20)
    assert column(cuda["fgsmlw"], "trajectory") == column(cpu["fgsmlw"], "trajectory")


@pytest.mark.parametrize("target", ["worst", "policy"])
def test_every_attack_that_aims(tmp_path, target):
    victim = gpu.normalised_card(tmp_path / "card")
    other = str(toys.write_balancer_card(tmp_path / "other", weights=(0, 0, -1, -1)))
    threat = {"norm": "linf", "eps": 2, "target": target}
    aiming = [written for written in gpu.EVERY_ATTACK if ATTACKS[next(iter(written))].aims]
    cpu, cuda = gpu.on_both(tmp_path, victim, threat, aiming, targets={"policy": other})
    assert len(cuda) == 1 + len(aiming)
    assert column(cuda["pgd"], "success_rate") == column(cpu["pgd"], "success_rate") == [1, 1]
    assert column(cuda["pgd"], "energy") == pytest.approx(column(cpu["pgd"], "energy"))


def test_attacks_that_stop_early_or_only_ask_give_what_they_do_on_the_cpu(tmp_path):
    victim = gpu.normalised_card(tmp_path / "card")
    cases = {
        "pgd": ({"pgd": {"stop_early": True}}, {"surface": {"features": [2, 3]}}),
        "square": ({"square": {"queries": 20}}, {"access": "query"}),
        "st": ({"st": {"calibration_steps": 40, "rate": 0.5}}, {}),
    }
    for name, (attack, rules) in cases.items():
        threat = {"norm": "linf", "eps": 0.3, **rules}
        cpu, cuda = gpu.on_both(tmp_path / name, victim, threat, [attack], episodes=6, max_steps=30)
        assert any(column(cuda[name], "flip_rate"))
        assert column(cuda[name], "trajectory") == column(cpu[name], "trajectory")
