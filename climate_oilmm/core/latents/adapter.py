"""Users' latent models: the `Latent` protocol, and the adapter that makes any of them a `Process`.

This is the one place that asks what a latent model can do.
"""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from climate_oilmm.core.arrays import Array, balanced_normals, diagonals, symmetric_root
from climate_oilmm.core.checks import as_inputs, whole
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.residual.persistence import Persistence, simulate
from climate_oilmm.errors import InputError

# The held-out blocks that give a regressor's variance, where it has none of its own.
FOLDS = 5


@runtime_checkable
class Latent(Protocol):
    """A model of m modes. Inputs x are (n,), or (n, d) where there are several columns.

    Only `fit` and `predict` are needed. Each of these adds something:

    ``num_outputs``
        The number of modes, which is otherwise chosen by whatever wraps the latent.
    ``log_density(x, z) -> float``
        The likelihood of the whole model.
    ``log_density_gradient(x, z) -> (n, m)``
        With `log_density`: the basis is learned, where otherwise it stays at the EOFs.
    ``sample(x, n_samples, rng=...) -> (n_samples, n, m)``
        Forecasts that are correlated in time. Without it, steps are drawn independently.
    ``fit(x, z, noise=...)``
        Gaps and ordinary noise as each value's added variance, (n, m). Without it they are imputed.
    ``condition(x, z) -> Latent``
        `Model.update` without refitting: a copy that has seen this whole record, and any `noise`.
    ``to_arrays() -> dict`` and the class method ``from_arrays(arrays)``
        `Model.save`, and ``load(path, latent=TheClass)``.
    """

    def fit(self, x: Any, z: Any) -> object:
        """Learn, in place, from the modes z, (n, m)."""

    def predict(self, x: Any) -> tuple[Any, Any]:
        """The mean, (n, m), and the variance, (n, m), or covariance, (n, m, m)."""


def process_of(latent: Any, n_modes: int | None = None) -> Process:
    if isinstance(latent, type):
        raise InputError(f"latent is a class. Pass an instance: latent={latent.__name__}().")
    if hasattr(latent, "__process__"):
        return latent.__process__()
    if type(latent).__module__.startswith("sklearn."):
        raise InputError(
            f"{type(latent).__name__} predicts no variance for each mode. "
            "Wrap it: latent=SklearnLatent(regressor)."
        )
    for name in ("fit", "predict"):
        require(latent, name, "A latent model")
    return Adapter(latent, n_modes)


def require(latent: Any, method: str, purpose: str) -> Any:
    if not hasattr(latent, method):
        raise InputError(
            f"{purpose} needs the method '{method}', which {type(latent).__name__} lacks. "
            "Add it (see climate_oilmm.Latent), or use GPAR."
        )
    return getattr(latent, method)


def refuse_density(latent: Any) -> NoReturn:
    require(latent, "log_density", "The log likelihood")
    raise InputError("The log likelihood with gaps or ordinary noise needs a GPAR latent.")


def resolve_modes(latent: Any, asked: int | None, name: str) -> int | None:
    """The number of modes that the latent or the caller fixes, if either does."""
    own = getattr(latent, "num_outputs", None)
    if None not in (own, asked) and own != asked:
        raise InputError(f"{name}={asked}, but the latent has num_outputs={own}. Give only one.")
    return asked if own is None else own


