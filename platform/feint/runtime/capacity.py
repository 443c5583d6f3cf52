"""What a step asks for, and how many such steps a Ray cluster can hold, now or once it has grown."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from feint.suite.resources import USUAL_GPUS
from feint.suite.schema import Suite
from feint.suite.steps import Step

_UNLIMITED = 10_000
"""Nodes of a kind that has no `max_workers`."""


class Demand(NamedTuple):
    """Of one actor, in Ray's terms."""

    cpus: int
    gpus: float = 0
    memory: int = 0
    custom: tuple[tuple[str, float], ...] = ()

    @classmethod
    def of(cls, step: Step, suite: Suite, gpu_helps: bool) -> "Demand":
        """`gpu_helps` is whether `device: auto` may use one."""
        request = getattr(suite.resources, step.kind)
        wanted = suite.device == "cuda" or (suite.device == "auto" and gpu_helps and step.on_pixels)
        gpus = USUAL_GPUS[step.kind] * wanted if request.gpus is None else request.gpus
        return cls(step.threads, gpus, int((request.memory_gb or 0) * 1e9), tuple(sorted(request.custom.items())))

    def amounts(self) -> dict[str, float]:
        everything = {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory, **dict(self.custom)}
        return {name: amount for name, amount in everything.items() if amount}

    def options(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": self.memory, "resources": dict(self.custom)}

    def __str__(self) -> str:
        amounts = self.amounts().items()
        return " and ".join(f"{n / 1e9:g} GB" if name == "memory" else f"{n:g} {name}" for name, n in amounts)


Nodes = list[tuple[Mapping[str, float], int]]
"""The resources of a kind of node, and how many there are."""


@dataclass(frozen=True)
class Capacity:
    live: Nodes
    grown: Nodes
    """At the limits of the autoscaler, if there is one."""

    @classmethod
    def of_cluster(cls) -> Self:
        import ray

        # Ray has no public call for the autoscaler's limits.
        config = ray._private.state.state.get_cluster_config()
        kinds = config.node_group_configs if config else ()
        return cls(
            [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]],
            [(dict(kind.resources), kind.max_count if kind.max_count >= 0 else _UNLIMITED) for kind in kinds],
        )

    def __str__(self) -> str:
        size = f"{self.total('CPU'):g} CPUs and {self.total('GPU'):g} GPUs"
        return f"{len(self.live)} node{'s' * (len(self.live) > 1)}, {'up to ' * bool(self.grown)}{size}"

    @property
    def settled(self) -> bool:
        """False while nodes of unknown size may still join, as a launcher's own machines do."""
        unknown = any("CPU" not in resources for resources, _ in self.grown)
        return not unknown or len(self.live) >= sum(count for _, count in self.grown)

    def places(self, demand: Demand) -> int:
        return max(sum(count * _places(demand, has) for has, count in nodes) for nodes in (self.live, self.grown))

    def total(self, name: str) -> float:
        return max(sum(count * has.get(name, 0) for has, count in nodes) for nodes in (self.live, self.grown))


def _places(demand: Demand, has: Mapping[str, float]) -> int:
    def fitting(name: str, amount: float) -> int:
        # A share of a GPU cannot lie across two cards.
        units, size = (int(has.get(name, 0)), 1.0) if name == "GPU" and amount < 1 else (1, has.get(name, 0))
        return units * math.floor(size / amount + 1e-9)

    return min(fitting(name, amount) for name, amount in demand.amounts().items())
