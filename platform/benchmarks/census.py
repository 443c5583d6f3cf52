"""Prints, as JSON, every node and actor that a Ray cluster has had.

python platform/benchmarks/census.py HOST:PORT
"""

import json
import sys

from ray._private.gcs_utils import ActorTableData
from ray._private.state import GlobalState
from ray._raylet import GcsClientOptions


def main(address: str) -> None:
    state = GlobalState()
    state._initialize_global_state(
        GcsClientOptions.create(address, None, allow_cluster_id_nil=True, fetch_cluster_id_if_nil=False)
    )
    nodes = {node["NodeID"]: node for node in state.node_table()}
    heads = {name for name, node in nodes.items() if "node:__internal_head__" in node["Resources"]}
    actors = [
        {
            "class": actor.class_name,
            "pid": actor.pid,
            "gpus": actor.required_resources.get("GPU", 0),
        }
        for actor in map(ActorTableData.FromString, state._connect_and_get_accessor().get_actor_table(None, None))
        if actor.pid
    ]
    print(json.dumps({"workers": len(nodes) - len(heads), "actors": actors}))


if __name__ == "__main__":
    main(sys.argv[1])
