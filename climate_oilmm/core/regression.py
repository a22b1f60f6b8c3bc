"""Least squares for many columns at once, each on the rows at which it was observed."""

from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array


class Regression(NamedTuple):
    """`coefficients` is (term, column). `inverse` is (column, term, term), or (1, term, term) where
    all columns have the same rows: the coefficients' covariance for noise of unit variance."""

    coefficients: Array
    inverse: Array


def masked_grams(design: Array, observed: Array) -> Array:
    """X' diag(w) X for each column w of the (row, column) mask or weights: (column, term, term)."""
    terms = np.ascontiguousarray(design.T)
    weights = observed.astype(float, copy=False)
    grams = np.empty((observed.shape[1], len(terms), len(terms)))
    # A row at a time, since all the products of a long record's terms would be a large array.
    for i, term in enumerate(terms):
        grams[:, i, i:] = grams[:, i:, i] = weights.T @ (term * terms[i:]).T
    return grams


def masked_regression(design: Array, values: Array, ridge: Array | float = 1e-9) -> Regression:
    """Regress each column of `values`, NaN in gaps, on the (row, term) `design`.

    `ridge` is the coefficients' prior precision: one number, (term,) or (column, term). The default
    only keeps the equations solvable for a column with too few values.
    """
    observed = ~np.isnan(values)
    if observed.all():
        grams = (design.T @ design)[None]
    else:
        grams = masked_grams(design, observed)
        values = np.where(observed, values, 0.0)
    prior = np.eye(design.shape[1]) * np.atleast_2d(ridge)[:, None, :]
    inverse = np.linalg.inv(grams + prior)
    moments = design.T @ values
    if len(inverse) == 1:
        return Regression(inverse[0] @ moments, inverse)
    return Regression(np.einsum("jab,bj->aj", inverse, moments), inverse)
