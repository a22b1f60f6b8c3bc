"""Gross errors: values far from their climatology, which no other values bear out.

Every caller applies the same buddy check. Where there is a fitted model, that only picks suspects,
and their leave-one-out score decides.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.core.passes import Matrix, map_columns
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import warn
from climate_oilmm.field import Field
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.quality.baseline import (
    GROSS_ERROR_Z,
    IMPOSSIBLE_Z,
    MIN_PLACES,
    SUSPECT_Z,
    Baseline,
    signs_of_skew,
    trimmed_regression,
)
from climate_oilmm.model.quality.score import score_suspects
from climate_oilmm.model.state import State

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
# The factor and offset from Celsius to each temperature scale.
SCALES = {"degC": (1.0, 0.0), "degF": (1.8, 32.0), "K": (1.0, 273.15)}
# Fewer values in a row are left to the test of single values.
MIN_RUN = 3
# In degrees. A station that is moved, or gets a new screen, changes by far less.
MIN_SHIFT = 12.0
# The station's level is first guessed from this share of its values, as the rest may be wrong.
SOUND_SHARE = 0.1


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

    def __getitem__(self, index: Array) -> GrossErrors:
        return GrossErrors(*(each[index] for each in vars(self).values()))

    def __add__(self, other: GrossErrors) -> GrossErrors:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return GrossErrors(*map(np.concatenate, pairs))

    @property
    def worst(self) -> tuple[int, int]:
        """The step and the output of the largest."""
        return self.steps[self.size.argmax()], self.outputs[self.size.argmax()]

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
        if not len(self):
            return field
        blanked = partial(self.blanked, impute=impute)
        return replace(field, values=map_columns(blanked, field.values, field.values.dtype))

    def warn(self, field: Field) -> None:
        """Name the worst three, if there are any."""
        if not len(self):
            return
        steps, outputs, values, expected, _ = astuple(self[np.argsort(-self.size)[:3]])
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


def find_gross_errors(field: Field, baseline: Baseline, state: State | None = None) -> GrossErrors:
    """`state` is that of the model to which the field is given, if there is one."""
    buddies = _Buddies(field.layout.points, field.layout.slices, baseline.judged)
    runs = _far_steps(field, baseline)
    runs += _on_other_scales(runs.removed_from(field), baseline, buddies, state is not None)
    field = runs.removed_from(field)
    if state is None:
        # Most columns of a whole record pass SUSPECT_Z somewhere, and would all be read again.
        return runs + _unconfirmed(field.values, baseline, buddies, GROSS_ERROR_Z)
    suspects = _unconfirmed(field.values, baseline, buddies, SUSPECT_Z)
    score, expected = score_suspects(state, field, suspects.steps, suspects.outputs)
    expected = np.where(baseline.skewed[suspects.outputs], expected.clip(0), expected)
    least = np.where(suspects.size > GROSS_ERROR_Z, EXPLAINED_SCORE, CERTAIN_SCORE)
    return runs + replace(suspects, expected=expected)[np.abs(score) > least]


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
    skewed = nowhere = np.zeros(n_series, bool)
    if spread is None:
        # A code that pads a series to the year's end would hide in the spread that it adds.
        climate = trimmed_regression(design, np.ones((1, n_steps)), values, SUSPECT_Z)[0]
        coefficients, scale, extreme = climate
        normal = design @ coefficients
        near_zero, negative = signs_of_skew(climate, normal.mean(axis=0), np.fmin.reduce(values))
        skewed = near_zero & ~negative
        scale = scale.clip(BEYOND_RECORD * _third_largest(values, values - normal) / GROSS_ERROR_Z)
    else:
        coefficients = np.zeros((design.shape[1], n_series))
        scale = coefficients[:1] + spread
        extreme = np.fmax.reduce(np.abs(values))
    # A series that is constant but for a few steps, such as an indicator, has no scale to judge by.
    scale = np.where(scale > 1e-9 * np.abs(coefficients[0]), scale, np.inf)
    seasons = np.zeros(n_steps, int)
    baseline = Baseline(design, seasons, coefficients, extreme, scale, skewed, nowhere)
    buddies = _Buddies(points, [slice(0, n_series)], baseline.judged)
    return _unconfirmed(values, baseline, buddies, GROSS_ERROR_Z)


def _third_largest(values: Array, anomalies: Array) -> Array:
    """Each series' third largest absolute anomaly. Equal values count once, as codes repeat."""
    order = np.argsort(values, axis=0)
    fresh = np.diff(np.take_along_axis(values, order, 0), axis=0, prepend=-np.inf) > 0
    sizes = np.where(fresh, np.abs(np.take_along_axis(anomalies, order, 0)), 0.0)
    return np.sort(sizes, axis=0)[-min(len(sizes), 3)]


