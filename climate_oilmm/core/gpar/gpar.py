"""GPAR, the Gaussian process autoregressive latent model of Requeima et al. (2019)."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.checks import as_inputs, whole
from climate_oilmm.core.gpar.chain import Chain
from climate_oilmm.core.gpar.conditioned import Conditioned
from climate_oilmm.core.gpar.process import STORED_OPTIONS, ChainProcess, Units
from climate_oilmm.core.kernels import Extent, Kernel, kernel_from_dict
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.errors import InputError

# Each step of a running mean is an entry of a sparse matrix, at every step of the record.
LONGEST_MEMORY = 2_000


class GPAR:
    """A chain of Gaussian processes: each mode depends on time and on the modes before it.

    Parameters
    ----------
    num_outputs
        The number of modes. It may be left to the data or to the model that wraps this one.
    kernel
        The part in time, from `climate_oilmm.kernels`. By default, red noise plus a slow,
        smooth term.
    linear, nonlinear
        Whether a mode depends on its parents linearly, and through a squared exponential kernel.
    markov
        Only this many of the modes just before are parents. `None` means all, and 0 none.
    lags
        This many earlier steps of all modes are linear parents too.
    memory
        With lags, the mean of each mode over this many earlier steps is a linear parent as well.
        Several numbers give several means.
    period
        The length of a year. The weights of earlier steps, and the noise, then follow the season.
    pooled
        Whether all modes together learn how wide the priors on those weights should be.
    solver
        "dense" has the exact density, and is cubic in the number of steps. "linear" is linear in
        them, and approximates the nonlinear and periodic kernels. "auto" takes it past 120 steps.

    Examples
    --------
    >>> t = np.arange(60.0)
    >>> z = np.column_stack([np.sin(t / 5), np.sin(t / 5) ** 2 - 0.5])
    >>> mean, covariance = GPAR().fit(t, z).predict([60.0, 61.0])
    >>> mean.shape, covariance.shape
    ((2, 2), (2, 2, 2))
    """

    def __init__(
        self,
        num_outputs: int | None = None,
        *,
        kernel: Kernel | None = None,
        linear: bool = True,
        nonlinear: bool = True,
        markov: int | None = None,
        lags: int = 0,
        memory: int | Sequence[int] = 0,
        period: float | None = None,
        pooled: bool = False,
        solver: Literal["auto", "dense", "linear"] = "auto",
    ) -> None:
        if kernel is not None and not isinstance(kernel, Kernel):
            raise InputError(f"kernel={kernel!r} is not a kernel. Try kernel=kernels.Matern(1.5).")
        if solver not in ("auto", "dense", "linear"):
            raise InputError(f"solver must be 'auto', 'dense' or 'linear', not {solver!r}.")
        self.num_outputs = None if num_outputs is None else whole("num_outputs", num_outputs, 1)
        self.markov = None if markov is None else whole("markov", markov, 0)
        self.lags = whole("lags", lags, 0)
        several = isinstance(memory, list | tuple)
        memories = [whole("memory", one, 0) for one in (memory if several else [memory])]  # type: ignore[union-attr]
        if any(one and not 0 < self.lags < one for one in memories):
            raise InputError(f"memory={memory} needs lags, and fewer of them. Try lags=1.")
        if max(memories, default=0) > LONGEST_MEMORY:
            raise InputError(
                f"memory={max(memories):,} is past the limit of {LONGEST_MEMORY:,} steps. "
                "Use a shorter one, or longer steps."
            )
        if period is not None and not (isinstance(period, Real) and 0 < float(period) < np.inf):
            raise InputError(f"period is the length of a year in the units of x, not {period!r}.")
        self.memory = tuple(memories) if several else memories[0]
        self.period = period
        self.pooled = bool(pooled)
        self.kernel = kernel
        self.solver = solver
        self.linear = bool(linear)
        self.nonlinear = bool(nonlinear)
        self._fitted: ChainProcess | None = None

    def __repr__(self) -> str:
        defaults = vars(GPAR())
        changed = (k for k in defaults if not k.startswith("_") and vars(self)[k] != defaults[k])
        return f"GPAR({', '.join(f'{name}={vars(self)[name]!r}' for name in changed)})"

    def fit(self, x: ArrayLike, z: ArrayLike, *, noise: ArrayLike | None = None) -> GPAR:
        """Learn from inputs, (n,) or (n, d), and zero-mean modes, (n, m), NaN where unseen.

        `noise` is the variance of further noise on each value.

        Examples
        --------
        >>> import numpy as np
        >>> import climate_oilmm as co
        >>> x = np.arange(40.0)
        >>> z = np.column_stack([np.sin(x / 5), np.cos(x / 3)])
        >>> gpar = co.GPAR(2).fit(x, z)
        """
        self._fitted = self.__process__().fit(as_inputs(x), _evidence(z, noise))
        self.num_outputs = len(self._fitted.units.scale)
        return self

    def condition(self, x: ArrayLike, z: ArrayLike, *, noise: ArrayLike | None = None) -> GPAR:
        """A copy with the same parameters, whose record is these values instead.

        Examples
        --------
        >>> gpar.condition(x[:20], z[:20]).predict([20.0])[0].shape
        (1, 2)
        """
        return self.__process__().given(as_inputs(x), _evidence(z, noise)).latent

    def predict(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean, (n, m), and covariance, (n, m, m). A training input means that same step.

        Examples
        --------
        >>> mean, covariance = gpar.predict([40.0, 41.0, 42.0])
        >>> mean.shape, covariance.shape
        ((3, 2), (3, 2, 2))
        """
        return self.__process__().moments(as_inputs(x), np.random.default_rng(0))

    def sample(self, x: ArrayLike, n_samples: int = 1, *, rng: Seed = 0) -> Array:
        """Joint draws, (n_samples, n, m).

        Examples
        --------
        >>> gpar.sample([40.0, 41.0, 42.0], 5).shape
        (5, 3, 2)
        """
        count = whole("n_samples", n_samples, 1)
        return self.__process__().draws(as_inputs(x), np.random.default_rng(rng), count)

    def log_density(self, x: ArrayLike, z: ArrayLike) -> float:
        """The log density of complete modes under the learned parameters.

        Examples
        --------
        >>> bool(gpar.log_density(x, z) > gpar.log_density(x, z + 1))
        True
        """
        return self.__process__().density(as_inputs(x), _evidence(z, None))[0]

    def log_density_gradient(self, x: ArrayLike, z: ArrayLike) -> Array:
        """The derivative of `log_density` by `z`.

        Examples
        --------
        >>> gpar.log_density_gradient(x, z).shape
        (40, 2)
        """
        return self.__process__().density(as_inputs(x), _evidence(z, None))[1]

    def __process__(self) -> ChainProcess:
        options = copy.copy(self)
        options._fitted = None
        return replace(
            self._fitted or ChainProcess(self, self._holding),
            options=options,
            holder=options._holding,
        )

    def _holding(self, process: ChainProcess) -> GPAR:
        other = copy.copy(self)
        other._fitted = process
        other.num_outputs = len(process.units.scale)
        return other


