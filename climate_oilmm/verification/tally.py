"""Sums of errors over forecasts, and the scores that follow from any total of them."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from climate_oilmm.verification import categories
from climate_oilmm.verification.baselines import BASELINES
from climate_oilmm.verification.categories import COARSE_BINS, FINE_BINS, bin_of, histogram
from climate_oilmm.verification.forecasts import Forecast

METHODS = ("model", *BASELINES)
REFERENCE = METHODS.index("climatology")
# The three after these are the categories' Brier scores.
TERMS = (
    "weight", "squared_error", "product", "forecast", "observed", "crps", "covered", "ignorance",
    "with_terciles",
)  # fmt: skip

COVERAGE = 0.9
CONFIDENCE = 0.95
RESAMPLES = 2000
# One outcome that was given no chance would make the ignorance infinite.
LEAST_PROBABILITY = 0.001


class Case(NamedTuple):
    """One start: each method's forecasts and what was observed, (lead, place), and the edges."""

    forecasts: Mapping[str, Forecast]
    observed: np.ndarray
    edges: np.ndarray


class Tally:
    """One variable's sums, gathered by band of places and by start so that no baseline is stored.

    `groups` label each (start, lead) in one or more ways. Without them only `by_start` is kept.

    Attributes
    ----------
    by_start : (start, term, method, lead) array
        Weighted sums over places.
    ranks : (start, method, lead, bin) array
        The weight in each tenth of the forecast distribution.
    binned : dict of (3, method, category, lead, group, bin) arrays
        By bin of probability: the weight, and the weighted sums of probability and outcome.
    by_place : dict of (..., lead, place) arrays
        The scores, and their `count`.
    """

    def __init__(self, shape: tuple[int, int], groups: Mapping[str, np.ndarray]) -> None:
        n_starts, n_leads = shape
        n_methods = len(METHODS)
        self.groups = groups
        self.by_start = np.zeros((n_starts, len(TERMS) + 3, n_methods, n_leads))
        self.ranks = np.zeros((n_starts, n_methods, n_leads, COARSE_BINS))
        self.binned = {
            name: np.zeros((3, n_methods, 3, n_leads, labels.max() + 1, FINE_BINS))
            for name, labels in groups.items()
        }
        self.by_place: dict[str, np.ndarray] = {}

    @classmethod
    def of(
        cls, shape: tuple[int, int], groups: Mapping[str, np.ndarray], cases: Iterable[Case],
        weights: np.ndarray,
    ) -> "Tally":  # fmt: skip
        """Score every start at a band of places."""
        self = cls(shape, groups)
        leads = np.arange(shape[1])
        totals = np.zeros((*self.by_start.shape[1:], len(weights)))
        bins = []
        seen = []
        for start, case in enumerate(cases):
            terms, probability, outcome, rank = _terms(case)
            self.by_start[start] += terms @ weights
            if not self.groups:
                continue
            totals += terms
            weight = terms[0, 0] * weights
            self.ranks[start] += histogram(bin_of(rank, COARSE_BINS), COARSE_BINS, weight)[0]
            weight = outcome.sum(axis=0) * weights
            bins.append(bin_of(probability, FINE_BINS))
            seen.append(outcome > 0)
            sums = histogram(bins[-1], FINE_BINS, weight, weight * probability, weight * outcome)
            for name, labels in self.groups.items():
                self.binned[name][:, :, :, leads, labels[start]] += sums
        if self.groups:
            found = scores_of(totals) | {"count": totals[0, 0]}
            found["roc_area"] = _roc_by_place(np.stack(bins, axis=-1), np.stack(seen, axis=-1))
            self.by_place = found
        return self

    def add(self, band: "Tally", places: np.ndarray, n_places: int) -> None:
        self.by_start += band.by_start
        self.ranks += band.ranks
        for name, sums in band.binned.items():
            self.binned[name] += sums
        for name, values in band.by_place.items():
            if name not in self.by_place:
                self.by_place[name] = np.full((*values.shape[:-1], n_places), np.nan)
            self.by_place[name][..., places] = values


