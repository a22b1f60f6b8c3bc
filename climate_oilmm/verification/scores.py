"""Sums of errors over forecasts, the scores that follow from them, and their bootstrap.

The scores of tercile probabilities follow the WMO's Guidance on Verification of Operational
Seasonal Climate Forecasts, from the weights of forecasts and outcomes in narrow bins.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Distribution, tercile_outcomes
from climate_oilmm.verification.baselines import BASELINES

FORECASTERS = ("model", *BASELINES)
REFERENCE = FORECASTERS.index("climatology")
# A summary needs all but the last two.
TERMS = (
    "weight",
    "squared_error",
    "anomaly_product",
    "forecast_square",
    "observed_square",
    "crps",
    "covered",
    "tercile_weight",
    "brier_below",
    "brier_above",
    "brier_normal",
    "ignorance",
)
# The central interval whose coverage is scored.
COVERAGE = 0.9
# Of the bootstrap's limits. With so many resamples, fifty lie beyond each limit.
CONFIDENCE = 0.95
RESAMPLES = 2000
# One outcome that was given no chance would make the ignorance infinite.
LEAST_PROBABILITY = 0.001
# The ROC tells probabilities apart to half a percent. Reliability and ranks need fuller bins.
FINE_BINS = 200
COARSE_BINS = 10
THRESHOLDS = np.arange(101) / 100
# The ways to group the forecasts, and how many labels each has. Months count from one.
GROUPS = {"all": 1, "season": 4, "start_month": 13}
# Each of these takes as much memory as four other maps.
BY_SEASON_AND_PLACE = ("acc", "crps_skill", "rps_skill")


class Batch(NamedTuple):
    """Some starts: each forecaster's distribution and the observations, (start, lead, place).

    `edges` has the two edges of the categories along a further first axis. If they are `terciles`,
    climatology gives each category a third.
    """

    starts: slice
    forecasts: Mapping[str, Distribution]
    observed: Array
    edges: Array
    terciles: bool = True


class ScoreSums:
    """One variable's sums, gathered by band of places so that no baseline is stored.

    `groups` label each (start, lead) in one or more ways. Without them only `by_start` is kept.

    Attributes
    ----------
    by_start : (start, term, forecaster, lead) array
        Weighted sums over places.
    ranks : (start, forecaster, lead, bin) array
        The weight in each tenth of the forecast distribution.
    binned : dict of (3, forecaster, category, lead, group, bin) arrays
        By bin of probability: the weight, and the weighted sums of probability and outcome.
    by_place : dict of (..., lead, place) arrays
        The scores, and their `count`. Some also come as ``<score>_by_season``, with an axis for the
        season before the lead's.
    """

    def __init__(self, shape: tuple[int, ...], groups: Mapping[str, Array]) -> None:
        n_starts, n_leads = shape
        n_forecasters = len(FORECASTERS)
        self.groups = groups
        self.by_start = np.zeros((n_starts, len(TERMS), n_forecasters, n_leads))
        self.ranks = np.zeros((n_starts, n_forecasters, n_leads, COARSE_BINS))
        self.binned = {
            name: np.zeros((3, n_forecasters, 3, n_leads, GROUPS[name], FINE_BINS))
            for name in groups
        }
        self.by_place: dict[str, Array] = {}

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        groups: Mapping[str, Array],
        batches: Iterable[Batch],
        weights: Array,
    ) -> ScoreSums:
        """Score every start at a band of places."""
        sums = cls(shape, groups)
        # Sums by place are kept for each season, or for all starts if there are no seasons.
        finest = "season" if "season" in groups else "all"
        size = (len(TERMS), len(FORECASTERS), shape[1], GROUPS[finest], len(weights))
        by_season = np.zeros(size if groups else 0)
        bins = np.zeros((len(FORECASTERS), 3, *shape, len(weights)) if groups else 0, np.uint8)
        occurred = np.zeros(bins.shape[1:], bool)
        rng = np.random.default_rng(0)
        for batch in batches:
            starts = batch.starts
            by_forecaster = _terms(batch, rng, detailed=bool(groups))
            for k, (terms, probability, outcome, pit) in enumerate(by_forecaster):
                sums.by_start[starts, : len(terms), k] = (terms @ weights).swapaxes(0, 1)
                if not groups:
                    continue
                for (start, lead), season in np.ndenumerate(groups[finest][starts]):
                    by_season[:, k, lead, season] += terms[:, start, lead]
                ranks = _bin_of(pit, COARSE_BINS)
                sums.ranks[starts, k] = _histogram(ranks, COARSE_BINS, terms[0] * weights)[0]
                own = _bin_of(probability, FINE_BINS)
                bins[k, :, starts] = own
                occurred[:, starts] = outcome
                weight = outcome.sum(axis=0) * weights
                binned = _histogram(own, FINE_BINS, weight, weight * probability, weight * outcome)
                sums._add_to_groups(k, starts, binned)
        if groups:
            totals = by_season.sum(axis=3)
            sums.by_place = scores_of(totals) | {"count": totals[0, 0]}
            sums.by_place["roc_area"] = _roc_by_place(bins, occurred)
        if "season" in groups:
            by_season = by_season.swapaxes(2, 3)
            seasonal = scores_of(by_season)
            sums.by_place |= {f"{name}_by_season": seasonal[name] for name in BY_SEASON_AND_PLACE}
            sums.by_place["count_by_season"] = by_season[0, 0]
        return sums

    def add(self, band: ScoreSums, places: Array, n_places: int) -> None:
        self.by_start += band.by_start
        self.ranks += band.ranks
        for name, sums in band.binned.items():
            self.binned[name] += sums
        for name, values in band.by_place.items():
            if name not in self.by_place:
                self.by_place[name] = np.full((*values.shape[:-1], n_places), np.nan)
            self.by_place[name][..., places] = values

    def _add_to_groups(self, forecaster: int, starts: slice, binned: Array) -> None:
        """`binned` is (3, category, start, lead, bin)."""
        leads = np.arange(binned.shape[-2])
        for name, labels in self.groups.items():
            for start, of_leads in enumerate(labels[starts]):
                self.binned[name][:, forecaster][:, :, leads, of_leads] += binned[:, :, start]


def tercile_probabilities(forecast: Distribution, edges: Array) -> Array:
    """(category, ...), where `edges` is (2, ...). What never varies has no terciles."""
    low, high = forecast.cdf(edges)
    probabilities = np.array([low, high - low, 1 - high])
    probabilities[:, ~(edges[1] > edges[0])] = np.nan
    return probabilities


def _terms(batch: Batch, rng: np.random.Generator, detailed: bool) -> Iterator[tuple[Array, ...]]:
    """Each forecaster's `TERMS`, probabilities, outcomes and PIT values: zero where not scored."""
    forecasts = [batch.forecasts[name] for name in FORECASTERS]
    observed = batch.observed
    scores = [forecast.pit_and_crps(observed, rng) for forecast in forecasts]
    # All forecasters are scored on the same values, or their scores would not compare.
    low, high = forecasts[REFERENCE].quantile(np.array([0.01, 0.99]))
    unscored = np.isnan(sum(crps for _, crps in scores)) | ~(high > low)
    outcome = tercile_outcomes(observed, batch.edges)
    no_terciles = unscored | np.isnan(outcome[0])
    outcome[:, no_terciles] = 0.0
    observed_anomaly = observed - forecasts[REFERENCE].mean

    for k, (forecast, (pit, crps)) in enumerate(zip(forecasts, scores, strict=True)):
        if k == REFERENCE and batch.terciles:
            probability = np.full(outcome.shape, 1 / 3)
        else:
            probability = tercile_probabilities(forecast, batch.edges)
        probability[:, no_terciles] = 0.0
        forecast_anomaly = forecast.mean - forecasts[REFERENCE].mean
        named = {
            "weight": 1.0,
            "squared_error": (forecast.mean - observed) ** 2,
            "anomaly_product": forecast_anomaly * observed_anomaly,
            "forecast_square": forecast_anomaly**2,
            "observed_square": observed_anomaly**2,
            "crps": crps,
            "covered": np.abs(pit - 0.5) <= COVERAGE / 2,
            "tercile_weight": ~no_terciles,
            "brier_below": (probability[0] - outcome[0]) ** 2,
            "brier_above": (probability[2] - outcome[2]) ** 2,
        }
        if detailed:
            given_to_outcome = (probability * outcome).sum(axis=0).clip(LEAST_PROBABILITY)
            named["brier_normal"] = (probability[1] - outcome[1]) ** 2
            named["ignorance"] = -np.log2(given_to_outcome) * ~no_terciles
        terms = np.empty((len(named), *observed.shape))
        for name, term in named.items():
            terms[TERMS.index(name)] = term
        terms[:, unscored] = 0.0
        pit[unscored] = 0.0
        yield terms, probability, outcome, pit


