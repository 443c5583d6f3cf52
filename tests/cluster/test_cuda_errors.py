"""After a CUDA error a process is of no further use. The errors here are raised by hand."""

import os

import pytest
import torch

import feint
from feint.base.errors import StepError
from feint.results.mlflow import mirroring
from feint.runtime.cuda_errors import met_cuda_error

POLICY = """
import os, pathlib, torch, toys

HERE = pathlib.Path(__file__).parent
broken = False

def fault(observation):
    '''As on a card, every call after the first error fails too.'''
    global broken
    if os.getpid() != {driver} and (broken or observation.requires_grad):
        broken = True
        with open(HERE / "faults", "a") as faults:
            print(os.getpid(), file=faults)
        raise torch.AcceleratorError("CUDA error: device-side assert triggered")
    return observation

def make():
    policy = toys.balancer()
    policy.module = torch.nn.Sequential(toys.Function(fault), policy.module)
    return policy
"""


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.AcceleratorError("an illegal memory access was encountered"), True),
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), True),
        (RuntimeError("CUDA error: unspecified launch failure"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), True),
        (RuntimeError("Expected all tensors to be on the same device, but found cuda:0 and cpu"), False),
    ],
)
def test_a_cuda_error_is_known_behind_another_too(error, expected):
    wrapped = StepError("the victim failed")
    wrapped.__context__ = error
    assert met_cuda_error(error, "cpu") == met_cuda_error(wrapped, "cpu") == expected


def test_a_worker_that_met_one_runs_no_other_step(tmp_path, monkeypatch, ray_session):
    monkeypatch.setattr(mirroring, "mirror", lambda *_: None)
    monkeypatch.setattr("feint.runtime.workers.ATTEMPTS", 2)
    (tmp_path / "policy.py").write_text(POLICY.format(driver=os.getpid()))
    suite = {"victims": {"v": f"{tmp_path}/policy.py:make"}, "threats": {"norm": "linf", "eps": 0.1}, "max_steps": 5}
    results = feint.run(suite | {"attacks": ["fgsm", "random"]}, out=tmp_path / "out", workers=1, quiet=True)
    assert results["status"].tolist() == ["ok", "failed", "ok"] and "device-side assert" in results["reason"][1]
    faults = (tmp_path / "faults").read_text().split()
    assert len(faults) == len(set(faults)) == 2
