"""Ordinary kriging in local neighbourhoods, with variances checked by leaving sites out."""

import numpy as np
from scipy import sparse
from scipy.special import ndtri, stdtrit

from climate_oilmm.regridding.covariance import Covariance, learn_covariance
from climate_oilmm.regridding.sites import Sites, rows_to_map, taper

BATCH = 1024
PRIOR_SITES = 8  # the weight of the whole network in a neighbourhood's error level


def krige(
    sources: Sites,
    targets: Sites,
    fields: np.ndarray,
    *,
    independent: float,
    noise: np.ndarray | None = None,
    neighbours: int = 20,
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Give the map (q, p) that interpolates fields like these (k, p), and its error variance.

    The variance is in two parts: what near targets share, and what is each one's own. All heights
    must be known. ``noise`` is a further variance of each source's value, and ``independent`` is
    the number of independent draws that the fields are worth.
    """
    noise = np.zeros(len(sources)) if noise is None else noise
    base = np.median(sources.height)
    sources = Sites(sources.position, sources.height - base)
    targets = Sites(targets.position, targets.height - base)
    clean = noise == 0 if np.count_nonzero(noise == 0) > 2 else slice(None)
    covariance = learn_covariance(sources[clean], fields[:, clean], independent)
    noise = noise / (covariance.scale or 1.0)

    if len(sources) <= 2 * neighbours:
        neighbours = len(sources)  # few sources lie far apart, and dropping one would show
    distance, index = sources.nearest(targets, neighbours)
    weights, variance = solve_neighbourhoods(covariance, sources, targets, index, noise)
    if covariance.scale > 0:
        # One covariance serves mountains and plains alike, but their errors differ.
        misfit = _left_out_misfit(covariance, sources, fields, noise, neighbours)
        closeness = taper(distance)
        local = np.einsum("qk,qk->q", closeness, misfit[index]) + PRIOR_SITES * misfit.mean()
        scale = local / (closeness.sum(axis=1) + PRIOR_SITES)
        # The scale is itself a guess from few sites, so errors follow Student's t.
        freedom = max((len(sources) - 1) * independent, 2)
        scale *= (stdtrit(freedom, 0.95) / ndtri(0.95)) ** 2
    else:
        scale = np.zeros(len(targets))
    own = covariance.nugget
    return rows_to_map(index, weights, len(sources)), scale * (variance - own), scale * own


def solve_neighbourhoods(
    covariance: Covariance, sources: Sites, targets: Sites, index: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the weights (q, k) of the sources ``index``, and the variance in units of the scale."""
    weights = np.empty(index.shape)
    variance = np.empty(len(index))
    # The cells of a fine grid share their neighbours, and so the costly inverse.
    keys = np.sort(index, axis=1).view(f"V{index[0].nbytes}").ravel()
    by_neighbours = np.argsort(keys)
    for start in range(0, len(index), BATCH):
        rows = by_neighbours[start : start + BATCH]
        order = np.argsort(index[rows], axis=1)
        members = np.take_along_axis(index[rows], order, axis=1)
        _, first, group = np.unique(keys[rows], return_index=True, return_inverse=True)
        inverse = _inverses(covariance, sources, members[first], noise)

        near = sources[members]
        batch = targets[rows]
        distance = np.linalg.norm(near.position - batch.position[:, None], axis=-1)
        cross = covariance.between(distance, near.height, batch.height[:, None])
        simple = (inverse[group] @ cross[..., None])[..., 0]
        level = inverse.sum(axis=2)[group]
        shortfall = 1 - simple.sum(axis=1)
        multiplier = shortfall / level.sum(axis=1)
        weights[rows[:, None], order] = simple + multiplier[:, None] * level
        explained = np.einsum("qk,qk->q", simple, cross)
        variance[rows] = covariance.own(batch.height) - explained + multiplier * shortfall
    return weights, np.maximum(variance, covariance.nugget)


def _inverses(
    covariance: Covariance, sources: Sites, members: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    position = sources.position[members] - sources.position[members[:, :1]]
    products = position @ position.transpose(0, 2, 1)
    squares = np.einsum("gkk->gk", products)
    distance = np.sqrt(np.maximum(squares[:, :, None] + squares[:, None] - 2 * products, 0))
    matrix = covariance.among(distance, sources.height[members])
    np.einsum("gkk->gk", matrix)[...] += noise[members]
    return np.linalg.inv(matrix)


def _left_out_misfit(
    covariance: Covariance, sources: Sites, fields: np.ndarray, noise: np.ndarray, count: int
) -> np.ndarray:
    """Give each site's squared error when kriged from the others, over the expected one."""
    index = sources.neighbours(count)
    weights, variance = solve_neighbourhoods(covariance, sources, sources, index, noise)
    errors = fields.T - rows_to_map(index, weights, len(sources)) @ fields.T
    return np.mean(errors**2, axis=1) / (variance + noise)