class _Buddies(NamedTuple):
    """An output's buddies are the nearest `usable` outputs of its own variable."""

    points: Array | None
    variables: Sequence[slice]
    usable: Array

    def batches(self, values: Any, outputs: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Some outputs, their buddies, the sorted columns of both, and those columns' values."""
        if not len(outputs):
            return
        buddies = self._of(outputs)
        n_steps, n_outputs = values.shape
        count = 1 + min(n_outputs, buddies.size) * n_steps // BAND_VALUES
        for part in np.array_split(np.arange(len(outputs)), min(count, len(outputs))):
            near = buddies[part]
            columns = np.union1d(near[near >= 0], outputs[part])
            yield outputs[part], near, columns, Matrix(values).columns(columns)

    def _of(self, outputs: Array) -> Array:
        """Nearest first, and -1 for none. Without a position, they are the columns beside it."""
        if self.points is None:
            return np.zeros((len(outputs), 0), int)
        near = outputs[:, None] + np.outer(np.arange(1, 2 * BUDDIES + 1), [1, -1]).ravel()
        places = Neighbourhood(self.points, self.usable)
        if (placed := np.isin(outputs, places.members)).any():
            found = places.others(outputs[placed], near.shape[1])
            near[placed] = -1
            near[placed, : found.shape[1]] = found
        variable = np.digitize(np.c_[outputs, near], [at.stop for at in self.variables])
        alike = (near >= 0) & (variable[:, 1:] == variable[:, :1])
        return np.where(alike & self.usable.take(near, mode="clip"), near, -1)


def _far_steps(field: Field, baseline: Baseline) -> GrossErrors:
    """Buddies confirm each other, so a step that is wrong everywhere would pass for weather."""
    errors = GrossErrors.none()
    far = baseline.may_exceed(GROSS_ERROR_Z)
    reporting = baseline.judged & ~np.isnan(baseline.extreme)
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
        normal = baseline.design[wrong] @ baseline.coefficients[:, seen]
        typical = np.nanmedian(size[wrong], axis=1)
        at_errors = values[rows, columns], normal[rows, columns], typical[rows]
        errors += GrossErrors(wrong[rows], seen[columns], *at_errors)
    return errors


def _on_other_scales(
    field: Field, baseline: Baseline, buddies: _Buddies, fitted: bool
) -> GrossErrors:
    """Runs of a station's temperatures that are on another scale, as Fahrenheit among Celsius."""
    errors = GrossErrors.none()
    for block, at in zip(field.layout.blocks, field.layout.slices, strict=True):
        plain = not isinstance(field, Scored) and not baseline.skewed[at].any()
        scale = temperature_unit(block.attrs.get("units") or ("degC" if plain else None))
        # The cells of a grid cannot differ in their units.
        if not scale or len(block.places.dims) > 1 or len(field.time) < MIN_RUN:
            continue
        # The station's own spread may be swollen by the run.
        far = baseline.extreme[at] > GROSS_ERROR_Z * baseline.scale[:, at].mean(axis=0).min()
        suspects = at.start + np.flatnonzero(far & baseline.judged[at])
        for outputs, near, columns, y in buddies.batches(field.values, suspects):
            for output, others in zip(outputs, near[:, :BUDDIES], strict=True):
                if len(own := np.append(output, others[others >= 0])) > 1:
                    values = y[:, np.searchsorted(columns, own)]
                    errors += _wrong_runs(field, baseline, scale, own, values, fitted)
    return errors


def _wrong_runs(
    field: Field, baseline: Baseline, scale: str, columns: Array, y: Array, fitted: bool
) -> GrossErrors:
    """Of a station, whose buddies follow it in `columns`.

    A long run bends the station's own climatology, so that counts only if it is a `fitted` model's.
    Each value is compared with what the buddies imply, both as it came and converted.
    """
    steps = np.flatnonzero(~np.isnan(y[:, 0]))
    outputs = np.full(len(steps), columns[0])
    y = y[steps]
    normals = baseline.design[steps] @ baseline.coefficients[:, columns]
    anomaly = pd.DataFrame((y - normals)[:, 1:]).median(axis=1).fillna(0).to_numpy()
    native = anomaly + (normals[:, 0] if fitted else np.median(normals[:, 1:], axis=1))
    spread = np.median(baseline.scale[:, columns[1:]], axis=1)[baseline.seasons[steps]]
    values = y[:, 0]
    implied = native
    degrees = spread
    if isinstance(field, Scored):
        values, implied = field.in_units(steps, outputs, native)
        degrees = field.in_units(steps, outputs, native + spread)[1] - implied

    least_shift = (SUSPECT_Z * degrees).clip(MIN_SHIFT)
    wrong = np.zeros(len(steps), bool)
    factor, offset = SCALES[scale]
    for other_factor, other_offset in (SCALES[other] for other in SCALES if other != scale):
        converted = (values - other_offset) / other_factor * factor + offset
        level = 0.0 if fitted else _level(values - implied, converted - implied)
        found = _runs(values - implied - level, converted - implied - level, least_shift)
        if not isinstance(field, Scored):
            native = np.where(found, implied + level, native)
        wrong |= found
    return GrossErrors(steps, outputs, y[:, 0], native, np.abs(y[:, 0] - native) / spread)[wrong]


def _level(as_given: Array, converted: Array) -> float:
    """The station's usual difference from its buddies, in the values that need no conversion."""
    too_high = np.median(as_given - converted) > 0
    guess = np.quantile(as_given, SOUND_SHARE if too_high else 1 - SOUND_SHARE)
    sound = np.abs(as_given - guess) <= np.abs(converted - guess)
    return float(np.median(as_given[sound]) if sound.any() else guess)


def _runs(as_given: Array, converted: Array, least_shift: Array) -> Array:
    """Marks the runs of departures that are large, and that the conversion all but removes."""
    nearer = np.abs(converted) < np.abs(as_given)
    wrong = np.zeros(len(nearer), bool)
    for start, stop in np.flatnonzero(np.diff(nearer, prepend=False, append=False)).reshape(-1, 2):
        if stop - start >= MIN_RUN:
            run = slice(start, stop)
            limit = np.maximum(least_shift[run], 3 * np.median(np.abs(converted[run])))
            wrong[run] = np.median(np.abs(as_given[run]) / limit) > 1
    return wrong


def _unconfirmed(values: Any, baseline: Baseline, buddies: _Buddies, limit: float) -> GrossErrors:
    batches = buddies.batches(values, np.flatnonzero(baseline.may_exceed(limit)))
    return sum((_buddy_check(baseline, limit, *batch) for batch in batches), GrossErrors.none())


def _buddy_check(
    baseline: Baseline, limit: float, outputs: Array, near: Array, columns: Array, y: Array
) -> GrossErrors:
    """The anomalies over `limit` that too few buddies confirm. They imply their own mean size."""
    z = baseline.sizes(y, columns)
    step, which = np.nonzero(np.abs(z[:, np.searchsorted(columns, outputs)]) > limit)
    outputs = outputs[which]
    near = near[which]
    at = step, np.searchsorted(columns, outputs)
    others = z[step[:, None], np.searchsorted(columns, near)]
    reports = (near >= 0) & ~np.isnan(others)
    asked = reports & (reports.cumsum(axis=1) <= BUDDIES)
    agree = asked & (others / z[at][:, None] > CONFIRMING_SHARE)
    # Two must agree, but in a thin network one may be all that there is to ask.
    confirmed = agree.sum(axis=1) >= np.clip(reports.sum(axis=1) // 2, 1, 2)
    # Ice comes and goes cell by cell.
    confirmed |= (baseline.near_floor[near] & (near >= 0))[:, :BUDDIES].any(axis=1)

    sound = asked & (np.abs(others) <= limit)
    usual = np.sum(others, axis=1, where=sound) / sound.sum(axis=1).clip(1)
    expected = np.vecdot(baseline.design[step], baseline.coefficients.T[outputs])
    expected += usual * baseline.scale[baseline.seasons[step], outputs]
    expected[baseline.skewed[outputs] & (expected < 0)] = 0
    found = GrossErrors(step, outputs, y[at], expected, np.abs(z[at]))
    return found[~confirmed | (found.size > IMPOSSIBLE_Z)]
