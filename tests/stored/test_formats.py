"""What an earlier feint stored must open whole. Never rewrite these files; add a folder for a new format."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from feint.results.folder import RunFolder
from feint.rollout.recorders.episodes import play
from feint.rollout.stepper import Stepper
from feint.runtime.store import Store
from feint.victims import load_policy

pytestmark = pytest.mark.parametrize("run", sorted(Path(__file__).parent.glob("format-*")), ids=lambda run: run.name)


def test_a_run_gives_the_tables_that_it_gave(run, tmp_path):
    RunFolder(shutil.copytree(run, tmp_path / "run")).render()
    for name in ("results.csv", "episodes.csv"):
        then, now = pd.read_csv(run / name), pd.read_csv(tmp_path / "run" / name)
        pd.testing.assert_frame_equal(now[then.columns], then)


def test_a_stored_victim_plays_the_games_that_it_played(run, tmp_path):
    (marker,) = run.glob("store/train/*.json")
    store = Store(str(run / "store"))
    store.fetch(store.get(SimpleNamespace(kind="train", key=marker.stem, bulky=False)).artifact, tmp_path)
    then = pd.read_csv(run / "episodes.csv").query("attack == 'none'")
    for card in (tmp_path, run / "victims" / "ppo"):
        now = play(Stepper(load_policy(str(card))[0], max_steps=500), None, then["seed"].tolist())
        assert [row["return"] for row in now] == then["return"].tolist()
