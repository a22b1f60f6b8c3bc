"""Make any `Latent` a `Process`. This is the one place that asks what a latent model can do."""

from __future__ import annotations

import copy
import inspect
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from climate_oilmm.core.arrays import Array, balanced_normals, diagonals, symmetric_root
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.errors import InputError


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
    """It cannot weigh the `evidence` at `x`, so it speaks only for the steps that have none."""

    latent: Any
    n_modes: int | None
    x: Array | None = None
    evidence: Evidence | None = None

    @property
    def joint(self) -> bool:  # type: ignore[override]
        return hasattr(self.latent, "sample")

    def fit(self, x: Array, evidence: Evidence) -> Adapter:
        latent = copy.deepcopy(self.latent)
        self._show(latent.fit, x, evidence)
        return Adapter(latent, len(evidence.prior))

    def given(self, x: Array, evidence: Evidence) -> Adapter:
        condition = require(copy.deepcopy(self.latent), "condition", "Updating a model")
        return replace(self, latent=self._show(condition, x, evidence))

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
            joint = np.asarray(self.latent.sample(_plain(x[own]), count, rng=rng), float)
            if joint.shape != (shape := draws[:, own].shape):
                raise InputError(
                    f"{self._name}.sample must return draws shaped {shape}, not {joint.shape}."
                )
            draws[:, own] = joint
        return draws

    def log_ratio(self, x: Array, evidence: Evidence) -> float | None:
        if evidence.covariance is not None or not hasattr(self.latent, "log_density"):
            return None
        density = float(self.latent.log_density(_plain(x), evidence.mean))
        return density - evidence.reference_log_density()

    def term(self, x: Array, evidence: Evidence) -> TakingTurns | None:
        able = all(hasattr(self.latent, name) for name in ("log_density", "log_density_gradient"))
        return TakingTurns(self, x, evidence.mean) if able and evidence.covariance is None else None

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

    def _show(self, method: Any, x: Array, evidence: Evidence) -> Any:
        if evidence.covariance is None:
            return method(_plain(x), evidence.mean.copy())
        if "noise" not in inspect.signature(method).parameters:
            raise InputError(
                f"Gaps and ordinary noise reach a latent model as added noise, but "
                f"{self._name}.{method.__name__} takes no 'noise' argument. Give it one, use GPAR, "
                "or fill the gaps first."
            )
        evidence = evidence.under(np.diag(np.diag(evidence.prior)))
        boost, noise = evidence.as_noise()
        return method(_plain(x), evidence.mean * boost, noise=noise)

    def _predicted(self, x: Array) -> tuple[Array, Array]:
        result = self.latent.predict(_plain(x))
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
class TakingTurns:
    """The latent's parameters are its own business, so it is fitted anew after each round."""

    process: Adapter
    x: Array
    modes: Array
    size: int = 0
    rounds: int = 4

    def __call__(self, point: Array, modes: Array) -> tuple[float, Array, Array]:
        latent = self.process.latent
        x = _plain(self.x)
        return latent.log_density(x, modes), point, latent.log_density_gradient(x, modes)

    def finished(self, point: Array, evidence: Evidence, settled: bool) -> Process:
        return self.process.fit(self.x, evidence)


def _plain(x: Array) -> Array:
    return x[:, 0] if x.shape[1] == 1 else x
