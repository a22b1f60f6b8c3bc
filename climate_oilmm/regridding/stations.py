"""Regridding by kriging: the climatology and the anomalies, each with its own covariance."""

import numpy as np

from climate_oilmm.regridding.kriging import krige
from climate_oilmm.regridding.lapse import learn_lapse_rate
from climate_oilmm.regridding.maps import Regridding
from climate_oilmm.regridding.sites import Sites, taper

MEAN_NEIGHBOURS = 32  # the annual mean gains from more neighbours than other fields do
RELIEF_NEIGHBOURS = 12


def kriging_maps(
    sources: Sites, targets: Sites, climate: np.ndarray, anomalies: np.ndarray, *, temperature: bool
) -> Regridding:
    """Krige from sources that all have values to targets that are all new."""
    has_heights = np.isfinite(sources.height).any()
    if has_heights:
        lapse = learn_lapse_rate(sources, climate, temperature=temperature, regional=False)
        rate, rate_variance, per_doubt = lapse.rate[:, :1], lapse.variance[0], lapse.mean_square[0]
    else:
        rate, rate_variance, per_doubt = np.zeros((len(climate), 1)), 0.0, 0.0
    known = sources[np.isfinite(sources.height)]
    sources, source_doubt = _with_heights(sources, known)
    targets, target_doubt = _with_heights(targets, known)

    levelled = climate - rate * sources.height
    noise = per_doubt * source_doubt
    annual = levelled.mean(axis=0, keepdims=True)
    climate_map, variance = krige(
        sources, targets, annual, independent=1, noise=noise, neighbours=MEAN_NEIGHBOURS
    )
    rise = targets.height - climate_map @ sources.height
    offset = rate * rise
    variance += rate_variance * rise**2 + per_doubt * target_doubt
    if len(climate) > 1:
        # The annual cycle is smoother than the annual mean, which holds each site's quirks.
        cycle = levelled - annual
        cycle_noise = rate.var() * source_doubt
        cycle_map, cycle_variance = krige(sources, targets, cycle, independent=2, noise=cycle_noise)
        offset += (cycle_map @ cycle.T - climate_map @ cycle.T).T
        variance += cycle_variance

    anomaly_map, anomaly_variance = krige(
        sources, targets, anomalies, independent=min(len(anomalies), 20)
    )
    everywhere = np.ones(len(targets), dtype=bool)
    return Regridding(everywhere, climate_map, anomaly_map, offset, variance, anomaly_variance)


def _with_heights(sites: Sites, known: Sites) -> tuple[Sites, np.ndarray]:
    """Estimate the heights that are lacking from the known ones, and give their variance."""
    height, doubt = sites.height.copy(), np.zeros(len(sites))
    lacking = np.isnan(height)
    if len(known) == 0:
        height[:] = 0
    elif lacking.any():
        flat_known = Sites(known.position, np.zeros(len(known)))
        flat_sites = Sites(sites.position[lacking], np.zeros(lacking.sum()))
        terrain, variance = krige(flat_known, flat_sites, known.height[None], independent=1)
        height[lacking] = terrain @ known.height
        # Stations favour valleys and coasts, which makes the terrain look smoother than it is.
        distance, around = known.nearest(flat_sites, RELIEF_NEIGHBOURS)
        squares = (known.height[around] - height[lacking, None]) ** 2
        relief = np.average(squares, axis=1, weights=taper(distance))
        doubt[lacking] = np.maximum(variance, relief)
    return Sites(sites.position, height), doubt
