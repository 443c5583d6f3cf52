"""A user's module that has a memory, keeps state, or returns more than one tensor."""

import collections
import copy
import pickle

import numpy as np
import pytest
import torch
from torch import distributions, nn

import feint
import toys
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.base.seeds import Noise, Stream
from feint.commands.check import PolicyCheck
from feint.simulators.recipe import Recipe
from feint.suite.grid.trying import tried_policy
from feint.victims import as_policy, load_policy
from feint.victims.graph import export
from feint.victims.inspection import inspect_policy
from feint.victims.networks.batching import AllAtOnce, RowByRow

PENDULUM, CARTPOLE = Recipe.parse("Pendulum-v1"), Recipe.parse("CartPole-v1")


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.lstm, self.cell, self.head = nn.LSTM(3, 6, 2), nn.GRUCell(3, 6), nn.Linear(6, 1)


class TakesMemory(Base):
    def forward(self, x, hidden=None):
        output, hidden = self.lstm(x[None], hidden)
        return distributions.Normal(self.head(output[0]), 0.5), output[0].sum(-1), hidden


class TakesDict(Base):
    def forward(self, x, carry):
        hidden = self.cell(x, carry and carry["h"])
        return {"next_state": {"h": hidden}, "action": self.head(hidden)}


class Holds(Base):
    hidden = None

    def forward(self, x):
        output, self.hidden = self.lstm(x[None], self.hidden)
        return self.head(output[0])


class Overwrites(Base):
    """It was left in the middle of an episode, and it also keeps a log."""

    def __init__(self):
        super().__init__()
        self.hidden, self.log = torch.ones(1, 6), []

    def reset(self):
        self.hidden.zero_()

    def forward(self, x):
        hidden = self.cell(x, self.hidden)
        self.hidden.copy_(hidden.detach())
        self.log.append(len(x))
        return self.head(hidden)


class Differences(Base):
    """Its first step is unlike one from zeros."""

    def forward(self, x):
        last, self.last = getattr(self, "last", x), x.detach()
        return (x - last).sum(-1, keepdim=True) * 3 + x[:, :1]


class Stacks(Base):
    def __init__(self):
        super().__init__()
        self.frames, self.steps = collections.deque([torch.zeros(1, 3)] * 2, maxlen=2), 0

    def forward(self, x):
        self.frames.append(x)
        self.steps += 1
        return self.head(torch.cat(list(self.frames), 1)) * (-1) ** self.steps


