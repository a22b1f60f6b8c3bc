"""Choose the number of modes on held-out steps."""

import numpy as np

from climate_oilmm.core.arrays import Array, rows_at

MOST_MODES = 24
FOLDS = 5
LEADS = (1, 2, 3, 6)
# A mode must cut the held-out forecast error by this share of the variance, or hold this much.
WORTHWHILE = 0.002
PROMINENT = 0.05


def choose_modes(factors: Array, t: Array, total_variance: float) -> int:
    """Compare linear forecasts of all factors from the leading m, on blocks of time left out."""
    factors = factors[:, :MOST_MODES]
    n, most = factors.shape
    fold = np.arange(n) * FOLDS // n
    variance = np.mean(factors**2, axis=0)
    errors = np.zeros(most)
    shares = np.zeros(most)
    for block in range(FOLDS):
        inside = factors[fold != block]
        turned = factors @ np.linalg.eigh(inside.T @ inside)[1][:, ::-1]
        shares += np.sum(turned[fold == block] ** 2, axis=0) / (n * total_variance)
        for lead in LEADS:
            before = rows_at(t, t - lead, 0.499)
            train = (before >= 0) & (fold != block) & (fold[before] != block)
            test = (before >= 0) & (fold == block)
            for m in range(1, most + 1):
                past = turned[before[train], :m]
                slopes = np.linalg.solve(
                    past.T @ past + m * np.diag(variance[:m]), past.T @ turned[train, :m]
                )
                missed = turned[test].copy()
                missed[:, :m] -= turned[before[test], :m] @ slopes
                errors[m - 1] += np.sum(missed**2) / (n * len(LEADS) * total_variance)
    useful = 1 + int(np.argmax(errors <= errors.min() + WORTHWHILE))
    return max(useful, int(np.sum(shares >= PROMINENT)))
