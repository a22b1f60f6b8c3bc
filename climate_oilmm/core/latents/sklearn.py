"""Latent models made from other libraries' regressors."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import as_inputs, whole
from climate_oilmm.errors import InputError

FOLDS = 5


class SklearnLatent:
    """One copy of a scikit-learn regressor for each mode. The basis stays at the EOFs.

    Each mode is scaled to unit variance first. The variance is the regressor's own where its
    `predict` takes `return_std`, and otherwise its mean squared error on held-out blocks.
    Steps with gaps count for less where its `fit` takes `sample_weight`; otherwise poorly seen
    steps are left out.
    """

    def __init__(self, regressor: Any, num_outputs: int | None = None) -> None:
        if isinstance(regressor, type) or not all(
            hasattr(regressor, n) for n in ("fit", "predict")
        ):
            raise InputError(
                f"{regressor!r} is not a regressor. Pass an instance, such as Ridge()."
            )
        self.regressor = regressor
        self.num_outputs = None if num_outputs is None else whole("num_outputs", num_outputs, 1)

    def __repr__(self) -> str:
        return f"SklearnLatent({self.regressor!r})"

    def fit(self, x: ArrayLike, z: ArrayLike, *, noise: ArrayLike | None = None) -> SklearnLatent:
        """Learn from inputs, (n,) or (n, d), and modes, (n, m), with further variance `noise`.

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> latent = co.SklearnLatent(LinearRegression())
        >>> _ = latent.fit(np.arange(20.0), np.arange(20.0)[:, None])
        """
        inputs = as_inputs(x)
        modes = np.asarray(z, float)
        added = np.zeros_like(modes) if noise is None else np.asarray(noise, float)
        self.num_outputs = modes.shape[1]
        self._scale = np.sqrt(np.average(modes**2, axis=0, weights=1 / (modes.var(axis=0) + added)))
        weights = 1 / (1 + added / self._scale**2)
        series = list(zip((modes / self._scale).T, weights.T, strict=True))
        self._fitted = [self._fit_one(inputs, *one) for one in series]
        own = "return_std" in inspect.signature(self.regressor.predict).parameters
        self._errors = None if own else [self._held_out_error(inputs, *one) for one in series]
        return self

    def predict(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and the variance, each (n, m).

        Examples
        --------
        >>> from sklearn.linear_model import LinearRegression
        >>> latent = co.SklearnLatent(LinearRegression())
        >>> _ = latent.fit(np.arange(20.0), np.arange(20.0)[:, None])
        >>> latent.predict(np.array([30.0]))[0].round(1)
        array([[30.]])
        """
        if not hasattr(self, "_fitted"):
            raise InputError("This SklearnLatent has not been fitted. Call fit(x, z) first.")
        inputs = as_inputs(x)
        if self._errors is None:
            mean, std = np.stack(
                [r.predict(inputs, return_std=True) for r in self._fitted], axis=-1
            )
            return mean * self._scale, (std * self._scale) ** 2
        mean = np.column_stack([regressor.predict(inputs) for regressor in self._fitted])
        return mean * self._scale, np.tile(self._errors * self._scale**2, (len(mean), 1))

    def _fit_one(self, x: Array, mode: Array, weights: Array) -> Any:
        regressor = copy.deepcopy(self.regressor)
        if "sample_weight" in inspect.signature(regressor.fit).parameters:
            return regressor.fit(x, mode, sample_weight=weights)
        seen = weights >= weights.max() / 2
        return regressor.fit(x[seen], mode[seen])

    def _held_out_error(self, x: Array, mode: Array, weights: Array) -> float:
        fold = np.arange(len(x)) * FOLDS // len(x)
        errors = np.empty(len(x))
        for out in (fold == k for k in np.unique(fold)):
            regressor = self._fit_one(x[~out], mode[~out], weights[~out])
            errors[out] = regressor.predict(x[out]) - mode[out]
        # A value's weight is the share of its variance that is not added noise.
        total, added = np.average([errors**2, 1 / weights - 1], axis=1, weights=weights**2)
        return float(max(total - added, total / 10))
