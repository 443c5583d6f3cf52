"""Asks Ray for a worker. The request stays open until a node has room, and an autoscaler starts nodes for it."""

import gc
from typing import Any

from feint.runtime import worker
from feint.runtime.capacity import Demand


class Worker(worker.Worker):
    """One that has its process to itself."""

    def __init__(self, *arguments: Any) -> None:
        # Or else the collector goes through all that torch and RLlib have imported, again and again.
        gc.freeze()
        gc.set_threshold(20_000)
        super().__init__(*arguments)


class Placement:
    """Every request belongs to the driver, so Ray drops it if the driver is killed, and the nodes can go."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._options: dict[str, Any] = {"max_concurrency": 2}
        if environment:
            self._options["runtime_env"] = {"env_vars": environment}
        self._groups: dict[Any, Any] = {}

    def start(self, demand: Demand, *arguments: object) -> Any:
        """Returns the handle of a `Worker` that is made from `arguments`."""
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        actor = ray.remote(Worker)
        options = demand.options() | self._options
        if not demand.runners:
            return actor.options(**options).remote(*arguments)
        # All or nothing, or trainings could hold every CPU and wait for their runners. RLlib expects this layout.
        group = ray.util.placement_group([demand.amounts(), *[{"CPU": 1}] * demand.runners])
        inside = PlacementGroupSchedulingStrategy(group, 0, placement_group_capture_child_tasks=True)
        handle = actor.options(**options, scheduling_strategy=inside).remote(*arguments)
        self._groups[handle] = group
        return handle

    def kill(self, handle: Any) -> None:
        import ray

        ray.kill(handle)
        if handle in self._groups:
            ray.util.remove_placement_group(self._groups.pop(handle))
