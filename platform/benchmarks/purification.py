"""How often a defended policy, under attack, takes the action that the bare policy takes on the clean state.

python platform/benchmarks/purification.py PURIFIED_RUN ATTACKS_RUN [STORE]

The first run lends its defence, and the second its attacks on the bare policy. Each cell's first episode is played
again, and 200 of its attacked states are drawn.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from feint.commands.episode import scored_shards
from feint.detectors.states import States
from feint.results.folder import RunFolder
from feint.runtime.worker import Worker
from feint.suite.steps.base import PolicyRef

STATES = 200


def main(purified: Path, attacked: Path, store: str | None = None) -> None:
    job, (defended_step, *_) = scored_shards(purified, RunFolder(purified).rows()[0], store)
    worker = Worker(job.store)
    assert isinstance(defended_step.victim.source, PolicyRef)
    print("| attack | states | bare | purified |")
    for row in RunFolder(attacked).rows():
        shard = replace(scored_shards(attacked, row, store)[1][0], seeds=range(1), detectors=())
        with worker.prepared(shard):
            shard.run(worker, states := States(shard.seeds, STATES, shard.threat is not None))
            seen, clean = map(torch.stack, zip(*states.kept[0].values(), strict=True))
            bare, defended = worker.policy(defended_step.victim.source), worker.policy(defended_step.victim)
            wanted = bare(clean).actions.greedy()
            taken = (
                torch.cat([policy(part).actions.greedy() for part in seen.split(20)]) for policy in (bare, defended)
            )
            print(
                f"| `{row.attack}` | {len(seen)} |",
                *(f"{(x == wanted).float().mean():.0%} |" for x in taken),
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
