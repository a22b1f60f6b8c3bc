"""Regridding by kriging: the climatology and the anomalies, each with its own covariance."""

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.kriging import krige
from climate_oilmm.regridding.lapse import learn_lapse_rate
from climate_oilmm.regridding.result import Regridding, own_error, shared_error
from climate_oilmm.regridding.sites import Sites, taper
from climate_oilmm.regridding.terrain import Ground

MEAN_NEIGHBOURS = 32  # the annual mean gains from more neighbours than other fields do
RELIEF_NEIGHBOURS = 12
FARTHEST_OFF = 3  # reliefs; a mistyped height or position must not move the land around it
FEW_HEIGHTS = 3  # so few say nothing of the lapse rate, nor of how stations lie in the terrain


def kriging_maps(
    sources: Sites,
    targets: Sites,
    climate: np.ndarray,
    anomalies: np.ndarray,
    *,
    temperature: bool,
    grounds: tuple[Ground, Ground] | None,
) -> Regridding:
    """Krige from sources that all have values to targets that are all new."""
    measured = sources
    has_heights = grounds is not None or np.isfinite(sources.height).any()
    source_ground, target_ground = grounds or (None, None)
    sources, source_doubt = _with_heights(sources, source_ground, measured, source_ground)
    targets, target_doubt = _with_heights(targets, target_ground, measured, source_ground)
    if has_heights:
        on_terrain = grounds is not None and np.isfinite(measured.height).sum() <= FEW_HEIGHTS
        teachers = sources if on_terrain else measured
        lapse = learn_lapse_rate(teachers, climate, temperature=temperature, regional=False)
        rate = lapse.rate[:, :1]
        rate_variance = lapse.variance[0]
        per_doubt = lapse.mean_square[0]
    else:
        rate = np.zeros((len(climate), 1))
        rate_variance = 0.0
        per_doubt = 0.0

    levelled = climate - rate * sources.height
    noise = per_doubt * source_doubt
    annual = levelled.mean(axis=0, keepdims=True)
    climate_map, shared, own = krige(
        sources, targets, annual, independent=1, noise=noise, neighbours=MEAN_NEIGHBOURS
    )
    rise = targets.height - climate_map @ sources.height
    offset = rate * rise
    if target_ground is None or target_ground.cover.any():
        shared += per_doubt * target_doubt  # A landscape is misjudged over whole ranges.
    else:
        own += per_doubt * target_doubt
    if len(climate) > 1:
        # The annual cycle is smoother than the annual mean, which holds each site's quirks.
        cycle = levelled - annual
        cycle_noise = rate.var() * source_doubt
        cycle_map, *variances = krige(sources, targets, cycle, independent=2, noise=cycle_noise)
        offset += (cycle_map @ cycle.T - climate_map @ cycle.T).T
        shared = shared + variances[0]
        own = own + variances[1]
    # A wrong lapse rate is wrong for every target at once.
    of_rate = sparse.csr_array(np.sqrt(rate_variance) * rise[:, None])
    climate_error = sparse.hstack([shared_error(climate_map, shared), own_error(own), of_rate])

    anomaly_map, shared, own = krige(
        sources, targets, anomalies, independent=min(len(anomalies), 20)
    )
    anomaly_error = sparse.hstack([shared_error(anomaly_map, shared), own_error(own)])
    everywhere = np.ones(len(targets), dtype=bool)
    return Regridding(everywhere, climate_map, anomaly_map, offset, climate_error, anomaly_error)


def _with_heights(
    sites: Sites, ground: Ground | None, stations: Sites, their_ground: Ground | None
) -> tuple[Sites, np.ndarray]:
    """Estimate the heights that are lacking, and give their variance.

    A cell lies at the terrain's height. A site lies as far off it, in units of the relief, as the
    stations around it do: in the valleys, mostly. With no terrain, the ground is at zero.
    """
    lacking = np.isnan(sites.height)
    known = np.isfinite(stations.height)
    height = sites.height.copy()
    doubt = np.zeros(len(sites))
    if ground is None or their_ground is None:
        if not known.any():
            height[:] = 0
        elif lacking.any():
            kriged = _krige_flat(stations[known], stations.height[known], sites[lacking])
            height[lacking], doubt[lacking] = kriged
        return Sites(sites.position, height), doubt

    ground = ground[lacking]
    off = ((stations.height - their_ground.height) / their_ground.relief)[known]
    off = off.clip(-FARTHEST_OFF, FARTHEST_OFF)
    shift = np.zeros(1)
    variance = np.ones(1)
    if len(off) > FEW_HEIGHTS and ground.cover.any():
        variance = off.var()
    elif len(off) > FEW_HEIGHTS and lacking.any():
        shift, variance = _krige_flat(stations[known], off, sites[lacking])
    # No valley lies below the sea, unless the terrain does.
    height[lacking] = np.maximum(ground.height + shift * ground.relief, ground.height.clip(max=0))
    doubt[lacking] = variance * ground.doubt
    return Sites(sites.position, height), doubt


def _krige_flat(known: Sites, values: np.ndarray, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """Krige values by position alone, and give their variance."""
    known, sites = (Sites(some.position, np.zeros(len(some))) for some in (known, sites))
    weights, shared, own = krige(known, sites, values[None], independent=1)
    mean = weights @ values
    # Stations favour valleys and coasts, which makes the land look smoother than it is.
    distance, around = known.nearest(sites, RELIEF_NEIGHBOURS)
    scatter = np.average((values[around] - mean[:, None]) ** 2, axis=1, weights=taper(distance))
    return mean, np.maximum(shared + own, scatter)
