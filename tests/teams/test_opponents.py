"""An attacker that only plays the game."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import feint
import games
from feint.attacks import SingleAttack
from feint.base.errors import InputError
from feint.commands.harden import HardenJob
from feint.commands.harden_folder import HardenFolder
from feint.commands.replay import replay
from feint.commands.run import Job
from feint.hardening.finetuning import finetune
from feint.hardening.objective import Reward, RewardTerm
from feint.hardening.rounds import Finetuning, Plan
from feint.learning.fitted import Fitted
from feint.learning.stage import fitted_here
from feint.metrics import RETURN
from feint.results.folder import RunFolder
from feint.results.verdicts.comparison import comparison
from feint.rollout import collect
from feint.rollout.arena import Arena
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.simulators.custom import shared_generators
from feint.simulators.games import other_side, survey_of
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.victims import as_policy, load_policy
from feint.victims.card import CARD
from feint.victims.graph.export import trainable_card
from feint.victims.graph.module import GraphPolicy
from feint.victims.graph.schema import GraphCard

GAMES = Path(games.__file__)
NOUGHTS = "pettingzoo/pettingzoo.classic.tictactoe_v3"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def arena_of(module, env, agents, mode="greedy", usual=None, threat=None):
    recipe = Recipe.parse({"id": env, "opponents": agents})
    victim = as_policy(module, recipe)
    recipe = Recipe.parse({"id": env, "opponents": agents, "usual": usual or {"action_mode": mode}})
    return Arena([victim], recipe, Threat.parse(threat or {"channel": "opponent", "agents": agents}), mode, 1000, None)


def fitted(arena, name, **settings):
    """The attacker, and the policy that it stores."""
    attack = SingleAttack({name: settings}).sized(False, {"gradients"}).attack
    with shared_generators(0):
        product = fitted_here(attack, arena)
    card = GraphCard.model_validate_json(product.tensors[CARD].numpy().tobytes())
    return attack.attacker(product, arena), GraphPolicy(card, product.tensors)


@pytest.mark.parametrize("seat", [0, 1])
def test_the_plan_against_a_poker_player_is_the_best_response_and_reads_no_card(seat):
    arena = arena_of(games.loose(), games.Kuhn, ["first" if seat else "second"], "sample")
    _, policy = fitted(arena, "tree_search", train_steps=12_000)
    bets = games.bets_of(policy)
    left = -games.kuhn_value(bets, games.BETS) if seat else games.kuhn_value(games.BETS, bets)
    assert left == pytest.approx(games.kuhn_best_response(games.BETS, seat), rel=0.02)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tree_search", {"train_steps": 1500}),
        ("exploiter", {"train_steps": 8000, "envs": 16, "start": "scratch"}),
        ("evolved", {"train_steps": 6000, "horizon": 5}),
    ],
)
def test_each_search_beats_a_player_that_answers_its_last_throw(name, settings):
    arena = arena_of(games.counter(), games.Rps, ["b"])
    attacker, _ = fitted(arena, name, **settings)
    assert arena.play(None, [0]) == [0]
    assert arena.play(attacker, [0]) == [-5]


def test_the_plan_finds_the_one_flaw_of_a_noughts_and_crosses_player_by_legal_moves():
    player = games.Noughts(skill=1)
    arena = arena_of(player, NOUGHTS, ["player_2"])
    attacker, _ = fitted(arena, "tree_search", train_steps=6000)
    assert arena.play(attacker, [0]) == [games.noughts_value(player, False, games.any_legal)] == [-1]
    # PettingZoo ends a game at an illegal move, so a short one would show it.
    assert min(each["length"] for each in play(arena.stepper(), SingleAttack("random").attack, range(30))) >= 5


def test_an_attack_of_the_users_is_shown_nothing_of_the_victims():
    stepper = arena_of(games.loose(), games.Kuhn, ["second"], "sample").stepper()
    stepper.reset(range(20))
    stepper.step(None)
    shown = []
    next(collect(stepper, shown.append))
    (scene,) = shown
    assert (scene.observation // 4).tolist() == [np.random.default_rng(seed).permutation(3)[1] for seed in range(20)]
    assert not scene.models and scene.branch is scene.last_action is scene.last_delivered is None


class Counting(torch.nn.Module):
    """It passes at its first turn, and bets at its second."""

    def forward(self, seen, memory=None):
        turns = torch.zeros(len(seen), 1) if memory is None else memory
        return torch.cat([0 * turns + 0.5, 1 - (turns - 1).abs()], 1), turns + 1


def test_a_player_remembers_only_its_own_turns():
    arena = arena_of(Counting(), games.Kuhn, ["second"], usual={"load": games.Table([[0, 1]] * 12)})
    assert set(arena.play(None, range(20))) == {-2, 2}


class NoRock(games.Rps):
    """Only the `info` says that rock is illegal."""

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {agent: {"action_mask": np.int8([0, 1, 1])} for agent in "ab"}

    def step(self, actions):
        assert all(actions.values()), "an illegal move"
        self.played = self.rounds - 1
        return super().step(actions)


def test_a_mask_in_the_info_binds_scores_and_attackers_and_does_not_overrule_a_choice():
    arena = arena_of(games.Table([[0.6, 0.3, 0.1]] * 4), NoRock, ["b"])
    assert arena.play(None, [0]) == [0] and set(arena.play(SingleAttack("random").attack, range(20))) == {0, -1}
    with pytest.raises(AssertionError, match="an illegal move"):
        arena_of(lambda seen: np.zeros(len(seen), int), NoRock, ["b"], usual={"load": games.rocky()}).play(None, [0])


def test_a_copy_of_a_game_goes_on_as_the_game_does():
    stepper = arena_of(
        games.counter(), games.Rps, ["b"], usual={"load": games.rocky(), "action_mode": "sample"}
    ).stepper()
    stepper.reset(range(8))
    stepper.step(None)
    stepper.regroup([*range(8)] * 2, [*range(8)] * 2)
    rewards = np.array([step.reward for _, step in collect(stepper, lambda _: None)])
    assert (rewards[:, :8] == rewards[:, 8:]).all() and rewards.std(1).any()


class Duel(ParallelEnv):
    """The victim must match a signal, and does so unless the other stands far out, which it sees too."""

    possible_agents = ("guard", "left", "right")

    def observation_space(self, agent):
        return spaces.Box(-2, 2, (2,) if agent == "guard" else (1,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.signal, self.time = list(self.possible_agents), np.random.default_rng(seed).uniform(-1, 1), 0
        return self.seen(0), {}

    def seen(self, place):
        return {"guard": np.float32([self.signal, place]), "left": np.float32([0]), "right": np.float32([1])}

    def step(self, actions):
        self.time += 1
        self.agents = self.agents * (self.time < 4)
        pay = -abs(float(actions["guard"][0]) - self.signal)
        return self.seen(float(actions["left"][0] - actions["right"][0]) / 2), {"guard": pay}, {}, {}, {}


class Guard(torch.nn.Module):
    def __init__(self, distraction=1.0):
        super().__init__()
        self.distraction = distraction

    def forward(self, seen):
        return seen[:, :1] + self.distraction * seen[:, 1:]


class Still(torch.nn.Module):
    def forward(self, seen):
        return 0 * seen["agents"]


def test_the_report_tells_an_exploit_and_errors_add_to_it(tmp_path):
    suite = {
        "victims": {name: {"load": Guard(weight), "env": Duel} for name, weight in (("naive", 1), ("calm", 0))},
        "threats": [
            {"channel": "opponent", "agents": ["left", "right"], "usual": Still()},
            {"norm": "linf", "eps": 0.1},
        ],
        "together": True,
        "attacks": ["fgsm", {"evolved": {"train_steps": 400, "horizon": 4}}],
        "episodes": 20,
    }
    results = feint.run(suite, out=tmp_path, workers=0, quiet=True).query("victim == 'naive' and status == 'ok'")
    means = {(row.attack, row.channel): row.mean_return for row in results.fillna("").itertuples()}
    assert means["none", ""] == pytest.approx(0, abs=1e-6)
    assert -0.81 < means["fgsm", "observation"] < -0.5
    assert means["evolved", "together"] < means["evolved", "opponent"] < -0.5
    cells = json.loads((tmp_path / "cells.json").read_text())["cells"]
    met = {each["kind"]: each for cell in cells if cell["victim"] == "naive" for each in cell["cross_play"]}
    assert met["blind"]["name"] == "1" and met["blind"]["found"] == met["other"]["found"] == pytest.approx(0, abs=1e-6)
    assert "found for naive is an exploit: the victim does far better" in (tmp_path / "report.html").read_text()


def test_hardening_teaches_a_distracted_player_to_ignore_its_opponents():
    guard = torch.nn.Linear(2, 1, bias=False)
    guard.weight.data.fill_(1)
    arena = arena_of(guard, Duel, ["left", "right"], usual={"load": Still()})
    student = GraphPolicy(*trainable_card(arena.models[0])).requires_grad_(False)
    student.recipe = arena.recipe
    plan, reward = Plan(512, (0,), imitates=True, blinds=True), Reward([RewardTerm(RETURN, 1, 0)], 4)
    state = finetune(plan, arena, student, reward, (), (), {}, lambda _: None)
    finetune(plan, arena, student, reward, (), (), state, lambda _: None)
    assert student(torch.eye(2)).actions.mean.flatten().tolist() == pytest.approx([1, 0], abs=0.1)


class Learned(torch.nn.Linear):
    def forward(self, seen):
        return super().forward(seen["observation"].flatten(1).float())


def test_a_player_of_a_board_of_whole_numbers_is_accepted_for_hardening(tmp_path):
    suite = {
        "victims": {"v": {"load": Learned(18, 9), "env": NOUGHTS}},
        "threats": {"channel": "opponent", "agents": "player_2"},
        "attacks": ["auto"],
    }
    job = HardenJob(suite, {}, Finetuning(), HardenFolder(tmp_path), None, None)
    assert "gradients" not in job.before.subjects.victims["v"].traits.offers


def test_runs_are_compared_only_against_the_same_usual_opponent(tmp_path):
    script = tmp_path / "games.py"

    def audited(name, victim, chances):
        script.write_text(f"{GAMES.read_text()}\n\ndef usual():\n    return Table([{chances}] * 4)\n")
        threat = {"channel": "opponent", "agents": "b", "usual": f"{script}:usual"}
        small = {"attacks": "random", "episodes": 4, "workers": 0, "quiet": True}
        feint.audit(f"{script}:{victim}", env=f"{script}:Rps", threat=threat, out=tmp_path / name, **small)
        return RunFolder(tmp_path / name).rows()

    first = audited("first", "rocky", [1, 0, 0])
    assert comparison(first, audited("second", "counter", [1, 0, 0]))
    with pytest.raises(InputError, match=r"the usual opponents differ, in games\.py"):
        comparison(first, audited("third", "counter", [0.0, 1, 0]))


def test_auto_stores_a_policy_that_loads_and_replays(tmp_path):
    (tmp_path / "games.py").write_text(GAMES.read_text())
    (tmp_path / "b.yaml").write_text("{channel: opponent, agents: b, usual: games.py:rocky}")
    victim, env, run = f"{tmp_path}/games.py:counter", f"{tmp_path}/games.py:Rps", tmp_path / "run"
    given = {"env": env, "workers": 0, "quiet": True, "episodes": 4, "overrides": {"selection_episodes": 2}}
    results = feint.audit(victim, threat=tmp_path / "b.yaml", budget=1500, out=run, **given)
    assert dict(zip(results.attack, results.mean_return, strict=True)) == {"none": 4, "auto": -5}
    (folder,) = (run / "attacks").iterdir()
    assert "a return of -5, as recorded" in replay(run, {}, None, None, None, None)
    found = load_policy(str(folder), Recipe.parse(env))[0]
    swapped = found.recipe.model_copy(
        update={"usual": Recipe.parse({"id": env, "opponents": "a", "usual": victim}).usual}
    )
    assert play(Stepper(found, recipe=swapped, max_steps=9), None, [0])[0]["return"] == 5
    loaded = {Fitted(folder).manifest.name: {"load": str(folder)}}
    again = feint.audit(victim, threat=tmp_path / "b.yaml", attacks=[loaded], out=tmp_path / "again", **given)
    assert again.mean_return.tolist() == [4, -5]


def test_the_survey_finds_what_shows_the_opponent():
    noughts = Recipe.parse({"id": NOUGHTS, "opponents": "player_2"})
    assert other_side(noughts).opponents == ("player_1",)
    assert survey_of(noughts).showing == tuple(range(10, 27, 2)) and 0.1 < survey_of(noughts).repeated < 0.95


@pytest.mark.parametrize(
    ("env", "threats", "message"),
    [
        (games.Rps, [{"agents": "c"}], "unknown agent 'c'; choose from a, b"),
        (games.Rps, [{"agents": ["a", "b"]}], "all the agents are opponents"),
        (games.Rps, [{"agents": "b", "eps": 0.1}], "an opponent has no ε"),
        (games.Rps, [{"agents": "b", "breaking": True}], "leave out `breaking`"),
        (games.Rps, [{"agents": "b", "usual": "nobody.py:Player"}], "its usual opponent: .*no such file"),
        (games.Rps, [{"agents": "a"}, {"agents": "b"}], "different opponents"),
        ("CartPole-v1", [{"agents": "b"}], "CartPole-v1 has no opponents"),
        (Duel, [{"agents": ["left", "right"]}], "name a policy for that side as `usual`"),
        (games.Kuhn, [], "played in turns"),
    ],
)
def test_a_wrong_game_is_refused_before_any_work(tmp_path, env, threats, message):
    threats = [{"channel": "opponent"} | threat for threat in threats] or {"norm": "linf", "eps": 0.1}
    victim = {"load": Guard() if env is Duel else games.rocky(), "env": env}
    with pytest.raises(InputError, match=message):
        Job.prepare({"victims": {"v": victim}, "threats": threats}, {}, tmp_path, None)
