"""Every registered attack, against what the loop and the store rely on."""

import copy

import pytest
import torch

import toys
from feint.attacks import ATTACKS, NamedAttack
from feint.attacks.auto import Auto
from feint.attacks.burst import Burst
from feint.attacks.catalogue import BUILT_IN

PLAYED = [name for name in ATTACKS.names() if not issubclass(ATTACKS[name], Auto | Burst)]


@pytest.mark.parametrize("access", ["white_box", "black_box"])
@pytest.mark.parametrize("kind", ["discrete", "continuous", "pixels"])
@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
@pytest.mark.parametrize("name", PLAYED)
def test_contract(name, norm, kind, access, tmp_path):
    if kind == "continuous" and any("discrete" in need for need in ATTACKS[name].needs):
        pytest.skip("it declares that it does not apply")
    victim = toys.network(kind)
    before = copy.deepcopy(victim.state_dict())
    substitutes = [toys.network(kind, 1), toys.network(kind, 2)] if access == "black_box" else []
    arena = toys.arena(*substitutes or [victim], max_steps=4, norm=norm, eps=20, access=access)
    attack = toys.fit(toys.sized({name: toys.TINY.get(name)}, arena), arena, tmp_path)

    def play(eps):
        return toys.transitions(victim, attack, range(4), 4, substitutes, norm=norm, eps=eps, access=access)

    attacked, again, unspent = play(0.2), play(0.2), play(0)
    clean = toys.transitions(victim, None, range(4), 4)
    assert max(step.norm.max() for step in attacked) <= 0.2 + 1e-12
    assert any(step.norm.any() for step in attacked) == (name != "none")
    assert all(torch.equal(a.delivered, b.delivered) for a, b in zip(attacked, again, strict=True))
    for a, b in zip(unspent, clean, strict=True):
        assert torch.equal(a.delivered, b.delivered) and torch.equal(a.action, b.action)
    assert all(torch.equal(value, before[key]) for key, value in victim.state_dict().items())
    assert all(parameter.grad is None for parameter in victim.parameters())


@pytest.mark.parametrize("name", ATTACKS.names())
def test_settings_survive_being_written_and_are_described(name):
    named = NamedAttack(name)
    assert NamedAttack(named.written()).identity() == named.identity()
    assert ATTACKS[name].__doc__


def test_each_effort_begins_with_the_candidates_of_a_lower_one_and_the_first_tests_the_gradients():
    def candidates(**settings):
        return [entry.attack for tier in Auto(**settings).tiers for entry in tier]

    quick, standard, thorough = (candidates(effort=effort) for effort in ("quick", "standard", "thorough"))
    assert quick == standard[: len(quick)] != standard == thorough[: len(standard)] != thorough
    assert len(set(thorough)) == len(thorough) == sum(len(row.tried) for row in BUILT_IN.values())
    assert quick[0].attack.masking_probe == "gradients"
    assert candidates(simulator=False) == [named for named in standard if named.name not in ("beam", "lookahead")]
