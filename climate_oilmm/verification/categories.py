"""Scores of tercile probabilities, from the weights of forecasts and outcomes in narrow bins.

They follow the WMO's Guidance on Verification of Operational Seasonal Climate Forecasts.
"""

import numpy as np

from climate_oilmm.verification.forecasts import Forecast

# The ROC tells probabilities apart to half a percent. Reliability needs fuller bins.
FINE_BINS = 200
COARSE_BINS = 10
THRESHOLDS = np.arange(101) / 100


def probabilities(forecast: Forecast, edges: np.ndarray) -> np.ndarray:
    """(category, ...), where `edges` is (2, ...). What never varies has no terciles."""
    low, high = forecast.below(edges)
    return np.where(edges[1] > edges[0], [low, high - low, 1 - high], np.nan)


def outcomes(observed: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(category, ...): one for the category observed, zero for the others, NaN if not known."""
    low, high = observed > edges
    known = np.isfinite(observed) & (edges[1] > edges[0])
    return np.where(known, [~low, low & ~high, high], np.nan)


def bin_of(probability: np.ndarray, count: int) -> np.ndarray:
    return np.minimum(probability * count, count - 1).astype(np.uint8)


def histogram(bins: np.ndarray, count: int, *weights: np.ndarray) -> np.ndarray:
    """Total each of `weights` along the last axis, by bin: (len(weights), ..., count)."""
    shape = bins.shape[:-1]
    cells = (count * np.arange(np.prod(shape)).reshape(*shape, 1) + bins).ravel()
    flat = (np.broadcast_to(weight, bins.shape).ravel() for weight in weights)
    totals = [np.bincount(cells, weight, count * np.prod(shape)) for weight in flat]
    return np.reshape(totals, (len(weights), *shape, count))


def coarse(sums: np.ndarray) -> np.ndarray:
    return sums.reshape(*sums.shape[:-1], COARSE_BINS, -1).sum(axis=-1)


@np.errstate(invalid="ignore")
def roc_area(weight: np.ndarray, occurred: np.ndarray) -> np.ndarray:
    """The chance that an event had a higher probability than a non-event, with ties as a half."""
    absent = weight - occurred
    lower = absent.cumsum(axis=-1) - absent / 2
    return (occurred * lower).sum(axis=-1) / (occurred.sum(axis=-1) * absent.sum(axis=-1))


@np.errstate(invalid="ignore")
def roc_rate(weight: np.ndarray) -> np.ndarray:
    """The share of the weight at or above each of `THRESHOLDS`. The last is never reached."""
    below = np.insert(weight.cumsum(axis=-1), 0, 0.0, axis=-1)
    return 1 - below[..., :: FINE_BINS // (len(THRESHOLDS) - 1)] / below[..., -1:]


@np.errstate(invalid="ignore")
def binned_scores(sums: np.ndarray) -> dict[str, np.ndarray]:
    """From the weight, and the weighted probability and outcome, in each bin: (3, ..., bin)."""
    weight, probability, occurred = coarse(sums)
    total = weight.sum(axis=-1)
    filled = np.where(weight > 0, weight, 1)
    usual = weight * (occurred.sum(axis=-1) / total)[..., None]
    return {
        "roc_area": roc_area(sums[0], sums[2]),
        "brier_reliability": ((probability - occurred) ** 2 / filled).sum(axis=-1) / total,
        "brier_resolution": ((occurred - usual) ** 2 / filled).sum(axis=-1) / total,
    }
