"""The structure of a GPAR: each mode's parents, its hyperparameters, and their priors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from climate_oilmm.core.arrays import HALF_STEP, Array, rows_at
from climate_oilmm.core.kernels import Extent, Kernel, Matern, Prior

# As a share of the mode's variance. Without it a learned basis could chase a noise-free series.
NOISE_FLOOR = 1e-5
# The standard deviation of a layer's log prior variances about those pooled over all layers.
POOLED_WIDTH = 0.7
# The prior variances of the harmonics of the log noise variance.
SEASON_VARIANCES = {"year": 0.25, "half year": 0.04}
# Parameters further than this from their prior's centre, in logarithms, would overflow.
MAX_LOG_OFFSET = 18.0


@dataclass(frozen=True)
class Chain:
    """Layers read columns of one table: the modes, at each lag, their recent means, covariates.

    With a period, those `width` columns come twice more: times the year's cosine, and its sine.
    """

    kernel: Kernel
    extent: Extent
    n_modes: int
    markov: int | None
    lags: int
    linear: bool
    nonlinear: bool
    n_covariates: int
    dense: bool
    memory: int | tuple[int, ...] = 0
    period: float | None = None
    # If pooled: each mode's weight as a parent of others, the centre of each group's prior,
    # what multiplies those centres in each layer, and the layers that keep their nonlinear term.
    sizes: tuple[float, ...] | None = None
    centres: dict[str, float] | None = None
    widening: tuple[float, ...] = ()
    nonlinear_modes: tuple[int, ...] | None = None
    # Whether the layers that the linear solver only approximates take the dense one.
    exact: bool = False

    @cached_property
    def windows(self) -> list[range]:
        """For each copy of the modes in the table, the steps back that it is the mean of."""
        lags = [range(lag, lag + 1) for lag in range(self.lags + 1)]
        return lags + [range(1, memory + 1) for memory in np.atleast_1d(self.memory) if memory]

    @cached_property
    def window_weights(self) -> Array:
        """The same as a matrix, (window, steps back)."""
        back = np.arange(max(window.stop for window in self.windows))
        return np.array([np.isin(back, window) / len(window) for window in self.windows])

    @property
    def width(self) -> int:
        return len(self.windows) * self.n_modes + self.n_covariates

    @cached_property
    def layers(self) -> list[Layer]:
        return [Layer(self, mode) for mode in range(self.n_modes)]

    def split(self, parameters: Array) -> list[Array]:
        """Each layer's part of all the parameters."""
        return np.split(parameters, np.cumsum([len(layer.start) for layer in self.layers]))[:-1]

    @cached_property
    def nonlinear_layers(self) -> list[int]:
        return [layer.mode for layer in self.layers if len(layer.nonlinear_columns)]

    @cached_property
    def gaussian(self) -> bool:
        """Whether the modes are jointly Gaussian: they are where none is a parent."""
        return not any(len(layer.parents) for layer in self.layers) and not self.lags


