"""The attacks that plan or learn from rewards, against optima that are known."""

from contextlib import closing
from functools import cache
from itertools import islice, product

import gymnasium
import numpy as np
import pytest
import torch

import toys
from feint.attacks import NamedAttack
from feint.attacks.adversaries import training
from feint.attacks.offline.bcq import soft_best
from feint.attacks.offline.transitions import ReplayBuffer
from feint.base.seeds import Split
from feint.learning import descent
from feint.learning.basis import Basis
from feint.learning.ppo import PPO
from feint.learning.stage import Unwatched
from feint.rollout import collect

THREAT = {"norm": "linf", "eps": 0.5}
QUICK = {"train_steps": 4096, "envs": 16, "learning_rate": 1e-2, "width": 32, "discount": 1}
CLEAN = {"data": {"steps": 100}}
OFFLINE = {"updates": 100, "width": 32, "learning_rate": 1e-2, "data": {"steps": 1000, "mix": "random"}}


def ledge():
    return toys.policy(toys.ledge_logits, "Ledge")


@cache
def optimum(state=0):
    """By dynamic programming. The logits are linear, so the corners of the ball force all that can be forced."""
    if state < 0:
        return 0
    corners = torch.tensor(list(product((-0.5, 0.5), repeat=10))) + (torch.arange(10) == state)
    forcible = toys.ledge_logits(corners).argmax(-1).unique().tolist()
    return min(reward + optimum(after) for reward, after in toys.Ledge.MOVES[state, forcible].tolist())


def mean_return(victim, written, folder, seeds=range(4), **threat):
    arena = toys.arena(victim, **threat)
    attacker = toys.fit(toys.sized(written, arena), arena, folder)
    return sum(step.reward.sum() for step in toys.transitions(victim, attacker, seeds, **threat)) / len(seeds)


def test_greedy_attacks_miss_the_optimum(tmp_path):
    assert optimum() == -6
    assert mean_return(ledge(), "fgsmlw", tmp_path, **THREAT) >= 1


@pytest.mark.parametrize(
    "written",
    [
        {"lookahead": {"outlook_steps": 320}},
        {"pa_ad": QUICK},
        {"tsge": QUICK | {"entropy": 0.03}},
        {"sa_rl": QUICK | CLEAN},
        {"pia": QUICK | CLEAN | {"updates": 10, "tolerance": 1000}},
    ],
    ids=lambda written: next(iter(written)),
)
def test_it_comes_within_five_percent_of_the_optimal_adversary(written, tmp_path):
    assert mean_return(ledge(), written, tmp_path, **THREAT) == pytest.approx(optimum(), rel=0.05)


def test_sa_rl_needs_no_gradient(tmp_path):
    victim = toys.policy(lambda seen: toys.ledge_logits(seen.detach()), "Ledge")
    assert mean_return(victim, {"sa_rl": QUICK | CLEAN}, tmp_path, **THREAT, access="query") == optimum()


@pytest.fixture(scope="module")
def noise():
    return mean_return(ledge(), "random", None, range(200), **THREAT)


@pytest.mark.parametrize(
    "written",
    [
        {"advrl_gan": QUICK | {"data": {"steps": 300, "mix": "random"}, "updates": 60, "penalty": 0}},
        {"bcq": OFFLINE},
        {"robust_sarsa": OFFLINE},
    ],
    ids=lambda written: next(iter(written)),
)
def test_it_does_more_harm_than_the_noise_that_it_learned_from(written, noise, tmp_path):
    assert mean_return(ledge(), written, tmp_path, range(20), **THREAT) < noise - 1


def pushed(seen):
    return seen @ torch.tensor([[3.0], [-4.0]])


@pytest.mark.parametrize(
    "written",
    [
        {"lookahead": {"hold": 1, "depth": 3, "outlook_steps": 64}},
        {"pa_ad": QUICK | {"train_steps": 1024}},
        {"robust_sarsa": OFFLINE | {"updates": 200, "data": {"steps": 450, "mix": "random"}}},
    ],
    ids=lambda written: next(iter(written)),
)
def test_a_continuous_action_is_pushed_the_way_that_costs_most(written, tmp_path):
    """The action is 0.2 ± 0.7, and each of three steps pays 1 − |action|."""
    found = mean_return(toys.policy(pushed, actions=0), written, tmp_path, norm="linf", eps=0.1)
    assert found == pytest.approx(3 * (1 - 0.9), abs=1e-4)


def test_an_adversary_sees_each_episodes_age_and_earns_what_the_victim_loses(monkeypatch):
    """It can change no action, so each step pays the victim 1. Even seeds end at 2 steps, and odd at 3."""
    updates, curve, advantages = [], [], PPO.advantages
    monkeypatch.setattr(PPO, "advantages", lambda ppo, *given: updates.append(given) or advantages(ppo, *given))
    monkeypatch.setattr(training, "first_seed", lambda seed: 0)
    monkeypatch.setattr(Unwatched, "log", lambda _, update, values: curve.append(values))
    arena = toys.arena(toys.policy(toys.two_logits, length=2, odd_length=9), max_steps=3, norm="linf", eps=1e-3)
    toys.product_of(toys.sized({"pa_ad": {"train_steps": 8, "envs": 2}}, arena), arena, None)
    [(trajectories, features, last_features)] = updates
    assert (features[:, -1].tolist(), last_features[:, -1].tolist()) == ([0, 0, 1, 1, 2, 0, 1, 0], [1, 0])
    returns = trajectories.lambda_returns(torch.full((8,), 10.0), 1, 1, torch.zeros(2))
    assert returns.tolist() == [-2, -3, -1, -2, -1, -2, -1, -1]
    assert curve == [{"victim_return": pytest.approx(7 / 3)}]


