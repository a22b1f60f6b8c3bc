"""A GPAR with fixed parameters, conditioned on a record: its density, moments and forecasts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from climate_oilmm.core.arrays import LOG_2PI, Array, balanced_normals, draw_covariance, rows_at
from climate_oilmm.core.checks import input_order
from climate_oilmm.core.gpar.chain import Chain, Steps
from climate_oilmm.core.gpar.dense import DenseProcess
from climate_oilmm.core.gpar.layer import LayerFunction
from climate_oilmm.core.gpar.smoothing import Smoother
from climate_oilmm.core.gpar.training import Objective
from climate_oilmm.core.kernels import Matern
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.core.threads import map_threads
from climate_oilmm.errors import InputError

# Up to this many steps the dense solver is cheap enough for one evaluation.
EXACT_STEPS = 1500
# A model with lags is simulated step by step, which takes too long past this many.
MAX_HORIZON = 20_000
# Draws for moments that have no formula: ahead, and in the record, where each needs a solve.
MOMENT_DRAWS = 2000
POSTERIOR_DRAWS = 512
# The absent steps that are simulated before a new input, for its lagged parents to spin up.
SPIN_UP_STEPS = 12
# From a table of this size, each layer's function is worth a thread.
THREADED_TABLE = 100_000
# Past this lead a draw's linear weights relax toward their mean. A few draws are unstable, which
# the record rules out, and in the end they would swamp the rest.
OWN_WEIGHT_STEPS = 12
# Drawing a function costs more than following it, so where draws are many this many share one.
DRAWS_PER_FUNCTION = 4


@dataclass(frozen=True)
class Conditioned:
    """Inputs are (n, d), centred, and sorted where d is one. Modes are standardised."""

    chain: Chain
    thetas: list[Array]
    x: Array
    evidence: Evidence
    covariates: Array

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.x, self.chain, self.covariates)

    @cached_property
    def functions(self) -> list[LayerFunction]:
        objective = Objective.of(self.chain, self.steps, self.evidence)
        z = self.evidence.mean
        table = self.steps.table(z)
        return map_threads(
            lambda layer: objective.layer_function(layer, self.thetas[layer.mode], z, table),
            self.chain.layers,
            parallel=table.size > THREADED_TABLE,
        )

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother(self.chain, self.functions, self.steps, self.evidence)

    @property
    def to_last_evidence(self) -> Conditioned:
        """Without any empty steps at the end, which are then reached as a forecast reaches them."""
        return self._shortened or self

    @cached_property
    def _shortened(self) -> Conditioned | None:
        end = len(self.x) - int(np.argmin(self.evidence.empty[::-1]))
        if end == len(self.x) or self.x.shape[1] > 1:
            return None
        return replace(
            self, x=self.x[:end], evidence=self.evidence[:end], covariates=self.covariates[:end]
        )

    @property
    def exact_density(self) -> bool:
        return self.chain.dense or len(self.x) <= EXACT_STEPS or not self.chain.nonlinear_layers

    def effect(self, mode: int, parent: int, values: Array) -> tuple[Array, Array]:
        """The mean and variance of the change in a mode's function as one parent leaves zero."""
        function = self.functions[mode]
        table = np.zeros((len(values) + 1, self.steps.table(self.evidence.mean).shape[1]))
        table[1:, parent] = values
        design = function.features(np.zeros(len(table)), table)[0]
        change = design[1:] - design[0]
        return change @ function.weights, np.sum((change @ function.root) ** 2, axis=1)

    def log_density(self, z: Array) -> tuple[float, Array]:
        """The density of modes at this record's inputs, and its derivative."""
        chain = self.chain
        terms = self.chain.kernel.terms()
        exact = not chain.nonlinear_layers and all(isinstance(term, Matern) for term in terms)
        chain = replace(chain, dense=chain.dense or (not exact and len(z) <= EXACT_STEPS))
        value, _, by_z = Objective.of(chain, self.steps, Evidence.exact(z))(self.thetas, z)
        return value, by_z

    def log_ratio(self) -> float:
        """What the time model adds to the log likelihood under the evidence's reference prior."""
        evidence = self.evidence
        if evidence.covariance is None:
            return self.log_density(evidence.mean)[0] - evidence.reference_log_density()
        if self._independent and evidence.unexplained.max() < 0.99:
            objective = Objective.of(replace(self.chain, dense=True), self.steps, evidence)
            variance = 1 + objective.noise
            squares = (evidence.mean * objective.boost) ** 2 / variance
            reference = -np.sum(np.log(variance) + squares + LOG_2PI) / 2
            return objective(self.thetas, evidence.mean)[0] - reference
        return self.smoother.log_ratio(self.log_density(self.smoother.mean)[0])

    @property
    def _independent(self) -> bool:
        """Whether each mode is a plain Gaussian process regression of its own."""
        plain = self.chain.gaussian and not self.chain.n_covariates
        return plain and self.evidence.independent and len(self.x) <= EXACT_STEPS

    def rows_of(self, x: Array) -> Array:
        """The record's row at each input, or -1."""
        if x.shape[1] == 1:
            return rows_at(self.x[:, 0], x[:, 0], 1e-6 * self.chain.extent.spacing)
        rows = {tuple(point): row for row, point in enumerate(self.x)}
        return np.array([rows.get(tuple(point), -1) for point in x], int)

    def including(
        self, x: Array, evidence: Evidence | None = None, covariates: Array | None = None
    ) -> Conditioned:
        """The record with these steps added. `evidence` replaces what was known of them."""
        added = x[self.rows_of(x) < 0]
        if evidence is None and not len(added):
            return self
        inputs = np.vstack([self.x, added])
        order = input_order(inputs)
        known = self.evidence.placed(np.argsort(order)[: len(self.x)], len(inputs))
        # A covariate that is not known is taken at its mean.
        padded = np.pad(self.covariates, ((0, len(added)), (0, 0)))[order]
        wider = replace(self, x=inputs[order], evidence=known, covariates=padded)
        rows = wider.rows_of(x)
        if covariates is not None:
            padded[rows] = covariates
        if evidence is None:
            return wider
        return replace(wider, evidence=evidence.placed(rows, len(inputs), known))

    def ahead_of(self, x: Array) -> Array:
        """The inputs that `draws` reaches down the chain from the record, in order."""
        new = np.unique(x[self.rows_of(x) < 0], axis=0)
        if x.shape[1] > 1 or (self.chain.dense and not self.chain.lags):
            return new
        last = self.x[-1, 0]
        spacing = self.chain.extent.spacing
        later = new[new[:, 0] > last, 0]
        if self.chain.lags and len(later):
            horizon = round((later[-1] - last) / spacing)
            if horizon > MAX_HORIZON:
                raise InputError(
                    f"That is {horizon:,} steps past the record, and a model with lags walks "
                    f"through every step. The limit is {MAX_HORIZON:,}: ask for an earlier time."
                )
            between = last + spacing * np.arange(1, horizon)
            later = np.sort(np.append(later, between[rows_at(later, between, spacing / 4) < 0]))
        return later[:, None]

    def _with_spin_up(self, x: Array) -> Array:
        """With the absent steps just before new inputs, which a chain with lags depends on."""
        new = x[self.rows_of(x) < 0, 0]
        spacing = self.chain.extent.spacing
        if not self.chain.lags or not len(new):
            return x
        places = np.rint((new - self.x[0, 0]) / spacing)[:, None]
        earlier = self.x[0, 0] + spacing * np.unique(places - np.arange(1, SPIN_UP_STEPS + 1))
        absent = rows_at(np.union1d(self.x[:, 0], new), earlier, spacing / 2) < 0
        return np.union1d(x[:, 0], earlier[absent])[:, None]

    def draws(
        self,
        x: Array,
        rng: np.random.Generator,
        count: int,
        covariates: Array | None = None,
        withheld: Array | None = None,
    ) -> Array:
        """Joint draws, (count, len(x), m). `covariates` are draws at `ahead_of(x)`.

        Those steps go on from the record less any `withheld` part of its modes.
        """
        ahead = self.ahead_of(x)
        future = replace(self, x=ahead).rows_of(x) if len(ahead) else np.full(len(x), -1)
        record = self.including(self._with_spin_up(np.unique(x[future < 0], axis=0)))
        smoother = record.smoother
        distinct = min(count, max(32, BAND_VALUES // record.evidence.mean.size))
        sweeps = smoother.sweeps(distinct)
        if not smoother.unknowns:
            distinct = 1
        elif np.all(future >= 0) and not sweeps:
            # Without sweeps the pasts come in antithetic pairs, so a few leave the mean steady.
            distinct = min(distinct, 64)
        past = smoother.draws(rng, distinct, sweeps)
        draws = np.empty((count, len(x), self.chain.n_modes))
        inside = past[record.rows_of(x[future < 0])].transpose(2, 0, 1)
        for first in range(0, count, distinct) if inside.size else ():
            draws[first : first + distinct, future < 0] = inside[: count - first]
        if len(ahead):
            if covariates is None:
                covariates = np.zeros((count, len(ahead), self.chain.n_covariates))
            centre = smoother.mean if withheld is None else smoother.mean - withheld[: len(past)]
            later = _draw_ahead(smoother, past, centre, ahead, covariates, rng)
            draws[:, future >= 0] = later[:, future[future >= 0]]
        return draws

    def moments(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The mean, (n, m), and covariance, (n, m, m): exact where that is affordable."""
        rows = self.rows_of(x)
        if (
            self._independent
            and len(x) <= 2 * EXACT_STEPS
            and not (np.all(rows >= 0) and self.smoother.direct)
        ):
            return self._independent_moments(x, rows)
        if self.chain.gaussian or np.all(rows >= 0):
            record = self.including(np.unique(x, axis=0))
            if record.smoother.direct or np.all(rows >= 0):
                mean, covariance = record.smoother.moments(rng, POSTERIOR_DRAWS)
                return mean[record.rows_of(x)], covariance[record.rows_of(x)]
        count = int(np.clip(5 * BAND_VALUES // (len(x) * self.chain.n_modes), 64, MOMENT_DRAWS))
        draws = self.draws(x, rng, count)
        return draws.mean(axis=0), draw_covariance(draws)

    def _independent_moments(self, x: Array, rows: Array) -> tuple[Array, Array]:
        boost, noise = self.evidence.as_noise()
        targets = self.evidence.mean * boost
        mean, variance = np.empty((2, len(x), self.chain.n_modes))
        for layer, theta in zip(self.chain.layers, self.thetas, strict=True):
            i = layer.mode
            own = layer.noise(theta, x[:, 0])
            total = noise[:, i] + layer.noise(theta, self.x[:, 0])
            process = DenseProcess(layer.kernel, theta[layer.time], self.x, total, i)
            smooth, covariance = process.conditional(x, targets[:, i])
            # At a step of the record, the mode's own noise is known as far as it was seen.
            seen = np.where(rows >= 0, own / (own + noise[rows, i]), 0.0)
            mean[:, i] = smooth + seen * (targets[rows, i] - smooth)
            variance[:, i] = (1 - seen) ** 2 * np.diag(covariance) + (1 - seen) * own
        return mean, variance[:, :, None] * np.eye(self.chain.n_modes)


def _draw_ahead(
    smoother: Smoother,
    past: Array,
    centre: Array,
    x: Array,
    covariates: Array,
    rng: np.random.Generator,
) -> Array:
    """Draws (draw, len(x), m) that continue `past`, draws (n, m, k) of the smoother's steps.

    Draw s continues past draw s modulo k. Each draw has a function of the parents and its own
    path in time. `covariates` is (draw, len(x), c). With lags, `x` is sorted and later.
    The past is first moved from the smoother's mean to `centre`.
    """
    chain = smoother.chain
    steps = smoother.steps
    count = len(covariates)
    horizon = len(x)
    m = chain.n_modes
    # One set for the noise and the parts in time, so that the first steps' are uncorrelated.
    normals = balanced_normals(rng, count, horizon + 1, m, 1 + smoother.functions[0].state_size)
    drawn = _DrawnLayers(smoother, past, centre, x, normals[..., 1:], rng)

    # The steps that later ones look back on, and then those later ones.
    reach = max((window.stop for window in chain.windows), default=0) * chain.extent.spacing
    n = int(np.sum(steps.x[:, 0] > steps.x[-1, 0] - reach)) if reach else 0
    both = Steps(np.vstack([steps.x[len(past) - n :], x]), chain, np.empty((n + horizon, 0)))
    history = np.zeros((n + horizon, count, m))
    history[:n] = past[len(past) - n :, :, np.arange(count) % past.shape[-1]].mT
    history[:n] += (centre - smoother.mean)[len(past) - n :, None]
    noise = np.column_stack([f.layer.noise(f.theta, x[:, 0]) for f in smoother.functions])
    noise += both.no_predecessor[n:, None]
    for step, (t, draws) in enumerate(zip(x[:, :1], history[n:], strict=True)):
        row = np.hstack([draws, *both.earlier(history, n + step), covariates[:, step]])
        drawn.relax(step)
        expected = drawn.from_earlier_steps(t, row) + drawn.paths[step]
        for mode in range(m):
            value, residual = drawn.from_own_step(mode, t, row)
            shock = np.sqrt(noise[step, mode] + residual) * normals[:, step + 1, mode, 0]
            row[:, mode] = expected[:, mode] + value + shock
        draws[:] = row[:, :m]
    return history[n:].swapaxes(0, 1)


class _DrawnLayers:
    """Each draw's functions of the parents, and its `paths` in time, (step, draw, mode).

    Draw s has the functions s modulo their number. `slopes` are their linear weights, by mode,
    harmonic and column of the table. `other_weights` are those of the remaining features.
    """

    def __init__(
        self,
        smoother: Smoother,
        past: Array,
        centre: Array,
        x: Array,
        normals: Array,
        rng: np.random.Generator,
    ) -> None:
        chain = smoother.chain
        steps = smoother.steps
        count = len(normals)
        table = steps.table(centre)
        shifts = past - smoother.mean[:, :, None]
        if smoother.unknowns:
            shifts = smoother.error_shifts(shifts)
        shared = count >= 512 and not count % DRAWS_PER_FUNCTION
        distinct = count // DRAWS_PER_FUNCTION if shared else count
        shape = (chain.n_modes, 3 if chain.period else 1, table.shape[1])
        self.slopes = np.zeros((distinct, *shape), np.float32)
        self.mean_slopes = np.zeros(shape)
        self.functions = smoother.functions
        self.paths = np.empty((len(x), count, chain.n_modes))
        self.other_weights: list[Array] = []
        # By step, the share of its slopes' departure from their mean that a draw still has.
        self.kept = 0.8 ** ((np.arange(len(x)) - OWN_WEIGHT_STEPS) // 4 + 1).clip(0)
        self.given_mean_slopes: list[Array] = []
        for mode, function in enumerate(smoother.functions):
            design, residual = function.features(steps.x[:, 0], table)
            process = function.process(steps, residual + steps.no_predecessor)
            width = design.shape[1]
            errors = (table[:, mode] - design @ function.weights)[:, None] + shifts[:, mode]
            means, path = process.extend(x, np.hstack([design, errors]), normals[:, :, mode])
            deviations = balanced_normals(rng, distinct, width, exact=0) @ function.root.T
            # The other weights make up for the slopes. What they owe to those fades with them.
            linear = function.root[: len(function.layer.linear_columns)]
            regression = np.linalg.solve(linear @ linear.T, linear @ function.root.T)
            fading = deviations[:, : len(linear)] @ regression
            # Where a draw's function explains more of the past, its part in time explains less.
            explained = means[:, :width] @ deviations.T
            explained -= (1 - self.kept[:, None]) * (means[:, :width] @ fading.T)
            path -= np.tile(explained, count // distinct)
            self.paths[..., mode] = path + means[:, width + np.arange(count) % errors.shape[-1]]

            layer = function.layer
            weights = function.weights + deviations
            amplitudes = layer.linear_amplitudes(function.theta)
            at = (mode, layer.linear_harmonics, layer.linear_columns)
            self.slopes[:, *at] = weights[:, : len(amplitudes)] * amplitudes
            self.mean_slopes[at] = function.weights[: len(amplitudes)] * amplitudes
            self.other_weights.append(weights[:, len(linear) :])
            self.given_mean_slopes.append((weights - fading)[:, len(linear) :])

    def relax(self, step: int) -> None:
        """Take the weights from those of the step before to this one's."""
        if not step or self.kept[step] == self.kept[step - 1]:
            return
        share = 1 - self.kept[step] / self.kept[step - 1]
        self.slopes += share * (self.mean_slopes - self.slopes)
        for weights, target in zip(self.other_weights, self.given_mean_slopes, strict=True):
            weights += share * (target - weights)

    def from_earlier_steps(self, t: Array, row: Array) -> Array:
        """(draw, mode): the linear part, while the step's own modes in `row` are still zero."""
        distinct, m, n_harmonics, _ = self.slopes.shape
        harmonics = self.functions[0].layer.harmonics(t)[0, :n_harmonics, None].astype(np.float32)
        seen = (harmonics * row[:, None].astype(np.float32)).reshape(
            -1, distinct, n_harmonics * row.shape[1]
        )
        values = seen.swapaxes(0, 1) @ self.slopes.reshape(distinct, m, -1).mT
        return values.swapaxes(0, 1).reshape(-1, m)

    def from_own_step(self, mode: int, t: Array, row: Array) -> tuple[Array, Array | float]:
        """By draw: the rest of a mode's function, and its features' residual variance."""
        weights = self.other_weights[mode]
        shared = row.reshape(-1, len(self.slopes), row.shape[1])
        value = np.einsum("sdk,dk->sd", shared[..., :mode], self.slopes[:, mode, 0, :mode])
        if not weights.size:
            return value.ravel(), 0.0
        (nonlinear, *in_time), residual, _ = self.functions[mode].features.without_linear(t, row)
        features = np.hstack([nonlinear, *(block.repeat(len(row), axis=0) for block in in_time)])
        return (value + np.vecdot(features.reshape(-1, *weights.shape), weights)).ravel(), residual
