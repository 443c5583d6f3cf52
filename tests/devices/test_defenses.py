"""Every registered defence and detector, and the certificates, on a GPU."""

import numpy as np
import pytest
import torch

import gpu
import toys
from feint.base.devices import computing_on, moved, to_device
from feint.base.registry import Registry
from feint.base.settings import Settings
from feint.defenses import DEFENSES
from feint.defenses.median import Median
from feint.detectors import DETECTORS
from gpu import column

pytestmark = gpu.required
SPOTTER, THREAT = f"{gpu.__file__}:spotter", {"norm": "linf", "eps": "20/255"}
DIFFUSION = {"updates": 2, "width": 8, "blocks": 1, "data": {"steps": 16}}
BRIEF = {"diffusion": DIFFUSION, "updates": 2, "width": 8, "data": {"steps": 16}, "states": 8, "held_out": 2}


def brief(registry: Registry[type[Settings]], name):
    return {name: {key: value for key, value in BRIEF.items() if key in registry[name].model_fields}}


@pytest.mark.parametrize("name", DEFENSES.names())
def test_every_defence_under_adaptive_attacks_repeats_itself(tmp_path, name):
    attacks, defenses = [{"pgd": gpu.SHORT}, {"pa_ad": toys.TINY["pa_ad"]}], [brief(DEFENSES, name)]
    first, again = (gpu.outcomes(tmp_path / run, "cuda", SPOTTER, THREAT, attacks, defenses=defenses) for run in "ab")
    assert column(first["pgd"], "max_norm") == pytest.approx([20 / 255] * 2)
    assert column(first["pgd"], "zero_gradient") == [0, 0]
    for attack, outcome in first.items():
        assert column(outcome, "trajectory") == column(again[attack], "trajectory")


@pytest.mark.parametrize("name", [name for name in DEFENSES.names() if "images" not in DEFENSES[name].needs])
def test_every_defence_of_vectors_on_a_normalised_policy(tmp_path, name):
    victim, threat = f"{gpu.__file__}:normalised", {"norm": "l2", "eps": 1}
    cpu, cuda = gpu.on_both(tmp_path, victim, threat, ["fgsm"], defenses=[name])
    assert column(cuda["none"], "trajectory") == column(cpu["none"], "trajectory")
    assert column(cuda["fgsm"], "max_norm") == pytest.approx([1, 1])


@pytest.mark.parametrize("size", [3, 5])
def test_the_median_filter_and_its_gradient_are_opencvs(size):
    policy, images, found = toys.spotter(), torch.randint(256, (3, 12, 12)).float(), []
    for device in ("cpu", "cuda"):
        with computing_on(device):
            seen = to_device(images).detach().requires_grad_()
            logits = Median(size=size).wrap(moved(policy), None)(seen).actions.logits
            found.append((logits.detach().cpu(), torch.autograd.grad(logits[:, 0].sum(), seen)[0].cpu()))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("name", DETECTORS.names())
def test_every_detector_scores_attacked_states(tmp_path, name):
    cuda = gpu.outcomes(tmp_path, "cuda", SPOTTER, THREAT, ["random"], detectors=[brief(DETECTORS, name)])
    for detections in column(cuda["random"], "detections"):
        (found,) = detections.values()
        assert len(found["scores"]) == 4 and np.isfinite(found["scores"]).all()
        assert found["scores"] != found["unperturbed"]


@pytest.mark.parametrize("kind", ["normalised", "spotter", "continuous"])
def test_certificates_are_the_cpus(tmp_path, kind):
    victim = gpu.normalised_card(tmp_path / "card") if kind == "normalised" else f"{gpu.__file__}:{kind}"
    threat = {"norm": "linf", "eps": "1/255", "certify": True}
    cpu, cuda = (found["random"].certificate for found in gpu.on_both(tmp_path, victim, threat, ["random"]))
    bound = "shift_bound" if kind == "continuous" else "certified_share"
    assert cuda[bound] == pytest.approx(cpu[bound], rel=1e-3) and cuda["returns"] == cpu["returns"]
