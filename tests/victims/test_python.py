import importlib
import sys

import pytest
import torch

import toys
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.commands.check import PolicyCheck
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.inspection import inspect_policy

CARTPOLE = Recipe.parse("CartPole-v1")
SOURCE = """
import torch
from model import WIDTH

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, WIDTH), torch.nn.Dropout(), torch.nn.Linear(WIDTH, 2))
        self.gain = torch.tensor(float(open("gain.txt").read()))

    def forward(self, x):
        return self.gain * self.layers(x)

class Detached(Net):
    def forward(self, x):
        return super().forward(torch.from_numpy(x.numpy()))

def number():
    return 3

def broken():
    raise KeyError("layer")
"""


def write(folder, width=8, gain=1):
    folder.mkdir(exist_ok=True)
    (folder / "policy.py").write_text(SOURCE)
    (folder / "model.py").write_text(f"WIDTH = {width}")
    (folder / "gain.txt").write_text(str(gain))
    return str(folder / "policy.py")


def test_it_loads_frozen_and_the_same_every_time(tmp_path):
    (first, one), (second, other) = (load_policy(f"{write(tmp_path)}:Net", CARTPOLE) for _ in range(2))
    observation = torch.ones(50, 4)
    assert one == other
    assert torch.equal(first(observation).actions.logits, second(observation).actions.logits)
    assert "gradients" in inspect_policy(first).offers


def test_the_digest_follows_weights_read_from_elsewhere(tmp_path):
    assert len({load_policy(f"{write(tmp_path, gain=gain)}:Net", CARTPOLE)[1] for gain in (1, 2)}) == 2


def test_two_policies_keep_their_own_neighbours(tmp_path):
    policies = [load_policy(f"{write(tmp_path / str(width), width)}:Net", CARTPOLE)[0] for width in (3, 5)]
    assert [policy.module.layers[0].out_features for policy in policies] == [3, 5]


def test_the_digest_is_the_same_once_the_caller_has_imported_a_neighbour(tmp_path, monkeypatch):
    source = f"{write(tmp_path)}:Net"
    fresh = load_policy(source, CARTPOLE)[1]
    monkeypatch.syspath_prepend(tmp_path)
    own = importlib.import_module("model")
    assert load_policy(source, CARTPOLE)[1] == fresh
    assert sys.modules.pop("model") is own


def test_a_detaching_module_offers_no_gradients(tmp_path):
    assert "gradients" not in inspect_policy(load_policy(f"{write(tmp_path)}:Detached", CARTPOLE)[0]).offers


@pytest.mark.parametrize(
    ("suffix", "env", "message"),
    [
        ("", CARTPOLE, "name the function"),
        (":Nett", CARTPOLE, "did you mean 'Net'"),
        (":Net", None, "give `env`"),
        (":number", CARTPOLE, "of type int"),
        (":broken", CARTPOLE, "raised KeyError"),
        (":Net", Recipe.parse("Acrobot-v1"), r"does not fit Acrobot-v1: observations of shape \(6,\)"),
    ],
)
def test_mistakes_are_named(tmp_path, suffix, env, message):
    with pytest.raises(InputError, match=message):
        inspect_policy(load_policy(write(tmp_path) + suffix, env)[0])


RULE = """
import numpy as np

def make():
    gains = np.array([0.1, 0.5, 10.0, float(open("gain.txt").read())])
    return lambda observations: (observations @ gains > 0).astype(int)
"""


def test_a_numpy_function_takes_the_attacks_that_need_no_gradient(tmp_path):
    (tmp_path / "rule.py").write_text(RULE)
    source, contents = f"{tmp_path}/rule.py:make", set()
    for gain in (-20, 2):
        (tmp_path / "gain.txt").write_text(str(gain))
        contents.add(load_policy(source, CARTPOLE)[1])
    check = PolicyCheck.of({"load": source, "env": "CartPole-v1", "action_mode": "sample"}, {"episodes": 2})
    assert len(contents) == 2 and check.clean[0] == 500
    applying = {cell.attack.name for cell in check.cells if not cell.why_not_applicable()}
    learned = {"student", "director", "rhythm", "sa_rl", "pia", "advrl_gan", "bcq"}
    assert applying == {"none", "random", "chance", "square", "beam", "offset", "auto", *learned}
    steps = toys.transitions(
        check.policy,
        NamedAttack("fgsm").attack,
        substitutes=[toys.balancer()],
        norm="linf",
        eps=0.3,
        access="black_box",
    )
    assert len(steps) < 100


def test_batch_norm_and_dropout_are_off_and_survive_an_attack(tmp_path):
    layers = "torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 2)"
    (tmp_path / "net.py").write_text(f"import torch\ndef make():\n    return torch.nn.Sequential({layers}).train()")
    policy = load_policy(f"{tmp_path}/net.py:make", CARTPOLE)[0]
    before = {key: value.clone() for key, value in policy.state_dict().items()}
    first, second = (toys.transitions(policy, NamedAttack("pgd").attack, [0, 1], 5, norm="l2", eps=0.1) for _ in "12")
    assert torch.equal(first[-1].delivered, second[-1].delivered)
    torch.testing.assert_close(policy.state_dict(), before, atol=0, rtol=0)


def test_a_return_far_below_the_reference_is_doubted(tmp_path):
    good, bad = (
        toys.write_balancer_card(tmp_path / str(w), (0.1, 0.5, w, 2.0), reference={"returns": [500]}) for w in (10, -10)
    )
    assert not PolicyCheck.of({"load": str(good)}, {"episodes": 2}).warnings()
    assert "far below" in PolicyCheck.of({"load": str(bad)}, {"episodes": 2}).warnings()[0]
