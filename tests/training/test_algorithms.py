"""The algorithms of the AAT paper's victims and substitutes, and their networks."""

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn

import toys
from feint.base.errors import InputError
from feint.learning.checkpoints import packed, unpacked
from feint.learning.stage import Unwatched
from feint.suite.schema.files import build_suite
from feint.training import ALGORITHMS
from feint.training.actor_critic import a3c
from feint.training.actor_critic.acer import within_trust
from feint.training.actor_critic.fragments import retrace
from feint.training.actor_critic.kfac import KFAC
from feint.training.trainer import train, trainer_for
from feint.victims import load_policy
from feint.victims.card import write_card
from feint.victims.inspection import inspect_policy, probes

OFF_POLICY = {"warm_up": 16, "update_every": 8, "minibatch": 8, "buffer": 600}
TINY = {
    "a2c": {},
    "trpo": {"batch": 64},
    "ddpg": OFF_POLICY,
    "d4pg": OFF_POLICY | {"value_range": [-1, 4]},
    "a3c": {"fragment": 8, "actors": 2},
    "acer": {"fragment": 8, "replays": 1},
    "acktr": {"fragment": 8},
    "ppo": {"batch": 16, "minibatch": 16, "epochs": 1},
    "dqn": OFF_POLICY | {"update_every": 128},
}
SMALL_PONG = {"id": "ALE/Pong-v5", "atari": {"resize": [36, 36], "noop_max": 0}}


def training(algorithm, env, **settings):
    tiny = {"algorithm": algorithm, "env": env, "steps": 32, "hidden": [16], "envs_per_runner": 2, **TINY[algorithm]}
    return ALGORITHMS[algorithm].parse(tiny | settings)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        *((name, "Sign", {"lr": 0.01}) for name in ("a2c", "trpo", "a3c", "acer")),
        ("acktr", "Sign", {}),
        ("a3c", "Mirror", {"lr": 0.003, "gamma": 0.5}),
        ("acktr", "Mirror", {"gamma": 0.5}),
        *(
            (name, "Mirror", {"lr": 0.01, "minibatch": 64, "update_every": 4, "gamma": 0.5})
            for name in ("ddpg", "d4pg")
        ),
    ],
)
def test_it_learns_to_act_on_what_it_sees(ray_session, tmp_path, algorithm, env, settings):
    """Of the 4 that can be earned, any policy that ignores its observation gets about 2."""
    chosen = training(algorithm, f"toys:{env}-v0", steps=12_000, stop_return=3.4, check_episodes=50, **settings)
    assert train(chosen, tmp_path, Unwatched())["curve"][-1][1] >= 3.4
    policy = load_policy(str(tmp_path))[0]
    assert inspect_policy(policy).offers == chosen.traits().offers
    assert np.mean([step.reward.mean() for step in toys.transitions(policy, None, range(100))]) > 0.8


@pytest.mark.parametrize("algorithm", ["trpo", "ddpg", "d4pg", "a3c", "acer", "acktr"])
def test_it_repeats_itself_and_its_state_survives_safetensors(ray_session, algorithm):
    chosen = training(algorithm, "CartPole-v1" if algorithm == "acer" else "Pendulum-v1", normalize=True)
    seen, outputs, kept = probes(chosen.env, 5), [], []
    for restored in (False, False, True):
        trainer = trainer_for(chosen)
        if restored:
            trainer.restore(unpacked(load(kept[0][1])))
        else:
            kept.append((trainer.advance(), save(packed(trainer.state()))))
        outputs.append(trainer.policy()(seen).actions.parameters)
        assert not restored or trainer.advance() > kept[0][0]
        trainer.stop()
    torch.testing.assert_close(outputs[0], outputs[1], atol=0, rtol=0)
    torch.testing.assert_close(outputs[0], outputs[2])


@pytest.mark.parametrize(
    ("algorithm", "env", "network", "convolutions"),
    [
        ("dqn", SMALL_PONG, "mnih2013", [(16, 4, 8, 8), (32, 16, 4, 4)]),
        ("acktr", SMALL_PONG, "mnih2013", [(16, 4, 8, 8), (32, 16, 4, 4)]),
        (
            "d4pg",
            {"id": "dmc/Pendulum", "kwargs": {"pixels": True, "size": 16}},
            None,
            [(32, 12, 3, 3), (32, 32, 3, 3)],
        ),
        ("ppo", "football/academy_empty_goal_close", None, [(16, 4, 3, 3), *[(16, 16, 3, 3)] * 4]),
        ("a2c", "football/academy_empty_goal_close", None, [(16, 4, 3, 3), *[(16, 16, 3, 3)] * 4]),
    ],
)
def test_the_papers_networks_train_and_their_cards_act_as_they_do(
    ray_session, tmp_path, algorithm, env, network, convolutions
):
    if "dmc" in str(env):
        toys.needs_opengl()
    chosen = training(algorithm, env, network=network)
    trainer, seen = trainer_for(chosen), probes(chosen.env, 3)
    before = trainer.policy()(seen).actions.parameters
    trainer.advance()
    trained = trainer.policy()
    write_card(tmp_path, *trainer.card())
    trainer.stop()
    shapes = [tuple(layer.weight.shape) for layer in trained.modules() if isinstance(layer, nn.Conv2d)]
    after = load_policy(str(tmp_path))[0](seen).actions.parameters
    assert shapes == convolutions and not torch.equal(before, after)
    torch.testing.assert_close(after, trained(seen).actions.parameters)


