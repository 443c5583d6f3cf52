from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import feint
import toys
from feint.attacks import ATTACKS, NamedAttack
from feint.attacks.learned import LearnedAttack
from feint.base.errors import InputError
from feint.certificates import Bounds, Certifier, GreedyWorstCase
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.training import ALGORITHMS
from feint.victims import load_policy
from feint.victims.inspection import probes

STATE = torch.tensor([[0.6, 0.4]])


def bounds_of(policy, eps, norm="linf"):
    arena = toys.arena(policy, norm=norm, eps=eps)
    return Bounds(policy, arena.threat, arena.surface)


def linear(weight, bias, **kwargs):
    layer = nn.Linear(len(weight[0]), len(weight))
    layer.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return toys.policy(layer, actions=len(weight), **kwargs)


def test_a_linear_policy_is_certified_exactly_below_its_margin():
    """The lead is 0.2 ± 7ε, whatever the two rows share."""
    policy = linear([[8.0, -4.0], [5.0, 0.0]], [0.0, 0.0])
    leads = bounds_of(policy, 0.1).outputs(STATE).leads()[0]
    assert [leads[0, 1].item(), -leads[1, 0].item()] == pytest.approx([-0.5, 0.9], abs=1e-5)
    for eps, possible in ((1 / 35 - 1e-4, [True, False]), (1 / 35 + 1e-4, [True, True])):
        assert bounds_of(policy, eps).possible(STATE, policy(STATE).actions.logits)[0].tolist() == possible


def test_the_greedy_worst_case_is_no_lower_bound():
    """It plays the action that the policy likes least, 2, although the attacker could force 1."""
    policy = linear([[0.0], [1.0], [-1.0]], [0.1, 0.0, -0.1], state=[0.0])
    assert GreedyWorstCase(policy, bounds_of(policy, 0.5))(torch.zeros(1, 1)).actions.greedy().item() == 2
    assert GreedyWorstCase(policy, bounds_of(policy, 0.15))(torch.zeros(1, 1)).actions.greedy().item() == 1


@cache
def network(kind):
    torch.manual_seed(1)
    if kind == "pixels":
        return toys.spotter()
    layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.LeakyReLU(), nn.Linear(8, 2, bias=False))
    for layer in layers[:3:2]:
        nn.init.zeros_(layer.bias)
    return feint.TorchPolicy(layers, "CartPole-v1", std=[0.1, 0.5, 0.05, 0.5], clip=3)


@cache
def certified(kind, eps):
    return bounds_of(network(kind), eps)


INSTANT = [
    name for name in ATTACKS.names() if not issubclass(ATTACKS[name], LearnedAttack) and name not in ("auto", "critic")
]


@settings(max_examples=80)
@given(
    st.sampled_from(INSTANT),
    st.sampled_from(["vector", "pixels"]),
    st.sampled_from(["linf", "l2", "l1"]),
    st.integers(0, 2),
    st.integers(0, 999),
)
def test_no_attack_changes_a_certified_action(name, kind, norm, size, seed):
    policy, eps = network(kind), {"vector": (0.01, 0.05, 0.3), "pixels": (1 / 255, 2 / 255, 30 / 255)}[kind][size]
    for step in toys.transitions(policy, NamedAttack(name).attack, range(seed, seed + 4), 5, norm=norm, eps=eps):
        possible = certified(kind, eps).possible(step.clean, policy(step.clean).actions.logits)
        assert possible.gather(1, step.greedy[:, None]).all()
        ends, logits = certified(kind, eps).outputs(step.clean), policy(step.delivered).actions.logits
        assert (ends.low - 1e-5 <= logits).all() and (logits <= ends.high + 1e-5).all()


def test_that_property_is_not_empty():
    policy, seeds = network("vector"), range(8)
    play(Stepper(policy, max_steps=50), None, seeds, counted := Certifier(policy, certified("vector", 0.01)))
    attacked = toys.transitions(policy, NamedAttack("pgd").attack, seeds, 50, norm="linf", eps=0.01)
    assert 0.1 < counted.sums["certified_share"] / counted.sums["steps"] < 1
    assert any((step.greedy != step.greedy_clean).any() for step in attacked)


@pytest.mark.parametrize("name", ["pong-dqn", "hopper-wocar", "sb3/ppo/CartPole-v1", "sb3/ddpg/Pendulum-v1"])
def test_bounds_hold_for_real_policies(shared_victims, name):
    policy = load_policy(str(shared_victims / name))[0]
    bounds = bounds_of(policy, 1 / 255)
    for step in toys.transitions(policy, NamedAttack("pgd").attack, [0], 3, norm="linf", eps=1 / 255):
        ends, actions = bounds.outputs(step.clean), policy(step.delivered).actions
        found = actions.greedy() if step.action.is_floating_point() else actions.logits
        assert (ends.low <= found + 1e-5).all() and (found <= ends.high + 1e-5).all() and (ends.low < ends.high).any()


@pytest.mark.parametrize("layer", [nn.Softmax(1), nn.LogSoftmax(-1)])
def test_the_bounds_of_a_softmax_are_its_values_at_the_corners(layer):
    corners = layer(STATE + 0.1 * torch.tensor([[-1.0, 1.0], [1.0, -1.0]]))
    ends = bounds_of(toys.policy(layer, actions=2), 0.1).outputs(STATE)
    torch.testing.assert_close(torch.cat([ends.low, ends.high]), corners.sort(0).values)


def test_a_rainbow_has_bounds_that_hold_and_certify():
    policy = ALGORITHMS["rainbow"].parse({"algorithm": "rainbow", "env": "CartPole-v1", "steps": 0}).untrained().eval()
    wide, narrow = (bounds_of(policy.requires_grad_(False), eps) for eps in (0.05, 1e-6))
    for step in toys.transitions(policy, NamedAttack("pgd").attack, range(4), 3, norm="linf", eps=0.05):
        ends, found = wide.outputs(step.clean), policy(step.delivered).q_values
        assert (ends.low <= found).all() and (found <= ends.high).all()
        assert (narrow.possible(step.clean, policy(step.clean).q_values).sum(-1) == 1).all()


def test_an_operation_without_a_bound_is_named():
    policy = feint.TorchPolicy(nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2)), "CartPole-v1")
    with pytest.raises(InputError, match="uses gelu"):
        bounds_of(policy, 0.1).outputs(probes(policy.recipe, 2))


def test_a_suite_puts_the_certificate_beside_the_attack(tmp_path):
    """On a linear policy the bound is exact, so the greedy worst case is what FGSM achieves."""
    suite = {
        "victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))},
        "threats": {"norm": "linf", "eps": [0, 0.02, 1], "certify": True},
        "attacks": ["fgsm"],
        "defenses": ["none", "smoothing"],
    }
    job, outcomes = toys.run_inline(suite | {"episodes": 3, "max_steps": 60}, tmp_path / "run")
    job.save(outcomes)
    table = job.folder.render()
    none, some, every = table["certified_share"][1:4]
    assert none == 1 > some > every == 0 and np.array_equal(table["gwc_return"][1:4], table["mean_return"][1:4])
    assert "no certificate" in table["warning"].iloc[-1]
