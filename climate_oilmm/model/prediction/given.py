"""From labelled values of a view to the distribution that is given them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.special import chdtrc, ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.marginals.transforms import Marginal
from climate_oilmm.model.prediction.pointwise import Pointwise
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.prediction.scenario import Condition, Scenario
from climate_oilmm.model.prediction.scored_values import Curve
from climate_oilmm.model.prediction.shocks import OWN, SHARED, sharing

MOST_VALUES = 500
# In standard deviations.
EXTRAPOLATION_Z = 4.0
ROUNDING = 1e-3
REFINEMENTS = 10
# Each direction that is fixed takes one draw's worth of spread from all the others, by chance.
MOST_OF_THE_DRAWS = 0.1
INSTEAD = "Give means over regions, or take in whole fields with model.update or model.fill."


@one_blas_thread()
def conditioned(
    distribution: Predictive, view: Predictive, time: TimeAxis, values: Any, error: Any
) -> tuple[Predictive, int]:
    """The distribution given these values of the view, and how many they are."""
    source = distribution.source
    layout = view.layout
    if view.source.paths is not source.paths:
        raise InputError(
            "The view comes from another prediction. Make both from one, as in "
            "outlook = model.forecast(6); outlook.given(outlook.spatial_mean(box), values)."
        )
    if view.maps.reduction:
        raise InputError(
            "A scenario needs values of places or of their means, and a reduction is neither. "
            "Give a rolling_mean in place of a total, or choose among .sample(1000)."
        )
    view = replace(view, source=replace(source, scenario=None))
    wanted = _table("values", values, layout, time, "anomaly" if view.maps.as_anomaly else "value")
    expected = np.asarray(view.mean())
    gaps = wanted - expected
    outputs, rows = np.nonzero(~np.isnan(gaps.T))
    errors = _table("error", error, layout, time, "anomaly")[rows, outputs]
    if not np.all(errors >= 0):
        raise InputError("error is a standard deviation. Give one of 0 or more for every value.")
    if not len(rows) and not np.isnan(wanted).all():
        raise InputError("values has numbers only where the view has none. Check their places.")
    conditions = list(source.scenario.conditions) if source.scenario else []
    if (count := len(conditions) + len(rows)) > MOST_VALUES:
        raise InputError(f"{count:,} values are past the limit of {MOST_VALUES}. {INSTEAD}")

    labels = []
    exact = {}
    for row, output, size, (condition, curve) in zip(
        rows.tolist(), outputs.tolist(), errors, _dependence(view, rows, outputs), strict=True
    ):
        gap = gaps[row, output]
        value = wanted[row, output]
        place = f", {layout.describe(output)}" if layout.n_outputs > 1 else ""
        label = f"The value {value:.4g} at {time.label(row)}{place}"
        if not condition.std:
            if not size and not np.isclose(value, value - gap, atol=0):
                raise InputError(f"{label} is already known to be {value - gap:.4g}. Make it NaN.")
            continue
        if curve and not size:
            if gap < curve.lowest - ROUNDING * curve.std - 1e-6 * abs(value):
                lowest = np.round(value - gap + curve.lowest, 9) + 0.0  # No negative zero.
                raise InputError(f"{label} is below {lowest:.4g}, the lowest there can be.")
            if not curve.at_floor(gap):
                exact[len(conditions)] = row, output, curve
        gap, noise = curve.observation(gap, size) if curve else (gap, size**2)
        conditions.append(replace(condition, gap=gap, noise=noise))
        labels.append(label)
    if not labels:
        return distribution, 0
    scenario = _refined(view, conditions, exact, expected)
    _check(scenario, source.paths, labels)
    return replace(distribution, source=replace(source, scenario=scenario)), len(labels)


def _refined(
    view: Predictive, conditions: list[Condition], exact: dict[int, tuple], expected: Array
) -> Scenario:
    """A curve is only nearly right for a sum, so its linear part moves until the mean is met.

    `exact` has the row, the output and the curve of each such condition, by its number.
    """
    aims = {number: conditions[number].gap for number in exact}
    scenario = Scenario(conditions)
    for _ in range(REFINEMENTS if exact else 0):
        given = replace(view, source=replace(view.source, scenario=scenario))
        gaps = np.asarray(given.mean()) - expected
        worst = 0.0
        for number, (row, output, curve) in exact.items():
            miss = aims[number] - curve.linear(gaps[row, output])
            conditions[number] = replace(conditions[number], gap=conditions[number].gap + miss)
            worst = max(worst, abs(miss) / curve.std)
        scenario = Scenario(conditions)
        if worst < ROUNDING:
            break
    return scenario


def _table(name: str, given: Any, layout: Layout, time: TimeAxis, quantity: str) -> Array:
    """(time, output) in the view's units, and NaN at the times and places that are left out."""
    dim = layout.time_dim
    table = np.full((len(time), layout.n_outputs), np.nan)
    if isinstance(given, xr.DataArray | xr.Dataset) and dim in given.coords:
        given = given if dim in given.dims else given.expand_dims(dim)
    flat = np.asarray(layout.flatten(given, quantity=quantity), float)
    dated = dim in getattr(given, "dims", ())
    if flat.ndim > 1 + dated:
        raise InputError(f"{name} has a dimension that the view lacks. Label it like view.mean.")
    if np.isinf(flat).any():
        raise InputError(f"{name} must be finite. NaN in values constrains nothing.")
    if not dated:
        return np.broadcast_to(flat, table.shape)
    ds = given if isinstance(given, xr.Dataset) else given.to_dataset(name=name)
    placed = time.place(*axes.time_coordinate(ds, dim))
    found = placed.steps[:, None] == time.steps
    if (outside := ~found.any(axis=1) & ~np.isnan(flat).all(axis=1)).any():
        raise InputError(
            f"{name} has {placed.label(int(outside.argmax()))}, but the view runs from "
            f"{time.extent}. Give only its times, or predict that one too."
        )
    table[found.any(axis=0)] = flat[found.argmax(axis=0)[found.any(axis=0)]]
    return table


