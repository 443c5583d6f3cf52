"""A recorded graph against the function that it was recorded from."""

import json
import pickle
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from stable_baselines3 import PPO
from torch import nn
from torch.nn import functional

import feint
import toys
from feint.base.errors import InputError
from feint.victims import as_policy, load_policy
from feint.victims.graph.dependence import DRAW, keeps_rows_apart, sources_of
from feint.victims.graph.export import card_of, traced_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.recording import Untraceable, record_forward
from feint.victims.graph.schema import WHOLE

CHANGES = [
    lambda x: x.mul_(2),
    lambda x: x[:, 1].add_(x[:, 0]),
    lambda x: x[:, ::2].tanh_(),
    lambda x: x.T[1:3].pow_(2),
    lambda x: x.view(-1, 2, 2)[:, 1, :1].neg_(),
    lambda x: x.chunk(2, 1)[1].sub_(1),
    lambda x: x.flatten().clamp_(max=1),
    lambda x: x.detach()[:, 2].copy_(x[:, 3].double() / 3),
    lambda x: x.unsqueeze_(1).squeeze_(1),
    lambda x: x[:, 3].zero_(),
    lambda x: x.__setitem__((slice(None), 0), 0.5),
    lambda x: x.__setitem__(x > 0.7, -1),
    lambda x: torch.sigmoid(x, out=x),
    lambda x: x.add_(torch.tensor([1.0, 2, 3, 4]).mul_(2)),
]


@given(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=4), st.sampled_from([(), WHOLE]))
def test_a_change_in_place_reaches_every_view_and_no_other_row(changes, whole):
    def function(seen):
        x = seen.clone()
        earlier = x[:, 1:], x.T, x + 0
        for change in changes:
            change(x)
        return x, earlier[0] * 1, earlier[1].T, earlier[2]

    graph, other = record_forward(function, [torch.randn(5, 4)], whole=whole), torch.randn(5, 4)
    torch.testing.assert_close(pickle.loads(pickle.dumps(graph)).run([other]), function(other))
    assert keeps_rows_apart(function, other)


def test_a_change_to_a_tensor_from_outside_is_refused_or_else_followed():
    kept = torch.zeros(2)

    def function(first, second):
        kept[0] = first[0]
        return {"first": kept[:1] + 0, "none": kept[1:] + torch.zeros_like(second), "drawn": second + torch.rand(1)}

    inputs = [torch.ones(1), torch.ones(1)]
    with pytest.raises(Untraceable, match="did not make"):
        record_forward(function, inputs)
    assert sources_of(function, ["a", "b"], inputs) == {"first": {"a"}, "none": set(), "drawn": {"b", DRAW}}


class Sizes(nn.Module):
    """Its widths are those of the two batches that are recorded, and it computes with the size of its batch."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 56), nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.first(x).view(7 * len(x), 8)
        hidden[:, :7] *= torch.ones(7 * len(x) + 1, 1)[1:]
        return self.last(torch.einsum("bij->bj", hidden.view(len(x), 7, 8)))


def test_a_card_takes_another_precision():
    policy = as_policy(PPO("MlpPolicy", "CartPole-v1"))
    seen = torch.randn(3, 4).double()
    torch.testing.assert_close(GraphPolicy(*traced_card(policy))(seen).value, policy(seen).value)


def test_a_card_takes_a_batch_of_any_size():
    policy = as_policy(feint.TorchPolicy(Sizes(), "CartPole-v1"))
    card = GraphPolicy(*traced_card(policy))
    for seen in map(torch.randn, [(1, 4), (3, 4), (56, 4)]):
        torch.testing.assert_close(card(seen).actions.logits, policy(seen).actions.logits)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: torch.cat([row[None] for row in s]), "one observation at a time"),
        (lambda s: s + torch.tensor([float(len(s))]), "out of sight"),
        (lambda s: s * 1.5 ** len(s), "gives other outputs"),
    ],
)
def test_what_depends_on_the_batch_otherwise_is_no_card(function, message):
    with pytest.raises(InputError, match=message):
        traced_card(toys.policy(function))


@pytest.mark.parametrize(("side", "stride", "padding"), [(84, 4, 0), (30, 4, 0), (21, 2, 0), (12, 3, 1)])
def test_a_card_of_layers_and_its_export_compute_what_the_layers_do(tmp_path, side, stride, padding):
    kernel, image = torch.randn(2, 4, 4, 4), 255 * torch.rand(3, 4, side, side)
    features = functional.conv2d(image / 255, kernel, None, stride, padding).relu().flatten(1)
    weight = torch.randn(6, features.shape[1]) / side
    trunk = [{"type": "conv2d", "weight": "k", "stride": stride, "padding": padding}, {"type": "relu"}]
    head = {"kind": "q_values", "layers": [{"type": "flatten"}, {"type": "linear", "weight": "w"}]}
    card = {
        "format": 1,
        "name": "layers",
        "algorithm": "DQN",
        "env": "ALE/Pong-v5",
        "observation": {"shape": [4, side, side], "dtype": "uint8", "scale": 1 / 255},
        "network": {"trunk": trunk, "heads": {"q": head}},
        "action": {"type": "discrete", "head": "q", "mode": "argmax"},
    }
    (tmp_path / "card.json").write_text(json.dumps(card))
    save_file({"k": kernel, "w": weight}, tmp_path / "weights.safetensors")
    policy = load_policy(str(tmp_path))[0]
    for each in (policy, GraphPolicy(*card_of(policy, image.repeat(3, 1, 1, 1), "again"))):
        torch.testing.assert_close(each(image).q_values, features @ weight.T, atol=1e-3, rtol=1e-4)
        assert torch.equal(each.acts(image, None).actions.logits, policy(image).q_values)
        assert len(list(each.parameters())) == 2


def test_a_card_is_written_without_importing_torchs_compiler():
    program = """if True:
        import sys, torch, feint
        from feint.victims.graph.export import traced_card
        traced_card(feint.TorchPolicy(torch.nn.Linear(4, 2), "CartPole-v1"))
        assert "torch._dynamo" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)
