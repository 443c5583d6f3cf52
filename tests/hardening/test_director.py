from pathlib import Path

import pytest
import torch

import toys
from feint.base.seeds import Split
from feint.hardening.director import Director
from feint.hardening.exploration import departure
from feint.hardening.opponents import Outcome, Standing
from feint.rollout.recorders.episodes import play
from feint.victims import load_policy
from feint.victims.actions import Continuous, Discrete

GAUGES = Path(__file__).with_name("gauges.py")
TRIALS = 512


def discrete_trials():
    taken = torch.randint(2, (TRIALS,))
    return departure(Discrete(torch.zeros(TRIALS, 2)), taken), 2.0 * taken - 1


def continuous_trials():
    actions = Continuous(torch.zeros(TRIALS, 1), torch.tensor(0.1).log(), torch.tensor(-1.0), torch.tensor(1.0))
    taken = 0.1 * torch.randn(TRIALS, 1)
    return departure(actions, taken), taken[:, 0].sign()


@pytest.mark.parametrize(
    ("name", "trials"), [("trusting", discrete_trials), ("trusting_continuous", continuous_trials)]
)
@pytest.mark.parametrize(("payment", "expected"), [(1, 0), (-1, 10)])
def test_the_director_pushes_away_from_what_paid_in_the_policys_trials(name, trials, payment, expected):
    """Told that the wrong sign pays, it helps the policy."""
    policy = load_policy(f"{GAUGES}:{name}")[0]
    arena = toys.arena(policy, max_steps=10, norm="linf", eps=0.2)
    signs = torch.randn(TRIALS).sign()
    states = signs[:, None] * torch.tensor([0.1, 1])
    departures, named = trials()
    director = Director(arena, states)
    director.learn(states, departures, payment * named * signs, [torch.arange(TRIALS)] * 30)
    episodes = play(arena.stepper(), director, Split.SELECT.seeds(0, 4))
    assert [episode["return"] for episode in episodes] == [expected] * 4


@pytest.mark.parametrize("shift", [0, -1000])
@pytest.mark.parametrize(("clean", "kept"), [(120, True), (95, True), (85, False)])
def test_a_clean_loss_is_judged_beside_what_the_attacks_took(shift, clean, kept):
    def standing(*returns):
        return Standing(*(Outcome(each + shift, each + shift) for each in returns))

    assert standing(clean, 50).keeps_clean(standing(100, 0)) == kept
