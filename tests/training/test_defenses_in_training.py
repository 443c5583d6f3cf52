from types import SimpleNamespace

import numpy as np
import pytest
import torch

import feint
import toys
from feint.attacks.gradient import PGD
from feint.base.errors import InputError
from feint.commands.run import Job
from feint.hardening.defenses import Task
from feint.hardening.penalty import instability
from feint.hardening.pool import OpponentPool
from feint.hardening.vector_attack import VectorAttack
from feint.learning import descent
from feint.learning.stage import Unwatched
from feint.rollout import score
from feint.rollout.arena import Arena
from feint.rollout.stepper import units_of
from feint.simulators.recipe import Recipe
from feint.training import ALGORITHMS
from feint.training.trainer import train, trainer_for
from feint.victims import load_policy
from feint.victims.inspection import probes
from feint.victims.rllib.internals import local_learner

TINY = {"ppo": {"batch": 128, "minibatch": 64, "epochs": 2}, "dqn": {"warm_up": 0, "update_every": 32, "buffer": 2000}}
AT_ONCE = {"wait": 0, "ramp": 0}
ATLA = {"adversary": "sa_rl", "ratio": 1, "pool": 1}


def training(algorithm, env="CartPole-v1", **settings):
    tiny = {"algorithm": algorithm, "env": env, "steps": 256, "hidden": [16], "check_episodes": 1, **TINY[algorithm]}
    return ALGORITHMS[algorithm].parse(tiny | settings)


