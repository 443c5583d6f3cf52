"""Objects given from Python, as in a notebook, and runs in the calling process."""

import bdb
import json
import sys
import threading

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import feint
from feint.commands.replay import replay


def balancer():
    """It pushes the cart towards where the pole falls."""
    layer = nn.Linear(4, 2, bias=False)
    layer.weight.data = torch.tensor([[0.0, 0, -1, -1], [0, 0, 1, 1]])
    return layer


def audit(policy, out, **keywords):
    usual = {"env": "CartPole-v1", "norm": "linf", "eps": 0.3, "attacks": "pgd", "episodes": 3, "max_steps": 60}
    results = feint.audit(policy, out=out, **(usual | {"workers": 0} | keywords))
    assert set(results.status) == {"ok"}, list(results.reason)
    return results


def episodes(out):
    return pd.read_csv(out / "episodes.csv")[["attack", "seed", "return", "length", "max_norm"]]


@pytest.fixture
def registered():
    class Doubled(gymnasium.envs.classic_control.CartPoleEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, 2 * reward, *rest

    gymnasium.register("Doubled-v0", entry_point=Doubled)
    yield "Doubled-v0"
    del gymnasium.registry["Doubled-v0"]


def test_a_module_gives_the_rows_of_the_same_module_in_a_file(tmp_path):
    (tmp_path / "policy.py").write_text(
        "import torch\n"
        "def make():\n"
        "    layer = torch.nn.Linear(4, 2, bias=False)\n"
        "    layer.weight.data = torch.tensor([[0.0, 0, -1, -1], [0, 0, 1, 1]])\n"
        "    return layer\n"
    )
    audit(f"{tmp_path}/policy.py:make", tmp_path / "file")
    results = audit(balancer(), tmp_path / "live", env=lambda: gymnasium.make("CartPole-v1"))
    pd.testing.assert_frame_equal(episodes(tmp_path / "file"), episodes(tmp_path / "live"))
    assert results.mean_return[0] == 60 and results.mean_return[1] < 30


def test_objects_reach_rays_workers_and_give_the_rows_of_this_process(tmp_path, ray_session, registered):
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = balancer()

        def forward(self, observation):
            return self.layer(observation)

    def make_env():
        return gymnasium.make(registered)

    victims = {
        "local class": {"load": Agent(), "env": make_env},
        "script": {"load": torch.jit.trace(balancer(), torch.zeros(1, 4)), "env": registered},
        "wrapped": feint.TorchPolicy(balancer(), make_env),
    }
    suite = {"victims": victims, "threats": {"norm": "linf", "eps": 0.3}, "attacks": "fgsm", "episodes": 2}
    for workers in (0, 2):
        results = feint.run(suite | {"max_steps": 40}, out=tmp_path / str(workers), workers=workers)
        assert list(results.mean_return[results.attack == "none"]) == [80] * 3
    pd.testing.assert_frame_equal(episodes(tmp_path / "0"), episodes(tmp_path / "2"))


def test_a_stable_baselines3_model_gives_the_rows_of_its_zip_and_trains_on(tmp_path, ray_session):
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "Pendulum-v1", n_steps=64, seed=0)
    model.save(tmp_path / "model.zip")
    audit(tmp_path / "model.zip", tmp_path / "zip", env="Pendulum-v1")
    audit(model, tmp_path / "live", env=None, workers=1)
    pd.testing.assert_frame_equal(episodes(tmp_path / "zip"), episodes(tmp_path / "live"))
    assert all(weight.requires_grad for weight in model.policy.parameters())


def test_a_result_is_reused_until_the_weights_or_the_function_change(tmp_path, capsys):
    model, gravity = balancer(), 9.8

    def make_env():
        env = gymnasium.make("CartPole-v1")
        env.unwrapped.gravity = gravity
        return env

    def computed():
        audit(model, tmp_path, env=make_env)
        return int(capsys.readouterr().err.split(" steps computed")[0].split()[-1])

    assert [computed(), computed()] == [2, 0]
    model.weight.data[0, 0] = 1e-4
    assert [computed(), computed()] == [2, 0]
    gravity = 9.81
    assert computed() == 2