def _terms(case: Case) -> tuple[np.ndarray, ...]:
    """The terms, probabilities, outcomes and ranks. All are zero where nothing is scored."""
    forecasts, observed, edges = [case.forecasts[name] for name in METHODS], *case[1:]
    mean = np.array([forecast.mean for forecast in forecasts])
    rank = np.array([forecast.rank(observed) for forecast in forecasts])
    probability = np.array([categories.probabilities(forecast, edges) for forecast in forecasts])
    probability[REFERENCE] = 1 / 3
    outcome = categories.outcomes(observed, edges)
    # All methods are scored on the same values, or their scores would not compare.
    low, high = forecasts[REFERENCE].quantile(np.array([0.01, 0.99]))
    unscored = np.isnan(rank).any(axis=0) | ~(high > low)
    with_terciles = ~unscored & np.isfinite(outcome[0])
    probability, outcome = (np.where(with_terciles, p, 0.0) for p in (probability, outcome))
    anomaly = observed - mean[REFERENCE]
    expected = mean - mean[REFERENCE]
    given = (probability * outcome).sum(axis=1)
    terms = np.empty((len(TERMS) + 3, *mean.shape))
    named = {
        "weight": 1.0,
        "squared_error": (mean - observed) ** 2,
        "product": expected * anomaly,
        "forecast": expected**2,
        "observed": anomaly**2,
        "crps": [forecast.crps(observed) for forecast in forecasts],
        "covered": np.abs(rank - 0.5) <= COVERAGE / 2,
        "ignorance": -np.log2(given.clip(LEAST_PROBABILITY)) * with_terciles,
        "with_terciles": with_terciles,
    }
    for index, name in enumerate(TERMS):
        terms[index] = named[name]
    terms[len(TERMS) :] = np.square(probability - outcome).swapaxes(0, 1)
    for values in terms, rank:
        np.copyto(values, 0.0, where=unscored)
    return terms, probability, outcome, rank


def _roc_by_place(bins: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Both end in (category, lead, place, start), and `bins` begins with the method."""
    areas = np.empty(bins.shape[:-1])
    scored = seen.max(axis=0)
    for at in np.ndindex(bins.shape[:3]):
        areas[at] = categories.roc_area(
            *histogram(bins[at], FINE_BINS, scored[at[2]], seen[at[1:]])
        )
    return areas


@np.errstate(invalid="ignore", divide="ignore")
def scores_of(sums: np.ndarray) -> dict[str, np.ndarray]:
    """Turn sums shaped (term, method, ...) into scores (method, ...), NaN where there were none.

    The Brier skill is (method, category, ...).
    """
    total = dict(zip(TERMS, sums, strict=False))
    brier = sums[len(TERMS) :].swapaxes(0, 1)
    # With three categories, the RPS is the sum of the outer ones' Brier scores.
    rps = brier[:, 0] + brier[:, 2]
    return {
        "rmse": np.sqrt(total["squared_error"] / total["weight"]),
        "acc": total["product"] / np.sqrt(total["forecast"]) / np.sqrt(total["observed"]),
        "crps": total["crps"] / total["weight"],
        "crps_skill": 1 - total["crps"] / total["crps"][REFERENCE],
        "rps_skill": 1 - rps / rps[REFERENCE],
        "coverage": total["covered"] / total["weight"],
        "ignorance": total["ignorance"] / total["with_terciles"],
        "brier_skill": 1 - brier / brier[REFERENCE],
    }


def block_length(n_starts: int, overlap: float) -> int:
    """Choose how many starts to resample together, where `overlap` of them share a valid time."""
    return math.ceil(max(2 * overlap, n_starts ** (1 / 3)))


def resample_blocks(by_start: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Total (start, ...) sums over circular block-bootstrap resamples, giving (..., resample).

    Places and methods are resampled together, which keeps the dependence among them. With fewer
    than four blocks an interval would mean nothing, and the totals are NaN.
    """
    n = len(by_start)
    if n < 4 * length:
        return np.full((*by_start.shape[1:], 1), np.nan)
    firsts = rng.integers(n, size=(RESAMPLES, math.ceil(n / length), 1))
    drawn = (firsts + np.arange(length)).reshape(RESAMPLES, -1)[:, :n] % n
    counts = np.array([np.bincount(row, minlength=n) for row in drawn], dtype=np.float64)
    return np.tensordot(by_start, counts, axes=(0, 1))


def interval(resampled: np.ndarray) -> np.ndarray:
    """Give the lower and upper percentile limits, (2, ...), of a (..., resample) statistic."""
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
