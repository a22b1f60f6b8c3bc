"""A forecast made again with some of its outside causes at their normal.

All that was learned stays as it is, and so do the random numbers, so two such forecasts differ
only by what the causes do.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.process import Drivers
from climate_oilmm.model.conditioning.posterior import Posterior
from climate_oilmm.model.state import State


class Cause(NamedTuple):
    kind: Literal["field", "predictor", "guidance"]
    name: str


@dataclass(frozen=True)
class Forecast:
    """A posterior with no observed values, and the generator that its draws start from."""

    posterior: Posterior
    rng: np.random.Generator

    def causes(self, field: str) -> list[Cause]:
        """All that bears on this field from outside it."""
        layout = self.posterior.state.layout
        fields = [name for name in layout.variables if layout.as_tree and name != field]
        guides = [name for path in self.posterior.paths for name in path.names]
        return [
            *(Cause("field", name) for name in fields),
            *(Cause("predictor", name) for name in dict.fromkeys(self._predictor_names())),
            *(Cause("guidance", name) for name in dict.fromkeys(guides)),
        ]

    def mean_without(self, causes: Sequence[Cause]) -> Array:
        """(step, factor): the factors' mean if these had no anomalies."""
        posterior = self.posterior
        state = posterior.state
        process = posterior.process
        fields = [name for kind, name in causes if kind == "field"]
        to_fields = _projector(state, fields)
        record = state.factors.record
        anomalies = record.factors - state.cycles.at(state.time)
        if fields:
            x = state.time.steps[:, None]
            m = state.factors.n_modes
            # In gaps, the latent model goes on from its own estimate of the modes.
            smoothed = anomalies.copy()
            smoothed[:, :m] += process.modes(x, record.evidence) - record.factors[:, :m]
            process = process.without(x, record.evidence, smoothed @ to_fields[:, :m])
        calm = [Cause("predictor", name) in causes for name in self._predictor_names()]
        if any(calm):
            process = process.driven_by(_Centred(process.drivers, np.array(calm)))
        guides = [name for kind, name in causes if kind == "guidance"]
        paths = tuple(path.without(guides, to_fields) for path in posterior.paths)
        posterior = replace(posterior, process=process, paths=paths, withheld=anomalies @ to_fields)
        return posterior.field(deepcopy(self.rng)).means

    def _predictor_names(self) -> list[str]:
        """By series. Those that are the modes of a field all have its name."""
        drivers = self.posterior.process.drivers
        if drivers is None:
            return []
        if drivers.state is None:
            return list(drivers.names)
        return [" and ".join(drivers.state.layout.variables)] * len(drivers.names)


@dataclass(frozen=True)
class _Centred:
    """The `calm` series keep their spread, about a mean of zero."""

    drivers: Drivers
    calm: Array

    def known_at(self, steps: Array) -> Array:
        return self.drivers.known_at(steps)

    def draws_at(self, steps: Array, rng: np.random.Generator, count: int) -> Array:
        draws = self.drivers.draws_at(steps, rng, count)
        return draws - self.calm * draws.mean(axis=0)


def _projector(state: State, fields: list[str]) -> Array:
    """Factors times this give the same values in these fields, and zero in the others."""
    patterns = state.factors.patterns
    gram = np.zeros((len(patterns), len(patterns)))
    for at in map(state.layout.columns, fields):
        gram += (patterns[:, at] * state.outputs.weights[at]) @ patterns[:, at].T
    return gram @ np.linalg.pinv(state.geometry[0], hermitian=True)
