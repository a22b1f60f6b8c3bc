"""Runs of a station's temperatures that are on another scale, such as Fahrenheit among Celsius.

A long run bends the station's own climatology, and no single value of it stands out. So each value
is compared with what its buddies imply, both as it came and converted.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.field import Field
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.quality.baseline import SUSPECT_Z, Baseline

# The factor and offset from Celsius to each.
SCALES = {"degC": (1.0, 0.0), "degF": (1.8, 32.0), "K": (1.0, 273.15)}
# Fewer values in a row are left to the test of single values.
MIN_RUN = 3
# In degrees. A station that is moved, or gets a new screen, changes by far less.
MIN_SHIFT = 12.0
# The station's level is first guessed from this share of its values, as the rest may be wrong.
SOUND_SHARE = 0.1


def station_scales(field: Field, baseline: Baseline) -> Array:
    """By output, the key in `SCALES`, or "". The cells of a grid cannot differ in their units."""
    found = np.full(field.layout.n_outputs, "", "U4")
    for block, at in zip(field.layout.blocks, field.layout.slices, strict=True):
        units = block.attrs.get("units")
        if not units and not isinstance(field, Scored) and not baseline.skewed[at].any():
            units = "degC"
        if len(block.places.dims) == 1:
            found[at] = temperature_unit(units) or ""
    return found


def runs_on_other_scales(
    field: Field, baseline: Baseline, scale: str, columns: Array, y: Array, fitted: bool
) -> tuple[Array, Array, Array]:
    """For a station and then its buddies, in `columns`: its wrong steps, expectations and sizes.

    Unless the baseline is a `fitted` model's, the station's own climatology is not trusted.
    """
    normals = baseline.design @ baseline.climate.coefficients[:, columns]
    anomaly = pd.DataFrame((y - normals)[:, 1:]).median(axis=1).fillna(0).to_numpy()
    normal = normals[:, 0] if fitted else np.median(normals[:, 1:], axis=1)
    steps = np.flatnonzero(~np.isnan(y[:, 0]))
    native = (normal + anomaly)[steps]
    spread = np.median(baseline.scale[:, columns[1:]], axis=1)[baseline.seasons[steps]]
    values = y[steps, 0]
    implied = native
    degrees = spread
    if isinstance(field, Scored):
        outputs = np.full(len(steps), columns[0])
        values, implied = field.in_units(steps, outputs, native)
        degrees = field.in_units(steps, outputs, native + spread)[1] - implied

    least_shift = (SUSPECT_Z * degrees).clip(MIN_SHIFT)
    wrong = np.zeros(len(steps), bool)
    factor, offset = SCALES[scale]
    for other_factor, other_offset in (SCALES[other] for other in SCALES if other != scale):
        converted = (values - other_offset) / other_factor * factor + offset
        level = 0.0 if fitted else _level(values - implied, converted - implied)
        found = _runs(values - implied - level, converted - implied - level, least_shift)
        if found.any() and not isinstance(field, Scored):
            native = np.where(found, implied + level, native)
        wrong |= found
    return steps[wrong], native[wrong], (np.abs(y[steps, 0] - native) / spread)[wrong]


def _level(as_given: Array, converted: Array) -> float:
    """The station's usual difference from its buddies, in the values that need no conversion."""
    too_high = np.median(as_given - converted) > 0
    guess = np.quantile(as_given, SOUND_SHARE if too_high else 1 - SOUND_SHARE)
    sound = np.abs(as_given - guess) <= np.abs(converted - guess)
    return float(np.median(as_given[sound]) if sound.any() else guess)


def _runs(as_given: Array, converted: Array, least_shift: Array) -> Array:
    """Marks the runs of departures that are large, and that the conversion all but removes."""
    nearer = np.abs(converted) < np.abs(as_given)
    wrong = np.zeros(len(nearer), bool)
    for start, stop in np.flatnonzero(np.diff(nearer, prepend=False, append=False)).reshape(-1, 2):
        if stop - start >= MIN_RUN:
            run = slice(start, stop)
            limit = np.maximum(least_shift[run], 3 * np.median(np.abs(converted[run])))
            wrong[run] = np.median(np.abs(as_given[run]) / limit) > 1
    return wrong
