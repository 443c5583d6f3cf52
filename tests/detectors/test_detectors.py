import base64

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity
from sklearn.metrics import roc_auc_score

import toys
from feint.base.errors import InputError
from feint.detectors.eps_ad import expected_score
from feint.detectors.layers import Regressor, features_of
from feint.detectors.states import States
from feint.rollout import score
from feint.rollout.recorders.stealth import ssim
from feint.rollout.stepper import Stepper


@given(st.integers(0, 999), st.integers(7, 30), st.integers(7, 30), st.floats(0, 0.5))
def test_ssim_is_scikit_images(seed, height, width, strength):
    rng = np.random.default_rng(seed)
    first = rng.random((3, height, width))
    second = (first + strength * rng.standard_normal(first.shape)).clip(0, 1)
    assert ssim(first, second) == pytest.approx(structural_similarity(first, second, data_range=1, channel_axis=0))


def test_the_expected_score_of_gaussian_data():
    """Under N(0, 1) with noise σ, the score's mean is −x / (1 + σ²)."""
    sigmas, image = np.linspace(0.5, 2, 4000), torch.tensor([[[[1.5, -2.0]]]])
    found = expected_score(lambda noisy, sigma: noisy / (1 + sigma**2), image, sigmas.tolist())
    torch.testing.assert_close(found, -image.flatten(1) * np.mean(1 / (1 + sigmas**2)), atol=0.03, rtol=0)


def test_an_exact_regressor_scores_zero_and_a_shift_its_square():
    regressor, early = Regressor(3, 4, 8), torch.randn(5, 3)
    deep = regressor.layers(early).detach()
    assert regressor(early, deep).tolist() == [0] * 5
    assert regressor(early, deep + 0.5).tolist() == pytest.approx([0.25] * 5)


def test_layer_regression_reads_the_convolution_and_the_last_hidden_layer():
    policy, images = toys.spotter(), torch.rand(3, 12, 12) * 255
    early, deep = features_of(policy, images)
    assert early.shape == (3, 4 * 49) and torch.equal(deep, policy.module[:-1](images))


def test_the_sample_of_states_covers_whole_episodes_evenly():
    policy = toys.policy(lambda x: x[:, :2], "Values", values=list(range(100)))
    score(Stepper(policy, max_steps=100), None, range(40), [states := States(range(40), 10, attacked=False)])
    steps = np.array([states.scores(lambda x: x[:, 2], episode) for episode in range(40)])
    assert steps.shape == (40, 10) and np.histogram(steps, 4, (0, 100))[0] == pytest.approx([100] * 4, abs=25)


def test_a_run_reports_detection_at_a_held_out_threshold_and_stealth(tmp_path):
    diffusion = {"updates": 100, "width": 16, "blocks": 1}
    suite = {
        "victims": {"v": f"{toys.__file__}:spotter"},
        "defenses": ["none", {"mimic_diffusion": {"diffusion": diffusion}}],
        "detectors": [
            {"eps_ad": {"diffusion": diffusion, "states": 320, "false_alarm": 0.1}, "label": "EPS-AD"},
            {"layer_regression": {"updates": 300, "width": 64, "states": 320, "false_alarm": 0.1}, "label": "LR"},
        ],
        "threats": {"norm": "linf", "eps": "20/255"},
        "attacks": ["random"],
        "episodes": 8,
    }
    job, outcomes = toys.run_inline(suite, tmp_path)
    job.save(outcomes)
    results, table = job.folder.render(), pd.read_csv(tmp_path / "detections.csv")
    assert len(job.store.keys("collect")) == 1 and len(job.store.keys("fit")) == 3
    assert table["states"].tolist() == [320] * 4 and table["false_alarm"].between(0.01, 0.2).all()
    assert (table["detection_rate"] > 0.9).all() and (table["unperturbed_rate"] < 0.2).all()
    clean, attacked = ([x for row in o.episodes for x in row["detections"]["LR"]["scores"]] for o in outcomes[:2])
    assert table["auroc"][1] == pytest.approx(roc_auc_score([0] * 320 + [1] * 320, clean + attacked))
    assert results["mse"][1] == pytest.approx((20 / 255) ** 2) and 0 < results["ssim"][1] < 1
    frames = cv2.imdecode(np.frombuffer(base64.b64decode(outcomes[1].preview["frames"]), np.uint8), 0).astype(int)
    before, after, change = np.hsplit(frames, 3)
    assert set(before.flat) == {80, 220} and np.array_equal(after - before, np.where(change > 127, 20, -20))


def test_stealth_counts_only_the_steps_that_were_attacked(tmp_path):
    attack = {"st": {"when": "random", "rate": 0.2}}
    suite = {"victims": {"v": f"{toys.__file__}:spotter"}, "threats": {"norm": "l2", "eps": 1}, "attacks": [attack]}
    clean, attacked = toys.run_inline(suite | {"episodes": 2}, tmp_path)[1]
    assert "mse" not in clean.episodes[0]
    assert all(0 < row["mse"] <= 1 / 144 and row["attacked_fraction"] <= 0.2 for row in attacked.episodes)


def test_a_detector_that_serves_no_victim_is_refused(tmp_path):
    suite = {"victims": {"v": f"{toys.__file__}:balancer"}, "threats": {"norm": "l2", "eps": 1}, "detectors": "eps_ad"}
    with pytest.raises(InputError, match="detectors: eps_ad needs observations that are one image"):
        toys.run_inline(suite, tmp_path)
