import gc
import os
import shlex
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

import warm
from feint.runtime.connection import prepare_environment

pytest_plugins = ["durations"]
prepare_environment(None)
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["HF_HUB_OFFLINE"] = "1"
# Ray's workers and the commands under test import the toy environments by name.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
# The tests run side by side, and a library's idle threads would spin on the other's core.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)
torch.set_num_threads(1)
# Imports make millions of lasting objects, and each sweep of them takes about a second.
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    """A network that a test makes must not depend on the tests that its process ran before."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared_victims():
    folder = Path(__file__).parents[2] / "shared" / "victims"
    if not folder.is_dir():
        pytest.skip("needs the third-party policies in ../shared/victims")
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of the Hugging Face hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture(scope="session")
def ray_session():
    """One Ray for the tests that run in this process; `feint.run` uses a Ray that is already up."""
    import ray

    # Ray does not find the CUDA stand-in by itself.
    gpus = torch.cuda.device_count()
    warm_workers = {"py_executable": shlex.join(warm.python_with_ray())} if warm.can_fork() else None
    ray.init("local", num_cpus=2, num_gpus=gpus, runtime_env=warm_workers, include_dashboard=False, log_to_driver=False)
    yield
    ray.shutdown()
