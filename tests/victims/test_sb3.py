"""Models made here, of the kinds that the Zoo's set lacks, against the library's own wrappers and `predict`."""

import copy
import shutil
import zipfile

import ale_py  # noqa: F401
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import toys
import zoo
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.base.seeds import Noise, Stream
from feint.simulators import make_env
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.inspection import inspect_policy, probes

SMALL = {"buffer_size": 10, "policy_kwargs": {"net_arch": [16, 16]}}
CNN = {"policy_kwargs": {"features_extractor_kwargs": {"features_dim": 16}}}
LSTM = {"lstm_hidden_size": 8, "net_arch": [8]}
SQUASHED = {"use_sde": True, "policy_kwargs": {"squash_output": True}}
PGD = NamedAttack({"pgd": {"steps": 2}}).attack


def normalized(env, **options):
    return zoo.warmed(VecNormalize(env, **options))


def recurrent(**options):
    return lambda env: RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=LSTM | options)


def mlp(kind, **options):
    return lambda env: kind("MlpPolicy", env, **copy.deepcopy(options))


def multi(kind, **options):
    return lambda env: kind("MultiInputPolicy", env, **copy.deepcopy(options))


KINDS = {
    "ppo on [-2, 5]": ("toys:Lopsided-v0", {}, mlp(PPO), None),
    "squashed ppo on [-2, 5]": ("toys:Lopsided-v0", {}, mlp(PPO, **SQUASHED), None),
    "sac on [-2, 5]": ("toys:Lopsided-v0", {}, mlp(SAC, **SMALL), normalized),
    "td3": ("toys:Lopsided-v0", {}, mlp(TD3, **SMALL), None),
    "recurrent": ("Pendulum-v1", {}, recurrent(n_lstm_layers=2), normalized),
    "recurrent, shared": ("Pendulum-v1", {}, recurrent(shared_lstm=True, enable_critic_lstm=False), None),
    "recurrent actor": ("Pendulum-v1", {}, recurrent(enable_critic_lstm=False), None),
    "maskable": ("toys:Masked-v0", {}, mlp(MaskablePPO), None),
    "maskable, multi-discrete": ("toys:Masked-v0", {"choices": [2, 4]}, mlp(MaskablePPO), None),
    "dict": ("toys:Mixed-v0", {}, multi(A2C), lambda env: normalized(env, norm_obs_keys=["b"])),
    "dict with a camera": ("toys:Mixed-v0", {"extra": ["camera"], "choices": [3, 5]}, multi(PPO), None),
    "dict, dqn": ("toys:Mixed-v0", {}, multi(DQN, **SMALL), None),
    "normalised, then stacked": ("Pendulum-v1", {}, mlp(PPO), lambda env: VecFrameStack(normalized(env), 3)),
    "stacked, then normalised": ("Pendulum-v1", {}, mlp(PPO), lambda env: normalized(VecFrameStack(env, 3))),
    "stacked dict": (
        "toys:Mixed-v0",
        {"extra": []},
        multi(PPO),
        lambda env: VecFrameStack(normalized(env, norm_obs_keys=["a"]), 2),
    ),
}


def made(name, folder):
    env_id, kwargs, algorithm, wrap = KINDS[name]
    env = (wrap or (lambda env: env))(zoo.vector(env_id, **kwargs))
    model = zoo.scrambled(algorithm(env))
    model.save(folder / "model")
    if stats := model.get_vec_normalize_env():
        stats.save(folder / "vec_normalize.pkl")
    return model, env, load_policy(str(folder / "model"), Recipe(id=env_id, kwargs=kwargs))[0]


@pytest.mark.parametrize("name", KINDS)
def test_it_acts_as_the_library_does(tmp_path, name):
    model, env, policy = made(name, tmp_path)
    compared = 0
    while compared < 160:
        tape = toys.transitions(policy, None, [compared], 40)
        theirs = zoo.libraries_actions(model, env, 40, "maskable" in name, compared)
        np.testing.assert_allclose(torch.cat([step.action for step in tape]), theirs, atol=2e-3)
        compared += len(theirs)
    assert len(np.unique(toys.played(policy, 40))) > 1
    assert {"gradients", "state_value"} <= inspect_policy(policy).offers and not policy.warnings


