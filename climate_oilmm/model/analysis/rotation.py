"""Show the same modes along other axes. Only the `Report` changes, so no prediction can."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError
from climate_oilmm.model.fitted import Fitted, signs_of

MOST_ROUNDS = 2000
# Varimax sums over places, and an even sample of this many gives the same turn.
MOST_PLACES = 20_000


def rotated(fitted: Fitted, method: str) -> Fitted:
    if method not in ("principal", "varimax"):
        raise InputError(f"There is no rotation {method!r}. Choose 'principal' or 'varimax'.")
    state = fitted.state
    m = fitted.state.factors.n_modes
    patterns = state.factors.patterns[:m]
    gram = state.geometry[0][:m, :m]
    unit, _ = principal_axes(np.atleast_2d(np.cov(fitted.modes.T, bias=True)), gram)
    if method == "varimax":
        loadings = np.linalg.solve(unit, patterns[:, some_of(state.outputs.active, MOST_PLACES)])
        unit = unit @ varimax(loadings).T
    back = np.linalg.inv(unit)
    variance = np.diag(back @ gram @ back.T)
    order = np.argsort(-variance)
    unit = (unit * signs_of(back @ patterns, state))[:, order]
    explained = fitted.report.explained.sum() * variance[order] / variance.sum()
    report = replace(fitted.report, unit=unit, explained=explained, rotation=method)
    return replace(fitted, report=report)


def principal_axes(covariance: Array, gram: Array) -> tuple[Array, Array]:
    """What takes factors to principal components of unit variance, and the variance of each."""
    root = np.linalg.cholesky(gram)
    variance, axes = np.linalg.eigh(root.T @ covariance @ root)
    variance = variance[::-1].clip(1e-14 * variance[-1])
    return root @ axes[:, ::-1] / np.sqrt(variance), variance


def varimax(loadings: Array, tolerance: float = 1e-10) -> Array:
    """The turn R for which R @ loadings, (mode, place), is simplest (Kaiser, 1958).

    Each place's loadings are scaled to unit length first, so its weight drops out.
    """
    loadings = loadings / np.linalg.norm(loadings, axis=0).clip(1e-300)
    turn = np.eye(len(loadings))
    reached = 0.0
    for _ in range(MOST_ROUNDS):
        turned = turn @ loadings
        squares = turned * turned
        slope = turned * (squares - squares.mean(axis=1, keepdims=True)) @ loadings.T
        left, sizes, right = np.linalg.svd(slope)
        turn = left @ right
        before = reached
        reached = sizes.sum()
        if reached - before <= tolerance * reached:
            break
    return turn


def some_of(marked: Array, most: int) -> Array:
    """The positions of the marked outputs, evenly thinned."""
    found = np.flatnonzero(marked)
    return found[np.linspace(0, len(found) - 1, min(most, len(found))).astype(int)]
