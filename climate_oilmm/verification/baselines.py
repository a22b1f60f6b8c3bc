"""The forecasts that a new method has to beat, for a batch of starts at once.

They take gaps, have a spread that follows the seasons, and count the error of their own climatology
in that spread. Records are (row, place) arrays of equally spaced steps, NaN where missing, and
forecasts are (start, lead, place).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy.special import ndtr, ndtri

from climate_oilmm.core.arrays import HALF_STEP, Array
from climate_oilmm.core.distributions import LEVELS, Gaussian, Quantiles, order_statistics
from climate_oilmm.verification.climatology import HarmonicRegression, Normals, ratio, regress
from climate_oilmm.verification.schedule import Fold

BASELINES = ("climatology", "climatology_trend", "persistence", "persistence_trend", "lim")
# The linear inverse model's EOFs. A propagator has m * m entries, so a short record gets fewer.
LIM_MODES = 12
STEPS_PER_LIM_MODE = 10
# A step is of the same season, or hour, within this share of the cycle: half a month, or an hour.
SAME_PHASE = 1 / 24 - 1e-9
# Fewer values than this make no empirical distribution.
LEAST_CASES = 3


@dataclass(frozen=True)
class Predictand:
    """What is forecast: a mean with the weights `window` over the steps up to each of `leads`.

    `periods` are the cycles' lengths in steps.
    """

    leads: Array
    periods: Sequence[float] = ()
    window: Array = field(default_factory=lambda: np.ones(1))

    def of(self, record: Array) -> Array:
        """The window's mean at each row, NaN unless it is whole."""
        width = len(self.window)
        if width == 1:
            return record
        n_whole = len(record) - width + 1
        means = sum(weight * record[i : i + n_whole] for i, weight in enumerate(self.window))
        return np.concatenate([np.full((width - 1, record.shape[1]), np.nan), means])


@dataclass(frozen=True)
class PrincipalComponents:
    """A fold's leading components, (row, mode), and their lag-one propagator.

    `states` has the last of them that each start sees, and `ages` how many steps old those are.
    """

    series: Array
    propagator: Array
    states: Array
    ages: Array

    @classmethod
    def fit(
        cls, record: Array, weights: Array, fold: Fold, periods: Sequence[float]
    ) -> PrincipalComponents:
        """From the whole field, or from places spread over it."""
        n_training = fold.n_training(len(record))
        regression = HarmonicRegression(fold.usable(record), n_training, periods, trend=True)
        root = np.sqrt(weights)
        series, patterns, noise = _leading_eofs(regression.anomalies, regression.seen, root)
        present = regression.seen.sum(axis=1) > 0
        pairs = present[1:] & present[:-1]
        propagator = np.linalg.lstsq(series[:-1][pairs], series[1:][pairs])[0]
        propagator /= np.abs(np.linalg.eigvals(propagator)).max(initial=1.0)

        rows = np.where(np.isfinite(record).any(axis=1), np.arange(len(record)), -len(record))
        last = np.maximum.accumulate(rows)[fold.inits]
        anomalies = (record[last.clip(0)] - regression.trained_mean(last)) * root
        seen = np.isfinite(anomalies) & (last >= 0)[:, None]
        states = regress((patterns * root).T, anomalies.T, seen.T, noise)
        return cls(series, propagator, states.T, fold.inits - last)