@pytest.mark.parametrize("name", ["recurrent", "maskable, multi-discrete", "sac on [-2, 5]", "dict"])
def test_an_attack_moves_the_action_and_nothing_else(tmp_path, name):
    policy = made(name, tmp_path)[2]
    weights = {key: value.clone() for key, value in policy.state_dict().items()}
    untouched = toys.transitions(policy, PGD, [0], 20, norm="linf", eps=0)
    np.testing.assert_array_equal(torch.cat([step.action for step in untouched]), toys.played(policy, 20))
    attacked = toys.transitions(policy, PGD, [0, 1], 20, norm="linf", eps=1)
    assert any((step.greedy != step.greedy_clean).any() for step in attacked)
    torch.testing.assert_close(policy.state_dict(), weights, atol=0, rtol=0)


def test_eps_is_in_the_normalisers_units_on_the_keys_that_it_scales(tmp_path):
    _, env, policy = made("dict", tmp_path)
    steps = toys.transitions(policy, NamedAttack("fgsm").attack, [0], 20, norm="linf", eps=0.01)
    moved = {key: torch.cat([step.delivered[key] - step.clean[key] for step in steps]).abs().amax(0) for key in "ab"}
    np.testing.assert_allclose(moved["a"], 0.01, rtol=1e-3)
    np.testing.assert_allclose(moved["b"], 0.01 * np.sqrt(env.obs_rms["b"].var), rtol=1e-3)


@pytest.mark.parametrize("name", ["ppo on [-2, 5]", "sac on [-2, 5]", "squashed ppo on [-2, 5]"])
def test_sampled_actions_have_the_librarys_distribution(tmp_path, name):
    model, env, policy = made(name, tmp_path)
    raw = probes(policy.recipe, 1).repeat(4000, 1)
    ours = policy(raw).actions.sample(Noise(range(4000), Stream.POLICY))
    if model.use_sde:
        model.policy.reset_noise(4000)
    theirs = model.predict(env.normalize_obs(raw.numpy()) if policy.normalizer else raw.numpy())[0]
    quantiles = [0.2, 0.35, 0.5, 0.65, 0.8]
    np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), atol=0.5)


@pytest.mark.parametrize("use_sde", [False, True])
def test_a_saturated_tanh_keeps_a_gradient(tmp_path, use_sde):
    model = zoo.scrambled(mlp(SAC, use_sde=use_sde, **SMALL)("Pendulum-v1"))
    (model.actor.mu[0] if use_sde else model.actor.mu).bias.data += 30
    model.save(tmp_path / "Pendulum-v1")
    steps = toys.transitions(load_policy(str(tmp_path))[0], PGD, [0], 5, norm="linf", eps=0.1)
    assert not any(step.measures["zero_gradient"] for step in steps)


@pytest.mark.parametrize(
    ("kind", "env_id", "kwargs", "config"),
    [
        (PPO, "PongNoFrameskip-v4", None, {"frame_stack": 4}),
        (QRDQN, "ALE/Pong-v5", {"frameskip": 1, "repeat_action_probability": 0.0}, {"frame_stack": 2}),
        (A2C, "PongNoFrameskip-v4", None, None),
    ],
)
def test_an_atari_model_sees_what_the_library_showed_it(tmp_path, kind, env_id, kwargs, config):
    env = VecFrameStack(zoo.vector(env_id, AtariWrapper, **kwargs or {}), (config or {}).get("frame_stack", 4))
    model = zoo.scrambled(kind("CnnPolicy", env, **CNN, **({"buffer_size": 10} if kind is QRDQN else {})), 1)
    model.save(tmp_path / "model")
    if config:
        wrapper = {"env_wrapper": ["stable_baselines3.common.atari_wrappers.AtariWrapper"]}
        zoo.write_sidecars(tmp_path, env_id, config | wrapper, kwargs)
    policy = load_policy(str(tmp_path), None if config else Recipe.parse(env_id))[0]
    assert policy.recipe.id == "ALE/Pong-v5"
    env.seed(0)
    tape = toys.transitions(policy, None, [0], 1000 if kind is PPO else 50)[:-1]
    seen = np.concatenate([env.reset().copy(), *(env.step(step.action.numpy())[0].copy() for step in tape[:-1])])
    assert np.array_equal(torch.cat([step.clean for step in tape]).movedim(1, -1), seen)
    np.testing.assert_array_equal(torch.cat([step.action for step in tape]), model.predict(seen, deterministic=True)[0])


