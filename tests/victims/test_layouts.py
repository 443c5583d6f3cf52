"""Files that are laid out as those of Unity ML-Agents, RLlib, Godot RL Agents and D4RL, loaded with no settings."""

from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import Tensor, nn

import formats
import toys
from feint.base.errors import InputError
from feint.base.seeds import Noise, Stream
from feint.simulators.recipe import Recipe
from feint.victims import as_policy, load_policy
from feint.victims.graph import export
from feint.victims.inspection import inspect_policy, probes

SUFFIXES = list(formats.SUFFIXES.values())
SEEN = torch.tensor([[0.3, -0.2, 0.5], [-0.9, 0.4, 0.1], [4.0, 3, -2]])
WEIGHT = torch.tensor([[1.0, -0.5], [0.5, 0.3], [-0.3, 0.8]])
BIAS = torch.tensor([2.0, 1, 0, 1, 0])
CHOICES = [3, 2]


class Steer(gymnasium.Env):
    observation_space = spaces.Box(-5, 5, (3,))

    def __init__(self, low=-1, high=1):
        self.action_space = spaces.Box(low, high, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def look(self):
        return self.np_random.uniform(-1, 1, 3).astype("f")

    def step(self, action):
        return self.look(), 0.0, False, False, {}


class Pick(gymnasium.Env):
    """The first action is barred at every other step, and a step pays 1 for the first legal one.

    `key` is where the observation has the mask. Without one, a method gives it.
    """

    def __init__(self, key=None):
        self.key, self.action_space = key, spaces.MultiDiscrete(CHOICES)
        self.observation_space = readings = spaces.Box(-1, 1, (5,))
        if key:
            self.observation_space = spaces.Dict({"readings": readings, key: spaces.Box(0, 1, (5,))})
        else:
            self.action_masks = self.legal

    def legal(self):
        return np.array([self.time % 2, 1, 1, 1, 1], bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look(), {}

    def look(self):
        readings = self.np_random.uniform(-0.2, 0.2, 5).astype("f")
        return {"readings": readings, self.key: self.legal().astype("f")} if self.key else readings

    def step(self, action):
        reward = float(list(action) == [1 - self.time % 2, 0])
        self.time += 1
        return self.look(), reward, False, self.time == 6, {}


def env(name, **kwargs):
    return Recipe.parse({"id": f"{__file__}:{name}", "kwargs": kwargs})


def saved(module, example, file, inputs=None, outputs=None):
    return formats.save(module, example, file, dynamo=False, input_names=inputs, output_names=outputs)


def loaded(file, recipe, output=()):
    return load_policy(str(file), recipe, **({"output": output} if output else {}))[0]


def acted(policy, seen=SEEN):
    return policy(seen, policy.initial_memory(len(SEEN))).actions


def assert_samples_as(policy, draw):
    """By the deciles of each number, at the observation that saturates it."""
    torch.manual_seed(0)
    seen = SEEN[2:].repeat(4000, 1)
    ours = policy(seen).actions.sample(Noise(range(4000), Stream.POLICY))
    deciles = torch.linspace(0.1, 0.9, 9)
    torch.testing.assert_close(ours.quantile(deciles, 0), draw(seen).quantile(deciles, 0), atol=0.06, rtol=0)


class Squashes(nn.Module):
    """As D4RL's: the mean and the deviation are from before tanh."""

    def forward(self, x, z):
        mean, log_std = x @ WEIGHT / 2, (x[:, :2] / 10 - 1).clamp(-5, 2)
        return (mean + log_std.exp() * z).tanh(), mean, log_std


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_noise_input_is_found_by_what_it_does(suffix, tmp_path):
    policy = loaded(saved(Squashes(), (SEEN[:1], torch.zeros(1, 2)), tmp_path / f"p{suffix}"), env("Steer"))
    torch.testing.assert_close(acted(policy).greedy(), (SEEN @ WEIGHT / 2).tanh())
    assert policy.initial_memory(1) is None and not policy.no_gradient
    assert_samples_as(policy, lambda x: Squashes()(x, torch.randn(len(x), 2))[0])


@pytest.mark.parametrize("output", ["action,mean,log_std", "action,ignore,ignore", "action,memory,ignore"])
def test_stated_roles_do_not_make_the_noise_a_memory(output, tmp_path):
    file = saved(Squashes(), (SEEN[:1], torch.zeros(1, 2)), tmp_path / "p.onnx")
    torch.testing.assert_close(
        acted(loaded(file, env("Steer"), output.split(","))).greedy(), (SEEN @ WEIGHT / 2).tanh()
    )


def test_a_nameless_input_is_noise_if_another_output_is_the_action_without_it(tmp_path):
    class Both(nn.Module):
        def forward(self, x, z):
            return (x @ WEIGHT + 0.3 * z).tanh(), (x @ WEIGHT).tanh()

    policy = loaded(saved(Both(), (SEEN[:1], torch.zeros(1, 2)), tmp_path / "p.pt"), env("Steer"))
    torch.testing.assert_close(acted(policy).greedy(), (SEEN @ WEIGHT).tanh())


def test_another_input_of_the_actions_size_is_not_taken_for_noise(tmp_path):
    class Aims(nn.Module):
        def forward(self, x, goal):
            return x @ WEIGHT + 0.5 * goal, x[:, :1]

    file = saved(Aims(), (SEEN[:1], torch.zeros(1, 2)), tmp_path / "p.onnx", ["obs", "goal"])
    with pytest.raises(InputError):
        loaded(file, env("Steer"))


class Unity(nn.Module):
    def __init__(self, greedy):
        super().__init__()
        self.greedy = greedy
        self.register_buffer("version", torch.tensor([3.0]))
        self.register_buffer("shape", torch.tensor([[3.0, 2.0]]))


class UnitySteers(Unity):
    def forward(self, x):
        mean = x @ WEIGHT
        action = (mean + torch.randn_like(mean) * (0 * mean + 0.7).exp()).clamp(-3, 3) / 3
        return self.version, action, self.shape, *([mean.clamp(-3, 3) / 3] if self.greedy else [])


@pytest.mark.parametrize(("suffix", "greedy"), [(".onnx", False), *((suffix, True) for suffix in SUFFIXES)])
def test_a_sampled_and_a_greedy_output_among_constants(suffix, greedy, tmp_path):
    policy = loaded(saved(UnitySteers(greedy), (SEEN[:1],), tmp_path / f"p{suffix}"), env("Steer"))
    torch.testing.assert_close(acted(policy).greedy(), (SEEN @ WEIGHT).clamp(-3, 3) / 3)
    assert not policy.warnings and not policy.no_gradient and "not used" not in "".join(policy.notices)
    if suffix == ".onnx":
        assert_samples_as(policy, lambda x: UnitySteers(False)(x)[1])


def test_a_mean_from_before_tanh_is_not_taken_for_the_greedy_action(tmp_path):
    class Both(nn.Module):
        def forward(self, x):
            return (x @ WEIGHT + torch.randn(1, 2)).tanh(), x @ WEIGHT

    with pytest.raises(InputError, match="several of its outputs"):
        loaded(saved(Both(), (SEEN[:1],), tmp_path / "p.pt"), env("Steer"))
    policy = loaded(saved(Both(), (SEEN[:1],), tmp_path / "p.onnx"), env("Steer"))
    torch.testing.assert_close(acted(policy).greedy(), (SEEN @ WEIGHT).tanh())


def test_a_module_may_return_a_sample_beside_what_it_was_drawn_from():
    steers = toys.Function(lambda x: UnitySteers(True)(x)[1::2])
    torch.testing.assert_close(acted(as_policy(steers, env("Steer"))).mean, (SEEN @ WEIGHT).clamp(-3, 3) / 3)
    picks = toys.Function(lambda x: (x[:, 2:].softmax(1).multinomial(1), x[:, 2:]))
    seen = torch.eye(4)
    torch.testing.assert_close(as_policy(picks, Recipe.parse("CartPole-v1"))(seen).actions.logits, seen[:, 2:])


class UnityPicks(Unity):
    def forward(self, readings, allowed):
        branches = ((readings + BIAS) * allowed - 1e8 * (1 - allowed)).split(CHOICES, 1)
        sampled = torch.cat([branch.softmax(1).multinomial(1) for branch in branches], 1)
        best = torch.cat([branch.softmax(1).argmax(1, keepdim=True) for branch in branches], 1)
        return self.version, sampled, self.shape, *([best] if self.greedy else [])


def returns(file, recipe, folder, attacks):
    suite = {"victims": {"v": {"load": str(file), "env": recipe.model_dump(exclude_defaults=True)}}}
    suite |= {"threats": {"norm": "linf", "eps": 0.05}, "attacks": attacks, "episodes": 2}
    return [[episode["return"] for episode in cell.episodes] for cell in toys.run_inline(suite, folder)[1]]


@pytest.mark.parametrize(("suffix", "key"), [(".onnx", None), (".onnx", "k"), (".pt", None), (".pt2", "allowed")])
def test_a_mask_input_gets_the_environments_mask_and_is_not_attacked(suffix, key, tmp_path):
    file = saved(UnityPicks(True), (torch.zeros(1, 5), torch.ones(1, 5)), tmp_path / f"p{suffix}", ["readings", "m"])
    assert returns(file, env("Pick", key=key), tmp_path / "run", ["random"]) == [[6, 6]] * 2


def test_the_logits_behind_a_draw_are_attacked_sampled_and_kept_in_a_card(tmp_path):
    file = saved(UnityPicks(False), (torch.zeros(1, 5), torch.ones(1, 5)), tmp_path / "p.onnx")
    policy = loaded(file, env("Pick"))
    traits = inspect_policy(policy)
    assert traits.samples and "gradients" in traits.offers and not traits.warnings
    export.export(policy, tmp_path / "card")
    seen = probes(policy.recipe, 4)
    expected = (seen["observation"] + BIAS).where(seen["action_mask"] > 0, -torch.inf)
    for each in (policy, loaded(tmp_path / "card", env("Pick"))):
        torch.testing.assert_close(each(seen).actions.logits.flatten(1)[:, :5], expected)


class Masked(nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, readings, mask):
        return self.rule(readings + BIAS, mask)


@pytest.mark.parametrize(
    ("rule", "name", "example"),
    [
        (lambda scores, mask: scores.where(mask, -torch.inf), "m", torch.ones(1, 5, dtype=torch.bool)),
        (lambda scores, mask: scores - 1e9 * mask, "m", torch.zeros(1, 5)),
        (lambda scores, mask: scores + mask, "action_mask", torch.zeros(1, 5)),
        (lambda scores, mask: scores + (mask.float() + 1e-8).log(), "m", torch.ones(5, dtype=torch.int64)),
    ],
)
def test_a_mask_is_written_as_the_file_reads_it(rule, name, example, tmp_path):
    file = saved(Masked(rule), (torch.zeros(1, 5), example), tmp_path / "p.onnx", ["x", name])
    assert [list(action) for action in toys.played(loaded(file, env("Pick")), 2)] == [[1, 0], [0, 0]]


def test_without_a_mask_in_the_environment_every_action_is_legal(tmp_path):
    class Balances(nn.Module):
        def forward(self, x, mask):
            return x[:, 2:] - 1e8 * (1 - mask)

    file = saved(Balances(), (torch.zeros(1, 4), torch.ones(1, 2)), tmp_path / "p.onnx")
    policy = loaded(file, Recipe.parse("CartPole-v1"))
    torch.testing.assert_close(policy(torch.eye(4)).actions.logits, torch.eye(4)[:, 2:])


def best(scores):
    return torch.stack([branch.argmax(1) for branch in scores.split(CHOICES, 1)], 1)


@pytest.mark.parametrize(("weight", "masks"), [(100.0, ()), (1e8, ("k",))])
def test_flags_with_a_large_weight_are_readings_and_with_a_huge_one_a_mask(weight, masks, tmp_path):
    module = Masked(lambda scores, flags: best(scores + weight * (flags - 1)))
    file = saved(module, (torch.zeros(1, 5), torch.ones(1, 5)), tmp_path / "p.onnx", ["readings", "k"])
    own = toys.Function(lambda seen: module(seen["readings"], seen["k"]))
    assert loaded(file, env("Pick", key="k")).mask_paths == as_policy(own, env("Pick", key="k")).mask_paths == masks


class Adds(Pick):
    def __init__(self):
        super().__init__("k")
        self.observation_space["k"] = spaces.Box(-1e9, 0, (5,))

    def look(self):
        seen = super().look()
        return seen | {"k": 1e9 * (seen["k"] - 1)}


def test_a_nameless_mask_that_is_added_to_the_logits(tmp_path):
    module = Masked(lambda scores, mask: scores + mask)
    file = saved(module, (torch.zeros(1, 5), torch.zeros(1, 5)), tmp_path / "p.onnx", ["readings", "m"])
    own = toys.Function(lambda seen: module(seen["readings"], seen["k"]))
    assert loaded(file, env("Adds")).mask_paths == as_policy(own, env("Adds")).mask_paths == ("k",)


def test_gumbel_noise_as_an_input(tmp_path):
    module = Masked(lambda scores, noise: best(scores - (-noise.log()).log()))
    file = saved(module, (torch.zeros(1, 5), torch.rand(1, 5)), tmp_path / "p.onnx", ["x", "noise"])
    assert acted(loaded(file, env("Pick")), 3 * torch.eye(5)[2:]).greedy().tolist() == [[2, 0], [0, 0], [0, 1]]


def test_gumbel_noise_inside_the_graph(tmp_path):
    module = toys.Function(lambda x: best(x + BIAS - (-torch.rand_like(x).log()).log()))
    policy = loaded(saved(module, (torch.zeros(1, 5),), tmp_path / "p.onnx"), env("Pick"))
    assert acted(policy, 3 * torch.eye(5)[2:]).greedy().tolist() == [[2, 0], [0, 0], [0, 1]]
    assert not policy.warnings


def test_a_value_is_not_taken_for_the_action_beside_a_mean_and_a_deviation(tmp_path):
    module, pendulum = toys.Function(lambda x: (x @ WEIGHT, x[:, :1])), Recipe.parse("Pendulum-v1")
    with pytest.raises(InputError, match="several of its outputs"):
        loaded(saved(module, (SEEN[:1],), tmp_path / "p.onnx"), pendulum)
    file = saved(module, (SEEN[:1],), tmp_path / "p.onnx", None, ["action_dist_inputs", "second"])
    torch.testing.assert_close(acted(loaded(file, pendulum)).mean, 2 * SEEN @ WEIGHT[:, :1])


class Outputs(NamedTuple):
    output: Tensor
    state_outs: Tensor


class RLlib(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, obs, state_ins):
        return Outputs(self.function(obs), state_ins.clone())


def gaussian(x):
    return torch.cat([x @ WEIGHT / 8, 0 * x[:, :2] - 2], 1)


def as_rllib(function, example, folder):
    return saved(
        RLlib(function), (example, torch.zeros(1)), folder / "p.onnx", ["obs", "state_ins"], list(Outputs._fields)
    )


def test_rllibs_mean_and_deviation_are_laid_onto_the_bounds(tmp_path):
    file = as_rllib(gaussian, SEEN[:1], tmp_path)
    policy = loaded(file, env("Steer", low=0, high=4))
    torch.testing.assert_close(acted(policy).greedy(), 2 + 2 * SEEN @ WEIGHT / 8)
    assert policy.initial_memory(1) is None
    assert_samples_as(policy, lambda x: (2 + 2 * torch.normal(x @ WEIGHT / 8, np.exp(-2))).clamp(0, 4))
    torch.testing.assert_close(acted(loaded(file, env("Steer", low=0, high=4), ["action"])).mean, SEEN @ WEIGHT / 8)


@pytest.mark.parametrize(("suffix", "output"), [(".pt2", ()), (".pt", ("mean",)), (".onnx", ("mean", "log_std"))])
def test_any_other_mean_and_deviation_side_by_side_are_in_the_actions_units(suffix, output, tmp_path):
    file = saved(toys.Function(gaussian), (SEEN[:1],), tmp_path / f"p{suffix}")
    actions = acted(loaded(file, env("Steer", low=-4, high=4), output))
    torch.testing.assert_close(torch.cat([actions.mean, actions.log_std], 1), gaussian(SEEN))


def test_godots_output_is_logits_for_each_dimension_in_turn(tmp_path):
    policy = loaded(as_rllib(lambda x: x + BIAS, torch.zeros(1, 5), tmp_path), env("Pick"))
    assert acted(policy, 3 * torch.eye(5)[2:]).greedy().tolist() == [[2, 0], [0, 0], [0, 1]]
    assert inspect_policy(policy).samples


def test_a_state_that_only_a_rare_reading_changes_is_not_idle(tmp_path):
    class Latches(nn.Module):
        def forward(self, x, state):
            return x @ WEIGHT * (1 - state), state.maximum((x[:, :1] > 3.5).float())

    policy = loaded(saved(Latches(), (SEEN[:1], torch.zeros(1, 1)), tmp_path / "p.onnx"), env("Steer"))
    later = policy(SEEN, policy(SEEN, policy.initial_memory(3)).memory).actions.mean
    torch.testing.assert_close(later, SEEN @ WEIGHT * torch.tensor([[1], [1], [0]]))
