"""The search for steps in a network: each station in turn, against its neighbours as adjusted."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.breaks.buddies import MIN_BUDDIES, Buddies, Comparison
from climate_oilmm.model.breaks.segments import MIN_LENGTH, Levels, Series

# The chi-square that a break must be worth. Chance gives it at about one station in a thousand.
THRESHOLD = 20.0
# By sweep, as multiples of it. Large breaks go first, since they show in their neighbours too.
SWEEPS = (8, 3, 1.5, *[1] * 8)
# The noise of a long mean is measured on means of these numbers of months.
SHORT_MEAN, LONG_MEAN = 8, 24
# A station needs so many months with neighbours for its noise to be known.
MIN_MONTHS = 2 * LONG_MEAN + 12
# The network's noise counts as so many months of a station's own.
POOLED_MONTHS = 480
# In standard deviations from the running median. Further out, a value is an error and no level.
OUTLYING = 3.0
# The median of a squared standard normal value.
MEDIAN_SQUARE = 0.455


class Network:
    """(station, month) `anomalies`, which the sweeps adjust. `moves` lists known months by station.

    `scale` starts as that of the buddies, and a station is judged where it is finite. In an
    update, the first `anchor` months stand for the climatology.
    """

    def __init__(
        self, buddies: Buddies, anomalies: Array, moves: dict[int, Array], anchor: int = 0
    ) -> None:
        present = ~np.isnan(anomalies)
        self.scale = buddies.scale.copy()
        self.levels: dict[int, Levels] = {}
        self._raw = np.nan_to_num(anomalies)
        self._adjusted = self._raw.copy()
        self._present = present
        self._slope_prior = 0.0
        self._noise: dict[int, Array] = {}
        judged = np.flatnonzero(np.isfinite(self.scale) & present.any(axis=1))
        self.comparisons: dict[int, Comparison] = {}
        for station in map(int, judged):
            # In an update the normal tells which of two stations has moved, so one buddy is enough.
            each = buddies.comparison(station, present, 1 if anchor else MIN_BUDDIES)
            if anchor and 2 * np.sum(each.months >= anchor) < present[station, anchor:].sum():
                each = buddies.with_normal(station, present)
            if len(each.months):
                self.comparisons[station] = each
        self._fixed = {}
        for station, each in self.comparisons.items():
            cuts = set(np.searchsorted(each.months, moves.get(station, np.zeros(0))).tolist())
            self._fixed[station] = sorted(cuts - {0, len(each.months)})
        self.cuts = dict(self._fixed)

    def learn(self, seasons: Array, search: bool) -> None:
        """Find the steps of a whole record, with its noise, its cycles and its own slopes."""
        self.comparisons = {
            station: each
            for station, each in self.comparisons.items()
            if len(each.months) >= MIN_MONTHS
        }
        self.scale[np.setdiff1d(np.arange(len(self.scale)), list(self.comparisons))] = np.inf
        if not self.comparisons:
            return
        # Each station's mean is of its own years, so the first sweeps only bring those into line.
        self._slope_prior = float(np.var(self._raw))
        for factor in (np.inf, np.inf, *SWEEPS):
            threshold = factor * self._threshold() if search else np.inf
            for station in self.comparisons:
                self._visit(station, threshold, seasons)
            growth = self._pool()
            if factor == 1 and not any(self.cuts.values()):
                break
        # An update judges means of about two years, which need no allowance for longer ones.
        self.scale /= growth

    def follow(self, search: bool) -> None:
        """Find the steps in a few months, with the noise as it was learned."""
        suspects = [s for s in self.comparisons if self.cuts[s] or (search and self._strays(s))]
        for factor in SWEEPS:
            for station in suspects:
                self._visit(station, factor * THRESHOLD if search else np.inf)

    def _threshold(self) -> float:
        """Twice the log odds against a break in any one month, so less where breaks are common."""
        months = sum(len(each.months) for each in self.comparisons.values())
        found = sum(map(len, self.cuts.values()))
        return min(THRESHOLD, 2 * np.log(months / found)) if found else THRESHOLD

    def _residual(self, station: int) -> Array:
        each = self.comparisons[station]
        return self._raw[station, each.months] - each.reference(self._adjusted)

    def _strays(self, station: int) -> bool:
        """Whether its last months depart from its reference, from normal, and from the region."""
        each = self.comparisons[station]
        precision = 1 / (self.scale[station] * each.variance)
        own = self._raw[station, each.months]
        region = self._raw[each.near].sum(axis=0) / self._present[each.near].sum(axis=0).clip(1)
        terms = [np.ones(len(own)), self._residual(station), own, own - region[each.months]]
        weight, residual, *others = np.cumsum((precision * terms)[:, ::-1], axis=1)
        best = np.argmax(residual**2 / weight)
        significant = residual[best] ** 2 > THRESHOLD * weight[best]
        return significant and all(other[best] / residual[best] > 0.5 for other in others)

    def weather(self) -> Array:
        """By station: the variance of a long mean of its adjusted anomalies, times that length."""
        variance = np.full(len(self.scale), np.inf)
        for station in self.comparisons:
            own = self._adjusted[station, self._present[station]]
            variance[station] = np.mean(_contrasts(own, LONG_MEAN) ** 2)
        return variance

    def _visit(self, station: int, threshold: float, seasons: Array | None = None) -> None:
        each = self.comparisons[station]
        months = each.months
        residual = self._residual(station)
        spread = np.sqrt(self.scale[station] * each.variance)
        if seasons is not None:
            changes = np.diff(residual) ** 2 / (each.variance[1:] + each.variance[:-1])
            spread = np.sqrt(changes.mean() * each.variance)
        running = median_filter(residual, 2 * MIN_LENGTH - 1, mode="mirror")
        residual = residual.clip(running - OUTLYING * spread, running + OUTLYING * spread)
        times = months - months.mean()
        precision = 1 / (self.scale[station] * each.variance)
        series = Series(times, residual, precision, self._slope_prior)
        if np.isfinite(threshold):
            self.cuts[station] = series.revised(self.cuts[station], self._fixed[station], threshold)
        cuts = self.cuts[station]
        levels = self.levels[station] = series.levels(cuts)
        level = levels.mean[np.searchsorted(months[cuts], np.arange(self._raw.shape[1]), "right")]
        if seasons is not None:
            noise = residual - level[months] - levels.slope * times
            count = np.bincount(seasons[months], minlength=seasons.max() + 1)
            cycle = np.bincount(seasons[months], noise, len(count)) / count.clip(1)
            self._raw[station] -= cycle[seasons]
            self._noise[station] = (noise - cycle[seasons[months]]) / np.sqrt(each.variance)
        else:
            level = level - levels.mean[0]
        self._adjusted[station] = (self._raw[station] - level) * self._present[station]

    def _pool(self) -> float:
        """Measure the noise of long means, and how far the stations' own slopes differ.

        Returns the factor by which that noise is taken to exceed the one of `LONG_MEAN` months.
        """
        noise = list(self._noise.values())
        white = np.array([np.mean(np.diff(each) ** 2) / 2 for each in noise]) + 1e-300
        count = np.array([len(each) for each in noise])
        short, long = (
            np.log((np.array([_mean_variance(each, n) for each in noise]) / white).clip(0.1))
            for n in (SHORT_MEAN, LONG_MEAN)
        )
        usual = np.average(long, weights=count)
        # Noise that still grows from short means to long ones goes on growing.
        growth = max(usual - np.average(short, weights=count), 0)
        own = count / (count + POOLED_MONTHS) * (long - usual)
        self.scale[list(self._noise)] = white * np.exp((usual + own.clip(0)).clip(0) + growth)
        score, information = np.array([(e.score, e.information) for e in self.levels.values()]).T
        slopes = (score**2 / MEDIAN_SQUARE - information) / information**2
        self._slope_prior = max(float(np.median(slopes)), 0.0)
        return np.exp(growth)


def _mean_variance(noise: Array, length: int) -> float:
    """Of a mean of `length` values, times that length. The median ignores steps yet to be found."""
    squares = _contrasts(noise, length) ** 2
    middle = len(squares) // 2
    return np.partition(squares, middle)[middle] / MEDIAN_SQUARE


def _contrasts(values: Array, length: int) -> Array:
    """Between neighbouring sums of `length` values, scaled to the variance of one value."""
    sums = np.cumsum(values)
    contrasts = sums[2 * length :] - 2 * sums[length:-length] + sums[: -2 * length]
    return contrasts / np.sqrt(2 * length)
