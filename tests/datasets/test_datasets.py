"""What is read from a dataset is what the loop played."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import feint
import toys
from feint.attacks import NamedAttack
from feint.attacks.collection import Collection, Mixture
from feint.base.errors import InputError, StepError
from feint.base.seeds import MAX_EPISODES, MAX_SEED, Split
from feint.base.trees import leaves, tree_map
from feint.datasets.quality import grade, of_quality
from feint.datasets.reader import Dataset, Episode, Shard, as_played
from feint.datasets.scratch import ScratchFile
from feint.datasets.writer import ShardWriter
from feint.rollout import score

RANDOM = NamedAttack("random").attack


def pong(padding="reset"):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.AvgPool2d(12), torch.nn.Flatten(), torch.nn.Linear(4 * 49, 6))
    return feint.TorchPolicy(network, {"id": "ALE/Pong-v5", "atari": {"padding": padding}}).requires_grad_(False)


def recorded(arena, folder, seeds=(0, 1)):
    """The dataset, and for each episode the steps that the loop really played."""
    writer, tape, shown = ShardWriter(folder, arena, ["random"]), toys.Tape(), []

    def propose(scene):
        shown.append(scene.observation)
        return RANDOM.propose(scene)

    writer.begin(seeds)
    score(arena.stepper(), toys.Proposes(propose), seeds, [writer, tape])
    writer.close()

    def steps(episode):
        rows = [
            (s, seen, list(s.episodes).index(episode))
            for s, seen in zip(tape, shown, strict=True)
            if episode in s.episodes
        ]
        parts = [
            tree_map(
                lambda x, row=row: torch.as_tensor(x[row]),
                (s.clean, seen, s.perturbation, s.greedy_clean, s.action, s.reward),
            )
            for s, seen, row in rows
        ]
        return tree_map(lambda *values: torch.stack(values), *parts)

    return Dataset(Shard(folder).episodes, arena), [steps(i) for i in range(len(seeds))]


def collection(arena, **written):
    return Collection.parse(written).sized(arena.surface.pixels, {"gradients"}, {"mix": ["random"], "steps": 10})


CASES = {
    "frames": lambda: toys.arena(pong(), max_steps=140, norm="linf", eps=1),
    "newest frame": lambda: toys.arena(pong(0), max_steps=140, norm="l2", eps=2, surface="newest_frame"),
    "unrounded": lambda: toys.arena(pong(), max_steps=9, norm="l2", eps=2, quantize=False),
    "vectors": lambda: toys.arena(toys.balancer(), max_steps=300, norm="linf", eps=0.15),
    "keys": lambda: toys.arena(toys.policy(lambda s: s["action_mask"], "Keyed"), norm="l1", eps=1),
}


@pytest.mark.parametrize("case", CASES)
def test_any_window_gives_back_what_was_played(case, tmp_path):
    data, episodes = recorded(CASES[case](), tmp_path)
    for index, played in enumerate(episodes):
        length = len(played[-1])
        assert data.episodes[index].length == length
        for start, stop in [(0, length), (0, 1), (1, 3), (2, 131), (127, 129), (128, 130), (length - 1, length + 5)]:
            if start < length:
                window = data.window(index, start, stop)
                read = (
                    window.clean,
                    window.seen,
                    window.perturbation,
                    *(window[n] for n in ("clean_action", "action", "reward")),
                )
                for found, expected in zip(leaves(as_played(read)).values(), leaves(played).values(), strict=True):
                    torch.testing.assert_close(found, expected[start:stop], check_dtype=False, atol=1e-6, rtol=1e-6)


def test_a_frame_is_stored_once_and_pandas_opens_the_shard(tmp_path):
    recorded(toys.arena(pong(), max_steps=140, norm="l2", eps=1.5), tmp_path, (0,))
    table = pd.read_parquet(tmp_path / "steps.parquet")
    assert sum(map(len, table["observation"])) + sum(map(len, table["older_frames"].dropna())) == (140 + 3) * 84 * 84
    assert list(table["step"]) == list(range(140))


def test_a_damaged_or_newer_shard_is_refused(tmp_path):
    data, _ = recorded(CASES["vectors"](), tmp_path)
    content = bytearray((tmp_path / "steps.parquet").read_bytes())
    content[100] ^= 1
    (tmp_path / "steps.parquet").write_bytes(content)
    with pytest.raises(StepError, match="is damaged; run again"):
        [(window.clean, window["seed"], window["step"]) for i in range(2) for window in data.blocks(i)]
    index = tmp_path / "shard.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="upgrade feint"):
        Shard(tmp_path)


@pytest.mark.parametrize("steps", [1, 7, 1000])
def test_a_size_in_steps_is_met_exactly(steps, tmp_path):
    arena = toys.arena(toys.balancer(), norm="linf", eps=0.3)
    data = toys.collect(collection(arena, steps=steps, shard=300, batch=3), arena, tmp_path)
    assert len(data) == steps
    assert len({episode.seed for episode in data.episodes}) == len(data.episodes)


def test_a_size_in_episodes_gives_whole_ones_and_the_substitutes_take_turns(tmp_path):
    players = [toys.policy(lambda s, a=a: torch.eye(2)[a].expand(len(s), 2)) for a in (0, 1)]
    arena = toys.arena(*players, norm="linf", eps=0.1, access="black_box")
    data = toys.collect(collection(arena, episodes=6), arena, tmp_path)
    assert [(e.shard.player, e.episode_return, e.ended) for e in data.episodes] == [(0, 3, "terminated")] * 3 + [
        (1, 0, "terminated")
    ] * 3


@given(st.integers(1, 5000), st.integers(50, 500), st.integers(0, MAX_SEED))
def test_shards_use_fitting_seeds_once_and_a_larger_dataset_reuses_them(steps, shard, seed):
    small, large = (Collection(steps=size, shard=shard, seed=seed).quotas(1) for size in (steps, 10 * steps))
    seeds = [seed for quota in small for seed in quota.seeds]
    assert len(set(seeds)) == sum(quota.steps for quota in small) == steps
    assert Split.SELECT.seeds(MAX_SEED, MAX_EPISODES)[-1] < min(seeds) <= max(seeds) < 2**31
    assert small[: steps // shard] == large[: steps // shard]


@pytest.mark.parametrize("turn", [0, 5])
def test_attackers_get_their_shares_and_each_turn_starts_their_clock(turn):
    def marks(value):
        return toys.Proposes(lambda scene: torch.full(scene.ball.shape, value + scene.time / 1000))

    seeds = range(400)
    mixture = Mixture([marks(0.1), marks(0.2)], [1, 3], turn, seeds)
    tape = toys.transitions(toys.policy(toys.two_logits, length=20), mixture, seeds, norm="linf", eps=1)
    who = torch.stack([step.measures["collector"] for step in tape])
    clock = torch.arange(20) % (turn or 20)
    delivered = torch.stack([step.perturbation[:, 0] for step in tape]).float()
    torch.testing.assert_close(delivered, 0.1 + 0.1 * who + clock[:, None] / 1000)
    assert who.float().mean() == pytest.approx(0.75, abs=0.03)
    assert set((who.diff(dim=0).any(1).nonzero()[:, 0] + 1).tolist()) == ({5, 10, 15} if turn else set())


@pytest.mark.parametrize(
    ("value", "clean", "floor", "expected"),
    [
        *((19, 100, 0, "expert"), (20, 100, 0, "medium"), (50, 100, 0, "medium"), (51, 100, 0, "random")),
        *((-15, 21, -21, "expert"), (-5, 21, -21, "medium"), (1, 21, -21, "random"), (-1100, -150, -1200, "expert")),
    ],
)
def test_quality_is_the_share_of_the_return_that_was_lost(value, clean, floor, expected):
    assert grade(value, clean, floor) == expected


def test_the_filter_judges_each_episode_by_its_own_player_and_says_when_nothing_is_left():
    shards = [type("Shard", (), {"player": player}) for player in (0, 1)]
    episodes = [Episode(shard, 0, 1, 10, "terminated", []) for shard in shards]
    assert of_quality(episodes, ["expert"], [12, 100], None) == episodes[1:]
    with pytest.raises(StepError, match=r"no episode is of medium quality \(1 expert, 1 random\)"):
        of_quality(episodes, ["medium"], [12, 100], None)


def test_a_table_gives_rows_back_by_slice_and_by_index():
    columns = {"x": torch.randn(10, 3), "flag": torch.arange(10) % 2 == 0, "n": torch.arange(10)}
    table = ScratchFile()
    for part in (slice(0, 4), slice(4, 10)):
        table.append({name: values[part] for name, values in columns.items()})
    for rows in (slice(2, 7), slice(8, 20), np.array([9, 0, 4, 4])):
        assert all(torch.equal(table[rows][name], values[rows]) for name, values in columns.items())
