"""How much of a series' weather a regression takes up, by restricted likelihood.

What a regression leaves of a short record has lost its slowest waves, so it looks smaller and less
persistent than it is. The restricted likelihood is that of those residuals, and knows of the loss.
"""

from __future__ import annotations

import numpy as np
from scipy.fft import dct
from scipy.special import softmax

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.regression import masked_grams
from climate_oilmm.core.residual.persistence import Persistence

# The prior is even over these shares of red noise and its time scales, in steps.
SHARES = np.array([0.05, 0.2, 0.4, 0.6, 0.8, 0.92, 0.98])
TIME_SCALES = np.geomspace(0.5, 24, 8)
# Weather is forgotten within so many years, however long the steps are.
LONGEST_YEARS = 2


def coefficient_variance(terms: Array, series: Array, year: float = np.inf) -> Array:
    """(term, series): the variance that chance gives the coefficients of orthonormal `terms`.

    It is the posterior mean over each series' variance and persistence. Both arrays are by step,
    and a `year` has so many steps.
    """
    n, q = terms.shape
    time_scales = TIME_SCALES * min(LONGEST_YEARS * year / TIME_SCALES[-1], 1)
    share, time_scale = (grid.ravel() for grid in np.meshgrid(SHARES, time_scales))
    candidates = Persistence(share, time_scale, 0 * share, time_scale)
    # Cosine waves are all but independent under red noise, each with the variance of its spectrum.
    power = candidates.spectrum(np.arange(n)[:, None] / (2 * n)).T
    terms = dct(terms, norm="ortho", axis=0)
    waves = dct(series, norm="ortho", axis=0)
    precision = 1 / power
    roots = np.linalg.cholesky(masked_grams(terms, precision.T))
    moments = np.stack([precision @ (term[:, None] * waves) for term in terms.T], axis=1)
    taken = np.linalg.inv(roots) @ moments
    squares = (precision @ waves**2 - np.sum(taken**2, axis=1)).clip(1e-300)
    log_determinant = np.log(power).sum(axis=1) + 2 * np.log(diagonals(roots)).sum(axis=1)
    log_odds = -(log_determinant[:, None] + (n - q) * np.log(squares)) / 2
    odds = softmax(log_odds, axis=0)
    # The series of one field are alike, so what all of them say is the prior of each.
    odds *= odds.mean(axis=1, keepdims=True)
    odds /= odds.sum(axis=0)
    # The variance of Student's t, which is what an unknown variance leaves.
    variance = squares / max(n - q - 2, 1)
    return (power @ terms**2).T @ (odds * variance)
