"""No point of the ball contradicts a certificate, however the policy computes, and a run fails where one does."""

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import feint
import toys
from feint.attacks import NamedAttack
from feint.base.errors import InputError, StepError
from feint.certificates import Bounds, splitting
from feint.suite.drivers import cell as cell_driver
from feint.suite.drivers.certificate import hold_to


def bounds_of(policy, eps):
    arena = toys.arena(policy, norm="linf", eps=eps)
    return Bounds(policy, arena.threat, arena.surface)


class NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, features):
        return features.clone()

    @staticmethod
    def backward(context, gradient):
        return 0 * gradient


def without_grad(features):
    with torch.no_grad():
        return 1 * features


def through_numpy(features):
    return torch.from_numpy(features.numpy())


class Actor(nn.Module):
    def __init__(self, between=lambda features: features, dtypes=(torch.float32,) * 2, activation=torch.tanh):
        super().__init__()
        self.between, self.activation = between, activation
        self.encoder, self.head = nn.Linear(2, 16).to(dtypes[0]), nn.Linear(16, 3).to(dtypes[1])
        # A large common part of the scores, as Q-values have, makes half precision coarse beside their differences.
        self.head.bias.data = 4 + 0.1 * self.head.bias.data

    def forward(self, seen):
        features = self.between(self.activation(self.encoder(seen.to(self.encoder.weight.dtype))))
        return self.head(features.to(self.head.weight.dtype)).float()


class Autocast(Actor):
    def forward(self, seen):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(seen)


def victim(seed, kind=Actor, **keys):
    torch.manual_seed(seed)
    return toys.policy(kind(**keys), actions=3).requires_grad_(False)


def test_what_only_stops_a_gradient_changes_no_bound():
    states = torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    stopped = victim(0, between=lambda x: NoGradient.apply(without_grad(x.detach().data)))
    plain, found = (bounds_of(policy, 0.2).outputs(states) for policy in (victim(0), stopped))
    torch.testing.assert_close((found.low, found.high), (plain.low, plain.high))


HALF, BRAIN, FULL = torch.float16, torch.bfloat16, torch.float32
VICTIMS = {
    "fp16": {"dtypes": (HALF, HALF)},
    "bf16": {"dtypes": (BRAIN, BRAIN), "activation": torch.relu},
    "mixed": {"dtypes": (BRAIN, FULL)},
    "autocast": {"kind": Autocast},
    "fp16 by intervals": {"dtypes": (HALF, HALF), "activation": nn.Softmax(1)},
    "straight through": {"between": lambda x: x + ((200 * x).round() / 200 - x).detach()},
}


@pytest.mark.parametrize(("seed", "name"), list(enumerate(VICTIMS)))
def test_no_point_of_the_ball_and_no_attack_changes_a_certified_action(seed, name, monkeypatch):
    monkeypatch.setattr(splitting, "_MOST_BOXES", 16)
    policy, eps = victim(seed, **VICTIMS[name]), 0.004
    bounds = bounds_of(policy, eps)
    pool = torch.randn(4000, 2)
    best, second, _ = policy(pool).actions.logits.sort(descending=True).values.T
    states = torch.cat([pool[(best - second).argsort()[:600:10]], pool[:20]])
    points = states[:, None] + 0.999 * eps * (3 * torch.rand(200, 2) - 1.5).clamp(-1, 1)
    logits = policy(points.flatten(0, 1)).actions.logits.unflatten(0, (len(states), -1))
    possible, ends = bounds.possible(states, policy(states).actions.logits), bounds.outputs(states)
    assert possible.gather(1, logits.argmax(-1)).all() and (possible.sum(1) == 1).any()
    assert (ends.low <= logits.amin(1) + 1e-5).all() and (logits.amax(1) <= ends.high + 1e-5).all()
    closest = toys.policy(policy.module, actions=3, state=states[possible.sum(1) == 1][0].tolist())
    for attack in ("pgd", "square"):
        steps = toys.transitions(closest, NamedAttack(attack).attack, range(4), 2, norm="linf", eps=eps)
        assert all(torch.equal(step.greedy, step.greedy_clean) for step in steps)


@pytest.mark.parametrize(("between", "cause"), [(torch.Tensor.bool, "a cast to"), (through_numpy, "no fixed seq")])
def test_what_cannot_be_bounded_gets_no_certificate(between, cause):
    with pytest.raises(InputError, match=cause):
        bounds_of(victim(0, between=between), 0.1)


def test_a_bound_that_overflows_rules_nothing_out():
    policy, huge = victim(0, dtypes=(HALF, HALF)), torch.full((1, 2), 65_000.0)
    assert bounds_of(policy, 1000).possible(huge, policy(huge).actions.logits).all()


def test_an_infinite_reading_that_the_policy_clips_is_certified():
    policy, far = toys.policy(nn.Hardtanh(0, 3.5), actions=2), torch.tensor([[torch.inf, 1], [torch.inf, 3.45]])
    assert bounds_of(policy, 0.1).possible(far, policy(far).actions.logits).tolist() == [[True, False], [True, True]]


def test_each_episode_is_held_to_the_bound_of_its_own_seed():
    found = {"floors": [[5.0, True], [None, False], [1.0, True]], "smoothing": {"bound": 99}}
    episodes = [{"seed": seed, "return": earned} for seed, earned in ((3, 5 - 1e-12), (4, -9), (5, 1), (6, -9))]
    hold_to(found, range(3, 6), episodes)
    with pytest.raises(StepError, match="on seed 3 an attack left a return of 4, below the bound of 5"):
        hold_to(found, range(3, 6), episodes, [{"seed": 3, "return": 4}, {"seed": 5, "return": 50}])
    with pytest.raises(StepError, match="every step was certified"):
        hold_to({"certified_share": 1}, range(1), [{"seed": 0, "return": 0, "flip_rate": 0.1}])


class Fine(gymnasium.Env):
    """Action 1 is free until the fifth step, and then costs far more than `least_reward` will say."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), -9.0 if action and self.time == 5 else 1.0, self.time == 5, False, {}


def fined():
    return feint.TorchPolicy(toys.Function(lambda x: torch.cat([0.05 + 0 * x, x], 1)), Fine)


@pytest.mark.parametrize("unchecked", [False, True])
def test_an_attack_below_the_bound_fails_its_cell_and_is_never_called_exact(tmp_path, monkeypatch, unchecked):
    if unchecked:
        monkeypatch.setattr(cell_driver, "hold_to", lambda *_: None)
    suite = {
        "victims": {"v": f"{__file__}:fined"},
        "threats": {"norm": "linf", "eps": 0.2, "certify": True},
        "return_bounds": {"least_reward": 1, "search_steps": 2},
    }
    job, outcomes = toys.run_inline(suite | {"attacks": "pgd", "episodes": 2, "max_steps": 5}, tmp_path)
    job.save(outcomes)
    job.folder.render()
    page = (job.folder.path / "report.html").read_text()
    assert outcomes[1].status == ("ok" if unchecked else "failed")
    assert "a return of -5, below the bound of 2" in page and "the exact worst case" not in page
