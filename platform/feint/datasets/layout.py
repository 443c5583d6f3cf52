"""The files of a shard.

    steps.parquet   a row for each step; a row group holds up to `BLOCK` consecutive steps of one episode
    shard.json      the format number, each column's dtype and shape, and the episodes with their row groups

An array is stored as its raw little-endian bytes. Of a stack of frames a row holds only the newest;
an episode's first row also holds the older ones, in `older_frames`. Under another metric than the return,
`reward` is what the victim earned by that metric.
"""

from typing import NamedTuple

import numpy as np
import pyarrow

FORMAT = 1
STEPS, INDEX = "steps.parquet", "shard.json"
BLOCK = 128
OBSERVATION, OLDER = "observation", "older_frames"


class Column(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def arrow(self) -> pyarrow.DataType:
        if not self.shape:
            return pyarrow.from_numpy_dtype(np.dtype(self.dtype))
        return pyarrow.binary(np.dtype(self.dtype).itemsize * int(np.prod(self.shape)))

    def encode(self, values: np.ndarray) -> pyarrow.Array:
        data = pyarrow.py_buffer(np.ascontiguousarray(values, self.dtype))
        return pyarrow.Array.from_buffers(self.arrow, len(values), [None, data])

    def decode(self, stored: pyarrow.Array) -> np.ndarray:
        count = len(stored) * int(np.prod(self.shape))
        return np.frombuffer(stored.buffers()[1], self.dtype, count).reshape(len(stored), *self.shape)


def column_of(path: str) -> str:
    """Of one leaf of the observation."""
    return f"{OBSERVATION}.{path}" if path else OBSERVATION
