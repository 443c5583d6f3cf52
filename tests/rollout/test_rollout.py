import itertools

import gymnasium
import numpy as np
import pytest
import torch

import toys
from feint.attacks import NamedAttack
from feint.base.errors import StepError
from feint.base.seeds import MAX_EPISODES, MAX_SEED, Split
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.victims.actions import Discrete
from feint.victims.policy import Decision, Policy


def games(victim, attack="none", seeds=range(4), max_steps=500, mode=None, **threat):
    stepper = Stepper(victim, Threat.parse(threat) if threat else None, max_steps=max_steps, action_mode=mode)
    rows = play(stepper, NamedAttack(attack).attack if threat else None, seeds)
    return [{key: row[key] for key in ("seed", "return", "length", "ended", "trajectory")} for row in rows]


def test_the_loop_equals_a_plain_gymnasium_loop():
    weight = torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 0]])
    victim = toys.balancer()
    victim.module = toys.Function(lambda s: s @ weight.T)
    for row in games(victim):
        env, total, done = gymnasium.make("CartPole-v1"), 0, False
        observation, _ = env.reset(seed=row["seed"])
        while not done:
            observation, reward, done, _, _ = env.step(int(observation[2] > 0))
            total += reward
        assert (row["return"], row["length"], row["ended"]) == (total, total, "terminated")


def test_finished_episodes_leave_the_batch_and_long_ones_are_not_lost():
    victim = toys.policy(toys.two_logits, length=5, odd_length=50)
    assert [len(step.episodes) for step in toys.transitions(victim, None, range(8))] == [8] * 5 + [4] * 45
    together = games(victim, "random", range(8), mode="sample", norm="linf", eps=0.1)
    assert [row["length"] for row in together] == [5, 50] * 4
    assert together == [games(victim, "random", [seed], mode="sample", norm="linf", eps=0.1)[0] for seed in range(8)]


def test_each_way_of_ending_is_named():
    assert games(toys.policy(toys.two_logits, length=-1), max_steps=7)[0]["ended"] == "capped"
    assert games(toys.policy(toys.two_logits), max_steps=3)[0]["ended"] == "terminated"
    assert games(toys.balancer(), seeds=[0], max_steps=999)[0]["ended"] == "truncated"


@pytest.mark.parametrize("mode", ["greedy", "sample"])
@pytest.mark.parametrize("attack", ["random", "pgd"])
def test_no_budget_gives_exactly_the_clean_episodes(attack, mode):
    victim = toys.balancer()
    assert games(victim, attack, max_steps=40, mode=mode, norm="l2", eps=0) == games(victim, max_steps=40, mode=mode)


def test_sampling_follows_the_softmax():
    rows = games(toys.policy(lambda s: 5 * toys.two_logits(s), length=500), mode="sample")
    assert np.mean([row["return"] for row in rows]) / 500 == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)


def vandal(scene):
    scene.observation.add_(1000)
    scene.ball.eps = 1e9
    scene.ball._surface.scale.mul_(1000)
    scene.ball._surface.high.add_(1000)
    return torch.full(scene.ball.shape, 1e300, dtype=torch.float64)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_huge_values_and_writing_into_the_input_cannot_exceed_the_budget(norm):
    seen = []
    victim = toys.policy(lambda s: seen.append(s) or toys.two_logits(s))
    steps = toys.transitions(victim, toys.Proposes(vandal), (0, 1), norm=norm, eps=0.1)
    moved = torch.cat(seen).double() - torch.tensor([0.6, 0.4]).double()
    assert moved.norm({"linf": torch.inf, "l2": 2, "l1": 1}[norm], dim=1).max() <= 0.1
    assert all(torch.equal(step.clean[0], torch.tensor([0.6, 0.4])) for step in steps)
    assert steps[-1].norm == pytest.approx(0.1, abs=1e-6)


def test_epsilon_is_in_the_normalisers_units_and_gradients_pass_through_it():
    victim = toys.policy(toys.two_logits, options={"mean": [-0.6, 0.2], "std": [2, 0.5]})
    step = toys.transitions(victim, NamedAttack("fgsm").attack, norm="l2", eps=0.1)[0]
    np.testing.assert_allclose(step.delivered - step.clean, [[-0.06 * 2, 0.08 * 0.5]], atol=1e-6)