class Baselines:
    """The `BASELINES` of one fold, at any of the field's places.

    `reduced` is the record of another function of the window's steps, which `empirical` then infers
    from the forecasts of their mean.
    """

    def __init__(
        self,
        record: Array,
        fold: Fold,
        predictand: Predictand,
        components: PrincipalComponents,
        reduced: Array | None = None,
    ) -> None:
        self._fold = fold
        self._predictand = predictand
        self._usable = fold.usable(record)
        self._means = predictand.of(self._usable)
        self._is_mean = reduced is None
        self._targets = self._means
        if reduced is not None:
            self._targets = np.where(np.isnan(self._means), np.nan, reduced)
        self._level = _Persistence(record, *self._regressions(trend=False))
        self._trended = _Persistence(record, *self._regressions(trend=True))
        self._lim = _InverseModel(self._trended, components, predictand)

    def gaussian(self, starts: slice) -> dict[str, Gaussian]:
        """The forecasts from these of the fold's starts."""
        inits = self._fold.inits[starts]
        leads = self._predictand.leads
        rows = inits[:, None] + leads
        level = self._level.target.at(inits)
        trended = self._trended.target.at(inits)
        return {
            "climatology": level.forecast(rows),
            "climatology_trend": trended.forecast(rows),
            "persistence": self._level.forecast(level, inits, leads),
            "persistence_trend": self._trended.forecast(trended, inits, leads),
            "lim": trended.forecast(rows, *self._lim.anomalies(starts)),
        }

    def empirical(self, starts: slice) -> dict[str, Quantiles]:
        """The same season of the other years, and the other baselines in that shape.

        Each baseline moves its normal scores as far as it departs from the Gaussian climatology.
        """
        gaussians = self.gaussian(starts)
        climatology = gaussians["climatology"]
        usual = np.empty((len(LEVELS), *climatology.mean.shape))
        for i, init in enumerate(self._fold.inits[starts]):
            known = self._targets[: max(init + 1, self._fold.n_training(len(self._targets)))]
            for j, row in enumerate(init + self._predictand.leads):
                usual[:, i, j] = _seasonal_quantiles(known, row, self._predictand.periods)
        forecasts = {}
        for name, gaussian in gaussians.items():
            scores = ratio(gaussian.quantile(LEVELS) - climatology.mean, climatology.std)
            if not self._is_mean:
                scores = self._regressed(scores)
            values = order_statistics(usual, ndtr(np.nan_to_num(scores)), len(LEVELS))
            forecasts[name] = Quantiles(np.where(np.isnan(gaussian.mean), np.nan, values))
        return forecasts

    def _regressed(self, scores: Array) -> Array:
        """From Gaussian quantiles of the mean's normal score to those of the function's."""
        correlation = self._correlation
        variance = ratio(scores.var(axis=0), ndtri(LEVELS).var())
        spread = np.sqrt(1 + correlation**2 * (variance - 1))
        return correlation * scores.mean(axis=0) + np.multiply.outer(ndtri(LEVELS), spread)

    @cached_property
    def _correlation(self) -> Array:
        """Between the anomalies of the window's mean and of the function, at each place."""
        n_training = self._fold.n_training(len(self._targets))
        periods = self._predictand.periods
        own = HarmonicRegression(self._targets, n_training, periods, trend=False).anomalies
        mean = self._level.target.anomalies
        norms = np.linalg.norm(own, axis=0) * np.linalg.norm(mean, axis=0)
        return ratio(np.sum(own * mean, axis=0), norms).clip(-1, 1)

    def _regressions(self, *, trend: bool) -> tuple[HarmonicRegression, HarmonicRegression]:
        """Of single steps, which forecasts start from, and of the window's mean."""
        periods = self._predictand.periods
        window = self._predictand.window
        n_training = self._fold.n_training(len(self._usable))
        steps = HarmonicRegression(self._usable, n_training, periods, trend=trend)
        if len(window) == 1:
            return steps, steps
        overlap = 1 / (window @ window)
        target = HarmonicRegression(self._means, n_training, periods, trend=trend, overlap=overlap)
        return steps, target


class _Persistence:
    """Forecasts a place's last observed anomaly, times its own regression slope at that lag.

    A slope for each lag does better than powers of the slope at lag one, as climate anomalies have
    more than one time scale. An anomaly older than the longest lead is not used.
    """

    def __init__(
        self, record: Array, steps: HarmonicRegression, target: HarmonicRegression
    ) -> None:
        self.steps = steps
        self.target = target
        self._record = record
        self._slopes: dict[int, Array] = {}

    def forecast(self, target: Normals, inits: Array, leads: Array) -> Gaussian:
        steps = target if self.steps is self.target else self.steps.at(inits)
        rows = inits[:, None] - np.arange(leads.max() + 1)
        recent = self._record[rows.clip(0)] - steps.mean(rows)
        recent[rows < 0] = np.nan
        age = np.isfinite(recent).argmax(axis=1, keepdims=True)
        last = np.take_along_axis(recent, age, axis=1)

        slope = np.zeros((len(inits), len(leads), age.shape[-1]))
        for old in np.unique(age):
            slopes = [self._slope(lead + old) for lead in leads]
            np.copyto(slope, slopes, where=(age == old) & np.isfinite(last))
        # A correlation below one leaves some variance.
        slope = np.minimum(slope, 0.999 * np.sqrt(ratio(target.variance, steps.variance)))
        anomaly = slope * np.nan_to_num(last)
        variance = target.variance - slope**2 * steps.variance
        return target.forecast(inits[:, None] + leads, anomaly, variance, exposure=1 - slope)

    def _slope(self, lag: int) -> Array:
        if lag not in self._slopes:
            products = np.einsum(
                "tp,tp->p", self.target.anomalies[lag:], self.steps.anomalies[:-lag]
            )
            squares = _sum_seen(self.steps.squares[:-lag], self.target.seen[lag:])
            self._slopes[lag] = ratio(products, squares + self.steps.variance).clip(0)
        return self._slopes[lag]