@np.errstate(invalid="ignore", divide="ignore")
def scores_of(sums: Array) -> dict[str, Array]:
    """From sums shaped (term, forecaster, ...), scores (forecaster, ...), NaN where none are.

    The Brier score and skill are (forecaster, category, ...).
    """
    total = dict(zip(TERMS, sums, strict=True))
    brier = np.stack([total["brier_below"], total["brier_normal"], total["brier_above"]], axis=1)
    # With three categories, the RPS is the sum of the outer ones' Brier scores.
    rps = total["brier_below"] + total["brier_above"]
    norms = np.sqrt(total["forecast_square"]) * np.sqrt(total["observed_square"])
    return {
        "rmse": np.sqrt(total["squared_error"] / total["weight"]),
        "acc": total["anomaly_product"] / norms,
        "crps": total["crps"] / total["weight"],
        "crps_skill": 1 - total["crps"] / total["crps"][REFERENCE],
        "rps_skill": 1 - rps / rps[REFERENCE],
        "coverage": total["covered"] / total["weight"],
        "ignorance": total["ignorance"] / total["tercile_weight"],
        "brier": brier / total["tercile_weight"][:, None],
        "brier_skill": 1 - brier / brier[REFERENCE],
    }


@np.errstate(invalid="ignore")
def binned_scores(sums: Array) -> dict[str, Array]:
    """From the weight, and the weighted probability and outcome, in each bin: (3, ..., bin)."""
    weight, probability, occurred = coarse(sums)
    total = weight.sum(axis=-1)
    filled = np.where(weight > 0, weight, 1)
    usual = weight * (occurred.sum(axis=-1) / total)[..., None]
    return {
        "roc_area": _roc_area(sums[0], sums[2]),
        "brier_reliability": ((probability - occurred) ** 2 / filled).sum(axis=-1) / total,
        "brier_resolution": ((occurred - usual) ** 2 / filled).sum(axis=-1) / total,
    }


