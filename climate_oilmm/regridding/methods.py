"""The maps and errors of a regridding: by weights from a grid, or by kriging from any places."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.kriging import WEATHER_ASPECT, krige
from climate_oilmm.regridding.sharing import shared_error
from climate_oilmm.regridding.sites import Sites, placing, taper
from climate_oilmm.regridding.terrain import Ground, LapseRate, Terrain, learn_lapse_rate
from climate_oilmm.regridding.weights import Roughness, Weights

# The annual mean gains from more neighbours than other fields do.
MEAN_NEIGHBOURS = 32
# The stations whose scatter in height bounds the variance of a kriged height from below.
RELIEF_NEIGHBOURS = 12
# So few heights say nothing of the lapse rate, nor of how stations lie in the terrain.
FEW_HEIGHTS = 3


@dataclass(frozen=True)
class Regridding:
    """Linear maps from p source places to q targets, for one variable.

    The targets that are not `valid` have empty rows, and no offset or error. The others' rows of
    the maps (q, p) sum to one, and touch no invalid source. `offset` (s, q) is added to the mapped
    climatology at s phases of the year. The errors (q, any) are what independent shocks of unit
    variance add to each target. The climatology's shocks are systematic errors.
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


@dataclass(frozen=True)
class SourceFields:
    """What a regridding learns from, at p sites. The fields are NaN where not `valid`."""

    sites: Sites
    valid: np.ndarray  # (p,)
    climate: np.ndarray  # (phases of the year, p)
    anomalies: np.ndarray  # (samples, p)
    is_temperature: bool


def grid_maps(
    weights: Weights,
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
    anomaly_error = weights.error(Roughness.measure(source.anomalies, shape), sources, targets)
    height_variance = np.zeros(len(covered))
    height = sources.height
    if terrain is not None:
        height = np.where(np.isfinite(height), height, terrain.source.height)
        lacking = np.isnan(target_height) & covered
        target_height = np.where(lacking, terrain.target.height, target_height)
        height_variance[lacking] = terrain.target.variance[lacking]
    height = np.where(valid, height, np.nan)
    if np.isnan(height).all():
        climate_error = weights.error(Roughness.measure(climate, shape), sources, targets)
        return Regridding(covered, mapping, mapping, None, climate_error, anomaly_error)

    known = Sites(sources.position, height)[valid]
    lapse = learn_lapse_rate(known, climate[:, valid], source.is_temperature, regional=True)
    of_valid = mapping @ placing(valid)
    rise = target_height - mapping @ height
    lacking = np.isnan(rise)
    rise[lacking] = 0
    if lacking.any():
        height_variance += lacking * weights.variance(Roughness.measure(height[None], shape))
    variance = rise**2 * (of_valid @ lapse.variance)
    variance += height_variance * (of_valid @ lapse.mean_square)
    offset = None
    if rise.any():
        offset = np.stack([np.float32(rise * (of_valid @ rate)) for rate in lapse.rate])
    roughness = Roughness.measure(climate, shape, lapse.rate @ placing(valid).T, height)
    climate_error = weights.error(roughness, sources, targets, variance)
    return Regridding(covered, mapping, mapping, offset, climate_error, anomaly_error)


def kriging_maps(
    source: SourceFields,
    places: Sites,
    covered: np.ndarray,
    copies: sparse.csr_array,
    terrain: Terrain | None,
) -> Regridding:
    """Krige from the valid sources to the covered places that the map `copies` leaves empty.

    The annual mean, the annual cycle and the anomalies each have their own covariance.
    """
    new = covered & (np.diff(copies.indptr) == 0)
    if not new.any():
        return Regridding.copying(covered, copies)
    measured = source.sites[source.valid]
    climate = source.climate[:, source.valid]
    anomalies = source.anomalies[:, source.valid]
    under = None if terrain is None else terrain.source[source.valid]
    ground = None if terrain is None else terrain.target[new]
    sources, source_height_variance = _complete_heights(measured, under, measured, under)
    targets, target_height_variance = _complete_heights(places[new], ground, measured, under)
    n_heights = np.isfinite(measured.height).sum()
    lapse = LapseRate(np.zeros(climate.shape), np.zeros(len(sources)))
    if terrain is not None or n_heights:
        known = sources if terrain is not None and n_heights <= FEW_HEIGHTS else measured
        lapse = learn_lapse_rate(known, climate, source.is_temperature, regional=False)
    rate = lapse.rate[:, :1]
    squared_rate = lapse.mean_square[0]

    at_sea_level = climate - rate * sources.height
    noise = squared_rate * source_height_variance
    annual = at_sea_level.mean(axis=0, keepdims=True)
    climate_map, shared, own, covariance = krige(
        sources, targets, annual, independent=1, noise=noise, neighbours=MEAN_NEIGHBOURS
    )
    rise = targets.height - climate_map @ sources.height
    offset = rate * rise
    if ground is None or ground.cover.any():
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
    of_rate = sparse.csr_array(np.sqrt(lapse.variance[0]) * rise[:, None])
    of_field = shared_error(climate_map, shared, sources, targets, covariance)
    climate_error = sparse.hstack([of_field, sparse.diags_array(np.sqrt(own)), of_rate], "csr")

    # Unbounded, a sparse network passes its stations' own noise off as thin layers of air, and each
    # cell then copies whichever far station is at its height.
    anomaly_map, shared, own, covariance = krige(
        sources, targets, anomalies, independent=min(len(anomalies), 20), aspect=WEATHER_ASPECT
    )
    of_field = shared_error(anomaly_map, shared, sources, targets, covariance)
    anomaly_error = sparse.hstack([of_field, sparse.diags_array(np.sqrt(own))], "csr")
    place = placing(new)
    pick = placing(source.valid).T
    return Regridding(
        valid=covered,
        climate_map=copies + place @ climate_map @ pick,
        anomaly_map=copies + place @ anomaly_map @ pick,
        offset=offset @ place.T,
        climate_error=place @ climate_error,
        anomaly_error=place @ anomaly_error,
    )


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
    weights, shared, own, _ = krige(known.flat, sites.flat, values[None], independent=1)
    mean = weights @ values
    # Stations favour valleys and coasts, which makes the land look smoother than it is.
    distance, around = known.nearest(sites, RELIEF_NEIGHBOURS)
    scatter = np.average((values[around] - mean[:, None]) ** 2, axis=1, weights=taper(distance))
    return mean, np.maximum(shared + own, scatter)
