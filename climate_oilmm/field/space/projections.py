"""From the x and y of a CF grid mapping to latitude and longitude."""

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.units import in_metres, in_radians

_LARGEST_OFFSET_METRES = 1e8


def unproject(
    mapping: xr.DataArray, x: xr.Variable, y: xr.Variable
) -> tuple[np.ndarray, np.ndarray]:
    """Give flat latitudes and longitudes in degrees, with NaN off the Earth."""
    import pyproj  # Slow to import, and needed only for projected grids.

    attrs = dict(mapping.attrs)
    scales = [1.0, 1.0]
    try:
        crs = pyproj.CRS.from_cf(attrs)
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise InputError(
            f"Cannot read the grid mapping {mapping.name!r}: {error}. "
            "Correct its attributes, or give the data latitude and longitude coordinates."
        ) from error
    if crs.is_projected:
        unit = crs.axis_info[0].unit_conversion_factor
        height = attrs.get("perspective_point_height")
        for i, (axis, key) in enumerate(((x, "false_easting"), (y, "false_northing"))):
            metres = _metres_per_unit(axis, height) or unit
            scales[i] = metres / unit
            # CF has the offsets in the axes' units, and pyproj reads them as metres. One that
            # would go round the Earth was written in metres after all.
            if abs(offset := float(attrs.get(key, 0)) * metres) < _LARGEST_OFFSET_METRES:
                attrs[key] = offset
        crs = pyproj.CRS.from_cf(attrs)
    geographic = crs.source_crs if crs.is_derived and crs.is_geographic else crs.geodetic_crs
    transformer = pyproj.Transformer.from_crs(crs, geographic, always_xy=True)
    longitude, latitude = transformer.transform(
        *(v.to_numpy().astype(float).ravel() * s for v, s in zip((x, y), scales, strict=True))
    )
    on_earth = np.isfinite(latitude)
    return np.where(on_earth, latitude, np.nan), np.where(on_earth, longitude, np.nan)


def _metres_per_unit(axis: xr.Variable, satellite_height: float | None) -> float | None:
    """Give the size of an axis's unit, or None where it states none."""
    units = str(axis.attrs.get("units", ""))
    if satellite_height and (radians := in_radians(units)):
        # PROJ wants a geostationary scanning angle times the satellite's height.
        return radians * float(satellite_height)
    if in_metres(units) is None and units not in ("", "1"):
        raise InputError(
            f"The projected x or y is in {units!r}, which is not a known length. Convert both to "
            "metres and set attrs['units'] = 'm', or give the data latitude and longitude."
        )
    return in_metres(units)