def coarse(sums: Array) -> Array:
    return sums.reshape(*sums.shape[:-1], COARSE_BINS, -1).sum(axis=-1)


@np.errstate(invalid="ignore")
def roc_rate(weight: Array) -> Array:
    """The share of the weight at or above each of `THRESHOLDS`. The last is never reached."""
    below = np.insert(weight.cumsum(axis=-1), 0, 0.0, axis=-1)
    return 1 - below[..., :: FINE_BINS // (len(THRESHOLDS) - 1)] / below[..., -1:]


@np.errstate(invalid="ignore")
def _roc_area(weight: Array, occurred: Array) -> Array:
    """The chance that an event had a higher probability than a non-event, with ties as a half."""
    absent = weight - occurred
    lower = absent.cumsum(axis=-1) - absent / 2
    return (occurred * lower).sum(axis=-1) / (occurred.sum(axis=-1) * absent.sum(axis=-1))


@np.errstate(invalid="ignore")
def _roc_by_place(bins: Array, occurred: Array) -> Array:
    """Both end in (category, start, lead, place), and `bins` begins with the forecaster.

    The area is Mann and Whitney's U over the number of pairs. Ties are ranked both ways round.
    """
    occurred = np.ascontiguousarray(np.moveaxis(occurred, -3, -1))
    scored = occurred.any(axis=0)
    n_events = occurred.sum(axis=-1)
    ranks = np.arange(occurred.shape[-1], dtype=float)
    rank_sums = np.zeros((len(bins), *n_events.shape))
    for k, category in np.ndindex(bins.shape[:2]):
        own = np.moveaxis(bins[k, category], 0, -1).astype(np.int32, order="C")
        keys = 2 * np.where(scored, own, FINE_BINS)
        events_last = np.sort(keys + occurred[category]) & 1
        events_first = np.sort(keys - occurred[category]) & 1
        rank_sums[k, category] = (events_last + events_first) @ ranks / 2
    n_pairs = n_events * (scored.sum(axis=-1) - n_events)
    return (rank_sums - n_events * (n_events - 1) / 2) / n_pairs


def _bin_of(probability: Array, count: int) -> Array:
    return np.minimum(probability * count, count - 1).astype(np.uint8)


def _histogram(bins: Array, count: int, *weights: Array) -> Array:
    """Total each of `weights` along the last axis, by bin: (len(weights), ..., count)."""
    shape = bins.shape[:-1]
    size = math.prod(shape)
    cells = (count * np.arange(size).reshape(*shape, 1) + bins).ravel()
    flat = (np.broadcast_to(weight, bins.shape).ravel() for weight in weights)
    totals = [np.bincount(cells, weight, count * size) for weight in flat]
    return np.reshape(totals, (len(weights), *shape, count))


def block_length(n_starts: int, overlap: float) -> int:
    """How many starts to resample together, where `overlap` of them share a valid time."""
    return math.ceil(max(2 * overlap, n_starts ** (1 / 3)))


def resample_blocks(by_start: Array, length: int, rng: np.random.Generator) -> Array:
    """Total (start, ...) sums over circular block-bootstrap resamples, giving (..., resample).

    Places and forecasters are resampled together, which keeps the dependence among them. With
    fewer than four blocks an interval would mean nothing, and the totals are NaN.
    """
    n = len(by_start)
    if n < 4 * length:
        return np.full((*by_start.shape[1:], 1), np.nan)
    firsts = rng.integers(n, size=(RESAMPLES, math.ceil(n / length), 1))
    drawn = (firsts + np.arange(length)).reshape(RESAMPLES, -1)[:, :n] % n
    counts = np.array([np.bincount(row, minlength=n) for row in drawn], dtype=np.float64)
    return np.tensordot(by_start, counts, axes=(0, 1))


def interval(resampled: Array) -> Array:
    """The lower and upper percentile limits, (2, ...), of a (..., resample) statistic."""
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
