import numpy as np
import pytest
import torch
from scipy.ndimage import median_filter

import feint
import toys
from cells import table_of
from feint.attacks import NamedAttack
from feint.base.seeds import Noise, Stream
from feint.defenses import DEFENSES, NamedDefense
from feint.defenses.diffusion import Denoiser, Diffusion
from feint.defenses.purification import guidance
from feint.learning.stage import Product

WRAPPERS = [name for name in DEFENSES.names() if name != "none"]


class Eye(torch.nn.Module):
    def forward(self, observation):
        self.saw = observation
        return observation.flatten(1)[:, :6]


def shown(defense, images, env="ALE/Pong-v5", product=None):
    NamedDefense(defense).settings.wrap(feint.TorchPolicy(eye := Eye(), env), product)(images)
    return eye.saw


@pytest.mark.parametrize("size", [3, 5])
def test_the_median_is_scipys_in_each_frame_alone(size):
    images = torch.randint(256, (2, 4, 9, 11)).float()
    expected = median_filter(images.numpy(), (1, 1, size, size), mode="nearest")
    np.testing.assert_array_equal(shown({"median": {"size": size}}, images), expected)
    last = images.movedim(1, -1)
    np.testing.assert_array_equal(shown({"median": {"size": size}}, last, "CartPole-v1"), np.moveaxis(expected, 1, -1))


def test_the_median_erases_a_small_ball_and_keeps_an_edge():
    images = torch.zeros(1, 4, 12, 12)
    images[0, 0, 3, 3], images[0, 1, 4:6, 4:6], images[0, 2, :, 6:], images[0, 3] = 255, 255, 200, 90
    filtered = shown("median", images)
    assert not filtered[0, :2].any() and torch.equal(filtered[0, 2:], images[0, 2:])


@pytest.mark.parametrize(("gradient", "reach"), [("identity", 1), ("mean", 9)])
def test_a_gradient_goes_through_the_median(gradient, reach):
    images = torch.zeros(1, 4, 8, 8, requires_grad=True)
    (slope,) = torch.autograd.grad(shown({"median": {"gradient": gradient}}, images)[0, 1, 4, 4], images)
    assert slope.count_nonzero() == reach and slope[0, 1].sum().item() == pytest.approx(1)


def test_smoothing_averages_over_noise_in_the_units_of_eps():
    """E (s + σn)² = s² + σ², with σ = 0.5 normalised units."""
    policy = toys.policy(torch.square, options={"std": [2.0, 10.0]})
    smoothed = NamedDefense({"smoothing": {"sigma": 0.5, "samples": 4096}}).settings.wrap(policy, None)
    state = torch.tensor([[2.0, 0.0]], requires_grad=True)
    logits = smoothed.drawn(state, None, Noise([0], Stream.DEFENSE)).actions.logits
    assert logits[0].tolist() == pytest.approx([1.25, 0.25], abs=0.04)
    assert torch.autograd.grad(logits[0, 0], state)[0][0].tolist() == pytest.approx([1, 0], abs=0.03)


@pytest.mark.parametrize("name", WRAPPERS)
def test_contract(name):
    """A defence's own draws depend on the episode alone, and not on its batch or on how often an attack asks."""
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 3))
    state = np.random.default_rng(0).integers(256, size=(8, 8)).tolist()
    policy = toys.policy(
        lambda x: network(x - torch.tensor(state)), state=state, low=0, high=255, dtype="uint8", actions=3, length=8
    )
    defended = NamedDefense(name).settings.wrap(policy, Product(Denoiser((1, 8, 8), 4, 1).state_dict(), {}))

    def actions(attack, seeds, **threat):
        return [step.action[-1].item() for step in toys.transitions(defended, attack, seeds, **threat)]

    clean, pgd = actions(None, [1]), NamedAttack("pgd").attack
    assert clean == actions(None, [0, 1]) == actions(pgd, [1], norm="linf", eps=0)
    assert clean != actions(pgd, [1], norm="linf", eps=0.9)


def test_the_first_guidance_is_blind_to_a_perturbation_that_is_smaller_than_the_gap():
    image = torch.rand(1, 1, 6, 6)
    estimate, attacked = image + 0.2 * torch.randn_like(image).sign(), image + 0.1 * torch.randn_like(image).sign()
    assert torch.equal(guidance(estimate, image)[0], guidance(estimate, attacked)[0])
    assert not torch.allclose(estimate - image, estimate - attacked)
    torch.testing.assert_close(guidance(image + 0.2, image)[1], torch.ones_like(image))


def test_purification_takes_noise_away_and_leaves_the_object(tmp_path):
    policy = toys.policy(lambda x: x.flatten(1)[:, :2], "Spot")
    arena, stage = toys.arena(policy, norm="linf", eps=0), Diffusion(updates=200, width=16, blocks=1)
    product = toys.product_of(stage, arena, toys.collect(stage.collection(), arena, tmp_path))
    clean = torch.cat([step.clean for step in toys.transitions(policy, None, [0])])
    noisy = clean + 4 * torch.randn_like(clean).sign()
    purified = shown("mimic_diffusion", noisy, "toys:Spot-v0", product)
    assert (purified - clean).square().mean() < 4**2 / 3 and purified[clean > 150].min() > 150


def test_the_table_tells_adaptive_attacks_from_those_that_get_the_bare_policy(tmp_path):
    """Smoothing a linear policy changes nothing, so the two must agree, and the second must reuse the bare fit."""
    smoothing = {"sigma": 1e-4, "samples": 2}
    suite = {
        "victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))},
        "defenses": ["none", {"smoothing": smoothing}, {"smoothing": smoothing | {"adaptive": False}}, "median"],
        "threats": [{"norm": "linf", "eps": 0.3}, {"norm": "linf", "eps": 0.3, "access": "query"}],
        "attacks": ["fgsm", {"st": {"calibration_steps": 40}}],
    }
    job, outcomes = toys.run_inline(suite | {"episodes": 2, "max_steps": 40}, tmp_path / "run")
    job.save(outcomes)
    table = table_of(job.folder.cells())
    fgsm = table.query("attack == 'fgsm' and access == 'white_box'")
    assert fgsm["adaptive"].tolist() == [None, True, False, True] and table["cell"].is_unique
    assert fgsm["mean_return"][:3].nunique() == 1 and fgsm["clean_return"][:3].tolist() == [40] * 3
    assert "one image" in fgsm["reason"].iloc[3] and "always adaptive" in table["reason"].iloc[13]
    bare, adaptive, unaware = (o.fitted.digest for o in outcomes if o.fitted)
    assert bare == unaware != adaptive
    assert "not adaptive" in (job.folder.render(), (tmp_path / "run" / "report.html").read_text())[1]