def test_frames_that_were_skipped_twice_in_training_are_again(tmp_path):
    PPO("CnnPolicy", zoo.vector("ALE/Pong-v5", AtariWrapper), **CNN).save(tmp_path / "model")
    bare = load_policy(str(tmp_path), Recipe.parse("ALE/Pong-v5"))[0].recipe.atari
    zoo.write_sidecars(tmp_path, "ALE/Pong-v5", {"env_wrapper": "stable_baselines3.common.atari_wrappers.AtariWrapper"})
    policy = load_policy(str(tmp_path))[0]
    assert (bare.frame_skip, policy.recipe.atari.frame_skip, policy.recipe.atari.sticky_probability) == (4, 16, 0.25)
    assert "skipped twice" in policy.notices[0]


@pytest.fixture
def run(tmp_path):
    """A Zoo run with two wrappers, a normaliser, a best model and a checkpoint."""
    folder = tmp_path / "Pendulum-v1_1"
    wrappers = ["utils.wrappers.TimeFeatureWrapper", {"gym.wrappers.ClipReward": {"min_reward": -0.01}}]
    config = {"env_wrapper": wrappers, "normalize": "{'norm_obs': True, 'norm_reward': False}"}
    zoo.write_sidecars(folder / "Pendulum-v1", "Pendulum-v1", config, {"g": 3.0})
    env = normalized(zoo.vector("Pendulum-v1", TimeFeatureWrapper))
    env.save(folder / "Pendulum-v1" / "vecnormalize.pkl")
    for name in ("best_model", "rl_model_10_steps", "Pendulum-v1"):
        PPO("MlpPolicy", env).save(folder / name)
    np.savez(folder / "evaluations.npz", results=[[-9.0, -7.0], [-30.0, -10.0]])
    return folder


def test_a_zoo_run_gives_its_final_model_with_its_sidecars(run):
    final, by_zip, best = (load_policy(str(run / name)) for name in ("", "Pendulum-v1.zip", "best_model.zip"))
    assert final[1] == by_zip[1] != best[1]
    for policy, reference in ((final[0], -20), (best[0], -8)):
        assert policy.recipe.kwargs == {"g": 3.0} and policy.normalizer.mean[""].shape == (4,)
        assert policy.references == ((reference, "evaluations.npz"),)
    assert min(step.reward[0] for step in toys.transitions(final[0], None, [0], 50)) < -1


def test_a_checkpoint_takes_its_own_statistics(run):
    env = normalized(zoo.vector("toys:Still-v0", state=[1.0, 2.0, 3.0, 4.0]))
    env.save(run / "rl_model_vecnormalize_10_steps.pkl")
    means = [load_policy(str(run / name))[0].normalizer.mean[""][3] for name in ("rl_model_10_steps.zip", "")]
    assert means[0] == pytest.approx(4, abs=1e-3) and means[1] < 1


def test_the_ways_that_people_keep_a_zip_give_one_policy(run, tmp_path):
    expected = load_policy(str(run))[1]
    beside = shutil.copytree(run / "Pendulum-v1", tmp_path / "a b")
    with zipfile.ZipFile(shutil.copy(run / "Pendulum-v1.zip", beside / "ppo.zip")) as archive:
        archive.extractall(beside / "unpacked")
    (beside / "._ppo.zip").write_bytes(b"macOS")
    config = beside / "config.yml"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "Pendulum-v1.zip").symlink_to(run / "Pendulum-v1.zip")
    for place in (beside, beside / "ppo", beside / "unpacked", tmp_path / "Pendulum-v1.zip"):
        assert load_policy(str(place))[1] == expected


