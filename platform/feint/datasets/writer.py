"""The recorder that writes a shard."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch
from numpy.typing import DTypeLike
from pyarrow import parquet
from torch import Tensor

from feint.base.trees import leaves
from feint.datasets.layout import BLOCK, FORMAT, INDEX, OLDER, STEPS, Column, column_of
from feint.rollout.arena import Arena
from feint.rollout.stepper import Transition
from feint.simulators.spaces import space_tree


def _stored(values: Tensor, dtype: DTypeLike) -> np.ndarray:
    return values.numpy(force=True).astype(dtype)


class ShardWriter:
    """Holds one block of each running episode in memory. Call `begin` before each batch of episodes."""

    def __init__(self, folder: Path, arena: Arena, collectors: Sequence[str]) -> None:
        self._folder = folder
        self._collectors = list(collectors)
        self._stacked, self._newest_frame = arena.recipe.stacked, arena.surface.newest_frame
        self._dtypes = {path: space.dtype for path, space in leaves(space_tree(arena.spaces[0])).items()}
        self._whole = arena.surface.pixels and arena.threat.quantize
        self._surface = arena.surface
        self._columns: dict[str, Column] = {}
        self._file: Any = None
        self._groups = self._stack = 0
        self.episodes: list[dict[str, Any]] = []

    def begin(self, seeds: Sequence[int]) -> None:
        self._running: list[dict[str, Any]] = [
            {"seed": seed, "length": 0, "return": 0.0, "ended": "", "groups": []} for seed in seeds
        ]
        self.episodes += self._running
        self._seeds = np.array(seeds, np.int64)
        self._returns = np.zeros(len(seeds))
        self._time = 0
        self._blocks: dict[str, np.ndarray] = {}
        """[episodes, BLOCK, ...] for each column. The episodes of a batch start together, and so fill theirs alike."""

    def record(self, transition: Transition, attack_seconds: float) -> None:
        arrays = self._arrays(transition)
        if self._time == 0:
            self._blocks = {name: np.empty((len(x), BLOCK, *x.shape[1:]), x.dtype) for name, x in arrays.items()}
            if self._stacked:
                self._older = _stored(transition.clean[:, :-1], self._dtypes[""])
                self._stack = transition.clean.shape[1]
        for name, array in arrays.items():
            self._blocks[name][transition.episodes, self._time % BLOCK] = array
        self._returns[transition.episodes] += transition.reward
        self._time += 1
        for row in np.flatnonzero((transition.ended != "") | (self._time % BLOCK == 0)):
            self._flush(transition.episodes[row], str(transition.ended[row]))

    def _arrays(self, transition: Transition) -> dict[str, np.ndarray]:
        count = len(transition.episodes)
        collector = transition.measures.get("collector", torch.zeros(count))
        observation = leaves(transition.clean[:, -1] if self._stacked else transition.clean)
        return {
            "seed": self._seeds[transition.episodes],
            "step": np.full(count, self._time, np.int32),
            **{column_of(path): _stored(leaf, self._dtypes[path]) for path, leaf in observation.items()},
            "perturbation": self._perturbation(transition),
            "clean_action": transition.greedy_clean.numpy(force=True),
            "attacked_action": transition.greedy.numpy(force=True),
            "action": transition.action.numpy(force=True),
            "reward": transition.earned,
            "collector": collector.short().numpy(force=True),
        }

    def _perturbation(self, transition: Transition) -> np.ndarray:
        if transition.perturbation is None:
            shape = (len(transition.episodes), len(self._surface.scale))
            return np.zeros(shape, np.uint8 if self._whole else np.float32)
        if not self._whole:
            return transition.perturbation.float().numpy(force=True)
        # A change of −255 to 255 levels fits a byte modulo 256, since the clean pixel tells the two readings apart.
        pieces = zip(self._surface.pieces(transition.delivered), self._surface.pieces(transition.clean), strict=True)
        return np.concatenate([_stored(after, np.uint8) - _stored(before, np.uint8) for after, before in pieces], -1)

    def _flush(self, episode: int, ended: str) -> None:
        rows = (self._time - 1) % BLOCK + 1
        self._columns = {name: Column(block.dtype.name, block.shape[2:]) for name, block in self._blocks.items()}
        arrays = {name: column.encode(self._blocks[name][episode, :rows]) for name, column in self._columns.items()}
        if self._stacked:
            older = self._older[episode].tobytes() if self._time <= BLOCK else None
            arrays[OLDER] = pyarrow.array([older] + [None] * (rows - 1), pyarrow.binary())
        table = pyarrow.table(arrays)
        self._file = self._file or parquet.ParquetWriter(
            self._folder / STEPS,
            table.schema,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
        self._file.write_table(table)
        entry = self._running[episode]
        entry |= {"length": self._time, "return": float(self._returns[episode]), "ended": ended}
        entry["groups"].append(self._groups)
        self._groups += 1

    def close(self) -> None:
        self._file.close()
        index = {
            "format": FORMAT,
            "columns": self._columns,
            "stack": self._stack,
            "newest_frame": self._newest_frame,
            "collectors": self._collectors,
            "episodes": self.episodes,
        }
        (self._folder / INDEX).write_text(json.dumps(index), encoding="utf-8")
