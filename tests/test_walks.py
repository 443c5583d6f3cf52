"""The manual's walks, run as a reader would: the files and the commands are taken from the pages."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import warm
from rig import free_port, kill_tree, wait_for

DOCS = Path(__file__).parents[1] / "docs"
AUDIT, COMPARE, CLUSTER = "audit-a-policy.md", "compare-an-attack.md", "run-on-a-cluster.md"


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S)
    return [text for language, text in found if language in languages]


class Reader:
    """Has a home and a folder of their own, and follows a page from top to bottom."""

    def __init__(self, root):
        self.feint = [*warm.python(), "-m", "feint"]
        self.folder = root / "work"
        self.folder.mkdir()
        self._root = root
        self._port = str(free_port())
        self._servers = []
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self._environment |= {
            "HOME": str(root),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "COLUMNS": "160",
            "RAY_TMPDIR": str(root),
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def save_files(self, page):
        """The first line of a file is a comment with its name."""
        for text in blocks(page, "python", "yaml"):
            (self.folder / text.split()[1]).write_text(text)

    def follow(self, page):
        self.save_files(page)
        printed = ""
        for line in "".join(blocks(page, "sh")).splitlines():
            command = shlex.split(line.replace("6379", self._port), comments=True)
            if "--block" in command:
                self._start(command)
            else:
                printed += self.run(command, status=1 if "# exits with 1" in line else 0)
        for shown in "".join(blocks(page, "text")).splitlines():
            assert words_of(shown) in words_of(printed)
        return printed

    def results(self, run):
        return pd.read_csv(self.folder / "runs" / run / "results.csv")

    def end_servers(self):
        for server in reversed(self._servers):
            kill_tree(server)

    def run(self, command, status=0):
        if command[0] == "feint":
            command = [*self.feint, *command[1:]]
        done = subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True, timeout=600
        )
        printed = done.stdout + done.stderr
        print(printed)
        assert done.returncode == status
        return printed

    def _start(self, command):
        log = self._root / f"server-{len(self._servers)}.log"
        with log.open("w") as file:
            server = subprocess.Popen(command, cwd=self.folder, env=self._environment, stdout=file, stderr=file)
        self._servers.append(server)
        wait_for(lambda: "Ray runtime started" in log.read_text() or server.poll() is not None, "a Ray node")
        assert server.poll() is None, log.read_text()


def words_of(text):
    """Without the layout, and without decimals, which vary with the processor."""
    return " ".join(re.sub(r"\d+\.\d+", "#", text).split())


@pytest.fixture
def reader():
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="walk-", dir="/tmp", ignore_cleanup_errors=True) as root:
        reader = Reader(Path(root))
        reader.save_files(AUDIT)
        yield reader
        reader.end_servers()


def test_audit_your_policy(reader):
    """With the installed command itself, in a home that has no cache yet."""
    reader.feint = ["feint"]
    printed = reader.follow(AUDIT)
    assert "The gate fails" in printed
    assert (reader.folder / "runs" / "first" / "report.html").exists()
    results = reader.results("first")
    for attack, row in re.findall(r"(?m)^(random|pgd) (.*)", "".join(blocks(AUDIT, "text"))):
        shown = [float(mean) for mean in re.findall(r"([\d.]+) \[", row)]
        measured = results[results["attack"] == attack].sort_values("eps")["mean_return"]
        assert list(measured) == pytest.approx(shown, rel=0.15)


def test_compare_your_attack_with_the_others(reader):
    printed = reader.follow(COMPARE)
    results = reader.results("compare").set_index("label")
    own = results[results.index.str.startswith("Push")]
    assert "Push" in printed
    assert list(results["status"]) == ["ok"] * 5
    assert list(own["max_norm"]) == pytest.approx([0.05, 0.05])
    assert own["mean_return"].max() < results.loc["random", "mean_return"]


def test_from_a_datasheet_to_a_gate(reader):
    """The cart settles at 4 times the inclinometer's bias, and its track ends at 0.2 m, so it falls just below 0.05."""
    example = DOCS.parent / "examples" / "balancer"
    shutil.copytree(example, reader.folder, dirs_exist_ok=True)
    reader.follow("datasheet-to-gate.md")
    assert (reader.folder / "datasheet.yaml").read_text() == (example / "datasheet.yaml").read_text()
    weakest = pd.read_csv(reader.folder / "runs" / "sheet" / "sensors.csv").iloc[0]
    assert weakest["sensor"] == "inclinometer" and 0.8 < weakest["breaking_eps"] <= 1
    assert (reader.folder / "fall.webm").exists() and (reader.folder / "found" / "errors.json").exists()


def test_from_an_rsl_rl_run_to_an_audit(reader):
    pytest.importorskip("rsl_rl")
    shutil.copytree(DOCS.parent / "examples" / "ballbot", reader.folder, dirs_exist_ok=True)
    printed = reader.follow("rsl-rl.md")
    returns = reader.results("ballbot").set_index("attack")["mean_return"]
    assert returns["none"] == pytest.approx(57, abs=2)
    assert returns["pgd"] < returns["random"] < returns["none"]
    assert "as recorded" in printed and (reader.folder / "fall.webm").exists()


def test_a_walk_through_tic_tac_toe(reader):
    """With a brief `tree_search` in place of `auto`, which takes minutes."""
    pytest.importorskip("pettingzoo.classic.tictactoe_v3")
    for text in (blocks("opponents.md", language)[0] for language in ("python", "yaml")):
        (reader.folder / text.split()[1]).write_text(text)
    audit, replay = map(shlex.split, blocks("opponents.md", "sh")[0].splitlines())
    reader.run([*audit, "--episodes", "300", "--set", "attacks=[{tree_search: {train_steps: 30000}}]"])
    returns = reader.results("noughts").set_index("attack")["mean_return"]
    assert returns["tree_search"] < returns["none"] - 0.1
    assert "as recorded" in reader.run(replay)


def test_run_on_a_cluster(reader):
    reader.follow(CLUSTER)
    results = reader.results("cluster").set_index("attack")
    assert list(results["episodes"]) == [20, 20]
    assert results.loc["fgsm", "mean_return"] < results.loc["none", "mean_return"] / 2
    assert len(list(reader.folder.glob("store/evaluate/*.json"))) == 4
