"""One cell of the calibration matrix: its bias and coverage, and whether they fall short."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.calibration_views import Case

INTERVAL = (0.05, 0.95)
COVERAGE = (0.85, 0.95)
MAX_BIAS = 0.2  # In spreads. It costs a 90 % interval under one point of coverage.
RAIN_RATIO = (0.95, 1.05)
MAX_SPREAD_RATIO = 1.5
N_MEMBERS = 200
TIE = 1e-4  # Values this close are equal, as float32 resolves 300 K to 3e-5.
MAX_UNANSWERED = 0.01  # The share of values that may be NaN, or wrong with no spread.


@dataclass(frozen=True)
class Cell:
    """`bias` is the ratio of means for amounts, and otherwise the mean error in spreads."""

    bias: float
    rmse: float
    spread_ratio: float
    coverage: float
    n_cases: float
    shortfalls: tuple[str, ...]


def compare(case: Case, replicate: int = 0, part: int = 0) -> pd.DataFrame:
    """A line for each hidden value, with labels for the groups whose errors may be alike."""
    truth = case.truth.to_numpy().astype(float)
    summarise = _from_members if case.sampled else _from_results
    mean, std, lower, upper = summarise(case, truth)

    time = case.truth.time.dt
    is_daily = len(np.unique(time.day)) > 12
    period = (time.year * 12 + time.month if is_daily else time.year).to_numpy()
    n_places = truth[0].size
    values = pd.DataFrame(
        {
            "truth": truth.ravel(),
            "mean": mean.ravel(),
            "std": std.ravel(),
            "covered": share_inside(lower, upper).ravel(),
            "replicate": replicate,
            "period": np.repeat(period, n_places),
            "part": part,
            "place": np.tile(np.arange(n_places), len(truth)),
        }
    )
    scored = case.hidden.transpose(*case.truth.dims).to_numpy() & np.isfinite(truth)
    return values[scored.ravel()]


def _from_results(case: Case, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """The mean, the spread, P(X < truth) and P(X <= truth)."""
    prediction = case.prediction
    threshold = prediction.mean.copy(data=np.nan_to_num(truth))
    upper = 1 - prediction.exceedance(threshold + TIE)
    has_ties = case.amounts or np.sum(truth == np.fmin.reduce(truth, None)) > 1  # At a floor.
    lower = 1 - prediction.exceedance(threshold - TIE) if has_ties else upper
    return tuple(x.to_numpy() for x in (prediction.mean, prediction.std, lower, upper))


def _from_members(case: Case, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """The same from a sample, in which the truth should take each of n + 1 ranks equally often."""
    members = case.prediction.sample(N_MEMBERS).transpose("member", ...).to_numpy()
    lower = (members < truth - TIE).sum(axis=0) / (N_MEMBERS + 1)
    upper = ((members <= truth + TIE).sum(axis=0) + 1) / (N_MEMBERS + 1)
    return members.mean(axis=0), members.std(axis=0), lower, upper


def share_inside(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The chance that a PIT drawn between P(X < truth) and P(X <= truth) is in the interval.

    Counting a dry day as covered whenever the interval reaches zero would flatter rain and counts.
    """
    overlap = np.clip(upper, *INTERVAL) - np.clip(lower, *INTERVAL)
    inside = (INTERVAL[0] <= upper) & (upper <= INTERVAL[1])
    return np.divide(overlap, upper - lower, out=inside.astype(float), where=upper > lower)


def score(values: pd.DataFrame, *, amounts: bool = False) -> Cell:
    """Pool the lines of `compare`, and name what misses its aim by more than sampling explains."""
    answered = values[["mean", "std"]].notna().all(axis=1)
    values = values[answered]
    error = values["mean"] - values.truth
    rmse = np.sqrt(np.mean(error**2))
    spread = np.sqrt(np.mean(values["std"] ** 2))
    coverage = values.covered.mean()

    # The errors' sizes still show what is alike when every value is covered.
    n_cases = min(effective_cases(x, values) for x in (values.covered, error.abs()))
    margin = _margin(n_cases)
    low, high = (limit * (1 - limit) for limit in COVERAGE)

    unit = values.truth.mean() if amounts else spread
    bias = error.mean() / unit + amounts
    bias_margin = _margin(effective_cases(error, values)) * error.std() / unit
    least, most = RAIN_RATIO if amounts else (-MAX_BIAS, MAX_BIAS)

    faults = {
        "narrow": coverage < COVERAGE[0] - margin * np.sqrt(low),
        "wide": coverage > COVERAGE[1] + margin * np.sqrt(high)
        or spread / rmse > MAX_SPREAD_RATIO * (1 + margin / np.sqrt(2)),
        "biased": not least - bias_margin <= bias <= most + bias_margin,
        "zero spread": ((values["std"] == 0) & (error.abs() > TIE)).mean() > MAX_UNANSWERED,
        f"{1 - answered.mean():.0%} NaN": 1 - answered.mean() > MAX_UNANSWERED,
    }
    shortfalls = tuple(name for name, found in faults.items() if found)
    return Cell(bias, rmse, spread / rmse, coverage, n_cases, shortfalls)


def _margin(n_cases: float) -> float:
    """Half the 95 % confidence interval of a mean, in standard deviations of one case."""
    return stats.t.ppf(0.975, max(n_cases - 1, 1)) / np.sqrt(n_cases)


def effective_cases(x: pd.Series, labels: pd.DataFrame) -> float:
    """How many independent values would give a mean as precise as that of `x`.

    Errors may be alike within a replicate, a period or a place. Each grouping gives a
    cluster-robust variance of the mean, and the largest counts.
    """
    centred = x - x.mean()
    design_effects = [1.0]
    for keys in (["replicate"], ["replicate", "period"], ["replicate", "part", "place"]):
        sums = centred.groupby([labels[key] for key in keys]).sum()
        if len(sums) > 1 and centred.any():
            design_effects.append(len(sums) * sums.var() / (centred**2).sum())
    return len(x) / max(design_effects)
