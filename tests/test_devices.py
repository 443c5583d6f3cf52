"""What a GPU gives, against the CPU. These run only where torch has CUDA."""

import numpy as np
import pytest
import torch

import feint
import toys
from feint.attacks import ATTACKS
from feint.reporting import mirroring

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
EVERY = [{name: toys.TINY.get(name)} for name in ATTACKS.names()]


def outcomes(tmp_path, device, victim, threat, attacks=EVERY, store=""):
    suite = {"victims": {"v": victim}, "threats": threat, "attacks": attacks, "episodes": 3, "max_steps": 12}
    if threat.get("access") == "black_box":
        suite["substitutes"] = {"a": victim, "b": victim}
    _, found = toys.run_inline(suite, tmp_path / f"{device}{store}", device)
    assert [outcome.reason for outcome in found if outcome.status == "failed"] == []
    return {outcome.cell.attack.name: outcome for outcome in found if outcome.status == "ok"}


def column(outcome, name):
    return [episode.get(name, 0) for episode in outcome.episodes]


def agree(tmp_path, victim, threat, attacks=EVERY):
    cpu, gpu, again = (
        outcomes(tmp_path, d, victim, threat, attacks, s) for d, s in (("cpu", ""), ("cuda", ""), ("cuda", "2"))
    )
    assert cpu.keys() == gpu.keys() and column(cpu["none"], "trajectory") == column(gpu["none"], "trajectory")
    assert column(cpu["fgsm"], "max_norm") == pytest.approx(column(gpu["fgsm"], "max_norm"), rel=1e-3)
    for name, outcome in gpu.items():
        assert set(column(outcome, "device")) == {torch.cuda.get_device_name()}
        assert max(column(outcome, "max_norm")) <= threat["eps"] * (1 + 1e-6)
        assert (outcome.fitted, column(outcome, "trajectory")) == (
            again[name].fitted,
            column(again[name], "trajectory"),
        )
    return cpu, gpu


@pytest.mark.parametrize(
    "threat",
    [
        {"norm": "l2", "eps": 8},
        {"norm": "l1", "eps": 400, "access": "black_box"},
        {"norm": "linf", "eps": 0.2, "surface": "newest_frame"},
    ],
)
def test_every_attack_on_pixels(tmp_path, threat):
    cpu, gpu = agree(tmp_path, str(toys.write_atari_card(tmp_path / "card")), threat)
    assert np.mean(column(gpu["pgd"], "flip_rate")) == pytest.approx(np.mean(column(cpu["pgd"], "flip_rate")), abs=0.1)


def test_every_attack_on_a_linear_policy_plays_the_same_episodes(tmp_path):
    cpu, gpu = agree(tmp_path, str(toys.write_balancer_card(tmp_path / "card")), {"norm": "linf", "eps": 0.3})
    for name in ("random", "fgsm", "pgd"):
        assert column(cpu[name], "trajectory") == column(gpu[name], "trajectory")


@pytest.mark.parametrize(
    ("algorithm", "policy", "env"),
    [
        ("PPO", "MultiInputPolicy", "toys:Mixed-v0"),
        ("SAC", "MlpPolicy", "Pendulum-v1"),
        ("DQN", "MlpPolicy", "Acrobot-v1"),
        ("RecurrentPPO", "MlpLstmPolicy", "Pendulum-v1"),
    ],
)
@pytest.mark.parametrize("exported", [False, True])
def test_stable_baselines3_and_its_export(tmp_path, algorithm, policy, env, exported):
    import sb3_contrib
    import stable_baselines3

    from feint.envs.recipe import Recipe
    from feint.victims import export, load_policy

    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    kind(policy, env, device="cpu", seed=0).save(tmp_path / "model.zip")
    victim = {"load": str(tmp_path / "model.zip"), "env": env}
    if exported:
        export.export(load_policy(victim["load"], Recipe(id=env))[0], tmp_path / "card")
        victim["load"] = str(tmp_path / "card")
    cpu, gpu = (outcomes(tmp_path, device, victim, {"norm": "l2", "eps": 2}) for device in ("cpu", "cuda"))
    assert column(gpu["none"], "return") == pytest.approx(column(cpu["none"], "return"), rel=1e-3)
    assert column(gpu["fgsm"], "return") == pytest.approx(column(cpu["fgsm"], "return"), rel=1e-2)


def test_ray_gives_pixels_the_gpu_and_rllib_learns_on_it(ray_session, tmp_path, monkeypatch):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    pong, team = {"env": "ALE/Pong-v5", "steps": 128}, {"id": "pettingzoo/squads", "kwargs": {"game": "battle"}}
    victims = {
        "ppo": {"train": {"algorithm": "ppo", **pong, "batch": 64, "check_every": 128, "check_episodes": 1}},
        "dqn": {"train": {"algorithm": "dqn", **pong, "warm_up": 0, "buffer": 999, "check_episodes": 1}},
        "rainbow": {"train": {"algorithm": "rainbow", **pong, "warm_up": 0, "buffer": 999, "check_episodes": 1}},
        "qmix": {"train": {"algorithm": "qmix", "env": team, "steps": 400}},
    }
    suite = {
        "victims": victims,
        "threats": {"norm": "linf", "eps": 0.1},
        "attacks": "pgd",
        "episodes": 2,
        "max_steps": 9,
    }
    card = torch.cuda.get_device_name()
    auto = feint.run(suite | {"resources": {"train": {"gpus": 0.5}}}, out=tmp_path / "auto", quiet=True)
    assert list(auto["reason"]) == [""] * 8 and list(auto["device"]) == [card] * 6 + ["cpu"] * 2
    forced = feint.run(suite | {"device": "cuda", "seed": 5}, out=tmp_path / "auto", quiet=True)
    assert list(forced["reason"]) == [""] * 8 and set(forced["device"]) == {card}
