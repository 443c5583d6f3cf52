"""Runs on Ray's own autoscaler, from a head with no CPU, against local runs. VERSION is the autoscaler's: 1 or 2.

python platform/benchmarks/autoscaling.py [VERSION]
"""

import sys

import pandas as pd

from rig import FEINT, RAY, Rig, wait_for

SUITE = """\
episodes: 4
batch: 2
max_steps: 50
victims:
  pole: {train: {algorithm: ppo, env: CartPole-v1, steps: 256, batch: 128, runners: 1}}
threats: {norm: linf, eps: 0.3}
attacks: [random, pgd]
resources: {evaluate: {gpus: 0.5}}
"""
SWEEP = "suite: suite.yaml\nset: {attacks: [pgd]}\nspace: {threats.eps: [0.02, 0.5]}\n"
WORKERS = {"cpu": ({"CPU": 1}, 2), "gpu": ({"CPU": 1, "GPU": 1}, 1)}


def submit(rig: Rig, *arguments: object) -> None:
    """As KubeRay does, with no `--working-dir`. The nodes here share one, and each would replace it under the rest."""
    dashboard = f"http://127.0.0.1:{rig.ports['dashboard']}"
    done = rig.run(*RAY, "job", "submit", "--address", dashboard, "--", "feint", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def report(rig: Rig, what: str, joined_before: int) -> int:
    """Waits for the cluster to shrink. Returns how many workers it has ever had."""
    wait_for(lambda: rig.workers_up() == 0, "the idle nodes to go")
    joined = rig.census()["workers"]
    print(f"{what}: {joined - joined_before} nodes joined, and all have gone again", flush=True)
    return joined


def main(version: int) -> None:
    with Rig() as rig:
        (rig.work / "suite.yaml").write_text(SUITE)
        (rig.work / "sweep.yaml").write_text(SWEEP)
        # A run only warns of this address, and saves the time to make a database.
        rig.environment["MLFLOW_TRACKING_URI"] = "nowhere://"
        local, out = rig.root / "local", rig.root / "out"
        kinds = {"run": "suite.yaml", "sweep": "sweep.yaml"}
        for command, file in kinds.items():
            places = ["--out", local / command, "--store", local / "store"]
            prefix = "set." if command == "sweep" else ""
            done = rig.run(*FEINT, command, file, *places, "--set", f"{prefix}resources.evaluate.gpus=0")
            assert done.returncode == 0, done.stdout + done.stderr

        rig.start_autoscaling_head(WORKERS, version, dashboard=True)
        joined = 0
        for command, file in kinds.items():
            submit(rig, command, rig.work / file, "--out", out / command, "--store", out / "store")
            joined = report(rig, command, joined)
        for name in ("run/episodes.csv", "sweep/best.yaml", "sweep/best/episodes.csv"):
            print(f"{name} is the same:", (out / name).read_bytes() == (local / name).read_bytes())
        ours, theirs = (pd.read_csv(place / "sweep" / "trials.csv")["selection_return"] for place in (out, local))
        print("the trials' returns are the same:", ours.equals(theirs))

        rig.spawn("driver", *FEINT, "run", "suite.yaml", "--address", rig.address, "--out", out / "killed")
        wait_for(lambda: rig.workers_up() == 2, "the training's nodes")
        rig.kill("driver")
        report(rig, "a killed driver", joined)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2)
