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

from climate_oilmm.core.arrays import Array, balanced_normals
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.gpar.layer import LayerFunction, dense_log_densities
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.recursion import as_band
from climate_oilmm.core.threads import map_threads, stretches

# The direct solve holds (steps x modes) x unknowns values.
DIRECT_VALUES = 2_000_000
# Other solves take draws in groups of about this many values, one group to a thread.
GROUP_VALUES = 250_000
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
NONLINEAR_SHARE = 0.002
# A solve stops when its error's mean energy, in posterior variances, is small in each run of steps.
RESIDUAL_STEPS = 100
MODE_ENERGY = 4e-4
DRAW_ENERGY = 0.01
# At an empty step, the error's energy is taken to be at most this many times the residual's.
MAX_ERROR_RATIO = 1000
# A long record's functions are well known, so their variance is taken at only so many steps.
VARIANCE_STEPS = 1000
# A Newton step is the last if the tangents' mean square error is under this share of the noise.
NEWTON_TOLERANCE = 0.01
# The nonlinear functions are evaluated at this many points at once, to stay in the cache.
CURVATURE_ROWS = 8192


class Smoother:
    """`evidence` is standardised. Arrays of xi are (uncertain step, mode, column).

    `rows` are the uncertain steps, and `nonlinear` those among them where the parents are
    uncertain enough for curvature to matter, in the layers that are `curved` in parents of their
    own step. A function of an earlier step stays linearised. `xi_mode` is the posterior mode.
    """

    def __init__(self, functions: list[LayerFunction], steps: Steps, evidence: Evidence) -> None:
        self.chain = chain = steps.chain
        self.functions = functions
        self.steps = steps
        self.evidence = evidence
        self.rows = np.flatnonzero(evidence.unexplained.max(axis=1) > 0)
        self.B, self.seen_root, most_left = _roots(evidence.covariances[self.rows])
        # The precision is at least the evidence's, so only weak evidence lets a residual mislead.
        self.error_ratio = 1 / (1 - most_left).clip(1 / MAX_ERROR_RATIO)
        self.unknowns = len(self.rows) * chain.n_modes
        self.direct = evidence.mean.size * self.unknowns <= DIRECT_VALUES
        self.xi_mode = np.zeros((len(self.rows), chain.n_modes, 1))
        shares = np.zeros((chain.n_modes, len(self.rows)))
        for mode in chain.nonlinear_layers:
            if len(chain.layers[mode].parents):
                shares[mode] = functions[mode].tangent_error(evidence.unexplained[self.rows])
        self.curved = np.flatnonzero(np.any(shares > NONLINEAR_SHARE, axis=1)).tolist()
        self.nonlinear = np.flatnonzero(np.any(shares > NONLINEAR_SHARE, axis=0))
        self.mean = evidence.mean
        self.processes = [function.process for function in functions]
        if self.unknowns:
            self._find_mode(hidden=self.rows[np.any(shares > 1, axis=0)])

    def _find_mode(self, hidden: Array) -> None:
        """Gauss-Newton, with a step cut short wherever it would leave the tangent far behind.

        Where a parent is very uncertain, its child seldom tells which preimage it is at. So in the
        first step the parents at those `hidden` rows are inferred from time alone.
        """
        self._linearise(hidden)
        whole_steps = 0
        for number in range(MAX_NEWTON_STEPS):
            rough = not number and len(hidden) > 0
            # The reference prior is divided out, which pulls outward.
            pulled = self._pulled(self._by_mode("whiten", self.errors[:, :, None]))
            gradient = self.B @ (self.mean[self.rows, :, None] - pulled) - self.xi_mode
            step = self._solve(gradient, MODE_ENERGY * (500 if rough else 1))
            departure = np.zeros(len(self.nonlinear)) if rough else self._departure(step)
            step[self.nonlinear] /= np.sqrt(departure.clip(1))[:, None, None]
            self.xi_mode += step
            self.mean = self.evidence.mean + self._shift(self.xi_mode)[:, :, 0]
            close = not rough and departure @ departure < NEWTON_TOLERANCE * len(departure)
            if not len(self.nonlinear) or (close and not self.direct):
                break
            self._linearise(hidden[:0])
            whole_steps += bool(np.all(departure <= 1))
            if whole_steps == 3:
                break

    def _departure(self, step: Array) -> Array:
        """At each nonlinear step: the tangents' worst error, in standard deviations of a layer."""
        rows = self.rows[self.nonlinear]
        shift = (self.B @ step)[self.nonlinear]
        worst = np.zeros(len(rows))
        for mode in self.curved:
            scale = np.sqrt(self.processes[mode].precision_diagonal[rows])
            worst = np.maximum(worst, np.abs(self._curvature(mode, shift)[:, 0]) * scale)
        return worst

    def _linearise(self, hidden: Array) -> None:
        m = self.chain.n_modes
        steps = self.steps
        table = steps.table(self.mean)
        self.errors = self.errors_in(table)
        # On a long record it is the largest array, and single precision is ample for iterating.
        shape = (len(table), m, len(self.chain.windows) * m)
        self.jacobian = np.empty(shape, float if self.direct else np.float32)
        noise = np.empty_like(self.errors)
        stride = -(-len(table) // VARIANCE_STEPS)

        def of_mode(mode: int) -> None:
            function = self.functions[mode]
            self.jacobian[:, mode] = -function.tangent(steps, table)
            variance = function.variance(steps.t[::stride], table[::stride])
            noise[:, mode] = variance.repeat(stride)[: len(table)] + steps.no_predecessor

        map_threads(of_mode, range(m), parallel=len(table) > VARIANCE_STEPS)
        self.jacobian[:, :, :m] += np.eye(m)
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
        return np.stack(parts, axis=1, dtype=self.jacobian.dtype)

    def error_shifts(self, shift: Array) -> Array:
        """How each layer's error moves when the modes, (n, m, column), do."""
        shifts = self._linear_shifts(shift)
        rows = self.rows[self.nonlinear]
        for mode in self.curved:
            shifts[rows, mode] -= self._curvature(mode, shift[rows])
        return shifts

    def _linear_shifts(self, shift: Array) -> Array:
        return self.jacobian @ self.steps.with_lags(shift.astype(self.jacobian.dtype))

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
        covariance = np.linalg.inv(self._blocks()[0][self.nonlinear])
        gains = []
        for mode, process in enumerate(self.processes):
            row = self.B[self.nonlinear, mode, :, None]
            gain = covariance @ row
            gains.append(gain * process.precision_diagonal[self.rows[self.nonlinear], None, None])
            covariance = covariance - gain @ gain.mT / (row.mT @ gain + 1e-12)
        return gains

    def _warp(self, deviations: Array) -> Array:
        """Each mode moves by a function of those before it, so volume is preserved."""
        result = deviations.copy()
        part = deviations[self.nonlinear]
        B = self.B[self.nonlinear]
        for mode in self.curved:
            part += self._warp_gains[mode] * self._curvature(mode, B @ part)[:, None]
        result[self.nonlinear] = part
        return result

    def _pulled(self, white: Array) -> Array:
        """The transpose of the map from the uncertain modes to the layers' whitened errors."""
        by_errors = self._by_mode("whiten_transposed", white)
        return self.steps.fold_lags(self.jacobian.mT @ by_errors)[self.rows]

    def _precision_times(self, xi: Array) -> Array:
        """The evidence's part of the precision is I - B B."""
        shift = self._shift(xi)
        white = self._by_mode("whiten", self._linear_shifts(shift))
        return xi + self.B @ (self._pulled(white) - shift[self.rows])

    @cached_property
    def _factor(self) -> Array:
        precision = np.eye(self.unknowns).reshape(len(self.rows), -1, self.unknowns)
        for columns in stretches(self.unknowns, self.mean.size):
            precision[..., columns] = self._precision_times(precision[..., columns])
        return np.linalg.cholesky(precision.reshape(self.unknowns, -1))

    def _blocks(self) -> tuple[Array, Array]:
        """Nearly the precision, as if each step depended on only the one before.

        That is block-tridiagonal. These are its blocks on the diagonal, and below it.
        """
        n, m = self.mean.shape
        rows = self.rows
        scale = np.sqrt(np.column_stack([p.precision_diagonal for p in self.processes]))[..., None]
        one_back = self.chain.window_weights[:, 1:2].sum(axis=1).astype(self.jacobian.dtype)
        diagonal = np.empty_like(self.B)
        below = np.empty_like(self.B[1:])

        def fill(part: slice) -> None:
            # How a step's xi moves the scaled errors of that step, and of the next. The last one's
            # next is taken as the first, which has no predecessor.
            wider = slice(part.start, part.stop + 1)
            now = self.jacobian[rows[wider], :, :m] @ self.B[wider] * scale[rows[wider]]
            following = (rows[part] + 1) % n
            after = one_back @ self.jacobian[following].reshape(len(following), m, -1, m)
            after = after @ self.B[part]
            after *= scale[following] * (1 - self.steps.no_predecessor[following, None, None])
            diagonal[part] = self.seen_root[part] @ self.seen_root[part]
            diagonal[part] += (now.mT @ now)[: len(after)] + after.mT @ after
            adjacent = np.diff(rows[wider])[:, None, None] == 1
            below[part] = now[1:].mT @ after[: len(adjacent)] * adjacent

        map_threads(fill, stretches(len(rows), self.jacobian[0].size))
        return diagonal, below

    @cached_property
    def _band_factor(self) -> Array:
        band = as_band(*self._blocks())
        return cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)

    def _solve(self, right: Array, tolerance: float) -> Array:
        """It may overwrite `right`."""
        if self.direct:
            flat = right.reshape(self.unknowns, -1)
            return cho_solve((self._factor, True), flat, check_finite=False).reshape(right.shape)
        # Conjugate gradients, for all columns in step.
        solution, direction = np.zeros((2, *right.shape))
        residual = right
        runs = self.rows // RESIDUAL_STEPS
        size = np.ones(right.shape[2])
        for _ in range(MAX_ITERATIONS):
            flat = residual.reshape(self.unknowns, -1)
            flat = cho_solve_banded((self._band_factor, True), flat, check_finite=False)
            # LAPACK's order would slow every operation that follows.
            flat = np.ascontiguousarray(flat)
            preconditioned = flat.reshape(right.shape)
            energy = np.einsum("tis,tis->ts", residual, preconditioned)
            by_run = np.bincount(runs, np.abs(energy).mean(axis=1) * self.error_ratio)
            if np.all(by_run <= tolerance * np.bincount(runs)):
                break
            previous = size
            size = energy.sum(axis=0)
            direction *= size / previous
            direction += preconditioned
            image = self._precision_times(direction)
            length = size / np.einsum("tis,tis->s", direction, image)
            solution += length * direction
            residual -= length * image
        return solution

    def _coloured(self, normals: Array) -> Array:
        """Draws of xi less its mode, from (unknown, draw) normals and the direct factor."""
        draws = solve_triangular(self._factor, normals, lower=True, trans="T", check_finite=False)
        return draws.reshape(len(self.rows), self.chain.n_modes, -1)

    def sweeps(self, count: int) -> int:
        """How many slice-sampling sweeps on the exact density follow the Gaussian draws."""
        n, m = self.mean.shape
        if self.chain.gaussian or not self.direct or not self.unknowns:
            return 0
        affordable = int(SLICE_BUDGET / (count * m * n**2 * (30 + n / 10)))
        return min(MAX_SWEEPS, affordable) if affordable >= MIN_SWEEPS else 0

    def deviations(self, rng: np.random.Generator, count: int) -> Array:
        """Joint draws of the modes less `mean`, (n, m, count)."""
        if not self.unknowns:
            return np.zeros((*self.mean.shape, count))
        if self.direct:
            xi = self._coloured(balanced_normals(rng, count, self.unknowns).T)
            for _ in range(self.sweeps(count)):
                self._slice_sweep(xi, rng)
            return self._shift(self._warp(xi))

        half = (count + 1) // 2
        draws = np.empty((*self.mean.shape, 2 * half), np.float32)

        def opposite_pairs(job: tuple[np.random.Generator, Array]) -> None:
            own, pairs = job
            right = self.seen_root @ own.standard_normal((*self.B.shape[:2], len(pairs)))
            right += self.B @ self._pulled(own.standard_normal((*self.mean.shape, len(pairs))))
            xi = self._solve(right, DRAW_ENERGY)
            for sign, first in (1, 2 * pairs[0]), (-1, 2 * pairs[0] + len(pairs)):
                draws[:, :, first : first + len(pairs)] = self._shift(self._warp(sign * xi))

        # Made now, or each thread would make its own.
        _ = self._band_factor, self.curved and self._warp_gains
        groups = np.array_split(np.arange(half), -(-half // max(GROUP_VALUES // self.mean.size, 4)))
        map_threads(opposite_pairs, zip(rng.spawn(len(groups)), groups, strict=True))
        return draws[:, :, :count]

    def covariance(self) -> Array:
        """At each step, of the Gaussian posterior, where the solve is direct."""
        if not self.unknowns:
            return self.evidence.covariances
        root = self._shift(self._coloured(np.eye(self.unknowns)))
        return root @ root.mT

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
        chi_square = rng.chisquare(STUDENT_DF + self.unknowns, count)
        others = self._coloured(rng.standard_normal((self.unknowns, count)))
        others *= np.sqrt((STUDENT_DF + self._squares(deviations)) / chi_square)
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

    def log_volume(self) -> float:
        """log E[r] - log r(mean) by Laplace's method, for r = p(modes) / reference(modes)."""
        if not self.unknowns:
            return 0.0
        diagonal = np.diag(self._factor) if self.direct else self._band_factor[0]
        return -float(np.sum(self.xi_mode**2) / 2 + np.log(diagonal).sum())


def _roots(covariances: Array) -> tuple[Array, Array, Array]:
    """The symmetric roots of each covariance and of I less it, and its largest eigenvalue."""
    root, rest = np.empty_like(covariances), np.empty_like(covariances)
    largest = np.empty(len(covariances))

    def solve(rows: slice) -> None:
        left, directions = np.linalg.eigh(covariances[rows])
        left = left.clip(0, 1)[:, None, :]
        root[rows] = (directions * np.sqrt(left)) @ directions.mT
        rest[rows] = (directions * np.sqrt(1 - left)) @ directions.mT
        largest[rows] = left[:, 0, -1]

    map_threads(solve, stretches(len(covariances), covariances.shape[-1] ** 2))
    return root, rest, largest
