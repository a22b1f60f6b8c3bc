"""Regridding from a grid: the weights, corrected for height, and their errors."""

import numpy as np

from climate_oilmm.regridding.bilinear import Bilinear
from climate_oilmm.regridding.conservative import Conservative
from climate_oilmm.regridding.lapse import learn_lapse_rate
from climate_oilmm.regridding.result import Regridding, shared_error
from climate_oilmm.regridding.roughness import Roughness
from climate_oilmm.regridding.sites import SAME_HEIGHT, Sites
from climate_oilmm.regridding.terrain import Terrain


def grid_maps(
    weights: Bilinear | Conservative,
    shape: tuple[int, int],
    sources: Sites,
    target_height: np.ndarray,
    *,
    valid: np.ndarray,
    climate: np.ndarray,
    anomalies: np.ndarray,
    temperature: bool,
    terrain: Terrain | None,
) -> Regridding:
    """Complete the weights from a grid of this shape, whose fields are NaN where not valid."""
    mapping = weights.map
    covered = np.diff(mapping.indptr) > 0
    passing = shared_error(mapping, weights.error_variance(Roughness.measure(anomalies, shape)))
    doubt = np.zeros(len(covered))
    if terrain is not None:
        known = np.isfinite(sources.height)
        sources = Sites(sources.position, np.where(known, sources.height, terrain.source.height))
        lacking = np.isnan(target_height) & covered
        target_height = np.where(lacking, terrain.target.height, target_height)
        doubt[lacking] = terrain.target.doubt[lacking]
    height = np.where(valid, sources.height, np.nan)
    if np.isnan(height).all():
        variance = weights.error_variance(Roughness.measure(climate, shape))
        return Regridding(covered, mapping, mapping, None, shared_error(mapping, variance), passing)

    lapse = learn_lapse_rate(
        sources[valid], climate[:, valid], temperature=temperature, regional=True
    )
    rate = np.zeros(climate.shape)
    rate_variance, per_doubt = np.zeros((2, len(valid)))
    rate[:, valid] = lapse.rate
    rate_variance[valid] = lapse.variance
    per_doubt[valid] = lapse.mean_square

    rise = target_height - mapping @ height
    lacking = np.isnan(rise)
    rise[lacking] = 0
    roughness = Roughness.measure(climate, shape, rate=rate, height=height)
    variance = weights.error_variance(roughness)
    if terrain is not None and isinstance(weights, Bilinear):
        # Cells stand for means here, so a place at a cell's centre is no better known than others.
        variance = np.maximum(
            variance, (abs(rise) > SAME_HEIGHT) * (mapping @ roughness.midpoint[:, 2])
        )
    variance += (mapping @ rate_variance) * rise**2
    if lacking.any():
        doubt += lacking * weights.error_variance(Roughness.measure(height[None], shape))
    variance += doubt * (mapping @ per_doubt)
    offset = None
    if rise.any():
        offset = np.empty((len(climate), len(rise)), dtype=np.float32)
        for phase, seasonal_rate in enumerate(rate):
            offset[phase] = (mapping @ seasonal_rate) * rise
    return Regridding(covered, mapping, mapping, offset, shared_error(mapping, variance), passing)
