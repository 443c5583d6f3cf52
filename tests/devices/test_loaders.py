"""A policy from every registered loader, and its export, on a GPU."""

from functools import partial

import pytest
import sb3_contrib
import stable_baselines3
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env
from stable_baselines3.common.vec_env import VecNormalize

import atla_files
import formats
import gpu
import zoo
from feint.simulators.recipe import Recipe
from feint.usercode.live import Live
from feint.victims import LOADERS, load_policy
from feint.victims.graph import export
from gpu import column

pytestmark = gpu.required
MPE = "mpe2.simple_adversary_v3"


def card(folder):
    return {"load": gpu.pixel_card(folder)}


def atla(recurrent, folder):
    atla_files.write(folder / "agent.model", recurrent)
    return {"load": str(folder / "agent.model")}


def python(function, folder):
    return {"load": f"{gpu.__file__}:{function}"}


def sb3(algorithm, network, env, folder, normalised=False, keys=None):
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    played = zoo.warmed(VecNormalize(zoo.vector(env), norm_obs_keys=keys)) if normalised else env
    zoo.scrambled(kind(network, played, device="cpu", seed=0)).save(folder / "model.zip")
    if normalised:
        played.save(str(folder / "vecnormalize.pkl"))
    return {"load": str(folder / "model.zip"), "env": env}


def file(suffix, recurrent, folder):
    if recurrent:
        model, env = sb3_contrib.RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", device="cpu", seed=0), "Pendulum-v1"
    else:
        model, env = stable_baselines3.PPO("CnnPolicy", formats.Catch(), device="cpu"), f"{formats.__file__}:Catch"
    written = formats.export_model(zoo.scrambled(model), folder / f"policy{suffix}", dynamo=False)
    return {"load": str(written), "env": env, "output": ["action" if recurrent else "logits"]}


def files(suffix):
    return {"recurrent": partial(file, suffix, True), "pixels": partial(file, suffix, False)}


def rllib(config, folder, connectors=(MeanStdFilter,), **model):
    config.env_runners(num_env_runners=0, env_to_module_connector=lambda *_: [kind() for kind in connectors])
    algorithm = config.rl_module(model_config={"fcnet_hiddens": [8], **model}).debugging(seed=0).build_algo()
    algorithm.env_runner.sample(num_timesteps=30)
    algorithm.save_to_path(str(folder))
    algorithm.stop()
    return {"load": str(folder)}


def rllib_team(folder):
    from mpe2 import simple_adversary_v3

    register_env("adversary", lambda _: ParallelPettingZooEnv(simple_adversary_v3.parallel_env()))
    config = PPOConfig().environment("adversary")
    config.multi_agent(policies={"adversary", "agent"}, policy_mapping_fn=lambda agent, _: agent.partition("_")[0])
    return rllib(config, folder, [partial(MeanStdFilter, multi_agent=True)]) | {"env": f"pettingzoo/{MPE}"}


def rsl_rl(folder):
    import rsl_task

    rsl_task.train(folder, rsl_task.config())
    return {"load": str(folder), "env": f"{rsl_task.FILE}:ballbot"}


EXAMPLES = {
    "rsl_rl": {"normalised": rsl_rl},
    "live": {"module": lambda _: {"load": Live.of(gpu.continuous())}},
    "card": {"pixels": card},
    "atla": {"plain": partial(atla, False), "recurrent": partial(atla, True)},
    "python": {"normalised": partial(python, "normalised"), "team": partial(python, "team")},
    "onnx": files(".onnx"),
    "torchscript": files(".pt"),
    "exported": files(".pt2"),
    "sb3": {
        "dict": partial(sb3, "PPO", "MultiInputPolicy", "toys:Mixed-v0", normalised=True, keys=["b"]),
        "squashed": partial(sb3, "SAC", "MlpPolicy", "Pendulum-v1"),
        "q values": partial(sb3, "QRDQN", "MlpPolicy", "Acrobot-v1"),
        "masked": partial(sb3, "MaskablePPO", "MlpPolicy", "toys:Masked-v0"),
        "recurrent": partial(sb3, "RecurrentPPO", "MlpLstmPolicy", "Pendulum-v1", normalised=True),
    },
    "rllib": {
        "dict": partial(
            rllib, PPOConfig().environment("toys:Mixed-v0"), connectors=(FlattenObservations, MeanStdFilter)
        ),
        "squashed": partial(rllib, SACConfig().environment("Pendulum-v1")),
        "q values": partial(rllib, DQNConfig().environment("Acrobot-v1")),
        "recurrent": partial(rllib, PPOConfig().environment("Pendulum-v1"), use_lstm=True, lstm_cell_size=8),
        "team": rllib_team,
    },
}


def test_every_loader_has_examples_here():
    assert set(EXAMPLES) == set(LOADERS.names())


@pytest.mark.parametrize(("loader", "kind"), [(loader, kind) for loader in EXAMPLES for kind in EXAMPLES[loader]])
def test_it_and_its_export_play_as_on_the_cpu(request, tmp_path, loader, kind):
    if loader == "rllib":
        request.getfixturevalue("ray_session")
    (tmp_path / "policy").mkdir()
    victim = EXAMPLES[loader][kind](tmp_path / "policy")
    assert LOADERS[loader].claims(victim["load"])
    env = Recipe.parse(victim["env"]) if "env" in victim else None
    options = {"output": victim["output"]} if "output" in victim else {}
    export.export(load_policy(victim["load"], env, **options)[0], tmp_path / "e")
    threat, attacks = {"norm": "l2", "eps": 2}, ["fgsm", {"pgd": gpu.SHORT}]
    cpu = gpu.outcomes(tmp_path / "cpu", "cpu", victim, threat, attacks)
    for name, source in {"itself": victim, "export": victim | {"load": str(tmp_path / "e"), "output": None}}.items():
        cuda = gpu.outcomes(tmp_path / name, "cuda", source, threat, attacks)
        assert cuda.keys() == {"none", "fgsm", "pgd"}
        for attack, outcome in cuda.items():
            assert column(outcome, "return") == pytest.approx(column(cpu[attack], "return"), rel=1e-2), name


def test_every_attack_on_an_exported_recurrent_policy(tmp_path):
    victim = sb3("RecurrentPPO", "MlpLstmPolicy", "Pendulum-v1", tmp_path, normalised=True)
    export.export(load_policy(victim["load"], Recipe.parse(victim["env"]))[0], tmp_path / "card")
    cuda = gpu.outcomes(
        tmp_path / "run", "cuda", str(tmp_path / "card"), {"norm": "linf", "eps": 0.1}, gpu.EVERY_ATTACK
    )
    assert all(0 < max(column(cuda[name], "max_norm")) <= 0.1 + 1e-6 for name in cuda.keys() - {"none"})
    assert cuda.keys() >= {"pgd", "aat", "lookahead", "pa_ad"}