class Layer:
    """One mode's Gaussian process. `theta` is [noise, time, linear, nonlinear, seasons] in logs."""

    def __init__(self, chain: Chain, mode: int) -> None:
        self.mode = mode
        self.kernel = chain.kernel
        m = chain.n_modes
        first = 0 if chain.markov is None else max(0, mode - chain.markov)
        self.parents = np.arange(first, mode if chain.linear or chain.nonlinear else first)
        supported = chain.nonlinear_modes is None or mode in chain.nonlinear_modes
        self.nonlinear_columns = self.parents if chain.nonlinear and supported else self.parents[:0]
        if mode == 0 and mode in (chain.nonlinear_modes or ()):
            # The first mode has no parent at its own step, so it is curved in its last value.
            self.nonlinear_columns = np.array([m])
        plain = all(isinstance(term, Matern) for term in chain.kernel.terms())
        self.dense = chain.dense or (chain.exact and (self.nonlinear_columns.size > 0 or not plain))

        groups = [([int(j)], Prior("linear", 0.02, 2.0)) for j in self.parents if chain.linear]
        groups += _lagged_groups(chain, mode)
        for column in range(chain.width - chain.n_covariates, chain.width):
            groups.append(([column], Prior("covariate", 0.02, 2.0)))
        self.linear_columns = np.array([c for columns, _ in groups for c in columns], int)
        self.linear_groups = np.repeat(np.arange(len(groups)), [len(c) for c, _ in groups])
        across_modes = np.array(["other" in prior.name for _, prior in groups], bool)
        parent_sizes = np.take(chain.sizes or np.ones(m), self.linear_columns % chain.width % m)
        self.sizes = np.where(across_modes[self.linear_groups], parent_sizes, 1.0)

        self.priors = [Prior("noise", 0.2, 2.5)]
        self.terms: list[tuple[Any, slice]] = [
            (term, self._add(term.priors(chain.extent))) for term in chain.kernel.terms()
        ]
        self.time = slice(1, len(self.priors))
        self.linear = self._add([prior for _, prior in groups])
        count = len(self.nonlinear_columns)
        length_scales = [Prior("length scale", 1.5 * count**0.5, 0.75)] * count
        self.nonlinear = self._add([Prior("nonlinear", 0.02, 2.0), *length_scales] if count else [])
        variances = SEASON_VARIANCES | (chain.centres or {})
        names = [name for name in SEASON_VARIANCES for _ in ("cos", "sin") if chain.period]
        self.seasons = self._add([Prior(name, 1.0, variances[name] ** 0.5) for name in names])
        self.start = np.log([prior.centre for prior in self.priors])
        self.widths = np.array([prior.width for prior in self.priors])

    def _add(self, priors: list[Prior]) -> slice:
        self.priors += priors
        return slice(len(self.priors) - len(priors), len(self.priors))

    def noise(self, theta: Array, steps: Steps) -> Array:
        """The variance at each step."""
        return NOISE_FLOOR + np.exp(theta[0] + steps.harmonics[:, 1:] @ theta[self.seasons])

    def pull_back(self, theta: Array, steps: Steps, by_noise: Array, by_variances: Array) -> Array:
        """Derivatives by `theta`, from those by the noise and each linear weight's log variance."""
        by_theta = np.zeros_like(theta)
        by_logs = (by_noise * (self.noise(theta, steps) - NOISE_FLOOR)) @ steps.harmonics
        by_theta[0] = by_logs[0]
        by_theta[self.seasons] = by_logs[1:]
        np.add.at(by_theta[self.linear], self.linear_groups, by_variances)
        return by_theta

    def linear_amplitudes(self, theta: Array) -> Array:
        """The prior standard deviation of the weight on each of the `linear_columns`."""
        return np.sqrt(np.exp(theta[self.linear][self.linear_groups]) * self.sizes)

    def bounded(self, theta: Array) -> Array:
        return theta.clip(self.start - MAX_LOG_OFFSET, self.start + MAX_LOG_OFFSET)

    def log_prior(self, theta: Array) -> tuple[float, Array]:
        standard = (theta - self.start) / self.widths
        return -float(standard @ standard) / 2, -standard / self.widths


def _lagged_groups(chain: Chain, mode: int) -> list[tuple[list[int], Prior]]:
    """The table's columns of earlier steps, in groups whose weights share a prior."""
    m = chain.n_modes

    def seasonal(columns: list[int]) -> list[int]:
        return [copy * chain.width + column for copy in (1, 2) for column in columns]

    groups = []
    for block, window in enumerate(chain.windows[1:], start=1):
        own = [block * m + mode]
        others = [block * m + j for j in range(m) if j != mode]
        lag = len(window) == 1
        name = f"lag {window.start}" if lag else f"memory {len(window)}"
        own_variance = 0.2 / window.start**2 if lag else 0.02
        other_variance = 0.06 / window.start**2 if lag else 0.02
        groups.append((own, Prior(f"own {name}", own_variance, 1.5)))
        groups.append((others, Prior(f"other {name}", other_variance / m, 1.0)))
        if chain.period:
            groups.append((seasonal(own), Prior(f"seasonal own {name}", 0.003, 1.0)))
            groups.append((seasonal(others), Prior(f"seasonal other {name}", 0.02 / m, 1.0)))
    if chain.centres is None:
        return groups
    return [
        (columns, Prior(p.name, chain.centres[p.name] * chain.widening[mode], POOLED_WIDTH))
        for columns, p in groups
    ]