@dataclass(frozen=True)
class Adapter(Process):
    """A user's model cannot condition on `evidence` at `x`, so it predicts only the empty steps.

    Each fit starts from a copy of `unfitted`, in case a latent's `fit` adds to what it has seen.
    """

    latent: Any
    n_modes: int | None
    unfitted: Any = None
    x: Array | None = None
    evidence: Evidence | None = None

    @property
    def joint(self) -> bool:  # type: ignore[override]
        return hasattr(self.latent, "sample")

    def fit(self, x: Array, evidence: Evidence) -> Adapter:
        unfitted = copy.deepcopy(self.latent) if self.unfitted is None else self.unfitted
        latent = copy.deepcopy(unfitted)
        _with_record(latent.fit, x, evidence)
        return Adapter(latent, len(evidence.prior), unfitted)

    def given(self, x: Array, evidence: Evidence) -> Adapter:
        if not hasattr(self.latent, "condition"):
            return self.fit(x, evidence)
        return replace(self, latent=_with_record(copy.deepcopy(self.latent).condition, x, evidence))

    def including(self, x: Array, evidence: Evidence) -> Adapter:
        return replace(self, x=x, evidence=evidence)

    def moments(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        if (evidence := self._evidence_at(x)) is None:
            return self._predicted(x)
        mean = evidence.mean.copy()
        covariance = evidence.covariances.copy()
        if (empty := evidence.empty).any():
            mean[empty], covariance[empty] = self._predicted(x[empty])
        return mean, covariance

    def draws(self, x: Array, rng: np.random.Generator, count: int) -> Array:
        mean, covariance = self.moments(x, rng)
        normals = balanced_normals(rng, count, *mean.shape)
        draws = mean + np.einsum("tij,stj->sti", symmetric_root(covariance), normals)
        evidence = self._evidence_at(x)
        own = np.ones(len(x), bool) if evidence is None else evidence.empty
        if self.joint and own.any():
            joint = np.asarray(self.latent.sample(_squeezed(x[own]), count, rng=rng), float)
            if joint.shape != (shape := draws[:, own].shape):
                raise InputError(
                    f"{self._name}.sample must return draws shaped {shape}, not {joint.shape}."
                )
            draws[:, own] = joint
        return draws

    def log_ratio(self, x: Array, evidence: Evidence) -> float | None:
        if evidence.covariance is not None or not hasattr(self.latent, "log_density"):
            return None
        density = float(self.latent.log_density(_squeezed(x), evidence.mean))
        return density - evidence.reference_log_density()

    def term(self, x: Array, evidence: Evidence) -> AlternatingTerm | None:
        able = all(hasattr(self.latent, name) for name in ("log_density", "log_density_gradient"))
        if not able or evidence.covariance is not None:
            return None
        return AlternatingTerm(self, x, evidence.mean)

    def saved(self) -> tuple[str, dict[str, tuple[str, Array]], dict[str, Any]]:
        """The user's own names may be ones that netCDF refuses, so the arrays are numbered."""
        own = require(self.latent, "to_arrays", "Saving a model")()
        arrays = {}
        for number, (name, value) in enumerate(own.items()):
            array = np.asarray(value)
            if array.dtype.kind not in "biufU":
                raise InputError(
                    f"to_arrays must give real numbers or text, but {name!r} is neither."
                )
            dims = " ".join(f"array_{number}_axis_{axis}" for axis in range(array.ndim))
            arrays[f"array_{number}"] = dims, array
        return "latent", arrays, {"class": self._name, "names": list(own)}

    @classmethod
    def restored(cls, stored: dict[str, Any], latent_class: type | None, n_modes: int) -> Adapter:
        if latent_class is None:
            name = stored["class"]
            raise InputError(
                f"This model's latent is a {name}. Pass its class: load(path, latent={name})."
            )
        arrays = {name: stored[f"array_{number}"] for number, name in enumerate(stored["names"])}
        return cls(require(latent_class, "from_arrays", "Loading a model")(arrays), n_modes)

    @property
    def _name(self) -> str:
        return type(self.latent).__name__

    def _evidence_at(self, x: Array) -> Evidence | None:
        return self.evidence if self.x is not None and np.array_equal(x, self.x) else None

    def _predicted(self, x: Array) -> tuple[Array, Array]:
        result = self.latent.predict(_squeezed(x))
        n = len(x)
        m = self.n_modes or 0
        if isinstance(result, tuple | list) and len(result) == 2:
            mean, spread = (np.asarray(part, float) for part in result)
            if mean.shape == (n, m) and spread.shape in ((n, m), (n, m, m)):
                covariance = spread if spread.ndim == 3 else spread[:, :, None] * np.eye(m)
                finite = np.isfinite(mean).all() and np.isfinite(spread).all()
                # Rounding can leave a variance just under zero.
                if finite and diagonals(covariance).min() >= -1e-8 * np.abs(spread).max():
                    return mean, covariance
                raise InputError(
                    f"{self._name}.predict gave a NaN, an infinity or a negative variance. "
                    "Check that its fit succeeded."
                )
        raise InputError(
            f"{self._name}.predict must return a mean shaped {(n, m)} and a variance "
            f"shaped {(n, m)} or {(n, m, m)}. Wrap a plain regressor in SklearnLatent."
        )


@dataclass
class AlternatingTerm:
    """Coordinate ascent: the latent's parameters are hidden, so it is refitted after each round."""

    process: Adapter
    x: Array
    modes: Array
    size: int = 0
    rounds: int = 4

    def __call__(self, point: Array, modes: Array) -> tuple[float, Array, Array]:
        latent = self.process.latent
        x = _squeezed(self.x)
        return latent.log_density(x, modes), point, latent.log_density_gradient(x, modes)

    def finished(self, point: Array, evidence: Evidence, settled: bool) -> Process:
        # Each round goes on from the last, so that a latent may start from its own parameters.
        fitted = replace(self.process, unfitted=None).fit(self.x, evidence)
        return replace(fitted, unfitted=self.process.unfitted)


def _with_record(method: Any, x: Array, evidence: Evidence) -> Any:
    if evidence.covariance is None:
        return method(_squeezed(x), evidence.mean.copy())
    evidence = evidence.under(np.diag(np.diag(evidence.prior)))
    if "noise" not in inspect.signature(method).parameters:
        x, modes = imputed(x, evidence)
        return method(_squeezed(x), modes)
    boost, noise = evidence.as_noise()
    return method(_squeezed(x), evidence.mean * boost, noise=noise)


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


def _squeezed(x: Array) -> Array:
    """A copy, which a user's model is free to change."""
    return np.array(x[:, 0] if x.shape[1] == 1 else x)


class SklearnLatent:
    """One copy of a scikit-learn regressor for each mode. The basis stays at the EOFs.

    Each mode is scaled to unit variance first. The variance is the regressor's own where its
    `predict` takes `return_std`, and otherwise its mean squared error on held-out blocks.
    Steps with gaps count for less where its `fit` takes `sample_weight`; otherwise poorly seen
    steps are left out.
    """

    def __init__(self, regressor: Any, num_outputs: int | None = None) -> None:
        has_methods = hasattr(regressor, "fit") and hasattr(regressor, "predict")
        if isinstance(regressor, type) or not has_methods:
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
