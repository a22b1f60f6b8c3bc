"""Gross errors: values far from their climatology, which no other values bear out.

Every caller applies the same two tests. A buddy check picks the suspects, and their leave-one-out
score decides. A fitted model supplies the score's reference; without one, the buddies do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import warn
from climate_oilmm.field import Field
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.quality.baseline import (
    GROSS_ERROR_Z,
    IMPOSSIBLE_Z,
    MIN_PLACES,
    SUSPECT_Z,
    Baseline,
    Climate,
    signs_of_skew,
    trimmed_regression,
)
from climate_oilmm.model.quality.scales import MIN_RUN, runs_on_other_scales, station_scales
from climate_oilmm.model.quality.score import Reference, score_suspects

# The ring around a grid cell. Four times as many are searched, as many may not report.
BUDDIES = 8
# A buddy confirms an extreme if it shows this share of it: a local peak is seldom sharper.
CONFIRMING_SHARE = 0.3
# Under this score the other values explain a suspect, however large. `outliers` starts here too.
EXPLAINED_SCORE = 6.0
# Over this score even a suspect under GROSS_ERROR_Z is an error. Real local events stay below it.
CERTAIN_SCORE = 25.0
# A lone series has only its own record to go by. An error is so many times its third largest
# anomaly, which one or two errors cannot raise.
BEYOND_RECORD = 3.0
# A sample of this many places shows what holds at most of them.
SAMPLED_PLACES = 300


@dataclass(frozen=True)
class GrossErrors:
    """The row, column and value of each, what the others imply for it, and its anomaly's size."""

    steps: Array
    outputs: Array
    values: Array
    expected: Array
    size: Array

    @classmethod
    def none(cls) -> GrossErrors:
        return cls(*np.zeros((2, 0), int), *np.zeros((3, 0)))

    def __len__(self) -> int:
        return len(self.steps)

    def __add__(self, other: GrossErrors) -> GrossErrors:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return GrossErrors(*map(np.concatenate, pairs))

    def blanked(self, values: Array, columns: Array | None = None, impute: bool = False) -> Array:
        """These sorted columns, or all, with NaN or the expectation in place of each error."""
        columns = np.arange(values.shape[1]) if columns is None else columns
        inside = np.isin(self.outputs, columns)
        if not inside.any():
            return values
        values = values.copy()
        at = self.steps[inside], np.searchsorted(columns, self.outputs[inside])
        values[at] = self.expected[inside] if impute else np.nan
        return values

    def removed_from(self, field: Field, impute: bool = False) -> Field:
        def band(values: Array, block_info: Any = None) -> Array:
            return self.blanked(values, np.arange(*block_info[0]["array-location"][1]), impute)

        if not len(self):
            return field
        if field.lazy:
            return replace(field, values=field.values.map_blocks(band, meta=field.values))
        return replace(field, values=self.blanked(field.values, impute=impute))

    def warn(self, field: Field) -> None:
        """Name the worst three, if there are any."""
        if not len(self):
            return
        worst = np.argsort(-self.size)[:3]
        steps = self.steps[worst]
        outputs = self.outputs[worst]
        values = self.values[worst]
        expected = self.expected[worst]
        if isinstance(field, Scored):
            values, expected = field.in_units(steps, outputs, expected)
        named = [
            f"{value:.4g} at {field.time.label(step)}, {field.layout.describe(output)}, "
            f"where the others imply {implied:.4g}"
            for step, output, value, implied in zip(steps, outputs, values, expected, strict=True)
        ]
        if len(self) > len(named):
            named.append(f"and {len(self) - len(named):,} more")
        output = int(np.bincount(self.outputs).argmax())
        if len(own := self.steps[self.outputs == output]) >= MIN_RUN:
            named.append(
                f"{len(own):,} are at {field.layout.describe(output)}, from "
                f"{field.time.label(own.min())} to {field.time.label(own.max())}: check its units"
            )
        warn(
            f"Values that look like gross errors are treated as missing: {'; '.join(named)}. "
            "Correct them, or set them to NaN. model.outliers(data) lists all doubtful values."
        )


def find_gross_errors(
    field: Field, baseline: Baseline, reference: Reference | None = None
) -> GrossErrors:
    layout = field.layout
    runs = _far_steps(field, baseline)
    runs += _on_other_scales(runs.removed_from(field), baseline, fitted=reference is not None)
    values = runs.removed_from(field).values
    return runs + _gross_errors(values, baseline, layout.points, layout.slices, reference)


