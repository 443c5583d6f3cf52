"""What Ray's autoscaler last reported. Ray tells no driver which nodes it may start, or how many."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

Request = Mapping[str, float]


class Report(NamedTuple):
    starts_nodes: bool
    """False on a cluster that was started by hand, where the autoscaler only watches."""
    starting: int
    """Nodes that it has asked its provider for, and that have not joined yet."""
    unplaced: list[Request]
    """Requests that it has seen, and that no node has room for."""

    def declines(self, request: Request) -> bool:
        """Whether it has seen a request for these resources, and starts no node."""
        return not self.starting and any(other.keys() == request.keys() for other in self.unplaced)


def latest_report() -> Report | None:
    """None before the first, and where no autoscaler runs. These are the records that `ray status` reads."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

    if is_autoscaler_v2(fetch_from_server=True):
        return _of_version_2(internal_kv_get_gcs_client().get_cluster_status())
    return _of_version_1(json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}"))


def _of_version_1(status: dict[str, Any]) -> Report | None:
    from ray.autoscaler._private.util import format_readonly_node_type

    nodes = status.get("autoscaler_report")
    if not nodes or not nodes["node_type_mapping"]:
        return None
    watches = all(kind == format_readonly_node_type(node) for node, kind in nodes["node_type_mapping"].items())
    starting = len(nodes["pending_nodes"]) + sum(nodes["pending_launches"].values())
    return Report(not watches, starting, [request for request, _ in status["load_metrics_report"]["resource_demand"]])


def _of_version_2(message: bytes) -> Report | None:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    status = GetClusterStatusReply.FromString(message)
    state = status.autoscaling_state
    if not state.last_seen_cluster_resource_state_version:
        return None
    from_a_provider = any(node.instance_id for node in status.cluster_resource_state.node_states)
    starting = len(state.pending_instances) + sum(launch.count for launch in state.pending_instance_requests)
    unplaced: list[Request] = [dict(request.resources_bundle) for request in state.infeasible_resource_requests]
    return Report(from_a_provider, starting, unplaced)
