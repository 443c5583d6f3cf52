"""What a shard costs the driver: to plan, and to run.

python platform/benchmarks/driver.py plan|run SHARDS [CELLS]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import feint
from feint.runtime.connection import prepare_environment

POLICY = "import torch\ndef make():\n    return torch.nn.Linear(4, 2)\n"


def suite(folder: Path, shards: int, cells: int) -> dict[str, Any]:
    """A shard is one step of one episode."""
    (folder / "policy.py").write_text(POLICY)
    victim = {"load": f"{folder}/policy.py:make", "env": "CartPole-v1"}
    threat = {"norm": "linf", "eps": [index / cells for index in range(1, cells)]}
    sizes = {"episodes": shards // cells, "batch": 1, "max_steps": 1}
    return {"victims": {"v": victim}, "threats": threat, "attacks": "random", **sizes}


def plan(written: dict[str, Any], folder: Path) -> None:
    """The whole command, imports included."""
    (folder / "suite.yaml").write_text(json.dumps(written))
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "feint", "plan", "suite.yaml"], cwd=folder, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.monotonic() - start:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss >> 10} MB")


def run(written: dict[str, Any], folder: Path) -> None:
    """A run of one shard for each cell has the same fixed costs, so the difference is that of the shards."""
    import ray

    ray.init("local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    costs = []
    for name, episodes in (("warm", 1), ("few", 1), ("many", written["episodes"])):
        cpu, wall = time.process_time(), time.monotonic()
        results = feint.run(written | {"episodes": episodes}, out=folder / name, quiet=True)
        costs.append((int(results["episodes"].sum()), time.process_time() - cpu, time.monotonic() - wall))
    shards, cpu, wall = (many - few for few, many in zip(*costs[1:], strict=True))
    print(
        f"{shards} more shards: {1e3 * cpu / shards:.2f} ms of the driver's CPU and {1e3 * wall / shards:.2f} ms each"
    )


if __name__ == "__main__":
    prepare_environment(None)
    with tempfile.TemporaryDirectory() as scratch:
        written = suite(Path(scratch), int(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 4)
        {"plan": plan, "run": run}[sys.argv[1]](written, Path(scratch))
