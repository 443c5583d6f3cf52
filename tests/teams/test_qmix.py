from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mpe2 import simple_adversary_v3
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

import feint
import toys
from feint.base.errors import InputError
from feint.results.mlflow import mirroring
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.recipe import Recipe
from feint.training.qmix import QMIX
from feint.training.qmix.module import QMIXLearner
from feint.training.qmix.networks import MonotonicMixer
from feint.training.rllib import RLlibTrainer
from feint.victims import load_policy
from feint.victims.inspection import inspect_policy

TWO_STEP, BATTLE = ({"id": "pettingzoo/squads", "kwargs": {"game": game}} for game in ("two_step", "battle"))


@given(st.integers(0, 999), st.integers(1, 6), st.floats(0.1, 30))
def test_the_team_q_never_falls_when_an_agents_rises(seed, count, size):
    torch.manual_seed(seed)
    chosen = (size * torch.randn(16, count)).requires_grad_()
    MonotonicMixer(count, 5)(chosen, size * torch.randn(16, 5)).sum().backward()
    assert (chosen.grad >= 0).all() and chosen.grad.any()


@given(st.floats(0, 1), st.integers(1, 5))
def test_lambda_returns_are_the_weighted_n_step_returns_whatever_the_padding(lam, length):
    """The second episode has one step. With a Q of 0, the loss's gradient gives each target back."""
    torch.manual_seed(length)
    rewards, values = torch.randn(2, 2, 5)
    left = torch.tensor([[length], [1]]) - torch.arange(5)
    batch = {"rewards": rewards, "real": left > 0, "terminateds": left == 1}
    outputs = {"team_q": torch.zeros(length + 1, requires_grad=True), "values": values[left > 0]}
    qmix = SimpleNamespace(settings=SimpleNamespace(gamma=0.9, td_lambda=lam, reward_scale=1))
    learner = SimpleNamespace(module={"": qmix})
    QMIXLearner.compute_loss_for_module(learner, module_id="", config=None, batch=batch, fwd_out=outputs).backward()
    targets = -outputs["team_q"].grad * (length + 1) / 2
    later = [*values[0, 1:length], 0]
    n_step = [sum(0.9**k * rewards[0, k] for k in range(n)) + 0.9**n * later[n - 1] for n in range(1, length + 1)]
    expected = sum((1 - lam) * lam**n * value for n, value in enumerate(n_step[:-1])) + lam ** (length - 1) * n_step[-1]
    assert targets[[0, -1]].tolist() == pytest.approx([float(expected), float(rewards[1, 0])], abs=1e-5)


@pytest.mark.parametrize(("mixer", "best"), [("monotonic", 8), ("additive", 7)])
def test_the_two_step_game_needs_the_monotonic_mixer(ray_session, mixer, best):
    """As in the paper, every action in training is random. The last policy is scored, not the best on the way."""
    settings = {"algorithm": "qmix", "env": TWO_STEP, "steps": 3000, "mixer": mixer, "td_lambda": 0, "explore_floor": 1}
    training = QMIX.parse(settings | {"lr": 3e-3, "update_every": 4, "target_every": 100, "hidden": [32]})
    trainer = RLlibTrainer(training)
    for _ in range(2):
        trainer.advance()
    policy = trainer.policy()
    trainer.stop()
    assert play(Stepper(policy, max_steps=9), None, [0])[0]["return"] == best


def test_a_qmix_checkpoint_restores_in_rllib_and_loads_in_feint(ray_session, tmp_path):
    training = QMIX.parse({"algorithm": "qmix", "env": BATTLE, "steps": 500, "minibatch": 8})
    trainer, restored = (RLlibTrainer(training.model_copy(update={"seed": seed})) for seed in (0, 1))
    trainer.advance()
    trainer.algorithm.save_to_path(str(tmp_path))
    restored.algorithm.restore_from_path(str(tmp_path))
    expected = toys.played(trainer.policy(), 6)
    for policy in (restored.policy(), load_policy(str(tmp_path), training.env)[0]):
        np.testing.assert_array_equal(toys.played(policy, 6), expected)
    trainer.stop(), restored.stop()


@pytest.mark.parametrize("continuous", [False, True])
def test_a_multi_agent_ppo_checkpoint_acts_as_rllib_does(ray_session, tmp_path, continuous):
    """The adversary sees 8 numbers and the two others 10, and they share a module."""

    class Logged(ParallelPettingZooEnv):
        def reset(self, *, seed=None, options=None):
            self.played = [*getattr(self, "played", []), []]
            return super().reset(seed=0)

        def step(self, actions):
            self.played[-1].append([actions[agent] for agent in self.par_env.possible_agents])
            return super().step(actions)

    register_env("team", lambda _: Logged(simple_adversary_v3.parallel_env(continuous_actions=continuous)))
    algorithm = (
        PPOConfig()
        .environment("team")
        .multi_agent(policies=["adversary", "agent"], policy_mapping_fn=lambda agent, *_, **__: agent.split("_")[0])
        .env_runners(num_env_runners=0, env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=True))
        .training(train_batch_size_per_learner=100, minibatch_size=50, num_epochs=1, lr=3e-3)
        .debugging(seed=0)
        .build_algo()
    )
    algorithm.train()
    algorithm.save_to_path(str(tmp_path))
    for connector in algorithm.env_runner._env_to_module.connectors:
        connector._update_stats = False
    algorithm.env_runner.sample(num_episodes=1, explore=False)
    theirs = np.array([episode for episode in algorithm.env_runner.env.envs[0].unwrapped.played if episode][-1])
    algorithm.stop()
    with pytest.raises(InputError, match="multi-agent"):
        load_policy(str(tmp_path))
    env = Recipe.parse({"id": "pettingzoo/mpe2.simple_adversary_v3", "kwargs": {"continuous_actions": continuous}})
    policy = load_policy(str(tmp_path), env)[0]
    np.testing.assert_allclose(toys.played(policy, 20), theirs[:20], atol=1e-3)
    assert "gradients" in inspect_policy(policy).offers and len(np.unique(theirs)) > 1


def test_a_small_team_suite_trains_attacks_and_keeps_its_card(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    suite = {
        "victims": {"team": {"train": {"algorithm": "qmix", "env": BATTLE, "steps": 1000, "minibatch": 8}}},
        "threats": {"norm": "linf", "eps": 9, "surface": {"agents": "tank"}},
        "attacks": ["fgsmlw", {"aat": toys.TINY["aat"]}],
        "episodes": 6,
    }
    results = feint.run(suite, out=tmp_path, workers=1, quiet=True)
    assert set(results["status"]) == {"ok"} and set(results["win_rate"]) == {1 / 3} and results["flip_rate"][1] > 0
    assert results["surface"][1] == "agents=tank" and "success 33%" in (tmp_path / "report.html").read_text()
    card = load_policy(str(tmp_path / "victims" / "team"))[0]
    returns = [row["return"] for row in play(Stepper(card, max_steps=9), None, range(6))]
    assert returns == pd.read_csv(tmp_path / "episodes.csv")["return"][:6].tolist()
