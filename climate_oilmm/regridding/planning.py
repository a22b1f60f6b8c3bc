"""Choose a method of regridding, and work out its maps and errors."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Places
from climate_oilmm.field.cf.units import is_difference, temperature_unit
from climate_oilmm.regridding.bilinear import Bilinear
from climate_oilmm.regridding.conservative import Conservative
from climate_oilmm.regridding.geometry import coordinates, grid_of, heights, sites_of
from climate_oilmm.regridding.gridded import grid_maps
from climate_oilmm.regridding.grids import Grid, RegularGrid
from climate_oilmm.regridding.reach import coincident, within_reach
from climate_oilmm.regridding.result import Regridding
from climate_oilmm.regridding.sites import SAME_DEGREES, SAME_HEIGHT
from climate_oilmm.regridding.stations import kriging_maps
from climate_oilmm.regridding.terrain import Terrain

Method = Literal["bilinear", "conservative", "kriging"]

MOST_KRIGED = 5_000_000
VALUES_PER_KRIGED = 450  # of float64, at the peak


class NoOverlap(InputError):
    """No place of the target would get a value."""


def check_size(source: Places, places: Places, method: Method | None) -> None:
    """Refuse to krige to too many places, before anything is worked out for them."""
    if method != "kriging" and grid_of(source, "source") is not None:
        return
    job = f"Kriging to {places.size:,} places"
    remedy = "Choose a coarser resolution, or give the grid of a smaller region as the target."
    if places.size > MOST_KRIGED:
        raise InputError(f"{job} is past the limit of {MOST_KRIGED:,}. {remedy}")
    check_memory(VALUES_PER_KRIGED * places.size, job, remedy)


def plan(
    source: Places,
    places: Places,
    *,
    attrs: dict,
    valid: np.ndarray,
    climate: np.ndarray,
    anomalies: np.ndarray,
    method: Method | None = None,
    terrain: Terrain | None = None,
) -> Regridding:
    """Work out how one variable goes from the source's p places to q others.

    Parameters
    ----------
    source, places : Places
    attrs : dict
        The variable's, whose units set the lapse rate's prior.
    valid : (p,) bool
        The source places that have values.
    climate : (s, p)
        The climatology at s phases of the year.
    anomalies : (k, p)
        Sample fields of zero mean, with the anomalies' spatial covariance.
    method : {"bilinear", "conservative", "kriging"}, optional
        By default kriging from points, conservative to a coarser regular grid, else bilinear.
    terrain : Terrain, optional
        Gives heights to the places that lack one.
    """
    grid = grid_of(source, "source")
    target = grid_of(places, "target")
    method = method or _default_method(grid, target)
    _check_method(method, grid, target)
    if _same_places(source, places):
        identity = sparse.csr_array(sparse.diags_array(valid.astype(float)))
        return Regridding.copying(valid.copy(), identity)

    sources = sites_of(source, "source")
    valid = valid & np.isfinite(sources.position).all(axis=1)
    climate = np.where(valid, climate, np.nan)
    anomalies = np.where(valid, anomalies, np.nan)
    temperature = _is_temperature(attrs, climate[:, valid], anomalies[:, valid])
    if grid is None or method == "kriging":
        return _krige(source, places, grid, valid, climate, anomalies, temperature, terrain)

    weights: Bilinear | Conservative
    if method == "conservative" and isinstance(target, RegularGrid):
        weights = Conservative.between(grid, valid, target)
    else:
        weights = Bilinear.between(grid, valid, *coordinates(places, "target"))
    if (hole := _in_hole(grid, places)).any():
        weights = replace(weights, map=_placing(~hole) @ weights.map[~hole])
    if weights.map.nnz == 0:
        raise _no_overlap(source, places, valid)
    return grid_maps(
        weights,
        grid.shape,
        sources,
        heights(places),
        valid=valid,
        climate=climate,
        anomalies=anomalies,
        temperature=temperature,
        terrain=terrain,
    )


def _krige(
    source: Places,
    places: Places,
    grid: Grid | None,
    valid: np.ndarray,
    climate: np.ndarray,
    anomalies: np.ndarray,
    temperature: bool,
    terrain: Terrain | None,
) -> Regridding:
    """Copy to the targets that are source places, and krige to the others within reach."""
    sources = sites_of(source, "source")
    targets = sites_of(places, "target")
    covered = np.isfinite(targets.position).all(axis=1)
    if grid is None:
        located = np.isfinite(sources.position).all(axis=1)
        covered[covered] = within_reach(sources[located], valid[located], targets[covered])
    else:
        bilinear = Bilinear.between(grid, valid, *coordinates(places, "target"))
        covered = (np.diff(bilinear.map.indptr) > 0) & ~_in_hole(grid, places)
    if not covered.any():
        raise _no_overlap(source, places, valid)

    copies = coincident(sources, valid, targets[covered], _namesakes(source, places)[covered])
    copies = _placing(covered) @ copies
    if terrain is not None and grid is None and terrain.target.cover.any():
        copies = sparse.csr_array(copies.shape)  # A cell is not the station at its centre.
    new = covered & (np.diff(copies.indptr) == 0)
    if not new.any():
        return Regridding.copying(covered, copies)
    kriged = kriging_maps(
        sources[valid],
        targets[new],
        climate[:, valid],
        anomalies[:, valid],
        temperature=temperature,
        grounds=None if terrain is None else (terrain.source[valid], terrain.target[new]),
    )
    place = _placing(new)
    pick = _placing(valid).T
    return Regridding(
        valid=covered,
        climate_map=copies + place @ kriged.climate_map @ pick,
        anomaly_map=copies + place @ kriged.anomaly_map @ pick,
        offset=None if kriged.offset is None else (place @ kriged.offset.T).T,
        climate_error=sparse.csr_array(place @ kriged.climate_error),
        anomaly_error=sparse.csr_array(place @ kriged.anomaly_error),
    )


def _in_hole(grid: Grid, places: Places) -> np.ndarray:
    if not isinstance(grid, RegularGrid):
        return np.zeros(places.size, dtype=bool)
    latitude, longitude = coordinates(places, "target")
    return grid.latitude.in_hole(latitude) | grid.longitude.in_hole(longitude)


def _placing(chosen: np.ndarray) -> sparse.csr_array:
    """Give the map that puts values for the chosen places back among all places."""
    return sparse.eye_array(len(chosen), format="csr")[:, np.flatnonzero(chosen)]


def _default_method(grid: Grid | None, target: Grid | None) -> Method:
    if grid is None:
        return "kriging"
    if not isinstance(target, RegularGrid):
        return "bilinear"
    if isinstance(grid, RegularGrid):
        square_degrees = grid.latitude.step * grid.longitude.step
    else:
        centres = grid.centres
        sides = np.cross(np.diff(centres, axis=0)[:, 1:], np.diff(centres, axis=1)[1:])
        ring = np.maximum(np.hypot(centres[1:, 1:, 0], centres[1:, 1:, 1]), 1e-6)
        square_degrees = np.nanmedian(np.linalg.norm(sides, axis=-1) / ring) * np.degrees(1) ** 2
    coarser = 0 < 1.01 * square_degrees < target.latitude.step * target.longitude.step
    return "conservative" if coarser else "bilinear"


def _check_method(method: str, grid: Grid | None, target: Grid | None) -> None:
    if method not in get_args(Method):
        raise InputError(f"method={method!r} is unknown. Choose one of {get_args(Method)}.")
    if grid is None and method != "kriging":
        raise InputError(
            f"method={method!r} needs a source on a grid, but these places are scattered points. "
            "Use method='kriging'."
        )
    has_cells = isinstance(target, RegularGrid) and min(target.shape) > 1
    if method == "conservative" and not has_cells:
        raise InputError(
            "method='conservative' needs a target on a regular grid of at least 2 latitudes and "
            "2 longitudes, to know its cells. Use method='bilinear'."
        )


def _same_places(source: Places, places: Places) -> bool:
    if source.size != places.size:
        return False
    before = np.array(coordinates(source, "source"))
    after = np.array(coordinates(places, "target"))
    namesakes = _namesakes(source, places)
    return not (
        (np.isnan(before) != np.isnan(after)).any()
        or (np.abs((after - before + 180) % 360 - 180) > SAME_DEGREES).any()
        or (np.abs(heights(places) - heights(source)) > SAME_HEIGHT).any()
        or ((namesakes >= 0) & (namesakes != np.arange(len(namesakes)))).any()
    )


def _namesakes(source: Places, places: Places) -> np.ndarray:
    """Give for each target the index of the station that has the same label, or -1."""
    ours = _labels(source)
    theirs = _labels(places)
    if ours is None or theirs is None or not ours.is_unique:
        return np.full(places.size, -1)
    return ours.get_indexer(theirs)


def _labels(places: Places) -> pd.Index | None:
    if len(places.dims) != 1:
        return None
    name = places.roles.get("id", places.dims[0])
    return places.coords[name].to_index() if name in places.coords else None


def _is_temperature(attrs: dict, climate: np.ndarray, anomalies: np.ndarray) -> bool:
    """Tell temperatures in kelvin or Celsius from their anomalies, and from other quantities."""
    if temperature_unit(attrs.get("units")) not in ("K", "degC") or is_difference(attrs):
        return False
    return bool(np.mean(climate**2) > np.mean(anomalies**2))


def _no_overlap(source: Places, places: Places, valid: np.ndarray) -> NoOverlap:
    def box(latitude: np.ndarray, longitude: np.ndarray) -> str:
        return (
            f"latitudes {np.nanmin(latitude):g} to {np.nanmax(latitude):g} and "
            f"longitudes {np.nanmin(longitude):g} to {np.nanmax(longitude):g}"
        )

    latitude, longitude = coordinates(source, "source")
    wanted = box(*coordinates(places, "target"))
    return NoOverlap(
        f"No place of the target would get a value. It spans {wanted}, and the source has values "
        f"at {box(latitude[valid], longitude[valid])}. Choose places within the source, and check "
        "the order and signs of their coordinates."
    )
