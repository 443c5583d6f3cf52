"""Checkpoints made as a user would make them, against what RLlib itself plays."""

import importlib
import pickle
import shutil
import sys

import gymnasium
import numpy as np
import pytest
import torch
from ray import cloudpickle
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.tune import register_env

import own_modules
import toys
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.inspection import inspect_policy

pytestmark = pytest.mark.usefixtures("ray_session")
PONG = {"frameskip": 1, "repeat_action_probability": 0.0}
SMALL_CNN = {"conv_filters": [[4, 8, 4], [8, 4, 4]], "head_fcnet_hiddens": [16], "vf_share_layers": True}


class Logged(gymnasium.Wrapper):
    """Always plays seed 0, and notes the actions that really reach the environment."""

    def __init__(self, env):
        super().__init__(env)
        self.played = []

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)

    def step(self, action):
        self.played.append(action)
        return self.env.step(action)


def ppo(env):
    return (
        PPOConfig()
        .environment(env)
        .training(train_batch_size_per_learner=128, minibatch_size=64, num_epochs=1, lr=3e-3)
    )


def saved(config, folder, train=True):
    algorithm = config.env_runners(num_env_runners=0).learners(num_learners=0).debugging(seed=0).build_algo()
    if algorithm.local_replay_buffer is not None:
        # RLlib's replay buffers ignore the configured seed.
        algorithm.local_replay_buffer.rng = np.random.default_rng(0)
    if train:
        algorithm.train()
    algorithm.save_to_path(str(folder))
    return algorithm


def rllibs_actions(algorithm, steps):
    """One greedy episode through RLlib's own runner and connectors, with its normaliser frozen."""
    runner = algorithm.env_runner
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    logged = runner.env.unwrapped.envs[0] = Logged(runner.env.unwrapped.envs[0])
    runner.sample(num_timesteps=steps, explore=False, force_reset=True)
    algorithm.stop()
    return np.array(logged.played)


FILTER = {"env_to_module_connector": lambda env, spaces, device: MeanStdFilter()}
LSTM = {"use_lstm": True, "lstm_cell_size": 8, "fcnet_hiddens": [16], "max_seq_len": 8}


def connectors(*kinds):
    return {"env_to_module_connector": lambda env, spaces, device: [kind() for kind in kinds]}


def own(kind):
    return {"rl_module_spec": RLModuleSpec(module_class=kind)}


UNTRAINED = {
    "sac on [-2, 5]": lambda: SACConfig().environment("Lopsided-v0"),
    "appo, recurrent": lambda: APPOConfig().environment("Pendulum-v1").rl_module(model_config=LSTM),
    "impala": lambda: IMPALAConfig().environment("Pendulum-v1"),
    "recurrent dqn": lambda: (
        DQNConfig().environment("toys:Masked-v0", env_config={"strict": False}).rl_module(model_config=LSTM)
    ),
    "masked module": lambda: ppo("own_modules:MaskedDict-v0").rl_module(**own(ActionMaskingTorchRLModule)),
}
CONFIGS = {
    "recurrent ppo": lambda: ppo("Pendulum-v1").rl_module(model_config=LSTM).env_runners(**FILTER),
    "dict, flattened and normalised": lambda: (
        ppo("toys:Mixed-v0")
        .environment(env_config={"choices": [3, 5]})
        .env_runners(**connectors(FlattenObservations, MeanStdFilter))
    ),
    "own module on a dict": lambda: ppo("toys:Mixed-v0").rl_module(**own(own_modules.Keys)),
    "ppo": lambda: ppo("CartPole-v1").training(train_batch_size_per_learner=1024).env_runners(**FILTER),
    "ppo on [-2, 5]": lambda: ppo("Lopsided-v0").env_runners(**FILTER),
    "ppo, clipped": lambda: ppo("Pendulum-v1").environment(
        normalize_actions=False, clip_actions=True, env_config={"g": 3}
    ),
    "duelling dqn": lambda: (
        DQNConfig()
        .environment("Acrobot-v1")
        .training(num_steps_sampled_before_learning_starts=30)
        .reporting(min_sample_timesteps_per_iteration=60)
        .env_runners(**FILTER)
    ),
}


@pytest.mark.parametrize("name", CONFIGS | UNTRAINED)
def test_a_checkpoint_acts_as_rllibs_own_evaluation_does(tmp_path, name):
    theirs = rllibs_actions(saved((CONFIGS | UNTRAINED)[name](), tmp_path, train=name in CONFIGS), 80)
    policy, _ = load_policy(str(tmp_path))
    ours = toys.played(policy, 80)
    assert len(np.unique(ours)) > 1
    np.testing.assert_allclose(ours, theirs[: len(ours)], atol=1e-3)
    assert "gradients" in inspect_policy(policy).offers
    untouched = toys.transitions(policy, NamedAttack({"pgd": {"steps": 2}}).attack, [0], 10, norm="linf", eps=0)
    np.testing.assert_array_equal(torch.cat([step.action for step in untouched]), ours[: len(untouched)])
    if "normalised" in name:
        step = toys.transitions(policy, NamedAttack("fgsm").attack, [0], 1, norm="linf", eps=0.01)[0]
        assert (step.delivered["b"] - step.clean["b"]).abs().max() == pytest.approx(0.01 * 12 / 12**0.5, rel=0.25)


