"""The factor model that `em.py` fits, and the regressions of one tile of its outputs.

At step t, output j is

    y_tj = r_t' b_j + e_tj,    r_t = (x_t, f_t),    f_t ~ N(0, I),    e_tj ~ N(0, noise_j),

where x_t holds the climatology's q terms and f_t the K factors. Its q + K coefficients have the
prior N(centre_j, variance_j diag(prior_variance)). The posterior is approximated by a Gaussian for
each f_t and one for each b_j: variational PCA with gaps (Ilin and Raiko, 2010).

The covariances are what costs, so steps with the same gaps share one, and outputs likewise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from climate_oilmm.core.arrays import (
    Array,
    diagonals,
    pack,
    packed_outer,
    packed_quadratic,
    times_vector,
    unpack,
)
from climate_oilmm.core.passes import Summed
from climate_oilmm.core.patterns.columns import checksum_weights
from climate_oilmm.core.regression import masked_grams, masked_regression
from climate_oilmm.core.residual.persistence import LaggedRows, Persistence, autocorrelations
from climate_oilmm.core.stacks import StackSums, invert
from climate_oilmm.core.threads import stretches

# The prior's scale is rounded to this step in its logarithm, so that outputs can share it.
PRIOR_STEP = 0.25
# While all outputs' variance over noise sums to less, float32 rounds J by far less than the prior.
SINGLE_PRECISION_SIGNAL = 2e5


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


class Groups(NamedTuple):
    """Steps or outputs that share a covariance: each one's group, and each group's first."""

    index: Array  # type: ignore[assignment]
    firsts: Array

    @classmethod
    def of(cls, checksums: Array, kinds: Array | float = 0.0) -> Groups:
        """From a checksum of each one's gaps. Different `kinds` are kept apart."""
        keys = checksums.round(9) + 1j * kinds
        _, firsts, index = np.unique(keys, return_index=True, return_inverse=True)
        return cls(index, firsts)

    def sums(self, values: Array) -> Array:
        """By group, along the first axis."""
        n = len(self.index)
        return csc_array((np.ones(n), self.index, np.arange(n + 1))) @ values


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
    steps, covariances, axes
        Cov[f_t] is axes @ unpack(covariances[g]) @ axes', for t's group g among the `steps`.
        `covariances` is a fit's largest array, so a change of axes touches only `axes`.
    variance, noise, prior_variance
        Each output's anomaly variance and noise, and each coefficient's prior variance as a share.
    coverage
        How much of the cycle each output saw: see `_coverage`.
    step_weights
        How much each step counts toward the coefficients and the noise.
    """

    coefficients: Array
    factors: Array
    steps: Groups
    covariances: Array
    axes: Array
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

    def noise_share(self, columns: slice) -> Array:
        """Each output's noise over the scale of its prior."""
        share = self.noise[columns] / self.variance[columns]
        return np.exp(PRIOR_STEP * np.round(np.log(share) / PRIOR_STEP))

    def summed_covariance(self, weights: Array) -> Array:
        """The sums of Cov[f_t], for (..., group of steps) weights."""
        axes = self.axes.astype(self.covariances.dtype)
        sums = unpack(weights.astype(axes.dtype) @ self.covariances, axes.shape[1])
        return (axes @ sums @ axes.T).astype(float)

    def factor_moments(self) -> tuple[Array, Array]:
        """E[f f'] averaged over the steps, (K, K), and each factor's variance by step, (n, K)."""
        index = self.steps.index
        products = self.factors.T @ self.factors + self.summed_covariance(np.bincount(index))
        to_variance = packed_quadratic(self.axes)
        variance = self.covariances @ to_variance.T.astype(self.covariances.dtype)
        return products / len(index), variance[index].clip(0).astype(float)


class Start(NamedTuple):
    """A rough climatology and its anomalies' sum of squares, and each step's gaps."""

    coefficients: Array
    squares: Array
    coverage: Array
    n_gaps: Summed
    checksums: Summed


