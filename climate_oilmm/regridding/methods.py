"""The maps and errors of a regridding: by weights from a grid, or by kriging from any places."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.kriging import WEATHER_ASPECT, krige
from climate_oilmm.regridding.sharing import own_error, shared_error, source_shocks
from climate_oilmm.regridding.sites import Sites, taper
from climate_oilmm.regridding.terrain import Ground, Terrain, learn_lapse_rate
from climate_oilmm.regridding.weights import Bilinear, Conservative, Roughness

# The annual mean gains from more neighbours than other fields do.
MEAN_NEIGHBOURS = 32
# The stations whose scatter in height bounds the variance of a kriged height from below.
RELIEF_NEIGHBOURS = 12
# So few heights say nothing of the lapse rate, nor of how stations lie in the terrain.
FEW_HEIGHTS = 3


@dataclass(frozen=True)
class Regridding:
    """Linear maps from p source places to q targets, for one variable.

    Attributes
    ----------
    valid : (q,) bool
        The targets that get a value. The others have empty rows, and no offset or error.
    climate_map, anomaly_map : (q, p) sparse
        Rows sum to one and never touch an invalid source place. They may be the same object.
    offset : (s, q) or None
        Added to the mapped climatology at each of its s phases of the year.
    climate_error, anomaly_error : (q, any) sparse
        What independent shocks of unit variance add to each target. Targets that share shocks
        err together. The climatology's shocks are steady in time.
    """

    valid: np.ndarray
    climate_map: sparse.csr_array
    anomaly_map: sparse.csr_array
    offset: np.ndarray | None
    climate_error: sparse.csr_array
    anomaly_error: sparse.csr_array

    @classmethod
    def copying(cls, valid: np.ndarray, copies: sparse.csr_array) -> "Regridding":
        """Give the regridding to targets that are source places, which adds no error."""
        no_error = sparse.csr_array((len(valid), 0))
        return cls(valid, copies, copies, None, no_error, no_error)

    @classmethod
    def joined(cls, parts: list["Regridding"]) -> "Regridding":
        """Give the regridding of several variables side by side, whose errors are independent."""
        if len(parts) == 1:
            return parts[0]
        offset = None
        if phases := [len(part.offset) for part in parts if part.offset is not None]:
            zeros = (np.zeros((phases[0], len(part.valid)), np.float32) for part in parts)
            pairs = zip(parts, zeros, strict=True)
            offset = np.hstack([zero if p.offset is None else p.offset for p, zero in pairs])
        return cls(
            np.concatenate([part.valid for part in parts]),
            sparse.block_diag([part.climate_map for part in parts], format="csr"),
            sparse.block_diag([part.anomaly_map for part in parts], format="csr"),
            offset,
            sparse.block_diag([part.climate_error for part in parts], format="csr"),
            sparse.block_diag([part.anomaly_error for part in parts], format="csr"),
        )

    @property
    def climate_variance(self) -> np.ndarray:
        return self.climate_error.power(2).sum(axis=1)

    @property
    def anomaly_variance(self) -> np.ndarray:
        return self.anomaly_error.power(2).sum(axis=1)


@dataclass(frozen=True)
class SourceFields:
    """What a regridding learns from, at p sites. The fields are NaN where not `valid`."""

    sites: Sites
    valid: np.ndarray  # (p,)
    climate: np.ndarray  # (phases of the year, p)
    anomalies: np.ndarray  # (samples, p)
    is_temperature: bool


def grid_maps(
    weights: Bilinear | Conservative,
    shape: tuple[int, int],
    source: SourceFields,
    targets: Sites,
    terrain: Terrain | None,
) -> Regridding:
    """Add to the weights from a grid of this shape their errors, and a correction for height."""
    sources = source.sites
    valid = source.valid
    climate = source.climate
    mapping = weights.map
    covered = np.diff(mapping.indptr) > 0
    target_height = targets.height

    def error(roughness: Roughness, further: np.ndarray | float = 0.0) -> sparse.csr_array:
        variance = weights.error_variance(roughness) + further
        if isinstance(weights, Conservative):
            return source_shocks(mapping, variance)
        return shared_error(mapping, variance, sources, targets, roughness.covariance)

    anomaly_error = error(Roughness.measure(source.anomalies, shape))
    height_variance = np.zeros(len(covered))
    if terrain is not None:
        known = np.isfinite(sources.height)
        sources = Sites(sources.position, np.where(known, sources.height, terrain.source.height))
        lacking = np.isnan(target_height) & covered
        target_height = np.where(lacking, terrain.target.height, target_height)
        height_variance[lacking] = terrain.target.variance[lacking]
    height = np.where(valid, sources.height, np.nan)
    if np.isnan(height).all():
        climate_error = error(Roughness.measure(climate, shape))
        return Regridding(covered, mapping, mapping, None, climate_error, anomaly_error)

    lapse = learn_lapse_rate(
        sources[valid], climate[:, valid], temperature=source.is_temperature, regional=True
    )
    rate = np.zeros(climate.shape)
    rate_variance, squared_rate = np.zeros((2, len(valid)))
    rate[:, valid] = lapse.rate
    rate_variance[valid] = lapse.variance
    squared_rate[valid] = lapse.mean_square

    rise = target_height - mapping @ height
    lacking = np.isnan(rise)
    rise[lacking] = 0
    variance = (mapping @ rate_variance) * rise**2
    if lacking.any():
        relief = Roughness.measure(height[None], shape)
        height_variance += lacking * weights.error_variance(relief)
    variance += height_variance * (mapping @ squared_rate)
    offset = None
    if rise.any():
        offset = np.empty((len(climate), len(rise)), dtype=np.float32)
        for phase, seasonal_rate in enumerate(rate):
            offset[phase] = (mapping @ seasonal_rate) * rise
    climate_error = error(Roughness.measure(climate, shape, rate=rate, height=height), variance)
    return Regridding(covered, mapping, mapping, offset, climate_error, anomaly_error)


def kriging_maps(
    source: SourceFields, targets: Sites, grounds: tuple[Ground, Ground] | None
) -> Regridding:
    """Krige from the valid sources alone, to targets that are all new.

    The annual mean, the annual cycle and the anomalies each have their own covariance. `grounds`
    is the terrain under the valid sources and under the targets.
    """
    sources = source.sites[source.valid]
    climate = source.climate[:, source.valid]
    anomalies = source.anomalies[:, source.valid]
    measured = sources
    source_ground, target_ground = grounds or (None, None)
    sources, source_height_variance = _complete_heights(
        sources, source_ground, measured, source_ground
    )
    targets, target_height_variance = _complete_heights(
        targets, target_ground, measured, source_ground
    )
    if grounds is not None or np.isfinite(measured.height).any():
        on_terrain = grounds is not None and np.isfinite(measured.height).sum() <= FEW_HEIGHTS
        with_heights = sources if on_terrain else measured
        lapse = learn_lapse_rate(
            with_heights, climate, temperature=source.is_temperature, regional=False
        )
        rate = lapse.rate[:, :1]
        rate_variance = lapse.variance[0]
        squared_rate = lapse.mean_square[0]
    else:
        rate = np.zeros((len(climate), 1))
        rate_variance = 0.0
        squared_rate = 0.0

    at_sea_level = climate - rate * sources.height
    noise = squared_rate * source_height_variance
    annual = at_sea_level.mean(axis=0, keepdims=True)
    climate_map, shared, own, covariance = krige(
        sources, targets, annual, independent=1, noise=noise, neighbours=MEAN_NEIGHBOURS
    )
    rise = targets.height - climate_map @ sources.height
    offset = rate * rise
    if target_ground is None or target_ground.cover.any():
        # The errors of a landscape extend over whole ranges.
        shared += squared_rate * target_height_variance
    else:
        own += squared_rate * target_height_variance
    if len(climate) > 1:
        # The annual cycle is smoother than the annual mean, which holds each site's own offset.
        cycle = at_sea_level - annual
        cycle_noise = rate.var() * source_height_variance
        cycle_map, *variances, _ = krige(sources, targets, cycle, independent=2, noise=cycle_noise)
        offset += (cycle_map @ cycle.T - climate_map @ cycle.T).T
        shared = shared + variances[0]
        own = own + variances[1]
    # A wrong lapse rate is wrong for every target at once.
    of_rate = sparse.csr_array(np.sqrt(rate_variance) * rise[:, None])
    of_field = shared_error(climate_map, shared, sources, targets, covariance)
    climate_error = sparse.hstack([of_field, own_error(own), of_rate])

    # Unbounded, a sparse network passes its stations' own noise off as thin layers of air, and each
    # cell then copies whichever far station is at its height.
    anomaly_map, shared, own, covariance = krige(
        sources, targets, anomalies, independent=min(len(anomalies), 20), aspect=WEATHER_ASPECT
    )
    of_field = shared_error(anomaly_map, shared, sources, targets, covariance)
    anomaly_error = sparse.hstack([of_field, own_error(own)])
    everywhere = np.ones(len(targets), dtype=bool)
    return Regridding(everywhere, climate_map, anomaly_map, offset, climate_error, anomaly_error)


def _complete_heights(
    sites: Sites, ground: Ground | None, stations: Sites, their_ground: Ground | None
) -> tuple[Sites, np.ndarray]:
    """Estimate the heights that are lacking, and give their variance.

    A cell lies at the terrain's height. A site lies as far off it, in units of the relief, as the
    stations around it do: in the valleys, mostly. With no terrain, the ground is at zero.
    """
    lacking = np.isnan(sites.height)
    known = np.isfinite(stations.height)
    height = sites.height.copy()
    height_variance = np.zeros(len(sites))
    if ground is None or their_ground is None:
        if not known.any():
            height[:] = 0
        elif lacking.any():
            kriged = _krige_flat(stations[known], stations.height[known], sites[lacking])
            height[lacking], height_variance[lacking] = kriged
        return Sites(sites.position, height), height_variance

    ground = ground[lacking]
    off = ((stations.height - their_ground.height) / their_ground.relief)[known]
    # Clipped at three sigma, so that a mistyped height or position does not move the land around.
    off = off.clip(-3, 3)
    shift = np.zeros(1)
    variance = np.ones(1)
    if len(off) > FEW_HEIGHTS and ground.cover.any():
        variance = off.var()
    elif len(off) > FEW_HEIGHTS and lacking.any():
        shift, variance = _krige_flat(stations[known], off, sites[lacking])
    # No valley lies below the sea, unless the terrain does.
    height[lacking] = np.maximum(ground.height + shift * ground.relief, ground.height.clip(max=0))
    height_variance[lacking] = variance * ground.variance
    return Sites(sites.position, height), height_variance


def _krige_flat(known: Sites, values: np.ndarray, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """Krige values by position alone, and give their variance."""
    known, sites = (Sites(some.position, np.zeros(len(some))) for some in (known, sites))
    weights, shared, own, _ = krige(known, sites, values[None], independent=1)
    mean = weights @ values
    # Stations favour valleys and coasts, which makes the land look smoother than it is.
    distance, around = known.nearest(sites, RELIEF_NEIGHBOURS)
    scatter = np.average((values[around] - mean[:, None]) ** 2, axis=1, weights=taper(distance))
    return mean, np.maximum(shared + own, scatter)
