"""Ray nodes, an S3 server and an MLflow server on loopback, each a process that can be killed.

Run it as root in a network namespace of its own. The second node has one logical GPU, and cannot see `work`.
"""

import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
from pyarrow import fs

RAY, FEINT = [str(Path(sys.executable).with_name("ray"))], [sys.executable, "-m", "feint"]
_OBJECT_STORE_BYTES = 100_000_000
_AUTOSCALING = {
    "cluster_name": "rig",
    "idle_timeout_minutes": 0.05,
    "upscaling_speed": 10,
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    "initialization_commands": [],
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_start_ray_commands": [],
    "worker_start_ray_commands": [],
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition: Callable[[], object], what: str, seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if condition():
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)


def kill_tree(process: subprocess.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for member in [top := psutil.Process(process.pid), *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Rig:
    def __init__(self, python: Sequence[str] = (sys.executable,)) -> None:
        """`python` runs the drivers and their workers."""
        # Ray's sockets need a short path.
        self.root = Path(tempfile.mkdtemp(prefix="rig-", dir="/tmp"))
        self.work = self.root / "work"
        self.work.mkdir()
        self.ports = {name: free_port() for name in ("ray", "dashboard", "s3", "mlflow")}
        self.address, self.secret = f"127.0.0.1:{self.ports['ray']}", secrets.token_hex(16)
        self.processes: dict[str, subprocess.Popen] = {}
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")} | {
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_AUTH_MODE": "token",
            "RAY_USAGE_STATS_ENABLED": "0",
            "AWS_ACCESS_KEY_ID": "rig",
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self._python = python

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.processes):
            self.kill(name)
        shutil.rmtree(self.root, ignore_errors=True)

    def spawn(self, name: str, *command: object) -> subprocess.Popen:
        with (self.root / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), cwd=self.work, env=self.environment, stdout=log, stderr=log
            )
        return self.processes[name]

    def kill(self, name: str) -> None:
        kill_tree(self.processes.pop(name))

    def log(self, name: str) -> str:
        return (self.root / f"{name}.log").read_text(errors="replace")

    def run(self, *command: object) -> subprocess.CompletedProcess:
        return subprocess.run(
            list(map(str, command)), cwd=self.work, env=self.environment, capture_output=True, text=True
        )

    def feint(self, *arguments: object) -> list[object]:
        """The command line of a driver."""
        command = [*self._python, "-m", "feint", *arguments]
        if "--address" not in arguments:
            return command
        # Ray adds this to what the driver asks for, as it does for a submitted job.
        job = json.dumps({"runtime_env": {"py_executable": shlex.join(self._python)}})
        return ["env", f"RAY_JOB_CONFIG_JSON_ENV_VAR={job}", *command]

    def _node(self, name: str, before: list[object], *flags: object) -> None:
        (self.root / f"{name}.log").unlink(missing_ok=True)
        shared = ["--block", "--node-ip-address=127.0.0.1", f"--object-store-memory={_OBJECT_STORE_BYTES}"]
        ports = ["--dashboard-agent-listen-port", free_port(), "--min-worker-port=0", "--max-worker-port=0"]
        self.spawn(name, *before, *RAY, "start", *shared, *ports, *flags)
        wait_for(lambda: "Ray runtime started" in self.log(name), f"the {name} to start")

    def _head(self, before: list[object], dashboard: bool, *flags: object) -> None:
        ports = ["--port", self.ports["ray"], "--dashboard-port", self.ports["dashboard"]]
        services = [f"--include-dashboard={dashboard}", "--ray-client-server-port", free_port()]
        self._node("head", before, "--head", *ports, *services, "--temp-dir", self.root / "ray", *flags)

    def start_head(self, dashboard: bool = False) -> None:
        self._head([], dashboard, "--num-cpus=1", "--resources", '{"head": 9}')

    def start_autoscaling_head(
        self, workers: Mapping[str, tuple[Mapping[str, float], int]], version: int = 2, dashboard: bool = False
    ) -> None:
        """A head with no CPU, under Ray's own autoscaler. `workers` has each kind's resources and largest number.

        The nodes are processes of `FakeMultiNodeProvider`, and go after three idle seconds.
        """
        from ray.autoscaler._private.fake_multi_node import node_provider as fake

        kinds = {fake.FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}}
        for name, (resources, count) in workers.items():
            small_store = {"object_store_memory": _OBJECT_STORE_BYTES}
            kinds[name] = {"resources": {**resources, **small_store}, "node_config": {}, "max_workers": count}
        # Ray's wheel lacks the defaults of the type `fake_multinode`, so the provider is named by its class.
        provider = {
            "type": "external",
            "module": f"{fake.__name__}.FakeMultiNodeProvider",
            "gcs_address": self.address,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        config = _AUTOSCALING | {
            "provider": provider,
            "available_node_types": kinds,
            "head_node_type": fake.FAKE_HEAD_NODE_TYPE,
            "max_workers": sum(count for _, count in workers.values()),
        }
        (self.root / "autoscaling.json").write_text(json.dumps(config))
        settings = [
            "RAY_FAKE_CLUSTER=1",
            "AUTOSCALER_UPDATE_INTERVAL_S=1",
            f"RAY_enable_autoscaler_v2={int(version == 2)}",
            f"RAY_CLOUD_INSTANCE_ID={fake.FAKE_HEAD_NODE_ID}",
        ]
        self._head(["env", *settings], dashboard, "--num-cpus=0", f"--autoscaling-config={self.root}/autoscaling.json")

    def census(self) -> dict[str, Any]:
        done = self.run(sys.executable, Path(__file__).with_name("census.py"), self.address)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def workers_up(self) -> int:
        """Under an autoscaling head."""
        members = psutil.Process(self.processes["head"].pid).children(recursive=True)
        raylets = 0
        for member in members:
            with suppress(psutil.NoSuchProcess):
                raylets += member.name() == "raylet" and member.status() != psutil.STATUS_ZOMBIE
        return raylets - 1

    def start_node(self) -> None:
        blind = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && cd / && exec "$@"', self.work]
        self._node("node", blind, "--address", self.address, "--num-cpus=1", "--num-gpus=1")

    def start_s3(self) -> None:
        """SeaweedFS, whose `weed` is on conda-forge."""
        keys = [{"accessKey": "rig", "secretKey": self.secret}]
        users = {"identities": [{"name": "rig", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}]}
        (self.root / "s3.json").write_text(json.dumps(users))
        (self.root / "s3").mkdir()
        ports = [
            f"-{part}.port{kind}={self.ports['s3'] if (part, kind) == ('s3', '') else free_port()}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        flags = ["-s3", f"-s3.config={self.root}/s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"]
        self.spawn(
            "s3", "weed", "server", "-ip=127.0.0.1", "-master.telemetry=false", f"-dir={self.root}/s3", *flags, *ports
        )
        wait_for(lambda: self.s3().create_dir("bucket/ready") or True, "the S3 server")

    def s3(self) -> Any:
        server = {"endpoint_override": f"127.0.0.1:{self.ports['s3']}", "scheme": "http", "region": "us-east-1"}
        return fs.S3FileSystem(access_key="rig", secret_key=self.secret, allow_bucket_creation=True, **server)

    def s3_uri(self, folder: str, credentials: str = "") -> str:
        server = f"endpoint_override=127.0.0.1:{self.ports['s3']}&scheme=http&region=us-east-1"
        return f"s3://{credentials}bucket/{folder}?{server}"

    def start_mlflow(self) -> None:
        port, home = self.ports["mlflow"], self.root / "mlflow"
        stores = ["--backend-store-uri", f"sqlite:///{home}.db", "--artifacts-destination", home]
        self.spawn("mlflow", sys.executable, "-m", "mlflow", "server", "--port", port, "--workers", 1, *stores)
        self.environment["MLFLOW_TRACKING_URI"] = f"http://127.0.0.1:{port}"
        wait_for(lambda: "Application startup complete" in self.log("mlflow").rpartition("Started server")[2], "MLflow")

    def computed(self) -> list[tuple[float, str, int]]:
        """When each step was begun, as KIND/KEY, and by which process, from the workers' logs."""
        logs = (self.root / "ray" / "session_latest" / "logs").glob("worker-*.out")
        lines = ((line.split(), file) for file in logs for line in file.read_text().splitlines())
        found = ((words, int(file.stem.rpartition("-")[2])) for words, file in lines if words[1:2] == ["computing"])
        return sorted((float(words[0]), words[2], pid) for words, pid in found)