def restored(stored: dict[str, Any]) -> ChainProcess:
    """Undo `ChainProcess.saved`, with an empty record."""
    fields = {field: stored[name] for name, field in STORED_OPTIONS.items() if name in stored}
    kernel = kernel_from_dict(stored["kernel"])
    chain = Chain(kernel, Extent(*stored["spacing_and_span"]), **fields)
    options = {name: getattr(chain, name) for name in vars(GPAR()) if hasattr(chain, name)}
    latent = GPAR(
        chain.n_modes,
        solver="dense" if chain.dense else "linear",
        pooled=bool(chain.centres),
        **options,
    )
    units = Units(stored["input_centre"], stored["input_stretch"], stored["mode_scale"])
    record = Conditioned(
        chain,
        thetas=chain.split(stored["log_parameters"]),
        x=np.empty((0, len(units.centre))),
        evidence=Evidence.exact(np.empty((0, chain.n_modes))),
        covariates=np.empty((0, chain.n_covariates)),
    )
    return replace(
        latent.__process__(), units=units, conditioned=record, converged=stored["converged"]
    )


def _evidence(z: ArrayLike, noise: ArrayLike | None) -> Evidence:
    modes = np.array(z, float)
    if modes.ndim != 2 or np.isinf(modes).any():
        raise InputError(f"z must be shaped (n, m), with no infinity; it is {modes.shape}.")
    if noise is not None and not np.all(np.asarray(noise) >= 0):
        raise InputError("noise holds variances, which cannot be negative or NaN.")
    return Evidence.from_noise(modes, None if noise is None else np.asarray(noise, float))
