"""A gamma distribution with a mass at zero, for amounts such as precipitation."""

import re
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import gammaincc, gammainccinv, gammaln, ndtr, ndtri

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.model.marginals.transforms import Marginal, MarginalFit, Sample

# The inverse is read from a table, which is twenty times faster. So shapes are rounded to its rows,
# by far less than a record can tell apart.
SHAPES = np.geomspace(0.1, 1000, 128)
# The table's columns: normal scores among the wet values alone.
WET_SCORES = np.linspace(-6, 10, 641)
# The months and places around count as so many values of a place's own month. The harder a
# parameter is to estimate, the more they count.
DRY_PRIOR_COUNT = 4
MEAN_PRIOR_COUNT = 12
SHAPE_PRIOR_COUNT = 40
# No place is certain to be wet, or dry, as the other outcome would have an infinite score.
MIN_PROBABILITY = 1e-4
AMOUNT_NAMES = re.compile(r"pr|tp|ppt|rr|pre|prate|.*(prec|prcp|(?<![a-z])rain|snowfall|runoff).*")
AMOUNT_UNITS = re.compile(r"(mm|kg ?m-2|kg/m2)[ /]+(s|h|hr|d|day|month|year)(-1)?")
# Values that are symmetric and never negative stay under twice their mean.
SKEWED_MAX_OVER_MEAN = 2.5
# Amid dry steps a real storm looks like a gross error. Up to so many times the others' maximum,
# it counts toward the distribution.
MAX_STORM_RATIO = 4.0


class Gamma(Marginal):
    """The parameters are the probability of zero, and the shape and mean of the other values."""

    name = "gamma"
    is_amount = True

    @classmethod
    def suits(cls, sample: Sample) -> bool:
        """Never negative, and either labelled as an amount or skewed with no ceiling."""
        low = sample.low[sample.active]
        high = sample.high[sample.active]
        if not (high > 0).any() or np.any(sample.low < -sample.trace):
            return False
        attrs = sample.block.attrs
        names = sample.block.name, attrs.get("standard_name", "")
        if any(AMOUNT_NAMES.fullmatch(str(name).lower()) for name in names):
            return True
        if AMOUNT_UNITS.fullmatch(re.sub(r"[*^]", "", str(attrs.get("units")))):
            return True
        capped = np.sum(high == high.max()) > max(len(high) / 4, 2)
        if capped or np.mean(high > 10 * low) < 0.5:
            return False
        mean = sample.values.map(lambda y, _: np.nansum(y, axis=0)) / sample.count.clip(1)
        return bool(np.mean(high > SKEWED_MAX_OVER_MEAN * mean[sample.active]) > 0.5)

    @classmethod
    def fit(cls, sample: Sample) -> MarginalFit:
        limit = MAX_STORM_RATIO * sample.high
        sums = sample.values.map(partial(_seasonal_sums, sample.in_season, sample.trace, limit))
        parameters = _pooled(sums, Neighbourhood(sample.points, sample.kept))
        parameters[0][:, np.isinf(sample.trace)] = 1 - MIN_PROBABILITY
        return MarginalFit(parameters, 1 - sums[1].sum() / sums[0].sum())

    @property
    def mean(self) -> Array:
        return (1 - self.parameters[0]) * self.parameters[2]

    def level(self, typical: Array) -> Array:
        # A wrong mean moves the scores by about its relative error, times the root of the shape.
        return np.log(self.mean) * np.sqrt(np.median(self.parameters[1][:, typical]))

    @property
    def floor(self) -> float:
        return 0.0

    @property
    def floor_score(self) -> Array:
        return ndtri(self.parameters[0])

    def to_scores(self, values: Array) -> Array:
        dry, _, wet_mean = self.parameters[:3]
        shape = SHAPES[self._table_rows()]
        above = (1 - dry) * gammaincc(shape, shape * values / wet_mean)
        return -ndtri(above.clip(1e-300))

    def to_values(self, scores: Array) -> Array:
        dry, _, wet_mean = self.parameters[:3]
        above = ndtr(-np.minimum(scores, 30)) / (1 - dry)
        wet_scores = -ndtri(np.minimum(above, 1))
        position = np.fmax(wet_scores - WET_SCORES[0], 0) / np.diff(WET_SCORES[:2])
        left = np.minimum(position.astype(np.intp), len(WET_SCORES) - 2)
        roots = _cube_roots()
        index = left + len(WET_SCORES) * self._table_rows()
        low = roots[index]
        root = low + (position - left) * (roots[index + 1] - low)
        return root * root * root * wet_mean * np.heaviside(1 - above, 0)

    def log_jacobian(self, values: Array) -> Array:
        dry, _, wet_mean = self.parameters[:3]
        shape = SHAPES[self._table_rows()]
        scaled = shape * values / wet_mean
        wet = shape * np.log(scaled) - scaled - gammaln(shape) - np.log(values)
        return np.log1p(-dry) + wet + (self.to_scores(values) ** 2 + LOG_2PI) / 2

    def _table_rows(self) -> Array:
        steps = np.log(self.parameters[1] / SHAPES[0]) / np.log(SHAPES[1] / SHAPES[0])
        return np.rint(np.fmax(steps, 0)).clip(max=len(SHAPES) - 1).astype(np.intp)


