"""What each station of a network has and lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Inventory:
    """Which values a station network has. Made by ``data.oilmm.inventory()``.

    Examples
    --------
    >>> import climate_oilmm as co
    >>> table = co.catalog.open("colorado").oilmm.inventory("tmax").to_dataframe()
    >>> list(table.columns[-6:])
    ['first', 'last', 'count', 'complete', 'longest_gap', 'silent']
    """

    def __init__(self, data: xr.Dataset | xr.DataArray, variable: str | None = None) -> None:
        field = Field.from_xarray(data, variable)
        self._places = field.layout.places
        time = field.time
        if len(self._places.dims) != 1 or len(field.layout.blocks) > 1:
            raise InputError("An inventory is of one variable at stations. Select one, not a grid.")
        rows = np.arange(len(time))
        if time.regular:
            rows = (time.steps - time.steps[0]).astype(int)
            remedy = "Select a shorter period."
            check_memory(rows[-1] * (self._places.size / 8 + 8), "This inventory", remedy)
            time = time.at_steps(time.steps[0] + np.arange(rows[-1] + 1))
        self._time, self._seen = time, np.zeros((len(time), self._places.size), bool)
        self._seen[rows] = np.isfinite(field.values)

    def to_dataframe(self) -> pd.DataFrame:
        """A row a station, with its coordinates and its record.

        ``first`` and ``last`` are the times of its values, ``count`` their number, and ``complete``
        their share of the steps between. ``longest_gap`` is in steps, and so is ``silent``, the
        time from its last value to the end of the data.

        Examples
        --------
        >>> silent = stations.oilmm.inventory().to_dataframe().query("silent > 12")
        """
        time = self._time
        (dim,) = self._places.dims
        records: list[tuple] = []
        for rows in map(np.flatnonzero, self._seen.T):
            if not len(rows):
                records.append((None, None, 0, 0.0, len(time), len(time)))
                continue
            first = rows[0]
            last = rows[-1]
            gap = np.diff(rows).max(initial=1) - 1
            share = len(rows) / (last - first + 1)
            silent = len(time) - 1 - last
            records.append((time.label(first), time.label(last), len(rows), share, gap, silent))
        labels = self._places.coords
        own = {
            k: v.to_numpy() for k, v in labels.variables.items() if v.dims == (dim,) and k != dim
        }
        columns = ["first", "last", "count", "complete", "longest_gap", "silent"]
        table = pd.DataFrame(own | dict(pd.DataFrame(records, columns=columns).items()))
        return table.set_axis(pd.Index(labels[dim].to_numpy(), name=dim))

    def plot(self, *, names: str | None = None, ax: Axes | None = None) -> Figure:
        """Draw a bar for each run of values. `names` is a coordinate to label the stations by.

        Examples
        --------
        >>> figure = stations.oilmm.inventory().plot(names="station_name")
        """
        from climate_oilmm.plotting.series import draw_records

        return draw_records(self._time, self._seen, self._places, names, ax)

    def __repr__(self) -> str:
        return repr(self.to_dataframe())

    def _repr_html_(self) -> str:
        return self.to_dataframe()._repr_html_()
