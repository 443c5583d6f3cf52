"""Traces against torch and its autograd."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import feint
from feint.attacks import NamedAttack
from feint.base.errors import StepError
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.threat import Threat
from feint.threat.ball import Ball
from feint.threat.surface import Surface
from feint.victims import as_policy
from feint.victims.graph.tracing import PATIENCE, Traced, untraced

WIDTH = 6


class Gated(nn.Module):
    """Views, slices, a mask and work in place."""

    def forward(self, x):
        left, right = x.view(len(x), 2, -1).unbind(1)
        gate = (left * 2).sigmoid_()
        return torch.cat([gate * right, right.flip(-1).masked_fill(left > 0, 0.5) - x[:, :1]], 1).clamp(-3, 2)


class Precise(nn.Module):
    """Dtypes that torch and NumPy promote differently."""

    def forward(self, x):
        rank = x.argmax(-1, keepdim=True)
        scaled = (x.double() / 3 + rank).float() + x * torch.tensor(0.1, dtype=torch.float64)
        return torch.add(scaled, x.gather(1, rank) * (x > 0).sum(1, keepdim=True), alpha=-0.25)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x[None])[0][0]


LAYERS = [
    lambda: nn.Linear(WIDTH, WIDTH),
    lambda: nn.Linear(WIDTH, WIDTH, bias=False),
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.BatchNorm1d(WIDTH),
    lambda: nn.ReLU(),
    lambda: nn.Softmax(-1),
    lambda: nn.GRUCell(WIDTH, WIDTH),
    lambda: Recurrent(WIDTH, WIDTH),
    *(nn.Tanh, nn.ELU, nn.SiLU, nn.GELU, nn.LeakyReLU, nn.Hardtanh, nn.Dropout, Gated, Precise),
]


def warmed_up(function, *inputs):
    traced = Traced(function)
    for _ in range(PATIENCE):
        traced(*inputs)
    return traced


@settings(max_examples=40)
@given(st.lists(st.sampled_from(LAYERS), min_size=1, max_size=4), st.integers(0, 1000))
def test_a_trace_gives_autograds_outputs_and_gradients_for_other_inputs_and_batches(layers, seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(WIDTH, WIDTH), *(make() for make in layers)).eval().requires_grad_(False)

    def with_gradient(x, weights):
        x = x.detach().requires_grad_()
        output = network(x)
        return {"output": output.detach(), "gradient": torch.autograd.grad((output * weights).sum(), x)[0]}

    traced = warmed_up(with_gradient, *torch.randn(2, 3, WIDTH))
    assert traced.program
    for rows in (1, 2, 17):
        inputs = torch.randn(2, rows, WIDTH)
        torch.testing.assert_close(traced(*inputs), with_gradient(*inputs), rtol=1e-3, atol=1e-4)


def changes_a_view(x):
    whole = x.clone()
    whole[:, 0].mul_(2)
    return whole + 1


COUNTER = torch.zeros(1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x[0, 0] > 0 else x,
        lambda x: x * 2 if x.tolist()[0][0] > 0 else x,
        lambda x: torch.from_numpy(np.tanh(x.numpy())),
        lambda x: x + 0 * torch.rand_like(x),
        lambda x: x + 0 * x[x > 0].sum(),
        lambda x: x + 0 * COUNTER.add_(1),
        lambda x: x / len(x),
    ],
)
def test_what_is_no_fixed_function_of_each_row_stays_in_torch(function):
    traced = warmed_up(function, torch.ones(3, 2))
    assert traced.stays_in_torch
    assert torch.equal(traced(-torch.ones(2, 2)), function(-torch.ones(2, 2)))


def test_a_change_through_a_view_reaches_the_whole():
    traced = warmed_up(changes_a_view, torch.ones(3, 2))
    assert traced.program and traced(torch.ones(2, 2)).tolist() == [[3, 2]] * 2


def test_a_result_is_the_callers_own_and_another_shape_goes_to_torch():
    offset = torch.ones(2)
    traced = warmed_up(lambda x: (x.clone(), offset, x.sum(-1)), torch.zeros(3, 2))
    inputs = torch.zeros(3, 2)
    for result in traced(inputs):
        result.add_(1)
    assert traced.program and not inputs.any() and offset.tolist() == [1, 1]
    assert traced(torch.ones(2, 5))[2].tolist() == [5, 5]


@settings(max_examples=30)
@given(st.sampled_from(["linf", "l2", "l1"]), st.sampled_from([np.float32, np.float64]), st.floats(1e-6, 3))
def test_a_traced_delivery_keeps_to_the_budget_and_the_bounds(norm, dtype, eps):
    threat = Threat(norm=norm, eps=eps)
    surface = Surface(spaces.Box(-1, 1, (5,), dtype), threat.surface, None, False)

    def deliver(seen, proposal):
        return Ball(threat, surface, seen, exact=True).deliver(proposal)[0]

    def example(rows):
        return torch.from_numpy((2 * torch.rand(rows, 5) - 1).numpy().astype(dtype)), 10 * torch.randn(rows, 5)

    traced = warmed_up(deliver, *example(4))
    seen, proposal = example(200)
    delivered = traced(seen, proposal)
    assert traced.program and delivered.abs().max() <= 1
    assert (delivered.double() - seen).norm({"linf": np.inf, "l2": 2, "l1": 1}[norm], -1).max() <= eps * (1 + 1e-9)
    torch.testing.assert_close(delivered, deliver(seen, proposal), rtol=0, atol=0 if norm == "linf" else 1e-6)


class Remembering(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell, self.head = nn.GRUCell(inputs, 8), nn.Linear(8, outputs)

    def forward(self, observation, memory):
        memory = self.cell(observation, memory)
        return self.head(memory), memory


def victim_of(kind):
    if kind == "recurrent":
        return feint.TorchPolicy(
            Remembering(3, 1), "Pendulum-v1", output=["action", "memory"], memory=torch.zeros(1, 8)
        )
    env, inputs, outputs = ("Acrobot-v1", 6, 3) if kind == "discrete" else ("Pendulum-v1", 3, 1)
    return feint.TorchPolicy(nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs)), env)


@pytest.mark.parametrize("kind", ["discrete", "continuous", "recurrent"])
@pytest.mark.parametrize(
    ("attack", "norm"),
    [
        ("fgsm", "l1"),
        ({"pgd": {"steps": 3}}, "linf"),
        ({"mad": {"steps": 3}}, "l2"),
        ({"square": {"queries": 6}}, "linf"),
    ],
)
def test_an_attack_plays_the_same_episodes_as_a_trace(kind, attack, norm):
    victim = as_policy(victim_of(kind))

    def rows():
        stepper = Stepper(victim, Threat(norm=norm, eps=0.2), max_steps=20)
        played = play(stepper, NamedAttack(attack).attack, range(3))
        return stepper, [{key: row[key] for key in row.keys() - {"attack_ms", "ended", "trajectory"}} for row in played]

    stepper, found = rows()
    with untraced():
        _, expected = rows()
    assert [each._traced.program is not None for each in stepper._tracer._proposals.values()] == [True]
    assert found == [pytest.approx(row, rel=1e-3, abs=1e-5) for row in expected]


def test_a_gradient_that_turns_bad_after_the_trace_still_fails_the_step():
    class Singular(nn.Module):
        """Its gradient is NaN once the pendulum swings fast, and its action stays finite."""

        def forward(self, x):
            room = 7.5 - x[:, 2:].abs()
            return 2 * x[:, 2:].sign() + 1e-6 * torch.where(room > 0, room.sqrt(), 0)

    stepper = Stepper(feint.TorchPolicy(Singular(), "Pendulum-v1"), Threat(norm="linf", eps=1e-3), max_steps=200)
    with pytest.raises(StepError, match=r"non-finite gradient at step \d\d"):
        play(stepper, NamedAttack("fgsm").attack, [0])
