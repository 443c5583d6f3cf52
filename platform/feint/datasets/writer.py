"""The recorder that writes a shard."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import torch
from pyarrow import parquet

from feint.base.trees import leaves
from feint.datasets.layout import BLOCK, FORMAT, INDEX, OBSERVATION, OLDER, STEPS, Column, column_of
from feint.envs.spaces import space_tree
from feint.rollout.arena import Arena
from feint.rollout.stepper import Transition
from feint.threat.surface import GREY_LEVELS


@dataclass
class _Episode:
    entry: dict[str, Any]
    older: bytes | None = None
    rows: list[dict[str, np.ndarray]] = field(default_factory=list)


class ShardWriter:
    """Holds one block of each running episode in memory. Call `begin` before each batch of episodes."""

    def __init__(self, folder: Path, arena: Arena, collectors: Sequence[str]) -> None:
        self._folder = folder
        self._collectors = list(collectors)
        self._stacked, self._newest_frame = arena.recipe.stacked, arena.surface.newest_frame
        self._dtypes = {path: space.dtype for path, space in leaves(space_tree(arena.spaces[0])).items()}
        self._whole = arena.surface.pixels and arena.threat.quantize
        self._size = len(arena.surface.scale)
        self._columns: dict[str, Column] = {}
        self._file: Any = None
        self._groups = self._stack = 0
        self.episodes: list[dict[str, Any]] = []

    def begin(self, seeds: Sequence[int]) -> None:
        self._running = [
            _Episode({"seed": seed, "length": 0, "return": 0.0, "ended": "", "groups": []}) for seed in seeds
        ]
        self.episodes += [episode.entry for episode in self._running]

    def record(self, transition: Transition, attack_seconds: float) -> None:
        arrays = self._arrays(transition)
        for row, index in enumerate(transition.episodes):
            episode = self._running[index]
            entry = episode.entry
            values: dict[str, Any] = {"seed": np.int64(entry["seed"]), "step": np.int32(entry["length"])}
            values |= {name: array[row] for name, array in arrays.items()}
            if self._stacked:
                stack = values[OBSERVATION]
                values[OBSERVATION] = stack[-1]
                self._stack = len(stack)
                if not entry["length"]:
                    episode.older = stack[:-1].tobytes()
            episode.rows.append({name: np.array(value) for name, value in values.items()})
            entry["length"] += 1
            entry["return"] += float(transition.reward[row])
            entry["ended"] = str(transition.ended[row])
            if entry["ended"] or len(episode.rows) == BLOCK:
                self._flush(episode)

    def _arrays(self, transition: Transition) -> dict[str, np.ndarray]:
        count = len(transition.episodes)
        delta = torch.zeros(count, self._size) if transition.perturbation is None else transition.perturbation
        collector = transition.measures.get("collector", torch.zeros(count))
        observation = leaves(transition.clean)
        return {
            **{
                column_of(path): leaf.numpy(force=True).astype(self._dtypes[path]) for path, leaf in observation.items()
            },
            # A change of −255 to 255 levels fits a byte modulo 256, since the clean pixel tells the two readings apart.
            "perturbation": (
                (delta * GREY_LEVELS).round().short().numpy(force=True).astype(np.uint8)
                if self._whole
                else delta.float().numpy(force=True)
            ),
            "clean_action": transition.greedy_clean.numpy(force=True),
            "attacked_action": transition.greedy.numpy(force=True),
            "action": transition.action.numpy(force=True),
            "reward": transition.reward,
            "collector": collector.short().numpy(force=True),
        }

    def _flush(self, episode: _Episode) -> None:
        rows = episode.rows
        self._columns = {name: Column(value.dtype.name, value.shape) for name, value in rows[0].items()}
        arrays = {name: column.encode(np.stack([row[name] for row in rows])) for name, column in self._columns.items()}
        if self._stacked:
            arrays[OLDER] = pyarrow.array([episode.older] + [None] * (len(rows) - 1), pyarrow.binary())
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
        episode.entry["groups"].append(self._groups)
        episode.rows = []
        episode.older = None
        self._groups = self._groups + 1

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