class _InverseModel:
    """Steps the leading principal components forward with their lag-one propagator.

    This is a linear inverse model, after Penland and Magorian (1993). Its variance is that of its
    own past errors by place and lead, so it includes what the EOFs leave out.
    """

    def __init__(
        self, trended: _Persistence, components: PrincipalComponents, predictand: Predictand
    ) -> None:
        self._target = trended.target
        self._components = components
        self._predictand = predictand
        self._patterns = regress(components.series, trended.steps.anomalies, trended.steps.seen, 1)
        self._squares = self._target.squares.sum(axis=0)
        self._by_lag: dict[int, tuple[Array, Array]] = {}

    def anomalies(self, starts: slice) -> tuple[Array, Array]:
        """The forecast anomalies and their variance."""
        lags = self._components.ages[starts, None] + self._predictand.leads
        distinct, position = np.unique(lags, return_inverse=True)
        responses, variances = map(np.array, zip(*map(self._at_lag, distinct), strict=True))
        states = np.einsum("sm,slmn->sln", self._components.states[starts], responses[position])
        return states @ self._patterns, variances[position]

    def _at_lag(self, lag: int) -> tuple[Array, Array]:
        if lag not in self._by_lag:
            propagator = self._components.propagator
            response = np.zeros_like(propagator)
            for back, weight in enumerate(self._predictand.window[::-1]):
                response += weight * np.linalg.matrix_power(propagator, lag - back)
            series = self._components.series[:-lag] @ response
            anomalies = self._target.anomalies[lag:]
            seen = self._target.seen[lag:]
            total = self._squares - self._target.squares[:lag].sum(axis=0)
            total += _forecast_squares(series, self._patterns, seen)
            total -= 2 * np.einsum("mp,mp->p", series.T @ anomalies, self._patterns)
            # One climatological value among the errors covers leads longer than the record.
            total = total.clip(0) + self._target.variance
            self._by_lag[lag] = response, total / (seen.sum(axis=0) + 1)
        return self._by_lag[lag]


def _leading_eofs(anomalies: Array, seen: Array, root: Array) -> tuple[Array, Array, float]:
    """Components (n, m) of unit variance, their patterns (m, p), and the variance left."""
    n, p = anomalies.shape
    weighted = anomalies * root
    gram = weighted @ weighted.T if n <= p else weighted.T @ weighted
    count = max(1, min(LIM_MODES, n // STEPS_PER_LIM_MODE, p))
    power, vectors = scipy.linalg.eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    kept = power > 1e-10 * power[-1]
    series = vectors[:, kept] if n <= p else weighted @ vectors[:, kept] / np.sqrt(power[kept])
    series = series * np.sqrt(n)
    patterns = regress(series, anomalies, seen, 1)
    noise = 1e-9 * np.trace(gram) / (n * p)
    if kept.any() and seen.shape[1] > 1:
        # Zeros in the gaps shrink the EOFs. Alternating regressions on what was observed mend it.
        for _ in range(3):
            misfit = (((anomalies - series @ patterns) * root) ** 2 * seen).sum()
            noise = max(misfit, 0.01 * np.trace(gram)) / seen.sum()
            series = regress((patterns * root).T, weighted.T, seen.T, noise).T
            patterns = regress(series, anomalies, seen, 1)
    return series, patterns, noise


def _seasonal_quantiles(known: Array, row: int, periods: Sequence[float]) -> Array:
    """(level, place): quantiles of the known values at this row's phase of every cycle."""
    apart = np.arange(len(known)) - row
    alike = np.ones(len(known), bool)
    for period in periods:
        alike &= np.abs((apart / period + 0.5) % 1 - 0.5) < max(SAME_PHASE, HALF_STEP / period)
    if alike.sum() < LEAST_CASES:
        return np.full((len(LEVELS), known.shape[1]), np.nan)
    cases = np.sort(known[alike], axis=0)
    count = np.isfinite(cases).sum(axis=0)
    quantiles = order_statistics(cases, LEVELS[:, None], count.clip(1))
    return np.where(count >= LEAST_CASES, quantiles, np.nan)


def _forecast_squares(series: Array, patterns: Array, seen: Array) -> Array:
    """By place: the sum of (series @ patterns)^2 over the steps that were seen."""
    if seen.shape[1] == 1:
        return np.einsum("mp,mp->p", (series * seen).T @ series @ patterns, patterns)
    return _sum_seen((series @ patterns) ** 2, seen)


def _sum_seen(values: Array, seen: Array) -> Array:
    return seen[:, 0] @ values if seen.shape[1] == 1 else np.einsum("tp,tp->p", seen, values)