def _dependence(
    view: Predictive, rows: Array, outputs: Array
) -> Iterator[tuple[Condition, Curve | None]]:
    """For each value: the condition on its linear part, and any curve. `outputs` are sorted."""
    for block, at in zip(view.layout.blocks, view.layout.slices, strict=True):
        own = (outputs >= at.start) & (outputs < at.stop)
        if own.any():
            kind = view.source.state.marginals.kind_of(block.name)
            yield from _of_variable(view, kind, rows[own], outputs[own])


def _of_variable(
    view: Predictive, kind: type[Marginal] | None, rows: Array, outputs: Array
) -> Iterator[tuple[Condition, Curve | None]]:
    source = view.source
    maps = view.maps
    n = len(source.time)
    p = len(source.state.outputs.kept)
    space = (sparse.eye_array(p, format="csr") if maps.anomaly is None else maps.anomaly)[outputs]
    columns = np.unique(space.indices) if space.nnz else np.zeros(1, int)
    check_memory(
        n * (20 * len(columns) + 8 * space.nnz), "This scenario", "Predict fewer steps at a time."
    )
    values = None if source.data is None else np.asarray(source.data[:, source.needs(columns)])
    points = Pointwise(kind, source, columns, values) if kind else None
    block = points.linearised() if points else source.block(columns, values)
    field, alone = sharing(source, columns)
    own_shocks = sparse.csr_array((alone, (np.arange(len(alone)), columns)), (len(alone), p))
    spreading = {OWN: own_shocks, SHARED: field}
    loadings = []
    shocks = []
    sums = []
    for row, output in zip(rows, outputs, strict=True):
        in_time = maps.time[[row]].toarray()[0]
        weights = in_time[:, None] * maps.weights(output, columns)
        of_errors = in_time
        if points and points.transform.is_amount:
            # The variance of regridding an amount grows with it.
            scale = 100 / np.nansum(weights * points.normal) if maps.percent else 1.0
            of_errors = scale * in_time * np.sqrt(np.nansum(weights * points.mean))
            weights *= scale
        loadings.append((weights * block.gain) @ block.patterns.T)
        of_remainder = sparse.csr_array(block.remainder.shock_weights(weights[None])[0])
        own = {key: of_remainder @ matrix for key, matrix in spreading.items()}
        shocks.append(own | {e.key: e.shock_weights(of_errors, output) for e in maps.errors})
        sums.append(sparse.csr_array(weights))
    stacked = np.array(loadings)
    draws = source.paths.in_draws(stacked)
    covariance = source.paths.covariance_with(stacked)
    for at, terms in enumerate(sums):
        condition = Condition(0.0, 0.0, loadings[at], draws[at], covariance[at], shocks[at])
        yield condition, Curve.of(points, terms.toarray(), condition.std) if points else None


def _check(scenario: Scenario, paths: Paths, labels: list[str]) -> None:
    """`labels` describe the scenario's last values."""
    if scenario.misfit > ROUNDING:
        raise InputError(
            "The values contradict each other, as some of them follow from the rest. "
            "Leave those out, or allow them an error=."
        )
    distances = np.abs(scenario.distances[-len(labels) :])
    surprise = scenario.surprise
    # So that many ordinary values are no more likely to warn than one.
    rare = 2 * ndtr(-EXTRAPOLATION_Z)
    trouble = None
    if 2 * ndtr(-distances.max()) * len(distances) < rare:
        trouble = f"{labels[distances.argmax()]} is {distances.max():.1f} standard deviations from"
    elif chdtrc(len(surprise), surprise @ surprise) < rare:
        trouble = "Taken together, the values are far outside"
    if trouble:
        warn(
            f"{trouble} the prediction, so the result is an extrapolation. Check the units, and "
            "that values and anomalies are not mixed, or allow a larger error=."
        )
    other_steps = not np.any([c.loadings.any(axis=1) for c in scenario.conditions], axis=0).all()
    n_steps, n_draws, n_drawn = paths.draws.shape
    fixed = np.sum(scenario.draws**2) / n_draws
    # The modes' balanced draws lose nothing by chance if they span all steps. Those of all factors,
    # which guidance leaves, are not balanced.
    exact = paths.series is not None and n_draws >= 2 * n_steps * n_drawn
    if other_steps and not exact and fixed > MOST_OF_THE_DRAWS * n_draws:
        warn(
            f"The values fix about {fixed:.0f} patterns, too many for the {n_draws} draws of this "
            f"prediction: its spread at other times is too small. {INSTEAD}"
        )
