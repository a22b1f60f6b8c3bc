"""Tercile edges, as anomalies, put through the same maps as the prediction that they judge."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field
from climate_oilmm.model.conditioning.sources import Observed
from climate_oilmm.model.marginals.scores import scored
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.quality.screen import check_units

CATEGORIES = ["below", "normal", "above"]
EDGES = ["lower", "upper"]
# Two cases for each category.
LEAST_CASES = 6
# The lowest value, nearly, and the two edges.
LEVELS = np.array([0.01, 1 / 3, 2 / 3])
# A season is dry where its lowest third spans under this share of what the middle one does.
DRY_SPAN = 0.02


class Terciles:
    """With the edges of the model, or of `reference` data."""

    def __init__(self, predictive: Predictive, reference: Any = None) -> None:
        self._predictive = predictive
        judged = predictive
        if not predictive.maps.reduction:
            judged = predictive.anomaly().remapped(percent=False)
        self._judged = judged
        self._edges = model_edges(judged) if reference is None else _empirical(judged, reference)

    def probabilities(self) -> Any:
        """(category, time, output)."""
        below, above = self._judged.tails(self._edges, (False, True))
        return np.stack([below, (1 - below - above).clip(0), above])

    def edges(self) -> Any:
        """(2, time, output), in the prediction's own terms."""
        maps = self._predictive.maps
        if maps.reduction or (maps.as_anomaly and not maps.percent):
            return self._edges
        normal = self._predictive.remapped(as_anomaly=False, percent=False).normals().mean()
        if maps.percent:
            return 100 * self._edges / np.where(normal > 0, normal, np.nan)
        return self._edges + normal


def model_edges(anomaly: Predictive) -> Any:
    """(2, time, output), from the base period's distribution, with its skew.

    They are NaN where a third of the values are as good as tied: at a floor, or after a reduction.
    """
    usual = anomaly.base_period()
    may_tie = anomaly.floored | bool(anomaly.maps.reduction)
    if not may_tie.any():
        return usual.quantiles(LEVELS[1:])
    quantiles = usual.quantiles(LEVELS)
    least, low, high = quantiles
    tied = (low - least <= DRY_SPAN * (high - low)) | (high <= low)
    return np.where(may_tie & tied, np.nan, quantiles[1:])


def _empirical(anomaly: Predictive, reference: Any) -> Any:
    """The same, from data on the model's places, in the base period and the same month."""
    source = anomaly.source
    time = anomaly.maps.time
    state = source.state
    anomaly.maps.refuse_if_reduced()
    if state.layout.as_tree and not anomaly.layout.as_tree:
        reference = {name: state.layout.entry(reference, name) for name in anomaly.layout.variables}
    field = Field.like(reference, state.layout, state.time)
    statistics = check_units(state, scored(state, field))
    steps = field.time.steps
    seasons = state.climatology.terms.seasons(field.time)
    first, last = state.climatology.base_steps
    inside = ((steps >= first) & (steps <= last)) | (state.climatology.base is None)
    cases = []
    for row in range(time.shape[0]):
        own = time[[row]].indices
        weights = time[[row]].data
        ends = steps[inside & (seasons == source.seasons[own.max()])]
        rows = rows_at(steps, ends[:, None] + source.time.steps[own] - source.time.steps[own.max()])
        rows = rows[(rows >= 0).all(axis=1)]
        if len(rows) < LEAST_CASES:
            raise InputError(
                f"reference has {len(rows)} cases like {source.time.label(own.max())} in the base "
                f"period, and terciles need at least {LEAST_CASES}. Give a longer record."
            )
        cases.append((rows, weights))
    alike = (seasons[:, None] == source.seasons).argmax(axis=1)
    maps = replace(anomaly.maps.at_steps(alike), time=sparse.eye_array(len(steps), format="csr"))
    observed = Observed(state, field.time, field.values)
    values = replace(anomaly, source=observed, maps=maps, lazy=field.lazy).mean()
    if dask.is_dask_collection(values):
        chunks = (2, len(cases), values.chunks[1])
        edges = values.map_blocks(
            partial(_edges, cases), new_axis=0, chunks=chunks, meta=np.empty((0, 0, 0))
        )
    else:
        edges = _edges(cases, values)
    if (statistics.count[state.outputs.kept] < len(steps)).any():
        _report_gaps(edges, maps.valid)
    if anomaly.floored.any():
        edges = np.where(anomaly.floored & np.isnan(model_edges(anomaly)), np.nan, edges)
    return edges


def _edges(cases: list[tuple[Array, Array]], values: Array) -> Array:
    edges = np.full((2, len(cases), values.shape[1]), np.nan)
    for row, (rows, weights) in enumerate(cases):
        means = np.einsum("cwj,w->cj", values[rows], weights)
        enough = np.isfinite(means).sum(axis=0) >= LEAST_CASES
        if enough.any():
            edges[:, row, enough] = np.nanquantile(means[:, enough], [1 / 3, 2 / 3], axis=0)
    return edges


def _report_gaps(edges: Any, valid: Array) -> None:
    """Say where gaps leave no edges. One gap spoils a case of every mean that it is part of."""
    share = float((np.isnan(edges[0]) & valid).sum()) / (edges.shape[1] * valid.sum())
    cause = f"Gaps in reference leave fewer than {LEAST_CASES} whole cases"
    remedy = "Fill them first, as in reference=model.fill(data).mean, or leave reference out."
    if share == 1:
        raise InputError(f"{cause} at every place and time. {remedy}")
    if share:
        warn(f"{cause} for {share:.1%} of the terciles, which are NaN. {remedy}")
