"""Rows of a batch never affect each other, whatever they hold, and the usual networks still take whole batches."""

import pickle

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional

import formats
import toys
from feint.simulators.recipe import Recipe
from feint.victims import as_policy, load_policy
from feint.victims.graph.dependence import keeps_rows_apart
from feint.victims.networks.batching import RowByRow

PENDULUM = Recipe.parse("Pendulum-v1")
SEEN = torch.tensor([[0.5, 0.2, 0.1], [99.0, 0.3, 1], [-0.4, 0.7, 2]])


def overwritten(x):
    y = x.clone()
    y[:, 0] *= x.max() < 50
    return y


GUARDS = {
    "largest": lambda x: x * (x.abs().max() < 50),
    "any": lambda x: x.where(~(x > 50).any(), 0),
    "first row": lambda x: x * (x[0, 0] < 50),
    "last row": lambda x: x * (x[-1, 0] < 50),
    "norm": lambda x: x * (2500 / x.flatten().dot(x.flatten())).clamp(max=1),
    "sorted": lambda x: x * (x.sort(0)[0][-1] < 50),
    "cumulative": lambda x: x * ((x > 50).cumsum(0) == 0),
    "product": lambda x: x * ((x @ x.T).amax(1, keepdim=True) < 2500),
    "in place": overwritten,
    "branch": lambda x: 0 * x if x.max() > 50 else x,
    "list": lambda x: 0 * x if max(x.flatten().tolist()) > 50 else x,
    "array": lambda x: 0 * x if x.detach().numpy().max() > 50 else x,
    "new tensor": lambda x: x * torch.tensor([x.detach().max() < 50]),
    "count": lambda x: 0 * x if len(x[x > 50]) else x,
    "mean": lambda x: x - x.mean(0) / 2,
}


def assert_as_alone(policy, alone):
    for order in ([0, 1, 2], [1, 0, 2], [2, 0, 1]):
        expected = torch.cat([alone(SEEN[row : row + 1]) for row in order])
        torch.testing.assert_close(policy(SEEN[order], policy.initial_memory(3)).actions.mean, expected)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_modules_guard_is_each_rows_own(guard):
    module = toys.Function(lambda x: GUARDS[guard](x)[:, :1])
    assert_as_alone(as_policy(module, PENDULUM), module)


class Guarded(nn.Module):
    def forward(self, x):
        return torch.where(x.abs().max() > 50, 0 * x, x)[:, :1]


class Remembers(nn.Module):
    def forward(self, x, hidden):
        return x[:, :1] + hidden.sum(1, keepdim=True), hidden + (x.max() > 50)


class Listed(nn.Module):
    def forward(self, x):
        numbers: list[float] = x.flatten().tolist()
        return x[:, :1] * (0.0 if max(numbers) > 50 else 1.0)


class Counted(nn.Module):
    def forward(self, x):
        return x[:, :1] / (1 + torch.nonzero(x > 50).shape[0])


@pytest.mark.parametrize("suffix", formats.SUFFIXES.values())
def test_a_files_guard_is_each_rows_own_and_it_keeps_its_batch_and_gradient(suffix, tmp_path):
    file = formats.save(Guarded(), (torch.zeros(1, 3),), tmp_path / f"p{suffix}", dynamo=False)
    policy = load_policy(str(file), PENDULUM)[0]
    assert_as_alone(policy, Guarded())
    assert not isinstance(policy.way, RowByRow) and not policy.no_gradient


@pytest.mark.parametrize(("kind", "suffix"), [(Listed, ".pt"), (Counted, ".pt"), (Counted, ".onnx")])
def test_a_value_that_reaches_a_list_or_a_shape_is_not_built_in(kind, suffix, tmp_path):
    file = tmp_path / f"p{suffix}"
    torch.jit.script(kind()).save(file) if suffix == ".pt" else formats.save(kind(), (SEEN[:1],), file, dynamo=False)
    assert_as_alone(load_policy(str(file), PENDULUM)[0], kind())


def test_a_guard_that_only_writes_to_the_memory(tmp_path):
    file = formats.save(Remembers(), (SEEN[:1], torch.zeros(1, 2)), tmp_path / "p.onnx", dynamo=False)
    policy = load_policy(str(file), PENDULUM)[0]
    memory = policy(SEEN, policy.initial_memory(3)).memory
    assert policy(0 * SEEN, memory).actions.mean.tolist() == [[0], [2], [0]]


