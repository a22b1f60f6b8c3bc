"""The structure of a GPAR: each mode's parents, its hyperparameters, and their priors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.gpar.state_space import Gaps
from climate_oilmm.core.kernels import Extent, Kernel, Linear, Matern, Periodic, Prior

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
    """Layers read columns of one table: the modes, at each lag, their recent means, covariates."""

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

    @property
    def windows(self) -> list[range]:
        """For each copy of the modes after the first, the steps back that it is the mean of."""
        memories = [memory for memory in np.atleast_1d(self.memory).tolist() if memory]
        lags = [range(lag, lag + 1) for lag in range(1, self.lags + 1)]
        return lags + [range(1, memory + 1) for memory in memories]

    @property
    def depth(self) -> int:
        """How many times the table holds the modes."""
        return 1 + len(self.windows)

    @cached_property
    def layers(self) -> list[Layer]:
        return [Layer(self, mode) for mode in range(self.n_modes)]

    def split(self, parameters: Array) -> list[Array]:
        """Each layer's part of all the parameters."""
        return np.split(
            parameters, np.cumsum([len(layer.start) for layer in self.layers[:-1]], dtype=int)
        )

    @cached_property
    def nonlinear_layers(self) -> list[int]:
        return [layer.mode for layer in self.layers if len(layer.nonlinear_columns)]

    @cached_property
    def gaussian(self) -> bool:
        """Whether the modes are jointly Gaussian: they are where none is a parent."""
        return not any(len(layer.parents) for layer in self.layers) and not self.lags


def has_linear_form(kernel: Kernel) -> bool:
    return all(isinstance(term, Matern | Periodic | Linear) for term in kernel.terms())


