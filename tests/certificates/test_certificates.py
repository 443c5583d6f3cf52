import itertools
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm as normal
from torch import nn

import feint
import puzzles
import toys
from feint.attacks import ATTACKS, NamedAttack
from feint.attacks.learned import LearnedAttack
from feint.base.errors import InputError
from feint.certificates import Bounds, Certifier, LeastPreferredPlay
from feint.certificates.returns import Smoothing, smoothed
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


def test_least_preferred_play_is_no_lower_bound():
    """It plays the action that the policy likes least, 2, although the attacker could force 1."""
    policy = linear([[0.0], [1.0], [-1.0]], [0.1, 0.0, -0.1], state=[0.0])
    assert LeastPreferredPlay(policy, bounds_of(policy, 0.5))(torch.zeros(1, 1)).actions.greedy().item() == 2
    assert LeastPreferredPlay(policy, bounds_of(policy, 0.15))(torch.zeros(1, 1)).actions.greedy().item() == 1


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


SHORT = {"square": {"queries": 12}, "cw": {"steps": 4}}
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
    attack = NamedAttack({name: SHORT.get(name)}).attack
    steps = toys.transitions(policy, attack, range(seed, seed + 4), 5, norm=norm, eps=eps)
    clean, delivered, greedy = map(torch.cat, zip(*((s.clean, s.delivered, s.greedy) for s in steps), strict=True))
    assert certified(kind, eps).possible(clean, policy(clean).actions.logits).gather(1, greedy[:, None]).all()
    ends, logits = certified(kind, eps).outputs(clean), policy(delivered).actions.logits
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
    """On a linear policy the bound is exact, so least-preferred play is what FGSM achieves."""
    suite = {
        "victims": {"v": str(toys.write_balancer_card(tmp_path / "card"))},
        "threats": {"norm": "linf", "eps": [0, 0.02, 1], "certify": True},
        "attacks": ["fgsm"],
        "defenses": ["none", "smoothing"],
        "return_bounds": {"search_steps": 10},
    }
    job, outcomes = toys.run_inline(suite | {"episodes": 3, "max_steps": 60}, tmp_path / "run")
    job.save(outcomes)
    table = job.folder.render()
    none, some, every = table["certified_share"][1:4]
    assert none == 1 > some > every == 0 and np.array_equal(table["gwc_return"][1:4], table["mean_return"][1:4])
    assert "no certificate" in table["warning"].iloc[-1]


class Dueling(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(2, 12), activation(), nn.Linear(12, 12), activation(), nn.Linear(12, 4))
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, observation):
        value, advantages = self.trunk(observation).split([1, 3], 1)
        return value + advantages - advantages.mean(1, True)


@settings(max_examples=12)
@given(st.sampled_from([nn.ReLU, nn.Tanh, nn.Sigmoid, nn.ELU, nn.LeakyReLU, nn.Hardtanh]), st.integers(0, 999))
def test_crown_with_splitting_agrees_with_a_fine_grid(activation, seed):
    torch.manual_seed(seed)
    policy = toys.policy(Dueling(activation), actions=3).requires_grad_(False)
    bounds, states = bounds_of(policy, 0.3), torch.randn(30, 2)
    grid = torch.cartesian_prod(*[torch.linspace(-0.3, 0.3, 61)] * 2)
    logits = policy((states[:, None] + grid).flatten(0, 1)).actions.logits.unflatten(0, (30, -1))
    seen = nn.functional.one_hot(logits.argmax(-1), 3).any(1).bool()
    possible, reached = bounds.verdict(states, policy(states).actions.logits)
    ends = bounds.outputs(states)
    assert (ends.low <= logits.amin(1) + 1e-4).all() and (logits.amax(1) <= ends.high + 1e-4).all()
    assert (possible >= seen).all() and (possible >= reached).all()
    assert max((possible != seen).sum(), (reached != seen).sum()) <= 2


def bounded_run(folder, victim, eps, attacks, **keys):
    threat = {"norm": "linf", "eps": eps, "certify": True}
    job, outcomes = toys.run_inline({"victims": {"v": victim}, "threats": threat, "attacks": attacks, **keys}, folder)
    job.save(outcomes)
    return job.folder.render()[1:], (job.folder.path / "report.html").read_text()


def test_the_bound_on_the_return_is_the_lowest_of_all_forcible_sequences(tmp_path):
    """Below 0.1 nothing can be forced, below 0.2 only action 1, and then all three."""

    def lowest(actions, seed):
        def played(sequence):
            (env := puzzles.Lock(rare=True)).reset(seed=seed)
            steps = [env.step(action) for action in sequence]
            return sum(step[1] for step in steps[: 1 + [step[2] for step in steps].index(True)])

        return min(map(played, itertools.product(range(actions), repeat=6)))

    victim = f"{puzzles.__file__}:rare_typist"
    table, page = bounded_run(tmp_path, victim, [0.05, 0.15, 0.3], ["random", "pgd", "fgsmlw"], episodes=5, max_steps=6)
    expected = [np.mean([lowest(actions, seed) for seed in range(5)]) for actions in (1, 2, 3)]
    assert list(table.groupby("eps")["return_bound"].first()) == pytest.approx(expected)
    assert (table["mean_return"] >= table["return_bound"]).all() and "the exact worst case" in page


@pytest.mark.parametrize(("least_reward", "bounded"), [(None, False), (0, True), (2, False)])
def test_a_search_that_is_cut_short_bounds_only_with_a_true_least_reward(tmp_path, least_reward, bounded):
    card = str(toys.write_balancer_card(tmp_path / "card"))
    limits = {"least_reward": least_reward, "search_steps": 40}
    table, _ = bounded_run(tmp_path / "run", card, 0.2, "pgd", episodes=2, max_steps=30, return_bounds=limits)
    assert (0 < table["return_bound"][1] < table["mean_return"][1]) == bounded
    assert ("below `least_reward`" in table["warning"][1]) == (least_reward == 2)


def test_smoothing_is_tight_for_a_threshold():
    """One step pays 1 if the noisy reading is below 1. Under the worst shift that has the chance Φ(1 − 0.5)."""
    returns = (np.random.default_rng(0).normal(size=100_000) < 1).astype(float)
    bound = smoothed(returns, 0, Smoothing(sigma=1, budget=0.5))
    assert normal.cdf(0.5) - 0.015 < bound < normal.cdf(0.5)


def threshold():
    return toys.policy(lambda s: torch.stack([0.7 - s[:, 0], 0 * s[:, 0]], -1), length=1)


def test_a_suite_gives_the_bound_of_smoothing(tmp_path):
    limits = {"least_reward": 0, "smoothing": {"sigma": 0.1, "budget": 0.05, "episodes": 2000}}
    table, page = bounded_run(tmp_path, f"{__file__}:threshold", 0.01, "random", batch=500, return_bounds=limits)
    assert normal.cdf(0.5) - 0.08 < table["smoothing_bound"][1] < normal.cdf(0.5) and "Policy smoothing" in page
