"""Each kind of attack that learns, as a release fitted it. Never rewrite them: migrate on loading."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import toys
from feint.attacks import NamedAttack
from feint.attacks.learned import attacker_of
from feint.learning.fitted import Fitted
from feint.rollout import score
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.threat import Threat
from feint.usercode.named import stated
from feint.victims import load_policy

FOLDER = Path(__file__).parent / "release-f90487f" / "fitted"
DELIVERED = load_file(FOLDER / "delivered.safetensors")
SEARCH_WHILE_THEY_ATTACK = {"beam"}
"""Their search has changed since, and with it their pushes. What `beam` learns is held to account by `student`."""


@pytest.mark.parametrize("name", DELIVERED)
def test_it_fits_its_threat_and_delivers_what_it_delivered(name, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    fitted = Fitted(FOLDER / name)
    manifest = fitted.manifest
    victim, digest = load_policy(str(FOLDER / name.partition("-")[0]), manifest.env)
    threat = Threat.parse(stated(manifest.threat))
    assert not manifest.misfit(victim.recipe, threat, normalized=False) and digest in manifest.policies
    arena = Arena([victim], victim.recipe, threat, "greedy", 12, units_of(victim))
    steps = toys.Tape()
    score(arena.stepper(), attacker_of(NamedAttack({manifest.name: {"load": name}}), fitted, arena), [0, 1], [steps])
    errors = [torch.zeros(1) if step.perturbation is None else step.perturbation.flatten() for step in steps]
    delivered, then = torch.cat(errors), DELIVERED[name]
    assert delivered.any()
    if manifest.name in SEARCH_WHILE_THEY_ATTACK:
        delivered, then = delivered.abs().max(), then.abs().max()
    torch.testing.assert_close(delivered, then, atol=1e-4, rtol=0)
