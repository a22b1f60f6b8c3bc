"""Every correction to the variance, each for one thing that the fitted model leaves out.

benchmarks/corrections.py switches them off in turn, and docs/model.md says what each earns.
"""

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, pack, packed_outer, unpack
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.persistence import Persistence

MOST_USED = 0.7
# What new steps add to the remainder they mostly take from the patterns, so the total may grow
# by no more than this share of an output's variance.
MOST_ADDED = 0.1
# A step's level is drawn toward that of all steps, as if by this many values.
LEVEL_PRIOR = 30


def for_new_steps(variance: Array, total: Array, factors: Array, t: Array, n_terms: int) -> Array:
    """Patterns fit the steps that they came from better than new ones.

    This is Akaike's final prediction error, with persistence counted against the record's length.
    """
    n, count = factors.shape
    persistence = Persistence.of(factors[:, -max(1, count // 4) :], t)
    red = np.exp(-2 / persistence.time_scale)
    effective = n / np.mean(1 + 2 * persistence.share**2 * red / (1 - red))
    used = min((count + n_terms) / effective, MOST_USED)
    return np.minimum(variance * (1 + used) / (1 - used), variance + MOST_ADDED * total)


def for_own_noise(variance: Array, outputs: int, factors: int) -> Array:
    """The projection of a complete step takes some of each output's own noise into the factors."""
    return variance * outputs / max(outputs - factors, 1)


def for_shared_noise(
    noise: Array, estimation: Array, used: Array, local: LocalCorrelation, spacing: float
) -> Array:
    """Neighbours that share their noise were less help with coefficients than they seemed.

    `used` is the share of an output's values that its coefficients take up without that help.
    """
    used = used.clip(0, MOST_USED)
    counted = estimation / (noise + estimation)
    missed = ((1 + used) / (1 - used) * (1 - counted) / (1 + counted) - 1).clip(0)
    return noise * (1 + missed * local.share * np.exp(-spacing / local.reach))


def loading_errors(factors: Array, seen: Array, noise: Array, sizes: Array) -> Array:
    """(step, output): the variance that an output's loadings add, had its neighbours been no help.

    In a short record, a pattern may rest on one step. Under that step's clouds it is unknown,
    as the places around were hidden too. `sizes` has the loadings' usual mean squares.
    """
    regressors = np.column_stack([np.ones(len(factors)), factors])
    outer = packed_outer(regressors)
    size = regressors.shape[1]
    precision = unpack(seen.T @ outer, size) / noise[:, None, None]
    diagonals(precision)[:] += np.column_stack([1e-6 / noise, 1 / sizes.clip(1e-300)])
    doubt = pack(np.linalg.inv(precision) * (2 - np.eye(size)))
    # The error of the output's mean is counted elsewhere.
    return (outer @ doubt.T - 1 / precision[:, 0, 0]).clip(0)


def step_levels(squares: Array, count: Array) -> Array:
    """The patterns miss more of some steps than of others, and most of those never fitted.

    From the sums of squares of each step's standardised remainder, and their degrees of freedom.
    A level under one is not believed, since the values that were fitted show that by themselves.
    """
    usual = (squares.sum(axis=0) + LEVEL_PRIOR) / (count.sum(axis=0) + LEVEL_PRIOR)
    level = (squares + LEVEL_PRIOR * usual) / (count + LEVEL_PRIOR)
    return np.where(count > 0, level.clip(1), 1.0)


def redundancy(local: LocalCorrelation, spacing: float) -> float:
    """About how many outputs it takes to tell as much as one with noise of its own."""
    return 1 + local.share * np.pi * (local.reach / spacing + 0.5) ** 2 if local.share else 1.0
