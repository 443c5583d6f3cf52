"""What was written against a release, and what it stored, serve unchanged. Never rewrite the release's folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer

from feint.cli import app
from feint.commands.run import Job

HERE = Path(__file__).parent
pytestmark = pytest.mark.parametrize("release", sorted(HERE.glob("release-*")), ids=lambda folder: folder.name)


def test_its_program_runs(release, tmp_path):
    folder = shutil.copytree(release / "program", tmp_path / "program")
    path = os.pathsep.join([str(folder), os.environ["PYTHONPATH"]])
    done = subprocess.run(
        [sys.executable, "program.py"], cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_its_commands_keep_their_flags(release):
    commands = typer.main.get_command(app).commands
    for synopsis in (release / "commands.txt").read_text().split("feint ")[1:]:
        flags = {flag for parameter in commands[synopsis.split()[0]].params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", synopsis)) <= flags


def test_its_keys_keep_their_defaults(release):
    """Another test holds the reference to the code."""
    reference = (HERE.parents[1] / "docs" / "reference.md").read_text()
    sections = dict(part.split("\n", 1) for part in re.split(r"(?m)^#{2,} ", reference)[1:])
    for heading, defaults in json.loads((release / "keys.json").read_text()).items():
        now = dict(re.findall(r"(?m)^\| `(\w+)` \| ([^|]*?) ?\|", sections[heading]))
        assert {key: now.get(key) for key in defaults} == defaults, heading


def test_its_store_leaves_only_corrected_results_to_compute(release, tmp_path):
    """Those are the certificate, which is tighter, and `st`, whose threshold could be out of reach."""
    (training,) = release.glob("store/train/*.json")
    for package, then in json.loads(training.read_text())["identity"]["software"].items():
        if version(package).partition("+")[0] != then.partition("+")[0]:
            pytest.skip(f"the store was made with {package} {then}, and keys cover that version")
    store = shutil.copytree(release / "store", tmp_path / "store")
    plan = Job.prepare(release / "every-step.yaml", {}, tmp_path / "run", store).plan()
    assert all(step.group == "certify" or "st" in step.label.split() for step in plan.missing.values())
    assert len(plan.stored) + len(plan.missing) == len(list(store.glob("*/*.json")))
    assert {type(step).__name__ for step in plan.stored.values()} == {"Train", "Collect", "Fit", "Evaluate"}
