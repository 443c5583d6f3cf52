"""Whole commands on an idle machine: their time, their memory, and how true their estimate of the time left is.

python platform/benchmarks/commands.py CASE... [--against CHECKOUT] [--policies FOLDER] [--trust-remote-code]

The cases are step, quick, standard, quickstart, lookahead, pa_ad and sa_rl. The first three play a stable-baselines3
zip of the zoo, which needs the trust. `--against` runs each with another checkout too, and `--policies` names a
folder of copies, as in policies.py.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from policies import source_of

HERE = Path(__file__).parents[2]
_ATTACK = "(fgsm|pgd|cw|mad|auto|aat|lookahead|pa_ad|sa_rl)"
_RESULT = re.compile(rf"^\s*{_ATTACK}\b|{_ATTACK}\b.*: mean return")
_TIME_LEFT = re.compile(r"about (\d+):(\d+):(\d+) left")


class Cost(NamedTuple):
    seconds: float
    first_result: float
    """Seconds until the return under a real attack was printed."""
    megabytes: float
    """The peak of all its processes together. A page that several share counts once."""
    forecasts: list[float]
    """The time left as shown, over the true one: from the first fifth until five seconds before the end."""


def cases(copies: Path | None) -> dict[str, list[object]]:
    pole = ["audit", source_of("sb3/ppo/CartPole-v1", copies), "--norm", "linf", "--eps", 0.06]
    hopper = ["audit", source_of("hopper-wocar", copies), "--norm", "linf", "--eps", 0.075, "--workers", 1]
    training = {name: ["--attacks", name, "--set", f"attacks.{name}.train_steps=100000"] for name in ("pa_ad", "sa_rl")}
    return {
        "step": [*pole, "--attacks", "fgsm", "--episodes", 1, "--max-steps", 1],
        "quick": [*pole, "--effort", "quick"],
        "standard": pole,
        "quickstart": ["run", "suites/quickstart.yaml"],
        "lookahead": [*hopper, "--attacks", "lookahead", "--episodes", 3, "--max-steps", 200],
        **{name: [*hopper, *flags, "--episodes", 1] for name, flags in training.items()},
    }


def cost_of(checkout: Path, arguments: list[object]) -> Cost:
    environment = os.environ | {"PYTHONPATH": str(checkout / "platform"), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "feint", *map(str, arguments), "--out", out]
        start = time.monotonic()
        process = psutil.Popen(
            command, cwd=checkout, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        sizes = [0]
        threading.Thread(target=_watch_memory, args=(process, sizes), daemon=True).start()
        lines = [(time.monotonic() - start, line) for line in process.stdout]
        assert process.wait() == 0, lines
        seconds = time.monotonic() - start
    first = next(at for at, line in lines if _RESULT.search(line) and "steps done" not in line)
    shown = [(at, _TIME_LEFT.search(line)) for at, line in lines if seconds / 5 < at < seconds - 5]
    forecasts = [
        (3600 * int(left[1]) + 60 * int(left[2]) + int(left[3])) / (seconds - at) for at, left in shown if left
    ]
    return Cost(seconds, first, max(sizes) / 2**20, forecasts)


def _watch_memory(process: psutil.Popen, sizes: list[int]) -> None:
    while process.is_running():
        with suppress(psutil.Error):
            sizes.append(sum(part.memory_full_info().pss for part in (process, *process.children(True))))
        time.sleep(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=cases(None))
    parser.add_argument("--against", type=Path, default=HERE)
    parser.add_argument("--policies", type=Path)
    parser.add_argument("--trust-remote-code", action="store_true")
    given = parser.parse_args()
    trust = ["--trust-remote-code"] if given.trust_remote_code else []
    print("| case | checkout | seconds | first result | MB | time left, shown ÷ true |")
    for name in given.cases:
        for checkout in dict.fromkeys([given.against.resolve(), HERE.resolve()]):
            cost = cost_of(checkout, [*cases(given.policies)[name], *trust])
            spread = f"{min(cost.forecasts):.2f} to {max(cost.forecasts):.2f}" if cost.forecasts else ""
            figures = f"{cost.seconds:.1f} | {cost.first_result:.1f} | {cost.megabytes:.0f} | {spread}"
            print(f"| {name} | {checkout.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
