"""The factor model that `em.py` fits, and the regressions of one tile of its outputs.

At step t, output j is

    y_tj = r_t' b_j + e_tj,    r_t = (x_t, f_t),    f_t ~ N(0, I),    e_tj ~ N(0, noise_j),

where x_t holds the climatology's q terms and f_t the K factors. Its q + K coefficients have the
prior N(centre_j, variance_j diag(prior_variance)). The posterior is approximated by a Gaussian for
each f_t and one for each b_j: variational PCA with gaps (Ilin and Raiko, 2010).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, pack, packed_outer, times_vector, unpack
from climate_oilmm.core.passes import Summed
from climate_oilmm.core.regression import masked_grams, masked_regression
from climate_oilmm.core.residual.persistence import Persistence, autocorrelations
from climate_oilmm.core.stacks import StackSums, invert


@dataclass(frozen=True)
class Problem:
    """What is given.

    Attributes
    ----------
    design, t, has_data
        The (n, q) terms with the constant first, the steps, and which steps have any value.
    weights, duplicate_weights, count
        By output: the weights under which patterns are orthonormal, 1 / k for each of k copies of
        one series (0 for an output that is left out), and the number of values.
    noise_shape
        If given, the noise is this times one level.
    persistent
        Whether e has persistence in time, which is then predicted and taken off the values.
    n_modes
        The prior never switches off this many leading factors.
    trend
        Whether the last term is a line.
    variational
        If not, the coefficients are point estimates under a fixed prior, as in probabilistic PCA.
    """

    design: Array
    t: Array
    has_data: Array
    weights: Array
    duplicate_weights: Array
    count: Array
    noise_shape: Array | None = None
    persistent: bool = False
    n_modes: int = 0
    trend: bool = False
    variational: bool = True

    @property
    def active(self) -> Array:
        return self.duplicate_weights > 0

    @property
    def harmonics(self) -> slice:
        """The terms between the constant and any trend."""
        return slice(1, max(1, self.design.shape[1] - self.trend))

    def at(self, columns: Array | slice) -> Problem:
        return replace(
            self,
            weights=self.weights[columns],
            duplicate_weights=self.duplicate_weights[columns],
            count=self.count[columns],
            noise_shape=None if self.noise_shape is None else self.noise_shape[columns],
        )


class Errors(NamedTuple):
    """By output: the variance of e that other steps predict, the variance that the loadings'
    errors add, and the packed posterior covariance of the climatology's coefficients."""

    persistent: Array
    loadings: Array
    climatology: Array


@dataclass(frozen=True)
class Estimate:
    """What EM updates.

    Attributes
    ----------
    coefficients, factors
        Posterior means: (q + K, p), the climatology and then the patterns, and (n, K).
    moments, transform
        E[r_t r_t'] is transform @ unpack(moments[t]) @ transform'. `moments` is a fit's largest
        array, so each pass overwrites it and a change of axes touches only `transform`.
    variance, noise, prior_variance
        Each output's anomaly variance and noise, and each coefficient's prior variance as a share.
    coverage
        How much of the cycle each output saw: see `_coverage`.
    step_weights
        How much each step counts toward the coefficients and the noise.
    """

    coefficients: Array
    factors: Array
    moments: Array
    transform: Array
    variance: Array
    noise: Array
    prior_variance: Array
    step_weights: Array
    coverage: Array | None = None
    persistence: Persistence | None = None
    errors: Errors = Errors(*np.empty((3, 0)))  # noqa: RUF009

    @property
    def patterns(self) -> Array:
        return self.coefficients[len(self.coefficients) - self.factors.shape[1] :]

    def factor_moments(self) -> tuple[Array, Array]:
        """E[f f'] averaged over the steps, (K, K), and each factor's variance by step, (n, K)."""
        transform = self.transform[len(self.transform) - self.factors.shape[1] :]
        size = transform.shape[1]
        products = transform @ unpack(self.moments.mean(axis=0), size) @ transform.T
        to_squares = packed_outer(transform) * pack(2 - np.eye(size))
        return products, (self.moments @ to_squares.T - self.factors**2).clip(0)


