"""How far targets share their errors of interpolation, as loadings on independent shocks."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from climate_oilmm.regridding.sites import ADJACENT, Sites, scale_rows

# A source with less of a target's squared weights adds nothing to its error but memory.
SMALLEST_SHARE = 0.01
# The detail that sources miss is shared within tiles, of which this many span a gap between them.
TILES_PER_GAP = 3
# The regions whose mean error is worked out exactly, and the most targets taken from each.
REGIONS = 24
REGION_TARGETS = 100

# Gives the covariance of some targets followed by some sources.
JointCovariance = Callable[[Sites, Sites], np.ndarray]


def shared_error(
    weights: sparse.csr_array,
    variance: np.ndarray,
    sources: Sites,
    targets: Sites,
    covariance: JointCovariance,
) -> sparse.csr_array:
    """Give errors of this variance (q,), for interpolating a field of this covariance.

    Part of an error spans the gap between sources, and the rest is detail that cancels over it.
    The parts are sized so that regional means have the error that the covariance implies.
    """
    used = np.flatnonzero(np.bincount(weights.indices, minlength=len(sources)))
    erring = np.flatnonzero(variance > 0)
    wide = source_shocks(weights, (variance > 0).astype(float))
    if len(used) < 2 or len(erring) < 2:
        return scale_rows(wide, np.sqrt(variance))
    centres = sources[used[np.linspace(0, len(used) - 1, min(len(used), REGIONS)).astype(int)]]
    distance, _ = sources[used].nearest(centres, ADJACENT + 1)
    gap = max(np.median(distance[:, 1:5]), 1e-3)
    detail = _tile_shocks(targets, erring, gap / TILES_PER_GAP)

    rng = np.random.default_rng(0)
    pool = rng.choice(erring, min(len(erring), 200_000), replace=False)
    inside = cdist(centres.position, targets.position[pool]) <= distance[:, -1:]
    inside &= inside.cumsum(axis=1) <= REGION_TARGETS
    inside = inside[inside.sum(axis=1) > 1]
    # The variance of each region's total over its size, summed: as it is, and with either part.
    exact = sum(
        _error_correlation(weights[rows], sources, targets[rows], covariance).sum() / len(rows)
        for rows in (pool[chosen] for chosen in inside)
    )
    totals = scale_rows(sparse.csr_array(inside, dtype=float), inside.sum(axis=1) ** -0.5)
    least, most = ((totals @ shocks[pool]).power(2).sum() for shocks in (detail, wide))
    share = np.clip((exact - least) / (most - least), 0, 1) if most > least else 1.0
    shocks = sparse.hstack([np.sqrt(share) * wide, np.sqrt(1 - share) * detail], format="csr")
    return scale_rows(shocks, np.sqrt(variance))


def source_shocks(weights: sparse.csr_array, variance: np.ndarray) -> sparse.csr_array:
    """Give errors of this variance (q,) that targets share as far as they use the same sources.

    Each source has a shock. Squared weights confine it to about the gap around that source.
    """
    squares = weights.power(2)
    least = SMALLEST_SHARE * squares.sum(axis=1)
    squares.data *= squares.data > np.repeat(least, np.diff(squares.indptr))
    length = squares.power(2).sum(axis=1)
    return scale_rows(squares, np.sqrt(variance / np.where(length > 0, length, 1)))


def _tile_shocks(targets: Sites, chosen: np.ndarray, side: float) -> sparse.csr_array:
    """Give the chosen targets a unit shock for each cube of this side, in km."""
    corner = np.floor(targets.position[chosen] / side).astype(np.int64)
    corner -= corner.min(axis=0)
    _, tiles = np.unique(corner @ np.array([1, 2**21, 2**42]), return_inverse=True)
    # A column for each target, so that the number of shocks does not hang on rounding.
    return sparse.csr_array((np.ones(len(chosen)), (chosen, tiles)), shape=(len(targets),) * 2)


def _error_correlation(
    weights: sparse.csr_array, sources: Sites, targets: Sites, covariance: JointCovariance
) -> np.ndarray:
    used = np.unique(weights.indices)
    miss = np.hstack([np.eye(len(targets)), -weights[:, used].toarray()])
    matrix = miss @ covariance(targets, sources[used]) @ miss.T
    # The jitter leaves uncorrelated a target that the covariance takes to have no error.
    matrix += np.eye(len(targets)) * (1e-9 * abs(matrix).max() + 1e-9)
    spread = np.sqrt(np.diag(matrix))
    return matrix / np.outer(spread, spread)
