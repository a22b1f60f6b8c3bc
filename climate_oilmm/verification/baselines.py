"""The forecasts that a new method has to beat, as functions of plain arrays.

All are Gaussian, take gaps, have a spread that follows the seasons, and count the error of their
own climatology in that spread.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.linalg

from climate_oilmm.verification.climate import Climate, ratio, regress, sum_seen
from climate_oilmm.verification.forecasts import Gaussian

BASELINES = ("climatology", "climatology_trend", "persistence", "persistence_trend", "lim")
LIM_MODES = 12


class Fold(NamedTuple):
    """Starts that share one lesson: their last rows seen, and the rows not to learn from.

    Where `hidden` has no end, it is the future, and each start adds its past to the climatology.
    """

    inits: np.ndarray
    hidden: slice

    def known(self, record: np.ndarray) -> np.ndarray:
        if self.hidden.stop is None:
            return record[: self.hidden.start]
        known = record.copy()
        known[self.hidden] = np.nan
        return known


@dataclass(frozen=True)
class Task:
    """What is forecast: a mean with the weights `window` over the steps up to each of `leads`.

    `periods` are the cycles' lengths in steps.
    """

    leads: np.ndarray
    periods: Sequence[float] = ()
    window: np.ndarray = field(default_factory=lambda: np.ones(1))

    def averaged(self, record: np.ndarray) -> np.ndarray:
        """The window's mean at each row, NaN unless it is whole."""
        if (width := len(self.window)) == 1:
            return record
        parts = (w * record[i : len(record) - width + 1 + i] for i, w in enumerate(self.window))
        return np.concatenate([np.full((width - 1, record.shape[1]), np.nan), sum(parts)])


class Components(NamedTuple):
    """A fold's principal components, (n, m), and their lag-one propagator.

    `latest` has, for each start, the last of them that it sees and how many steps old they are.
    """

    series: np.ndarray
    propagator: np.ndarray
    latest: list[tuple[np.ndarray, int]]

    @classmethod
    def of(cls, record: np.ndarray, weights: np.ndarray, fold: Fold, task: Task) -> "Components":
        """Learn them from the whole field, or from places spread over it."""
        climate = Climate(fold.known(record), task.periods, trend=True)
        root = np.sqrt(weights)
        series, patterns, noise = _leading_eofs(climate, root)
        present = climate.seen.sum(axis=1) > 0
        pairs = present[1:] & present[:-1]
        propagator = np.linalg.lstsq(series[:-1][pairs], series[1:][pairs])[0]
        propagator /= np.abs(np.linalg.eigvals(propagator)).max(initial=1.0)

        rows = np.where(np.isfinite(record).any(axis=1), np.arange(len(record)), -len(record))
        last = np.maximum.accumulate(rows)[fold.inits]
        anomalies = (record[last.clip(0)] - climate.fitted(last)) * root
        seen = np.isfinite(anomalies) & (last >= 0)[:, None]
        prior = np.full(len(patterns), noise)
        states = regress((patterns * root).T, np.where(seen, anomalies, 0).T, 1.0 * seen.T, prior)
        return cls(series, propagator, list(zip(states.T, fold.inits - last, strict=True)))


def baseline_forecasts(
    record: np.ndarray, fold: Fold, task: Task, components: Components
) -> Iterator[dict[str, Gaussian]]:
    """Yield the `BASELINES` of each start, shaped (lead, place).

    `record` is (n, p) equally spaced steps at any of the field's places, NaN where missing.
    """
    known = fold.known(record)
    targets = task.averaged(record)
    level = _Lesson(known, task, trend=False)
    trended = _Lesson(known, task, trend=True)
    inverse_model = _InverseModel(trended, components, task)
    count = len(known)
    for init, latest in zip(fold.inits, components.latest, strict=True):
        if init >= count:
            new = np.arange(count, init + 1)
            count = init + 1
            level.add(new, record[new], targets[new])
            trended.add(new, record[new], targets[new])
        rows = init + task.leads
        forecasts = (
            level.target.forecast(rows),
            trended.target.forecast(rows),
            level.damped_persistence(record[: init + 1], task.leads),
            trended.damped_persistence(record[: init + 1], task.leads),
            inverse_model.forecast(rows, *latest),
        )
        yield dict(zip(BASELINES, forecasts, strict=True))