class Start(NamedTuple):
    """A rough climatology, its anomalies' sum of squares, and their Gram matrix times a basis."""

    coefficients: Array
    squares: Array
    coverage: Array
    image: Summed


def start_tile(problem: Problem, basis: Array, y: Array, columns: slice) -> Start:
    problem = problem.at(columns)
    design = problem.design
    y[:, ~problem.active] = np.nan
    observed = ~np.isnan(y)
    # A trend or a cycle through a short record is held back; the constant is not.
    ridge = np.where(np.arange(design.shape[1]) == 0, 1e-9, 0.5)
    coefficients = masked_regression(design, y, ridge).coefficients
    anomalies = np.where(observed, y - design @ coefficients, 0.0)
    weights = problem.weights * problem.duplicate_weights
    return Start(
        coefficients,
        squares=np.einsum("tj,tj->j", anomalies, anomalies),
        coverage=_coverage(masked_grams(design, observed), problem.harmonics),
        image=anomalies @ (weights[:, None] * (anomalies.T @ basis)),
    )


class Update(NamedTuple):
    """The coefficients' posterior, and what it says about the factors.

    `squares` is E[sum_t e_tj^2]. Step t's factors get the likelihood exp(h' f - f' J f / 2), with
    J in `precision` and h in `shift`. `whole` is a complete step's J, packed. `covariance` is
    sum_j Cov[b_j] / variance_j. `products` and `pairs` are any autocorrelations of e.
    """

    coefficients: Array
    squares: Array
    coverage: Array
    errors: Errors
    precision: StackSums
    shift: Summed
    whole: Summed
    covariance: Summed
    products: Array | None
    pairs: Array | None


