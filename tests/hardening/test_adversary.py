from pathlib import Path

import pytest
import torch

import toys
from feint.base.seeds import Split
from feint.hardening.adversary import OnlineAdversary
from feint.hardening.exploration import action_noise
from feint.rollout.recorders.episodes import play
from feint.victims import load_policy
from feint.victims.actions import Continuous, Discrete

GAUGES = Path(__file__).with_name("gauges.py")
TRIALS = 512


def discrete_trials():
    taken = torch.randint(2, (TRIALS,))
    return action_noise(Discrete(torch.zeros(TRIALS, 2)), taken), 2.0 * taken - 1


def continuous_trials():
    actions = Continuous(torch.zeros(TRIALS, 1), torch.tensor(0.1).log(), torch.tensor(-1.0), torch.tensor(1.0))
    taken = 0.1 * torch.randn(TRIALS, 1)
    return action_noise(actions, taken), taken[:, 0].sign()


@pytest.mark.parametrize(
    ("name", "trials"), [("trusting", discrete_trials), ("trusting_continuous", continuous_trials)]
)
@pytest.mark.parametrize(("payment", "expected"), [(1, 0), (-1, 10)])
def test_the_adversary_pushes_away_from_what_paid_in_the_policys_trials(name, trials, payment, expected):
    """Told that the wrong sign pays, it helps the policy."""
    policy = load_policy(f"{GAUGES}:{name}")[0]
    arena = toys.arena(policy, max_steps=10, norm="linf", eps=0.2)
    signs = torch.randn(TRIALS).sign()
    states = signs[:, None] * torch.tensor([0.1, 1])
    noise, named = trials()
    adversary = OnlineAdversary(arena, states)
    adversary.learn(states, noise, payment * named * signs, [torch.arange(TRIALS)] * 30)
    episodes = play(arena.stepper(), adversary, Split.SELECT.seeds(0, 4))
    assert [episode["return"] for episode in episodes] == [expected] * 4