def _far_steps(field: Field, baseline: Baseline) -> GrossErrors:
    """Buddies confirm each other, so a step that is wrong everywhere would pass for weather."""
    errors = GrossErrors.none()
    far = baseline.may_exceed(GROSS_ERROR_Z)
    reporting = baseline.judged & ~np.isnan(baseline.climate.extreme)
    for at in field.layout.slices:
        seen = at.start + np.flatnonzero(reporting[at])
        if far[seen].sum() < max(len(seen) / 10, MIN_PLACES):
            continue
        sample = seen[:: 1 + len(seen) // SAMPLED_PLACES]
        size = np.abs(baseline.sizes(Matrix(field.values).columns(sample), sample))
        count = np.sum(size > GROSS_ERROR_Z, axis=1)
        wrong = np.flatnonzero((2 * count > np.isfinite(size).sum(axis=1)) & (count >= MIN_PLACES))
        values = np.asarray(field.values[wrong], float)[:, seen]
        rows, columns = np.nonzero(~np.isnan(values))
        normal = baseline.design[wrong] @ baseline.climate.coefficients[:, seen]
        typical = np.nanmedian(size[wrong], axis=1)
        at_errors = values[rows, columns], normal[rows, columns], typical[rows]
        errors += GrossErrors(wrong[rows], seen[columns], *at_errors)
    return errors


def _on_other_scales(field: Field, baseline: Baseline, fitted: bool) -> GrossErrors:
    errors = GrossErrors.none()
    scales = station_scales(field, baseline)
    candidates = np.flatnonzero((scales != "") & baseline.judged)
    if len(field.time) < MIN_RUN or not len(candidates):
        return errors
    buddies = _buddies(field.layout.points, field.layout.slices, baseline.judged, candidates)
    buddies = np.where(baseline.judged[buddies], buddies, -1)[:, :BUDDIES]
    # The station's own spread may be swollen by the run.
    spread = np.where(buddies >= 0, baseline.scale.mean(axis=0)[buddies], np.inf).min(axis=1)
    far = baseline.climate.extreme[candidates] > GROSS_ERROR_Z * spread
    for outputs, near, columns, y in _batches(field.values, candidates[far], buddies[far]):
        for output, others in zip(outputs, near, strict=True):
            own = np.append(output, others[others >= 0])
            values = y[:, np.searchsorted(columns, own)]
            steps, expected, size = runs_on_other_scales(
                field, baseline, scales[output], own, values, fitted
            )
            errors += GrossErrors(
                steps, np.full(len(steps), output), values[steps, 0], expected, size
            )
    return errors


def gross_errors_in(
    values: Array,
    design: Array | None = None,
    *,
    spread: Array | float | None = None,
    points: Array | None = None,
) -> GrossErrors:
    """The same for a plain (time, series) matrix, whose series may each have their own units.

    The climatology is a trimmed regression on `design`, by default a constant. Given a `spread`,
    the values are anomalies with that standard deviation. Only series with `points` have buddies.
    A series' own spikes, such as eruptions, widen its limits.
    """
    n_steps, n_series = values.shape
    if not values.size:
        return GrossErrors.none()
    design = np.ones((n_steps, 1)) if design is None else design
    nowhere = np.zeros(n_series, bool)
    if spread is None:
        # A code that pads a series to the year's end would hide in the spread that it adds.
        climate = trimmed_regression(design, np.ones((1, n_steps)), values, SUSPECT_Z)
        near_zero, negative = signs_of_skew(climate, np.fmin.reduce(values))
        skewed = near_zero & ~negative
        reach = BEYOND_RECORD * _third_largest(values, values - design @ climate.coefficients)
        climate = climate._replace(spread=climate.spread.clip(reach / GROSS_ERROR_Z))
    else:
        zeros = np.zeros((design.shape[1], n_series))
        climate = Climate(zeros, zeros[:1] + spread, zeros[0], np.fmax.reduce(np.abs(values)))
        skewed = nowhere
    # A series that is constant but for a few steps, such as an indicator, has no scale to judge by.
    scale = np.where(climate.spread > 1e-9 * np.abs(climate.mean), climate.spread, np.inf)
    baseline = Baseline(design, np.zeros(n_steps, int), climate, scale, skewed, nowhere)
    return _gross_errors(values, baseline, points, [slice(0, n_series)], None)


def _third_largest(values: Array, anomalies: Array) -> Array:
    """Each series' third largest absolute anomaly. Equal values count once, as codes repeat."""
    order = np.argsort(values, axis=0)
    fresh = np.diff(np.take_along_axis(values, order, 0), axis=0, prepend=-np.inf) > 0
    sizes = np.where(fresh, np.abs(np.take_along_axis(anomalies, order, 0)), 0.0)
    return np.sort(sizes, axis=0)[-min(len(sizes), 3)]


def _gross_errors(
    values: Any,
    baseline: Baseline,
    points: Array | None,
    variables: Sequence[slice],
    reference: Reference | None,
) -> GrossErrors:
    # Most columns of a whole record pass SUSPECT_Z somewhere, and would all be read again.
    limit = GROSS_ERROR_Z if reference is None else SUSPECT_Z
    candidates = np.flatnonzero(baseline.may_exceed(limit))
    if not len(candidates):
        return GrossErrors.none()
    buddies = _buddies(points, variables, baseline.judged, candidates)
    batches = _batches(values, candidates, buddies)
    found = [_buddy_check(baseline, limit, *batch) for batch in batches]
    steps, outputs, size = map(np.concatenate, zip(*found, strict=True))
    if reference is None:
        suspected = np.isin(candidates, outputs)
        batches = _batches(values, candidates[suspected], buddies[suspected, :BUDDIES])
        score, value, expected = _score_by_buddies(baseline, batches, steps, outputs)
    else:
        score, value, expected = score_suspects(reference, values, steps, outputs)
    expected = np.where(baseline.skewed[outputs], expected.clip(0), expected)
    wrong = np.abs(score) > np.where(size > GROSS_ERROR_Z, EXPLAINED_SCORE, CERTAIN_SCORE)
    return GrossErrors(steps[wrong], outputs[wrong], value[wrong], expected[wrong], size[wrong])


def _buddies(
    points: Array | None, variables: Sequence[slice], usable: Array, outputs: Array
) -> Array:
    """Nearest first, padded with -1. Without a position, they are the columns to either side."""
    if points is None:
        return np.zeros((len(outputs), 0), int)
    near = outputs[:, None] + np.outer(np.arange(1, 2 * BUDDIES + 1), [1, -1]).ravel()
    places = Neighbourhood(points, usable)
    placed = np.isin(outputs, places.members)
    if placed.any():
        found = places.others(outputs[placed], near.shape[1])
        near[placed] = -1
        near[placed, : found.shape[1]] = found
    ends = [at.stop for at in variables]
    alike = np.searchsorted(ends, near, "right") == np.searchsorted(ends, outputs, "right")[:, None]
    return np.where((near >= 0) & alike, near, -1)


def _batches(values: Any, outputs: Array, buddies: Array) -> Iterator[tuple[Array, ...]]:
    """Some outputs, their buddies, the sorted columns of both, and those columns' values."""
    if not len(outputs):
        return
    n_steps, n_outputs = values.shape
    count = 1 + min(n_outputs, buddies.size) * n_steps // BAND_VALUES
    for part in np.array_split(np.arange(len(outputs)), min(count, len(outputs))):
        near = buddies[part]
        columns = np.union1d(near[near >= 0], outputs[part])
        yield outputs[part], near, columns, Matrix(values).columns(columns)


def _buddy_check(
    baseline: Baseline, limit: float, outputs: Array, near: Array, columns: Array, y: Array
) -> tuple[Array, Array, Array]:
    """The steps, outputs and sizes of anomalies over `limit` that too few buddies confirm."""
    z = baseline.sizes(y, columns)
    own = z[:, np.searchsorted(columns, outputs)]
    step, which = np.nonzero(np.abs(own) > limit)
    own = own[step, which]
    near = near[which]
    shares = z[step[:, None], np.searchsorted(columns, near)] / own[:, None]
    reports = (near >= 0) & ~np.isnan(shares)
    agree = reports & (reports.cumsum(axis=1) <= BUDDIES) & (shares > CONFIRMING_SHARE)
    # Two must agree, but in a thin network one may be all that there is to ask.
    confirmed = agree.sum(axis=1) >= np.clip(reports.sum(axis=1) // 2, 1, 2)
    # Ice comes and goes cell by cell.
    confirmed |= (baseline.near_floor[near] & (near >= 0))[:, :BUDDIES].any(axis=1)
    suspect = ~confirmed | (np.abs(own) > IMPOSSIBLE_Z)
    return step[suspect], outputs[which[suspect]], np.abs(own[suspect])


def _score_by_buddies(
    baseline: Baseline, batches: Iterator[tuple[Array, ...]], steps: Array, outputs: Array
) -> Array:
    """`score_suspects`, against a factor model of each batch's own columns."""
    result = np.zeros((3, len(steps)))
    for own, _, columns, y in batches:
        y = y[:, baseline.judged[columns]]
        columns = columns[baseline.judged[columns]]
        inside = np.flatnonzero(np.isin(outputs, columns))
        at = steps[inside], np.searchsorted(columns, outputs[inside])
        trusted = y.copy()
        trusted[at] = np.nan
        reference = Reference.of_sample(
            trusted,
            baseline.design,
            baseline.seasons,
            baseline.climate.coefficients[:, columns],
            baseline.scale[:, columns],
        )
        wanted = np.isin(outputs[inside], own)
        result[:, inside[wanted]] = score_suspects(reference, y, *at)[:, wanted]
    return result