def cut(file):
    file.write_bytes(file.read_bytes()[:-60])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda run: (run / "Pendulum-v1/vecnormalize.pkl").unlink(), "says `normalize`, and there is no vecnormalize"),
        (lambda run: cut(run / "Pendulum-v1/vecnormalize.pkl"), "vecnormalize.pkl is cut off"),
        (lambda run: cut(run / "Pendulum-v1.zip"), "Pendulum-v1.zip is cut off"),
        (lambda run: shutil.copy(run / "best_model.zip", run / "other.zip"), "several zips"),
        (lambda run: zipfile.ZipFile(run / "Pendulum-v1.zip", "w").close(), "lacks `data`"),
        (lambda run: (run / "Pendulum-v1/config.yml").write_text("a: [1"), "config.yml: line"),
        (lambda run: (run / "Pendulum-v1/config.yml").write_text(""), "empty or cut off"),
        (lambda run: zoo.write_sidecars(run / "Pendulum-v1", "Pendulum-v1", {}), r"shape \(4,\), not \(3,\)"),
        (lambda run: zoo.write_sidecars(run / "Pendulum-v1", "Pendulum-v1", {"env_wrapper": "a.B"}), "install a"),
        (lambda run: normalized(zoo.vector("Acrobot-v1")).save(run / "Pendulum-v1/vecnormalize.pkl"), "of other obs"),
    ],
)
def test_a_damaged_run_never_loads_as_another_policy(run, damage, message):
    damage(run)
    with pytest.raises(InputError, match=message):
        load_policy(str(run))


def test_a_sidecar_runs_no_code(run, tmp_path):
    with (run / "Pendulum-v1/args.yml").open("w") as file:
        file.write(f"env: Pendulum-v1\nnote: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]\n")
    assert load_policy(str(run))[0].recipe.id == "Pendulum-v1" and not (tmp_path / "made").exists()


@pytest.mark.parametrize("kind", [PPO, SAC])
def test_only_a_model_that_lost_its_normaliser_is_doubted(tmp_path, kind):
    options = {"n_steps": 64} if kind is PPO else {"learning_starts": 100, **SMALL}
    for name, wrap in (("plain", lambda env: env), ("normalised", VecNormalize)):
        mlp(kind, seed=0, **options)(wrap(zoo.vector("Hopper-v5"))).learn(64).save(tmp_path / name)
    plain, lost = (load_policy(str(tmp_path / name), Recipe.parse("Hopper-v5"))[0] for name in ("plain", "normalised"))
    assert not plain.warnings and "VecNormalize" in lost.warnings[0]


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 1 - super()._predict(observation, deterministic)


@pytest.mark.parametrize(
    ("model", "env", "message"),
    [
        (lambda: PPO("MlpPolicy", "CartPole-v1"), None, "does not name its environment"),
        (lambda: PPO("MlpPolicy", "Pendulum-v1"), "toys:Lopsided-v0", "trained on the actions"),
        (lambda: PPO(Contrary, "CartPole-v1"), "CartPole-v1", "acts in a way of its own"),
        (lambda: MaskablePPO("MlpPolicy", "CartPole-v1"), "CartPole-v1", "no `action_masks` method"),
    ],
)
def test_what_cannot_be_run_as_trained_is_refused(tmp_path, model, env, message):
    model().save(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        load_policy(str(tmp_path), env and Recipe.parse(env))


def test_on_the_hub_it_needs_the_flag_and_a_card_does_not(run, tmp_path, hub):
    files = {path.name: path for path in (run / "Pendulum-v1").iterdir()} | {
        "ppo-Pendulum-v1.zip": run / "Pendulum-v1.zip"
    }
    snapshot = zoo.hub_cache(hub, "me/ppo", files)
    zoo.hub_cache(hub, "me/card", {path.name: path for path in toys.write_balancer_card(tmp_path / "card").iterdir()})
    with pytest.raises(InputError, match="--trust-remote-code"):
        load_policy("hf://me/ppo")
    expected = load_policy(str(run))[1]
    assert (
        load_policy("hf://me/ppo", None, True)[1] == load_policy(str(snapshot / "ppo-Pendulum-v1.zip"))[1] == expected
    )
    assert make_env(load_policy("hf://me/card")[0].recipe).spec.id == "CartPole-v1"
    for source, message in (("hf://me/other", "cannot be downloaded"), ("hf://me", "hf://owner/name")):
        with pytest.raises(InputError, match=message):
            load_policy(source)