def shape_of(log_gap: Array) -> Array:
    """From log(mean) - mean(log), by Minka's approximation to the maximum of the likelihood."""
    gap = log_gap.clip(1e-6)
    return ((3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)).clip(*SHAPES[[0, -1]])


@cache
def _cube_roots() -> Array:
    """Of a gamma variable of mean one, which makes it nearly linear in its score."""
    return np.cbrt(gammainccinv(SHAPES[:, None], ndtr(-WET_SCORES)) / SHAPES[:, None]).ravel()


def _seasonal_sums(
    in_season: Array, trace: Array, limit: Array, tile: Array, columns: slice
) -> Array:
    """(4, season, place): the counts of all and of wet values, and the wet ones' sums and logs."""
    tile[tile > limit[columns]] = np.nan
    wet = tile > trace[columns]
    parts = ~np.isnan(tile), wet, np.where(wet, tile, 0.0), np.log(np.where(wet, tile, 1.0))
    return np.stack([in_season @ part for part in parts])


def _pooled(sums: Array, places: Neighbourhood) -> Array:
    """The parameters, each shrunk toward those of the months and places around."""
    count, wet, total, logs = sums
    window = season_window(np.arange(len(count)), len(count))
    others = places.averaging(count.sum(0))

    def around(values: Array) -> Array:
        return values + 3 * (others @ values.T).T

    def ratio(top: Array, bottom: Array, prior: Any, weight: float = 0.01) -> Array:
        return (top + weight * prior) / (bottom + weight)

    def wide(top: Array, bottom: Array) -> Array:
        usual = ratio(top.sum(), bottom.sum(), 1.0, 1e-300)
        return ratio(around(window @ top), around(window @ bottom), usual)

    def by_month(top: Array, bottom: Array, weight: float) -> Array:
        """Toward the place's own level in the months around, with the region's sharper cycle."""
        region = wide(top, bottom)
        cycle = ratio(around(top), around(bottom), region, 1) / region.clip(1e-300)
        return ratio(top, bottom, ratio(window @ top, window @ bottom, region, 1) * cycle, weight)

    log_gaps = wet * np.log(total.clip(1e-300) / wet.clip(1)) - logs
    degrees = (wet - 1).clip(0)
    # The rarer of the two kinds has the more telling ratio.
    dry = by_month(count - wet, count, DRY_PRIOR_COUNT)
    rainy = by_month(wet, count, DRY_PRIOR_COUNT)
    probability = (dry / (dry + rainy)).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    shape = shape_of(ratio(log_gaps, degrees, wide(log_gaps, degrees), SHAPE_PRIOR_COUNT))
    return np.stack([probability, shape, by_month(total, wet, MEAN_PRIOR_COUNT)])
