"""Checks that a node can do the driver's steps, and do them as the driver would."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from feint.base.temporary import remove_abandoned
from feint.runtime.store import Store
from feint.usercode.scripts import is_script
from feint.usercode.shipped import here

_ANSWER_SECONDS = 300
_NO_PACKAGE = "environment"
"""Among a step's software, it is the digest of a user's own."""


@dataclass(frozen=True)
class Expectations:
    store: Store
    probe: str
    """A file that the driver left in the store."""
    software: Mapping[str, str]
    sources: tuple[str, ...]

    def unmet(self) -> str:
        """Run on a node: what it lacks, or nothing."""
        lack = self.store.unseen(self.probe) or self._other_software() or self._missing_source()
        return lack and f"the node {socket.gethostname()} {lack}"

    def _other_software(self) -> str:
        for package, wanted in self.software.items():
            # torch's CPU and CUDA builds differ after the +.
            if package != _NO_PACKAGE and (found := version_of(package)) != wanted.partition("+")[0]:
                return f"has {package} {found}, and the driver has {wanted}; install the same on every node"
        return ""

    def _missing_source(self) -> str:
        for source in self.sources:
            path = here(source).rpartition(":")[0] if is_script(source) else here(source)
            if not Path(path).exists() and not Path(f"{path}.zip").exists():
                return (
                    f"does not have {source}, which was not sent: the limit is 400 MB in 20,000 files, and a file.py "
                    "goes with its folder; give it a folder of its own, or put it on a common disk"
                )
        return ""


def version_of(package: str) -> str:
    try:
        return version(package).partition("+")[0]
    except PackageNotFoundError:
        return "missing"


def survey(expected: Expectations) -> list[str]:
    """What the live nodes that can run steps lack. Each also removes what its killed workers left."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    @ray.remote(num_cpus=0, max_calls=1)
    def check() -> str:
        remove_abandoned()
        expected.store.remove_leftovers()
        return expected.unmet()

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    asked = [
        check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(n["NodeID"], False)).remote() for n in nodes
    ]
    answers = []
    for node, answer in zip(nodes, asked, strict=True):
        try:
            answers.append(ray.get(answer, timeout=_ANSWER_SECONDS))
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            last = str(error).strip().splitlines()[-1]
            answers.append(f"the node {node['NodeManagerHostname']} cannot start feint ({last}); install feint there")
        except ray.exceptions.RayError:
            # It was lost meanwhile. Every worker checks again when it starts.
            continue
    return list(filter(None, answers))