def weights_of(chosen, folder):
    folder.mkdir()
    train(chosen, folder, Unwatched())
    return (folder / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_budget_of_zero_is_ordinary_training_bit_for_bit(ray_session, tmp_path, algorithm):
    plain = weights_of(training(algorithm, normalize=True), tmp_path / "plain")
    for name, own in {"adversarial": {"attack": "fgsm"}, "sa_mdp": {}, "alternating": {"turn": 64, **ATLA}}.items():
        for eps in (0, 0.5):
            chosen = training(algorithm, normalize=True, defense={name: {"eps": eps, **AT_ONCE, **own}})
            assert (weights_of(chosen, tmp_path / f"{name}-{eps}") == plain) == (eps == 0), (name, eps)


def task_of(chosen):
    return Task(chosen.env, chosen.steps, chosen.seed, chosen.traits().offers)


def test_adversarial_training_feeds_the_learner_the_worst_margin_on_its_share():
    arena = toys.arena(toys.policy(toys.two_logits), norm="linf", eps=0.1)
    shown, _ = VectorAttack(arena, PGD(), 0.5, (0,))(np.float32([[0.6, 0.4]] * 400), np.zeros(400, int), None)
    margins, counts = np.unique((shown @ [3, -4]).round(4), return_counts=True)
    assert margins.tolist() == [-0.5, 0.2] and counts[0] == pytest.approx(200, abs=30)


@pytest.mark.parametrize(
    "threat",
    [
        {"sensors": {"pole": {"features": "2:4", "tolerance": 0.02}, "cart": {"features": 0, "tolerance": 0.3}}},
        {"sensors": {"pole": {"features": 2, "tolerance": 0.02}}, "change": "constant"},
        {"eps": 0.1, "norm": "l2", "change": {"rate": 0.2}},
        {"eps": 0.1, "surface": {"features": [1, 3]}},
    ],
)
@pytest.mark.parametrize("wrappers", [[], [{"frame_stack": {"size": 2}}]])
def test_the_learner_is_shown_what_a_suite_would_deliver_under_the_same_threat(threat, wrappers):
    """Over two episodes, with another attack put in at each step, as each iteration of a training does."""
    env = Recipe.parse({"id": "CartPole-v1", "wrappers": wrappers})
    victim = feint.TorchPolicy(toys.Function(lambda seen: seen[:, :2]), env)
    attacker = toys.Proposes(lambda scene: 3 * (scene.ages[:, None] + torch.arange(scene.ball.shape[1])).cos())
    settings = training("ppo", defense={"adversarial": threat}).defense.settings
    arena = Arena([victim], env, settings.threat(), "greedy", 4, None)
    last = None
    for seed in (0, 1):
        score(arena.stepper(), attacker, [seed], [steps := toys.Tape()])
        for age, step in enumerate(steps):
            shown, last = VectorAttack(arena, attacker, 1, (0,))(step.clean.numpy(), np.array([age]), last)
            assert np.array_equal(shown, step.delivered) and not np.array_equal(shown, step.clean)


def found_instability(policy, states, eps):
    ball = toys.arena(policy, norm="linf", eps=eps).channel.ball(states, None)
    return instability(policy, ball, states, None, np.random.default_rng(0), 10)


@pytest.mark.parametrize(("eps", "output", "expected"), [(0.1, "q_values", 0.5), (0.01, "q_values", -0.13)])
def test_the_penalty_of_dqn_is_the_rivals_best_lead(eps, output, expected):
    policy = toys.policy(toys.two_logits, options={"output": output})
    assert found_instability(policy, torch.tensor([[0.6, 0.4]]), eps).item() == pytest.approx(expected, abs=1e-5)


def test_the_penalty_of_ppo_is_the_largest_divergence():
    found = found_instability(toys.policy(toys.two_logits), torch.tensor([[0.6, 0.4]] * 16), 0.1)
    clean, worst = (torch.distributions.Bernoulli(logits=torch.tensor(lead)) for lead in (0.2, -0.5))
    assert found.max().item() == pytest.approx(torch.distributions.kl_divergence(clean, worst).item(), rel=1e-3)


@pytest.mark.parametrize(
    ("env", "normalize", "threat"),
    [
        ("CartPole-v1", True, {"sensors": {"pole": {"features": 2, "tolerance": 0.02}}}),
        ("CartPole-v1", True, {"eps": 0.3}),
        ({"id": "ALE/Pong-v5", "atari": {"resize": [36, 36], "noop_max": 0}}, False, {"eps": "8/255"}),
    ],
)
def test_the_penalty_on_rllibs_own_inputs_is_that_of_the_stored_policy_on_raw_ones(ray_session, env, normalize, threat):
    defense = {"sa_mdp": {"kappa": 1, **threat}}
    chosen = training("ppo", env, normalize=normalize, batch=16, envs_per_runner=2, defense=defense)
    trainer, settings = trainer_for(chosen), chosen.defense.settings
    trainer.advance()
    settings.prepare(task_of(chosen), trainer, chosen.steps, {})
    policy, raw = trainer.policy(), probes(chosen.env, 4)
    inputs = policy.normalizer(raw) if normalize else raw
    found = local_learner(trainer.algorithm).penalty(inputs.float())
    trainer.stop()
    ball = Arena([policy], chosen.env, settings.threat(), "greedy", 1, units_of(policy)).channel.ball(raw, None)
    expected = instability(policy, ball, raw, None, np.random.default_rng([chosen.seed, chosen.steps])).mean()
    assert expected > 1e-6 and found.item() == pytest.approx(expected.item(), rel=0.05)


def test_against_an_adversary_that_can_show_either_state_the_learner_stops_trusting_its_eyes(ray_session):
    """The worst case is the lowest chance of the right action over all that can be shown. It is at most ½."""

    def worst_case(**settings):
        chosen = training("ppo", {"id": "toys:Sign-v0", "kwargs": {"length": 1}}, steps=5120, lr=0.003, **settings)
        trainer, chances = trainer_for(chosen), []
        task, kept = task_of(chosen), {}
        for steps in range(0, chosen.steps, 128):
            if chosen.defense:
                chosen.defense.settings.prepare(task, trainer, steps, kept)
            trainer.advance()
            chances.append(trainer.policy()(torch.linspace(-3, 3, 13)[:, None]).actions.logits.softmax(-1))
        trainer.stop()
        averaged = torch.stack(chances[10:]).mean(0)
        return float(averaged[:9, 0].min() + averaged[4:, 1].min()) / 2

    assert worst_case() < 0.1
    assert worst_case(defense={"alternating": {"eps": 2, **AT_ONCE, **ATLA, "turn": 128}}) > 0.33


@pytest.mark.parametrize(
    "adversary",
    ["offset", "fgsm", "PA-AD", {"copycat": {"updates": 30, "data": {"steps": 200}}}],
    ids=["offset", "fgsm", "pa_ad", "copycat"],
)
def test_the_learner_can_face_any_attack_and_several_turns_of_it(adversary):
    defense = {"eps": 2, **AT_ONCE, "adversary": adversary, "turn": 512, "ratio": 1, "pool": 2}
    chosen = training("ppo", "toys:Sign-v0", steps=2048, defense={"alternating": defense})
    victim = toys.policy(lambda seen: torch.cat([-seen, seen], -1), "Sign")
    attacks, kept = [], {}
    trainer = SimpleNamespace(policy=lambda: victim, set_attack=attacks.append)
    for steps in range(0, 2048, 256):
        chosen.defense.settings.prepare(task_of(chosen), trainer, steps, kept)
    seen = np.float32([[1], [1], [-1], [-1]] * 50)
    shown, _ = attacks[-1](seen, np.zeros(200, int), None)
    assert len(kept["adversaries"]) == 2
    assert np.abs(shown - seen).max() <= 2
    for place in (0, 1):
        assert (shown * seen < 0)[place::2].mean() >= 0.5


def test_a_resumed_training_faces_the_adversary_that_it_left(ray_session, tmp_path, monkeypatch):
    class Interrupted(Unwatched):
        saved = None

        def checkpoint(self, tensors):
            if self.saved is None:
                self.saved = tensors
                raise KeyboardInterrupt

        def resume(self):
            return self.saved or {}

    def spy(pool, attack, arena, fit=OpponentPool.fit):
        previous = list(pool.products)
        fit(pool, attack, arena)
        products.append((previous, pool.products[-1]))

    products, monitor = [], Interrupted()
    monkeypatch.setattr(descent, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(OpponentPool, "fit", spy)
    chosen = training("ppo", defense={"alternating": {"eps": 0.1, **AT_ONCE, **ATLA, "turn": 128}})
    with pytest.raises(KeyboardInterrupt):
        train(chosen, tmp_path, monitor)
    assert train(chosen, tmp_path, monitor)["resumed_at"]
    (nothing, left), ([(found, _)], _) = products
    assert nothing == []
    torch.testing.assert_close(found, dict(left.tensors), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("defense", "label"),
    [
        ({"adversarial": {"eps": 0.1}}, "adversarial(eps=0.1)"),
        ({"sa_mdp": {"sensors": {"pole": {"features": 2, "tolerance": 0.02}}}}, "sa_mdp(sensors=pole±0.02, eps=1.0)"),
    ],
)
def test_a_label_holds_what_the_user_chose(defense, label):
    assert training("ppo", defense=defense).defense.label == label


def test_the_budget_waits_and_then_rises_in_a_straight_line():
    settings = training("ppo", defense={"sa_mdp": {"eps": 1, "wait": 0.2, "ramp": 0.4}}).defense.settings
    assert [settings.threat(done).eps for done in (0, 0.2, 0.3, 0.6, 1)] == pytest.approx([0, 0, 0.25, 1, 1])
    whole_ramp = training("ppo", defense={"sa_mdp": {"eps": 1, "ramp": 1}}).defense.settings
    assert [whole_ramp.threat(done).eps for done in (0.1, 1)] == pytest.approx([0.1, 1])


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_training_goes_on_from_a_checkpoint(ray_session, tmp_path, algorithm):
    first, second = tmp_path / "first", tmp_path / "second"
    weights_of(training(algorithm, normalize=True), first)
    defense = {"sa_mdp": {"eps": 0.1, **AT_ONCE}}
    weights_of(training(algorithm, start=str(first), lr=1e-4, seed=1, defense=defense), second)
    (before, _), (after, _) = load_policy(str(first)), load_policy(str(second))
    change = (before(seen := probes(before.recipe, 9)).actions.logits - after(seen).actions.logits).abs().max()
    assert 0 < change < 0.02
    assert torch.equal(before.normalizer.std, after.normalizer.std)


def test_a_loaded_atari_policy_without_a_critic_trains_adversarially(ray_session, tmp_path):
    start = toys.write_atari_card(tmp_path / "card")
    defense = {"adversarial": {"eps": "1/255", **AT_ONCE, "attack": "fgsm"}}
    chosen = training("ppo", "ALE/Pong-v5", start=str(start), steps=16, batch=16, envs_per_runner=2, defense=defense)
    trainer, seen = trainer_for(chosen), probes(chosen.env, 2)
    torch.testing.assert_close(trainer.policy()(seen).actions.logits, load_policy(str(start))[0](seen).actions.logits)
    chosen.defense.settings.prepare(task_of(chosen), trainer, 0, {})
    assert trainer.advance() == 16 and trainer.algorithm.env_runner.env.env.attack.calls >= 8
    trainer.stop()


def test_a_start_counts_by_its_content(tmp_path):
    def key(folder, **card):
        toys.write_balancer_card(tmp_path / folder, **card)
        victim = {"train": {"algorithm": "ppo", "env": "CartPole-v1", "steps": 9, "start": str(tmp_path / folder)}}
        job = Job.prepare({"victims": {"v": victim}, "threats": {"norm": "l2", "eps": 1}}, {}, tmp_path, None)
        return job.subjects.victims["v"].origin.key

    assert key("a") == key("b") != key("a", weights=(1.0, 2, 3, 4))


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("ppo", {"defense": "sa_mdp"}, "eps: is missing"),
        ("ppo", {"defense": {"sa-mdp": {"eps": 1}}}, "did you mean 'sa_mdp'"),
        ("ppo", {"defense": {"adversarial": {"eps": 1, "attack": "aat"}}}, "choose one such as pgd"),
        ("ppo", {"env": "ALE/Pong-v5", "defense": {"sa_mdp": {"eps": 0.001}}}, "grey level"),
        ("ppo", {"defense": {"alternating": {"eps": 1, "adversary": "beam"}}}, "needs simulator"),
        ("ppo", {"defense": {"sa_mdp": {"eps": 1, "judge": "lookahead"}}}, "judge: lookahead needs"),
        ("ppo", {"defense": {"sa_mdp": {"eps": 1, "wait": 0.8}}}, "never be reached"),
        ("ppo", {"defense": {"sa_mdp": {"eps": 1, "channel": "delay"}}}, "leave out `channel`"),
        ("ppo", {"defense": {"sa_mdp": {"eps": 1, "access": "query"}}}, "leave out `access`"),
        ("ppo", {"defense": {"sa_mdp": {"eps": 1, "units": "normalized"}}}, "needs a normaliser"),
        ("ppo", {"defense": {"sa_mdp": {"sensors": {"pole": {"features": 2}}}}}, "tolerance: is missing"),
        ("ppo", {"defense": {"sa_mdp": {"sensors": {"pole": {"features": 4, "tolerance": 1}}}}}, "sensors.pole"),
        ("ppo", {"env": "ALE/Pong-v5", "defense": {"alternating": {"eps": 0.1, **ATLA}}}, "at most 512"),
        ("dqn", {"start": True}, "needs q values"),
        ("ppo", {"start": True, "normalize": True}, "its own network"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, algorithm, settings, message):
    start = {"start": str(toys.write_balancer_card(tmp_path))} if "start" in settings else {}
    with pytest.raises(InputError, match=message):
        training(algorithm, **settings | start).traits()
