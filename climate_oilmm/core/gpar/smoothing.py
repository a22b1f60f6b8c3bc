"""The joint posterior of the modes over all steps, where gaps leave them uncertain.

Each uncertain step is written  modes = evidence.mean + B xi,  with xi standard normal under the
reference prior, so singular and infinite noise need no special case. The chain, linearised about
the posterior mode, gives xi a Gaussian posterior in which later modes inform earlier ones. That
is exact for independent modes. For others a triangular map warps its draws to follow the
nonlinear functions.

Where the record is short enough, they then start an elliptical slice sampler on the exact density
(Nishihara, Murray and Adams). All of this is local: a second, distant peak is missed.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cho_solve_banded, cholesky_banded, solve_triangular

from climate_oilmm.core.arrays import LOG_2PI, Array, balanced_normals, draw_covariance
from climate_oilmm.core.gpar.chain import Chain, Steps
from climate_oilmm.core.gpar.layer import LayerFunction, dense_log_densities
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.core.recursion import as_band
from climate_oilmm.core.threads import map_threads

# The direct solve holds (steps x modes) x unknowns values.
DIRECT_VALUES = 2_000_000
# Bounds on conjugate gradients and on Gauss-Newton, for problems that converge slowly.
MAX_ITERATIONS = 500
MAX_NEWTON_STEPS = 12
# A chain stopped after a few sweeps is narrower than both its start and its target.
MIN_SWEEPS = 8
MAX_SWEEPS = 40
# Roughly the nanoseconds allowed for one evaluation of the exact density, times the sweeps.
SLICE_BUDGET = 4e8
# The sampler's base is Student's t: from a Gaussian it would hardly reach heavier tails.
STUDENT_DF = 3
# The tangents are good enough where their error would have less than this share of a layer's noise.
NONLINEAR_SHARE = 1e-3
# A solve stops when the residual's mean energy is under this in each run of so many steps.
# A bound on its total would be needlessly tight, and a loose one on each step miss slow components.
RESIDUAL_ENERGY = 2e-4
RESIDUAL_STEPS = 100
# A long record's functions are well known, so their variance is taken at only so many steps.
VARIANCE_STEPS = 1000
# A Newton step is the last if its mean square is less than this share of the posterior variance.
NEWTON_TOLERANCE = 0.01
# The nonlinear functions are evaluated at this many points at once, to stay in the cache.
CURVATURE_ROWS = 8192


class Smoother:
    """`evidence` is standardised. Arrays of xi are (uncertain step, mode, column).

    `rows` are the uncertain steps, and `nonlinear` those among them where the parents are
    uncertain enough for curvature to matter, in the layers that are `curved` in parents of their
    own step. A function of an earlier step stays linearised. `xi_mode` is the posterior mode.
    """

    def __init__(
        self, chain: Chain, functions: list[LayerFunction], steps: Steps, evidence: Evidence
    ) -> None:
        self.chain = chain
        self.functions = functions
        self.steps = steps
        self.evidence = evidence
        self.rows = np.flatnonzero(evidence.unexplained.max(axis=1) > 0)
        left, directions = np.linalg.eigh(evidence.covariances[self.rows])
        left = left.clip(0, 1)[:, None, :]
        self.B = (directions * np.sqrt(left)) @ directions.mT
        self.seen_root = (directions * np.sqrt(1 - left)) @ directions.mT
        self.seen = self.seen_root @ self.seen_root
        self.unknowns = len(self.rows) * chain.n_modes
        self.direct = evidence.mean.size * self.unknowns <= DIRECT_VALUES
        self.xi_mode = np.zeros((len(self.rows), chain.n_modes, 1))
        self.curved = [mode for mode in chain.nonlinear_layers if len(chain.layers[mode].parents)]
        unexplained = evidence.unexplained[self.rows]
        shares = [functions[mode].tangent_error(unexplained) for mode in self.curved]
        self.nonlinear = np.flatnonzero(np.max(shares, axis=0, initial=0) > NONLINEAR_SHARE)
        self.mean = evidence.mean
        self.processes = [function.process for function in functions]
        if self.unknowns:
            self._linearise(hide_parents=True)
            self._find_mode(len(self.nonlinear) > 0)

    def _find_mode(self, iterate: bool) -> None:
        """Gauss-Newton, with a step cut short wherever it would leave the tangent far behind."""
        start = self.evidence.mean
        whole_steps = 0
        for number in range(MAX_NEWTON_STEPS):
            # The reference prior is divided out, which pulls outward.
            gradient = self.B @ start[self.rows, :, None] - self.seen @ self.xi_mode
            gradient -= self._from_errors(self._whiten(self.errors[:, :, None]))
            # The first of several steps only finds where to linearise.
            step = self._solve(gradient, RESIDUAL_ENERGY * (100 if iterate and not number else 0.2))
            departure = self._departure(step) if number else np.zeros(len(self.nonlinear))
            step[self.nonlinear] /= np.sqrt(departure.clip(1))[:, None, None]
            self.xi_mode += step
            self.mean = start + self._shift(self.xi_mode)[:, :, 0]
            whole_steps += bool(np.all(departure <= 1))
            converged = (
                number
                and whole_steps
                and np.vdot(step, gradient) < NEWTON_TOLERANCE * self.unknowns
            )
            if not iterate or (converged and not self.direct):
                break
            self._linearise()
            if whole_steps == 3:
                break

    def _departure(self, step: Array) -> Array:
        """At each nonlinear step: the tangents' worst error, in standard deviations of a layer."""
        rows = self.rows[self.nonlinear]
        shift = (self.B @ step)[self.nonlinear]
        worst = np.zeros(len(rows))
        for mode in self.curved if len(rows) else ():
            scale = np.sqrt(self.processes[mode].precision_diagonal[rows])
            worst = np.maximum(worst, np.abs(self._curvature(mode, shift)[:, 0]) * scale)
        return worst

    def _linearise(self, hide_parents: bool = False) -> None:
        """With `hide_parents`, uncertain parents are inferred from time alone, not from children.

        That makes the first step, as a child seldom tells which preimage its parent is at.
        """
        m = self.chain.n_modes
        steps = self.steps
        table = steps.table(self.mean)
        self.errors = self.errors_in(table)
        self.jacobian = np.empty((len(table), m, len(self.chain.windows) * m))
        noise = np.empty_like(self.errors)
        stride = -(-len(table) // VARIANCE_STEPS)
        for mode, function in enumerate(self.functions):
            np.negative(function.tangent(steps, table), out=self.jacobian[:, mode])
            variance = function.variance(steps.t[::stride], table[::stride])
            noise[:, mode] = variance.repeat(stride)[: len(table)] + steps.no_predecessor
        self.jacobian[:, :, :m] += np.eye(m)
        hidden = self.rows[self.nonlinear] if hide_parents else self.rows[:0]
        noise[hidden, 1:] += np.maximum.accumulate(self.evidence.unexplained[hidden, :-1], axis=1)
        self.processes = [f.features.process(steps, noise[:, f.layer.mode]) for f in self.functions]
        self.jacobian[hidden, :, :m] = np.eye(m)
        for stale in ("_factor", "_band_factor", "_warp_gains"):
            self.__dict__.pop(stale, None)

    def errors_in(self, table: Array) -> Array:
        """(step, mode): what the mean functions leave to each layer's part in time and noise."""
        means = [function.mean(self.steps.t, table) for function in self.functions]
        return table[:, : len(means)] - np.column_stack(means)

    def _shift(self, xi: Array) -> Array:
        shift = np.zeros((*self.evidence.mean.shape, xi.shape[-1]))
        shift[self.rows] = self.B @ xi
        return shift

    def _by_mode(self, method: str, values: Array) -> Array:
        parts = [getattr(process, method)(values[:, i]) for i, process in enumerate(self.processes)]
        return np.stack(parts, axis=1)

    def _whiten(self, errors: Array) -> Array:
        return self._by_mode("whiten", errors)

    def error_shifts(self, shift: Array) -> Array:
        """How each layer's error moves when the modes, (n, m, column), do."""
        shifts = self._linear_shifts(shift)
        rows = self.rows[self.nonlinear]
        for mode in self.curved if len(rows) else ():
            shifts[rows, mode] -= self._curvature(mode, shift[rows])
        return shifts

    def _linear_shifts(self, shift: Array) -> Array:
        return self.jacobian @ self.steps.with_lags(shift)

    def _curvature(self, mode: int, shift: Array) -> Array:
        """How far a layer's function leaves its tangent when the modes move by `shift`."""
        function = self.functions[mode]
        centre = self.mean[self.rows[self.nonlinear]]
        moved = (centre[:, :, None] + shift).mT.reshape(-1, centre.shape[1])
        parts = np.array_split(moved, len(moved) // CURVATURE_ROWS + 1)
        values = np.concatenate([function.nonlinear(part) for part in parts])
        change = values.reshape(len(centre), -1) - function.nonlinear(centre)[:, None]
        parents = shift[:, function.layer.nonlinear_columns]
        return change - (function.nonlinear_slopes(centre)[:, None] @ parents)[:, 0]

    @cached_property
    def _warp_gains(self) -> list[Array]:
        """By mode: how xi answers a change in that mode's function, with earlier modes held."""
        covariance = np.linalg.inv(self._blocks()[0][self.rows[self.nonlinear]])
        gains = []
        for mode, process in enumerate(self.processes):
            row = self.B[self.nonlinear, mode, :, None]
            gain = covariance @ row
            gains.append(gain * process.precision_diagonal[self.rows[self.nonlinear], None, None])
            covariance = covariance - gain @ gain.mT / (row.mT @ gain + 1e-12)
        return gains

    def _warp(self, deviations: Array) -> Array:
        """Each mode moves by a function of those before it, so volume is preserved."""
        if not len(self.nonlinear):
            return deviations
        result = deviations.copy()
        part = deviations[self.nonlinear]
        B = self.B[self.nonlinear]
        for mode in self.curved:
            part += self._warp_gains[mode] * self._curvature(mode, B @ part)[:, None]
        result[self.nonlinear] = part
        return result

    def _from_errors(self, white: Array) -> Array:
        pulled = self._by_mode("whiten_transposed", white)
        return self.B @ self.steps.fold_lags(self.jacobian.mT @ pulled)[self.rows]

    def _precision_times(self, xi: Array) -> Array:
        white = self._whiten(self._linear_shifts(self._shift(xi)))
        return self.seen @ xi + self._from_errors(white)

    @cached_property
    def _factor(self) -> Array:
        identity = np.eye(self.unknowns).reshape(len(self.rows), -1, self.unknowns)
        return np.linalg.cholesky(self._precision_times(identity).reshape(self.unknowns, -1))

    def _blocks(self) -> tuple[Array, Array]:
        """Nearly the precision, as if each step depended on only the one before.

        That is block-tridiagonal. These are its blocks on the diagonal, and below it.
        """
        n, m = self.mean.shape
        B = np.zeros((n, m, m))
        diagonal = np.tile(np.eye(m), (n, 1, 1))
        B[self.rows] = self.B
        diagonal[self.rows] = self.seen
        scale = np.sqrt(np.column_stack([p.precision_diagonal for p in self.processes]))[..., None]
        one_back = self.chain.window_weights[:, 1:2].sum(axis=1)
        before = np.einsum("w,tawb->tab", one_back, self.jacobian[1:].reshape(n - 1, m, -1, m))
        before = (scale * (1 - self.steps.no_predecessor[:, None, None]))[1:] * before @ B[:-1]
        now = scale * self.jacobian[:, :, :m] @ B
        diagonal += now.mT @ now
        diagonal[:-1] += before.mT @ before
        return diagonal, now[1:].mT @ before

    @cached_property
    def _band_factor(self) -> Array:
        band = as_band(*self._blocks())
        return cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def _precondition(self, residual: Array) -> Array:
        whole = np.zeros((*self.mean.shape, residual.shape[-1]))
        whole[self.rows] = residual
        flat = whole.reshape(self.mean.size, -1)
        solved = cho_solve_banded((self._band_factor, True), flat, check_finite=False)
        return solved.reshape(whole.shape)[self.rows]

    def _solve(self, right: Array, tolerance: float) -> Array:
        if self.direct:
            flat = right.reshape(self.unknowns, -1)
            return cho_solve((self._factor, True), flat, check_finite=False).reshape(right.shape)
        # Conjugate gradients, for all columns in step.
        solution, direction = np.zeros((2, *right.shape))
        residual = right.copy()
        runs = self.rows // RESIDUAL_STEPS
        size = np.ones(right.shape[2])
        for _ in range(MAX_ITERATIONS):
            preconditioned = self._precondition(residual)
            energy = np.einsum("tis,tis->ts", residual, preconditioned)
            by_run = np.bincount(runs, energy.mean(axis=1)) / np.bincount(runs).clip(1)
            if np.abs(by_run).max() < tolerance:
                break
            previous = size
            size = energy.sum(axis=0)
            direction = preconditioned + size / previous * direction
            image = self._precision_times(direction)
            length = size / np.einsum("tis,tis->s", direction, image)
            solution += length * direction
            residual -= length * image
        return solution

    def _gaussian_draws(self, rng: np.random.Generator, count: int) -> Array:
        shape = (len(self.rows), self.chain.n_modes, -1)
        if self.direct:
            normals = balanced_normals(rng, count, self.unknowns).T
            return solve_triangular(self._factor, normals, lower=True, trans="T").reshape(shape)

        def solve(job: tuple[np.random.Generator, Array]) -> Array:
            own, columns = job
            right = self.seen_root @ own.standard_normal((*shape[:2], len(columns)))
            right += self._from_errors(own.standard_normal((*self.mean.shape, len(columns))))
            return self._solve(right, RESIDUAL_ENERGY)

        half = (count + 1) // 2
        at_once = max(BAND_VALUES // self.jacobian[:, 0].size, 4)
        groups = np.array_split(np.arange(half), -(-half // at_once))
        draws = np.dstack(map_threads(solve, zip(rng.spawn(len(groups)), groups, strict=True)))
        return np.dstack([draws, -draws[:, :, : count - half]])

    def sweeps(self, count: int) -> int:
        """How many slice-sampling sweeps on the exact density follow the Gaussian draws."""
        n, m = self.mean.shape
        if self.chain.gaussian or not self.direct or not self.unknowns:
            return 0
        affordable = int(SLICE_BUDGET / (count * m * n**2 * (30 + n / 10)))
        return min(MAX_SWEEPS, affordable) if affordable >= MIN_SWEEPS else 0

    def deviations(self, rng: np.random.Generator, count: int, sweeps: int) -> Array:
        """Joint draws of the modes less `mean`, (n, m, count)."""
        if not self.unknowns:
            return np.zeros((*self.mean.shape, count))
        deviations = self._gaussian_draws(rng, count)
        for _ in range(sweeps):
            self._slice_sweep(deviations, rng)
        return self._shift(self._warp(deviations))

    def moments(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Each step's mean and covariance, from draws only where there is no direct way."""
        n, m = self.mean.shape
        mean = self.mean.copy()
        covariance = np.zeros((n, m, m))
        if not self.unknowns:
            return mean, covariance
        sweeps = self.sweeps(count)
        if self.direct and not sweeps and not len(self.nonlinear):
            root = solve_triangular(self._factor, np.eye(self.unknowns), lower=True, trans="T")
            shift = self.B @ root.reshape(len(self.rows), m, -1)
            covariance[self.rows] = shift @ shift.mT
        else:
            shifts = self.deviations(rng, count, sweeps).transpose(2, 0, 1)
            mean += shifts.mean(axis=0)
            covariance = draw_covariance(shifts)
        return mean, covariance

    def _squares(self, deviations: Array) -> Array:
        return np.sum((self._factor.T @ deviations.reshape(self.unknowns, -1)) ** 2, axis=0)

    def _log_weights(self, deviations: Array) -> Array:
        """The exact posterior density over the base, up to a constant."""
        xi = self.xi_mode + self._warp(deviations)
        z = self.evidence.mean[:, :, None] + self._shift(xi)
        tables = self.steps.table(z)
        total = ((z**2).sum(axis=(0, 1)) - (xi**2).sum(axis=(0, 1))) / 2
        total += (STUDENT_DF + self.unknowns) / 2 * np.log(STUDENT_DF + self._squares(deviations))
        for f in self.functions:
            total += dense_log_densities(f.layer, f.theta, self.steps, tables)
        return total

    def _slice_sweep(self, deviations: Array, rng: np.random.Generator) -> None:
        count = deviations.shape[-1]
        normals = rng.standard_normal((self.unknowns, count))
        others = solve_triangular(self._factor, normals, lower=True, trans="T")
        chi_square = rng.chisquare(STUDENT_DF + self.unknowns, count)
        variance = (STUDENT_DF + self._squares(deviations)) / chi_square
        others = others.reshape(deviations.shape) * np.sqrt(variance)
        level = self._log_weights(deviations) - rng.exponential(size=count)
        angle = rng.uniform(np.zeros(count), 2 * np.pi, (count,))
        low = angle - 2 * np.pi
        high = angle.copy()
        moving = np.arange(count)
        while len(moving):
            turn = angle[moving]
            trial = deviations[..., moving] * np.cos(turn) + others[..., moving] * np.sin(turn)
            taken = (self._log_weights(trial) > level[moving]) | (np.abs(turn) < 1e-6)
            deviations[..., moving[taken]] = trial[..., taken]
            low = np.where(angle < 0, angle, low)
            high = np.where(angle < 0, high, angle)
            angle = rng.uniform(low, high, (count,))
            moving = moving[~taken]

    def log_ratio(self, log_density_at_mean: float) -> float:
        """log E[p(modes) / reference(modes)] over the evidence, by Laplace's method."""
        reference = -(np.sum(self.mean**2) + self.mean.size * LOG_2PI) / 2
        if not self.unknowns:
            return log_density_at_mean - reference
        if self.direct:
            half_log_determinant = np.log(np.diag(self._factor)).sum()
        else:
            half_log_determinant = np.log(self._band_factor[0]).sum()
        return log_density_at_mean - reference - np.sum(self.xi_mode**2) / 2 - half_log_determinant
