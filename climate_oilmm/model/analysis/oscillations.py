"""The principal oscillation patterns (Hasselmann, 1988) of the latent model's linear dynamics."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.significance import LEVEL, steps_per_sample
from climate_oilmm.errors import InputError
from climate_oilmm.model.fitted import Fitted, signs_of

# Of the variance. Each running mean in the dynamics adds weak spurious oscillations.
MIN_VARIANCE_SHARE = 0.05
# In radians per e-folding time. A slower oscillation makes no peak in the spectrum.
MIN_FREQUENCY = 3**-0.5


def oscillations_of(fitted: Fitted) -> Any:
    state = fitted.state
    period, shapes, shares = _eigenmodes(fitted)
    m = state.factors.n_modes
    peaks = state.factors.record.evidence.mean @ state.geometry[0][:m, :m] @ shapes.real.T
    t = state.time.steps[state.seen]
    checked = [
        _test_oscillation(series, t, own, LEVEL / len(period))
        for series, own in zip(peaks[state.seen].T, period, strict=True)
    ]
    damping, significant = np.reshape(checked, (-1, 2)).T
    facts = {
        "period": (period, "period, in steps"),
        "damping_time": (damping, "time to fade by a factor of e, in steps"),
        "explained_variance_ratio": (shares, "share of the anomalies' variance"),
        "significant": (significant > 0, "whether the record bears it out"),
    }
    numbers = {"oscillation": np.arange(1, len(period) + 1)}
    columns = {name: ("oscillation", v, {"long_name": text}) for name, (v, text) in facts.items()}
    table = xr.Dataset(columns, numbers)
    patterns = shapes @ state.factors.patterns[:m] * state.slopes
    patterns *= signs_of(patterns.real, state)[:, None]
    phases = np.where(state.outputs.kept, np.stack([patterns.imag, patterns.real], axis=1), np.nan)
    leading = numbers | {"phase": ["precursor", "peak"]}
    maps = state.layout.wrap(phases, leading=leading, quantity="basis", suffix="_pattern")
    if isinstance(maps, xr.DataTree):
        return xr.DataTree(table, dict(maps.children))
    return table.assign({"pattern": maps} if isinstance(maps, xr.DataArray) else maps)


def _eigenmodes(fitted: Fitted) -> tuple[Array, Array, Array]:
    """Periods, shapes in the modes whose real part is largest, and shares."""
    if (weights := fitted.process.lag_weights()) is None:
        raise InputError(
            "Oscillations come from the modes' dependence on their past, which this latent model "
            "does not give. Fit a regular record with latent=GPAR(lags=2)."
        )
    depth, m, _ = weights.shape
    state = fitted.state
    modes = fitted.modes
    # This takes the last `depth` steps one step on.
    propagator = np.vstack([np.hstack(list(weights)), np.eye((depth - 1) * m, depth * m)])
    roots, vectors = np.linalg.eig(propagator)
    # Each step beside those before it. An absent one counts as zero, as it does in GPAR.
    earlier = rows_at(state.time.steps, state.time.steps[:, None] - np.arange(depth))
    recent = (modes[earlier] * (earlier >= 0)[..., None]).reshape(len(modes), -1)
    # A root and its conjugate together add the real part of series * vector to the modes.
    series = 2 * recent @ np.linalg.pinv(vectors).T
    gram = state.geometry[0][:m, :m]
    # By covariance with the whole, as the parts overlap and their own variances do not add up.
    shares = np.sum(series * (modes @ gram @ vectors[:m]), axis=0).real
    shares *= fitted.report.explained.sum() / np.sum(modes @ gram * modes)

    rates = np.log(roots + 1e-300 + 0j)
    oscillates = (roots.imag > 0) & (rates.imag > -MIN_FREQUENCY * rates.real)
    kept = oscillates & (shares > MIN_VARIANCE_SHARE)
    found = np.flatnonzero(kept)[np.argsort(-shares[kept])]
    shapes = (vectors[:m] * np.sqrt(np.mean(abs(series) ** 2, axis=0) / 2)).T[found]
    phase = np.angle(np.sum(shapes @ gram * shapes, axis=1)) / 2
    return 2 * np.pi / rates.imag[found], shapes * np.exp(-1j * phase)[:, None], shares[found]


def _test_oscillation(series: Array, t: Array, period: float, level: float) -> tuple[float, bool]:
    """The damping time, and whether the sign turns in half a period, as no red noise's does.

    The dynamics' own root decays too slowly, as the time kernel holds part of the persistence.
    """
    lags = np.unique(np.linspace(1, min(period, len(t) / 2), 60).round())
    earlier = rows_at(t, t - lags[:, None])
    pairs = np.sum(earlier >= 0, axis=1).clip(1)
    found = (series[earlier] * (earlier >= 0)) @ series / pairs / np.mean(series**2)
    times = period * np.geomspace(0.05, 20, 300)
    waves = np.exp(np.outer(2j * np.pi / period - 1 / times, lags))
    curves = np.stack([waves.real, waves.imag], axis=-1)
    matched = np.linalg.norm(found @ np.linalg.qr(curves).Q, axis=1)

    half = np.argmin(abs(lags - period / 2))
    red = Persistence.of(series[:, None], t, 0)
    error = np.sqrt(steps_per_sample(red, red, t).item() / pairs[half])
    return times[matched.argmax()], found[half] < ndtri(level) * error
