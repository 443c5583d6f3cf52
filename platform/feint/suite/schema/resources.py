"""What each kind of step asks Ray for."""

from typing import Annotated

from pydantic import AfterValidator, Field

from feint.base.settings import NonNegative, Positive, Settings

USUAL_GPUS = {"train": 0.5, "collect": 0.125, "fit": 0.5, "evaluate": 0.125}
"""Playing episodes keeps a CPU busy and leaves a card mostly idle, so many such steps share one."""


def _lendable(gpus: float) -> float:
    if gpus > 1 and not float(gpus).is_integer():
        raise ValueError("Ray lends a share of one GPU, or whole ones; round it")
    if 0 < gpus < 0.001:
        raise ValueError("the smallest share of a GPU is 0.001; raise it, or write 0")
    return gpus


Gpus = Annotated[NonNegative, AfterValidator(_lendable)]


class Request(Settings):
    """For one step, beside its `threads` CPUs."""

    gpus: Gpus | None = None
    """A fraction lets several steps share a card, and 0 keeps them on the CPU. Unless given, `device` decides:
    0.5 to train or fit, and 0.125 to collect or evaluate."""
    memory_gb: Positive | None = None
    """Memory that its node sets aside. It is no limit."""
    custom: dict[str, Annotated[Positive, Field(ge=0.001)]] = Field(default_factory=dict)
    """Ray's custom resources, such as `{"accelerator_type:A10G": 0.01}`, which choose the nodes."""


class StepResources(Settings):
    """A request for each kind of step, and how long Ray has to meet it."""

    train: Request = Request()
    """Training a victim. Its `runners` are a CPU each, on any node."""
    collect: Request = Request()
    """A shard of a dataset."""
    fit: Request = Request()
    """A stage of a learned attack."""
    evaluate: Request = Request()
    """A shard of episodes."""
    max_wait: Positive = 1800
    """Seconds for which steps wait for a worker, while a node starts or other work holds the cluster. Then they fail.
    Time in the queue behind the run's own steps does not count."""
