"""Tercile edges, as anomalies, put through the same maps as the prediction that they judge."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
from scipy import sparse
from scipy.special import ndtri

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.chain import rows_at
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field
from climate_oilmm.model.evaluation import Distribution
from climate_oilmm.model.screening import screen
from climate_oilmm.model.sources import Normal, Observed

LEAST_CASES = 6


def model_edges(anomaly: Distribution) -> Any:
    """(2, time, output), from the base period's distribution, taken as Gaussian."""
    spread = replace(anomaly, source=Normal(anomaly.source.state, anomaly.source.time)).std()
    return ndtri(np.array([1 / 3, 2 / 3]))[:, None, None] * spread


def empirical_edges(anomaly: Distribution, reference: Any) -> Any:
    """The same, from data on the model's places, in the base period and the same month."""
    source, time = anomaly.source, anomaly.maps.time
    state = source.state
    field = Field.like(reference, state.layout, state.time)
    screen(field, np.zeros(len(field.time), int))
    steps, seasons = field.time.steps, state.terms.seasons(field.time)
    inside = (steps >= state.base_steps[0]) & (steps <= state.base_steps[1]) | (state.base is None)
    cases = []
    for row in range(time.shape[0]):
        own, weights = time[[row]].indices, time[[row]].data
        ends = steps[inside & (seasons == source.seasons[own.max()])]
        rows = rows_at(
            steps, ends[:, None] + source.time.steps[own] - source.time.steps[own.max()], 0.499
        )
        rows = rows[(rows >= 0).all(axis=1)]
        if len(rows) < LEAST_CASES:
            raise InputError(
                f"reference has {len(rows)} cases like {source.time.label(own.max())} in the base "
                f"period, and terciles need at least {LEAST_CASES}. Give a longer record."
            )
        cases.append((rows, weights))
    maps = replace(anomaly.maps, time=sparse.eye_array(len(steps), format="csr"))
    observed = Observed(state, field.time, field.values)
    values = replace(anomaly, source=observed, maps=maps, lazy=field.lazy).mean()
    if not dask.is_dask_collection(values):
        return _edges(cases, values)
    chunks = (2, len(cases), values.chunks[1])
    return values.map_blocks(
        partial(_edges, cases), new_axis=0, chunks=chunks, meta=np.empty((0, 0, 0))
    )


def _edges(cases: list[tuple[Array, Array]], values: Array) -> Array:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN slice")
        edges = [
            np.nanquantile(np.einsum("cwj,w->cj", values[rows], weights), [1 / 3, 2 / 3], axis=0)
            for rows, weights in cases
        ]
    return np.stack(edges, axis=1)
