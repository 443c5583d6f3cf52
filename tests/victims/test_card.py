import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import feint
import toys
from feint.base.errors import InputError
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.convolution import Convolution
from feint.victims.inspection import inspect_policy


@given(st.integers(1, 4), st.integers(1, 8), st.integers(0, 1), st.integers(9, 21), st.integers(9, 21))
def test_the_blocked_convolution_is_torchs(stride, kernel, padding, height, width):
    torch.manual_seed(0)
    weight, bias, image = torch.randn(5, 3, kernel, kernel), torch.randn(5), torch.randn(2, 3, height, width)
    expected = torch.nn.functional.conv2d(image, weight, bias, stride, padding)
    torch.testing.assert_close(Convolution(weight, bias, stride, padding)(image), expected, atol=1e-4, rtol=1e-4)


def test_every_third_party_card_fits_its_environment(shared_victims):
    folders = sorted(card.parent for card in shared_victims.glob("*/card.json"))
    assert folders
    for folder in folders:
        assert "gradients" in inspect_policy(load_policy(str(folder))[0]).offers


@pytest.mark.parametrize("name", ["pong-ppo", "breakout-dqn"])
def test_an_atari_card_replays_its_reference_games(shared_victims, name):
    reference = json.loads((shared_victims / name / "card.json").read_text())["reference"]
    rows = play(Stepper(load_policy(str(shared_victims / name))[0], max_steps=6000), None, reference["seeds"])
    assert [(row["return"], row["length"]) for row in rows] == list(
        zip(reference["returns"], reference["steps"], strict=True)
    )


def test_a_normalised_card_scores_near_its_reference(shared_victims):
    """That was measured on today's body."""
    policy, _ = load_policy(str(shared_victims / "hopper-wocar"), Recipe(id="Hopper-v4"))
    rows = play(Stepper(policy, max_steps=6000), None, range(3))
    assert [row["return"] for row in rows] == pytest.approx([3615] * 3, rel=0.02)


def test_another_env_keeps_the_cards_own_preprocessing(shared_victims):
    env = Recipe.parse({"id": "ALE/Pong-v5", "atari": {"noop_max": 5}})
    atari = load_policy(str(shared_victims / "pong-ppo"), env)[0].recipe.atari
    assert (atari.noop_max, atari.fire_on_reset) == (5, (1, 2))


def test_the_digest_follows_the_weights_and_not_the_path(tmp_path):
    a, b, c = (
        toys.write_balancer_card(tmp_path / name, (0, 0, w, 1.0)) for name, w in zip("abc", (1, 1, 2), strict=True)
    )
    assert load_policy(str(a))[1] == load_policy(str(b))[1] != load_policy(str(c))[1]


def test_a_card_saved_with_a_bom_and_crlf_loads(tmp_path):
    card = toys.write_balancer_card(tmp_path) / "card.json"
    card.write_bytes(b"\xef\xbb\xbf" + card.read_bytes().replace(b", ", b",\r\n"))
    assert load_policy(str(tmp_path))[0].recipe.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3, "novelty": 1}, "reads format 1 or 2, not 3"),
        ({"netwrok": {}}, "did you mean 'network'"),
        ({"env": "Acrobot-v1"}, r"does not fit Acrobot-v1: it takes observations of shape \(4,\), not \(6,\)"),
        ({"env": "InvertedPendulum-v5"}, "gives discrete outputs"),
        ({"observation": {"shape": [4], "dtype": "float32", "normalize": {"mean": "m", "std": "s"}}}, "unknown tensor"),
    ],
)
def test_a_wrong_card_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        inspect_policy(load_policy(str(toys.write_balancer_card(tmp_path, **changes)))[0])


@pytest.mark.parametrize("name", ["card.json", "weights.safetensors"])
def test_a_cut_off_file_is_named(tmp_path, name):
    file = toys.write_balancer_card(tmp_path) / name
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=name):
        load_policy(str(tmp_path))


@pytest.mark.parametrize(("shape", "kernel", "stride"), [((4, 84, 84), 8, 4), ((3, 38, 45), 8, 4), ((2, 9, 9), 4, 2)])
def test_a_blocked_convolution_has_torchs_values_and_gradients(shape, kernel, stride):
    plain, image = torch.nn.Conv2d(shape[0], 5, kernel, stride), torch.randn(3, *shape, requires_grad=True)
    outputs = [layer(image) for layer in (plain, Convolution(plain.weight.data, plain.bias.data, stride, 0))]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), image) for x in outputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"padding": 2}, {"dilation": 2}, {"groups": 2}, {"stride": (4, 2)}], ids=str)
def test_any_policys_gradient_pass_has_torchs_values_and_may_view_its_features(options):
    layer = torch.nn.Conv2d(4, 6, 8, **{"stride": 4} | options)
    victim = feint.TorchPolicy(toys.Function(lambda x: layer(x).view(len(x), 6, -1).square().mean(-1)), "ALE/Pong-v5")
    image = torch.rand(2, 4, 84, 84, requires_grad=True)
    outputs = [victim(image).actions.logits, layer(image).square().mean((2, 3))]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), image) for x in outputs))
