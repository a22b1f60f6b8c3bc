"""Baselines for amounts, which no Gaussian describes: the same season of the other years."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import ndtr, ndtri

from climate_oilmm.verification.baselines import Fold, Task
from climate_oilmm.verification.climate import ratio
from climate_oilmm.verification.forecasts import LEVELS, Gaussian, Quantiles, ranked

# A step is of the same season, or hour, within this share of the cycle: half a month, or an hour.
SAME_PHASE = 1 / 24 - 1e-9
LEAST_CASES = 3


def for_amounts(
    record: np.ndarray, fold: Fold, task: Task, baselines: Iterable[dict[str, Gaussian]]
) -> Iterator[dict[str, Quantiles]]:
    """Each start's empirical climatology, and its other baselines in that shape.

    They move its normal scores as far as they depart from the Gaussian climatology.
    """
    future = fold.hidden.stop is None
    targets = task.averaged(record if future else fold.known(record))
    for init, gaussians in zip(fold.inits, baselines, strict=True):
        known = targets[: init + 1] if future else targets
        each = [_season_of(known, row, task) for row in init + task.leads]
        usual = np.stack(each, axis=1)
        centre, spread = gaussians["climatology"]
        forecasts = {}
        for name, (mean, std) in gaussians.items():
            scores = ratio(mean - centre + np.multiply.outer(ndtri(LEVELS), std), spread)
            values = ranked(usual, ndtr(np.nan_to_num(scores)), len(LEVELS)) + 0 * mean
            forecasts[name] = Quantiles(values.mean(axis=0), values)
        yield forecasts


def _season_of(known: np.ndarray, row: int, task: Task) -> np.ndarray:
    """(level, place): quantiles of the known values at this row's phase of every cycle."""
    apart = np.arange(len(known)) - row
    alike = np.ones(len(known), bool)
    for period in task.periods:
        alike &= np.abs((apart / period + 0.5) % 1 - 0.5) < max(SAME_PHASE, 0.499 / period)
    if alike.sum() < LEAST_CASES:
        return np.full((len(LEVELS), known.shape[1]), np.nan)
    cases = np.sort(known[alike], axis=0)
    count = np.isfinite(cases).sum(axis=0)
    return np.where(count >= LEAST_CASES, ranked(cases, LEVELS[:, None], count.clip(1)), np.nan)