def test_functions_of_one_factory_are_different_environments(tmp_path):
    def factory(limit):
        return lambda: gymnasium.make("CartPole-v1", max_episode_steps=limit)

    victims = {str(limit): {"load": balancer(), "env": factory(limit)} for limit in (5, 7)}
    suite = {"victims": victims, "threats": {"norm": "linf", "eps": 0}, "attacks": "random", "episodes": 2}
    results = feint.run(suite, out=tmp_path, workers=0)
    assert list(results.mean_return) == [5, 5, 7, 7] and results.env.nunique() == 2


def test_steps_run_on_the_calling_thread_and_leave_its_state_alone(tmp_path):
    threads = set()

    def note_thread(*_):
        threads.add(threading.get_ident())

    model = balancer()
    model.register_forward_hook(note_thread)
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    with torch.no_grad():
        results = audit(model, tmp_path, overrides={"threads": 2})
    assert threads == {threading.get_ident()} and results.mean_return[1] < 30
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()
    assert before[2] == torch.get_num_threads() and model.training and model.weight.requires_grad


class Late(gymnasium.Wrapper):
    """It raises on a seed that the checks before a run do not play."""

    def __init__(self, error):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.error = error

    def reset(self, *, seed=None, options=None):
        if seed == 1000:
            raise self.error
        return super().reset(seed=seed, options=options)


def test_a_failed_step_is_a_row_and_is_left_for_the_debugger(tmp_path):
    given = {"norm": "linf", "eps": 0.1, "attacks": "random", "seed": 1000, "workers": 0, "out": tmp_path}
    results = feint.audit(balancer(), env=lambda: Late(ZeroDivisionError), **given)
    assert set(results.status) == {"failed"} and sys.last_type is ZeroDivisionError


@pytest.mark.parametrize("error", [KeyboardInterrupt, bdb.BdbQuit])
def test_an_interrupt_or_a_quit_debugger_ends_the_run(tmp_path, error):
    with pytest.raises(KeyboardInterrupt):
        audit(balancer(), tmp_path, env=lambda: Late(error), seed=1000)
    audit(balancer(), tmp_path)


def locked():
    lock = threading.Lock()
    return lambda: (lock, gymnasium.make("CartPole-v1"))[1]


@pytest.mark.parametrize(
    ("policy", "keywords", "message"),
    [
        (balancer().state_dict(), {}, "state_dict"),
        (np.zeros(3), {}, "of type ndarray"),
        (balancer(), {"env": None}, "give `env`"),
        (balancer(), {"env": gymnasium.make("CartPole-v1")}, "give a function that makes one"),
        (balancer(), {"env": lambda: 3}, "returned int"),
        (balancer(), {"env": locked(), "workers": 1}, "cannot be sent to a worker.*workers=0"),
        (balancer(), {"workers": -1}, "workers: must be"),
    ],
)
def test_a_wrong_object_is_refused_before_any_work(tmp_path, policy, keywords, message):
    with pytest.raises(feint.InputError, match=message):
        audit(policy, tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()


def test_a_saved_run_says_that_its_objects_are_gone(tmp_path):
    audit(balancer(), tmp_path)
    assert "<iframe" in feint.show(tmp_path)._repr_html_()
    with pytest.raises(feint.InputError, match="was an object in the Python process"):
        replay(tmp_path, {}, None, None, None, 30)


def test_more_episodes_build_on_the_stored_ones_and_give_the_rows_of_a_fresh_run(tmp_path):
    attacks = ["random", "pgd", {"square": {"queries": 10}}]
    for count in (8, 12, 14):
        audit(balancer(), tmp_path / "grown", episodes=count, attacks=attacks, action_mode="sample")
    markers = [json.loads(file.read_text()) for file in (tmp_path / "grown").glob("store/evaluate/*.json")]
    assert sorted(marker["identity"]["seeds"] for marker in markers) == [[0, 8]] * 4 + [[8, 12]] * 4 + [[12, 14]] * 4
    audit(balancer(), tmp_path / "whole", episodes=14, attacks=attacks, action_mode="sample")
    pd.testing.assert_frame_equal(episodes(tmp_path / "grown"), episodes(tmp_path / "whole"))


def test_continuous_actions_are_played_again_since_their_rows_depend_on_the_batch(tmp_path):
    model = nn.Linear(3, 1)
    for count in (2, 3):
        audit(model, tmp_path, env="Pendulum-v1", episodes=count, attacks="none")
    markers = [json.loads(file.read_text()) for file in tmp_path.glob("store/evaluate/*.json")]
    assert sorted(marker["identity"]["seeds"] for marker in markers) == [[0, 2], [0, 3]]
