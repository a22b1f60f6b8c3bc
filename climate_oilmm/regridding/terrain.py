"""Heights: the terrain under places that lack one, and how the climate changes with height."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy import sparse

from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError
from climate_oilmm.field import Places, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.space.places import degrees, metres
from climate_oilmm.field.space.terrain import Raster, bundled_heights, on_land
from climate_oilmm.regridding.grids import Axis, cell_size, grid_of, longest_side_km, share_finer
from climate_oilmm.regridding.sites import ADJACENT, Sites, heights, rows_to_map, same_places

TerrainOption = bool | xr.DataArray | xr.Dataset | None

# A site's height is the mean over this many cells each way: positions are rounded, and much of a
# terrain is coarser than its cells.
SITE_CELLS = 3
# The width of the box whose relief says how far a site may lie off the terrain.
RELIEF_CELLS = 5
# What a terrain gets wrong on a plain.
LEAST_RELIEF_KM = 0.04
# Real networks lie a median 0.3 to 0.9 reliefs off the terrain. Beyond this, they contradict it.
MAX_RELIEFS_OFF = 4
# A grid follows the terrain if that explains this share of how cells differ from their neighbours.
LEAST_EXPLAINED = 0.25
# In K per km: the standard atmosphere's rate, and a prior spread that reaches the dry adiabat's.
STANDARD_LAPSE_RATE = -6.5
LAPSE_RATE_STD = 3.0
# A level and a rate take two degrees of freedom, and the misfit's expected variance two more.
LOST_FREEDOM = 4
# A regional lapse rate comes from a box of 7 x 7 cells.
REGION_NEIGHBOURS = 48
REMEDY = "Give heights in metres on an even grid of latitudes and longitudes, or True or False."


@dataclass(frozen=True)
class Ground:
    """The terrain under n places, in km.

    `height` is the mean over a cell or just around a site, and `relief` the standard deviation
    nearby. `cover` is how many of the terrain's cells a place covers: none for a site.
    """

    height: np.ndarray
    relief: np.ndarray
    cover: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Ground":
        return Ground(self.height[index], self.relief[index], self.cover[index])

    @property
    def variance(self) -> np.ndarray:
        """The variance of a place's height where nothing else is known. A mean varies less."""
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
    option: TerrainOption, source: Places, places: Places, climate: np.ndarray, attrs: dict
) -> Terrain | None:
    """Give the terrain that is asked for, for a source's climate (s, p) that is NaN where unknown.

    By default the bundled one serves stations on land, and a grid that follows it and is refined.
    """
    valid = np.isfinite(climate).all(axis=0)
    given = None if option is None or isinstance(option, bool | np.bool_) else _read(option)
    if option is not None:
        wanted = given is not None or bool(option)
    elif (grid := grid_of(source)) is None:
        wanted = are_on_land(source, valid, attrs)
    else:
        is_refined = share_finer(grid, grid_of(places)) > 0
        wanted = is_refined and not same_places(source, places) and _follows(source, climate, attrs)
    if not wanted or np.isfinite(np.r_[heights(source)[valid], heights(places)]).all():
        return None
    grounds = [_ground(bundled_heights(), end) for end in (source, places)]
    name = "ETOPO5"
    if given is not None:
        finer = [_ground(given, end) for end in (source, places)]
        if not any(np.isfinite(ground.height).any() for ground in finer):
            raise InputError(
                "terrain has no height at any place of the source or the target. Give one that "
                "covers them, and check the order and signs of its coordinates."
            )
        lacking = [np.isnan(ground.height) for ground in finer]
        is_whole = not (lacking[0][valid].any() or lacking[1].any())
        name = "given" if is_whole else f"given, and {name} beyond it"
        grounds = list(map(_patched, finer, grounds))
    off = ((heights(source) - grounds[0].height) / grounds[0].relief)[valid]
    may_contradict = option is None and source.kind == "points" and np.isfinite(off).any()
    if may_contradict and np.nanmedian(abs(off)) > MAX_RELIEFS_OFF:
        return None  # These stations are not in this landscape, as with made-up data.
    return Terrain(name, *grounds)


def _follows(source: Places, climate: np.ndarray, attrs: dict) -> bool:
    """Tell whether a grid's climate over land rises and falls with the terrain."""
    usable = np.isfinite(climate).all(axis=0) & on_land(*source.positions)
    if usable.sum() <= ADJACENT or _is_of_the_sea(attrs):
        return False
    departure = _departure_from_neighbours(Sites.of(source)[usable])
    rise = departure @ _ground(bundled_heights(), source).height[usable]
    change = departure @ climate[:, usable].T
    explained = np.sum((rise @ change) ** 2) / (rise @ rise * np.sum(change**2) + 1e-300)
    # Few cells must show more: three standard errors, with every second departure independent.
    return bool(explained > max(LEAST_EXPLAINED, 9 / (9 + usable.sum() / 2)))


def _is_of_the_sea(attrs: dict) -> bool:
    return str(attrs.get("standard_name")).startswith("sea_")


def are_on_land(places: Places, valid: np.ndarray, attrs: dict) -> bool:
    """Tell stations on land from a grid, from buoys or an ocean mesh, and from tide gauges."""
    if places.kind != "points" or _is_of_the_sea(attrs):
        return False
    return bool(land_in(places)[valid].sum() > valid.sum() / 2)


