"""Column statistics: which outputs have data, which never vary, and which values are invalid."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix, Summed

# One value has no anomaly.
MIN_VALUES = 2
# Fewer equal values than these can be chance, in data rounded to a tenth of a degree.
MIN_CONSTANT = 5
# A season has twelve chances at each place to be constant by accident, so it needs one more.
MIN_SEASON_CONSTANT = MIN_CONSTANT + 1
# Of either sign. In rising order, as they are searched by bisection.
MISSING_CODES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 32767, 32768, 99999])
# CMIP's fill value is 1e20 and netCDF's is 1e37.
FILL_VALUES_FROM = 1e19
# A place's own record is not set so many times by one value, unless that is a code.
MIN_REPEATS = 3


class ColumnStatistics(NamedTuple):
    """All are by output, but `by_step`: the number of values at each step, in outputs that vary.

    `code` is an extreme that is infinite or may be a missing-value code, first seen at `code_step`.
    It occurs `code_count` times, and `low` and `high` leave it out. `seasonal_constant` is (season,
    output): an output's only value in that season, or NaN. Equal series have equal `checksum`s.
    """

    by_step: Summed
    count: Array  # type: ignore[assignment]
    low: Array
    high: Array
    seasonal_constant: Array
    checksum: Array
    code: Array
    code_step: Array
    code_count: Array

    @property
    def kept(self) -> Array:
        """A few equal values, beside far longer records, are a stuck gauge and not a constant."""
        varying = self.count[self.low < self.high]
        brief = self.count < np.median(varying) / 4 if len(varying) else False
        stuck = (self.low == self.high) & (self.count >= MIN_CONSTANT) & brief
        return (self.count >= MIN_VALUES) & ~stuck

    @property
    def constant(self) -> Array:
        return self.kept & ~self.active

    @property
    def active(self) -> Array:
        enough = self.count >= min(MIN_CONSTANT, len(self.by_step))
        return self.kept & ~(enough & (self.low == self.high))

    @property
    def complete(self) -> bool:
        return bool(np.all(self.count[self.active] == len(self.by_step)))

    @property
    def duplicate_weights(self) -> Array:
        """1 / k for each of k copies of a series; otherwise a factor would be spent on them."""
        _, group, copies = np.unique(self.checksum, return_inverse=True, return_counts=True)
        # Shorter series may be equal by chance.
        return np.where(self.count >= 12, 1 / copies[group], 1.0) * self.active

    def invalid_value(
        self, outputs: slice = slice(None), possible: float = -np.inf
    ) -> tuple[int, int, float] | None:
        """The step, output and value of an infinity, or of a code: out of range, or too frequent.

        Positive values up to `possible` are in range, whatever the others are.
        """
        low = self.low[outputs]
        high = self.high[outputs]
        code = self.code[outputs]
        invalid = np.isinf(code)
        if np.any(low <= high):
            least = np.nanmin(low)
            most = np.nanmax(high)
            margin = (most - least) / 5
            # Amounts start at zero, and a record may be twice the one before.
            ceiling = 2 * most if least == 0 else most + margin
            invalid |= (code < least - margin) | (code > max(ceiling, possible))
            apart = (code < low - margin) | (code > high + margin)
            invalid |= apart & (self.code_count[outputs] >= MIN_REPEATS)
        if not invalid.any():
            return None
        output = (outputs.start or 0) + int(invalid.argmax())
        return int(self.code_step[output]), output, float(self.code[output])


def column_statistics(matrix: Matrix) -> ColumnStatistics:
    """One pass, with no regard to seasons."""
    return matrix.map(lambda y, _: tile_statistics(y))


def tile_statistics(y: Array, seasons: Array | None = None) -> ColumnStatistics:
    """One tile's part, for passes that gather more than this."""
    n_steps, width = y.shape
    seasons = np.zeros(n_steps, int) if seasons is None else seasons
    missing = np.isnan(y)
    has_gaps = missing.any()
    count = n_steps - missing.sum(axis=0) if has_gaps else np.full(width, n_steps)
    by_season = seasons == np.arange(seasons.max() + 1)[:, None]
    least, most = np.full((2, len(by_season), width), np.nan)
    for season in np.unique(seasons):
        part = y[by_season[season]]
        least[season] = np.fmin.reduce(part)
        most[season] = np.fmax.reduce(part)
    low = np.fmin.reduce(least)
    high = np.fmax.reduce(most)
    same = least == most
    tied = np.flatnonzero(same.any(axis=0))
    same[:, tied] &= by_season.astype(float) @ np.isfinite(y[:, tied]) >= MIN_SEASON_CONSTANT
    seasonal_constant = np.where(same, least, np.nan)

    code = np.where(_is_code(low), low, np.where(_is_code(high), high, np.nan))
    code_step, code_count = np.zeros((2, width), np.int32)
    for j in np.flatnonzero(~np.isnan(code)):
        code_step[j] = np.argmax(y[:, j] == code[j])
        others = y[y[:, j] != code[j], j]
        code_count[j] = n_steps - len(others)
        low[j] = np.fmin.reduce(others, initial=np.nan)
        high[j] = np.fmax.reduce(others, initial=np.nan)
        if np.isinf([low[j], high[j]]).any():
            code[j] = np.inf
            code_step[j] = np.argmax(np.isinf(y[:, j]))
            low[j] = high[j] = np.nan

    if has_gaps or np.isinf(code).any():
        y = np.where(np.isfinite(y), y, 0.0)
    # Unlike BLAS, einsum rounds every column alike, wherever it lies in the tile.
    checksum = np.einsum("t,tj->j", checksum_weights(np.arange(n_steps)), y)
    varies = low != high
    by_step = np.sum(~missing & varies, axis=1) if has_gaps else np.full(n_steps, varies.sum())
    return ColumnStatistics(
        by_step, count, low, high, seasonal_constant, checksum, code, code_step, code_count
    )


def checksum_weights(positions: Array) -> Array:
    """No two sets of positions have the same sum of these."""
    return 2 + np.cos(positions**1.5)


def _is_code(values: Array) -> Array:
    size = np.abs(values)
    nearest = MISSING_CODES[np.searchsorted((MISSING_CODES[1:] + MISSING_CODES[:-1]) / 2, size)]
    return (np.abs(size - nearest) <= 1e-6 * nearest) | (size >= FILL_VALUES_FROM)