class _Lesson:
    """The climate of single `steps`, which forecasts start from, and of their `target`."""

    def __init__(self, known: np.ndarray, task: Task, *, trend: bool) -> None:
        self.steps = self.target = Climate(known, task.periods, trend=trend)
        if len(task.window) > 1:
            overlap = 1 / (task.window @ task.window)
            self.target = Climate(task.averaged(known), task.periods, trend=trend, overlap=overlap)
        self._slopes: dict[int, np.ndarray] = {}

    def add(self, rows: np.ndarray, values: np.ndarray, targets: np.ndarray) -> None:
        self.steps.add(rows, values)
        if self.target is not self.steps:
            self.target.add(rows, targets)

    def damped_persistence(self, past: np.ndarray, leads: np.ndarray) -> Gaussian:
        """Forecast a place's last observed anomaly, times its own regression slope at that lag.

        A slope for each lag does better than powers of the slope at lag one, as climate anomalies
        have more than one time scale. An anomaly older than the longest lead is not used.
        """
        rows = np.arange(len(past))[::-1][: leads.max() + 1]
        recent = past[rows] - self.steps.fitted(rows)
        age = np.isfinite(recent).argmax(axis=0)
        last = recent[age, np.arange(len(age))]
        slope = np.zeros((len(leads), len(age)))
        for old in np.unique(age):
            at = (age == old) & np.isfinite(last)
            slope[:, at] = [self._slope(lead + old)[at] for lead in leads]
        before = self.steps.variance
        after = self.target.variance
        slope = np.minimum(slope, 0.999 * np.sqrt(ratio(after, before)))
        anomaly = slope * np.nan_to_num(last)
        variance = after - slope**2 * before
        return self.target.forecast(len(past) - 1 + leads, anomaly, variance, exposure=1 - slope)

    def _slope(self, lag: int) -> np.ndarray:
        if lag not in self._slopes:
            before = self.steps.anomalies[:-lag]
            target = self.target
            product = np.einsum("tp,tp->p", target.anomalies[lag:], before)
            norm = sum_seen(before**2, target.seen[lag:]) + self.steps.variance
            self._slopes[lag] = ratio(product, norm).clip(0)
        return self._slopes[lag]


class _InverseModel:
    """Steps the leading principal components forward with their lag-one propagator.

    This is a linear inverse model, after Penland and Magorian (1993). Its variance is that of its
    own past errors by place and lead, so it includes what the EOFs leave out.
    """

    def __init__(self, lesson: _Lesson, components: Components, task: Task) -> None:
        self._target = lesson.target
        self._components = components
        self._task = task
        series = components.series
        steps = lesson.steps
        self._patterns = regress(series, steps.anomalies, steps.seen, np.ones(series.shape[1]))
        self._by_lag: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def forecast(self, rows: np.ndarray, state: np.ndarray, age: int) -> Gaussian:
        responses, variances = zip(*map(self._at_lag, self._task.leads + age), strict=True)
        anomaly = np.array([state @ response for response in responses]) @ self._patterns
        return self._target.forecast(rows, anomaly, np.array(variances))

    def _at_lag(self, lag: int) -> tuple[np.ndarray, np.ndarray]:
        if lag not in self._by_lag:
            series, propagator, _ = self._components
            response = np.zeros_like(propagator)
            for back, weight in enumerate(self._task.window[::-1]):
                response += weight * np.linalg.matrix_power(propagator, lag - back)
            errors = series[:-lag] @ response @ self._patterns
            errors -= self._target.anomalies[lag:]
            seen = self._target.seen[lag:]
            # One climatological value among the errors covers leads longer than the record.
            total = sum_seen(np.square(errors, out=errors), seen) + self._target.variance
            self._by_lag[lag] = response, total / (seen.sum(axis=0) + 1)
        return self._by_lag[lag]


def _leading_eofs(climate: Climate, root: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Give components (n, m) of unit variance, their patterns (m, p), and the variance left."""
    anomalies = climate.anomalies
    seen = climate.seen
    n, p = anomalies.shape
    weighted = anomalies * root
    gram = weighted @ weighted.T if n <= p else weighted.T @ weighted
    # A propagator has m * m entries, so a short record supports fewer modes.
    count = max(1, min(LIM_MODES, n // 10, p))
    power, vectors = scipy.linalg.eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    kept = power > 1e-10 * power[-1]
    series = vectors[:, kept] if n <= p else weighted @ vectors[:, kept] / np.sqrt(power[kept])
    series = series * np.sqrt(n)
    prior = np.ones(kept.sum())
    patterns = regress(series, anomalies, seen, prior)
    noise = 1e-9 * np.trace(gram) / (n * p)
    if kept.any() and seen.shape[1] > 1:
        # Zeros in the gaps shrink the EOFs. Alternating regressions on what was observed mend it.
        for _ in range(3):
            misfit = (((anomalies - series @ patterns) * root) ** 2 * seen).sum()
            noise = max(misfit, 0.01 * np.trace(gram)) / seen.sum()
            series = regress((patterns * root).T, weighted.T, seen.T, noise * prior).T
            patterns = regress(series, anomalies, seen, prior)
    return series, patterns, noise
