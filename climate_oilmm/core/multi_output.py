"""`MultiOutput`: the linear likelihood that lifts a latent model from m modes to p outputs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.checks import as_inputs, check_modes, input_order, whole
from climate_oilmm.core.gpar.gpar import GPAR
from climate_oilmm.core.latents.adapter import (
    Latent,
    process_of,
    refuse_density,
    require,
    resolve_modes,
)
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.information import Information, Solved
from climate_oilmm.core.likelihood.mixing import NOISE_FLOOR, Complement, learn_mixing
from climate_oilmm.core.likelihood.noise import Noise
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import ColumnStatistics, column_statistics
from climate_oilmm.core.patterns.em import fit_factors, maximise_likelihood
from climate_oilmm.core.patterns.eofs import Spectrum, find_spectrum
from climate_oilmm.core.patterns.factor_model import Problem
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError

# The basis is sought among this many EOFs, or twice the modes if that is more.
SEARCHED_EOFS = 24


class MultiOutput:
    """y = H x + noise, for any latent model of x. It takes y as it is: no mean is removed.

    Parameters
    ----------
    latent
        `GPAR` (the default), or any `Latent`. `fit` works on a copy.
    num_outputs
        The number of outputs, p. It may be left to the data.
    learn_basis
        Whether H is learned with the latent model, or stays at the EOFs.
    orthogonal
        Whether the columns of H are orthogonal.
    noise
        The shape S of the noise, whose covariance is s2 S: "isotropic", "per_output" (learned),
        or a given array, (p,) or (p, p). By default, "per_output" only where there are gaps.
    likelihood
        "orthogonal" confines the noise to the complement of H. "ordinary" does not, so the latent
        must take added noise; with ``GPAR(markov=0)`` that is the OILMM of Bruinsma et al. (2020).
    n_starts, rng
        Further starts are random rotations of the EOFs. The one of highest likelihood is kept.

    Attributes
    ----------
    basis
        H, (p, m).
    noise_variance, noise_shape
        s2, and S as (p,) or (p, p). A learned S has a geometric mean of one.
    latent
        The fitted latent model.
    """

    basis: Array
    noise_variance: float
    noise_shape: Array

    def __init__(
        self,
        latent: Latent | None = None,
        num_outputs: int | None = None,
        *,
        learn_basis: bool = True,
        orthogonal: bool = True,
        noise: Literal["isotropic", "per_output"] | ArrayLike | None = None,
        likelihood: Literal["orthogonal", "ordinary"] = "orthogonal",
        n_starts: int = 1,
        rng: Seed = 0,
    ) -> None:
        self.latent: Any = GPAR() if latent is None else latent
        self._template = process_of(self.latent)
        if isinstance(noise, str) and noise not in ("isotropic", "per_output"):
            raise InputError(f"noise must be 'isotropic', 'per_output' or an array, not {noise!r}.")
        if likelihood not in ("orthogonal", "ordinary"):
            raise InputError(f"likelihood must be 'orthogonal' or 'ordinary', not {likelihood!r}.")
        if likelihood == "ordinary" and not self._template.takes_added_noise:
            raise InputError(
                "A GPAR with parents cannot take ordinary noise in closed form. "
                "Use GPAR(markov=0), or likelihood='orthogonal'."
            )
        self.num_outputs = None if num_outputs is None else whole("num_outputs", num_outputs, 2)
        self._noise_option = noise
        self._rng = rng
        self._learn_basis = learn_basis
        self._orthogonal = orthogonal
        self._orthogonal_noise = likelihood == "orthogonal"
        self._n_starts = whole("n_starts", n_starts, 1)
        if n_starts > 1:
            require(self.latent, "log_density", "Choosing among starts")
            if not learn_basis:
                raise InputError("learn_basis=False holds the basis at the EOFs. Use n_starts=1.")

    def __repr__(self) -> str:
        return f"MultiOutput({self.latent!r}, num_outputs={self.num_outputs})"

    @one_blas_thread()
    def fit(self, x: ArrayLike, y: Any) -> MultiOutput:
        """Learn from inputs, (n,) or (n, d), and outputs, (n, p), numpy or dask, NaN in gaps.

        Examples
        --------
        >>> import numpy as np
        >>> import climate_oilmm as co
        >>> x = np.arange(40.0)
        >>> y = np.outer(np.sin(x / 5), [1, 2, 3]) + 0.01 * np.cos(np.outer(x, [7, 8, 9]))
        >>> lifted = co.MultiOutput(co.GPAR(1)).fit(x, y)
        """
        inputs, matrix, statistics = self._checked(x, y)
        self.num_outputs = matrix.shape[1]
        self._constants = np.where(
            statistics.constant, statistics.low, np.where(statistics.kept, 0.0, np.nan)
        )
        patterns, evidence, complement = self._subspace(matrix, statistics)
        m = self._n_modes
        order = input_order(inputs)
        rng = np.random.default_rng(self._rng)
        best = None
        for start in range(self._n_starts):
            rotation = np.eye(len(patterns))
            if start:
                rotation[:m, :m] = np.linalg.qr(rng.standard_normal((m, m)))[0]
            mixing = learn_mixing(
                self._template,
                inputs[order],
                evidence.mapped(rotation)[order],
                m,
                complement=complement,
                learn_basis=self._learn_basis,
                orthogonal=self._orthogonal,
            )
            mix = rotation @ mixing.matrix
            self.latent = mixing.process.latent
            self.basis = (np.linalg.inv(mix)[:m] @ patterns).T
            self._prior = mixing.evidence.prior
            if complement is not None:
                self.noise_variance = mixing.level
            score = self.log_density(inputs, matrix.values) if self._n_starts > 1 else 0.0
            if best is None or score > best[0]:
                best = score, self.latent, self.basis, self._prior, self.noise_variance
        assert best is not None
        _, self.latent, self.basis, self._prior, self.noise_variance = best
        return self

    def predict(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and variance, each (n, p), of what would be observed.

        Examples
        --------
        >>> mean, variance = lifted.predict([40.0, 41.0])
        >>> mean.shape
        (2, 3)
        """
        H = self._fitted_basis()
        mean, covariance = self._process.moments(as_inputs(x), np.random.default_rng(0))
        if self._orthogonal_noise:
            covariance = covariance - self._projected_noise()
        variance = np.array([np.sum((H @ step) * H, axis=1) for step in covariance])
        return mean @ H.T + self._constants, variance + self._noise.variances + 0 * self._constants

    def sample(self, x: ArrayLike, n_samples: int = 1, *, rng: Seed = 0) -> Array:
        """Joint draws, (n_samples, n, p).

        Examples
        --------
        >>> lifted.sample([40.0, 41.0], 5).shape
        (5, 2, 3)
        """
        H = self._fitted_basis()
        noise = self._noise
        random = np.random.default_rng(rng)
        modes = self._process.draws(as_inputs(x), random, whole("n_samples", n_samples, 1))
        errors = random.standard_normal((*modes.shape[:2], len(H))) * noise.active
        if noise.full:
            errors[..., noise.active] = errors[..., noise.active] @ noise.root.T
        else:
            errors *= np.sqrt(noise.covariance)
        if self._orthogonal_noise:
            modes = modes - errors @ noise.solve(H) @ self._projected_noise()
        return modes @ H.T + errors + self._constants

    @one_blas_thread()
    def log_density(self, x: ArrayLike, y: Any) -> float:
        """The log density of the observed values under the learned parameters.

        It is exact without gaps, and with gaps for a short record of independent modes.
        Otherwise it is Laplace's approximation. Constant outputs are left out.

        Examples
        --------
        >>> bool(lifted.log_density(x, y) > lifted.log_density(x, y + 1))
        True
        """
        inputs, matrix, _ = self._checked(x, y)
        solved = self._project(matrix)[1]
        gain = self._process.log_ratio(inputs, solved.evidence)
        if gain is None:
            refuse_density(self.latent)
        return float(solved.log_likelihood + gain)

    @one_blas_thread()
    def fill(self, x: ArrayLike, y: ArrayLike, *, rng: Seed = 0) -> tuple[Array, Array]:
        """The mean and variance, each (n, p), of y given its observed values, which are kept.

        Examples
        --------
        >>> mean, variance = lifted.fill(x, np.where(np.eye(40, 3), np.nan, y))
        >>> bool(abs(mean - y).max() < 0.1)
        True
        """
        inputs, matrix, _ = self._checked(x, np.asanyarray(y))
        if not self._process.smooths:
            raise InputError("MultiOutput.fill needs a GPAR latent. The accessor's fill takes any.")
        information, solved = self._project(matrix)
        process = self._process.including(inputs, solved.evidence)
        modes, spread = process.moments(inputs, np.random.default_rng(rng))
        H = self.basis
        noise = self._noise
        seen = np.isfinite(matrix.values)
        mean = np.where(seen, matrix.values, self._constants).astype(float)
        variance = np.where(seen, 0.0, 0 * self._constants)
        for t in np.flatnonzero((~seen & noise.active).any(axis=1)):
            known = seen[t] & noise.active
            hidden = ~seen[t] & noise.active
            values = np.column_stack([mean[t, known], H[known]])
            carried, rest = noise.given_seen(known, hidden, values)
            loadings = H[hidden] - carried[:, 1:]
            centre = modes[t]
            covariance = spread[t]
            if self._orthogonal_noise:
                # The hidden values must bring the projection of the whole step to the modes.
                # Its precision is summed afresh: as a difference it would lose its rank.
                missing = np.linalg.pinv(
                    loadings.T @ rest.solve(loadings), rcond=1e-10, hermitian=True
                )
                gain = missing @ information.whole
                centre = gain @ centre - missing @ information.shift[t]
                covariance = gain @ covariance @ gain.T - missing
            mean[t, hidden] = carried[:, 0] + loadings @ centre
            from_modes = np.sum((loadings @ covariance) * loadings, axis=1)
            variance[t, hidden] = (rest.variances + from_modes).clip(0)
        return mean, variance

    @property
    def _process(self) -> Process:
        return process_of(self.latent, self._fitted_basis().shape[1])

    @property
    def _noise(self) -> Noise:
        return Noise(self.noise_shape * self.noise_variance, self._active)

    def _fitted_basis(self) -> Array:
        if not hasattr(self, "basis"):
            raise InputError("This MultiOutput has not been fitted. Call fit(x, y) first.")
        return self.basis

    def _projected_noise(self) -> Array:
        """S_T = (H' (s2 S)^-1 H)^-1: the covariance of the noise's projection on the basis."""
        return np.linalg.inv(self.basis.T @ self._noise.solve(self.basis))

    def _project(self, matrix: Matrix) -> tuple[Information, Solved]:
        m = self._fitted_basis().shape[1]
        information = self._noise.information(matrix, self.basis)
        solved = information.solved(self._prior, m, orthogonal_noise=self._orthogonal_noise)
        return information, solved

    def _checked(self, x: ArrayLike, y: Any) -> tuple[Array, Matrix, ColumnStatistics]:
        inputs = as_inputs(x)
        y = y if hasattr(y, "rechunk") else np.asanyarray(y)
        if y.dtype.kind not in "fiu":
            raise InputError(f"y must be real numbers, with NaN in gaps; its type is {y.dtype}.")
        if y.ndim != 2 or len(y) != len(inputs) or not y.size:
            raise InputError(f"y must be shaped ({len(inputs)}, p), a row an input, not {y.shape}.")
        if np.ma.isMaskedArray(y):
            y = np.ma.filled(y.astype(float), np.nan)
        matrix = Matrix.of(y)
        if self.num_outputs not in (None, matrix.shape[1]):
            raise InputError(
                f"y has {matrix.shape[1]} columns, but num_outputs={self.num_outputs}."
            )
        statistics = column_statistics(matrix)
        if invalid := statistics.invalid_value():
            step, output, value = invalid
            raise InputError(f"y[{step}, {output}] is {value:g}. Mark missing values with NaN.")
        return inputs, matrix, statistics

    def _subspace(
        self, matrix: Matrix, statistics: ColumnStatistics
    ) -> tuple[Array, Evidence, Complement | None]:
        """Orthonormal patterns to search in, and what the data say about their scores."""
        n, p = matrix.shape
        active = statistics.active
        option = self._noise_option
        asked = resolve_modes(self._template.latent, None, "num_outputs")
        outputs = int(active.sum())
        named = option is None or isinstance(option, str)
        learned = named and (option == "per_output" or (option is None and not statistics.complete))
        noise = Noise(np.ones(p), active) if named else Noise.given(option, active)
        self._active = active
        self.noise_shape = noise.covariance
        m = self._n_modes = check_modes(asked, outputs, n)
        if statistics.complete and not learned:
            patterns, scores, outside = _eofs(matrix, noise, asked)
            m = self._n_modes = min(m, len(patterns))
            complement = Complement(outside, n * (outputs - m))
            self.noise_variance = (outside + np.sum(scores[:, m:] ** 2)) / complement.values
            if self._orthogonal_noise:
                return patterns, Evidence.exact(scores), complement
            noisy = Evidence.from_noise(scores[:, :m], np.array(self.noise_variance))
            return patterns[:m], noisy, None

        shape = np.where(active, noise.variances, 1.0)
        problem = Problem(
            design=np.empty((n, 0)),
            t=np.arange(float(n)),
            has_data=statistics.by_step > 0,
            weights=active / shape,
            duplicate_weights=statistics.duplicate_weights,
            count=statistics.count,
            noise_shape=None if learned else shape,
            n_modes=asked or 0,
        )
        estimate = fit_factors(matrix, problem, m)
        if learned:
            level = np.exp(np.log(estimate.noise[active]).mean())
            shape = self.noise_shape = estimate.noise / level
        m = self._n_modes = asked or len(estimate.patterns)
        estimate = maximise_likelihood(matrix, replace(problem, noise_shape=shape), estimate)
        patterns = estimate.patterns
        check_modes(m, outputs, len(patterns) + 1)
        self.noise_variance = float(np.mean(estimate.noise / shape))
        self.basis = patterns.T
        self._prior = np.diag(np.diag(estimate.factor_moments()[0]))
        return patterns, self._project(matrix)[1].evidence, None


