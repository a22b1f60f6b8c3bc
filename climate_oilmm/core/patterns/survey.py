"""The first pass: which outputs have data, which never vary, and which values look wrong."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Arrays, Matrix, TileFunction

MIN_VALUES = 2
# Fewer equal values than these can be chance, in data rounded to a tenth of a degree.
MIN_CONSTANT = 5
MIN_SEASON_CONSTANT = 6
# In rising order, as they are searched by bisection.
MISSING_CODES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 32767, 32768, 99999])
FILL_VALUES_FROM = 1e19
# A value at fewer outputs is as likely mistyped.
MIN_FLAGGED = 3


@dataclass(frozen=True)
class Survey:
    """`by_step` and `count` are the numbers of values at each step, of outputs that vary, and of
    each output. `held` is (season, output): an output's one value in that season, or NaN."""

    by_step: Array
    count: Array
    low: Array
    high: Array
    held: Array
    fingerprint: Array
    code: Array
    code_step: Array

    @cached_property
    def kept(self) -> Array:
        """A few equal values, beside far longer records, are a stuck gauge and not a constant."""
        varies = self.count[self.low < self.high]
        brief = self.count < np.median(varies) / 4 if len(varies) else False
        stuck = (self.low == self.high) & (self.count >= MIN_CONSTANT) & brief
        return (self.count >= MIN_VALUES) & ~stuck

    @cached_property
    def constant(self) -> Array:
        enough = self.count >= min(MIN_CONSTANT, len(self.by_step))
        return self.kept & enough & (self.low == self.high)

    @cached_property
    def active(self) -> Array:
        return self.kept & ~self.constant

    @property
    def complete(self) -> bool:
        return bool(np.all(self.count[self.active] == len(self.by_step)))

    @property
    def votes(self) -> Array:
        """Copies of one series share one vote; otherwise a factor would be spent on them."""
        _, group, size = np.unique(self.fingerprint, return_inverse=True, return_counts=True)
        return np.where(self.count >= 12, 1 / size[group], 1.0) * self.active

    def suspect(self, outputs: slice = slice(None)) -> tuple[int, int, float] | None:
        """The step, output and value of an infinity, or of a missing-data code among others."""
        low = self.low[outputs]
        high = self.high[outputs]
        code = self.code[outputs]
        wrong = np.isinf(code)
        if np.any(low <= high):
            least = np.nanmin(low)
            most = np.nanmax(high)
            margin = (most - least) / 5
            wrong |= (code < least - margin) | (code > most + margin)
        if not wrong.any():
            return None
        output = int(np.arange(len(self.code))[outputs][wrong.argmax()])
        return int(self.code_step[output]), output, float(self.code[output])

    def flag(self, outputs: slice) -> tuple[float, Array] | None:
        """A value that several outputs share, further from all others than those range over.

        It comes with the outputs that hold it.
        """
        kept = np.arange(len(self.low))[outputs][self.kept[outputs]]
        for sign, near, far in ((1, self.low, self.high), (-1, -self.high, -self.low)):
            value = np.fmin.reduce(near[kept], initial=np.inf)
            holders = kept[near[kept] == value]
            others = kept[near[kept] > value]
            if len(others) < 2 or 2 * near[others].min() - far[others].max() <= value:
                continue
            # A summit is far from all the others too, but never joins them and is never steady.
            steady = self.constant[holders] | (self.held[:, holders] == sign * value).any(axis=0)
            if steady.any() or np.sum(far[holders] >= near[others].min()) >= MIN_FLAGGED:
                return sign * float(value), holders
        return None


def survey(
    matrix: Matrix, seasons: Array, also: TileFunction | None = None,
    beside: TileFunction | None = None, **per_output: Array,
) -> tuple[Survey, Arrays]:  # fmt: skip
    """In the same pass, `also` gives sums over the tiles without gaps, and `beside` columns."""
    found = matrix.sweep(partial(_survey_tile, seasons, also, beside), **per_output)
    names = ("by_step", "count", "low", "high", "held", "fingerprint", "code", "code_step")
    return Survey(*(found.pop(name) for name in names)), found


def _survey_tile(
    seasons: Array, also: TileFunction | None, beside: TileFunction | None, y: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    n, width = y.shape
    seen = ~np.isnan(y)
    count = seen.sum(axis=0)
    held = np.full((int(seasons.max()) + 1, width), np.nan)
    low, high = np.full((2, width), np.nan)
    for season in np.unique(seasons):
        part = y[seasons == season]
        least = np.fmin.reduce(part)
        most = np.fmax.reduce(part)
        low = np.fmin(low, least)
        high = np.fmax(high, most)
        same = np.flatnonzero(least == most)
        same = same[np.isfinite(part[:, same]).sum(axis=0) >= MIN_SEASON_CONSTANT]
        held[season, same] = least[same]

    code = np.full(width, np.nan)
    code_step = np.zeros(width, np.int32)
    extremes = np.where(_is_code(low), low, np.where(_is_code(high), high, np.nan))
    for j in np.flatnonzero(~np.isnan(extremes)):
        code[j] = extremes[j]
        code_step[j] = np.argmax(y[:, j] == extremes[j])
        others = y[y[:, j] != extremes[j], j]
        low[j] = np.fmin.reduce(others, initial=np.nan)
        high[j] = np.fmax.reduce(others, initial=np.nan)
        if np.isinf([low[j], high[j]]).any():
            code[j] = np.inf
            code_step[j] = np.argmax(np.isinf(y[:, j]))
            low[j] = high[j] = np.nan

    columns = beside(y, given)[1] if beside else {}
    if count.sum() < y.size or np.isinf(code).any():
        y = np.where(np.isfinite(y), y, 0.0)
    fingerprint = np.einsum("t,tj->j", np.cos(np.arange(n) ** 1.5), y).astype(np.float64)
    columns |= {"count": count, "low": low, "high": high, "held": held, "fingerprint": fingerprint}
    columns |= {"code": code, "code_step": code_step}
    sums = {"by_step": seen[:, low != high].sum(axis=1)}
    if also is None or np.any((count >= MIN_VALUES) & (count < n) & (low != high)):
        return sums, columns
    return sums | also(y, given | {"active": (count == n) & (low != high)})[0], columns


def _is_code(values: Array) -> Array:
    size = np.abs(values)
    nearest = MISSING_CODES[np.searchsorted((MISSING_CODES[1:] + MISSING_CODES[:-1]) / 2, size)]
    return (np.abs(size - nearest) <= 1e-6 * nearest) | (size >= FILL_VALUES_FROM)
