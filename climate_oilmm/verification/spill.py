"""Forecasts that are too many to hold, kept in a temporary file."""

import math
import shutil
import tempfile
from pathlib import Path
from typing import Any

import dask
import numpy as np

from climate_oilmm.errors import InputError

MOST_BYTES = 100e9


class Spill:
    """An array, (statistic, start, lead, output), that is written by start and read by band."""

    ndim = 4

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, job: str, remedy: str) -> None:
        self.shape = shape
        self.dtype = dtype
        self._folder = tempfile.TemporaryDirectory(dir=dask.config.get("temporary-directory", None))
        self._path = Path(self._folder.name, "forecasts")
        size = math.prod(shape) * dtype.itemsize
        if (room := min(shutil.disk_usage(self._folder.name).free, MOST_BYTES)) < size:
            raise InputError(
                f"{job} needs about {size / 1e9:,.1f} GB of disk, and may use {room / 1e9:,.1f} GB "
                f"in {self._path.parents[1]}, which DASK_TEMPORARY_DIRECTORY can change. {remedy}"
            )
        self._mapped("w+")

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.array(self._mapped("r")[index], order="C")

    def __setitem__(self, index: Any, values: np.ndarray) -> None:
        self._mapped("r+")[index] = values

    def _mapped(self, mode: Any) -> np.ndarray:
        """Mapped anew each time, or the pages once touched would stay in the process's memory."""
        count, starts, leads, outputs = self.shape
        stored = np.memmap(self._path, self.dtype, mode, shape=(starts, outputs, count, leads))
        return stored.transpose(2, 0, 3, 1)

    def __getstate__(self) -> dict[str, Any]:
        """Copies, as on workers, only borrow the file."""
        return vars(self) | {"_folder": None}
