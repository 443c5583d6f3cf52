"""Numbers computed for every step of a dataset, kept on disk so that memory does not grow with the data."""

import os
from collections.abc import Mapping
from typing import IO

import numpy as np
import torch
from torch import Tensor

from feint.base import heartbeat


class ScratchFile:
    """Rows of named tensors in a scratch file. They are read, not mapped: mapped pages would count as memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def append(self, columns: Mapping[str, Tensor]) -> None:
        arrays = {name: values.numpy(force=True) for name, values in columns.items()}
        self._row = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()], align=True)
        rows = np.zeros(len(next(iter(arrays.values()))), self._row)
        for name, array in arrays.items():
            rows[name] = array
        self._file.write(rows.tobytes())
        self._file.flush()

    def __getitem__(self, rows: slice | np.ndarray) -> dict[str, Tensor]:
        heartbeat.beat()
        spans = [(rows.start, rows.stop - rows.start)] if isinstance(rows, slice) else [(r, 1) for r in rows.tolist()]
        file = self._file.fileno()
        size = self._row.itemsize
        found = np.frombuffer(b"".join([os.pread(file, n * size, start * size) for start, n in spans]), self._row)
        return {name: torch.as_tensor(found[name].copy()) for name in self._row.names or ()}
