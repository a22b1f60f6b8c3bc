"""Give places that the fit left out a model of their own, borrowed from the places around."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import InputError
from climate_oilmm.model.state import State

LENDERS = 8
SAMPLED = 200
FURTHEST_RANK = 4096


def extended_to(state: State, mask: Any) -> State:
    """With every place where `mask` is true. The further from data, the larger its errors."""
    layout = state.layout
    outputs = state.outputs
    wanted = np.nan_to_num(layout.flatten(mask, fill=0.0).astype(float))
    if wanted.ndim > 1:
        raise InputError("mask must be a map with no other dimension. Select one time of it.")
    for at in layout.slices:
        if len(new := at.start + np.flatnonzero((wanted[at] != 0) & ~outputs.kept[at])):
            usable = np.zeros(len(wanted), bool)
            usable[at] = outputs.active[at]
            places = Neighbourhood(layout.points, usable)
            if not (places.spacing and np.isfinite(places.positions[new]).all()):
                raise InputError(
                    "To fill places without data, they and at least 5 others need a latitude and "
                    "a longitude. Give them coordinates, or leave them out of mask."
                )
            state = _borrowed(state, places, new)
    return state


def _borrowed(state: State, places: Neighbourhood, new: Array) -> State:
    distances, near = places.nearest(new, LENDERS)
    weights = 1 / (distances + 0.1 * places.spacing) ** 2
    weights /= weights.sum(axis=1, keepdims=True)

    def lent(array: Any, added: Array | float = 0.0) -> Any:
        if array is not None:
            array = array.copy()
            array[..., new] = np.sum(array[..., near] * weights, axis=-1) + added
        return array

    climatology = state.climatology
    factors = state.factors
    remainder = state.remainder
    design = climatology.regression.design
    reach = np.sum(distances * weights, axis=1)
    sizes = np.sqrt(np.mean(design**2, axis=0))
    steady = _unlikeness(sizes[:, None] * climatology.coefficients, places, reach)
    if (margins := state.margins) is not None:
        dry, shape, wet = margins.table
        # A wrong mean moves the scores by about its relative error, times the root of the shape.
        levels = np.log((1 - dry) * wet) * np.sqrt(np.median(shape[:, near]) / len(wet))
        steady += np.nan_to_num(_unlikeness(levels, places, reach))
        margins = replace(margins, table=lent(margins.table))
    passing = _unlikeness(factors.spread[:, None] * factors.patterns, places, reach)
    covariance = lent(climatology.covariance)
    if covariance is None:
        covariance = np.zeros((len(sizes) * (len(sizes) + 1) // 2, len(places.positions)))
    covariance[0, new] += steady
    kept = state.outputs.kept.copy()
    votes = state.outputs.votes.copy()
    kept[new] = True
    votes[new] = 1.0
    persistence = {name: lent(array) for name, array in vars(remainder.persistence).items()}
    return replace(
        state,
        margins=margins,
        outputs=replace(state.outputs, kept=kept, votes=votes),
        climatology=replace(
            climatology, coefficients=lent(climatology.coefficients), base=lent(climatology.base),
            covariance=covariance,
        ),
        factors=replace(factors, patterns=lent(factors.patterns)),
        remainder=replace(
            remainder, noise=lent(remainder.noise), variance=lent(remainder.variance),
            estimation=lent(remainder.estimation, passing),
            season_scale=lent(remainder.season_scale),
            persistence=replace(remainder.persistence, **persistence),
        ),
    )  # fmt: skip


def _unlikeness(maps: Array, places: Neighbourhood, distances: Array) -> Array:
    """The squared difference, summed over the maps, between places that lie so far apart."""
    some = places.some(SAMPLED)
    apart, others = places.nearest(some, FURTHEST_RANK)
    ranks = np.unique(np.geomspace(1, apart.shape[1] - 1, 12).astype(int))
    squares = np.sum((maps[:, others[:, ranks]] - maps[:, some, None]) ** 2, axis=0)
    return np.interp(distances, apart[:, ranks].mean(axis=0), squares.mean(axis=0))
