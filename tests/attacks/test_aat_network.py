"""AAT's generator: what each output may depend on."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toys
from feint.attacks import NamedAttack
from feint.attacks.aat.attacker import Stepwise
from feint.attacks.aat.attention import MultiScaleAttention
from feint.attacks.aat.conditions import weighted
from feint.attacks.aat.heads import Deconvolutions
from feint.attacks.aat.network import Generator
from feint.base.errors import InputError
from feint.learning.jitter import jittered
from feint.simulators.spaces import Picture

VARIANTS = [{}, {"attention": "plain"}, {"window_list": [1]}, {"window": 2, "growth": "linear", "layers": 3}]


def generator_of(arena, **settings):
    torch.manual_seed(0)
    generator = Generator(toys.sized({"aat": {"width": 16, **settings}}, arena), arena).eval()
    for block in generator.blocks:
        torch.nn.init.normal_(block.attention.by_distance)
    return generator


def depends_on(outputs, inputs):
    """[output step, input step]"""
    gradients = [torch.autograd.grad((step**3).sum(), inputs, retain_graph=True) for step in outputs[0]]
    return torch.stack([sum(g[0].reshape(len(g[0]), -1).abs().sum(-1) for g in found) > 0 for found in gradients])


def band(steps, window):
    distance = torch.arange(steps)[:, None] - torch.arange(steps)
    return (distance >= 0) & (distance < window)


@pytest.mark.parametrize("settings", VARIANTS)
def test_an_output_depends_on_no_later_step_and_on_exactly_the_reach_that_training_covers(settings):
    generator = generator_of(toys.arena(toys.balancer(), norm="l2", eps=1), **settings).double()
    inputs = [torch.randn(1, 50, *shape, dtype=torch.float64, requires_grad=True) for shape in ((16,), (), (6,))]
    assert torch.equal(depends_on(generator(*inputs)[0], inputs), band(50, generator.reach + 1))


def test_in_one_layer_each_scale_sees_exactly_its_window():
    torch.manual_seed(0)
    tokens = torch.randn(1, 30, 8, requires_grad=True)
    outputs, _ = MultiScaleAttention(8, 2, [5, 10, 20], gated=True).scales(tokens)
    for output, window in zip(outputs, [5, 10, 20], strict=True):
        assert torch.equal(depends_on(output, [tokens]), band(30, window))


def test_plain_attention_is_torchs_own():
    torch.manual_seed(0)
    ours, theirs = MultiScaleAttention(8, 2, [30], gated=False), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias, theirs.out_proj = ours.project.weight, ours.project.bias, ours.out
    tokens = torch.randn(3, 12, 8)
    torch.testing.assert_close(ours(tokens)[0], theirs(tokens, tokens, tokens, attn_mask=~band(12, 30))[0])


@pytest.mark.parametrize("settings", VARIANTS)
def test_stepwise_inference_equals_the_training_pass_while_episodes_leave_the_batch(settings):
    victim = toys.policy(
        lambda s: toys.two_logits(s[:, :2]) - s[:, 2:] * torch.tensor([0.4, 0]), "Values", length=25, odd_length=60
    )
    arena = toys.arena(victim, norm="l2", eps=0.2)
    generator, seen = generator_of(arena, **settings), []
    attacker = Stepwise(generator, None)

    def propose(scene):
        seen.append((scene, attacker.propose(scene)))
        assert scene.models[0].calls == 0
        return seen[-1][1]

    tape = toys.transitions(victim, toys.Proposes(propose), range(4), norm="l2", eps=0.2)
    assert len({len(step.episodes) for step in tape}) > 1 and len(tape) > generator.reach + 10
    for episode in range(4):
        rows = [
            (scene.observation[here], delta[here], step.action[here])
            for (scene, delta), step in zip(seen, tape, strict=True)
            if (here := scene.episodes == episode).any()
        ]
        observations, deltas, actions = map(torch.cat, zip(*rows, strict=True))
        ball, standard = seen[0][0].ball.around(observations), generator.encoder.standard(observations)
        states = generator.encoder(standard)
        past = torch.nn.functional.pad(
            torch.cat([generator.code(actions), generator.sketch(deltas, ball)], -1), (0, 0, 1, -1)
        )
        tokens, caches = generator(states[None], generator.predict(states)[None], past[None])
        torch.testing.assert_close(generator.perturb(tokens[0], standard, ball), deltas, atol=1e-5, rtol=1e-4)
        assert caches[0][0].shape[2] < max(toys.sized({"aat": settings}, arena).windows)


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3), st.floats(0.01, 100))
def test_the_weighted_advantage_is_bounded_and_keeps_sign_and_order(advantage, more, lam):
    raw = torch.tensor([advantage, advantage + more], dtype=torch.float64)
    found = weighted(raw, lam)
    assert (found.abs() < 1 / lam).all() and torch.equal(found.sign(), raw.sign())
    assert found[0] <= found[1] + 1e-12
    assert weighted(torch.tensor(3.0), 0.5).item() == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("settings", "windows"),
    [
        ({}, (5, 10, 20)),
        ({"window": 8}, (8, 16, 32)),
        ({"growth": "linear"}, (5, 10, 15)),
        ({"growth": "fixed"}, (5, 5, 5)),
        ({"scales": 1}, (5,)),
        ({"window_list": [8, 12, 16]}, (8, 12, 16)),
        ({"attention": "plain"}, (20,)),
    ],
)
def test_windows_are_those_of_the_papers_table(settings, windows):
    assert NamedAttack({"aat": settings}).attack.windows == windows


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": 600}, "the longest window is 2400 steps"),
        ({"window": 3, "window_list": [2]}, "not both"),
        ({"heads": 7}, "no multiple of the 7 `heads`"),
        ({"data": {"steps": 5, "episodes": 5}}, "data: give `steps` or `episodes`"),
        ({"data": {"quality": "expert"}}, "size the data by `episodes`"),
        ({"data": {"mix": ["fgsm", "auto"]}}, "auto: stands for several"),
        ({"data": {"mix": ["fgsn"]}}, "did you mean 'fgsm'"),
        ({"data": {"mix": ["fgsm"], "shares": [1, 2]}}, "one of `shares` for each"),
        ({"data": {"steps": 10**8, "shard": 1}}, "more than 100,000 shards"),
        ({"load": "folder", "lam": 1}, "leave out `lam` or `load`"),
    ],
)
def test_wrong_settings_name_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        NamedAttack({"aat": settings}).sized(False, {"gradients"})


@pytest.mark.parametrize(
    ("shape", "stacked", "planes"),
    [
        ((4, 84, 84), True, (4, 84, 84)),
        ((4, 84, 84, 3), True, (12, 84, 84)),
        ((72, 96, 4), False, (4, 72, 96)),
        ((3, 30, 17), False, (3, 30, 17)),
        ((2, 3), False, (1, 2, 3)),
    ],
)
def test_the_head_fits_any_image(shape, stacked, planes):
    picture, image = Picture.of(shape, stacked), torch.randn(2, *shape)
    assert picture.planes == planes and torch.equal(picture.from_planes(picture.to_planes(image)), image)
    assert Deconvolutions(picture, 8, shortcut=True)(torch.randn(2, 8), image).shape == image.shape


def test_the_paper_preset_is_table_a1():
    aat = NamedAttack({"aat": {"preset": "paper"}}).sized(True, {"gradients", "state_value"}).attack
    assert (aat.layers, aat.heads, aat.width, aat.dropout, aat.batch, aat.learning_rate) == (6, 8, 128, 0.2, 128, 1e-3)
    assert (aat.data.episodes, [named.name for named in aat.data.mix]) == (
        40_000,
        ["fgsm", "edge", "skip", "st", "random"],
    )
    assert Deconvolutions(Picture.of((4, 84, 84), True), 128, aat.shortcut).spread[2].weight.shape == (3136, 128)


@pytest.mark.parametrize("shape", [(4, 9, 9), (9, 9, 3)])
def test_jitter_moves_an_image_by_each_offset_within_reach_and_no_other(shape):
    victim = toys.policy(lambda s: s, state=np.zeros(shape).tolist(), low=0, high=255, dtype="uint8")
    arena, rng, image = toys.arena(victim, norm="l2", eps=1), np.random.default_rng(0), torch.zeros(1, *shape)
    centre = (0, 2, 4, 4) if shape[0] == 4 else (0, 4, 4, 2)
    image[centre] = 1
    offsets = {tuple((jittered(image, arena, 1, rng).nonzero()[0] - torch.tensor(centre)).tolist()) for _ in range(99)}
    around = list(itertools.product((-1, 0, 1), repeat=2))
    assert offsets == {(0, 0, *offset) if shape[0] == 4 else (0, *offset, 0) for offset in around}
    assert jittered(image, arena, 0, rng) is image