def _eofs(matrix: Matrix, noise: Noise, m: int | None) -> tuple[Array, Array, float]:
    """EOFs of the whitened outputs, taken back to their units; scores; what lies outside them."""
    n = matrix.shape[0]
    active = noise.active
    weights = active / np.where(active, noise.variances, 1.0)
    white = matrix
    if noise.full:
        values = np.array(matrix.values, float)
        values[:, active] = np.linalg.solve(noise.root, values[:, active].T).T
        white = Matrix(values)
        weights = active * 1.0
    wanted = max(SEARCHED_EOFS, 2 * (m or 0))
    spectrum = find_spectrum(white, np.empty((n, 0)), weights, active, wanted)
    # Noise-free outputs have rank m exactly, which the floor under s2 allows.
    m = check_modes(m, int(active.sum()), min(n, spectrum.rank + 1))
    spectrum = spectrum.leading(max(m, min(wanted, spectrum.rank // 2)))
    patterns, squares = white.map(partial(_split_tile, spectrum, active))
    if noise.full:
        patterns[:, active] = patterns[:, active] @ noise.root.T
    floor = NOISE_FLOOR * np.sum(spectrum.scores**2)
    return patterns, spectrum.scores, float(squares @ weights + floor)


class _Split(NamedTuple):
    patterns: Array
    squares: Array


def _split_tile(spectrum: Spectrum, active: Array, y: Array, columns: slice) -> _Split:
    y[:, ~active[columns]] = 0.0
    patterns, remainder = spectrum.split(y)
    return _Split(patterns, np.einsum("tj,tj->j", remainder, remainder))
