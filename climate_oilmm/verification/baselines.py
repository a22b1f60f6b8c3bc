"""The forecasts that a new method has to beat, as functions of plain arrays.

All are Gaussian, take gaps, have a spread that follows the seasons, and count the error of their
own climatology in that spread.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

BASELINES = ("climatology", "climatology_trend", "persistence", "persistence_trend", "lim")

MEAN_HARMONICS = 3
SPREAD_HARMONICS = 2
LIM_MODES = 12


class Gaussian(NamedTuple):
    """Means and standard deviations of one shape."""

    mean: np.ndarray
    std: np.ndarray


def forecast_baselines(
    past: ArrayLike,
    leads: ArrayLike,
    *,
    periods: Sequence[float] = (),
    weights: np.ndarray | None = None,
) -> dict[str, Gaussian]:
    """Learn every baseline from `past`, and forecast.

    Parameters
    ----------
    past : (n, p) array
        Equally spaced steps, NaN where missing.
    leads : (k,) array of int
        Steps after the last row: 1 is the next one.
    periods : sequence of float
        Lengths of the cycles in steps: ``(12,)`` for monthly data.
    weights : (p,) array, optional
        Area weights, for the EOFs of the linear inverse model.

    Returns
    -------
    dict
        A `Gaussian` of shape (k, p) for each name in `BASELINES`. It is NaN where a place's record
        does not determine its climatology for that season.
    """
    past, leads = np.asarray(past, dtype=np.float64), np.asarray(leads)
    # Without its land, a grid has no gaps and takes the short cuts for complete data.
    used = np.isfinite(past).any(axis=0)
    forecasts = np.full((len(BASELINES), 2, len(leads), len(used)), np.nan)
    if used.any():
        forecasts[..., used] = _forecast_all(
            past.compress(used, axis=1), leads, periods, None if weights is None else weights[used]
        )
    return {name: Gaussian(*pair) for name, pair in zip(BASELINES, forecasts, strict=True)}


def _forecast_all(
    past: np.ndarray, leads: np.ndarray, periods: Sequence[float], weights: np.ndarray | None
) -> tuple[Gaussian, ...]:
    level = Climate.fit(past, leads, periods, trend=False)
    trended = Climate.fit(past, leads, periods, trend=True)
    return (
        climatology(level),
        climatology(trended),
        damped_persistence(level),
        damped_persistence(trended),
        linear_inverse_model(trended, weights),
    )


@dataclass(frozen=True)
class Climate:
    """Each place's regression on the cycles, at the k leads, and the anomalies that it leaves."""

    leads: np.ndarray
    anomalies: np.ndarray  # (n, p), zero where missing
    seen: np.ndarray  # (n, p), one where observed, else zero; (n, 1) if all places are alike
    variance: np.ndarray  # (p,), of the anomalies over all seasons
    mean: np.ndarray  # (k, p)
    mean_variance: np.ndarray  # (k, p), the error of `mean`
    season_factor: np.ndarray  # (k, p), the season's variance over `variance`

    @classmethod
    def fit(
        cls, past: np.ndarray, leads: np.ndarray, periods: Sequence[float], *, trend: bool
    ) -> "Climate":
        n = len(past)
        steps = np.concatenate([np.arange(n), n - 1 + leads])
        periods = [period for period in periods if period <= n]
        design = _harmonics(steps, periods, MEAN_HARMONICS)
        # Only keeps the equations solvable where a season was never observed.
        ridge = np.full(design.shape[1], 1e-8)
        if trend:
            # A prior of two standard deviations over the record: nothing to a long series, but it
            # stops a station of three years from extrapolating its weather for decades.
            design, ridge = np.column_stack([design, steps / n - 0.5]), np.append(ridge, 0.25)

        observed = np.isfinite(past)
        if (observed == observed[:, :1]).all():
            observed = observed[:, :1]
        seen = observed.astype(np.float64)
        # An observed value as the origin keeps a constant place's anomalies at exactly zero.
        origin = past[observed.argmax(axis=0), np.arange(past.shape[1])]
        anomalies = np.where(observed, past - origin, 0.0)
        coefficients, inverse = _regress(design[:n], anomalies, seen, ridge)
        anomalies -= design[:n] @ coefficients
        anomalies *= seen

        squares = anomalies**2
        freedom = seen.sum(axis=0) - design.shape[1]
        variance = squares.sum(axis=0) / np.maximum(freedom, 1)
        leverage = _outer_rows(design[n:]) @ inverse.reshape(len(inverse), -1).T
        determined = (freedom >= 3) & (leverage < 10)

        cycle = _harmonics(steps, periods, SPREAD_HARMONICS)
        # Squares are noisy: a dozen values' worth of prior pulls toward an even spread.
        shape, _ = _regress(cycle[:n], squares, seen, np.r_[1e-8, np.full(cycle.shape[1] - 1, 6)])
        mean_square = _ratio(squares.sum(axis=0), seen.sum(axis=0))
        season_factor = np.maximum(_ratio(cycle[n:] @ shape, mean_square), 0.2)

        mean = np.where(determined, origin + design[n:] @ coefficients, np.nan)
        mean_variance = np.where(determined, variance * leverage, np.nan)
        return cls(leads, anomalies, seen, variance, mean, mean_variance, season_factor)

    def plus(
        self,
        anomaly: np.ndarray | float,
        variance: np.ndarray,
        exposure: np.ndarray | float = 1.0,
    ) -> Gaussian:
        """Add an anomaly forecast, which passes on the share `exposure` of the mean's error."""
        total = variance * self.season_factor + exposure**2 * self.mean_variance
        return Gaussian(self.mean + anomaly, np.sqrt(total))


