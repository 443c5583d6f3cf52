"""A suite and a sweep by `ray job submit` on two nodes, with S3 and an MLflow server, against local runs.

python platform/benchmarks/jobs.py
python platform/benchmarks/jobs.py sweep CONFIG ...    # only that command, and what MLflow then holds
"""

import os
import sys
from pathlib import Path

from mlflow import MlflowClient

from faults import local_rows, write_inputs
from rig import FEINT, RAY, Rig

SWEEP = "suite: suite.yaml\nset: {attacks: [pgd]}\nspace: {attacks.pgd.steps: [1, 3], threats.0.eps: [0.02, 0.05]}\n"


def submit(rig: Rig, *arguments: object) -> str:
    where = ["--address", f"http://127.0.0.1:{rig.ports['dashboard']}", "--working-dir", "."]
    done = rig.run(*RAY, "job", "submit", *where, "--", "feint", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def holds(folder: Path, secret: str) -> list[str]:
    return [file.name for file in folder.rglob("*") if file.is_file() and secret.encode() in file.read_bytes()]


def submit_one(*arguments: str) -> None:
    with Rig() as rig:
        rig.start_mlflow()
        rig.start_head(dashboard=True)
        rig.start_node()
        print(submit(rig, *arguments))
        print("workers:", len({pid for *_, pid in rig.computed()}))
        client = MlflowClient(rig.environment["MLFLOW_TRACKING_URI"])
        for run in client.search_runs([experiment.experiment_id for experiment in client.search_experiments()]):
            files = [file.path for file in client.list_artifacts(run.info.run_id)]
            print(run.info.run_name, run.info.status, run.data.params, run.data.metrics, files, sep="\n  ")


def main() -> None:
    with Rig() as rig:
        write_inputs(rig)
        (rig.work / "sweep.yaml").write_text(SWEEP)
        expected = local_rows(rig)
        assert rig.run(*FEINT, "sweep", "sweep.yaml", "--out", rig.root / "local-sweep").returncode == 0
        rig.start_s3()
        rig.start_mlflow()
        rig.start_head(dashboard=True)
        rig.start_node()
        out, store = rig.root / "out", ["--store", rig.s3_uri("jobs")]
        print(submit(rig, "doctor", *store))
        print(submit(rig, "run", "suite.yaml", *store, "--out", out / "run"))
        submit(rig, "sweep", "sweep.yaml", *store, "--out", out / "sweep")
        print("the suite's episodes are the same:", (out / "run" / "episodes.csv").read_bytes() == expected)
        for name in ("best/episodes.csv", "best.yaml"):
            same = (out / "sweep" / name).read_bytes() == (rig.root / "local-sweep" / name).read_bytes()
            print(f"the sweep's {name} is the same:", same)
        print("workers:", len({pid for *_, pid in rig.computed()}))
        client = MlflowClient(rig.environment["MLFLOW_TRACKING_URI"])
        for experiment in client.search_experiments():
            print(f"MLflow runs in {experiment.name}:", len(client.search_runs([experiment.experiment_id])))
        inside = rig.s3_uri("keys", f"rig:{rig.secret}@")
        done = rig.run(*FEINT, "run", "suite.yaml", "--address", rig.address, "--store", inside, "--out", out / "keys")
        assert done.returncode == 0, done.stderr
        places = (out, rig.root / "mlflow", rig.root / "ray" / "session_latest" / "logs")
        leaks = [name for place in places for name in holds(place, rig.secret)]
        leaks += ["terminal"] * (rig.secret in done.stdout + done.stderr)
        leaks += ["mlflow.db"] * (rig.secret.encode() in (rig.root / "mlflow.db").read_bytes())
        print("files that hold the S3 secret, when it is in the store's URI too:", leaks)


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    submit_one(*sys.argv[1:]) if sys.argv[1:] else main()
