"""Match the places of other data to a model's, by label or by position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import axes
from climate_oilmm.field.space.places import Places, degrees, fix_positions, positions, unit_vectors

# About 10 m, which is three times what float32 loses in a longitude.
_SAME_PLACE_DEGREES = 1e-4


@dataclass(frozen=True)
class Match:
    """Where the places are in other data.

    `columns` has each place's position once their space `dims` are flattened in that order, or -1.
    Data that are not `complete` lack a space dimension, and are broadcast along it.
    """

    dims: tuple[str, ...]
    columns: np.ndarray
    complete: bool = True


def match_places(places: Places, ds: xr.Dataset, name: str, skip: str | None = None) -> Match:
    """Find the places in the variable `name`, ignoring its dimension `skip`."""
    dims = [str(dim) for dim in ds.variables[name].dims if dim != skip]
    if skip is not None:
        ds = fix_positions(ds, skip, [name])
    roles = axes.find_roles(ds.drop_vars(name), dims, ds.variables[name])
    pairs = _pair_dims(places, ds, dims, roles)
    located = places.kind != "unlocated" and places.dims and _is_located(ds, roles)
    own_dims = axes.find_space_dims(ds, dims, roles) if located else []

    same_dims = set(own_dims) == set(pairs.values()) and len(pairs) == len(places.dims)
    if not located or same_dims:
        indexers = {dim: _match_dim(places, dim, ds, pairs[dim], roles) for dim in pairs}
        if not located or all(indexer is not None for indexer in indexers.values()):
            match = _combine(places, ds, pairs, indexers)
            if not located or _labels_suffice(places, roles) or _agrees(places, ds, roles, match):
                return _checked(places, name, match)
    return _checked(places, name, _match_positions(places, ds, own_dims, roles))


def refuse_doubled_rows(ds: xr.Dataset, dims: Sequence[str]) -> None:
    """Catch a grid joined from files whose coordinates differ by rounding."""
    along = {dim: np.unique(ds[dim]) for dim in dims if ds[dim].dtype.kind == "f"}
    if len(dims) < 2 or not along:
        return
    widest = max(np.diff(labels).max(initial=0) for labels in along.values())
    for dim, labels in along.items():
        rounding = max(_SAME_PLACE_DEGREES, 1e-6 * abs(labels).max())
        if (doubled := np.flatnonzero(np.diff(labels) < min(rounding, widest / 100))).size:
            first, second = labels[doubled[0] : doubled[0] + 2]
            raise InputError(
                f"{dim!r} holds both {first} and {second}, as when files whose coordinates differ "
                "by rounding are opened together, which leaves each row partly empty. Open them "
                "with xr.open_mfdataset(paths, combine='nested', concat_dim='time', "
                "join='override'), or give each file the same coordinates first."
            )


def flatten_map(places: Places, data: xr.DataArray, fill: float) -> np.ndarray:
    """Give a map's values as (..., n_places), with its other dimensions leading."""
    ds = data.to_dataset(name="the map")
    match = match_places(places, ds, "the map")
    unmatched = [dim for dim in ds.dims if dim not in match.dims and axes.is_named_as_space(dim)]
    if unmatched and not match.complete:
        raise InputError(
            f"The map lies along {axes.listing(unmatched)}, but the places lie along "
            f"{axes.listing(places.dims)}. Rename its dimensions, or give it positions."
        )
    values = ds.variables["the map"].transpose(..., *match.dims).to_numpy().astype(np.float64)
    leading = values.shape[: values.ndim - len(match.dims)]
    return np.where(match.columns < 0, fill, values.reshape(*leading, -1)[..., match.columns])


def _is_located(ds: xr.Dataset, roles: dict[str, str]) -> bool:
    if {"latitude", "longitude"} <= set(roles):
        return any(ds.variables[roles[role]].ndim for role in ("latitude", "longitude"))
    return {"X", "Y", "grid_mapping"} <= set(roles)


def _labels_suffice(places: Places, roles: dict[str, str]) -> bool:
    """Tell whether labels identify places. Two files may count, or project, places differently."""
    if places.kind != "points":
        return places.kind == "regular"
    if "id" in places.roles and "id" in roles:
        return True
    index = places.coords.indexes[places.dims[0]]
    return index.dtype.kind not in "iu" or index.max() > len(index)


def _agrees(places: Places, ds: xr.Dataset, roles: dict[str, str], match: Match) -> bool:
    """Tell whether the places that were matched have the same positions."""
    found = match.columns >= 0
    offered = unit_vectors(*positions(ds, roles, {dim: ds.sizes[dim] for dim in match.dims}))
    apart = abs(offered[match.columns[found]] - unit_vectors(*places.positions)[found])
    return bool(found.any() and not (apart > np.radians(_SAME_PLACE_DEGREES)).any())


def _pair_dims(
    places: Places, ds: xr.Dataset, dims: list[str], roles: dict[str, str]
) -> dict[str, str]:
    """Give the other data's name for each space dimension that they have."""
    pairs = {dim: dim for dim in places.dims if dim in dims}
    shared = ("latitude", "longitude") if places.kind == "regular" else ("X", "Y", "id")
    for role in shared:
        if role in places.roles and role in roles:
            mine = places.coords.variables[places.roles[role]]
            theirs = ds.variables[roles[role]]
            if mine.ndim == theirs.ndim == 1 and theirs.dims[0] not in pairs.values():
                pairs.setdefault(str(mine.dims[0]), str(theirs.dims[0]))
    if len(places.dims) == 1 and not pairs:
        points = [dim for dim in dims if axes.is_named(dim, "points") and dim in ds.coords]
        pairs = dict(zip(places.dims, points, strict=False))
    return {dim: pairs[dim] for dim in places.dims if dim in pairs}