def climatology(climate: Climate) -> Gaussian:
    """Forecast no anomaly."""
    return climate.plus(0.0, climate.variance)


def damped_persistence(climate: Climate) -> Gaussian:
    """Forecast a place's last observed anomaly, times its own regression slope at that lag.

    A slope for each lag does better than powers of the slope at lag one, as climate anomalies have
    more than one time scale. An anomaly older than the longest lead is not used.
    """
    anomalies, seen, leads = climate.anomalies, climate.seen, climate.leads
    n, p = anomalies.shape
    age = np.broadcast_to(seen[::-1].argmax(axis=0), p)
    lags = leads[:, None] + age
    squares = anomalies**2
    usable = (age <= leads.max()) & (lags < n)
    slope = np.zeros(lags.shape)
    for lag in np.unique(lags[usable]):
        product = np.einsum("tp,tp->p", anomalies[lag:], anomalies[:-lag])
        norm = _sum_seen(squares[:-lag], seen[lag:]) + climate.variance
        slope = np.where(usable & (lags == lag), _ratio(product, norm).clip(0, 0.999), slope)
    last = anomalies[n - 1 - age, np.arange(p)]
    return climate.plus(slope * last, climate.variance * (1 - slope**2), exposure=1 - slope)


def linear_inverse_model(climate: Climate, weights: np.ndarray | None = None) -> Gaussian:
    """Step the leading principal components forward with their lag-one propagator.

    This is a linear inverse model, after Penland and Magorian (1993). Its variance is that of its
    own past errors by place and lead, so it includes what the EOFs leave out.
    """
    anomalies, seen = climate.anomalies, climate.seen
    states, patterns = _leading_eofs(climate, weights)
    if not len(patterns):
        return climatology(climate)
    present = seen.sum(axis=1) > 0
    pairs = present[1:] & present[:-1]
    propagator = np.linalg.lstsq(states[:-1][pairs], states[1:][pairs])[0]
    propagator /= max(1.0, np.abs(np.linalg.eigvals(propagator)).max())
    last = np.flatnonzero(present)[-1]

    energy = np.einsum("tp,tp->p", anomalies, anomalies)
    means, variances = [], []
    for lag in climate.leads + (len(states) - 1 - last):
        response = np.linalg.matrix_power(propagator, lag) @ patterns
        before = states[:-lag]
        if seen.shape[1] == 1:
            explained = (before.T @ (seen[lag:] * before) @ response * response).sum(axis=0)
        else:
            explained = _sum_seen((before @ response) ** 2, seen[lag:])
        shared = (before.T @ anomalies[lag:] * response).sum(axis=0)
        observed = energy - (anomalies[:lag] ** 2).sum(axis=0)
        # One climatological value among the errors covers leads longer than the record.
        total = observed - 2 * shared + explained + climate.variance
        means.append(states[last] @ response)
        variances.append(total / (seen[lag:].sum(axis=0) + 1))
    return climate.plus(np.array(means), np.array(variances))


def _leading_eofs(climate: Climate, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Give principal components (n, m) of unit variance and their patterns (m, p)."""
    anomalies, seen = climate.anomalies, climate.seen
    n, p = anomalies.shape
    root = np.ones(p) if weights is None else np.sqrt(weights)
    weighted = anomalies * root
    gram = weighted @ weighted.T if n <= p else weighted.T @ weighted
    # A propagator has m * m entries, so a short record supports fewer modes.
    count = max(1, min(LIM_MODES, n // 10, p))
    power, vectors = scipy.linalg.eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    kept = power > 1e-10 * power[-1]
    states = vectors[:, kept] if n <= p else weighted @ vectors[:, kept] / np.sqrt(power[kept])
    states = states * np.sqrt(n)
    patterns = states.T @ anomalies / n

    if kept.any() and not seen.all():
        seen = np.broadcast_to(seen, anomalies.shape)
        # Zeros in the gaps shrink the EOFs. Alternating regressions on what was observed mend it.
        prior = np.ones(len(patterns))
        for _ in range(3):
            misfit = (((anomalies - states @ patterns) * root) ** 2 * seen).sum()
            noise = max(misfit, 0.01 * np.trace(gram)) / seen.sum()
            states = _regress((patterns * root).T, weighted.T, seen.T, noise * prior)[0].T
            patterns = _regress(states, anomalies, seen, prior)[0]
    return states, patterns


def _harmonics(steps: np.ndarray, periods: Sequence[float], count: int) -> np.ndarray:
    """Give a constant, and up to `count` harmonics of each period that the steps resolve."""
    columns = [np.ones(len(steps))]
    for period in periods:
        for harmonic in range(1, min(count, int(period / 2)) + 1):
            angle = 2 * np.pi * harmonic * steps / period
            # At two steps a wave, the sine is zero at every step.
            columns += [np.cos(angle)] if 2 * harmonic == period else [np.cos(angle), np.sin(angle)]
    return np.column_stack(columns)


def _regress(
    design: np.ndarray, values: np.ndarray, seen: np.ndarray, ridge: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress each column of `values`, zero where missing, on the rows at which it was seen.

    Gives the coefficients (k, p) and each column's inverse normal matrix (p, k, k).
    """
    k = design.shape[1]
    inverse = np.linalg.inv((seen.T @ _outer_rows(design)).reshape(-1, k, k) + np.diag(ridge))
    return (inverse @ (values.T @ design)[..., None])[..., 0].T, inverse


def _sum_seen(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return seen[:, 0] @ values if seen.shape[1] == 1 else np.einsum("tp,tp->p", seen, values)


def _outer_rows(design: np.ndarray) -> np.ndarray:
    return (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with zero for a place that has no variance."""
    return numerator / np.where(denominator > 0, denominator, np.inf)