def update_tile(
    problem: Problem,
    estimate: Estimate,
    regressors: Array,
    centres: Array,
    lagged_rows: Array | None,
    y: Array,
    columns: slice,
) -> Update:
    """Bayesian regressions on uncertain regressors, whose means are the (n, q + K) `regressors`.

    With G_j = sum_t E[r_t r_t'] over the steps at which output j was observed,

        Cov[b_j] = (G_j / noise_j + prior_j^-1)^-1,
        E[b_j] = centre_j + Cov[b_j] (sum_t E[r_t] y_tj - G_j centre_j) / noise_j.
    """
    n_outputs = len(problem.count)
    problem = problem.at(columns)
    n, q = problem.design.shape
    noise = estimate.noise[columns]
    variance = estimate.variance[columns]
    centre = centres[:, columns]
    y[:, ~problem.active] = np.nan
    observed = ~np.isnan(y)
    mask = observed.astype(float)
    count = observed.sum(axis=0).clip(1)
    # Scaled so that each output's weights add up to its effective number of steps (Kish, 1965).
    counted = mask * estimate.step_weights[:, None]
    counted *= counted.sum(axis=0) / (estimate.step_weights @ counted + 1e-300)
    to_count = count / (counted.sum(axis=0) + 1e-300)

    target = y
    if estimate.persistence is not None:
        persistence = estimate.persistence[columns]
        remainder = y - regressors @ estimate.coefficients[:, columns]
        target = y - persistence.from_other_steps(remainder, problem.t)[0]
        slow_power = np.minimum(persistence.spectrum(0.0), count)
        slow_power *= np.nansum(remainder**2, axis=0) / count
    # Measured from the prior's centre, so that sums of squares in kelvin do not cancel.
    at_centre = regressors @ centre
    target = np.where(observed, target - at_centre, 0.0)

    prior = np.outer(variance, estimate.prior_variance)
    withheld = np.zeros(len(prior))
    if problem.trend:
        # A short record's slope is mostly slow weather, so its prior is narrowed to its neighbours.
        withheld = prior[:, q - 1] * (1 - (problem.count.clip(1) / n) ** 2)
        prior[:, q - 1] -= withheld

    transform = estimate.transform
    grams = transform @ unpack(counted.T @ estimate.moments, len(transform)) @ transform.T
    precision = grams / noise[:, None, None]
    diagonals(precision)[:] += 1 / prior
    covariance = invert(precision)[0]
    products = (counted * (target + at_centre)).T @ regressors - times_vector(grams, centre.T)
    departure = times_vector(covariance, products / noise[:, None])
    coefficients = centre.T + departure
    if not problem.variational:
        covariance[:] = 0.0

    fitted = regressors @ coefficients.T
    residuals = target - mask * (regressors @ departure.T)
    at_means = np.einsum("tj,tj,tj->j", counted, residuals, residuals)
    from_factors = np.sum(coefficients * times_vector(grams, coefficients), axis=1)
    from_factors -= np.sum(counted * fitted**2, axis=0)
    from_coefficients = np.einsum("jab,jab->j", covariance, grams)

    # The variance withheld from the trend's prior is still error, where the data did not settle it.
    by_centre = covariance[:, :q, q - 1] / prior[:, q - 1, None]
    unsettled = withheld[:, None, None] * by_centre[:, :, None] * by_centre[:, None, :]
    error = covariance[:, :q, :q] + unsettled
    if estimate.persistence is not None:
        excess = (slow_power - noise).clip(0) / noise**2
        error += excess[:, None, None] * _slow_error(covariance, grams, problem)
    scale = problem.duplicate_weights / variance
    total_covariance = np.tensordot(scale, covariance, 1)
    if problem.trend:
        total_covariance[q - 1, q - 1] += unsettled[:, -1, -1] @ scale

    # J_t = sum_j E[l_j l_j'] / noise_j and h_t = sum_j E[l_j (y_tj - x_t' c_j)] / noise_j, where
    # b_j = (c_j, l_j).
    weights = problem.duplicate_weights / noise
    loadings = coefficients[:, q:]
    outer = (packed_outer(loadings) + pack(covariance[:, q:, q:])) * weights[:, None]
    anomalies = residuals + mask * (regressors[:, q:] @ loadings.T)
    shift = (anomalies * weights) @ loadings
    cross = covariance[:, q:, :q] * weights[:, None, None]
    cheapest = ["einsum_path", (0, 1) if len(weights) < 2 * len(transform) else (0, 2), (0, 1)]
    shift -= np.einsum("tj,tq,jkq->tk", mask, problem.design, cross, optimize=cheapest)

    remainder = y - fitted
    persistent = (np.nansum(counted * remainder**2, axis=0) - at_means).clip(0)
    errors = Errors(
        persistent=persistent * to_count / count,
        loadings=diagonals(covariance)[:, q:].sum(axis=1),
        climatology=pack(error).T,
    )
    lagged = (None, None) if lagged_rows is None else autocorrelations(remainder, lagged_rows)
    return Update(
        coefficients.T,
        (at_means + from_factors.clip(0) + from_coefficients) * to_count,
        _coverage(grams, problem.harmonics),
        errors,
        StackSums.of(mask, outer, n_outputs),
        shift,
        outer.sum(axis=0),
        total_covariance,
        *lagged,
    )


def _slow_error(covariance: Array, grams: Array, problem: Problem) -> Array:
    """(output, q, q): the constant and the trend also follow the slow part of e.

    Times e's excess power at frequency zero over noise^2, this adds to the climatology's error.
    """
    q = problem.design.shape[1]
    slowest = [0, *range(problem.harmonics.stop, q)]
    overlap = grams[:, :q, slowest]
    gain = covariance[:, :q, :q] @ overlap
    return gain @ np.linalg.solve(overlap[:, slowest] + 1e-9 * np.eye(len(slowest)), gain.mT)


def _coverage(grams: Array, harmonics: slice) -> Array:
    """The least variance of any mix of the harmonics over an output's steps.

    It is a half for an output that saw the whole cycle, and zero for one that lacks a season.
    """
    moments = grams[:, : harmonics.stop, : harmonics.stop] / grams[:, :1, :1].clip(1)
    means = moments[:, harmonics, :1]
    covariance = moments[:, harmonics, harmonics] - means * moments[:, :1, harmonics]
    return np.linalg.eigvalsh(covariance).min(axis=1, initial=1.0).clip(0)
