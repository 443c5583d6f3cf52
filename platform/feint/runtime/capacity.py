"""What a step asks for, and how many such steps a Ray cluster can hold now."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from feint.runtime.autoscaler import Report, latest_report
from feint.suite.schema.keys import Suite
from feint.suite.schema.resources import USUAL_GPUS
from feint.suite.steps.base import Step


class Demand(NamedTuple):
    """Of one actor, in Ray's terms."""

    cpus: int
    gpus: float = 0
    memory: int = 0
    custom: tuple[tuple[str, float], ...] = ()
    runners: int = 0
    """RLlib's environment runners, which take a CPU each, on any node."""

    @classmethod
    def of(cls, step: Step, suite: Suite, gpu_helps: bool) -> "Demand":
        """`gpu_helps` is whether `device: auto` may use one."""
        request = getattr(suite.resources, step.kind)
        wanted = suite.device == "cuda" or (suite.device == "auto" and gpu_helps and step.on_pixels)
        usual = USUAL_GPUS[step.kind] if wanted else 0
        gpus = usual if request.gpus is None else request.gpus
        memory = int((request.memory_gb or 0) * 1e9)
        return cls(step.threads, gpus, memory, tuple(sorted(request.custom.items())), step.cpus - step.threads)

    def amounts(self) -> dict[str, float]:
        everything = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory, **dict(self.custom)}
        return {name: amount for name, amount in everything.items() if amount}

    def options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory, "resources": dict(self.custom)}

    def __str__(self) -> str:
        amounts = self.amounts().items()
        parts = [f"{n / 1e9:g} GB" if name == "memory" else f"{n:g} {name}" for name, n in amounts]
        if self.runners:
            parts.append(f"{self.runners} CPU for runners")
        return " and ".join(parts)


@dataclass(frozen=True)
class Capacity:
    nodes: list[Mapping[str, float]]
    """The resources of each node that is up."""
    local: bool = False
    """Whether this process started Ray, on this machine alone."""
    autoscaler: Report | None = None

    @classmethod
    def of_cluster(cls) -> Self:
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if ray._private.worker._global_node.is_head():
            return cls(nodes, local=True)
        return cls(nodes, autoscaler=latest_report())

    def __str__(self) -> str:
        nodes = "1 node" if len(self.nodes) == 1 else f"{len(self.nodes)} nodes"
        size = f"{nodes}, {self.total('CPU'):g} CPUs and {self.total('GPU'):g} GPUs"
        return f"{size}; more may join" if self.may_grow else size

    @property
    def may_grow(self) -> bool:
        """In doubt, it may. A head that was started by hand without CPUs is waiting for its workers."""
        if self.local:
            return False
        return self.autoscaler is None or self.autoscaler.starts_nodes or not self.total("CPU")

    def places(self, demand: Demand) -> int:
        workers = sum(_places(demand, has) for has in self.nodes)
        return min(workers, int(self.total("CPU")) // (demand.cpus + demand.runners))

    def total(self, name: str) -> float:
        return sum(has.get(name, 0) for has in self.nodes)


def _places(demand: Demand, has: Mapping[str, float]) -> int:
    def fitting(name: str, amount: float) -> int:
        # A share of a GPU cannot lie across two cards.
        units, size = (int(has.get(name, 0)), 1.0) if name == "GPU" and amount < 1 else (1, has.get(name, 0))
        return units * math.floor(size / amount + 1e-9)

    return min(fitting(name, amount) for name, amount in demand.amounts().items())
