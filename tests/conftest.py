import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from feint.runtime.connection import prepare_environment

prepare_environment(None)
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ["HF_HUB_OFFLINE"] = "1"
# Ray's workers and the commands under test import the toy environments by name.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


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
    ray.init(address="local", num_cpus=2, num_gpus=gpus, include_dashboard=False, log_to_driver=False)
    yield
    ray.shutdown()
