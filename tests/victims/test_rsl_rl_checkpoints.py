"""rsl_rl's checkpoints, against the library's own inference policy."""

import argparse
import re

import numpy as np
import pytest
import torch

pytest.importorskip("rsl_rl")

from rsl_rl.runners import DistillationRunner
from rsl_rl.utils import resolve_nn_activation
from tensordict import TensorDict

import rsl_task
from feint.base.errors import InputError
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.graph.export import export
from feint.victims.rsl_rl.config import ACTIVATIONS
from rsl_task import GROUPS, config, train

TASK = Recipe(id=f"{rsl_task.FILE}:ballbot")
GROUPED = Recipe(id=TASK.id, groups=GROUPS)
STEPS = torch.randn(4, 5, 6, generator=torch.Generator().manual_seed(0)) / 5
LSTM = {"class_name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 8, "rnn_num_layers": 2}
GRU = LSTM | {"rnn_type": "gru"}


def drawn_from(kind, **more):
    return {"distribution_cfg": {"class_name": f"{kind}Distribution", **more}}


def grouped(observation):
    return TensorDict({"policy": observation[:, :4], "command": observation[:, 4:]}, [len(observation)])


def decisions(policy):
    memory = policy.initial_memory(STEPS.shape[1])
    for observation in STEPS:
        decision = policy(observation, memory)
        memory = decision.memory
        yield decision


@torch.no_grad()
def outputs(model):
    model.eval().reset()
    return torch.stack([model(grouped(observation)) for observation in STEPS])


def assert_acts_as(policy, model):
    ours = torch.stack([decision.actions.greedy() for decision in decisions(policy)])
    torch.testing.assert_close(ours, outputs(model), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("actor", "critic"),
    [
        ({}, {"activation": "tanh"}),
        ({"obs_normalization": False, "activation": "relu"} | drawn_from("Gaussian", std_type="log"), {}),
        (drawn_from("Gaussian", init_std=2.0, std_range=(0.1, 0.7)), LSTM),
        (LSTM, LSTM),
        (GRU, {}),
        (drawn_from("HeteroscedasticGaussian"), {}),
        (drawn_from("HeteroscedasticGaussian", std_type="log"), {}),
        (drawn_from("SquashedGaussian", action_range=([-1, 0], [2, 3])), {}),
        (drawn_from("Beta", action_range=(-2.0, 1.0)), {}),
    ],
)
def test_it_acts_draws_and_values_as_rsl_rl_does(tmp_path, actor, critic):
    runner = train(tmp_path, config(actor, critic))
    theirs = runner.get_inference_policy()
    policy, _ = load_policy(str(tmp_path), TASK)
    assert policy.recipe.groups == tuple(GROUPS)
    assert_acts_as(policy, theirs)
    values = torch.stack([decision.value for decision in decisions(policy)])
    torch.testing.assert_close(values, outputs(runner.alg.critic)[..., 0])
    theirs.reset()
    theirs(grouped(STEPS[0]), stochastic_output=True)
    actions = next(decisions(policy)).actions
    if "Beta" in str(actor):
        assert actions.log_std is None
    else:
        std = actions.log_std.exp() / getattr(actions, "radius", 1)
        torch.testing.assert_close(std.expand(5, 2), theirs.output_std.expand(5, 2))
    if theirs.obs_normalization:
        torch.testing.assert_close(policy.normalizer.std, theirs.obs_normalizer.std + theirs.obs_normalizer.eps)
    else:
        assert policy.normalizer is None


def test_each_activation_is_the_one_that_rsl_rl_means():
    assert {name: type(resolve_nn_activation(name)) for name in ACTIVATIONS} == ACTIVATIONS


def test_a_student_sees_its_own_groups(tmp_path):
    plain = config(GRU)
    settings = config(
        student=plain["actor"],
        teacher=plain["critic"],
        algorithm={"class_name": "Distillation"},
        obs_groups={"student": GROUPS, "teacher": ["policy"]},
    )
    runner = train(tmp_path, settings, 0, DistillationRunner)
    policy, _ = load_policy(str(tmp_path), TASK)
    assert_acts_as(policy, runner.get_inference_policy())
    assert next(decisions(policy)).value is None


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("role", ["actor", "student"])
def test_the_layouts_in_which_all_models_were_one(tmp_path, version, role):
    """The names are those that rsl_rl 2.3.3 and 3.3.0 write."""
    runner = train(tmp_path, config(LSTM, GRU))
    other = "critic" if role == "actor" else "teacher"
    saved = {"model_state_dict": {}, "iter": 1, "infos": None}
    for name, model, entry in ((role, runner.alg.actor, "obs"), (other, runner.alg.critic, "privileged_obs")):
        for key, tensor in model.state_dict().items():
            part, _, rest = key.partition(".")
            names = {"mlp": name, "rnn": f"memory_{name[0]}", "obs_normalizer": f"{name}_obs_normalizer"}
            if part == "obs_normalizer" and version == 2:
                saved.setdefault(f"{entry}_norm_state_dict", {})[rest] = tensor
            else:
                saved["model_state_dict"][f"{names[part]}.{rest}" if part in names else "std"] = tensor
    torch.save(saved, tmp_path / "model_1.pt")
    (tmp_path / "params" / "agent.yaml").write_text(
        "policy: {activation: elu}\nobs_groups: {policy: [policy, command]}"
    )
    policy, _ = load_policy(str(tmp_path), TASK)
    assert_acts_as(policy, runner.get_inference_policy())
    assert (next(decisions(policy)).value is None) == (role == "student")


@pytest.fixture
def run(tmp_path):
    train(tmp_path, config())
    return tmp_path


def test_a_folder_stands_for_its_latest_checkpoint(run):
    for name in ("model_900.pt", "model_1000.pt"):
        (run / name).write_bytes((run / "model_1.pt").read_bytes())
    assert load_policy(str(run), TASK)[0].description.endswith("model_1000.pt")
    (run / "model_1100.pt").write_bytes((run / "model_1.pt").read_bytes()[:999])
    with pytest.raises(InputError, match=r"model_1100\.pt, is cut off"):
        load_policy(str(run), TASK)


def test_the_activation_is_never_guessed(run):
    _, content = load_policy(str(run), TASK)
    (run / "params" / "agent.yaml").unlink()
    with pytest.raises(InputError, match=re.escape("--args '{activation: elu}'")):
        load_policy(str(run / "model_1.pt"), GROUPED)
    with pytest.raises(InputError, match=r"takes 6 numbers.*the `groups` that it saw"):
        load_policy(str(run), TASK, args={"activation": "elu"})
    digests = [load_policy(str(run), GROUPED, args={"activation": name})[1] for name in ("elu", "relu")]
    assert digests[0] != digests[1] != content


@pytest.mark.parametrize("critic_groups", [["policy"], GROUPS[::-1]])
def test_a_critic_that_saw_anything_else_is_left_out(tmp_path, critic_groups):
    train(tmp_path, config(obs_groups={"actor": GROUPS, "critic": critic_groups}))
    assert next(decisions(load_policy(str(tmp_path), TASK)[0])).value is None
    (tmp_path / "params" / "agent.yaml").unlink()
    assert next(decisions(load_policy(str(tmp_path), GROUPED, args={"activation": "elu"})[0])).value is None


def test_actions_are_clipped_as_the_runs_wrapper_clipped_them(tmp_path):
    theirs = train(tmp_path, config(clip_actions=0.01)).get_inference_policy()
    ours = next(decisions(load_policy(str(tmp_path), TASK)[0])).actions.greedy()
    torch.testing.assert_close(ours, outputs(theirs)[0].clamp(-0.01, 0.01))


class Touches:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


def test_neither_the_checkpoint_nor_its_config_runs_code(run):
    mark = run / "mark"
    saved = torch.load(run / "model_1.pt")
    torch.save(saved | {"infos": [Touches(mark), argparse.Namespace(rate=np.float64(1))]}, run / "model_1.pt")
    with (run / "params" / "agent.yaml").open("a") as file:
        file.write(f"hook: !!python/object/apply:builtins.open ['{mark}', w]\nclass: !!python/name:no.Such ''\n")
    load_policy(str(run), TASK)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("weights", "args", "message"),
    [
        ({"cnns.camera.0.weight": torch.zeros(1)}, {}, "is a CNN model.*export it as ONNX"),
        ({"encoder.weight": torch.zeros(1)}, {}, "since it has encoder.weight"),
        ({}, {"class_name": "mine.models:Mirrored"}, "its model is a Mirrored"),
        ({}, drawn_from("Laplace"), "come from a LaplaceDistribution"),
        ({}, {"activation": "elo"}, "did you mean 'elu'"),
        ({}, {"activaton": "elu"}, "did you mean 'activation'"),
    ],
)
def test_what_it_cannot_rebuild_is_refused_by_name(run, weights, args, message):
    saved = torch.load(run / "model_1.pt")
    saved["actor_state_dict"] |= weights
    torch.save(saved, run / "model_1.pt")
    with pytest.raises(InputError, match=message):
        load_policy(str(run), TASK, args=args)


