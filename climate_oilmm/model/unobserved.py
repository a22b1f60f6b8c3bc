"""Interpolation of a fitted model to unobserved places.

The weights are inverse squared distances, not kriging weights: variances, persistence and chances
of rain are interpolated too, and a negative weight could take them out of their range.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import InputError
from climate_oilmm.model.state import State

# The first ring of neighbours, as around a cell of a grid.
NEIGHBOURS = 8
# These bound the cost of the variogram. On a grid it reaches 36 cells, and is flat beyond.
VARIOGRAM_PLACES = 200
VARIOGRAM_NEIGHBOURS = 4096


def extended_to(state: State, mask: Any) -> State:
    """With every place where `mask` is true. The further from data, the larger its errors."""
    layout = state.layout
    outputs = state.outputs
    wanted = np.nan_to_num(layout.flatten(mask, fill=0.0).astype(float))
    if wanted.ndim > 1:
        raise InputError("mask must be a map with no other dimension. Select one time of it.")
    for at in layout.slices:
        new = at.start + np.flatnonzero((wanted[at] != 0) & ~outputs.kept[at])
        if not len(new):
            continue
        usable = np.zeros(len(wanted), bool)
        usable[at] = outputs.active[at]
        places = Neighbourhood(layout.points, usable)
        if not (places.spacing and np.isfinite(places.positions[new]).all()):
            raise InputError(
                "To fill places without data, they and at least 5 others need a latitude and "
                "a longitude. Give them coordinates, or leave them out of mask."
            )
        state = _interpolated(state, places, new)
    return state


def _interpolated(state: State, places: Neighbourhood, new: Array) -> State:
    distances, near = places.nearest(new, NEIGHBOURS)
    weights = 1 / (distances + 0.1 * places.spacing) ** 2
    weights /= weights.sum(axis=1, keepdims=True)

    def interpolate(array: Any, added: Array | float = 0.0) -> Any:
        if array is not None:
            array = array.copy()
            array[..., new] = np.sum(array[..., near] * weights, axis=-1) + added
        return array

    climatology = state.climatology
    factors = state.factors
    remainder = state.remainder
    design = climatology.regression.design
    # The error is the difference to be expected from a place as far away as the neighbours are.
    distance = np.sum(distances * weights, axis=1)
    sizes = np.sqrt(np.mean(design**2, axis=0))
    climate_variance = _variogram(sizes[:, None] * climatology.coefficients, places, distance)
    if marginals := state.marginals:
        levels = marginals.levels(near)
        climate_variance += np.nan_to_num(_variogram(levels, places, distance)) / len(levels)
        marginals = replace(marginals, table=interpolate(marginals.table))
    pattern_variance = _variogram(factors.spread[:, None] * factors.patterns, places, distance)
    covariance = interpolate(climatology.covariance)
    if covariance is None:
        covariance = np.zeros((len(sizes) * (len(sizes) + 1) // 2, len(places.positions)))
    covariance[0, new] += climate_variance
    kept = state.outputs.kept.copy()
    duplicate_weights = state.outputs.duplicate_weights.copy()
    kept[new] = True
    duplicate_weights[new] = 1.0
    persistence = {name: interpolate(array) for name, array in vars(remainder.persistence).items()}
    climatology = replace(
        climatology,
        coefficients=interpolate(climatology.coefficients),
        base=interpolate(climatology.base),
        covariance=covariance,
    )
    remainder = replace(
        remainder,
        noise=interpolate(remainder.noise),
        variance=interpolate(remainder.variance),
        estimation=interpolate(remainder.estimation, pattern_variance),
        season_scale=interpolate(remainder.season_scale),
        persistence=replace(remainder.persistence, **persistence),
    )
    return replace(
        state,
        marginals=marginals,
        outputs=replace(state.outputs, kept=kept, duplicate_weights=duplicate_weights),
        climatology=climatology,
        factors=replace(factors, patterns=interpolate(factors.patterns)),
        remainder=remainder,
    )


def _variogram(maps: Array, places: Neighbourhood, distances: Array) -> Array:
    """The mean squared difference at these distances, summed over the maps (k, p).

    It is measured from a sample of places to their neighbours of a dozen ranks, near and far.
    """
    sample = places.some(VARIOGRAM_PLACES)
    apart, others = places.nearest(sample, VARIOGRAM_NEIGHBOURS)
    ranks = np.unique(np.geomspace(1, apart.shape[1] - 1, 12).astype(int))
    squares = np.sum((maps[:, others[:, ranks]] - maps[:, sample, None]) ** 2, axis=0)
    return np.interp(distances, apart[:, ranks].mean(axis=0), squares.mean(axis=0))
