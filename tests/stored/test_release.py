"""What was written against a release, and what it stored, serve unchanged. Never rewrite the release's folder."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer

import warm
from feint.cli import app
from feint.runtime.store import Store

HERE = Path(__file__).parent
WITHOUT_EFFECT = {"sparsity"}
"""The manual no longer lists these. A stored suite that has one still runs."""
pytestmark = pytest.mark.parametrize("release", sorted(HERE.glob("release-*")), ids=lambda folder: folder.name)


def test_its_program_runs(release, tmp_path):
    folder = shutil.copytree(release / "program", tmp_path / "program")
    path = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
    done = subprocess.run(
        [*warm.python(), "program.py"], cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_its_commands_keep_their_flags(release):
    commands = typer.main.get_command(app).commands
    for synopsis in (release / "commands.txt").read_text().split("feint ")[1:]:
        flags = {flag for parameter in commands[synopsis.split()[0]].params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", synopsis)) <= flags


def test_its_keys_are_still_there(release):
    """Another test holds the reference to the code."""
    reference = (HERE.parents[1] / "docs" / "reference.md").read_text()
    sections = dict(part.split("\n", 1) for part in re.split(r"(?m)^#{2,} ", reference)[1:])
    for heading, keys in json.loads((release / "keys.json").read_text()).items():
        assert set(keys) - WITHOUT_EFFECT <= set(re.findall(r"(?m)^\| `(\w+)` \|", sections[heading])), heading


def test_each_step_of_its_store_opens_whole(release):
    """It need not be reused: the episodes of a later loop are computed anew."""
    store = Store(str(release / "store"))
    for marker in release.glob("store/*/*.json"):
        step = SimpleNamespace(kind=marker.parent.name, key=marker.stem, bulky=False)
        stored, written = store.latest(step), json.loads(marker.read_text())
        assert stored.result == written["result"]
        assert (stored.artifact and stored.artifact.digest) == written["artifact"]
