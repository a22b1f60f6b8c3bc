"""Regridding from a grid: the weights, corrected for height, and their errors."""

import numpy as np

from climate_oilmm.regridding.bilinear import Bilinear
from climate_oilmm.regridding.conservative import Conservative
from climate_oilmm.regridding.lapse import learn_lapse_rate
from climate_oilmm.regridding.maps import Regridding
from climate_oilmm.regridding.roughness import Roughness
from climate_oilmm.regridding.sites import Sites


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
) -> Regridding:
    """Complete the weights from a grid of this shape, whose fields are NaN where not valid."""
    mapping = weights.map
    covered = np.diff(mapping.indptr) > 0
    anomaly_variance = weights.error_variance(Roughness.measure(anomalies, shape))
    height = np.where(valid, sources.height, np.nan)
    if np.isnan(height).all():
        variance = weights.error_variance(Roughness.measure(climate, shape))
        return Regridding(covered, mapping, mapping, None, variance, anomaly_variance)

    lapse = learn_lapse_rate(
        sources[valid], climate[:, valid], temperature=temperature, regional=True
    )
    rate = np.zeros(climate.shape)
    rate_variance, per_doubt = np.zeros((2, len(valid)))
    rate[:, valid], rate_variance[valid] = lapse.rate, lapse.variance
    per_doubt[valid] = lapse.mean_square

    rise = target_height - mapping @ height
    lacking = np.isnan(rise)
    rise[lacking] = 0
    variance = weights.error_variance(Roughness.measure(climate, shape, rate=rate, height=height))
    variance += (mapping @ rate_variance) * rise**2
    if lacking.any():
        doubt = weights.error_variance(Roughness.measure(height[None], shape))
        variance += lacking * doubt * (mapping @ per_doubt)
    offset = None
    if rise.any():
        offset = np.empty((len(climate), len(rise)), dtype=np.float32)
        for phase, seasonal_rate in enumerate(rate):
            offset[phase] = (mapping @ seasonal_rate) * rise
    return Regridding(covered, mapping, mapping, offset, variance, anomaly_variance)
