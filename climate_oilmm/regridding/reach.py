"""Which targets a set of scattered places can speak for, and which are among those places."""

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.sites import SAME_DISTANCE, SAME_HEIGHT, Sites, rows_to_map

REACH_RANK = 8
MAX_REACH = 1200.0  # km; anomalies of temperature this far apart have little in common
MASK_COHESION = 0.8


def within_reach(sources: Sites, valid: np.ndarray, targets: Sites) -> np.ndarray:
    """Tell which targets (q,) are near enough to the valid sources to get a value.

    A source reaches as far as its eighth neighbour, but at least as far as the median source
    does, and otherwise no farther than 1200 km.
    """
    position = np.unique(sources.position[valid], axis=0)
    distinct = Sites(position, np.zeros(len(position)))
    radius = distinct.nearest(distinct, REACH_RANK + 1)[0][:, -1]
    radius = np.maximum(np.minimum(radius, MAX_REACH), max(np.median(radius), SAME_DISTANCE))
    distance, index = distinct.nearest(targets, 4 * REACH_RANK)
    reached = (distance <= radius[index]).any(axis=1)
    if _is_mask(sources, valid):
        reached &= valid[sources.nearest(targets, 1)[1][:, 0]]
    return reached


def _is_mask(sources: Sites, valid: np.ndarray) -> bool:
    """Tell land in an ocean mesh, which comes in patches, from stations that happen to be empty."""
    if min(valid.sum(), (~valid).sum()) < REACH_RANK:
        return False
    valid_around = valid[sources.neighbours(2)].mean(axis=1)
    return bool(min(valid_around[valid].mean(), 1 - valid_around[~valid].mean()) > MASK_COHESION)


def coincident(
    sources: Sites, valid: np.ndarray, targets: Sites, namesakes: np.ndarray
) -> sparse.csr_array:
    """Give the map (q, p) that copies a source to each target at the same place and height.

    Of several such sources a target takes the one that has its label (``namesakes`` (q,) holds
    that index, or -1), and otherwise their mean.
    """
    usable = np.flatnonzero(valid)
    distance, index = sources[usable].nearest(targets, REACH_RANK)
    index = usable[index]
    apart = np.abs(sources.height[index] - targets.height[:, None]) > SAME_HEIGHT
    same = (distance <= SAME_DISTANCE) & ~apart
    named = same & (index == namesakes[:, None])
    same = np.where(named.any(axis=1, keepdims=True), named, same)
    return rows_to_map(index, same / np.maximum(same.sum(axis=1, keepdims=True), 1), len(sources))