class Steps:
    """Inputs, (n, d), sorted where d is one, with what the solvers reuse at every evaluation.

    `earlier` is (step, steps back): a row, or -1 for an absent step, whose modes count as zero.
    `harmonics` are one and, with a period, the cosine and sine of the year and of the half year.
    """

    def __init__(self, x: Array, chain: Chain, covariates: Array) -> None:
        self.x = x
        self.t = x[:, 0]
        self.chain = chain
        self.covariates = covariates
        spacing = chain.extent.spacing
        back = spacing * np.arange(1, chain.window_weights.shape[1])
        earlier = rows_at(self.t, self.t[:, None] - back, HALF_STEP * spacing)
        self.earlier = np.column_stack([np.arange(len(x)), earlier])
        # Where the step before is absent, the mode may do anything.
        self.no_predecessor: Array = np.sum(earlier[:, :1] < 0, axis=1, dtype=float)
        angles = [2 * np.pi * k * self.t / chain.period for k in (1, 2) if chain.period]
        waves = [wave(angle) for angle in angles for wave in (np.cos, np.sin)]
        self.harmonics = np.column_stack([np.ones(len(x)), *waves])
        self.seasons = self.harmonics[:, :3]

    @cached_property
    def gaps(self) -> tuple[Array, Array]:
        """The distinct times to the next step, and which each step has. The last step's is zero."""
        return np.unique(np.diff(self.t, append=self.t[-1]), return_inverse=True)

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        return cdist(self.x, self.x), self.x @ self.x.T

    @cached_property
    def _window_means(self) -> dict[type, sparse.csr_array]:
        """(step x window, step), in either precision."""
        weights = self.chain.window_weights
        n = len(self.x)
        window, back = np.nonzero(weights)
        rows = self.earlier[:, back].astype(np.int32)
        entries = (weights[window, back] * (rows >= 0)).ravel()
        starts = np.append(0, np.tile(np.bincount(window), n)).cumsum(dtype=np.int32)
        layout = rows.clip(0).ravel(), starts
        return {
            kind: sparse.csr_array((entries.astype(kind), *layout), (n * len(weights), n))
            for kind in (np.float32, np.float64)
        }

    def with_lags(self, z: Array) -> Array:
        """Modes, (n, m, ...), and beside them their values at each lag and their recent means."""
        means = self._window_means[z.dtype.type]
        return (means @ z.reshape(len(z), -1)).reshape(len(z), -1, *z.shape[2:])

    def fold_lags(self, lagged: Array) -> Array:
        """The transpose of `with_lags`."""
        means = self._window_means[lagged.dtype.type]
        folded = means.T @ lagged.reshape(means.shape[0], -1)
        return folded.reshape(len(lagged), -1, *lagged.shape[2:])

    def table(self, z: Array) -> Array:
        """(..., step, column), for modes (n, m, ...)."""
        lagged = np.moveaxis(self.with_lags(z), (0, 1), (-2, -1))
        covariates = np.broadcast_to(self.covariates, (*lagged.shape[:-1], self.chain.n_covariates))
        plain = np.concatenate([lagged, covariates], axis=-1)
        return (self.seasons[:, :, None] * plain[..., None, :]).reshape(*plain.shape[:-1], -1)

    def fold_seasons(self, by_table: Array) -> Array:
        """A derivative by the table, (step, column), as one by its first `chain.width` columns."""
        by_season = by_table.reshape(len(by_table), -1, self.chain.width)
        return np.einsum("tk,tkc->tc", self.seasons, by_season)
