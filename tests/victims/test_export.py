import errno
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import feint
import toys
import zoo
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.base.seeds import Noise, Stream
from feint.base.temporary import temporary_name
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.graph.export import export
from feint.victims.inspection import inspect_policy, probes

FGSM = NamedAttack("fgsm").attack
STORED = Path(__file__).parents[1] / "stored" / "card-2"
NARROW = {"features_extractor_kwargs": {"features_dim": 16}}
MODELS = {
    "toys:Lopsided-v0": lambda env: SAC("MlpPolicy", zoo.warmed(VecNormalize(env)), use_sde=True, buffer_size=1),
    "toys:Masked-v0": lambda env: MaskablePPO("MlpPolicy", env),
    "toys:Mixed-v0": lambda env: PPO("MultiInputPolicy", zoo.warmed(VecNormalize(env, norm_obs_keys=["b"]))),
    "Pendulum-v1": lambda env: RecurrentPPO("MlpLstmPolicy", env, policy_kwargs={"lstm_hidden_size": 8}),
    "CartPole-v1": lambda env: QRDQN("MlpPolicy", VecFrameStack(env, 2), buffer_size=1),
    "PongNoFrameskip-v4": lambda env: PPO("CnnPolicy", VecFrameStack(env, 4), n_steps=64, policy_kwargs=NARROW),
}


def loaded(model, env_id, folder):
    zoo.scrambled(model).save(folder / "model")
    if stats := model.get_vec_normalize_env():
        stats.save(folder / "vecnormalize.pkl")
    return load_policy(str(folder / "model.zip"), Recipe.parse(env_id))[0]


@pytest.mark.parametrize("env_id", MODELS)
def test_a_card_is_attacked_as_its_source_is(tmp_path, env_id):
    env = zoo.vector(env_id, AtariWrapper if "Pong" in env_id else lambda env: env)
    source = loaded(MODELS[env_id](env), env_id, tmp_path)
    export(source, tmp_path / "card")
    assert sorted(file.name for file in (tmp_path / "card").iterdir()) == ["card.json", "weights.safetensors"]
    card = load_policy(str(tmp_path / "card"))[0]
    assert inspect_policy(card).offers == inspect_policy(source).offers
    ours, theirs = (toys.transitions(policy, FGSM, [0, 1, 2], 5, norm="linf", eps=0.02) for policy in (card, source))
    for one, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close((one.delivered, one.action), (other.delivered, other.action))
    seen = probes(card.recipe, 9)
    torch.testing.assert_close(
        *(p(seen, p.initial_memory(9)).actions.sample(Noise(range(9), Stream.POLICY)) for p in (card, source))
    )


def test_a_stored_card_plays_as_it_did():
    expected = json.loads((STORED / "actions.json").read_text())
    np.testing.assert_allclose(toys.played(load_policy(str(STORED))[0], len(expected)), expected, atol=1e-4)


def test_your_own_module_keeps_its_mode_and_its_frozen_layers(tmp_path):
    layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.ELU(inplace=True), torch.nn.Dropout()]
    source = feint.TorchPolicy(torch.nn.Sequential(*layers, torch.nn.Linear(8, 2)), "CartPole-v1", std=2).eval()
    source.action_mode = "sample"
    export(source, tmp_path / "card")
    card = load_policy(str(tmp_path / "card"))[0]
    np.testing.assert_array_equal(toys.played(card, 50), toys.played(source, 50))
    assert card.action_mode == "sample" and card.normalizer.std == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: s if s.sum() > 0 else -s, "no fixed sequence"),
        (lambda s: s + torch.rand_like(s), "operation rand_like"),
    ],
)
def test_what_a_card_cannot_hold_is_refused_and_leaves_nothing(tmp_path, function, message):
    with pytest.raises(InputError, match=message):
        export(toys.policy(function), tmp_path / "card")
    assert not (tmp_path / "card").exists()


def test_a_folder_with_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not an empty folder"):
        export(toys.balancer(), tmp_path)


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(InputError, match="No space left"):
        export(toys.balancer(), tmp_path / "card")
    assert not list(tmp_path.iterdir())


def test_of_two_exports_at_once_the_later_is_refused(tmp_path, monkeypatch):
    def other_arrives(*_):
        (tmp_path / "weights.safetensors").write_text("the other's")

    (tmp_path / temporary_name(".")).mkdir()
    monkeypatch.setattr("feint.victims.graph.export._check_copy", other_arrives)
    with pytest.raises(InputError, match="not an empty folder"):
        export(toys.balancer(), tmp_path)
    assert [file.read_text() for file in tmp_path.glob("[!.]*")] == ["the other's"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card["graph"][0].update(op="from_file.default"), "unknown operation"),
        (lambda card: card["graph"][0].update(op="add.__class__"), "unknown overload"),
        (lambda card: card["graph"][0].update(args=[{"torch": "load"}]), "no value and no constant"),
        (lambda card: card["graph"][0].update(args=[{"value": "later"}]), "unknown value"),
        (lambda card: card["env"].update(id="env.py:make"), "never runs by itself"),
        (lambda card: card["env"].update(wrappers=["os.system"]), "never runs by itself"),
    ],
)
def test_a_card_calls_nothing_but_arithmetic(tmp_path, change, message):
    card = json.loads((STORED / "card.json").read_text())
    change(card)
    (tmp_path / "card.json").write_text(json.dumps(card))
    (tmp_path / "weights.safetensors").write_bytes((STORED / "weights.safetensors").read_bytes())
    with pytest.raises(InputError, match=message):
        load_policy(str(tmp_path))
