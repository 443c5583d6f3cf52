"""Whole commands on an idle machine: how soon they start, and how they grow with workers and with episodes.

python platform/benchmarks/scaling.py start|workers|episodes [FOLDER]

The policies are the zoo's, unless FOLDER holds copies named pong-ppo and hopper-wocar.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from policies import source_of

FEINT = [sys.executable, "-m", "feint"]


class Cost(NamedTuple):
    seconds: float
    first_shard: float
    """Seconds until a shard of episodes was stored."""
    megabytes: float
    """The peak of the resident memory of all its processes together."""


def audit(policy: str, *flags: object) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        command = [*FEINT, "audit", policy, "--norm", "linf", "--attacks", "fgsm", "--out", out, *flags]
        start, first, peak = time.monotonic(), 0.0, 0
        process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            time.sleep(0.5 if first else 0.1)
            if not first and any(Path(out).glob("store/evaluate/*.json")):
                first = time.monotonic() - start
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(part.memory_info().rss for part in (process, *process.children(True))))
        assert process.returncode == 0
        return Cost(time.monotonic() - start, first, peak / 2**20)


def start(copies: Path | None) -> None:
    times = []
    for _ in range(5):
        began = time.monotonic()
        subprocess.run([*FEINT, "--help"], stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - began)
    print(f"feint --help: {sorted(times)[2]:.2f} s")
    cost = audit(source_of("pong-ppo", copies), "--eps", "1/255", "--episodes", 1, "--max-steps", 1)
    print(f"a first step is stored after {cost.first_shard:.1f} s, and the audit ends after {cost.seconds:.1f} s")


def workers(copies: Path | None) -> None:
    sizes = ["--eps", "1/255", "--episodes", 64, "--max-steps", 800]
    one, two = (audit(source_of("pong-ppo", copies), *sizes, "--workers", count).seconds for count in (1, 2))
    print(f"one worker: {one:.0f} s; two: {two:.0f} s; {one / two:.2f}×")


def episodes(copies: Path | None) -> None:
    sizes = ["--eps", 0.075, "--max-steps", 500, "--workers", 1]
    few, many = (audit(source_of("hopper-wocar", copies), *sizes, "--episodes", count) for count in (32, 320))
    print(
        f"32 episodes: {few.seconds:.0f} s, {few.megabytes:.0f} MB; 320: {many.seconds:.0f} s, {many.megabytes:.0f} MB"
    )


if __name__ == "__main__":
    measure = {"start": start, "workers": workers, "episodes": episodes}[sys.argv[1]]
    measure(Path(sys.argv[2]) if sys.argv[2:] else None)
