"""A GPAR with fixed parameters, conditioned on a record: its density, moments and forecasts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from climate_oilmm.core.arrays import LOG_2PI, Array, rows_at
from climate_oilmm.core.checks import input_order
from climate_oilmm.core.gpar.chain import Chain, Steps
from climate_oilmm.core.gpar.dense import DenseProcess
from climate_oilmm.core.gpar.forecast import Simulation
from climate_oilmm.core.gpar.layer import LayerFunction
from climate_oilmm.core.gpar.smoothing import Smoother
from climate_oilmm.core.gpar.training import Objective
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import ModePaths
from climate_oilmm.core.memory import BAND_VALUES
from climate_oilmm.core.threads import stretches
from climate_oilmm.errors import InputError

# Up to this many steps the dense solver is cheap enough for one evaluation.
EXACT_STEPS = 1500
# A model with lags is simulated step by step, which takes too long past this many.
MAX_HORIZON = 20_000
# Draws for moments that have no formula: ahead, and in the record, where each needs a solve.
MOMENT_DRAWS = 2000
POSTERIOR_DRAWS = 512
# The draws of an uncertain record that a forecast goes on from.
PAST_DRAWS = 64
# Of a long record they cover only so many steps beyond the longest lag, as older gaps add next to
# nothing to a forecast's spread.
DRAWN_STEPS = 400
# The absent steps that are simulated before a new input, for its lagged parents to spin up.
SPIN_UP_STEPS = 12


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
        return objective.functions(self.thetas, self.evidence.mean)

    @cached_property
    def smoother(self) -> Smoother:
        return Smoother(self.functions, self.steps, self.evidence)

    @cached_property
    def peak(self) -> tuple[Array, float]:
        """The posterior's mode and `log_volume`, from a copy, so that no large array is kept."""
        if self.evidence.covariance is None:
            return self.evidence.mean, 0.0
        smoother = replace(self).smoother
        return smoother.mean, smoother.log_volume()

    @property
    def distinct_draws(self) -> int:
        """How many draws of the whole record are affordable."""
        return 2 * max(16, 2 * self.chain.n_modes, BAND_VALUES // (2 * self.evidence.mean.size))

    @property
    def to_last_evidence(self) -> Conditioned:
        """Without any empty steps at the end, which are then reached as a forecast reaches them."""
        return self._shortened or self

    @cached_property
    def _shortened(self) -> Conditioned | None:
        end = len(self.x) - int(np.argmin(self.evidence.empty[::-1]))
        if end == len(self.x) or self.x.shape[1] > 1:
            return None
        return self._part(slice(end))

    def _recent(self) -> Conditioned:
        """The steps that a forecast draws, with the functions that the whole record gives."""
        length = DRAWN_STEPS + self.chain.window_weights.shape[1]
        if self.chain.dense or len(self.x) <= 2 * length or not self.smoother.unknowns:
            return self
        recent = self._part(slice(-length, None))
        vars(recent)["functions"] = self.functions
        return recent

    def _part(self, rows: slice) -> Conditioned:
        return replace(
            self, x=self.x[rows], evidence=self.evidence[rows], covariates=self.covariates[rows]
        )

    def exact_objective(self, z: Array) -> Objective:
        """For complete modes. It has the dense solver where that is affordable and differs."""
        chain = replace(self.chain, exact=len(z) <= EXACT_STEPS)
        return Objective.of(chain, self.steps, Evidence.exact(z))

    def log_ratio(self) -> float:
        """What the time model adds to the log likelihood under the evidence's reference prior."""
        evidence = self.evidence
        if self._independent and 0 < evidence.unexplained.max() < 0.99:
            objective = Objective.of(replace(self.chain, dense=True), self.steps, evidence)
            reference = _normal_log_density(evidence.mean * objective.boost, 1 + objective.noise)
            return objective.value(self.thetas, evidence.mean) - reference
        z, log_volume = self.peak
        density = self.exact_objective(z).value(self.thetas, z)
        return density - _normal_log_density(z, 1.0) + log_volume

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
        only_ahead = np.all(future >= 0)
        drawn = record._recent() if only_ahead else record
        distinct = min(count, drawn.distinct_draws) if drawn.smoother.unknowns else 1
        if only_ahead and not drawn.smoother.sweeps(distinct):
            # Without sweeps the pasts come in antithetic pairs, so a few leave the mean steady.
            distinct = min(distinct, PAST_DRAWS)
        past = drawn.smoother.deviations(rng, distinct)
        rows = record.rows_of(x)
        draws = np.empty((len(x), self.chain.n_modes, count))
        for part in stretches(len(x), draws[0].size):
            repeated = past[rows[part]].take(np.arange(count) % distinct, axis=2)
            draws[part] = smoother.mean[rows[part], :, None] + repeated
        if len(ahead):
            if covariates is None:
                covariates = np.zeros((count, len(ahead), self.chain.n_covariates))
            centre = smoother.mean
            if withheld is not None:
                centre = centre - withheld[: len(centre)]
            later = Simulation(smoother, centre, drawn.smoother, past, ahead).draws(rng, covariates)
            draws[future >= 0] = later[future[future >= 0]].mT
        return draws.transpose(2, 0, 1)

    def moments(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The mean, (n, m), and covariance, (n, m, m): exact where that is affordable."""
        rows = self.rows_of(x)
        inside = np.all(rows >= 0)
        short = len(x) <= 2 * EXACT_STEPS
        if self._independent and short and not (inside and self.smoother.direct):
            return self._independent_moments(x, rows)
        count = POSTERIOR_DRAWS if inside else MOMENT_DRAWS
        if self.chain.gaussian or inside:
            record = self.including(np.unique(x, axis=0))
            smoother = record.smoother
            if smoother.direct and not smoother.sweeps(count) and not len(smoother.nonlinear):
                rows = record.rows_of(x)
                return smoother.mean[rows], smoother.covariance()[rows]
        count = int(np.clip(5 * BAND_VALUES // (len(x) * self.chain.n_modes), 64, count))
        return ModePaths.of(self.draws(x, rng, count))[:2]

    def _independent_moments(self, x: Array, rows: Array) -> tuple[Array, Array]:
        boost, noise = self.evidence.as_noise()
        targets = self.evidence.mean * boost
        wanted = Steps(x, self.chain, x[:, :0])
        mean, variance = np.empty((2, len(x), self.chain.n_modes))
        for layer, theta in zip(self.chain.layers, self.thetas, strict=True):
            i = layer.mode
            own = layer.noise(theta, wanted)
            total = noise[:, i] + layer.noise(theta, self.steps)
            process = DenseProcess(layer.kernel, theta[layer.time], self.x, total, i)
            smooth = process.mean_at(x, process.filter(targets[:, i])[1][-1])
            # At a step of the record, the mode's own noise is known as far as it was seen.
            seen = np.where(rows >= 0, own / (own + noise[rows, i]), 0.0)
            mean[:, i] = smooth + seen * (targets[rows, i] - smooth)
            variance[:, i] = (1 - seen) ** 2 * np.diag(process.covariance_at(x)) + (1 - seen) * own
        return mean, variance[:, :, None] * np.eye(self.chain.n_modes)


def _normal_log_density(values: Array, variance: Array | float) -> float:
    return -float(np.sum(np.log(variance) + values**2 / variance + LOG_2PI)) / 2
