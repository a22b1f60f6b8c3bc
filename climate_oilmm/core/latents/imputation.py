"""A complete record of the modes, for a latent model that cannot take uncertain values."""

from __future__ import annotations

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.residual.persistence import Persistence, simulate


def imputed(x: Array, evidence: Evidence) -> tuple[Array, Array]:
    """The inputs and one draw of the modes there, each taken to be red plus white noise.

    Their means would be too small and too smooth, and a model of them too sure of itself. Only the
    last step is its mean, as forecasts start from it. The evidence's prior must be diagonal.
    """
    rows = _rows_to_keep(x, evidence.empty)
    evidence = evidence[rows]
    t = rows.astype(float)
    scale = np.sqrt(np.diag(evidence.prior))
    boost, noise = evidence.as_noise()
    values = evidence.mean * boost / scale
    added = noise / scale**2
    persistence = Persistence.of(np.where(added < 1, evidence.mean, np.nan), t, pooled_pairs=20)
    smoothed = persistence.smooth(values, t, added)

    # Step by step, so that a longer record repeats the draws of a shorter one.
    normals = np.random.default_rng(0).standard_normal((len(t), 3, len(scale))).swapaxes(0, 1)
    red_error = np.sum(np.sqrt(smoothed.chains) * simulate(smoothed.link, normals[:2]), axis=0)
    white = 1 - persistence.share
    gain = white / (white + added)
    error = (1 - gain) * red_error + np.sqrt((1 - gain) * white) * normals[2]
    error[-1] = 0
    return x[rows], (smoothed.mean + gain * (values - smoothed.mean) + error) * scale


def _rows_to_keep(x: Array, empty: Array) -> Array:
    """Empty steps go, unless they lie within an evenly spaced record, whose lags must hold."""
    seen = np.flatnonzero(~empty)
    even = x.shape[1] == 1 and np.allclose(np.diff(x[:, 0]), x[1:2, 0] - x[0, 0])
    return np.arange(seen[0], seen[-1] + 1) if even else seen