def _match_dim(
    places: Places, dim: str, ds: xr.Dataset, other: str, roles: dict[str, str]
) -> np.ndarray | None:
    """Give the position along `other` of each entry of `dim`, or None without labels to go by."""
    variables = places.coords.variables
    for role in ("latitude", "longitude") if places.kind == "regular" else ():
        mine = variables[places.roles[role]]
        theirs = ds.variables.get(roles.get(role))
        if mine.dims == (dim,) and theirs is not None and theirs.dims == (other,):
            period = 360.0 if role == "longitude" else None
            return _match_numbers(degrees(mine).to_numpy(), degrees(theirs).to_numpy(), period)
    if "id" in places.roles and "id" in roles and len(places.dims) == 1:
        wanted, offered = (
            pd.Index(v.to_numpy())
            for v in (variables[places.roles["id"]], ds.variables[roles["id"]])
        )
    elif dim in places.coords.indexes and other in ds.indexes:
        wanted = places.coords.indexes[dim]
        offered = ds.indexes[other]
    else:
        return None
    if wanted.nlevels > 1 and set(wanted.names) == set(offered.names):
        offered = offered.reorder_levels(wanted.names)
    if wanted.equals(offered):
        return np.arange(len(wanted))
    if wanted.dtype.kind == "f" and offered.dtype.kind in "iuf":
        return _match_numbers(wanted.to_numpy(np.float64), offered.to_numpy(np.float64), None)
    for index in (offered, wanted):
        if not index.is_unique:
            raise InputError(
                f"The label {index[index.duplicated()].tolist()[0]!r} occurs twice along "
                f"{other!r}, so places cannot be matched. Give each place a label of its own."
            )
    return offered.get_indexer(wanted)


def _match_numbers(wanted: np.ndarray, offered: np.ndarray, period: float | None) -> np.ndarray:
    if np.array_equal(wanted, offered):
        return np.arange(len(wanted))
    gaps = np.diff(np.unique(wanted))
    tolerance = 0.02 * gaps.min() if gaps.size else _SAME_PLACE_DEGREES
    if period:
        # Shifting first keeps -0.00001 beside 0 and not beside 360.
        wanted = (wanted + tolerance) % period
        offered = (offered + tolerance) % period
    distinct, first = np.unique(offered, return_index=True)
    found = pd.Index(distinct).get_indexer(wanted, method="nearest", tolerance=tolerance)
    return np.where(found < 0, -1, first[found])


def _combine(
    places: Places, ds: xr.Dataset, pairs: dict[str, str], indexers: dict[str, np.ndarray | None]
) -> Match:
    columns = np.zeros(places.shape, np.int64)
    absent = np.zeros(places.shape, bool)
    for dim, other in pairs.items():
        indexer = indexers[dim]
        size = ds.sizes[other]
        if indexer is None:
            if size != places.sizes[dim]:
                raise InputError(
                    f"{other!r} has {size} entries where the model has {places.sizes[dim]}, and "
                    "no labels to match them by. Give both a coordinate, or pass every place."
                )
            indexer = np.arange(size)
        indexer = indexer.reshape([-1 if each == dim else 1 for each in places.dims])
        columns = columns * size + indexer
        absent = absent | (indexer < 0)
    complete = len(pairs) == len(places.dims)
    return Match(tuple(pairs.values()), np.where(absent, -1, columns).ravel(), complete)


def _match_positions(
    places: Places, ds: xr.Dataset, dims: list[str], roles: dict[str, str]
) -> Match:
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    if set(dims) == set(places.dims):
        dims = list(places.dims)
    offered = unit_vectors(*positions(ds, roles, {dim: ds.sizes[dim] for dim in dims}))
    wanted = unit_vectors(*places.positions)
    if offered.shape == wanted.shape and np.allclose(offered, wanted, 0, 1e-6, equal_nan=True):
        return Match(tuple(dims), np.arange(places.size))

    known, usable = (np.flatnonzero(np.isfinite(v).all(axis=1)) for v in (wanted, offered))
    reach = np.radians(_SAME_PLACE_DEGREES)
    distance, nearest = KDTree(offered[usable]).query(wanted[known], distance_upper_bound=reach)
    found = np.isfinite(distance)
    columns = np.full(places.size, -1)
    columns[known[found]] = usable[nearest[found]]
    shared = pd.Index(columns).duplicated() & (columns >= 0)
    if places.kind == "points" and len(dims) == 1 and shared.any():
        raise InputError(
            f"Two places share the position of {places.describe(int(shared.argmax()))}, and there "
            "are no labels to tell them apart. Give the stations a coordinate of identifiers."
        )
    return Match(tuple(dims), columns)


def _checked(places: Places, name: str, match: Match) -> Match:
    if (match.columns < 0).all():
        raise InputError(
            f"None of the model's places, such as {places.describe(0)}, is in {name!r}. "
            "Give data on the same places with the same labels, or regrid them first."
        )
    return match
