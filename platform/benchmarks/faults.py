"""Kills parts of a two-node run at seeded moments, and compares its rows with an undisturbed local run's.

python platform/benchmarks/faults.py [RUNS]
"""

import os
import random
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pyarrow import fs

from rig import Rig, wait_for

KINDS = ("worker", "node", "driver", "mlflow", "write")
SUITE = """\
episodes: 6
batch: 2
max_steps: 60
victims:
  steady: {load: "policy.py:steady", env: "world/env.py:make"}
threats: [{norm: linf, eps: 0.3}]
attacks:
  - random
  - pgd
  - aat: {updates: 30, width: 16, layers: 1, checks: 0, imitate: changed, critics: {updates: 20},
          data: {steps: 600, shard: 200, batch: 4, mix: [fgsm, random]}}
"""
STEPS = 4 * 3 + 3 + 2
POLICY = """\
import numpy as np, torch

def steady():
    layer = torch.nn.Linear(4, 2, bias=False)
    layer.weight.data = torch.tensor(np.loadtxt("weights.txt")).float()
    return layer
"""
WORLD = """\
import os, pathlib, shutil, signal, time, gymnasium

copy = shutil.copyfileobj

def copy_or_die(source, target, length=0):
    '''If the trap is set, a worker dies half way through its next write to the store.'''
    if type(target).__module__.startswith("pyarrow") and "ray::" in pathlib.Path("/proc/self/cmdline").read_text():
        try:
            os.unlink({trap!r})
        except FileNotFoundError:
            return copy(source, target, length)
        content = source.read()
        target.write(content[: len(content) // 2])
        target.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    return copy(source, target, length)

shutil.copyfileobj = copy_or_die

def make():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: time.sleep(0.005) or r)
"""


class Verdict(NamedTuple):
    same_rows: bool
    resumes: int
    begun: int
    """Steps that a worker began, those that a kill cut short included."""
    computed_again: int
    """Steps that were begun after they had been stored."""


def write_inputs(rig: Rig) -> None:
    (rig.work / "world").mkdir()
    files = {"suite.yaml": SUITE, "policy.py": POLICY, "weights.txt": "0 0 0 0\n0.1 0.5 10 2\n"}
    for name, text in (files | {"world/env.py": WORLD.format(trap=str(rig.root / "trap"))}).items():
        (rig.work / name).write_text(text)


def local_rows(rig: Rig) -> bytes:
    done = rig.run(*rig.feint("run", "suite.yaml", "--out", rig.root / "local"))
    assert done.returncode == 0, done.stderr + done.stdout
    return (rig.root / "local" / "episodes.csv").read_bytes()


class IterationHook:
    """One run, on S3 or in a folder that both nodes see."""

    def __init__(self, rig: Rig, name: str, on_s3: bool) -> None:
        self.rig, self.out, self.resumes = rig, rig.root / name, 0
        self.store = rig.s3_uri(name) if on_s3 else str(self.out / "store")
        self.files, self.root = (rig.s3(), f"bucket/{name}") if on_s3 else (fs.LocalFileSystem(), self.store)

    def markers(self) -> dict[str, float]:
        found: list[Any] = []
        while not found:
            with suppress(FileNotFoundError):
                found = [self.files.get_file_info(fs.FileSelector(self.root, True, True))]
        steps = ((file.path.removeprefix(f"{self.root}/"), file) for file in found[0] if file.extension == "json")
        return {path.removesuffix(".json"): file.mtime.timestamp() for path, file in steps if path.count("/") == 1}

    def start(self) -> None:
        where = ["--address", self.rig.address, "--store", self.store, "--out", self.out]
        self.driver = self.rig.spawn("driver", *self.rig.feint("run", "suite.yaml", *where))

    def play(self, kills: Sequence[tuple[int, str]], expected: bytes) -> Verdict:
        """Each kill comes once that many steps are stored."""
        began = time.time()
        self.start()
        for count, kind in kills:
            wait_for(lambda count=count: len(self.markers()) >= count, f"{count} steps")  # type: ignore[misc]
            getattr(self, f"kill_{kind}")()
        assert self.driver.wait() == 0, self.rig.log("driver")[-3000:]
        assert not (self.rig.root / "trap").exists()
        stored, begun = self.markers(), [entry for entry in self.rig.computed() if entry[0] > began]
        # S3 gives times in whole seconds.
        again = sum(moment > stored[step] + 1 for moment, step, _ in begun)
        return Verdict((self.out / "episodes.csv").read_bytes() == expected, self.resumes, len(begun), again)

    def kill_worker(self) -> None:
        os.kill(self.rig.computed()[-1][2], signal.SIGKILL)

    def kill_node(self) -> None:
        self.rig.kill("node")
        self.rig.start_node()

    def kill_driver(self) -> None:
        self.rig.kill("driver")
        self.resumes += 1
        self.start()

    def kill_write(self) -> None:
        (self.rig.root / "trap").touch()
        wait_for(lambda: not (self.rig.root / "trap").exists(), "a write")

    def kill_mlflow(self) -> None:
        """While the results are being sent. `feint report` then sends them whole."""
        sent = self.rig.log("mlflow").count("runs/create")
        wait_for(lambda: self.rig.log("mlflow").count("runs/create") > sent + 1, "the mirror")
        self.rig.kill("mlflow")
        assert self.driver.wait() == 0 and "MLflow was not updated" in self.rig.log("driver")[-1000:]
        (self.rig.root / "mlflow.log").unlink()
        self.rig.start_mlflow()
        again = self.rig.run(*self.rig.feint("report", self.out))
        assert again.returncode == 0 and "warning: MLflow" not in again.stderr, again.stderr


def main(runs: int) -> None:
    rng = random.Random(0)
    kinds = [*KINDS] * -(-2 * runs // len(KINDS))
    with Rig() as rig:
        write_inputs(rig)
        expected = local_rows(rig)
        for start in (rig.start_s3, rig.start_mlflow, rig.start_head, rig.start_node):
            start()
        print("| run | store | kills | same rows | resumes | steps begun | computed again |\n" + "|---" * 7 + "|")
        for run in range(runs):
            chosen = sorted(kinds[2 * run : 2 * run + 2], key=lambda kind: kind == "mlflow")
            kills = list(zip(sorted(rng.sample(range(1, STEPS - 4), 2)), chosen, strict=True))
            verdict = IterationHook(rig, f"run-{run}", on_s3=run % 2 == 0).play(kills, expected)
            told = ", ".join(kind if kind == "mlflow" else f"{kind} after {count}" for count, kind in kills)
            print("", run + 1, ("S3", "folder")[run % 2], told, *verdict, "", sep=" | ", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
