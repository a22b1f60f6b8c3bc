"""A fill in which the values seen are noisy readings of a few cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.information import Information, information_sums
from climate_oilmm.model.prediction.posterior import Posterior
from climate_oilmm.model.prediction.sources import Block
from climate_oilmm.model.readings import Readings
from climate_oilmm.model.state import State


class Assimilated(Posterior):
    """The factors heed all readings. A cell's remainder heeds only its own, at the same step."""

    def __init__(
        self, state: State, process: Process, readings: Readings, rng: np.random.Generator
    ) -> None:
        # No pattern was fitted to these values, so each step's remainder is that of a new one.
        noise = np.maximum(state.remainder.noise, state.remainder.variance)
        state = replace(state, remainder=replace(state.remainder, noise=noise))
        super().__init__(state, process, readings.time, rng, readings)
        if not state.remainder.white:
            self._add_unseen_climatology_errors(rng)
        del self._unseen

    def observe(self, readings: Readings, process: Process) -> tuple[Process, Information]:
        state = self.state
        cells = readings.cells
        factors = self.state.factors
        self.readings = readings
        anomalies = readings.values - state.expected(self.design, cells)
        # Cells that share their remainders count as fewer.
        alike = np.zeros((len(cells),) * 2)
        points = state.places.positions[cells]
        for at, local in state.remainder.local.by_field(cells):
            alike[at, at] = local.share * np.exp(-cdist(points[at], points[at]) / local.reach)
        np.fill_diagonal(alike, 1.0)
        remainder = state.noise_spread(self.seasons, cells) ** 2 + state.remainder.estimation[cells]
        weights = np.nan_to_num(1 / (readings.noise + remainder * (~np.isnan(anomalies) @ alike)))
        sums, columns = information_sums(anomalies, factors.patterns[:, cells], weights)
        information = Information.from_sums(sums | columns)

        self.gappy = weights.any(axis=1)
        self.empty = ~self.gappy
        self.means[:], covariance = information.posterior(factors.prior)
        self.variance[self.gappy] = diagonals(covariance)[self.gappy]
        self._unseen = (covariance @ np.linalg.inv(factors.prior)).astype(np.float32)
        evidence = information.solved(
            factors.prior, factors.n_modes, orthogonal_noise=False
        ).evidence
        at_gaps = information.discounted(self.gappy, self.discount)
        return process.including(self.time.steps[:, None], evidence), at_gaps

    def _add_unseen_climatology_errors(self, rng: np.random.Generator) -> None:
        """Outside the record the cycles and trend err, in the directions that no station sees."""
        state = self.state
        unseen = self._unseen
        errors = state.climatology.shared_errors(state.factor_persistence, rng, len(self.draws))
        errors *= state.factors.spread
        new = self.gappy & ~np.isin(self.time.steps, state.climatology.seen.steps)
        for row in np.flatnonzero(new):
            self.draws[:, row] += self.design[row] @ errors @ unseen[row].T

    def block(self, columns: Array, values: Array | None) -> Block:
        block = super().block(columns, None)
        readings = self.readings
        _, own, read = np.intersect1d(columns, readings.cells, return_indices=True)
        at = np.s_[:, own]
        mean = block.mean.copy()
        left = np.ones(block.mean.shape)
        noise = readings.noise[:, read]
        left[at] = np.nan_to_num(
            noise / (noise + (block.slow.sum(axis=0) + block.white)[at]), nan=1.0
        )
        mean[at] += (1 - left[at]) * np.nan_to_num(readings.values[:, read] - mean[at])
        return replace(
            block,
            mean=mean,
            gain=block.gain * left,
            slow=block.slow * left,
            white=block.white * left,
        )
