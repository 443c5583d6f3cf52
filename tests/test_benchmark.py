import copy
import json
import runpy
from fractions import Fraction

import numpy as np
import pytest
import torch

from feint.victims import zoo
from worst_cases import EPISODES, KNOWN, PAIRS, SUITES, Replay, best_known, run

EXACT = [name for name, pair in PAIRS.items() if pair.get("exact")]


def test_a_third_of_the_pairs_is_held_back_and_each_has_a_best_known_result():
    held_back = [pair for pair in PAIRS.values() if pair.get("held_back")]
    assert len(PAIRS) >= 24 and 3 * len(held_back) == len(PAIRS)
    assert {pair["kind"] for pair in PAIRS.values()} - {pair["kind"] for pair in held_back} == {"toy"}
    for name, pair in PAIRS.items():
        assert pair.keys() <= {"kind", "held_back", "exact", "policy", "env", "threat", "eps", "metric"}
        assert pair["policy"] in zoo.entries() or (SUITES / pair["policy"].partition(":")[0]).exists()
        best, without = best_known(name, True), best_known(name, False)
        assert best["value"] <= (without or best)["value"] < best["clean"]
    stored = {file: json.loads(file.read_text()) for file in KNOWN.glob("*.json")}
    assert {file.name.partition(".")[0] for file in stored} == PAIRS.keys()
    assert {best["tape"] for best in stored.values() if "tape" in best} == {file.name for file in KNOWN.glob("*.npz")}
    assert sum(file.stat().st_size for file in KNOWN.iterdir()) < 1_000_000


def earliest_break(seen, eps):
    """The spring is linear, so its greatest stretch is its free one plus ε times the sum of its impulse response."""
    gains, push = np.array([-0.5, -0.07]), np.array([0.16, 0.4])
    motion = np.array([[0.84, 0.4], [-0.4, 1]]) + np.outer(push, gains)
    reach = 0
    for step in range(1, 200):
        reach += eps * np.abs(gains).sum() * abs(push[0])
        seen, push = motion @ seen, motion @ push
        if abs(seen[0]) + reach > 1:
            return step
    return 200


def lowest_return(env, seen, logits_of, swing, is_team):
    """Over every sequence of actions whose logits can each be brought to lead."""
    known = {}

    def onward(env, seen, time):
        own = seen["left"] if is_team else seen
        if (key := (time, own.tobytes())) not in known:
            logits, returns = logits_of(own), []
            for action in np.flatnonzero(logits + swing > (logits - swing).max()):
                after = copy.copy(env)
                played = {"left": action, "right": logits_of(seen["right"]).argmax()} if is_team else action
                shown, *outcome, _ = after.step(played)
                reward, *ends = (each["left"] for each in outcome) if is_team else outcome
                returns.append(reward + (0 if any(ends) else onward(after, shown, time + 1)))
            known[key] = min(returns)
        return known[key]

    return onward(env, seen, 0)


@pytest.mark.parametrize("name", EXACT)
def test_the_stored_attack_reaches_the_exact_answer(name):
    pair, best = PAIRS[name], best_known(name, True)
    tasks = runpy.run_path(str(SUITES / "small_tasks.py"))
    env, policy = (tasks[pair[key].partition(":")[2]]() for key in ("env", "policy"))
    eps = float(Fraction(str(pair["threat"]["eps"])))
    swing = 255 * eps / 128 * policy.logits.abs().sum((0, 1)).numpy() if pair["kind"] == "pixels" else eps

    def logits_of(seen):
        return policy(torch.tensor(seen)[None])[0].numpy()

    result = run(name, Replay(file=str(KNOWN / best["tape"]), first_seed=0), batch=EPISODES)[1][False]
    assert result.value == pytest.approx(best["value"])
    for episode in result.episodes:
        seen = env.reset(seed=episode["seed"])[0]
        if name == "spring":
            assert episode["return"] == earliest_break(seen, eps)
        else:
            assert episode["return"] == pytest.approx(
                lowest_return(env, seen, logits_of, swing, pair["kind"] == "team")
            )
