"""Numbers computed for every step of a dataset, kept on disk so that memory does not grow with the data."""

import os
import tempfile
import weakref
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from feint.base import heartbeat

_HELD_BYTES = 16 << 20


class ScratchFile:
    """Rows of named tensors in a file that lasts as long as this object does.

    They are read, not mapped: mapped pages would count as memory. A small file is read once and held, since a system
    call for each drawn row costs more than a small network does.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._count = 0
        self._held: np.ndarray | None = None

    def append(self, columns: Mapping[str, Tensor]) -> None:
        arrays = {name: values.numpy(force=True) for name, values in columns.items()}
        self._row = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in arrays.items()], align=True)
        rows = np.zeros(len(next(iter(arrays.values()))), self._row)
        for name, array in arrays.items():
            rows[name] = array
        self._file.write(rows.tobytes())
        self._file.flush()
        self._count += len(rows)
        self._held = None

    def __getitem__(self, rows: slice | np.ndarray) -> dict[str, Tensor]:
        heartbeat.beat()
        if self._held is None and self._count * self._row.itemsize <= _HELD_BYTES:
            self._held = self._read(slice(0, self._count))
        if self._held is None:
            found = self._read(rows)
            return {name: torch.as_tensor(found[name].copy()) for name in self._row.names or ()}
        return {name: torch.as_tensor(np.array(self._held[name][rows])) for name in self._row.names or ()}

    def _read(self, rows: slice | np.ndarray) -> np.ndarray:
        spans = [(rows.start, rows.stop - rows.start)] if isinstance(rows, slice) else [(r, 1) for r in rows.tolist()]
        file = self._file.fileno()
        size = self._row.itemsize
        return np.frombuffer(b"".join([os.pread(file, n * size, start * size) for start, n in spans]), self._row)