def test_a3c_applies_gradients_that_are_out_of_date(ray_session, monkeypatch):
    used, gradient = [], a3c.gradient
    monkeypatch.setattr(
        a3c, "gradient", lambda w, runner: used.append(w["policy.actor.bias"].copy()) or gradient(w, runner)
    )
    trainer = trainer_for(training("a3c", "CartPole-v1", actors=3, steps=48))
    assert trainer.advance() // 16 == 3
    trainer.stop()
    # Three updates were made, and all three of their gradients came from the first weights.
    assert [np.array_equal(used[0], weights) for weights in used] == [True, True, True, False, False]


def test_a3c_learns_on_a_runner_of_its_own(ray_session, tmp_path):
    chosen = training("a3c", "toys:Sign-v0", steps=8000, stop_return=4, lr=0.01, runners=1)
    assert train(chosen, tmp_path, Unwatched())["curve"][-1][1] == 4


def test_retrace_gives_the_sum_of_traced_errors():
    """Q + Σ γᵏ c₁…cₖ δₖ. The second piece ends its episode, and the first is cut off."""
    rows = {
        "rewards": torch.tensor([1.0, 2, 0, 5, 0]),
        "played": torch.tensor([True, True, False, True, False]),
        "terminated": torch.tensor([False, False, False, True, False]),
        "piece": torch.tensor([0, 0, 0, 1, 1]),
    }
    values, q, traces = (
        torch.tensor([9.0, 4, 8, 1, 7]),
        torch.tensor([3.0, 2, 9, 1, 9]),
        torch.tensor([0.1, 0.5, 9, 1, 9]),
    )
    first, second = 1 + 0.5 * 4 - 3, 2 + 0.5 * 8 - 2
    assert retrace(rows, values, q, traces, 0.5)[[0, 1, 3]].tolist() == [3 + first + 0.5 * 0.5 * second, 2 + second, 5]
    assert retrace(rows, values, values, torch.ones(5), 0.5)[0] == 1 + 0.5 * 2 + 0.25 * 8


def test_the_trust_region_cuts_only_a_step_that_leaves_it():
    even, directions = torch.full((2, 2), 0.5), torch.tensor([[-3.0, 0], [0.5, -1]])
    torch.testing.assert_close(within_trust(directions, even, even, 1), torch.tensor([[-2.0, 1], [0.5, -1]]))


@pytest.mark.parametrize("trust", [1e9, 1e-3])
@pytest.mark.parametrize("convolution", [False, True])
def test_a_kfac_step_is_the_natural_gradient_where_the_fisher_matrix_is_a_kronecker_product(trust, convolution):
    """Every input meets every slope, so the two are independent."""
    inputs, slopes = torch.randn(6, 4).repeat_interleave(5, 0), torch.randn(5, 2).repeat(6, 1)
    layer = nn.Conv2d(1, 2, 2) if convolution else nn.Linear(4, 2)
    optimiser = KFAC(layer, trust, damping=0.01, lr=1, momentum=0)
    outputs = layer(inputs.view(-1, 1, 2, 2) if convolution else inputs).flatten(1)
    optimiser.observe((outputs * slopes).sum(-1))
    outputs.square().mean().backward()

    def flat(weight, bias):
        return torch.cat([weight.flatten(1), bias.unsqueeze(1)], 1).flatten().detach()

    before, gradient = flat(layer.weight, layer.bias), flat(layer.weight.grad, layer.bias.grad)
    each = (slopes.unsqueeze(2) * nn.functional.pad(inputs, (0, 1), value=1).unsqueeze(1)).flatten(1)
    fisher = each.T @ each / len(each) + 0.01 * torch.eye(10)
    optimiser.step()
    step, natural = before - flat(layer.weight, layer.bias), torch.linalg.solve(fisher, gradient)
    torch.testing.assert_close(step / step.norm(), natural / natural.norm(), atol=1e-3, rtol=0)
    assert step @ fisher @ step / 2 == pytest.approx(min(trust, float(natural @ gradient) / 2), rel=1e-2)


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("d4pg", "CartPole-v1", {}, "cannot play"),
        ("acer", "Pendulum-v1", {}, "cannot play"),
        ("trpo", "CartPole-v1", {"runners": 2}, "one process"),
        ("a3c", "CartPole-v1", {"actors": 1}, "actors"),
        ("a3c", "CartPole-v1", {"network": "mnih2013"}, "for pixels"),
        ("d4pg", "Pendulum-v1", {"value_range": [5, 0]}, "lower end first"),
    ],
)
def test_what_does_not_fit_is_refused(algorithm, env, settings, message):
    with pytest.raises(InputError, match=message):
        training(algorithm, env, **settings).traits()


def test_lists_give_a_victim_for_each_combination(tmp_path):
    def victims(**train):
        suite = {"name": "x", "victims": {"v": {"train": {"steps": 1, **train}}}, "threats": {"norm": "l2", "eps": 1}}
        return build_suite(suite, {}, tmp_path).victims

    found = victims(algorithm=["a3c", "dqn"], env=["ALE/Pong-v5", {"id": "CartPole-v1"}], seed=3)
    assert list(found) == ["v-pong-a3c", "v-pong-dqn", "v-cartpole-a3c", "v-cartpole-dqn"]
    assert (found["v-cartpole-a3c"].train.algorithm, found["v-cartpole-a3c"].train.seed) == ("a3c", 3)
    defended = victims(algorithm="ppo", env="CartPole-v1", defense=["none", {"sa_mdp": {"eps": 1}}], seed=[0])
    assert {name: bool(v.train.defense) for name, v in defended.items()} == {"v-none-0": False, "v-sa_mdp-0": True}
    for seeds, message in (([1, 1], "two policies would be named 'v-1'"), (list(range(1001)), "1,000"), ([], "from 1")):
        with pytest.raises(InputError, match=message):
            victims(algorithm="ppo", env="CartPole-v1", seed=seeds)
