"""Each place's regression on the cycles, kept as sums so that new steps only add to it."""

from collections.abc import Sequence

import numpy as np

from climate_oilmm.verification.forecasts import Gaussian

MEAN_HARMONICS = 3
SPREAD_HARMONICS = 2


class Climate:
    """The climatology of (n, p) equally spaced values, which are NaN where missing.

    `periods` are the lengths of the cycles in steps. Where the values are running means, `overlap`
    of them hold as much as one independent value.

    Attributes
    ----------
    anomalies : (n, p) array
        Of the values that it began with, and zero where missing.
    seen : (n, p) array
        One where those were observed, else zero; (n, 1) if all places are alike.
    variance : (p,) array
        Of the anomalies over all seasons.
    """

    def __init__(
        self, values: np.ndarray, periods: Sequence[float], *, trend: bool, overlap: float = 1.0
    ) -> None:
        self._span = len(values)
        self._trend = trend
        self._overlap = overlap
        self._periods = [period for period in periods if period <= len(values)]
        rows = np.arange(len(values))
        design = self._design(rows)
        # Only keeps the equations solvable where a season was never observed.
        ridge = np.full(design.shape[1], 1e-8)
        if trend:
            # A prior of two standard deviations over the record: nothing to a long series, but it
            # stops a station of three years from extrapolating its weather for decades.
            ridge[-1] = 0.25
        self._gram = np.diag(ridge)[None]
        self._count = np.zeros(1)
        self._moment = np.zeros((values.shape[1], len(ridge)))
        self._energy = np.zeros(1)
        self._origin = np.full(values.shape[1], np.nan)
        self.anomalies, self.seen = self.add(rows, values)
        self.anomalies -= design @ self._coefficients
        self.anomalies *= self.seen

        squares = self.anomalies**2
        cycle = _harmonics(rows, self._periods, SPREAD_HARMONICS)
        # Squares are noisy: a dozen values' worth of prior pulls toward an even spread.
        shape = regress(cycle, squares, self.seen, np.r_[1e-8, np.full(cycle.shape[1] - 1, 6)])
        self._season_shape = ratio(shape, ratio(squares.sum(axis=0), self._count))

    def add(self, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take in more steps. Gives them less the origin, and where they were seen."""
        observed = np.isfinite(values)
        if (observed == observed[:, :1]).all():
            observed = observed[:, :1]
        # An observed value as the origin keeps a constant place's anomalies at exactly zero.
        first = values[observed.argmax(axis=0), np.arange(values.shape[1])]
        self._origin = np.where(np.isnan(self._origin), first, self._origin)
        seen = observed.astype(np.float64)
        design = self._design(rows)
        moved = np.where(observed, values - self._origin, 0.0)
        self._gram = self._gram + _grams(design, seen)
        self._moment += moved.T @ design
        self._energy = self._energy + np.einsum("tp,tp->p", moved, moved)
        self._count = self._count + seen.sum(axis=0)

        self._inverse = np.linalg.inv(self._gram)
        self._coefficients = (self._inverse @ self._moment[..., None])[..., 0].T
        left = self._energy - np.einsum("kp,pk->p", self._coefficients, self._moment)
        self._freedom = self._count - design.shape[1]
        self.variance = left.clip(0) / np.maximum(self._freedom, 1)
        return moved, seen

    def fitted(self, rows: np.ndarray) -> np.ndarray:
        return self._origin + self._design(rows) @ self._coefficients

    def forecast(
        self,
        rows: np.ndarray,
        anomaly: np.ndarray | float = 0.0,
        variance: np.ndarray | None = None,
        exposure: np.ndarray | float = 1.0,
    ) -> Gaussian:
        """Add an anomaly forecast, which passes on the share `exposure` of the mean's error.

        It is NaN where a place's record does not determine its climatology for that season.
        """
        leverage = _outer_rows(self._design(rows)) @ self._inverse.reshape(len(self._inverse), -1).T
        known = np.where((self._freedom >= 3) & (leverage < 10), 1.0, np.nan)
        season = _harmonics(rows, self._periods, SPREAD_HARMONICS) @ self._season_shape
        total = (self.variance if variance is None else variance) * np.maximum(season, 0.2)
        total += exposure**2 * self.variance * leverage * self._overlap
        return Gaussian(known * (self.fitted(rows) + anomaly), np.sqrt(known * total))

    def _design(self, rows: np.ndarray) -> np.ndarray:
        cycles = _harmonics(rows, self._periods, MEAN_HARMONICS)
        return np.column_stack([cycles, rows / self._span - 0.5]) if self._trend else cycles


def regress(
    design: np.ndarray, values: np.ndarray, seen: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """Regress each column of `values`, zero where missing, on the rows at which it was seen."""
    inverse = np.linalg.inv(_grams(design, seen) + np.diag(ridge))
    return (inverse @ (values.T @ design)[..., None])[..., 0].T


def sum_seen(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return seen[:, 0] @ values if seen.shape[1] == 1 else np.einsum("tp,tp->p", seen, values)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with zero for a place that has no variance."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _harmonics(steps: np.ndarray, periods: Sequence[float], count: int) -> np.ndarray:
    """Give a constant, and up to `count` harmonics of each period that the steps resolve."""
    columns = [np.ones(len(steps))]
    for period in periods:
        for harmonic in range(1, min(count, int(period / 2)) + 1):
            angle = 2 * np.pi * harmonic * steps / period
            # At two steps a wave, the sine is zero at every step.
            columns += [np.cos(angle)] if 2 * harmonic == period else [np.cos(angle), np.sin(angle)]
    return np.column_stack(columns)


def _grams(design: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return (seen.T @ _outer_rows(design)).reshape(seen.shape[1], design.shape[1], design.shape[1])


def _outer_rows(design: np.ndarray) -> np.ndarray:
    return (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