def start_tile(problem: Problem, y: Array, columns: slice) -> Start:
    design = problem.design
    active = problem.active[columns]
    y[:, ~active] = np.nan
    missing = np.isnan(y)
    # A trend or a cycle through a short record is held back; the constant is not.
    ridge = np.where(np.arange(design.shape[1]) == 0, 1e-9, 0.5)
    coefficients = masked_regression(design, y, ridge).coefficients
    gaps = missing & active
    return Start(
        coefficients,
        squares=np.nansum((y - design @ coefficients) ** 2, axis=0),
        coverage=_coverage(masked_grams(design, ~missing), problem.harmonics),
        n_gaps=gaps.sum(axis=1),
        checksums=gaps @ checksum_weights(np.arange(columns.start, columns.stop)),
    )


class Update(NamedTuple):
    """The coefficients' posterior, and what it says about the factors.

    `squares` is E[sum_t e_tj^2]. Step t's factors get the likelihood exp(h' f - f' J f / 2), with
    h in `shift` and its group's J in `precision`. `whole` is a complete step's J, packed.
    `covariance` sums Cov[b_j] over its prior's scale. `products` and `pairs` are e's
    autocorrelations, if they were asked for.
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
    centres: Array,
    lagged_rows: LaggedRows | None,
    y: Array,
    columns: slice,
) -> Update:
    """Bayesian regressions on uncertain regressors.

    With G_j = sum_t E[r_t r_t'] over the steps at which output j was observed,

        Cov[b_j] = (G_j / noise_j + prior_j^-1)^-1,
        E[b_j] = centre_j + Cov[b_j] (sum_t E[r_t] y_tj - G_j centre_j) / noise_j.

    The mean is found as a step from the last one, so that sums of squares in kelvin do not cancel.
    """
    n_outputs = len(problem.count)
    signal = problem.duplicate_weights @ (estimate.variance / estimate.noise)
    dtype = np.float32 if signal < SINGLE_PRECISION_SIGNAL else np.float64
    problem = problem.at(columns)
    n, q = problem.design.shape
    regressors = np.hstack([problem.design, estimate.factors])
    step_weights = estimate.step_weights
    noise = estimate.noise[columns]
    share = estimate.noise_share(columns)
    coefficients = estimate.coefficients[:, columns].T.copy()

    y[:, ~problem.active] = np.nan
    missing = np.isnan(y)
    observed = 1.0 - missing
    groups = Groups.of(checksum_weights(np.arange(n)) @ missing, share)
    index, firsts = groups
    seen = ~missing[:, firsts]
    # Each output's weights are scaled to add up to its effective number of steps (Kish, 1965).
    scaling = step_weights @ seen / (step_weights**2 @ seen + 1e-300)
    grams, uncertainty = _grams(estimate, regressors, seen, scaling)
    uncertainty = uncertainty[index]

    # In units of each output's noise, from here on.
    ridge = np.outer(share[firsts], 1 / estimate.prior_variance)
    # A short record's slope is mostly slow weather, so its prior is narrowed to its neighbours.
    narrowed = (seen.sum(axis=0).clip(1) / n) ** (2 * problem.trend)
    ridge[:, q - 1] /= narrowed
    precision = grams.copy()
    diagonals(precision)[:] += ridge
    covariance = invert(precision)[0]

    residuals = y
    residuals -= regressors @ coefficients.T
    persistent: Array | float = 0.0
    if estimate.persistence is not None:
        persistent = estimate.persistence[columns].from_other_steps(residuals, problem.t)[0]
        residuals -= persistent
    residuals[missing] = 0.0
    gradient = (residuals.T * step_weights) @ regressors * scaling[index, None]
    gradient -= ridge[index] * (coefficients - centres[:, columns].T)
    gradient[:, q:] -= times_vector(uncertainty, coefficients[:, q:])
    step = times_vector(covariance[index], gradient)
    coefficients += step
    loadings = coefficients[:, q:]
    residuals -= regressors @ step.T
    residuals *= observed
    if not problem.variational:
        covariance[:] = 0.0

    total_weight = step_weights @ observed + 1e-300
    at_means = step_weights @ residuals**2 / total_weight
    from_errors = np.vecdot(loadings, times_vector(uncertainty, loadings)).clip(0)
    from_errors += noise * np.einsum("gab,gab->g", covariance, grams)[index]
    from_errors /= scaling[index] * total_weight + 1e-300
    remainder = (residuals + persistent) * observed
    mean_square = step_weights @ remainder**2 / total_weight

    # The variance withheld from the trend's prior is still error, where the data did not settle it.
    by_centre = covariance[:, :q, q - 1]
    unsettled = packed_outer(by_centre) * (ridge[:, q - 1] * (1 / narrowed - 1))[:, None]
    error = (pack(covariance[:, :q, :q]) + unsettled)[index].T * noise
    if estimate.persistence is not None:
        power = np.minimum(estimate.persistence[columns].spectrum(0.0), problem.count)
        excess = (power * mean_square - noise).clip(0)
        error += excess * pack(_slow_error(covariance, grams, problem))[index].T
    scale = groups.sums(problem.duplicate_weights * share)
    total_covariance = np.tensordot(scale, covariance, 1)
    if problem.trend:
        total_covariance[q - 1, q - 1] += unsettled[:, -1] @ scale

    # J_t = sum_j E[l_j l_j'] / noise_j and h_t = sum_j E[l_j (y_tj - x_t' c_j)] / noise_j, where
    # b_j = (c_j, l_j).
    weighted = loadings * (problem.duplicate_weights / noise)[:, None]
    outer = packed_outer(loadings / np.sqrt(noise)[:, None])
    outer += pack(covariance[:, q:, q:])[index]
    outer *= problem.duplicate_weights[:, None]
    shift = (residuals + observed * (estimate.factors @ loadings.T)) @ weighted
    cross = covariance[:, :q, q:] * groups.sums(problem.duplicate_weights)[:, None, None]
    cross = cross.astype(np.float32)
    for rows in stretches(n, cross[0].size):
        shift[rows] -= times_vector(np.tensordot(seen[rows], cross, 1).mT, problem.design[rows])

    lagged: tuple = (None, None)
    if lagged_rows is not None:
        lagged = autocorrelations(np.where(missing, np.nan, remainder), lagged_rows)
    in_loadings = noise * diagonals(covariance)[:, q:].sum(axis=1)[index]
    return Update(
        coefficients.T,
        (at_means + from_errors) * problem.count,
        _coverage(grams, problem.harmonics)[index],
        Errors((mean_square - at_means).clip(0), in_loadings, error),
        StackSums.of(observed[estimate.steps.firsts].astype(dtype), outer.astype(dtype), n_outputs),
        shift,
        outer.sum(axis=0),
        total_covariance,
        *lagged,
    )


def _grams(
    estimate: Estimate, regressors: Array, seen: Array, scaling: Array
) -> tuple[Array, Array]:
    """G for each column of the (step, group) mask `seen`, and the part of it that is Cov[f_t]."""
    weights = estimate.steps.sums(seen * estimate.step_weights[:, None])
    uncertainty = estimate.summed_covariance(weights.T) * scaling[:, None, None]
    weighted = regressors * np.sqrt(estimate.step_weights)[:, None]
    whole = weighted.T @ weighted
    grams = np.empty((len(scaling), *whole.shape))
    for gram, rows, scale in zip(grams, seen.T, scaling, strict=True):
        # From the steps that are seen or from those that are not, whichever are fewer.
        mostly_seen = 2 * np.count_nonzero(rows) > len(rows)
        part = weighted[rows != mostly_seen]
        gram[:] = scale * (whole - part.T @ part if mostly_seen else part.T @ part)
    n_factors = len(estimate.axes)
    grams[:, -n_factors:, -n_factors:] += uncertainty
    return grams, uncertainty


def _slow_error(covariance: Array, grams: Array, problem: Problem) -> Array:
    """(output, q, q): the constant and the trend also follow the slow part of e.

    Times e's excess power at frequency zero, this adds to the climatology's error.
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
