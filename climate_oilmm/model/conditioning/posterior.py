"""The model at some times, and the one way to condition it.

A forecast is the posterior given no observations. A fill, an update, a transform, assimilated
stations and guidance differ only in the observations that they build.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import outputs_at_once
from climate_oilmm.core.threads import in_stretches
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.conditioning.factors import Gaps, StepPosteriors, factor_paths
from climate_oilmm.model.conditioning.noise import NoiseModel
from climate_oilmm.model.conditioning.observations import Observations, PathObservations
from climate_oilmm.model.conditioning.paths import FEWEST_DRAWS, MOST_DRAWS, draw_count, given_path
from climate_oilmm.model.conditioning.projection import Projection, project
from climate_oilmm.model.conditioning.remainder import PosteriorSource
from climate_oilmm.model.state import Record, State

# Given observations the factors are a small part of the spread, so fewer draws do.
FILL_DRAWS = 256


@dataclass(frozen=True)
class Posterior:
    """At the sorted `time`, given the record and whatever `condition` has added.

    A forecast's further factors go on from the record less its `withheld` part, (step, factor).
    """

    state: State
    process: Process
    time: TimeAxis
    projection: Projection | None = None
    paths: tuple[PathObservations, ...] = ()
    withheld: Array | float = 0.0

    @property
    def empty(self) -> Array:
        """The steps at which no output is observed."""
        if self.projection is None:
            return np.ones(len(self.time), bool)
        if self.projection.information is None:
            return np.zeros(len(self.time), bool)
        return self.projection.information.count == 0

    @property
    def record(self) -> Record:
        """The factors at each step, from its own values."""
        assert self.projection is not None
        return self.projection.record

    def modes(self) -> Array:
        """(step, mode): the mean of what the complete steps' projections would be."""
        x = self.time.steps[:, None]
        evidence = self.record.evidence
        return self.process.including(x, evidence).modes(x, evidence)

    def field(self, rng: np.random.Generator) -> PosteriorSource:
        """The distribution of all outputs."""
        process = self.process
        steps, noise = self._by_step()
        self.state.climatology.warn_of_unknown(self.time[steps.empty | steps.gappy])
        most = MOST_DRAWS if self.projection is None else FILL_DRAWS
        count = draw_count(len(self.time), steps.mean.shape[1], most)
        mean, paths = factor_paths(noise, process, steps, count, rng)
        for observations in self.paths:
            mean, paths = given_path(mean, paths, observations, int(rng.integers(2**63)))
        unknown = steps.variance.sum(axis=1) / np.sum(self.state.factors.spread**2)
        return PosteriorSource(
            self.state,
            self.time,
            means=mean,
            joint=process.joint,
            paths=paths,
            noise=noise,
            unknown=unknown.clip(0, 1)[:, None],
            near=noise.candidates(np.sum(~steps.empty)) if steps.gaps else None,
            seasonal=process.seasonal,
        )

    def _by_step(self) -> tuple[StepPosteriors, NoiseModel]:
        """What each step's own values say of the factors, and of the noise."""
        factors = self.state.factors
        t = self.time.steps
        empty = self.empty
        mean = np.zeros((len(t), len(factors.prior)))
        variance = np.tile(factors.spread**2, (len(t), 1))
        if self.projection is None:
            remedy = "Ask for fewer at a time."
            check_memory(4 * mean.size * FEWEST_DRAWS, f"A prediction of {len(t):,} steps", remedy)
            steps = StepPosteriors(self.time, mean, variance, empty, ~empty, withheld=self.withheld)
            return steps, NoiseModel(self.state, Observations.none(self.time))

        noise, values, record, information, solved, _ = self.projection
        mean[~empty] = record.factors[~empty]
        variance[~empty] = record.variance[~empty]
        evidence = record.evidence
        gappy = ~empty
        if noise.observations.noise is None:
            gappy &= information is not None and information.unseen > 0
        gaps = None
        if information and solved and gappy.any():
            noise, discount, persistence = noise.calibrated(values, solved)
            information = information.discounted(gappy, discount)
            # A hidden value is the factors themselves plus its own noise.
            solved = information.solved(factors.prior, factors.n_modes, orthogonal_noise=False)
            mean[gappy] = solved.mean
            variance[gappy] = solved.variance
            evidence = solved.evidence.placed(gappy, len(t), evidence)
            gaps = Gaps(information, persistence[gappy])
        return StepPosteriors(self.time, mean, variance, empty, gappy, evidence, gaps), noise


class Forecast(NamedTuple):
    """A posterior with no observed values, and the generator that its draws start from."""

    posterior: Posterior
    rng: np.random.Generator


def condition(prior: Posterior, observations: Observations | PathObservations) -> Posterior:
    """The posterior given these too. Values of outputs replace what was known of their steps."""
    if isinstance(observations, PathObservations):
        return replace(prior, paths=(*prior.paths, observations))
    _check_memory(prior.state, observations)
    return replace(prior, projection=project(prior.state, observations))


def _check_memory(state: State, observations: Observations) -> None:
    """For matrices of the factors by step and by output, the draws, and a copy of the data."""
    n, p = observations.values.shape
    size = len(state.factors.prior)
    m = state.factors.n_modes
    per_step = 5 * min(p, size**2 // 2) + 20 * m**2
    per_step += size**2 // 2 + 8 * m * draw_count(n, size, FILL_DRAWS)
    held = n * per_step + outputs_at_once(n, p) * (size**2 + 10 * n) + in_stretches(n, 4 * size**2)
    if isinstance(observations.values, np.ndarray):
        held += observations.values.nbytes // 8
    check_memory(held, f"Filling {n:,} steps", "Ask for fewer at a time.")
