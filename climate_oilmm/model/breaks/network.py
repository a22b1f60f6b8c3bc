"""The search for steps in a network: each station against its neighbours, as adjusted so far."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.breaks.buddies import MIN_BUDDIES, Buddies, Comparison
from climate_oilmm.model.breaks.segments import MIN_LENGTH, Levels, Series

# The chi-square that a break must be worth. Chance gives it at about one station in a thousand.
THRESHOLD = 20.0
# By sweep, as multiples of it. Large breaks go first, since they show in their neighbours too.
SWEEPS = (8, 3, 1.5, *[1] * 8)
# Stations are revised a group at a time, lest two close ones both take up the step of one.
GROUPS = 4
# A buddy with less weight than this, beside the closest one's, may share a station's group.
WEAK_LINK = 0.25
# The noise of a long mean is measured on means of these numbers of months.
SHORT_MEAN = 8
LONG_MEAN = 24
# A station needs so many months with neighbours for its noise to be known.
MIN_MONTHS = 2 * LONG_MEAN + 12
# The network's noise counts as so many months of a station's own.
POOLED_MONTHS = 480
# In an update, the climatology stands for a station's earlier level as so many months would.
ANCHOR_MONTHS = 96
# In standard deviations from the running median. Further out, a value is an error and no level.
OUTLYING = 3.0
# The median of a squared standard normal value.
MEDIAN_SQUARE = 0.455


class Network:
    """(station, month) `anomalies`, and the station and month of each known move.

    `learn` or `follow` then gives `found`, which has a column for each break: its station, month
    and size, and the variances of that size and of the levels before and after.
    """

    def __init__(self, buddies: Buddies, anomalies: Array, moves: tuple[Array, Array]) -> None:
        self._buddies = buddies
        self._moves = moves
        self._present = ~np.isnan(anomalies)
        self._raw = np.nan_to_num(anomalies)
        self._adjusted = self._raw.copy()
        self._scale = buddies.scale.copy()
        self._white = buddies.scale.copy()
        self._slope_prior = 0.0
        self.found = np.zeros((6, 0))

    def learn(self, a_year: int, search: bool) -> Buddies:
        """Find the steps of a whole record. Returns the buddies, with the noise that it shows."""
        self._comparison = Comparison(self._buddies, self._present)
        self._variance = self._comparison.variance
        count = self._comparison.judged.sum(axis=1)
        self._scale[count < MIN_MONTHS] = np.inf
        groups = self._start(count >= MIN_MONTHS)
        if not groups:
            return replace(self._buddies, scale=self._scale)
        stations = np.concatenate(groups)
        in_season = np.eye(a_year)[np.arange(self._raw.shape[1]) % a_year]
        # Each station's mean is of its own years, so the first sweeps only bring those into line.
        self._slope_prior = float(np.var(self._raw))
        for factor in (np.inf, np.inf, *SWEEPS):
            before = self._edges.copy()
            # Twice the log odds against a break in any one month, so less where breaks are common.
            odds = count[stations].sum() / max(before[:, 1:].sum(), 1e-9)
            threshold = factor * min(THRESHOLD, 2 * np.log(odds)) if search else np.inf
            levels, noise = zip(
                *(self._visit(g, threshold, in_season) for g in groups), strict=True
            )
            growth = self._pool(stations, levels, np.vstack(noise))
            if factor == 1 and np.array_equal(self._edges, before):
                break
        self._finish(groups, levels)
        alone = np.full(len(count), np.inf)
        own = _packed(np.where(self._present, self._adjusted, np.nan)[stations])
        alone[stations] = np.nanmean(_contrasts(own, LONG_MEAN) ** 2, axis=1)
        # An update judges means of about two years, which need no allowance for longer ones.
        return replace(self._buddies, scale=self._scale / growth, alone=alone)

    def follow(self, search: bool) -> None:
        """Find the steps in a few months, after MIN_LENGTH that stand for the climatology."""
        buddies = self._buddies
        present = self._present & np.isfinite(self._scale)[:, None]
        # The normal tells which of two stations has moved, so one buddy is enough.
        self._comparison = Comparison(buddies, self._present, fewest=1)
        judged = self._comparison.judged
        judged &= present
        self._variance = np.where(judged, self._comparison.variance, np.inf)
        # A station whose buddies have closed has a reference of zero, with all of its weather.
        everyone = np.ones((1, *buddies.near.shape))
        [reporting] = buddies.sums(everyone, self._present)
        lone = 2 * judged[:, MIN_LENGTH:].sum(axis=1) < present[:, MIN_LENGTH:].sum(axis=1)
        judged[lone] = False
        weather = (buddies.alone[lone] / self._scale[lone])[:, None]
        self._variance[lone] = np.where(
            (present & (reporting >= MIN_BUDDIES))[lone], weather, np.inf
        )
        self._variance[:, :MIN_LENGTH] *= MIN_LENGTH / ANCHOR_MONTHS

        [region] = buddies.sums(everyone, self._raw) / reporting.clip(1)
        groups = self._start(search & self._strays(region))
        # The suspects are few, and those of one group hardly bear on each other.
        for _ in range(2 * len(groups) - 1):
            before = self._edges.copy()
            levels = [self._visit(group, THRESHOLD if search else np.inf)[0] for group in groups]
            if np.array_equal(self._edges, before):
                break
        if groups:
            self._finish(groups, levels)

    def _start(self, suspect: Array) -> list[Array]:
        """Fix the known moves, and share their stations and the suspects among the groups."""
        stations, months = self._moves
        judged = np.isfinite(self._variance[stations] * self._scale[stations, None])
        # A move is at the next month that is judged, and needs an earlier one too.
        self.moved = np.argmax(judged & (np.arange(judged.shape[1]) >= months[:, None]), axis=1)
        self.moved *= self.moved > judged.argmax(axis=1)
        self._fixed = np.zeros(self._raw.shape, bool)
        self._fixed[stations, self.moved] = True
        self._fixed[:, 0] = True
        self._edges = self._fixed.copy()

        near = self._buddies.near
        weights = self._comparison.weights
        chosen = np.flatnonzero(suspect | self._fixed[:, 1:].any(axis=1))
        group = np.full(len(near), GROUPS)
        # Those that lean on few buddies choose last, and the stations' order plays no part.
        for station in chosen[np.argsort(-weights[chosen].sum(axis=1))]:
            links = np.bincount(group[near[station]], weights[station], GROUPS + 1)
            group[station] = np.argmin(links[:GROUPS] // WEAK_LINK)
        return [np.flatnonzero(group == k) for k in np.unique(group[chosen])]

    def _finish(self, groups: list[Array], each: Sequence[Levels]) -> None:
        for stations, levels in zip(groups, each, strict=True):
            series, month = np.divmod(levels.edges, self._raw.shape[1])
            variances = levels.size_variance, np.roll(levels.variance, 1), levels.variance
            rows = np.array([stations[series], month, levels.size, *variances])
            self.found = np.hstack([self.found, rows[:, month > 0]])

    def _strays(self, region: Array) -> Array:
        """By station: whether its last months depart from its reference, normal and `region`."""
        stations = np.arange(len(region))
        own = self._raw
        residual = own - self._comparison.reference(own, stations)
        terms = np.stack([np.ones(own.shape), residual, own, own - region])
        sums = np.cumsum((terms / (self._scale[:, None] * self._variance))[..., ::-1], axis=2)
        gain = sums[1] ** 2 / sums[0].clip(1e-300)
        _, residual, *others = sums[:, stations, gain.argmax(axis=1)]
        shared = np.all(np.array(others) * residual > residual**2 / 2, axis=0)
        return shared & (gain.max(axis=1) > THRESHOLD)

    def _visit(
        self, stations: Array, threshold: float, in_season: Array | None = None
    ) -> tuple[Levels, Array]:
        """Revise these stations' levels, and any seasons' too. Also returns their noise."""
        variance = self._variance[stations]
        judged = np.isfinite(variance)
        residual = self._raw[stations] - self._comparison.reference(self._adjusted, stations)
        values = residual[judged]
        running = _running_median(values, judged.sum(axis=1))
        reach = OUTLYING * np.sqrt((self._white[stations, None] * variance)[judged])
        residual[judged] = running + (values - running).clip(-reach, reach)

        months = np.arange(judged.shape[1], dtype=float)
        times = months - (judged @ months / judged.sum(axis=1))[:, None]
        precision = 1 / (self._scale[stations, None] * variance)
        series = Series(times, residual, precision, self._fixed[stations], self._slope_prior)
        levels = series.revised(np.flatnonzero(self._edges[stations]), threshold)
        edges = np.zeros(judged.shape, bool)
        edges.flat[levels.edges] = True
        self._edges[stations] = edges
        level = np.repeat(levels.mean, np.diff(levels.edges, append=edges.size)).reshape(
            edges.shape
        )
        noise = (residual - level - levels.slope[:, None] * times) * judged
        if in_season is None:
            level = level - level[:, :1]
        else:
            cycle = noise @ in_season / (judged @ in_season).clip(1) @ in_season.T
            self._raw[stations] -= cycle
            noise -= cycle
        self._adjusted[stations] = (self._raw[stations] - level) * self._present[stations]
        return levels, np.where(judged, noise / np.sqrt(variance), np.nan)

    def _pool(self, stations: Array, levels: Sequence[Levels], noise: Array) -> float:
        """Measure the noise of long means, and how far the stations' own slopes differ.

        Returns the factor by which that noise is taken to exceed the one of `LONG_MEAN` months.
        """
        count = np.isfinite(noise).sum(axis=1)
        noise = _packed(noise)
        white = np.nansum(np.diff(noise) ** 2, axis=1) / (2 * count - 2) + 1e-300
        short, long = (
            np.log((_mean_variance(noise, count, length) / white).clip(0.1))
            for length in (SHORT_MEAN, LONG_MEAN)
        )
        usual = np.average(long, weights=count)
        # Noise that still grows from short means to long ones goes on growing.
        growth = max(usual - np.average(short, weights=count), 0)
        own = count / (count + POOLED_MONTHS) * (long - usual)
        self._white[stations] = white
        self._scale[stations] = white * np.exp((usual + own.clip(0)).clip(0) + growth)
        score, information = np.hstack([(each.score, each.information) for each in levels])
        slopes = (score**2 / MEDIAN_SQUARE - information) / information**2
        self._slope_prior = max(float(np.median(slopes)), 0.0)
        return np.exp(growth)


def _running_median(values: Array, count: Array) -> Array:
    """Of series of these lengths, laid end to end. Each is mirrored at its own ends."""
    ends = np.cumsum(count)[:, None]
    starts = ends - count[:, None]
    reach = np.arange(1, MIN_LENGTH)
    mirrored = values.take(np.hstack([starts + reach[::-1], ends - 1 - reach]), mode="clip")
    at = np.repeat(np.hstack([starts, ends]), len(reach))
    running = median_filter(np.insert(values, at, mirrored.ravel()), 2 * len(reach) + 1)
    return np.delete(running, at + np.arange(len(at)))


def _packed(values: Array) -> Array:
    """Each row's values, and then its gaps."""
    present = ~np.isnan(values)
    packed = np.full(values.shape, np.nan)
    packed[np.arange(values.shape[1]) < present.sum(axis=1, keepdims=True)] = values[present]
    return packed


def _mean_variance(noise: Array, count: Array, length: int) -> Array:
    """Of a mean of `length` values, times that length. The median ignores steps yet to be found."""
    squares = np.sort(_contrasts(noise, length) ** 2)
    return squares[np.arange(len(noise)), count // 2 - length] / MEDIAN_SQUARE


def _contrasts(values: Array, length: int) -> Array:
    """Between neighbouring sums of `length` values, scaled to the variance of one value."""
    sums = np.cumsum(values, axis=1)
    contrasts = sums[:, 2 * length :] - 2 * sums[:, length:-length] + sums[:, : -2 * length]
    return contrasts / np.sqrt(2 * length)
