import shutil
from itertools import product

import cv2
import numpy as np
import pytest

import rigs
import toys
from feint.base.errors import InputError, StepError
from feint.commands.replay import export, replay


def ran(tmp_path, victim, **suite):
    job, outcomes = toys.run_inline({"victims": {"v": victim}, "episodes": 5, "batch": 2, **suite}, tmp_path / "run")
    job.save(outcomes)
    (job.folder.path / "suite.yaml").write_text(job.folder.suite_text())
    return job.folder.path, outcomes


def frames_of(file):
    video, frames = cv2.VideoCapture(str(file)), []
    while (read := video.read())[0]:
        frames.append(read[1])
    return frames


def test_any_episode_comes_back_with_its_return_and_a_frame_for_each_step(tmp_path):
    """A fall is followed for 1.5 seconds, which is 23 steps here."""
    card = str(toys.write_balancer_card(tmp_path / "card"))
    attacks = ["pgd", {"st": {"calibration_steps": 40}}, {"auto": {"effort": "quick"}}]
    few = {"max_steps": 10, "costly_episodes": 2, "selection_episodes": 1}
    run, outcomes = ran(
        tmp_path, card, threats={"norm": "linf", "eps": 1}, attacks=attacks, defenses="smoothing", **few
    )
    for (outcome, seed), suffix in product(zip(outcomes, (0, 3, 4, 1), strict=True), [".mp4", ".webm"]):
        said = replay(run, {"attack": outcome.cell.attack.name}, seed, file := tmp_path / f"film{suffix}", None, 15)
        episode = outcome.episodes[seed]
        steps = episode["length"] + 23 * (episode["ended"] == "terminated")
        assert f"a return of {episode['return']:g}, as recorded" in said and len(frames_of(file)) == steps


def test_a_run_whose_store_is_gone_is_replayed_from_its_folder(tmp_path):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    suite = {"threats": {"norm": "linf", "eps": 1}, "attacks": {"st": {"calibration_steps": 20}}, "max_steps": 12}
    run, _ = ran(tmp_path, card, **suite)
    shutil.rmtree(run / "store")
    assert "as recorded" in export(run, {}, 3, tmp_path / "found", None)


def test_a_counterexample_comes_back_after_a_change_to_a_file_that_has_no_bearing_on_it(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("then")
    code = f"import gymnasium\ndef make():\n    open({str(notes)!r}).read()\n    return gymnasium.make('CartPole-v1')"
    (tmp_path / "task.py").write_text(code)
    victim = {"load": str(toys.write_balancer_card(tmp_path / "card")), "env": f"{tmp_path}/task.py:make"}
    run, _ = ran(tmp_path, victim, threats={"norm": "linf", "eps": 1}, attacks="fgsm", max_steps=30)
    notes.write_text("and now")
    assert "as recorded" in export(run, {"counterexample": 1}, None, tmp_path / "found", None)


def test_an_image_is_shown_clean_attacked_and_as_its_perturbation(tmp_path):
    run, _ = ran(
        tmp_path, f"{toys.__file__}:spotter", threats={"norm": "linf", "eps": "30/255"}, attacks="random", max_steps=2
    )
    replay(run, {}, None, tmp_path / "film.mp4", None, 15)
    clean, attacked, change = (frames_of(tmp_path / "film.mp4")[0][28:280, x : x + 252] for x in (10, 272, 534))
    assert abs(attacked.astype(int) - clean).mean() == pytest.approx(30, abs=4) and change.std() > 110


def test_what_cannot_be_replayed_is_refused(tmp_path):
    card = toys.write_balancer_card(tmp_path / "card")
    run, _ = ran(tmp_path, str(card), threats={"norm": "linf", "eps": [0.1, 0.2]}, attacks="fgsm", max_steps=5)
    for wanted, seed, out, message in (
        ({"attack": "fgsm"}, 0, None, "2 cells match"),
        ({"attack": "fgms"}, 0, None, "did you mean 'fgsm'"),
        ({}, 5, None, "seeds 0 to 4"),
        ({}, 0, tmp_path / "film.gif", "ends in .mp4"),
    ):
        with pytest.raises(InputError, match=message):
            replay(run, wanted, seed, out, None, 15)
    (run / "cells.json").write_text((run / "cells.json").read_text().replace('"return": 5.0', '"return": 6.0'))
    with pytest.raises(StepError, match="return 5 where the run has 6"):
        replay(run, {}, 0, None, None, 15)
    toys.write_balancer_card(card, weights=(1.0, 1, 1, 1))
    with pytest.raises(InputError, match="has changed"):
        replay(run, {}, 0, None, None, 15)
    assert not list(run.glob("*.mp4"))


def test_an_environment_that_draws_is_shown_clean_beside_attacked(tmp_path):
    """The task turns from blue to red as its motor heats."""
    threat = {"sensors": {"lever": {"features": [0], "tolerance": 0.3}}}
    run, _ = rigs.audited(
        tmp_path / "run", "fork", threat, {"offset": {"rounds": 1, "train_steps": 300}}, metric="success"
    )
    replay(run.path, {}, None, tmp_path / "film.mp4", None, 15)
    last = frames_of(tmp_path / "film.mp4")[-1].astype(int)
    blue, red = (np.nonzero(last[..., one] - last[..., other] > 200)[1] for one, other in ((0, 2), (2, 0)))
    assert min(len(blue), len(red)) > 4000 and np.median(blue) < np.median(red)
