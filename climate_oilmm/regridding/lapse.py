"""How the climatology changes with height, by place and season."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.sites import Sites, rows_to_map

STANDARD_RATE = -6.5  # K per km, of the standard atmosphere
STANDARD_SPREAD = 3.0  # K per km
CONTRAST_NEIGHBOURS = 8
REGION_NEIGHBOURS = 48


@dataclass(frozen=True)
class LapseRate:
    """A change per km (s, p), and the variance (p,) of the rate that holds at a new place."""

    rate: np.ndarray
    variance: np.ndarray

    @property
    def mean_square(self) -> np.ndarray:
        """The variance (p,) that one square km of doubt about a height brings."""
        return np.mean(self.rate**2, axis=0) + self.variance


def learn_lapse_rate(
    sites: Sites, climate: np.ndarray, *, temperature: bool, regional: bool
) -> LapseRate:
    """Regress the climate (s, p) on height, both as departures from the neighbours' plane.

    Departures leave out the horizontal gradient, which would pass for a lapse rate wherever
    the land slopes. Where heights hardly differ the prior decides: the standard atmosphere for
    a temperature, and no change for anything else. With ``regional``, each place gets the rate
    of its surroundings, shrunk toward the common one.
    """
    prior = STANDARD_RATE if temperature else 0.0
    prior_variance = STANDARD_SPREAD**2 if temperature else float(climate.var(axis=1).mean())
    rate = np.full(climate.shape, prior)
    variance = np.full(len(sites), prior_variance)
    known = np.isfinite(sites.height)
    if known.sum() < 3 or prior_variance == 0:
        return LapseRate(rate, variance)

    measured = sites[known]
    departure = _departure_from_neighbours(measured)
    rise = departure @ measured.height
    change = departure @ climate[:, known].T
    leverage = rise @ rise
    if leverage < 1e-12:
        return LapseRate(rate, variance)
    misfit = change - np.outer(rise, rise @ change / leverage)
    # Neighbouring departures share their sites: about every second one is news.
    noise = 2 * np.mean(misfit**2) * len(rise) / (len(rise) - 2) + 1e-12 * prior_variance
    precision = leverage / noise + 1 / prior_variance
    common = (rise @ change / noise + prior / prior_variance) / precision
    rate[:] = common[:, None]
    variance[:] = 1 / precision
    if regional:
        _, index = measured.nearest(sites, REGION_NEIGHBOURS)
        region = rows_to_map(index, np.ones(index.shape), len(measured))
        misfit = change - np.outer(rise, common)
        local_noise = region @ np.mean(misfit**2, axis=1) * 2 / index.shape[1] + 1e-3 * noise
        spread = np.mean(common**2) / 9 + 1 / precision  # rates differ by about a third
        local_precision = region @ rise**2 / local_noise + 1 / spread
        rate += (region @ (rise[:, None] * misfit)).T / (local_noise * local_precision)
        variance += 1 / local_precision
    return LapseRate(rate, variance)


def _departure_from_neighbours(sites: Sites) -> sparse.csr_array:
    """Give the map from values to their departures from a plane through the nearest others."""
    index = sites.neighbours(CONTRAST_NEIGHBOURS)
    offsets = sites.position[index] - sites.position[:, None]
    centre = offsets.mean(axis=1, keepdims=True)
    offsets -= centre
    moments = offsets.transpose(0, 2, 1) @ offsets
    # The ridge drops directions in which the neighbours hardly spread, the vertical among them.
    ridge = 0.01 * np.einsum("pii->p", moments) + 1e-9
    tilt = np.linalg.solve(moments + ridge[:, None, None] * np.eye(3), centre.transpose(0, 2, 1))
    weights = 1 / index.shape[1] - (offsets @ tilt)[..., 0]
    departure = sparse.eye_array(len(sites)) - rows_to_map(index, weights, len(sites))
    return sparse.diags_array(1 / np.sqrt(1 + np.sum(weights**2, axis=1))) @ departure