class Layer:
    """One mode's Gaussian process. `theta` is [noise, time, linear, nonlinear, seasons], in logs.

    A linear feature is a column of the table times a harmonic: 1, or the year's cosine or sine.
    """

    def __init__(self, chain: Chain, mode: int) -> None:
        self.mode = mode
        self.kernel = chain.kernel
        self.dense = chain.dense
        m = chain.n_modes
        first = 0 if chain.markov is None else max(0, mode - chain.markov)
        self.parents = np.arange(first, mode if chain.linear or chain.nonlinear else first)
        supported = chain.nonlinear_modes is None or mode in chain.nonlinear_modes
        self.nonlinear_columns = self.parents if chain.nonlinear and supported else self.parents[:0]
        if mode == 0 and mode in (chain.nonlinear_modes or ()):
            # The first mode has no parent at its own step, so it is curved in its last value.
            self.nonlinear_columns = np.array([m])

        self.period = chain.period
        groups = [([int(j)], Prior("linear", 0.02, 2.0)) for j in self.parents if chain.linear]
        groups += _lagged_groups(chain, mode)
        for covariate in range(chain.n_covariates):
            groups.append(([chain.depth * m + covariate], Prior("covariate", 0.02, 2.0)))
        self.linear_columns = np.array([c for columns, _ in groups for c in columns], int)
        self.linear_groups = np.repeat(np.arange(len(groups)), [len(c) for c, _ in groups])
        self.linear_harmonics = np.zeros(len(self.linear_columns), int)
        for group, (columns, prior) in enumerate(groups):
            if prior.name.startswith("seasonal"):
                cosine_then_sine = np.repeat([1, 2], len(columns) // 2)
                self.linear_harmonics[self.linear_groups == group] = cosine_then_sine
        across_modes = np.array(["other" in prior.name for _, prior in groups], bool)
        parent_sizes = np.take(chain.sizes or np.ones(m), self.linear_columns % m)
        self.sizes = np.where(across_modes[self.linear_groups], parent_sizes, 1.0)
        self.to_table = np.eye(chain.depth * m + chain.n_covariates)[self.linear_columns]

        time = chain.kernel.priors(chain.extent)
        count = len(self.nonlinear_columns)
        nonlinear = [Prior("nonlinear", 0.02, 2.0)] * (count > 0)
        nonlinear += [Prior("length scale", 1.5 * count**0.5, 0.75)] * count
        self.priors = [Prior("noise", 0.2, 2.5), *time, *(p for _, p in groups), *nonlinear]
        self.time = slice(1, 1 + len(time))
        self.linear = slice(self.time.stop, self.time.stop + len(groups))
        self.nonlinear = slice(self.linear.stop, len(self.priors))
        self.seasons = slice(len(self.priors), None)
        for name, variance in SEASON_VARIANCES.items() if chain.period else ():
            self.priors += 2 * [Prior(name, 1.0, (chain.centres or {}).get(name, variance) ** 0.5)]
        self.start = np.log([prior.centre for prior in self.priors])
        self.widths = np.array([prior.width for prior in self.priors])
        ends = np.cumsum([1] + [term.size for term in chain.kernel.terms()])
        self.terms: list[tuple[Any, slice]] = [
            (term, slice(ends[i], ends[i + 1])) for i, term in enumerate(chain.kernel.terms())
        ]

    def harmonics(self, t: Array) -> Array:
        """(step, 5): one, and the cosine and sine of the year and of the half year."""
        return _harmonics(t.astype(float).tobytes(), self.period)

    def noise(self, theta: Array, t: Array) -> Array:
        """The variance at each step."""
        seasons = theta[self.seasons]
        return NOISE_FLOOR + np.exp(theta[0] + self.harmonics(t)[:, 1 : 1 + len(seasons)] @ seasons)

    def pull_back_noise(self, theta: Array, t: Array, by_noise: Array, by_theta: Array) -> None:
        """Write the derivatives by the noise's parameters into `by_theta`."""
        by_logs = (by_noise * (self.noise(theta, t) - NOISE_FLOOR)) @ self.harmonics(t)
        by_theta[0] = by_logs[0]
        by_theta[self.seasons] = by_logs[1 : 1 + len(theta[self.seasons])]

    def linear_amplitudes(self, theta: Array, t: Array | None = None) -> Array:
        """What multiplies the table's `linear_columns`; given times, with each one's harmonic."""
        amplitudes = np.sqrt(np.exp(theta[self.linear][self.linear_groups]) * self.sizes)
        if t is None or not self.period:
            return amplitudes
        return self.harmonics(t)[:, :3] @ (np.eye(3)[:, self.linear_harmonics] * amplitudes)

    def matern_terms(self, theta: Array) -> list[tuple[float, float, float]]:
        return [(k.nu, theta[at][0], theta[at][1]) for k, at in self.terms if isinstance(k, Matern)]

    def bounded(self, theta: Array) -> Array:
        return theta.clip(self.start - MAX_LOG_OFFSET, self.start + MAX_LOG_OFFSET)

    def log_prior(self, theta: Array) -> tuple[float, Array]:
        standard = (theta - self.start) / self.widths
        return -float(standard @ standard) / 2, -standard / self.widths


@lru_cache(maxsize=8)
def _harmonics(times: bytes, period: float | None) -> Array:
    """Kept, as every layer asks for the same ones at every evaluation."""
    angle = 2 * np.pi * np.frombuffer(times) / (period or np.inf)
    return np.column_stack(
        [np.ones(len(angle)), *(f(k * angle) for k in (1, 2) for f in (np.cos, np.sin))]
    )


def _lagged_groups(chain: Chain, mode: int) -> list[tuple[list[int], Prior]]:
    """The table's columns of earlier steps, in groups whose weights share a prior."""
    m = chain.n_modes
    groups = []
    for block, window in enumerate(chain.windows, start=1):
        own = [block * m + mode]
        others = [block * m + j for j in range(m) if j != mode]
        lag = len(window) == 1
        name = f"lag {window.start}" if lag else f"memory {len(window)}"
        own_variance = 0.2 / window.start**2 if lag else 0.02
        other_variance = 0.06 / window.start**2 if lag else 0.02
        groups += [
            (own, Prior(f"own {name}", own_variance, 1.5)),
            (others, Prior(f"other {name}", other_variance / m, 1.0)),
        ]
        if chain.period:
            groups.append((2 * own, Prior(f"seasonal own {name}", 0.003, 1.0)))
            groups.append((2 * others, Prior(f"seasonal other {name}", 0.02 / m, 1.0)))
    if chain.centres is None:
        return groups
    return [
        (columns, Prior(p.name, chain.centres[p.name] * chain.widening[mode], POOLED_WIDTH))
        for columns, p in groups
    ]


class Steps:
    """Inputs, (n, d), sorted where d is one, with what the solvers reuse at every evaluation."""

    def __init__(self, x: Array, chain: Chain, covariates: Array) -> None:
        self.x = x
        self.covariates = covariates
        self.filters = [
            _mean_over(x[:, 0], window, chain.extent.spacing) for window in chain.windows
        ]
        # Where the step before is absent its modes count as zero, so the mode may do anything.
        self.no_predecessor = 1 - self.filters[0].sum(axis=1) if self.filters else np.zeros(len(x))

    @cached_property
    def _transposed(self) -> dict[int, list[sparse.csr_array]]:
        return {power: [f.power(power).T.tocsr() for f in self.filters] for power in (1, 2)}

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.x[:, 0])

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        return cdist(self.x, self.x), self.x @ self.x.T

    def lagged(self, z: Array) -> Iterator[Array]:
        """Modes, (n, m, ...), and then their values at each lag and their recent means."""
        yield z
        for f in self.filters:
            yield (f @ z.reshape(len(z), -1)).reshape(z.shape)

    def with_lags(self, z: Array) -> Array:
        return np.concatenate(list(self.lagged(z)), axis=1)

    def earlier(self, z: Array, row: int) -> list[Array]:
        """What `with_lags` puts beside one row of `z`."""
        spans = [(f, slice(*f.indptr[row : row + 2])) for f in self.filters]
        first = min((f.indices[at].min(initial=row) for f, at in spans), default=row)
        weights = np.zeros((len(spans), row - first))
        for own, (f, at) in zip(weights, spans, strict=True):
            own[f.indices[at] - first] = f.data[at]
        return list(np.tensordot(weights, z[first:row], 1))

    def table(self, z: Array) -> Array:
        return np.hstack([self.with_lags(z), self.covariates])

    def fold_lags(self, parts: Iterable[Array], power: int = 1) -> Array:
        """The transpose of `lagged`, with its weights raised to `power`."""
        total = next(parts := iter(parts)).copy()
        for transposed, part in zip(self._transposed[power], parts, strict=False):
            total += (transposed @ part.reshape(len(total), -1)).reshape(total.shape)
        return total


def _mean_over(times: Array, window: range, spacing: float) -> sparse.csr_array:
    """The mean of the steps so far before each one. An absent step counts as zero."""
    rows = rows_at(times, times - spacing * np.array(window)[:, None], 0.499 * spacing)
    lag, step = np.nonzero(rows >= 0)
    entries = np.full(len(step), 1 / len(window)), (step, rows[lag, step])
    return sparse.csr_array(entries, (len(times), len(times)))
