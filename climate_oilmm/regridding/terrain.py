"""Choose a terrain for places that lack a height, and read the ground under them from it."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Places, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.space.places import degrees, metres
from climate_oilmm.field.space.terrain import Raster, bundled_heights, on_land
from climate_oilmm.regridding.geometry import cell_size, coordinates, heights
from climate_oilmm.regridding.grids import Axis

TerrainOption = bool | xr.DataArray | xr.Dataset | None

BUNDLED = "ETOPO5"
SITE_CELLS = 3  # positions are rounded, and much of a terrain is coarser than its cells
RELIEF_CELLS = 5  # the width of the box whose relief says how far a site may lie off the terrain
LEAST_RELIEF = 0.04  # km; what a terrain gets wrong on a plain
CONTRADICTION = 4  # reliefs; real networks lie a median 0.3 to 0.9 of one off the terrain
LOWEST, HIGHEST = -11_100, 9_000  # m
REMEDY = "Give heights in metres on an even grid of latitudes and longitudes, or True or False."


@dataclass(frozen=True)
class Ground:
    """The terrain under n places, in km.

    Attributes
    ----------
    height : (n,)
        The mean over a cell, or just around a site.
    relief : (n,)
        The terrain's standard deviation nearby.
    cover : (n,)
        How many of the terrain's cells a place covers. A site covers none.
    """

    height: np.ndarray
    relief: np.ndarray
    cover: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Ground":
        return Ground(self.height[index], self.relief[index], self.cover[index])

    @property
    def doubt(self) -> np.ndarray:
        """The variance of a place's height where nothing else is known. A mean is surer."""
        return self.relief**2 / (1 + self.cover)


@dataclass(frozen=True)
class Terrain:
    """The ground under both ends of a regridding, and where it came from."""

    name: str
    source: Ground
    target: Ground

    def marked(self, places: Places) -> Places:
        """Give a target grid that has no elevation the one that its values stand for."""
        if places.elevation is not None or not self.target.cover.any():
            return places
        attrs = {"standard_name": "surface_altitude", "units": "m", "source": self.name}
        values = (1e3 * self.target.height).round().astype(np.float32).reshape(places.shape)
        coords = places.coords.assign_coords(elevation=(places.dims, values, attrs))
        return replace(places, coords=coords, roles=places.roles | {"elevation": "elevation"})


def choose_terrain(
    option: TerrainOption, source: Places, places: Places, valid: np.ndarray, attrs: dict
) -> Terrain | None:
    """Give the terrain that is asked for. By default, the bundled one serves stations on land."""
    given = None if option is None or isinstance(option, bool | np.bool_) else _read(option)
    wanted = given is not None or (are_on_land(source, valid, attrs) if option is None else option)
    if not wanted or np.isfinite(np.r_[heights(source)[valid], heights(places)]).all():
        return None
    ends = [(source, "source"), (places, "target")]
    grounds = [_ground(bundled_heights(), *end) for end in ends]
    name = BUNDLED
    if given is not None:
        finer = [_ground(given, *end) for end in ends]
        if not any(np.isfinite(ground.height).any() for ground in finer):
            raise InputError(
                "terrain has no height at any place of the source or the target. Give one that "
                "covers them, and check the order and signs of its coordinates."
            )
        lacking = [np.isnan(ground.height) for ground in finer]
        is_whole = not (lacking[0][valid].any() or lacking[1].any())
        name = "given" if is_whole else f"given, and {BUNDLED} beyond it"
        grounds = list(map(_patched, finer, grounds))
    off = ((heights(source) - grounds[0].height) / grounds[0].relief)[valid]
    if option is None and np.isfinite(off).any() and np.nanmedian(abs(off)) > CONTRADICTION:
        return None  # These stations are not in this landscape, as with made-up data.
    return Terrain(name, *grounds)


def are_on_land(places: Places, valid: np.ndarray, attrs: dict) -> bool:
    """Tell stations on land from a grid, from buoys or an ocean mesh, and from tide gauges."""
    if places.kind != "points" or str(attrs.get("standard_name")).startswith("sea_"):
        return False
    return bool(land_in(places)[valid].sum() > valid.sum() / 2)


def land_in(places: Places) -> np.ndarray:
    """Tell which sites are on land, or which cells hold any."""
    return on_land(*coordinates(places, "target"), cell_size(places))


def _ground(raster: Raster, places: Places, role: str) -> Ground:
    position = coordinates(places, role)
    size = cell_size(places)
    around = RELIEF_CELLS * raster.step[0], RELIEF_CELLS * raster.step[1]
    variance = raster.mean(*position, around, power=2) - raster.mean(*position, around) ** 2
    relief = np.sqrt(np.fmax(variance, 0) / 1e6 + LEAST_RELIEF**2)
    cover = np.broadcast_to(size[0] * size[1] / np.prod(raster.step), places.size)
    box = size if cover.any() else (SITE_CELLS * raster.step[0], SITE_CELLS * raster.step[1])
    return Ground(raster.mean(*position, box) / 1e3, relief, cover)


def _patched(ground: Ground, fallback: Ground) -> Ground:
    parts = zip(vars(ground).values(), vars(fallback).values(), strict=True)
    return Ground(*(np.where(np.isnan(ground.height), other, own) for own, other in parts))


def _read(terrain: object) -> Raster:
    """Read a user's heights, with the sea's depths put at zero."""
    if not isinstance(terrain, xr.DataArray | xr.Dataset):
        raise InputError(f"terrain cannot be a {type(terrain).__name__}. {REMEDY}")
    ds = selection.as_dataset(terrain).squeeze(drop=True)
    roles = axes.find_roles(ds, ds.dims)
    maps = [
        name for name in ds.data_vars if ds[name].ndim > 1 and name not in axes.bounds_names(ds)
    ]
    name = maps[0] if len(maps) == 1 else roles.get("elevation")
    along = [ds.variables[roles[role]] for role in ("latitude", "longitude") if role in roles]
    dims = [dim for axis in along for dim in axis.dims]
    if name is None or len(dims) != 2 or set(dims) != set(ds[name].dims) or ds[name].ndim != 2:
        raise InputError(f"terrain is not one map along latitude and longitude. {REMEDY}")
    check_memory(8 * ds[name].size, "This terrain", "Cut it to the region, or coarsen it.")

    north, east = (Axis(degrees(axis).to_numpy(), i == 1) for i, axis in enumerate(along))
    latitude, rows = north.ascending
    longitude, columns = east.ascending
    steps = []
    for centres in (latitude, longitude):
        even, step = np.linspace(centres[0], centres[-1], len(centres), retstep=True)
        if not abs(centres - even).max() < step / 4:
            raise InputError(f"terrain's cells are unevenly spaced. {REMEDY}")
        steps.append(step)
    values = metres(ds.variables[name].transpose(*dims)).to_numpy()[np.ix_(rows, columns)]
    if (absurd := (values < LOWEST) | (values > HIGHEST)).any() or (values == -9999).any():
        found = values[absurd][0] if absurd.any() else -9999
        raise InputError(f"terrain holds {found:g} m, which is no height. Set such flags to NaN.")
    row, column = np.nonzero(values < 0)
    # The bundled terrain is below zero only in dry depressions.
    values[row, column] *= bundled_heights().mean(latitude[row], longitude[column]) < -1
    return Raster(values, latitude[0] - steps[0] / 2, longitude[0] - steps[1] / 2, tuple(steps))