@pytest.mark.parametrize("stacked_by", ["wrapper", "connector"])
def test_an_atari_checkpoint_sees_what_rllib_showed_it(tmp_path, stacked_by):
    stack = 4 if stacked_by == "wrapper" else None
    register_env(
        "pong", lambda c: wrap_atari_for_new_api_stack(gymnasium.make("ale_py:ALE/Pong-v5", **c), framestack=stack)
    )
    config = ppo("pong").environment(env_config=PONG).rl_module(model_config=SMALL_CNN)
    if stacked_by == "connector":
        config.env_runners(env_to_module_connector=lambda env, spaces, device: FrameStackingEnvToModule(num_frames=4))
        config.training(learner_connector=lambda observations, actions: FrameStackingLearner(num_frames=4))
    algorithm = saved(config, tmp_path, train=False)
    logits = []
    algorithm.get_module().pi.register_forward_hook(lambda module, inputs, output: logits.append(output))
    rllibs_actions(algorithm, 30)
    with pytest.raises(InputError, match="trained on 'pong'"):
        load_policy(str(tmp_path))
    policy, _ = load_policy(str(tmp_path), Recipe.parse("ALE/Pong-v5"))
    ours = [policy(step.delivered).actions.logits for step in toys.transitions(policy, None, [0], 30)]
    torch.testing.assert_close(torch.cat(ours), torch.cat(logits)[:30])
    step = toys.transitions(policy, NamedAttack("fgsm").attack, [0], 1, norm="linf", eps="1/255")[0]
    assert (step.delivered - step.clean).abs().max() == 1


@pytest.mark.parametrize("local_runner", [True, False])
def test_the_normaliser_is_the_one_that_remote_runners_learned(tmp_path, local_runner):
    config = ppo("CartPole-v1").env_runners(num_env_runners=1, create_local_env_runner=local_runner, **FILTER)
    algorithm = config.debugging(seed=0).build_algo()
    algorithm.train()
    algorithm.save_to_path(str(tmp_path))
    (stats,) = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: runner._env_to_module.connectors[0]._filters[None].running_stats, local_env_runner=False
    )
    algorithm.stop()
    normalizer = load_policy(str(tmp_path))[0].normalizer
    np.testing.assert_allclose(normalizer.mean, stats.mean, atol=1e-6)
    np.testing.assert_allclose(normalizer.std, stats.std, rtol=1e-2)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, ray_session):
    folder = tmp_path_factory.mktemp("checkpoint")
    saved(ppo("CartPole-v1").env_runners(**FILTER), folder).stop()
    return folder


def test_an_attack_leaves_the_normaliser_as_it_was(checkpoint):
    policy, _ = load_policy(str(checkpoint))
    step = toys.transitions(policy, NamedAttack("pgd").attack, [0], 5, norm="linf", eps=0.1)[0]
    stats = load_policy(str(checkpoint))[0].normalizer
    assert torch.equal(policy.normalizer.mean, stats.mean) and torch.equal(policy.normalizer.std, stats.std)
    assert ((step.delivered - step.clean) / stats.std).abs().max().item() == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("damage", ["cut", "deleted"])
@pytest.mark.parametrize(
    "file",
    [
        "class_and_ctor_args.pkl",
        "learner_group/learner/rl_module/default_policy/module_state.pkl",
        "learner_group/learner/rl_module/default_policy/class_and_ctor_args.pkl",
        "env_runner/env_to_module_connector/class_and_ctor_args.pkl",
        "env_runner/env_to_module_connector/MeanStdFilter/state.pkl",
        "env_runner/module_to_env_connector/class_and_ctor_args.pkl",
    ],
)
def test_a_damaged_checkpoint_never_loads_as_another_policy(checkpoint, tmp_path, file, damage):
    target = shutil.copytree(checkpoint, tmp_path / "copy") / file
    if damage == "cut":
        target.write_bytes(target.read_bytes()[:-40])
    else:
        target.unlink()
    with pytest.raises(InputError, match=file):
        load_policy(str(tmp_path / "copy"))


def test_a_connector_that_feint_cannot_redo_is_refused(tmp_path):
    config = ppo("CartPole-v1").env_runners(**connectors(PrevActionsPrevRewards, FlattenObservations))
    saved(config, tmp_path, train=False).stop()
    with pytest.raises(InputError, match="PrevActionsPrevRewards"):
        load_policy(str(tmp_path))


def test_a_checkpoint_from_a_cluster_loads_without_its_gpus_workers_and_callbacks(checkpoint, tmp_path, monkeypatch):
    """Its config and connectors are rewritten as a cluster would have saved them."""
    copy = shutil.copytree(checkpoint, tmp_path / "checkpoint_000007")
    (tmp_path / "on_the_cluster.py").write_text("class Callbacks: ...")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        saved_with = pickle.loads((copy / "class_and_ctor_args.pkl").read_bytes())
        saved_with["ctor_args_and_kwargs"][0][0].update(
            num_env_runners=512,
            num_learners=16,
            num_gpus_per_learner=1,
            callbacks=importlib.import_module("on_the_cluster").Callbacks,
        )
        (copy / "class_and_ctor_args.pkl").write_bytes(cloudpickle.dumps(saved_with))
        del sys.modules["on_the_cluster"]
    file = copy / "env_runner/env_to_module_connector/class_and_ctor_args.pkl"
    pipeline = pickle.loads(file.read_bytes())
    pipeline["ctor_args_and_kwargs"][1]["connectors"][-1][2]["device"] = torch.device("cuda:3")
    file.write_bytes(cloudpickle.dumps(pipeline))
    ours, original = (toys.played(load_policy(str(folder))[0], 50) for folder in (copy, checkpoint))
    np.testing.assert_array_equal(ours, original)
    with pytest.raises(InputError, match="such as checkpoint_000007"):
        load_policy(str(tmp_path))