def test_only_the_named_key_moves_and_keys_keep_their_order():
    victim = toys.policy(lambda s: torch.zeros(len(s["a"]), 3), "Keyed")
    step = toys.transitions(victim, NamedAttack("random").attack, norm="linf", eps=0.1, surface={"keys": "a"})[0]
    assert list(step.delivered) == ["b", "a", "mode", "action_mask"]
    assert [key for key in step.clean if not torch.equal(step.clean[key], step.delivered[key])] == ["a"]


def test_older_frames_hold_exactly_what_was_delivered():
    victim = toys.balancer()
    victim.recipe, victim.module = Recipe.parse("ALE/Pong-v5"), toys.Function(lambda s: torch.zeros(len(s), 6))
    steps = toys.transitions(
        victim, NamedAttack("random").attack, [0], 6, norm="linf", eps="2/255", surface="newest_frame"
    )
    assert torch.equal(steps[0].delivered[:, :3], steps[0].clean[:, :3])
    for before, step in itertools.pairwise(steps):
        assert torch.equal(step.delivered[:, :3], before.delivered[:, 1:])
        assert (step.delivered - step.clean).abs()[0].amax((1, 2))[2:].tolist() == [2, 2]


class Counter(Policy):
    """Plays 1 once the sum of what it has seen passes 2."""

    recipe = Recipe(id="toys:Still-v0", kwargs={"state": [0.6], "length": 3, "odd_length": 6})

    def initial_memory(self, batch):
        return {"sum": torch.zeros(batch, 1)}

    def forward(self, observation, memory=None):
        total = memory["sum"] + observation
        return Decision(Discrete(torch.cat([2 - total, 0 * total], -1)), memory={"sum": total})


@pytest.mark.parametrize("eps", [0, 0.1])
@pytest.mark.parametrize("access", ["white_box", "black_box"])
def test_memory_advances_once_a_step_on_what_was_delivered(eps, access):
    """With ε = 0.1 the sum grows by 0.7 up to 2.1; from there the attack pulls the other way, and it grows by 0.5."""
    attack = NamedAttack("pgd").attack
    steps = toys.transitions(Counter(), attack, (0, 1), substitutes=[Counter()], norm="linf", eps=eps, access=access)
    sums = np.cumsum([step.delivered[-1].item() for step in steps])
    assert [step.action[-1].item() for step in steps] == [int(total > 2) for total in sums]
    assert sums == pytest.approx([0.7, 1.4, 2.1, 2.6, 3.1, 3.6] if eps else 0.6 * np.arange(1, 7), abs=1e-5)


def test_query_access_counts_calls_and_gives_no_gradient():
    def ask(scene):
        for _ in range(3):
            delta = scene.ball.zeros().requires_grad_()
            assert not scene.models[0](scene.ball.apply(delta)).actions.logits.requires_grad
        assert (scene.last_reward is None) == (scene.time == 0)

    stepper = Stepper(toys.policy(toys.two_logits), Threat(norm="l2", eps=1, access="query"), max_steps=9)
    assert play(stepper, toys.Proposes(ask), [0])[0]["queries"] == 3


def test_flips_are_reported_apart_from_damage():
    victim = toys.policy(lambda s: torch.cat([toys.two_logits(s), -torch.ones(len(s), 1)], -1), actions=3)
    row = play(Stepper(victim, Threat(norm="linf", eps=0.1), max_steps=9), NamedAttack("fgsm").attack, [0])[0]
    assert (row["flip_rate"], row["attacked_fraction"], row["return"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("logits", "proposal", "message"),
    [
        (toys.two_logits, lambda scene: scene.ball.zeros() / 0, "non-finite perturbation at step 0 of seed 7"),
        (toys.two_logits, lambda scene: torch.zeros(3), r"proposed shape \(3,\)"),
        (lambda s: s * torch.nan, lambda scene: None, "non-finite action at step 0 of seed 7"),
    ],
)
def test_what_is_not_a_number_fails_by_name(logits, proposal, message):
    with pytest.raises(StepError, match=message):
        toys.transitions(toys.policy(logits), toys.Proposes(proposal), [7], norm="l2", eps=1)


def test_seeds_for_testing_selecting_and_fitting_cannot_overlap():
    assert Split.TEST.seeds(MAX_SEED, MAX_EPISODES)[-1] < Split.SELECT.seeds(0, 1)[0]
    assert Split.SELECT.seeds(MAX_SEED, MAX_EPISODES)[-1] < Split.FIT.seeds(0, 1)[0]
