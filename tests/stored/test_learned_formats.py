"""A dataset and fitted attacks that an earlier feint stored. Never rewrite them; add a folder for a new format."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import toys
from feint.attacks import NamedAttack
from feint.attacks.learned import attacker_of
from feint.datasets.reader import Dataset, Shard
from feint.learning.fitted import Fitted
from feint.rollout.recorders.episodes import play

pytestmark = pytest.mark.parametrize("run", sorted(Path(__file__).parent.glob("learned-*")), ids=lambda run: run.name)


def arena():
    return toys.arena(toys.balancer(), max_steps=100, norm="linf", eps=0.3)


def test_fitted_attacks_play_the_games_that_they_played(run):
    results, episodes = (pd.read_csv(run / name) for name in ("results.csv", "episodes.csv"))
    fitted = results.dropna(subset="fitted")
    assert set(fitted["attack"]) == {"aat", "edge", "st"}
    for cell, name, folder in zip(fitted["cell"], fitted["attack"], fitted["fitted"], strict=True):
        then = episodes[episodes["cell"] == cell]
        attacker = attacker_of(NamedAttack({name: {"load": folder}}), Fitted(run / folder), arena())
        now = play(arena().stepper(), attacker, then["seed"].tolist())
        assert [row["trajectory"] for row in now] == then["trajectory"].tolist()


def test_a_shard_holds_steps_that_still_explain_its_actions(run):
    data = Dataset(Shard(run / "shard").episodes, arena())
    assert len(data) == 200
    for window in (window for episode in range(len(data.episodes)) for window in data.blocks(episode)):
        for observation, name in ((window.clean, "clean_action"), (window.clean + window.perturbation, "action")):
            assert torch.equal(toys.balancer()(observation).actions.greedy(), window[name])
