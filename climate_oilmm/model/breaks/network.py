"""The search for steps in a network: each station against its neighbours, as adjusted so far."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.threads import map_threads, stretches
from climate_oilmm.model.breaks.buddies import MIN_BUDDIES, Buddies, Comparison
from climate_oilmm.model.breaks.segments import MIN_LENGTH, JoinedSeries, Levels

# The chi-square that a break must be worth. Chance gives it at about one station in a thousand.
THRESHOLD = 20.0
# By sweep, as multiples of it. Large breaks go first, since they show in their neighbours too.
SWEEPS = (8, 3, 1.5, *[1] * 8)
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

# The station and the month of each known move.
Moves = tuple[Array, Array]


def search_record(
    buddies: Buddies, anomalies: Array, moves: Moves, a_year: int, search: bool
) -> tuple[Network, Buddies]:
    """In (station, month) anomalies. Also returns the buddies, with the noise that those show."""
    comparison = Comparison(buddies, ~np.isnan(anomalies))
    enough = comparison.judged.sum(axis=1) >= MIN_MONTHS
    comparison.variance[~enough] = np.inf
    scale = np.where(enough, 1.0, np.inf)
    network = Network(comparison, anomalies, scale, moves, enough)
    alone = scale.copy()
    if enough.any():
        # An update judges means of about two years, which need no allowance for longer ones.
        growth = network.learn(a_year, search)
        scale = network.scale / growth
        present = network.present[enough]
        own = _packed(network.adjusted[enough][present], present.sum(axis=1))
        alone[enough] = np.nanmean(_contrasts(own, LONG_MEAN) ** 2, axis=1)
    return network, replace(buddies, scale=scale, alone=alone)


def search_update(buddies: Buddies, anomalies: Array, moves: Moves, search: bool) -> Network:
    """In a few months, after MIN_LENGTH that stand for the climatology. The noise is as learned."""
    present = ~np.isnan(anomalies)
    own = np.nan_to_num(anomalies)
    # The normal tells which of two stations has moved, so one buddy is enough.
    comparison = Comparison(buddies, present, fewest=1)
    variance = comparison.variance
    # A station whose buddies have closed has a reference of zero, with all of its weather.
    compared, reported = (each[:, MIN_LENGTH:].sum(axis=1) for each in (comparison.judged, present))
    lone = (2 * compared < reported) & np.isfinite(buddies.scale)
    region = 1.0 * (np.isfinite(buddies.mismatch) | lone[:, None])
    reporting, total = np.hsplit(buddies.sums(region[None], np.hstack([present, own]))[0], 2)
    for station in np.flatnonzero(lone):
        usable = present[station] & (reporting[station] >= MIN_BUDDIES)
        variance[station] = np.where(
            usable, buddies.alone[station] / buddies.scale[station], np.inf
        )
        comparison.judged[station] = False
    variance[np.isinf(buddies.scale)] = np.inf
    variance[:, :MIN_LENGTH] *= MIN_LENGTH / ANCHOR_MONTHS

    # A suspect's last months depart from its reference, from normal, and from the region.
    stations = np.arange(len(own))
    residual = own - comparison.reference(own, stations)
    terms = np.stack([np.ones(own.shape), residual, own, own - total / reporting.clip(1)])
    sums = np.cumsum((terms / (buddies.scale[:, None] * variance))[..., ::-1], axis=2)
    gain = sums[1] ** 2 / sums[0].clip(1e-300)
    step, *others = sums[1:, stations, gain.argmax(axis=1)]
    suspect = (gain.max(axis=1) > THRESHOLD) & np.all(others * step > step**2 / 2, axis=0)
    network = Network(comparison, anomalies, buddies.scale, moves, suspect & search)
    network.follow(THRESHOLD if search else np.inf)
    return network


class Network:
    """Revises the levels of the stations that are `suspect`, or have known `moves`.

    Their noise in a long mean is `scale` times the comparison's variance. A known move lies at the
    month in `moved`, which is zero if it cannot be sized.
    """

    def __init__(
        self, comparison: Comparison, anomalies: Array, scale: Array, moves: Moves, suspect: Array
    ) -> None:
        self._comparison = comparison
        self._raw = np.nan_to_num(anomalies)
        self._white = scale.copy()
        self._slope_prior = 0.0
        self._levels: list[tuple[Array, Levels]] = []
        self.present = ~np.isnan(anomalies)
        # The references are most of the work, and float32 is ample for them.
        self.adjusted = self._raw.astype(np.float32)
        self.scale = scale.copy()

        stations, months = moves
        judged = np.isfinite(comparison.variance[stations])
        # A move is at the next month that is judged, and needs an earlier one too.
        self.moved = np.argmax(judged & (np.arange(judged.shape[1]) >= months[:, None]), axis=1)
        self.moved *= self.moved > judged.argmax(axis=1)
        self._fixed = np.zeros(anomalies.shape, bool)
        self._fixed[stations, self.moved] = True
        self._fixed[:, 0] = True
        self._edges = self._fixed.copy()
        self._groups = comparison.apart(np.flatnonzero(suspect | self._fixed[:, 1:].any(axis=1)))

    def learn(self, a_year: int, search: bool) -> float:
        """With the noise, the cycles and the slopes. Returns the last result of `_pool`."""
        n_months = np.isfinite(self._comparison.variance).sum()
        # Each station's mean is of its own years, so the first sweeps only bring those into line.
        self._slope_prior = float(np.var(self._raw))
        for factor in (np.inf, np.inf, *SWEEPS):
            before = self._edges.copy()
            # Twice the log odds against a break in any one month, so less where breaks are common.
            odds = n_months / max(before[:, 1:].sum(), 1e-9)
            threshold = factor * min(THRESHOLD, 2 * np.log(odds)) if search else np.inf
            growth = self._pool(self._sweep(threshold, a_year))
            if factor == 1 and np.array_equal(self._edges, before):
                break
        return growth

    def follow(self, threshold: float) -> None:
        """For a few suspects, of which those in one group hardly bear on each other."""
        for _ in range(2 * len(self._groups) - 1):
            before = self._edges.copy()
            self._sweep(threshold)
            if np.array_equal(self._edges, before):
                break

    def found(self) -> Array:
        """(6, break): the station, the month, the size, and the variances as in `Breaks`."""
        found = [np.zeros((6, 0))]
        for stations, levels in self._levels:
            series, month = np.divmod(levels.edges, self._raw.shape[1])
            variances = levels.size_variance, np.roll(levels.variance, 1), levels.variance
            found.append(np.array([stations[series], month, levels.size, *variances])[:, month > 0])
        return np.hstack(found)

    def _sweep(self, threshold: float, a_year: int = 0) -> list[Array]:
        """Revise each group in turn, with seasons if `a_year` counts any. Returns their noise."""
        self._levels = []
        noise = []
        for group in self._groups:
            parts = [group[at] for at in stretches(len(group), 4 * self._raw.shape[1])]
            found = map_threads(lambda part: self._revise(part, threshold, a_year), parts)
            for stations, (levels, own) in zip(parts, found, strict=True):
                self._levels.append((stations, levels))
                noise.append(own)
                edges = np.zeros((len(stations), self._raw.shape[1]), bool)
                edges.flat[levels.edges] = True
                self._edges[stations] = edges
                level = levels.mean[edges.cumsum() - 1].reshape(edges.shape)
                level -= 0.0 if a_year else level[:, :1]
                self.adjusted[stations] = (self._raw[stations] - level) * self.present[stations]
        return noise

    def _revise(self, stations: Array, threshold: float, a_year: int) -> tuple[Levels, Array]:
        """The levels, whose edges index these stations' months taken flat, and the noise."""
        variance = self._comparison.variance[stations]
        judged = np.isfinite(variance)
        variance = variance[judged]
        count = judged.sum(axis=1)
        cells = np.flatnonzero(judged)
        series = np.repeat(np.arange(len(stations)), count)
        values = (self._raw[stations] - self._comparison.reference(self.adjusted, stations))[judged]
        running = _running_median(values, count)
        reach = OUTLYING * np.sqrt(self._white[stations][series] * variance)
        values = running + (values - running).clip(-reach, reach)

        times = cells - (np.bincount(series, cells) / count)[series]
        precision = 1 / (self.scale[stations][series] * variance)
        # A station's first level holds from the first month, whether or not that is judged.
        cells[np.cumsum(count) - count] = np.arange(0, judged.size, judged.shape[1])
        fixed = self._fixed[stations].take(cells)
        laid_out = JoinedSeries(series, times, values, precision, fixed, self._slope_prior)
        levels = laid_out.revised(np.flatnonzero(self._edges[stations].take(cells)), threshold)
        values -= np.repeat(levels.mean, np.diff(levels.edges, append=len(cells)))
        values -= levels.slope[series] * times
        if a_year:
            season = np.arange(judged.shape[1]) % a_year + a_year * np.arange(len(judged))[:, None]
            own = season[judged]
            total, n = (np.bincount(own, each, len(judged) * a_year) for each in (values, None))
            cycle = total / n.clip(1)
            self._raw[stations] -= cycle[season]
            values -= cycle[own]
        return levels._replace(edges=cells[levels.edges]), _packed(values / variance**0.5, count)

    def _pool(self, noise: list[Array]) -> float:
        """Measure the noise of long means, and how far the stations' own slopes differ.

        Returns the factor by which that noise is taken to exceed the one of `LONG_MEAN` months.
        """
        stations = np.concatenate(self._groups)
        count, white, short, long = np.hstack(map_threads(_noise_levels, noise))
        usual = np.average(long, weights=count)
        # Noise that still grows from short means to long ones goes on growing.
        growth = max(usual - np.average(short, weights=count), 0)
        own = count / (count + POOLED_MONTHS) * (long - usual)
        self._white[stations] = white
        self.scale[stations] = white * np.exp((usual + own.clip(0)).clip(0) + growth)
        score, information = np.hstack([(each.score, each.information) for _, each in self._levels])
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


def _packed(values: Array, count: Array) -> Array:
    """Series of these lengths, from end to end to a row each, which is padded with NaN."""
    packed = np.full((len(count), count.max()), np.nan)
    packed[np.arange(count.max()) < count[:, None]] = values
    return packed


def _noise_levels(noise: Array) -> Array:
    """By row: the count, the white variance, and the logarithm of short and long means' over it.

    A mean's variance is taken times its length. The median ignores steps yet to be found.
    """
    count = np.isfinite(noise).sum(axis=1)
    white = np.nansum(np.diff(noise) ** 2, axis=1) / (2 * count - 2) + 1e-300
    medians = [
        np.sort(_contrasts(noise, length) ** 2)[np.arange(len(noise)), count // 2 - length]
        for length in (SHORT_MEAN, LONG_MEAN)
    ]
    return np.vstack([count, white, np.log((medians / (MEDIAN_SQUARE * white)).clip(0.1))])


def _contrasts(values: Array, length: int) -> Array:
    """Between neighbouring sums of `length` values, scaled to the variance of one value."""
    sums = np.cumsum(values, axis=1)
    contrasts = sums[:, 2 * length :] - 2 * sums[:, length:-length] + sums[:, : -2 * length]
    return contrasts / np.sqrt(2 * length)
