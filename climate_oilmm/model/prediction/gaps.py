"""Put observations that have gaps through a map in space."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.field import Layout
from climate_oilmm.model.prediction.predictive import Predictive

# A regional mean is observed where this share of its weight is.
LEAST_OBSERVED = 0.5
# In an interpolation the nearest station screens the others, which can still stand in for it.
LEAST_INTERPOLATED = 0.1


def least_share(predictive: Predictive) -> float:
    """The share of an output's weight that must be observed."""
    interpolated = predictive.maps.errors and any(p.dims for p in predictive.layout.place_sets)
    return LEAST_INTERPOLATED if interpolated else LEAST_OBSERVED


def mapped_with_gaps(space: sparse.csr_array, values: Any, layout: Layout, least: float) -> Array:
    """values @ space', where a gap takes the weighted mean of the values that are there.

    It is NaN where they have under the `least` share of the weight.
    """
    total, missing, pooled, weight = np.zeros((4, space.shape[0], len(values)))
    for start, stop in pairwise(accumulate(layout.bands(BAND_VALUES // len(values)), initial=0)):
        part = space[:, start:stop]
        if part.nnz:
            band = np.asarray(values[:, start:stop]).T
            seen = np.isfinite(band)
            band = np.where(seen, band, 0)
            total += part @ band
            missing += part @ ~seen
            pooled += abs(part) @ band
            weight += abs(part) @ seen
    enough = weight > (least - 1e-9) * abs(space).sum(axis=1)[:, None]
    return (total + missing * pooled / np.where(enough, weight, np.nan)).T
