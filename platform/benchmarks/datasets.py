"""Disk for each collector, and AAT's peak memory at two sizes of data.

python platform/benchmarks/datasets.py disk POLICY      bytes for a step of each attacker alone, and of the mix
python platform/benchmarks/datasets.py memory POLICY    peak memory of both stages, at one size and at ten times it

Steps run one at a time, each fit in a new process, without Ray. Give a run's `--store` to reuse what it holds.
"""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from feint.base.errors import StepError
from feint.commands.run import Job
from feint.runtime.pool import drive
from feint.runtime.worker import Worker
from feint.suite.drivers.cell import SuiteDriver
from feint.suite.steps.base import Step, Stored
from feint.suite.steps.fit import Fit


def _in_new_process(worker: Worker, step: Step) -> tuple[Stored | StepError, float]:
    """The result, and the peak resident megabytes. Linux only."""
    stored = worker.run(step)
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return stored, int(kilobytes) / 1024


class Measures:
    """An executor that evaluates nothing. With `memory` it fits AAT's stages, stored or not; without, it skips them."""

    def __init__(self, job: Job, memory: bool) -> None:
        self._store, self._memory = job.store, memory

    async def run(self, step: Step) -> Stored:
        own = isinstance(step, Fit) and step.name.startswith("aat")
        if step.kind == "evaluate" or (own and not self._memory):
            return Stored({})
        if own:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                stored, peak = pool.submit(_in_new_process, Worker(self._store), step).result()
            print(f"{step.label}: {peak:.0f} MB", flush=True)
        else:
            stored = self._store.get(step) or Worker(self._store).run(step)
        if isinstance(stored, StepError):
            raise stored
        return stored


def collected(arguments: argparse.Namespace, aat: dict[str, Any]) -> dict[str, Any]:
    threat = {"norm": arguments.norm, "eps": arguments.eps}
    suite = {"victims": {"victim": arguments.policy}, "threats": threat, "attacks": [{"aat": aat}]}
    job = Job.prepare(suite | {"max_steps": arguments.max_steps}, {}, None, arguments.store)
    _, outcome = drive(lambda: SuiteDriver(job.suite, Measures(job, arguments.what == "memory")).run(job.cells))
    if outcome.reason:
        raise SystemExit(outcome.reason)
    return next(part for part in outcome.fits.values() if part["label"].startswith("collect for aat"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["disk", "memory"])
    parser.add_argument("policy")
    parser.add_argument("--norm", default="l2")
    parser.add_argument("--eps", default="1.5")
    parser.add_argument("--steps", type=int, default=2400, help="of each single attacker, or of the smaller dataset")
    parser.add_argument("--updates", type=int, default=40, help="of each stage")
    parser.add_argument("--max-steps", type=int, default=5000)
    parser.add_argument("--store", default="runs/benchmarks/store")
    arguments = parser.parse_args()
    if arguments.what == "memory":
        short = {"updates": arguments.updates, "checks": 0, "critics": {"updates": arguments.updates}}
        for steps in (arguments.steps, 10 * arguments.steps):
            data = collected(arguments, short | {"data": {"steps": steps}})
            print(f"that was {data['steps']} steps, {data['bytes'] / 1e6:.0f} MB on disk", flush=True)
        return
    alone = {"steps": arguments.steps, "switch_every": 0}
    mixes: dict[str, Any] = {name: alone | {"mix": name} for name in ("none", "random", "fgsm", "skip", "st", "edge")}
    mixes["the default data"] = {}
    for name, settings in mixes.items():
        data = collected(arguments, {"data": settings})
        attacked = sum(part["attacked"] for part in data["collectors"]) / data["steps"]
        print(f"{name}: {data['bytes'] / data['steps']:.0f} bytes a step; {attacked:.0%} of {data['steps']} attacked")


if __name__ == "__main__":
    main()
