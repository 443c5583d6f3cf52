"""Plain sampling: each seed's episode as the row `chance` plays it."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from feint.risks.causes import Traits
from feint.risks.estimate import Sample
from feint.risks.settings import Criterion
from feint.rollout import collect
from feint.rollout.stepper import Stepper

_DESCRIBED, _KEPT = 100, 2
"""Episodes in one sample."""


def sample_plainly(
    stepper: Stepper, criterion: Criterion, seeds: range, rows: int, horizon: int, report: Callable[[float], None]
) -> Sample:
    """In batches of `rows`. `horizon` is about the length of an episode."""
    sample = Sample(episodes=len(seeds), steps=0)
    with closing(stepper):
        for begin in range(0, len(seeds), rows):
            stepper.reset(seeds[begin : begin + rows])
            traits = Traits(stepper, horizon)
            for _, step in collect(stepper, lambda scene: scene.ball.by_chance(scene.noise)):
                sample.steps += len(step.over)
                report(min(sample.steps / (len(seeds) * horizon), 1))
                traits.record(step)
                if step.over.any():
                    failed = np.flatnonzero(criterion.failed(step))
                    usual = np.flatnonzero(step.over & (begin + step.episodes < _DESCRIBED))
                    sample.failures += len(failed)
                    sample.examples += [{"seed": seeds[begin + place]} for place in step.episodes[failed[:_KEPT]]]
                    for kept, own in ((sample.failing, failed), (sample.usual, usual)):
                        kept += [dict(zip(traits.names, each, strict=True)) for each in traits.of(own).tolist()]
                    traits.keep(np.flatnonzero(~step.over))
    sample.examples = sample.examples[:_KEPT]
    sample.failing = sample.failing[:: -(-sample.failures // _DESCRIBED) or 1]
    return sample
