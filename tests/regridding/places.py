"""Small grids, station networks and fields on them."""

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from climate_oilmm.field import Field, Places
from climate_oilmm.field.space.places import unit_vectors
from climate_oilmm.regridding.methods import Regridding
from climate_oilmm.regridding.planning import plan
from climate_oilmm.regridding.terrain import choose_terrain


class Planned(Regridding):
    @property
    def climate_variance(self):
        return self.climate_error.power(2).sum(axis=1)

    @property
    def anomaly_variance(self):
        return self.anomaly_error.power(2).sum(axis=1)


def places_of(dims, shape, coords, elevation=None):
    data = xr.DataArray(np.zeros((3, *shape)), dims=("time", *dims))
    data = data.assign_coords(time=xr.date_range("2000", periods=3, freq="MS"), **coords)
    if elevation is not None:
        data = data.assign_coords(elevation=(dims, np.reshape(elevation, shape), {"units": "m"}))
    return Field.from_xarray(data.rename("t")).layout.places


def grid(lat, lon, dims=("lat", "lon"), **options):
    coords = {"lat": np.asarray(lat), "lon": np.asarray(lon)}
    return places_of(dims, [len(coords[dim]) for dim in dims], coords, **options)


def curvilinear(lat, lon, **options):
    coords = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    return places_of(("y", "x"), lat.shape, coords, **options)


def stations(lat, lon, names=None, **options):
    coords = {"lat": ("station", np.asarray(lat)), "lon": ("station", np.asarray(lon))}
    coords |= {} if names is None else {"station": names}
    return places_of(("station",), [len(lat)], coords, **options)


def smooth(places: Places):
    """A field with no seam and no kink at the poles."""
    x, y, z = unit_vectors(places.latitude, places.longitude).T
    return 280 + 10 * x + 5 * y * z - 20 * z**2


def random_fields(places, count, length, *, nugget=0.0, matern=False, seed=0):
    """Gaussian fields of unit variance, with a correlation length in km."""
    position = 6371 * unit_vectors(places.latitude, places.longitude)
    far = cdist(position, position) / length
    covariance = (1 + matern * far) * np.exp(-far) + (nugget + 1e-9) * np.eye(len(far))
    noise = np.random.default_rng(seed).normal(size=(count, len(far)))
    return noise @ np.linalg.cholesky(covariance).T


def planned(
    source,
    target,
    *,
    climate=None,
    anomalies=None,
    valid=None,
    method=None,
    units="K",
    terrain=False,
):
    valid = np.ones(source.size, dtype=bool) if valid is None else valid
    climate = smooth(source) if climate is None else climate
    if anomalies is None:
        anomalies = np.random.default_rng(0).normal(size=(10, source.size))
    climate, anomalies = (np.where(valid, np.atleast_2d(a), np.nan) for a in (climate, anomalies))
    regridding = plan(
        source,
        target,
        attrs={"units": units},
        valid=valid,
        climate=climate,
        anomalies=anomalies,
        method=method,
        terrain=choose_terrain(terrain, source, target, climate, {}),
    )
    return Planned(**vars(regridding))


def moved(regridding, climate):
    """The climate at the targets, NaN where they get no value."""
    values = (regridding.climate_map @ climate.T).T
    if regridding.offset is not None:
        values = values + regridding.offset.reshape(values.shape)
    return np.where(regridding.valid, values, np.nan)


def labelled(places, values):
    return xr.DataArray(values.reshape(places.shape), places.labels, places.dims)
