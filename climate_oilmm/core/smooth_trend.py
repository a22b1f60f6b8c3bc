"""How a series departs from its least-squares line: an integrated random walk under red noise.

The walk's size and the noise's persistence are averaged over by their restricted likelihood, so a
short or straight series gets next to no nonlinear part.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.special import softmax

from climate_oilmm.core.arrays import Array

# The walk's variance in a year over the noise's, all equally likely beforehand. The first is a
# line. The others follow waves of 110 down to 35 years, and leave faster ones to the weather.
ROUGHNESS = (1e-8, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3)
# The noise's correlation from one year to the next.
PERSISTENCE = (0.0, 0.3, 0.6)
# The curve is also given so many years beyond either end. The last makes it a line for ever.
BEYOND = (2, 5, 10, 20, 50, 100, 10_000)


class NonlinearPart(NamedTuple):
    """Its posterior `mean` and `std` at the `years`; and the line's `slope`, with its error."""

    years: Array
    mean: Array
    std: Array
    slope: float
    slope_std: float


class _Basis(NamedTuple):
    """Contrasts that are independent, (contrast, year), and their variance under a unit walk.

    `covariance` is theirs with the nonlinear part at each knot, and `variance` that part's own.
    """

    contrasts: Array
    sizes: Array
    covariance: Array
    variance: Array
    log_determinant: float
    slope_variance: float


def nonlinear_part(years: Array, values: Array) -> NonlinearPart:
    """From means at sorted, whole `years`."""
    n = len(years)
    roughness = np.array(ROUGHNESS)[:, None]
    found = []
    for persistence in PERSISTENCE:
        basis = _basis(tuple(years - years[0]), persistence)
        contrasts = basis.contrasts @ values
        total = 1 + roughness * basis.sizes
        noise = np.sum(contrasts**2 / total, axis=1) / (n - 2) + 1e-300
        deviance = np.log(total).sum(axis=1) + basis.log_determinant + (n - 2) * np.log(noise)
        means = roughness * (contrasts / total) @ basis.covariance.T
        left = roughness * (basis.variance - roughness / total @ basis.covariance.T**2)
        squares = means**2 + noise[:, None] * left.clip(0)
        found.append((deviance, means, squares, noise * basis.slope_variance))
    deviance, *moments = map(np.concatenate, zip(*found, strict=True))
    odds = softmax(-deviance / 2)
    mean, square, slope_variance = (odds @ each for each in moments)
    slope = np.polyfit(years, values, 1)[0]
    std = np.sqrt((square - mean**2).clip(0))
    return NonlinearPart(_knots(years), mean, std, float(slope), float(np.sqrt(slope_variance)))


def _knots(years: Array) -> Array:
    beyond = np.array(BEYOND)
    return np.concatenate([years[0] - beyond[::-1], years, years[-1] + beyond])


@lru_cache(maxsize=2 * len(PERSISTENCE))
def _basis(whole_years: tuple[float, ...], persistence: float) -> _Basis:
    """Updates within a year share it."""
    years = np.array(whole_years)
    knots = _knots(years)
    line = np.vander(years, 2)
    to_line = np.linalg.pinv(line)
    # Each knot's value less that of the least-squares line there, as weights on all knots.
    picked = np.eye(len(knots))[len(BEYOND) : -len(BEYOND)]
    detrend = np.eye(len(knots)) - np.vander(knots, 2) @ to_line @ picked
    # The walk's generalised covariance, which holds for whatever ignores lines.
    walk = np.abs(np.subtract.outer(knots, knots)) ** 3 / 12
    noise = persistence ** np.abs(np.subtract.outer(years, years))
    free = null_space(line.T).T
    of_noise = free @ noise @ free.T
    sizes, axes = eigh(free @ picked @ walk @ picked.T @ free.T, of_noise)
    contrasts = axes.T @ free
    return _Basis(
        contrasts,
        sizes,
        covariance=detrend @ walk @ picked.T @ contrasts.T,
        variance=np.sum(detrend @ walk * detrend, axis=1),
        log_determinant=float(np.linalg.slogdet(of_noise)[1]),
        slope_variance=float(to_line[0] @ noise @ to_line[0]),
    )
