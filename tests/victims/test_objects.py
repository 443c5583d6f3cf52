"""What a user holds in Python, as a policy."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import feint
import toys
import zoo
from feint.simulators.recipe import Recipe
from feint.victims import as_policy

CARTPOLE = Recipe.parse("CartPole-v1")


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: feint.TorchPolicy(module, "CartPole-v1")])
def test_the_users_module_goes_on_training(wrap):
    module = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2))
    module.last_output = module(torch.randn(3, 4))
    before = {name: value.clone() for name, value in module.state_dict().items()}
    policy = as_policy(wrap(module), CARTPOLE)
    toys.played(policy, 5)
    assert module.training and all(weight.requires_grad for weight in module.parameters())
    assert not policy.training and not any(weight.requires_grad for weight in policy.parameters())
    torch.testing.assert_close(module.state_dict(), before)


def test_a_function_of_arrays_balances_the_pole():
    policy = as_policy(lambda seen: (seen @ [0.1, 0.5, 10, 2] > 0).astype(int), CARTPOLE)
    assert len(toys.played(policy, 200)) == 200


def test_a_model_brings_its_normaliser_and_its_environment():
    env = zoo.warmed(VecNormalize(zoo.vector("Pendulum-v1", g=3.0)))
    model = zoo.scrambled(PPO("MlpPolicy", env, seed=0))
    policy = as_policy(model)
    assert policy.recipe.kwargs == {"g": 3.0}
    np.testing.assert_allclose(toys.played(policy, 30), zoo.libraries_actions(model, env, 30), atol=1e-4)
    assert all(weight.requires_grad for weight in model.policy.parameters())


def test_a_model_in_wrappers_needs_its_environment():
    env = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), np.negative, None)
    with pytest.raises(feint.InputError, match="wrapped in TransformObservation; give `env`"):
        as_policy(PPO("MlpPolicy", env))
