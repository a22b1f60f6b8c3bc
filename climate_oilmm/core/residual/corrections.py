"""Every correction to the variance, each for one thing that the fitted model leaves out.

benchmarks/corrections.py switches them off in turn, and docs/model.md says what each earns.
"""

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.persistence import Persistence

MOST_USED = 0.7
# What new steps add to the remainder they mostly take from the patterns, so the total may grow
# by no more than this share of an output's variance.
MOST_ADDED = 0.1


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
