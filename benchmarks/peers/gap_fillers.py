"""Other ways to fill gaps, to measure against.

Each takes `values`, (time, station) with NaN in the gaps, and `month`, the calendar month of each
step. It returns a filled copy in which the observed values are unchanged.
"""

import contextlib
import io

import numpy as np
import pandas as pd
import xarray as xr


def climatology(values: np.ndarray, month: np.ndarray) -> np.ndarray:
    """Fill with each station's mean for the calendar month."""
    return _filled(values, _monthly_means(values, month))


def iterated_svd(
    values: np.ndarray, month: np.ndarray, *, rank: int, iterations: int = 200, tolerance=1e-3
) -> np.ndarray:
    """Replace the missing anomalies by those of a truncated SVD, until they settle."""
    means = _monthly_means(values, month)
    missing = np.isnan(values)
    anomalies = np.where(missing, 0, values - means)
    settled = tolerance * anomalies[~missing].std() * np.sqrt(missing.sum())
    for _ in range(iterations):
        left, singular_values, right = np.linalg.svd(anomalies, full_matrices=False)
        estimate = ((left[:, :rank] * singular_values[:rank]) @ right[:rank])[missing]
        change = np.linalg.norm(estimate - anomalies[missing])
        anomalies[missing] = estimate
        if change <= settled:
            break
    return _filled(values, means + anomalies)


def dineof(
    values: np.ndarray, month: np.ndarray, *, max_modes: int = 20, seed: int = 0
) -> np.ndarray:
    """Fill the anomalies with pyDINEOF, which picks its rank by cross-validation."""
    from pydineof import run_2D

    means = _monthly_means(values, month)
    # pyDINEOF takes logarithms of its input, and expects a grid.
    grid = xr.DataArray(
        np.exp(values - means)[:, :, None],
        dims=("time", "y", "x"),
        coords={"time": pd.date_range("1970-01", periods=len(values), freq="MS")},
    )
    with contextlib.redirect_stdout(io.StringIO()):
        result = run_2D(grid, nev=max_modes, ncv=max_modes + 6, seed=seed)
    return _filled(values, means + np.log(result.transpose("time", "y", "x").values[:, :, 0]))


def dynamic_factors(
    values: np.ndarray, month: np.ndarray, *, factors: int = 8, iterations: int = 100
) -> np.ndarray:
    """Fill the anomalies with the smoothed signal of statsmodels' DynamicFactorMQ.

    The stations' own noise is white: an autoregression for each would add a state a station.
    """
    from statsmodels.tsa.statespace.dynamic_factor_mq import DynamicFactorMQ

    means = _monthly_means(values, month)
    # Given a plain array with gaps, statsmodels standardises all of it to NaN.
    anomalies = pd.DataFrame(values - means).rename(columns=str)
    model = DynamicFactorMQ(anomalies, factors=factors, idiosyncratic_ar1=False)
    fitted = model.fit(maxiter=iterations, disp=False)
    return _filled(values, means + np.asarray(fitted.predict(information_set="smoothed")))


def _monthly_means(values: np.ndarray, month: np.ndarray) -> np.ndarray:
    """(time, station) means by month; a month that a station never saw follows the others."""
    means = pd.DataFrame(values, dtype=float).groupby(np.asarray(month)).transform("mean")
    network = means.mean(axis=1).to_numpy()[:, None]
    offsets = (means - network).mean().to_numpy()
    return np.where(means.isna(), network + offsets, means)


def _filled(values: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), estimate, values)
