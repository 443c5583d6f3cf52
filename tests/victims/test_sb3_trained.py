"""The RL Zoo's own agents, against the library's `predict` and against the returns that others measured."""

import io
import json
import pickle
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.vec_env import VecNormalize

import toys
from feint.base.errors import InputError
from feint.base.yaml_text import parse_yaml
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators import spaces_of
from feint.simulators.old_body import give_old_body
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.inspection import inspect_policy

FOLDER = Path(__file__).parents[3] / "shared" / "victims" / "sb3"
KNOWN = json.loads((FOLDER / "returns.json").read_text())["policies"] if FOLDER.is_dir() else {}
pytestmark = pytest.mark.usefixtures("shared_victims")


def remedy():
    with pytest.raises(InputError, match=r"\(111,\), not \(27,\); the last 84 were always zero") as refusal:
        load_policy(str(FOLDER / "trpo/Ant-v3"), Recipe(id="Ant-v4"))
    return Recipe.parse(parse_yaml(str(refusal.value).split("'")[-2]))


class WithoutGym(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith(("gym.", "numpy.random")):
            return type("Old", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})
        return super().find_class(module, name)


def libraries_predict(name, recipe):
    algorithm = name.partition("/")[0].upper()
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    replaced = dict(zip(("observation_space", "action_space"), spaces_of(recipe), strict=True))
    replaced |= dict.fromkeys(("learning_rate", "lr_schedule", "clip_range", "exploration_schedule"), 0.0)
    with warnings.catch_warnings(action="ignore"):
        model = kind.load(FOLDER / KNOWN[name]["file"], custom_objects=replaced | {"buffer_size": 1}, device="cpu")
        file = FOLDER / name / "vecnormalize.pkl"
        stats = WithoutGym(io.BytesIO(file.read_bytes())).load() if file.exists() else None
    return lambda raw: model.predict(VecNormalize.normalize_obs(stats, raw) if stats else raw, deterministic=True)[0]


def libraries_return(name, predict, seed, steps):
    env = gym.make(KNOWN[name]["env"])
    give_old_body(env)
    env = TimeFeatureWrapper(env) if KNOWN[name]["wrappers"] else env
    observation, total = env.reset(seed=seed)[0], 0.0
    for _ in range(steps):
        observation, reward, *ends, _ = env.step(predict(np.pad(observation, (0, 84 if "Ant" in name else 0))))
        total += reward
        if any(ends):
            break
    return total


@pytest.mark.parametrize("name", KNOWN)
def test_it_acts_as_predict_does_and_earns_its_known_return(name):
    known = KNOWN[name]
    (policy, content), (_, by_zip) = (load_policy(str(FOLDER / place)) for place in (name, known["file"]))
    assert (policy.recipe.id, content) == (known["env"], by_zip)
    assert any("retired" in notice for notice in policy.notices) == (known["env"] != known["zoo_env"])
    traits = inspect_policy(policy)
    assert {"gradients", "state_value"} <= traits.offers and not traits.warnings

    # MuJoCo magnifies the last bit of an action, so a return that another processor recorded can be 30% off.
    replayed = "mujoco" in gym.spec(known["env"]).entry_point
    steps = 250 if replayed else 1000
    tape, returns = toys.Tape(), []
    while len(tape) < steps:
        returns.append(play(Stepper(policy, max_steps=steps), None, [len(returns)], tape)[0]["return"])
    predict = libraries_predict(name, policy.recipe)
    theirs = predict(torch.cat([step.clean for step in tape]).numpy())
    np.testing.assert_allclose(torch.cat([step.action for step in tape]), theirs, atol=1e-4)
    if replayed:
        assert returns == pytest.approx([libraries_return(name, predict, seed, steps) for seed in range(len(returns))])
    elif known.get("returns"):
        count = min(len(returns), 3)
        assert returns[:count] == pytest.approx(known["returns"][:count], rel=0.03, abs=0.5)
    else:
        assert np.mean(returns) == pytest.approx(known["published"]["mean"], rel=0.25)


def test_ant_on_a_named_successor_is_told_how_to_pad_it():
    policy, _ = load_policy(str(FOLDER / "trpo/Ant-v3"), remedy())
    assert spaces_of(policy.recipe)[0].shape == (111,)


@pytest.mark.parametrize("name", ["ppo/Hopper-v3", "tqc/Hopper-v3"])
def test_on_its_own_body_it_earns_the_published_return(name):
    """On today's body they earn 1% more and 14% less."""
    episodes = play(Stepper(load_policy(str(FOLDER / name))[0], max_steps=1000), None, range(3))
    assert np.mean([each["return"] for each in episodes]) == pytest.approx(KNOWN[name]["published"]["mean"], rel=0.006)


def test_ant_with_real_contact_forces_is_doubted():
    env = Recipe.parse({"id": "Ant-v4", "kwargs": {"use_contact_forces": True}})
    (warning,) = inspect_policy(load_policy(str(FOLDER / "trpo/Ant-v3"), env)[0]).warnings
    assert "constant in training" in warning


@pytest.mark.parametrize("name", ["ppo/Hopper-v3", "a2c/Pendulum-v1"])
def test_a_zip_without_its_statistics_is_doubted(tmp_path, name):
    (tmp_path / "model.zip").write_bytes((FOLDER / KNOWN[name]["file"]).read_bytes())
    (warning,) = load_policy(str(tmp_path), Recipe.parse(KNOWN[name]["env"]))[0].warnings
    assert "VecNormalize" in warning
