"""ONNX, TorchScript and torch.export files, against the modules and the runtimes that they came from."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from torch import nn

import formats
import gpu
import toys
import zoo
from feint.attacks import NamedAttack
from feint.base.errors import InputError
from feint.commands.check import PolicyCheck
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.graph import export
from feint.victims.inspection import inspect_policy, probes
from feint.victims.networks.batching import RowByRow

ROBOTS = Path(__file__).parents[3] / "shared" / "victims" / "robots"
SUFFIXES = list(formats.SUFFIXES.values())
WEIGHT = torch.tensor([[0.0, 0, 0, 0], [0.1, 0.5, 10, 2]])
LINEAR = "float[4, 2] w = {0, 0.1, 0, 0.5, 0, 10, 0, 2}"


def saved(module, example, file, **options):
    """By the older ONNX exporter unless told, which is several times faster."""
    return formats.save(module, example, file, **{"dynamo": False, **options})


def loaded(file, env="CartPole-v1", output=()):
    options = {"output": output.split(",")} if output else {}
    return load_policy(str(file), Recipe.parse(env), **options)[0]


def written(folder, text):
    onnx.save(parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "mine": 1]> {text}'), folder / "policy.onnx")
    return folder / "policy.onnx"


def attacked(policy, eps=0.1, steps=6):
    tape = toys.transitions(policy, NamedAttack("pgd").attack, [0, 1, 2], steps, norm="l2", eps=eps)
    return [(step.delivered, step.action) for step in tape]


@pytest.fixture(scope="module", params=["mlp", "cnn", "lstm"])
def model(request, tmp_path_factory):
    """The model, its environment, and the policy that its zip gives."""
    if request.param == "lstm":
        sizes = {"lstm_hidden_size": 8, "n_lstm_layers": 2}
        made, env = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", policy_kwargs=sizes, seed=0), "CartPole-v1"
    elif request.param == "cnn":
        made, env = PPO("CnnPolicy", formats.Catch(), seed=0), f"{formats.__file__}:Catch"
    else:
        made, env = PPO("MlpPolicy", "Pendulum-v1", seed=0), "Pendulum-v1"
    file = tmp_path_factory.mktemp("model") / "model.zip"
    zoo.scrambled(made).save(file)
    return made, env, loaded(file, env)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_is_attacked_as_its_zip_is_and_becomes_a_card(model, suffix, tmp_path):
    made, env, original = model
    file = formats.export_model(made, tmp_path / f"policy{suffix}", dynamo=False)
    policy = loaded(file, env, "action" if env == "Pendulum-v1" else "logits")
    assert not isinstance(policy.way, RowByRow)
    seen = probes(policy.recipe, 5).requires_grad_()
    outputs = [each(seen, each(seen, each.initial_memory(5)).memory).actions.parameters for each in (policy, original)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    if env != f"{formats.__file__}:Catch":
        torch.testing.assert_close(attacked(policy), attacked(original), atol=1e-3, rtol=0)
    outputs = [each(seen, each.initial_memory(5)).actions.parameters[:, 0].sum() for each in (policy, original)]
    torch.testing.assert_close(*(torch.autograd.grad(output, seen) for output in outputs), atol=1e-5, rtol=1e-3)
    export.export(policy, tmp_path / "card")
    assert np.allclose(toys.played(loaded(tmp_path / "card", env), 8), toys.played(original, 8), atol=1e-4)


@pytest.mark.skipif(not ROBOTS.exists(), reason="needs the robot controllers")
@pytest.mark.parametrize("name", formats.ROBOTS)
def test_a_robot_acts_as_in_its_own_runtime_and_pgd_at_zero_replays_it(name):
    file, recipe = formats.robot(ROBOTS, name)
    episodes = [formats.recorded(file, recipe, seed, 20) for seed in range(3)]
    assert formats.largest_difference(file, recipe, episodes) < 1e-5
    policy = load_policy(str(file), recipe)[0]
    clean = [(step.delivered, step.action) for step in toys.transitions(policy, None, [0, 1, 2], 6)]
    torch.testing.assert_close(attacked(policy, 0), clean, atol=0, rtol=0)
    assert (attacked(policy, steps=1)[0][1] - clean[0][1]).abs().max() > 0.01


class InPlace(nn.Module):
    """A batch of one is built in, and it overwrites its state."""

    def __init__(self):
        super().__init__()
        self.core, self.head = nn.GRU(3, 5), nn.Linear(5, 1)
        self.register_buffer("hidden", torch.zeros(1, 1, 5))

    def forward(self, x):
        output, hidden = self.core(x.view(1, 1, 3), self.hidden)
        self.hidden[:] = hidden
        return self.head(output[0])


class Counting(InPlace):
    """It also counts its steps, and branches on what it sees."""

    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        output, hidden = self.core(x.view(1, 1, 3), self.hidden)
        self.hidden[:] = hidden
        return self.head(output[0]) + (0.1 * self.steps if x[0, 2] > 0 else 0.0)


@pytest.mark.parametrize(("kind", "suffix"), [(InPlace, ".pt"), (InPlace, ".pt2"), (Counting, ".pt")])
def test_state_in_place_is_each_episodes_own_and_no_probe_advances_it(kind, suffix, tmp_path):
    def made():
        torch.manual_seed(0)
        return kind().requires_grad_(False)

    file = tmp_path / f"policy{suffix}"
    torch.jit.script(made()).save(file) if suffix == ".pt" else saved(made(), (torch.zeros(1, 3),), file)
    policy = loaded(file, "Pendulum-v1")
    assert "gradients" in inspect_policy(policy).offers
    tape = attacked(policy)
    if kind is InPlace:
        export.export(policy, tmp_path / "card")
        torch.testing.assert_close(attacked(loaded(tmp_path / "card", "Pendulum-v1")), tape, atol=1e-4, rtol=0)
    for row in range(3):
        module = made()
        for delivered, action in tape:
            torch.testing.assert_close(action[row], module(delivered[row : row + 1])[0], atol=1e-5, rtol=0)


def test_a_branch_on_a_rare_value_is_not_traced_away(tmp_path):
    class Rare(nn.Module):
        def forward(self, x):
            return x[:, :1] + (1.0 if x[0, 0] > 50 else 0.0)

    torch.jit.script(Rare()).save(tmp_path / "policy.pt")
    policy = loaded(tmp_path / "policy.pt", "Pendulum-v1")
    assert policy(torch.tensor([[0.0, 0, 0], [60, 0, 0]])).actions.mean.tolist() == [[0], [61]]


class Keys(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(7, 3)

    def forward(self, seen):
        return self.head(torch.cat([seen["a"], 2 * seen["b"], seen["camera"].mean((2, 3)) / 255], 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_dict_goes_to_the_inputs_that_have_its_keys(suffix, tmp_path):
    module, env = Keys(), {"id": "toys:Mixed-v0", "kwargs": {"extra": ["camera"]}}
    example = {"a": torch.zeros(1, 2), "b": torch.zeros(1, 2), "camera": torch.zeros(1, 3, 36, 40)}
    arguments = (example, {}) if suffix == ".onnx" else (example,)
    policy = loaded(saved(module, arguments, tmp_path / f"p{suffix}", input_names=list(example)), env, "q_values")
    seen = probes(policy.recipe, 5)
    torch.testing.assert_close(policy(seen).q_values, module(seen | {"camera": seen["camera"].movedim(-1, 1)}))
    if suffix == ".onnx":
        with pytest.raises(InputError, match="b and a of the observation have one shape"):
            loaded(saved(module, arguments, tmp_path / "nameless.onnx"), env, "q_values")


def balancer():
    layer = nn.Linear(4, 2, bias=False)
    layer.weight.data = WEIGHT.clone()
    return layer


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("example", [torch.zeros(4), torch.zeros(5, 4), torch.zeros(1, 4).double()])
def test_any_built_in_batch_and_float64_work(suffix, example, tmp_path):
    policy = loaded(saved(balancer().to(example.dtype), (example,), tmp_path / f"p{suffix}"), output="logits")
    seen = torch.randn(7, 4)
    torch.testing.assert_close(policy(seen).actions.logits, seen @ WEIGHT.T)
    assert "gradients" in inspect_policy(policy).offers


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_scores_are_not_guessed_and_their_meaning_is_in_the_digest(suffix, tmp_path):
    file, cartpole = saved(balancer(), (torch.zeros(1, 4),), tmp_path / f"p{suffix}"), Recipe.parse("CartPole-v1")
    with pytest.raises(InputError, match=r"--output\) as logits, q_values or probabilities"):
        loaded(file)
    with pytest.raises(InputError, match="does not name its environment"):
        load_policy(str(file))
    with pytest.raises(InputError, match=r"does not fit Acrobot-v1.*\[(1, )?6\]"):
        loaded(file, "Acrobot-v1", "logits")
    with pytest.raises(InputError, match=r"fits the actions Box"):
        three = saved(nn.Linear(4, 3), (torch.zeros(1, 4),), tmp_path / f"three{suffix}")
        loaded(three, {"id": "toys:Still-v0", "kwargs": {"state": [0, 0, 0, 0], "actions": 0}})
    digests = [load_policy(str(file), cartpole, output=[role])[1] for role in ("logits", "q_values")]
    shutil.move(file, tmp_path / "renamed.zip")
    assert digests[0] == load_policy(str(tmp_path / "renamed.zip"), cartpole, output=["logits"])[1] != digests[1]


class AsTheLibraryAdvises(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observation):
        return self.policy(observation, deterministic=True)


def test_the_export_in_the_guide_of_stable_baselines3(tmp_path):
    model = zoo.scrambled(PPO("MlpPolicy", "Pendulum-v1", seed=0))
    file = saved(AsTheLibraryAdvises(model.policy), (torch.zeros(1, 3),), tmp_path / "continuous.onnx")
    with pytest.raises(InputError, match="several of its outputs could be the one that acts"):
        loaded(file, "Pendulum-v1")
    seen = torch.randn(4, 3)
    decision = loaded(file, "Pendulum-v1", "action,value,ignore")(seen)
    torch.testing.assert_close(decision.value, model.policy.predict_values(seen)[:, 0])
    model = zoo.scrambled(PPO("MlpPolicy", "CartPole-v1", seed=0))
    policy = loaded(saved(AsTheLibraryAdvises(model.policy), (torch.zeros(1, 4),), tmp_path / "discrete.onnx"))
    seen = torch.randn(4, 4)
    torch.testing.assert_close(policy(seen).actions.logits, model.policy.get_distribution(seen).distribution.logits)
    assert not policy.no_gradient
    assert list(toys.played(policy, 20)) == list(zoo.libraries_actions(model, zoo.vector("CartPole-v1"), 20))


@pytest.mark.parametrize(
    ("nodes", "operator"),
    [
        ("k = Constant<value_float=1000.0>() s = Mul(x, k) r = Round(s) logits = MatMul(r, w)", "Round"),
        ("r = Shrink<lambd=0.0>(x) logits = MatMul(r, w)", "Shrink"),
    ],
)
def test_without_a_gradient_it_names_the_operator_and_takes_the_other_attacks(nodes, operator, tmp_path):
    file = written(tmp_path, f"g (float[1, 4] x) => (float[1, 2] logits) <{LINEAR}> {{ {nodes} }}")
    suite = {"victims": {"v": {"load": str(file), "env": "CartPole-v1"}}, "threats": {"norm": "linf", "eps": 0.3}}
    suite |= {"attacks": ["pgd", "square"], "episodes": 2, "max_steps": 60}
    clean, pgd, square = toys.run_inline(suite, tmp_path / "run")[1]
    assert pgd.status == "not_applicable" and operator in pgd.reason
    assert [episode["return"] for episode in clean.episodes] == [60, 60]
    assert max(episode["return"] for episode in square.episodes) < 60


def test_memory_is_paired_by_name_before_order(tmp_path):
    graph = """g (float[N, 1] a_in, float[N, 3] obs, float[N, 1] b_in) => (float[N, 1] b_out, float[N, 1] a_out,
        float[N, 1] y) <float one = {1}, float ten = {10}, float[3, 1] w = {1, 0, 0}> {
        a_out = Add(a_in, one) b_out = Add(b_in, ten) m = MatMul(obs, w) d = Sub(b_in, a_in) y = Add(m, d) }"""
    policy = loaded(written(tmp_path, graph), "Pendulum-v1")
    memory = policy(torch.zeros(2, 3), policy.initial_memory(2)).memory
    assert policy(torch.ones(2, 3), memory).actions.mean.tolist() == [[10], [10]]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(float[1, 4] x) => (float[1, 2] y) { y = mine.Secret(x) }", "onnxruntime cannot run it.*Secret"),
        (
            f"(float[1, 4] x, float[1, 7] goal) => (float[1, 2] logits) <{LINEAR}> "
            "{ g = ReduceSum(goal) m = MatMul(x, w) logits = Mul(m, g) }",
            r"its input goal: \[1, 7\] is no part of the observation",
        ),
    ],
)
def test_a_graph_that_cannot_play_is_refused_by_name(graph, message, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded(written(tmp_path, f"g {graph}"))


def test_a_file_that_draws_gets_a_warning(tmp_path):
    nodes = "m = MatMul(x, w) noise = RandomNormalLike(m) logits = Add(m, noise)"
    policy = loaded(written(tmp_path, f"g (float[1, 4] x) => (float[1, 2] logits) <{LINEAR}> {{ {nodes} }}"))
    assert "draws random numbers (RandomNormalLike)" in policy.warnings[0]


def test_external_data_is_read_shipped_and_in_the_digest(tmp_path):
    def write(sign):
        layer = balancer()
        layer.weight.data *= sign
        model = onnx.load(saved(layer, (torch.zeros(1, 4),), tmp_path / "p.onnx", output_names=["logits"]))
        (tmp_path / "w.bin").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "p.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
        return load_policy(str(tmp_path / "p.onnx"), Recipe.parse("CartPole-v1"))

    (_, first), (policy, second) = write(-1), write(1)
    assert first != second and policy.files == (tmp_path / "p.onnx", tmp_path / "w.bin")
    assert len(toys.played(policy, 100)) == 100
    (tmp_path / "w.bin").write_bytes(bytes(5))
    with pytest.raises(InputError, match=r"w.bin, which holds its weights, is cut off"):
        loaded(tmp_path / "p.onnx")
    (tmp_path / "w.bin").unlink()
    with pytest.raises(InputError, match=r"w.bin, which is not beside it"):
        loaded(tmp_path / "p.onnx")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_download_needs_trust_unless_it_is_onnx(suffix, tmp_path, monkeypatch):
    file = saved(balancer(), (torch.zeros(1, 4),), tmp_path / f"policy{suffix}")
    zoo.hub_cache(tmp_path / "cache", "owner/name", {file.name: file})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    source = {"load": "hf://owner/name", "env": "CartPole-v1", "output": "logits"}
    if suffix != ".onnx":
        with pytest.raises(InputError, match="--trust-remote-code"):
            PolicyCheck.of(source, {})
    assert PolicyCheck.of(source, {"episodes": 1, "trust_remote_code": suffix != ".onnx"}).clean[0] == 500


def test_a_wrong_file_is_called_what_it_is(tmp_path):
    whole = {suffix: saved(balancer(), (torch.zeros(1, 4),), tmp_path / f"p{suffix}") for suffix in SUFFIXES}
    torch.save(balancer().state_dict(), tmp_path / "weights")
    torch.save(balancer().state_dict(), tmp_path / "old", _use_new_zipfile_serialization=False)
    contents = [
        ((tmp_path / "weights").read_bytes(), "from torch.save, such as a state_dict"),
        ((tmp_path / "old").read_bytes(), "from torch.save, such as a state_dict"),
        (b"\x80\x04\x95\x02\x00K\x01.", "is a pickle"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "a web page"),
        (b"\x1f\x8b\x08\x00", "is compressed"),
        (b"\x1c\x00\x00\x00TFL3", "TensorFlow Lite"),
        (b"some notes", "is no ONNX, TorchScript or torch.export file"),
        *((file.read_bytes()[:cut], "is cut off") for file in whole.values() for cut in (60, -3)),
    ]
    for content, message in contents:
        for suffix in SUFFIXES:
            (tmp_path / f"wrong{suffix}").write_bytes(content)
            with pytest.raises(InputError, match=message):
                loaded(tmp_path / f"wrong{suffix}", output="logits")
    PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "model.onnx")
    assert loaded(tmp_path / "model.onnx").description.startswith("stable-baselines3")
    with pytest.raises(InputError, match="`output` is for a module, or an ONNX"):
        loaded(tmp_path / "model.onnx", output="logits")


class Tupled(nn.Module):
    def __init__(self):
        super().__init__()
        self.core, self.head = nn.LSTM(3, 5, 2), nn.Linear(5, 1)

    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor]):
        output, state = self.core(x.unsqueeze(0), state)
        return self.head(output.squeeze(0)), state


class Optionally(Tupled):
    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor] | None = None):
        output, later = self.core(x.unsqueeze(0), state)
        return self.head(output.squeeze(0)), later


class Resets(Tupled):
    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor], episode_starts):
        keep = (1 - episode_starts).view(1, -1, 1)
        output, state = self.core(x.unsqueeze(0), (keep * state[0], keep * state[1]))
        return self.head(output.squeeze(0)), state


@pytest.mark.parametrize(
    ("kind", "suffix"), [(Tupled, ".pt"), (Optionally, ".pt"), (Resets, ".pt"), (Resets, ".pt2"), (Resets, ".onnx")]
)
def test_memory_as_arguments(kind, suffix, tmp_path):
    module, state, file = kind(), (torch.zeros(2, 1, 5), torch.zeros(2, 1, 5)), tmp_path / f"p{suffix}"
    starts = (torch.zeros(1),) if kind is Resets else ()
    if suffix == ".pt":
        torch.jit.script(module).save(file)
    else:
        names = ["obs", "h", "c", "episode_starts"]
        free = {"obs": [0], "h": [1], "c": [1], "episode_starts": [0]}
        saved(module, (torch.zeros(1, 3), state, *starts), file, input_names=names, dynamic_axes=free)
    for delivered, action in attacked(loaded(file, "Pendulum-v1")):
        expected, state = module(delivered[:1], state, *starts)
        torch.testing.assert_close(action[:1], expected, atol=1e-5, rtol=0)


def test_every_attack_runs_on_a_recurrent_file(tmp_path):
    made = zoo.scrambled(RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", policy_kwargs={"lstm_hidden_size": 4}, seed=0))
    victim = {"load": formats.export_model(made, tmp_path / "p.onnx", dynamo=False), "env": "Pendulum-v1"}
    ran = gpu.outcomes(tmp_path / "run", "cpu", victim, {"norm": "linf", "eps": 0.1}, gpu.EVERY_ATTACK)
    assert ran.keys() >= {"pgd", "aat", "lookahead", "pa_ad", "auto"}


def test_the_extra_is_named(tmp_path, monkeypatch):
    file = saved(balancer(), (torch.zeros(1, 4),), tmp_path / "p.onnx")
    monkeypatch.delitem(sys.modules, "feint.victims.files.onnx.runtime", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install '.\[onnx\]'"):
        loaded(file)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_gets_the_certificate_of_its_module(suffix, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2, bias=False), nn.Flatten())
    sources = {"module": module, "file": saved(module, (torch.zeros(1, 4),), tmp_path / f"p{suffix}")}
    victims = {name: {"load": source, "env": "CartPole-v1", "output": "logits"} for name, source in sources.items()}
    suite = {"victims": victims, "threats": {"norm": "linf", "eps": 0.05, "certify": True}, "attacks": "random"}
    outcomes = toys.run_inline(suite | {"episodes": 2, "max_steps": 9}, tmp_path / "run")[1]
    assert outcomes[1].certificate == outcomes[3].certificate and outcomes[3].certificate["certified_share"] > 0
