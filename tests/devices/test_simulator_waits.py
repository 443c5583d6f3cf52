"""With a simulator on the device, a step waits for the GPU once: for its rewards and flags."""

import collections
import itertools
from pathlib import Path

import pytest
import torch

import feint
import gpu
from feint.rollout.recorders.episodes import EpisodeTotals

pytestmark = gpu.required
TASK = {"id": f"{Path(__file__).parents[2]}/examples/ballbot/task.py:make", "kwargs": {"device": "cuda"}}
SENSORS = {"sensors": {"lean": {"features": "0:2", "tolerance": 0.05}}}


def idler():
    """It hardly acts, so its robots fall one after another."""
    torch.manual_seed(0)
    return feint.TorchPolicy(torch.nn.Linear(4, 2), TASK, output="action")


@pytest.mark.parametrize(
    ("threat", "attacks", "more"),
    [
        ({"norm": "linf", "eps": 0.05}, ["random", "fgsm", "pgd"], {}),
        (SENSORS, ["pgd"], {"metric": {"info": "error", "reduce": "mean", "worse": "high"}}),
        ({"channel": "action", "norm": "linf", "eps": 0.1}, ["random"], {}),
    ],
)
def test_a_step_waits_once_even_while_episodes_end(monkeypatch, tmp_path, threat, attacks, more):
    pytest.importorskip("rsl_rl")
    stand_in = pytest.importorskip("standin", reason="only the CUDA stand-in counts waits")
    steps, record = collections.defaultdict(list), EpisodeTotals.record

    def counted(totals, transition, attack_seconds):
        steps[totals].append((stand_in.syncs.copy(), len(transition.episodes)))
        record(totals, transition, attack_seconds)

    monkeypatch.setattr(EpisodeTotals, "record", counted)
    gpu.outcomes(tmp_path, "cuda", f"{__file__}:idler", threat, attacks, episodes=12, batch=12, max_steps=24, **more)
    whole = [played for played in steps.values() if played[0][1] == 12]
    assert len(whole) == len(attacks) + 1
    for played in whole:
        # The first two set up, and draw the noise of the next ones.
        waits = [after - before for (before, _), (after, _) in itertools.pairwise(played[1:])]
        assert len({rows for _, rows in played}) > 2
        assert [each for each in waits if each.total() != 1] == []
