"""Each value of a transformed variable on its own, in the data's units, before any map."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.conditioning.sources import ClimateNormals, Components, Source
from climate_oilmm.model.marginals.transforms import Marginal
from climate_oilmm.model.prediction.affine import Maps
from climate_oilmm.model.prediction.shocks import Member
from climate_oilmm.model.prediction.views import View, Wanted, view_of
from climate_oilmm.model.quality.baseline import anomaly_spread

# A smaller spread of a score is rounding.
LEAST_SPREAD = 1e-9


class Pointwise:
    """Some columns of a source, given any scenario. Arrays are (step, column).

    The values have a `mean` and a `std`. Those that are not `hidden` are data, or missing.
    """

    def __init__(
        self, kind: type[Marginal], source: Source, columns: Array, values: Array | None
    ) -> None:
        self.source = source
        self.columns = columns
        self.transform = kind(source.state.marginals.parameters(source.time, columns))
        self.mean = np.full((len(source.time), len(columns)), np.nan)
        if values is not None:
            needed = source.needs(columns)
            own = values[:, np.searchsorted(needed, columns)]
            self.mean[:] = np.maximum(own, self.transform.floor)
            values = source.scoring(values, needed) if source.scoring else values
        self.block = source.block(columns, values)
        if isinstance(source, ClimateNormals):
            self.mean = self.normal.copy()

        steps = sparse.eye_array(len(source.time), format="csr")
        self._no_maps = Maps(steps, source.state.outputs.kept)
        score = self._scores(Wanted(spread=True)).distribution(source, steps)
        self.hidden = hidden = np.isnan(self.mean) & ~np.isnan(score.mean)
        self.score_mean = score.mean
        self.score_std = score.std * hidden
        self._of_hidden = self.transform.at(hidden)
        self.std = np.zeros(hidden.shape)
        moments = self._of_hidden.moments(score.mean[hidden], self.score_std[hidden])
        self.mean[hidden], self.std[hidden], _ = moments

    @cached_property
    def normal(self) -> Array:
        """The mean value in the base period."""
        state = self.source.state
        seasons = self.source.seasons
        columns = self.columns
        spread = anomaly_spread(state, columns) * state.varying(seasons, columns)
        spread *= state.remainder.season_scale[:, columns][seasons]
        normal = self.transform.moments(self.block.normal(), spread)[0]
        return np.where(normal <= state.marginals.trace[columns], self.transform.floor, normal)

    def values(self, deviations: Array) -> Array:
        """(member, step, column), for these deviations of the scores from their mean."""
        hidden = self.hidden
        values = np.repeat(self.mean[None], len(deviations), axis=0)
        scores = self.score_mean[hidden] + deviations[:, hidden]
        values[:, hidden] = self._of_hidden.to_values(scores)
        return values

    def members(self, drawn: tuple[Member, ...], measured: tuple[Array, ...]) -> Array:
        return self.values(np.asarray(self._scores(Wanted(False, drawn, measured)).noise))

    def linearised(self) -> Components:
        """The Gaussian values that have the same means and spreads, and the scores' correlations.

        A scenario's shift is taken back out of the mean, since it is applied after the maps.
        """
        block = self.block
        slope = np.nan_to_num(self.std / np.maximum(self.score_std, LEAST_SPREAD))
        return replace(
            block,
            mean=self.mean - slope * np.nan_to_num(self.score_mean - block.mean),
            normal=lambda: self.normal,
            gain=slope * block.gain,
            remainder=block.remainder.scaled(slope),
        )

    def _scores(self, wanted: Wanted) -> View:
        source = self.source
        scenario = source.scenario
        if scenario:
            wanted = replace(wanted, members=(*scenario.conditions, *wanted.members))
        view = view_of(source, self._no_maps, slice(0), self.columns, self.block, wanted)
        return scenario.applied(view, wanted.measured) if scenario else view
