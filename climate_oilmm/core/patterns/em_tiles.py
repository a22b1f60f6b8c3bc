"""What a pass of the EM in `em.py` does to one tile: the regressions of its outputs."""

from __future__ import annotations

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals, pack, packed_outer, times_vector, unpack
from climate_oilmm.core.passes import Arrays
from climate_oilmm.core.residual.persistence import Persistence, autocorrelations
from climate_oilmm.core.stacks import Stack, invert


def start_tile(
    design: Array, waves: slice, basis: Array, y: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    seen = ~np.isnan(y) & (given["votes"] > 0)
    q = design.shape[1]
    y = np.where(seen, y, 0.0)
    # A trend or a cycle through a short record is held back; the constant is not.
    ridge = np.diag([1e-9, *[0.5] * (q - 1)][:q])
    grams = unpack(seen.T @ packed_outer(design), q)
    coefficients = np.linalg.solve(grams + ridge, (y.T @ design)[..., None])[..., 0].T
    anomalies = (y - design @ coefficients) * seen
    image = anomalies @ ((given["weights"] * given["votes"])[:, None] * (anomalies.T @ basis))
    squares = np.einsum("tj,tj->j", anomalies, anomalies)
    return {"image": image}, {
        "coefficients": coefficients,
        "squares": squares,
        "coverage": _coverage(grams, waves),
    }


def update_tile(
    regressors: Array, second: Array, turn: Array, waves: slice, q: int, prior_variance: Array,
    t: Array, earlier: Array | None, n_outputs: int, y: Array, given: Arrays,
) -> tuple[Arrays, Arrays]:  # fmt: skip
    size = regressors.shape[1]
    y[:, given["votes"] == 0] = np.nan
    seen = ~np.isnan(y)
    mask = seen.astype(float)
    count = seen.sum(axis=0).clip(1)
    target = y
    if "share" in given:
        remainder = y - regressors @ given["theta"]
        persistence = Persistence.among(given)
        target = y - persistence.from_other_steps(remainder, t)[0]
    # Measured from the prior's centre, so that sums of squares in kelvin do not cancel.
    target = np.where(seen, target - regressors @ given["centre"], 0.0)

    grams = turn @ unpack(mask.T @ second, size) @ turn.T
    precision = grams / given["noise"][:, None, None]
    prior = np.outer(given["variance"], prior_variance)
    withheld = np.zeros(len(prior))
    if "trend_trust" in given:
        withheld = prior[:, q - 1] * (1 - given["trend_trust"])
        prior[:, q - 1] -= withheld
    diagonals(precision)[:] += 1 / prior
    # Part of each Gram matrix is the factors' uncertainty, which pulls the centre toward zero.
    products = target.T @ regressors
    certain = (mask * (regressors @ given["centre"])).T @ regressors
    pull = products + certain - times_vector(grams, given["centre"].T)
    doubt = invert(precision)[0]
    move = times_vector(doubt, pull / given["noise"][:, None])
    theta = given["centre"].T + move

    fitted = regressors @ theta.T
    errors = target - mask * (regressors @ move.T)
    plain = np.einsum("tj,tj->j", errors, errors)
    from_factors = np.sum(theta * times_vector(grams, theta), axis=1) - np.sum(
        mask * fitted**2, axis=0
    )
    in_sample = np.einsum("jab,jab->j", doubt, grams)
    squares = plain + from_factors.clip(0) + in_sample
    # What was withheld from the prior is still unknown, as far as the data did not settle it.
    through = doubt[:, :q, q - 1] / prior[:, q - 1, None]
    error = doubt[:, :q, :q] + withheld[:, None, None] * through[:, :, None] * through[:, None, :]

    if "share" in given:
        # The constant and the trend also follow the remainder's slow part, which is not noise.
        slowest = [0, *range(waves.stop, q)]
        noise = given["noise"]
        power = (
            np.minimum(persistence.spectrum(0.0), count) * np.nansum(remainder**2, axis=0) / count
        )
        overlap = grams[:, :q, slowest]
        excess = (power - noise).clip(0) / noise**2
        gain = doubt[:, :q, :q] @ overlap
        own = overlap[:, slowest] + 1e-9 * np.eye(len(slowest))
        error += excess[:, None, None] * gain @ np.linalg.solve(own, gain.mT)

    weight = given["votes"] / given["noise"]
    patterns = theta[:, q:]
    outer = (packed_outer(patterns) + pack(doubt[:, q:, q:])) * weight[:, None]
    anomalies = errors + mask * (regressors[:, q:] @ patterns.T)
    shift = (anomalies * weight) @ patterns
    coupling = doubt[:, q:, :q] * weight[:, None, None]
    order = ["einsum_path", (0, 1) if len(weight) < 2 * size else (0, 2), (0, 1)]
    shift -= np.einsum("tj,tq,jkq->tk", mask, regressors[:, :q], coupling, optimize=order)
    sums, columns = Stack.parts("precision", mask, outer, n_outputs)
    sums["shift"] = shift
    sums["doubt"] = np.tensordot(given["votes"] / given["variance"], doubt, 1)
    if "trend_trust" in given:
        sums["doubt"][q - 1, q - 1] += (
            withheld * through[:, -1] ** 2 @ (given["votes"] / given["variance"])
        )
    remainder = y - fitted
    slow = (np.nansum(remainder**2, axis=0) - plain).clip(0) / count
    columns |= {"theta": theta.T, "squares": squares, "slow": slow, "error": pack(error).T}
    columns["estimation"] = diagonals(doubt)[:, q:].sum(axis=1)
    columns["coverage"] = _coverage(grams, waves)
    if earlier is not None:
        columns["products"], columns["pairs"] = autocorrelations(remainder, earlier)
    return sums, columns


def _coverage(grams: Array, waves: slice) -> Array:
    """The least variance of any mix of the waves over an output's steps; 0 without a season."""
    moments = grams[:, : waves.stop, : waves.stop] / grams[:, :1, :1].clip(1)
    spread = moments[:, waves, waves] - moments[:, waves, :1] * moments[:, :1, waves]
    return np.linalg.eigvalsh(spread).min(axis=1, initial=1.0).clip(0)