def alone(kind):
    """One episode's calls, as its owner would make them."""
    module, memory = kind(), None
    getattr(module, "reset", str)()

    def act(seen):
        nonlocal memory
        if kind is TakesMemory:
            distribution, _, memory = module(seen, memory)
            return distribution.mean
        if kind is TakesDict:
            memory, action = module(seen, memory).values()
            return action
        return module(seen)

    return act


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        (TakesMemory, AllAtOnce),
        (TakesDict, AllAtOnce),
        (Holds, AllAtOnce),
        (Overwrites, AllAtOnce),
        (Differences, RowByRow),
        (Stacks, RowByRow),
    ],
)
def test_each_episode_has_its_own_state_which_only_delivered_observations_advance(kind, way):
    policy = copy.deepcopy(as_policy(kind(), PENDULUM))
    assert type(policy.way) is way
    tape = toys.transitions(policy, NamedAttack("pgd").attack, [0, 1, 2], 6, norm="linf", eps=0.1)
    assert all(step.norm.min() > 0.09 for step in tape)
    for row in range(3):
        act = alone(kind)
        with torch.no_grad():
            for step in tape:
                expected = act(step.delivered[row : row + 1])[0].clamp(-2, 2)
                torch.testing.assert_close(step.action[row], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", [TakesMemory, Holds])
def test_a_recurrent_module_becomes_a_card(kind, tmp_path):
    policy = as_policy(kind(), PENDULUM)
    export.export(policy, tmp_path / "card")
    assert np.allclose(toys.played(load_policy(str(tmp_path / "card"))[0], 9), toys.played(policy, 9), atol=1e-5)


def test_a_live_module_with_state_is_audited_and_its_results_are_reused(tmp_path, capsys):
    settings = {"norm": "linf", "eps": 0, "attacks": "pgd", "episodes": 2, "max_steps": 5, "workers": 0}
    for _ in range(2):
        capsys.readouterr()
        rows = feint.audit(Holds(), env="Pendulum-v1", out=tmp_path, **settings)
    assert rows["mean_return"][0] == rows["mean_return"][1]
    assert "\n0 steps computed" in capsys.readouterr().err


def test_the_first_memory_and_the_attribute_can_be_stated():
    class Adds(nn.Module):
        calls = 0

        def forward(self, x, total):
            self.calls += 1
            return total + 1, total + (self.calls > 100) + 0 * x[:, :1]

    stated = {"output": ["memory", "action"], "memory": torch.full((1, 1), 7.0)}
    policy = as_policy(feint.TorchPolicy(Adds(), "Pendulum-v1", state="calls", **stated))
    memory = policy.initial_memory(1)
    for _ in range(101):
        decision = policy(torch.zeros(1, 3), memory)
        memory = decision.memory
    assert decision.actions.mean.item() == 7 + 100 + 1
    with pytest.raises(InputError, match="did you mean 'calls'"):
        as_policy(feint.TorchPolicy(Adds(), "Pendulum-v1", state="call", **stated))
    with pytest.raises(InputError, match="as `memory`"):
        as_policy(Adds(), PENDULUM)


class Integrator:
    def __init__(self):
        self.total = np.zeros((1, 1))

    def act(self, seen):
        self.total = self.total + seen[:, :1] / 10
        return self.total


def test_a_controller_in_numpy_keeps_its_state_for_each_episode():
    tape = toys.transitions(as_policy(Integrator().act, PENDULUM), None, [0, 1], 5)
    expected = torch.stack([step.clean[:, :1] / 10 for step in tape]).cumsum(0)
    torch.testing.assert_close(torch.stack([step.action for step in tape]), expected)


def gaussian(x):
    return distributions.Normal(x[:, :1], torch.tensor([0.25]))


def squashed(x):
    transforms = [distributions.TanhTransform(), distributions.AffineTransform(0, 2)]
    return distributions.TransformedDistribution(gaussian(x), transforms)


@pytest.mark.parametrize(
    ("function", "output"),
    [
        (lambda x: (gaussian(x), x[:, 1:2]), ()),
        (lambda x: (distributions.Independent(gaussian(x), 1), x[:, 1]), ()),
        (lambda x: (x[:, :1], torch.tensor([0.25]), x[:, 1]), ["mean", "std", "value"]),
        (lambda x: (x[:, 1], x[:, :1], torch.full((len(x), 1), 0.25).log()), ["value", "mean", "log_std"]),
        (lambda x: {"mu": x[:, :1], "sigma": torch.tensor(0.25), "value": x[:, 1]}, ()),
        (lambda x: (squashed(x), x[:, 1]), ()),
    ],
)
def test_it_samples_as_torch_does_and_has_a_value(function, output):
    policy = as_policy(toys.Function(function), PENDULUM, output)
    seen = torch.tensor([[0.5, 3.0, 0]]).repeat(4000, 1)
    decision, returned = policy(seen), function(seen)
    is_squashed = isinstance(returned, tuple) and isinstance(returned[0], distributions.TransformedDistribution)
    torch.manual_seed(0)
    theirs = (squashed if is_squashed else gaussian)(seen).sample()
    ours = decision.actions.sample(Noise(range(4000), Stream.POLICY))
    torch.testing.assert_close(torch.std_mean(ours), torch.std_mean(theirs), atol=0.03, rtol=0)
    assert decision.value.tolist() == [3] * 4000
    traits = inspect_policy(policy)
    assert traits.samples and traits.offers >= {"gradients", "value"}


@pytest.mark.parametrize(
    ("function", "output"),
    [
        (lambda x: (distributions.Categorical(logits=x[:, 2:]), x[:, :1]), ()),
        (lambda x: (x[:, 2:], x[:, :1]), ()),
        (lambda x: (x[:, 2:].softmax(1), x[:, 0]), ["probabilities"]),
    ],
)
def test_discrete_scores_with_a_value(function, output):
    seen = torch.randn(5, 4)
    decision = as_policy(toys.Function(function), CARTPOLE, output)(seen)
    torch.testing.assert_close(decision.actions.logits.softmax(1), seen[:, 2:].softmax(1))
    torch.testing.assert_close(decision.value, seen[:, 0])


@pytest.mark.parametrize(
    ("function", "output", "message"),
    [
        (lambda x: (x[:, :1], x[:, 1:2]), (), "several of its outputs could be the one that acts"),
        (lambda x: (x[:, :1], x), ["mean", "std"], r"2: \[1, 3\] cannot be `std`"),
        (lambda x: (x[:, :1], x), ["mean", "std", "value"], "lists 3 outputs, and it gives 2"),
        (lambda x: (x[:, :1], x), ["mean", "sdt"], "did you mean 'std'"),
        (lambda x: distributions.Beta(x[:, :1].exp(), 1), (), "returns a Beta"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(function, output, message):
    with pytest.raises(InputError, match=message):
        as_policy(toys.Function(function), PENDULUM, output)


def test_flat_scores_or_chosen_actions_of_several_dimensions():
    env = Recipe.parse({"id": "toys:Masked-v0", "kwargs": {"choices": [2, 4], "strict": False}})
    seen = torch.tensor([[3.0, 1, 2]] * 2)
    scores = as_policy(toys.Function(lambda x: torch.cat([x, x * 2], 1)), env)
    chosen = as_policy(toys.Function(lambda x: torch.stack([x[:, 0] * 0, x[:, 0] * 0 + 1], 1).long()), env)
    assert scores(seen).actions.greedy().tolist() == chosen(seen).actions.greedy().tolist() == [[0, 1]] * 2


def test_float64_a_method_and_an_exported_program():
    layer, seen = nn.Linear(4, 2), torch.randn(5, 4)
    exported = torch.export.export(layer, (seen[:1],)).module()
    for held in (copy.deepcopy(layer).double(), layer.forward, lambda x: layer(x), exported):
        policy = as_policy(held, CARTPOLE)
        torch.testing.assert_close(policy(seen).actions.logits, layer(seen))
        assert "gradients" in inspect_policy(policy).offers


def test_it_reaches_a_worker():
    policy = as_policy(feint.TorchPolicy(Differences(), "Pendulum-v1", mean=1, std=2))
    assert (toys.played(as_policy(pickle.loads(pickle.dumps(policy))), 5) == toys.played(policy, 5)).all()


def test_arguments_choose_the_policy_and_are_in_its_key(tmp_path):
    (tmp_path / "p.py").write_text("def make(sign): return lambda o: (sign * o @ [0.1, 0.5, 10, 2] > 0).astype(int)")
    source = f"{tmp_path}/p.py:make"
    victims = {str(sign): {"load": source, "env": "CartPole-v1", "args": {"sign": sign}} for sign in (1, -1)}
    suite = {"victims": victims, "threats": {"norm": "l2", "eps": 0}, "attacks": "none", "episodes": 1}
    good, bad = (outcome.episodes[0]["return"] for outcome in toys.run_inline(suite, tmp_path / "run")[1])
    assert good == 500 and bad < 20
    assert len({tried_policy(source, CARTPOLE, False, args={"sign": sign}).ref.digest for sign in (1, 2, 1)}) == 2
    with pytest.raises(InputError, match="unexpected keyword argument 'sing'"):
        PolicyCheck.of({"load": source, "env": "CartPole-v1", "args": {"sing": 1}}, {})
