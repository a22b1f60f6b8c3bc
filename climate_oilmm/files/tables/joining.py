"""The records of several files as one."""

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.files.tables.reshaping import Record, check_size

# Services resurvey their stations, which moves them by less than this many degrees.
_SAME_PLACE = 0.1


def join(records: list[Record]) -> Record:
    """Join records by time, station and variable. Where they overlap, they must agree."""
    if len(records) == 1:
        return records[0]
    source = f"{records[0].source} and {len(records) - 1} more"
    layout = f"{len(records)} tables: " + "; ".join(dict.fromkeys(r.layout for r in records))
    parts = [record.data for record in records]
    if len({(frozenset(part.dims), part.time.dtype.kind) for part in parts}) > 1:
        raise InputError(f"{source} differ in their kind of times or places. Read them apart.")
    # xarray's merge would hold every file's values at the size of the whole.
    coords = {
        dim: first.append([part.indexes[dim] for part in parts[1:]]).unique()
        for dim, first in parts[0].indexes.items()
    }
    names = dict.fromkeys(name for part in parts for name in part)
    n_places = int(np.prod([len(index) for dim, index in coords.items() if dim != "time"]))
    given = sum(variable.size for part in parts for variable in part.values())
    check_size(source, len(coords["time"]), n_places, len(names), given)
    data = xr.Dataset(
        coords={dim: (dim, index.to_numpy(), parts[0][dim].attrs) for dim, index in coords.items()}
    )
    for name in names:
        data[name] = _join_variable([r for r in records if name in r.data], str(name), coords)
    if "time_bnds" in parts[0].coords:
        bounds = xr.concat([part.time_bnds for part in parts], "time").drop_duplicates("time")
        data = data.assign_coords(time_bnds=bounds.variable)
    return Record(source, data, _join_sites(records), layout)


def _join_variable(records: list[Record], name: str, coords: dict) -> xr.Variable:
    first = records[0].data[name]
    grid = np.full([len(coords[dim]) for dim in first.dims], np.nan)
    for record in records:
        field = record.data[name]
        if field.attrs.get("units") != first.attrs.get("units"):
            raise InputError(
                f"{name!r} is in {first.attrs.get('units')!r} in {records[0].source} but in "
                f"{field.attrs.get('units')!r} in {record.source}. Give the files the same units."
            )
        cells = np.ix_(*(coords[dim].get_indexer(field.indexes[dim]) for dim in first.dims))
        old = grid[cells]
        new = field.to_numpy()
        if (clash := np.abs(old - new) > 0).any():
            at = zip(field.dims, np.argwhere(clash)[0], strict=True)
            where = ", ".join(f"{dim} {field.indexes[dim][k]}" for dim, k in at)
            raise InputError(
                f"{record.source} has {name} = {new[clash][0]:g} at {where}, but an earlier file "
                f"has {old[clash][0]:g}. Give files that do not overlap. If each is a station, "
                "list its variables in variables=[...]; if each is a variable, read them apart."
            )
        grid[cells] = np.where(np.isnan(new), old, new)
    return xr.Variable(first.dims, grid, first.attrs)


def _join_sites(records: list[Record]) -> pd.DataFrame:
    stated = pd.concat([record.sites for record in records])
    sites = stated.groupby(level=0, sort=False).last()
    position = stated.filter(["lat", "lon"])
    moves = position - sites.loc[stated.index, position.columns].to_numpy()
    if (moved := (moves.abs() > _SAME_PLACE).any(axis=1)).any():
        warn(
            f"The files put station {stated.index[moved][0]!r} in different places, and the last "
            "is kept. If they are different stations, give each an id of its own."
        )
    return sites
