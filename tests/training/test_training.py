import numpy as np
import pytest
import torch
from safetensors.torch import load, save

import toys
from feint.base.errors import InputError
from feint.base.trees import leaves
from feint.learning import descent
from feint.learning.checkpoints import unpacked
from feint.learning.stage import Unwatched
from feint.training import ALGORITHMS
from feint.training.categorical import projected
from feint.training.rainbow import NoisyLinear
from feint.training.replay import ArrayReplay
from feint.training.rllib import RLlibTrainer
from feint.training.trainer import train
from feint.victims import load_policy
from feint.victims.card import write_card
from feint.victims.inspection import inspect_policy

TINY = {"ppo": {"batch": 64, "minibatch": 32, "epochs": 1}, "dqn": {"warm_up": 0, "update_every": 64, "buffer": 2000}}
TINY["rainbow"] = TINY["dqn"]


def training(algorithm, env, **settings):
    tiny = {"algorithm": algorithm, "env": env, "steps": 64, "hidden": [16], "envs_per_runner": 2, **TINY[algorithm]}
    return ALGORITHMS[algorithm].parse(tiny | settings)


@pytest.mark.parametrize(
    ("algorithm", "env", "normalize"),
    [
        ("ppo", "CartPole-v1", False),
        ("ppo", "Pendulum-v1", True),
        ("ppo", "Hopper-v5", True),
        ("ppo", "ALE/Pong-v5", False),
        ("dqn", "Acrobot-v1", True),
        ("dqn", "ALE/Pong-v5", False),
    ],
)
def test_the_stored_card_is_the_module_that_rllib_trained(ray_session, tmp_path, algorithm, env, normalize):
    settings = training(algorithm, env, normalize=normalize)
    running = RLlibTrainer(settings)
    running.advance()
    write_card(tmp_path, *running.card())
    trainer = running.algorithm
    policy, _ = load_policy(str(tmp_path))
    raw = torch.cat([step.clean for step in toys.transitions(policy, None, [0, 1], 5)])
    seen = raw
    if normalize:
        running = trainer.env_runner._env_to_module.connectors[0]._filters[None]
        seen = torch.tensor(running(raw.numpy(), update=False))
    module, batch, decision = (
        trainer.learner_group._learner.module["default_policy"],
        {"obs": seen.float()},
        policy(raw),
    )
    trainer.stop()
    if algorithm == "dqn":
        torch.testing.assert_close(decision.q_values, module.compute_q_values(batch)["qf_preds"])
        return
    torch.testing.assert_close(decision.value, module.compute_values(batch))
    outputs = module.forward_train(batch)["action_dist_inputs"]
    if hasattr(decision.actions, "logits"):
        torch.testing.assert_close(decision.actions.logits, outputs)
    else:
        mean, log_std = outputs.chunk(2, -1)
        torch.testing.assert_close(decision.actions.mean, mean)
        torch.testing.assert_close(decision.actions.log_std.exp(), log_std[0].exp())


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"lr": 0.01}),
        ("dqn", {"update_every": 8, "lr": 0.01}),
        ("rainbow", {"update_every": 8, "lr": 0.01, "value_limit": 4}),
    ],
)
def test_it_learns_the_paying_action_and_repeats_itself(ray_session, tmp_path, algorithm, settings):
    env = {"id": "toys:Still-v0", "kwargs": {"actions": 6}}
    chosen = training(algorithm, env, steps=3000, stop_return=3, **settings)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        result = train(chosen, tmp_path / folder, Unwatched())
        assert result["curve"][-1][1] == 3 and result["steps"] < 3000
    assert load_policy(str(tmp_path / "a"))[1] == load_policy(str(tmp_path / "b"))[1]


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_killed_training_goes_on_from_its_checkpoint(ray_session, tmp_path, monkeypatch, algorithm):
    class Killed(Unwatched):
        def checkpoint(self, tensors):
            kept.append(load(save(tensors)))
            if len(kept) == 2:
                raise KeyboardInterrupt

        def resume(self):
            return kept[-1] if kept else {}

    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    size, kept = {"ppo": 64, "dqn": 1024}[algorithm], []
    chosen = training(algorithm, "CartPole-v1", steps=3 * size, normalize=True, check_episodes=1, lr=1e-6)
    with pytest.raises(KeyboardInterrupt):
        train(chosen, tmp_path, Killed())
    result = train(chosen, tmp_path, Killed())
    assert [steps // size for steps in (*result["resumed_at"], *dict(result["curve"]))] == [2, 1, 2, 3]
    first, second, third = (leaves(unpacked(tensors)[1]) for tensors in kept)
    for name in (name for name in third if name.endswith(("state.0.step", "num_pushes"))):
        assert third[name] - second[name] == pytest.approx(second[name] - first[name], rel=0.3), name
    weights = [name for name in third if name.endswith("weight")]
    assert weights and all(np.allclose(third[name], second[name], atol=1e-4) for name in weights)


@pytest.mark.parametrize("algorithm", ["dqn", "rainbow"])
def test_no_steps_give_an_untrained_victim(ray_session, tmp_path, algorithm):
    assert train(training(algorithm, "ALE/Pong-v5", steps=0), tmp_path, Unwatched())["steps"] == 0
    assert {"gradients", "q_values"} <= inspect_policy(load_policy(str(tmp_path))[0]).offers


def test_the_categorical_projection_shares_each_atom_between_its_neighbours():
    chances, support = torch.tensor([[0.2, 0.3, 0.5]] * 3), torch.tensor([-1.0, 0, 1])
    found = projected(chances, support, torch.tensor([0.25, 5, -0.5]), torch.tensor([0.5, 1, 0]))
    torch.testing.assert_close(found, torch.tensor([[0.05, 0.5, 0.45], [0, 0, 1], [0.5, 0.5, 0]]))


def test_a_noisy_layer_is_plain_unless_asked_and_has_the_factorised_variance():
    layer, inputs = NoisyLinear(4, 1, noise=1.0), torch.ones(20_000, 4)
    plain, noisy = layer(inputs), layer(inputs, noisy=True)
    # E f(ε)² = √(2/π), and each σ is ½.
    assert plain.std() < 1e-6 and (noisy - plain).var().item() == pytest.approx(
        2 / np.pi + (2 / np.pi) ** 0.5 / 4, rel=0.05
    )


def test_prioritised_replay_draws_by_loss_and_weighs_against_it():
    replay = ArrayReplay(9, (1,), n_step=1, gamma=1, seed=0, priority=0.5)
    replay.add(np.array([[0.0], [1], [2]]), np.array([0, 1]), np.zeros(2), terminated=True)
    replay.update_priorities(np.array([0, 1]), np.array([1.0, 9]))
    batch = replay.sample(8000)
    assert batch["actions"].mean() == pytest.approx(0.75, abs=0.02)
    assert dict(zip(batch["actions"], batch["weights"], strict=True)) == pytest.approx({0: 1, 1: 1 / 3})


def test_replay_gives_n_step_returns_that_stop_at_the_end_of_a_run():
    replay = ArrayReplay(7, (1,), n_step=2, gamma=0.5, seed=0)
    replay.add(np.array([[90.0], [91], [92]]), np.array([9, 9]), np.array([9.0, 9]), terminated=False)
    replay.add(np.array([[0.0], [1], [2], [3]]), np.array([0, 1, 2]), np.array([1.0, 2, 4]), terminated=True)
    replay.add(np.array([[10.0], [11]]), np.array([3]), np.array([8.0]), terminated=False)
    batch = replay.sample(200)
    columns = [batch[key].ravel().tolist() for key in ("obs", "actions", "rewards", "new_obs", "n_step", "terminateds")]
    assert set(zip(*columns, strict=True)) == {
        (0, 0, 2, 2, 2, False),
        (1, 1, 4, 3, 2, True),
        (2, 2, 4, 3, 1, True),
        (10, 3, 8, 11, 1, False),
    }


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("dqn", "Pendulum-v1", {}, "cannot play"),
        ("ppo", "FrozenLake-v1", {}, "trains on vectors"),
        ("ppo", "ALE/Pong-v5", {"normalize": True}, "for vectors"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(algorithm, env, settings, message):
    with pytest.raises(InputError, match=message):
        training(algorithm, env, **settings).traits()