def test_two_numbers_for_each_action_are_not_guessed_at(tmp_path):
    theirs = train(tmp_path, config(drawn_from("Beta"))).get_inference_policy()
    (tmp_path / "params" / "agent.yaml").unlink()
    with pytest.raises(InputError, match="two numbers for each action"):
        load_policy(str(tmp_path), GROUPED, args={"activation": "elu"})
    assert_acts_as(load_policy(str(tmp_path), GROUPED, args={"activation": "elu"} | drawn_from("Beta"))[0], theirs)


@pytest.mark.parametrize(("actor", "name"), [({}, "policy.pt"), (LSTM, "policy.pt"), (GRU, "policy.onnx")])
def test_rsl_rls_own_exports_act_alike(tmp_path, actor, name):
    runner = train(tmp_path, config(actor))
    write = runner.export_policy_to_onnx if name.endswith("onnx") else runner.export_policy_to_jit
    write(str(tmp_path), name)
    assert_acts_as(load_policy(str(tmp_path / name), GROUPED)[0], runner.get_inference_policy())


@pytest.mark.parametrize("actor", [LSTM, GRU | drawn_from("HeteroscedasticGaussian")])
def test_it_becomes_a_card(tmp_path, actor):
    runner = train(tmp_path / "run", config(actor))
    export(load_policy(str(tmp_path / "run"), TASK)[0], tmp_path / "card")
    policy, _ = load_policy(str(tmp_path / "card"), TASK)
    assert policy.recipe.groups == tuple(GROUPS)
    assert_acts_as(policy, runner.get_inference_policy())