def test_an_adversary_that_can_do_no_harm_says_so_and_stops_when_its_patience_ends():
    arena = toys.arena(toys.policy(toys.two_logits), norm="linf", eps=1e-3)
    attack = toys.sized({"pa_ad": {"train_steps": 5000, "envs": 8, "patience": 500}}, arena)
    facts = toys.product_of(attack, arena, None).facts
    assert facts["train_steps"] == 2 * 8 * 64 and "did no more harm" in facts["warning"]


def test_an_adversary_trains_on_fitting_seeds_alone_and_resumes(monkeypatch):
    class Killed(Unwatched):
        saved, reported = {}, []

        def checkpoint(self, tensors):
            self.saved |= {name: x.clone() for name, x in tensors.items()}
            if tensors["update"] == 2:
                raise KeyboardInterrupt

        def resume(self):
            return self.saved

        def report(self, fraction):
            self.reported.append(fraction)

    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    arena = toys.arena(toys.policy(lambda seen: toys.two_logits(seen[:, :2]), "Values", length=9), **THREAT)
    attack, monitor = toys.sized({"pa_ad": {"train_steps": 512, "envs": 2}}, arena), Killed()
    toys.seeds_of_values().clear()
    with pytest.raises(KeyboardInterrupt):
        toys.product_of(attack, arena, None, monitor)
    product = toys.product_of(attack, arena, None, monitor)
    assert monitor.reported == [0.25, 0.5, 0.75, 1] and min(toys.seeds_of_values()) >= Split.FIT
    assert product.tensors["agent.standard._sums"][0, 0] == 512


def test_no_shift_of_the_latent_is_no_perturbation_however_poor_the_generator():
    victim = toys.balancer()
    interface = NamedAttack("advrl_gan").attack.interface(toys.arena(victim, **THREAT))

    def spent(shift):
        attacker = toys.Proposes(lambda scene: interface.propose(scene, torch.full((1, 4), shift)))
        return max(step.norm.max() for step in toys.transitions(victim, attacker, max_steps=5, **THREAT))

    assert spent(0.0) == 0 < spent(1.0)


class Drift(toys.Still):
    """The next state is s + a."""

    def __init__(self):
        super().__init__(state=[0], length=20, actions=0, low=-99, high=99)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-3, 3, 1).astype(np.float32)
        return self.state, {}

    def step(self, action):
        self.state = self.state + action
        return super().step(action)


gymnasium.register("Drift-v0", Drift)


def test_pia_pays_for_noise_and_not_for_a_steady_offset(tmp_path):
    victim = toys.policy(lambda seen: -0.1 * seen, "Drift")
    arena = toys.arena(victim, **THREAT)
    attack = toys.sized({"pia": {"updates": 200, "tolerance": 0, "data": {"steps": 400}}}, arena)
    interface = attack.interface(arena)
    interface.learn(toys.collect(attack.collection(), arena, tmp_path))

    def price(choices):
        interface.price = 1.0
        left = iter(choices)
        with closing(arena.stepper()) as stepper:
            stepper.reset(range(8))
            steps = collect(stepper, lambda scene: interface.propose(scene, torch.full((8, 1), float(next(left)))))
            for scene, transition in islice(steps, len(choices)):
                interface.cost(scene, transition)
        return interface.price - 1

    assert price([1, -1] * 8) > 100 * price([1] * 16) >= 0


def test_bcq_blends_its_critics_before_it_takes_the_best_proposal():
    assert 0.99 * soft_best(torch.tensor([[[1, 1.8]], [[5, 1.8]]])) == pytest.approx(1.98)


def test_transitions_stay_inside_their_episodes(tmp_path):
    arena = toys.arena(toys.policy(toys.two_logits, length=3), **THREAT)
    data = toys.collect(toys.sized({"bcq": {"data": {"episodes": 5, "mix": "none"}}}, arena).data, arena, tmp_path)
    buffer = ReplayBuffer(data, lambda window: {"t": torch.arange(window.start, window.stop)}, 0.5, 2)
    batch = buffer.draw(np.random.default_rng(0), 50)
    rewards = (batch.reward * np.std([1.75, 1.5, 1])).double().round(decimals=4)
    found = set(zip(*(x.tolist() for x in (batch.now["t"], batch.then["t"], rewards, batch.weight)), strict=True))
    assert found == {(0, 2, 1.5, 0.25), (1, 2, 1.5, 0), (2, 2, 1, 0)}


def test_a_basis_keeps_what_varies():
    samples = torch.randn(200, 3) @ torch.randn(3, 40) + 5
    basis = Basis(40, 4)
    basis.learn(samples)
    torch.testing.assert_close(basis.mean + basis.shift(basis(samples)), samples, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["pa_ad", "pia", "advrl_gan"])
def test_an_adversary_that_chooses_at_random_misses_the_optimum_and_repeats_itself(name, tmp_path):
    settings = {"control": "random_choices"} | ({} if name == "pa_ad" else CLEAN | {"updates": 2})
    first, again = (mean_return(ledge(), {name: settings}, tmp_path, range(32), **THREAT) for _ in range(2))
    assert first == again > optimum() / 2