def test_a_guarded_module_reaches_a_worker():
    assert_as_alone(pickle.loads(pickle.dumps(as_policy(Guarded(), PENDULUM))), Guarded())


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, x):
        return GUARDS["largest"](x)


def test_a_guard_in_a_features_extractor():
    model = PPO("MlpPolicy", "Pendulum-v1", policy_kwargs={"features_extractor_class": Extractor}, seed=0)
    assert_as_alone(as_policy(model), lambda x: model.policy(x, deterministic=True)[0].detach())


def test_a_function_of_arrays():
    assert_as_alone(as_policy(lambda x: np.squeeze(x[:, :1] * (x.max() < 50))[..., None], PENDULUM), Guarded())


def masked(x):
    y = x.clone()
    y[x > 1] = -1
    return y


USUAL = {
    "dense": lambda: nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.BatchNorm1d(8), nn.Dropout(), nn.Softmax(1)),
    "activations": lambda: nn.Sequential(
        *(getattr(nn, name)() for name in ("ELU", "GELU", "SiLU", "Mish", "Softplus", "PReLU", "Hardswish", "SELU")),
        *(nn.ReLU(True), nn.LeakyReLU(), nn.Hardtanh(), nn.Hardsigmoid(), nn.LogSigmoid(), nn.RMSNorm(8), nn.GLU()),
    ),
    "images": lambda: nn.Sequential(
        *(nn.Unflatten(1, (2, 2, 2)), nn.Upsample(scale_factor=4), nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4)),
        *(nn.InstanceNorm2d(4), nn.MaxPool2d(2), nn.ZeroPad2d(1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2)),
    ),
    "attention": lambda: nn.Sequential(nn.Unflatten(1, (2, 4)), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    "recurrent": lambda: lambda x: nn.GRUCell(3, 2)(nn.LSTM(8, 3, 2)(x[None])[0][0]),
    "indices": lambda: (
        lambda x: x.gather(1, x.argmax(1, keepdim=True)) + x[:, [3, 1]] + x.topk(2)[0] + masked(x)[:, :2]
    ),
    "lookup": lambda: lambda x: nn.Embedding(8, 8)(x.argmax(1)) + functional.normalize(x) + x.std(1, keepdim=True),
}


@pytest.mark.parametrize("kind", USUAL)
def test_the_usual_layers_are_shown_to_keep_rows_apart(kind):
    network = USUAL[kind]()
    assert keeps_rows_apart(network.eval() if isinstance(network, nn.Module) else network, torch.randn(6, 8))


def test_a_random_chain_that_is_shown_to_keep_rows_apart_does_so_for_any_values():
    steps = [
        *(lambda x, axis=axis: x.softmax(axis) for axis in (0, 1)),
        *(lambda x, axis=axis: x.sort(axis)[0] for axis in (0, 1)),
        *(lambda x, axis=axis: x.roll(1, axis) for axis in (0, 1)),
        *(lambda x, axis=axis: x * (x.amax(axis, keepdim=True) < 50) for axis in (0, 1)),
        lambda x: x.flip(0),
        lambda x: x.T.contiguous(),
        lambda x: x.flatten().roll(1).view_as(x),
        lambda x: x.clone().add_(x[:, :1]),
        lambda x: x @ torch.ones(5, 5).tril(),
    ]
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(60):
        chain = nn.Sequential(*(toys.Function(steps[index]) for index in rng.integers(len(steps), size=2)))
        seen = torch.tensor(rng.normal(size=(5, 5))).float()
        verdicts.append(keeps_rows_apart(chain, seen))
        for row in range(5) if verdicts[-1] else ():
            wild = torch.tensor(rng.normal(0, 99, (5, 5))).float()
            wild[row] = seen[row]
            torch.testing.assert_close(chain(wild)[row], chain(seen)[row])
    assert 5 < sum(verdicts) < 55


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(8), nn.Softmax(0), nn.Sequential(nn.LSTM(8, 2)), nn.Conv1d(5, 5, 1)])
def test_layers_that_mix_rows_are_found(layer):
    assert not keeps_rows_apart(layer, torch.randn(6, 8))