def is_map_of_land(source: Places, valid: np.ndarray, attrs: dict, places: Places) -> bool:
    """Tell a grid that is made from stations on land, which say nothing of its sea."""
    return sum(size > 1 for size in places.shape) > 1 and are_on_land(source, valid, attrs)


def land_in(places: Places) -> np.ndarray:
    """Tell which sites are on land, or which cells hold any."""
    return on_land(*places.positions, cell_size(places))


def land_of(places: Places, stations: Places, valid: np.ndarray) -> np.ndarray:
    """Tell the land, with the cells of stations on islands that are too small for the mask."""
    land = land_in(places)
    if stations.kind == "points" and places.kind != "points":
        cells = Sites.of(places)
        sites = Sites.of(stations)
        located = np.flatnonzero(cells.located)
        distance, index = cells[located].nearest(sites[valid & sites.located], 1)
        land[located[index[distance < longest_side_km(places)]]] = True
    return land


def _ground(raster: Raster, places: Places) -> Ground:
    position = places.positions
    size = cell_size(places)
    around = RELIEF_CELLS * raster.step[0], RELIEF_CELLS * raster.step[1]
    variance = raster.mean(*position, around, power=2) - raster.mean(*position, around) ** 2
    relief = np.sqrt(np.fmax(variance, 0) / 1e6 + LEAST_RELIEF_KM**2)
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
    # Below the deepest trench, above the highest peak, or the usual flag between the two.
    flags = values[(values < -11_100) | (values > 9_000) | (values == -9999)]
    if len(flags):
        raise InputError(
            f"terrain holds {flags[0]:g} m, which is no height. Set such flags to NaN."
        )
    row, column = np.nonzero(values < 0)
    # The bundled terrain is below zero only in dry depressions.
    values[row, column] *= bundled_heights().mean(latitude[row], longitude[column]) < -1
    return Raster(values, latitude[0] - steps[0] / 2, longitude[0] - steps[1] / 2, tuple(steps))


@dataclass(frozen=True)
class LapseRate:
    """A change per km (s, p), and the variance (p,) of the rate that holds at a new place."""

    rate: np.ndarray
    variance: np.ndarray

    @property
    def mean_square(self) -> np.ndarray:
        """The variance (p,) that a height with a variance of one square km brings."""
        return np.mean(self.rate**2, axis=0) + self.variance


def learn_lapse_rate(
    sites: Sites, climate: np.ndarray, temperature: bool, *, regional: bool
) -> LapseRate:
    """Regress the climate (s, p) on height, both as departures from the neighbours' plane.

    Departures leave out the horizontal gradient, which would pass for a lapse rate wherever
    the land slopes. Where heights hardly differ the prior decides: the standard atmosphere for
    a temperature, and no change for anything else. With ``regional``, each place gets the rate
    of its surroundings, shrunk toward the common one.
    """
    prior = STANDARD_LAPSE_RATE if temperature else 0.0
    prior_variance = LAPSE_RATE_STD**2 if temperature else float(climate.var(axis=1).mean())
    rate = np.full(climate.shape, prior)
    variance = np.full(len(sites), prior_variance)
    known = np.isfinite(sites.height)
    if known.sum() <= LOST_FREEDOM or prior_variance == 0:
        return LapseRate(rate, variance)

    measured = sites[known]
    departure = _departure_from_neighbours(measured)
    rise = departure @ measured.height
    change = departure @ climate[:, known].T
    leverage = rise @ rise
    if leverage < 1e-12:
        return LapseRate(rate, variance)
    misfit = change - np.outer(rise, rise @ change / leverage)
    # Neighbouring departures share their sites: about every second one is independent.
    noise = 2 * np.mean(misfit**2) * len(rise) / (len(rise) - LOST_FREEDOM) + 1e-12 * prior_variance
    precision = leverage / noise + 1 / prior_variance
    common = (rise @ change / noise + prior / prior_variance) / precision
    rate[:] = common[:, None]
    variance[:] = 1 / precision
    if regional:
        _, index = measured.nearest(sites, REGION_NEIGHBOURS)
        region = rows_to_map(index, np.ones(index.shape), len(measured))
        misfit = change - np.outer(rise, common)
        local_noise = region @ np.mean(misfit**2, axis=1) * 2 / index.shape[1] + 1e-3 * noise
        spread = np.mean(common**2) / 9 + 1 / precision  # rates differ by about a third
        local_precision = region @ rise**2 / local_noise + 1 / spread
        rate += (region @ (rise[:, None] * misfit)).T / (local_noise * local_precision)
        variance += 1 / local_precision
    return LapseRate(rate, variance)


def _departure_from_neighbours(sites: Sites) -> sparse.csr_array:
    """Give the map from values to their departures from a plane through the nearest others."""
    index = sites.neighbours(ADJACENT)
    offsets = sites.position[index] - sites.position[:, None]
    centre = offsets.mean(axis=1, keepdims=True)
    offsets -= centre
    moments = offsets.transpose(0, 2, 1) @ offsets
    # The ridge drops directions in which the neighbours hardly spread, the vertical among them.
    ridge = 0.01 * np.einsum("pii->p", moments) + 1e-9
    tilt = np.linalg.solve(moments + ridge[:, None, None] * np.eye(3), centre.transpose(0, 2, 1))
    weights = 1 / index.shape[1] - (offsets @ tilt)[..., 0]
    departure = sparse.eye_array(len(sites)) - rows_to_map(index, weights, len(sites))
    return sparse.diags_array(1 / np.sqrt(1 + np.sum(weights**2, axis=1))) @ departure
