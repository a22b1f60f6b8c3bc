"""Each output's distribution, given the factors' and the values observed around it.

Its remainder is smoothed in time. What that leaves is kriged from the nearest values of the same
step, and last comes the output's own value, as far as that can be trusted.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.local import localise
from climate_oilmm.core.residual.persistence import Smoothed
from climate_oilmm.model.conditioning.noise import NoiseModel
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.conditioning.series import Series
from climate_oilmm.model.conditioning.sources import Components, Source


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorSource(Source):
    """`unknown` is the share of the factors' variance that each step's own values leave.

    `near` lists the outputs to krige each one from. `seasonal` says whether the factors' own
    variance follows the season.
    """

    means: Array = field()
    paths: Paths = field()
    noise: NoiseModel
    unknown: Array
    near: Array | None
    seasonal: bool

    @property
    def reach(self) -> int:
        return 1 if self.near is None else self.near.shape[1]

    def needs(self, columns: Array) -> Array:
        return columns if self.near is None else localise(self.near[columns], columns)[0]

    def block(self, columns: Array, values: Array | None) -> Components:
        state = self.state
        remainder = state.remainder
        needed = self.needs(columns)
        own = np.searchsorted(needed, columns)
        values, error = self._observed(needed, values)
        spread = state.noise_spread(self.seasons, needed)
        # The less of a step is observed, the more it is like a new one, with a shrunk climatology.
        mean = state.climatology.at((1 - self.unknown) * self.design, needed)
        mean += state.expected(self.unknown * self.design, needed)
        mean += self.means @ state.factors.patterns[:, needed] + self.offsets(needed)

        residual = (values - mean) / spread
        error = None if error is None else error / np.nan_to_num(spread, nan=1.0) ** 2
        # The neighbours' are done with, and the smoother is about to need the room.
        mean, spread, values = (part.take(own, axis=1) for part in (mean, spread, values))
        if len(neighbours := np.delete(np.arange(len(needed)), own)):
            residual[:, neighbours] -= self._red(needed, neighbours, residual, error).mean
        red = self._red(needed, own, residual, error)
        residual[:, own] -= red.mean
        observed = ~np.isnan(values)
        varying = ~np.isnan(spread)
        spread = np.nan_to_num(spread)
        wanted = varying & ~observed if error is None else varying
        white, unexplained = self._kriged(columns, needed, residual, error, wanted)
        white_share = (1 - remainder.persistence.share[columns]) * unexplained
        mean = state.settled(mean + spread * (red.mean + white), self.seasons, columns)

        # The output's own value leaves the share `kept` of its uncertainty.
        kept = 1.0 * wanted
        if error is None:
            mean = np.where(observed, values, mean)
        else:
            kept = np.where(observed, error[:, own] / (error[:, own] + white_share), 1.0) * varying
            mean += (1 - kept) * varying * np.nan_to_num(values - mean)

        variance = kept * spread**2 * self.noise.level_at(columns)
        if remainder.white:
            # Isotropic noise follows the weights, which say nothing of a new step's spread.
            variance *= 1 + self.unknown * (remainder.variance / remainder.noise - 1)[columns]
        loadings = unexplained * self.noise.loading_variance(columns, self.means, observed)
        gain = kept
        if not self.seasonal:
            gain = gain * remainder.season_scale[:, columns][self.seasons] ** self.unknown
        if self.near is not None:
            # What correlated noise adds to the factors' error is smooth, so kriging removes some.
            gain = gain * np.sqrt(unexplained + (1 - unexplained) / self.noise.inflation[columns])
        slow, link = kept * variance * red.chains, red.link
        if len(state.breaks):
            # The error of a level is one more chain, which holds from one break to the next.
            level, held = state.breaks.level_errors(self.time.steps, columns)
            slow = np.concatenate([slow, [kept**2 * level]])
            link = np.concatenate([link, [held]])
        white = variance * white_share + kept**2 * (remainder.estimation[columns] + loadings)
        series = Series(slow, link, white, self.noise.climatology_errors(columns, kept))
        patterns = state.factors.patterns[:, columns]
        return Components(mean, partial(self.normal, columns), gain, patterns, series)

    def _observed(self, needed: Array, values: Array | None) -> tuple[Array, Array | None]:
        """The values at these outputs, and the variance of their errors if they have any."""
        observations = self.noise.observations
        if observations.noise is not None:
            return observations.at(needed)
        if values is None:
            return np.full((len(self.time), len(needed)), np.nan), None
        return values, None

    def _red(self, needed: Array, at: Array, residual: Array, error: Array | None) -> Smoothed:
        """The persistent part of the `residual`, at some of the `needed` outputs."""
        outputs = needed[at]
        added = 0.0 if error is None else error[:, at]
        return self.state.remainder.persistence[outputs].smooth_after(
            *self.noise.recent(outputs), residual[:, at], self.noise.aligned_steps, noise=added
        )

    def _kriged(
        self, columns: Array, needed: Array, residual: Array, error: Array | None, wanted: Array
    ) -> tuple[Array, Array]:
        """The white part given the neighbours', and the share of its variance that is left."""
        mean = np.zeros(wanted.shape)
        unexplained = np.ones(wanted.shape)
        if self.near is None:
            return mean, unexplained
        remainder = self.state.remainder
        _, near, own = localise(self.near[columns], columns)
        positions = self.state.places.positions[needed]
        size = np.sqrt(1 - remainder.persistence.share[needed])
        residual = residual / size
        error = None if error is None else error / size**2
        for at, local in remainder.local.by_field(columns):
            mean[:, at], unexplained[:, at] = local.krige(
                residual, positions, own[at], near[at], wanted[:, at], error
            )
        return mean * size[own], unexplained
