"""What the mean anomaly of a forecast is owed to.

The forecast is built up in stages, from the normal, by one cause at a time. Each stage is a source
that goes through the prediction's own maps, and a part is the step from one to the next. So the
parts add up whatever the maps, and for transformed variables too. All that was learned stays as it
is, and so do the random numbers, so two stages differ only by what a cause does.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.process import Drivers
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.conditioning.posterior import Forecast, Posterior
from climate_oilmm.model.conditioning.sources import Components, Source
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.state import State


class Cause(NamedTuple):
    kind: Literal["field", "predictor", "guidance"]
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class _Stage(Source):
    """The spread of the `whole` forecast, about the climatology and `means`, or else the normal."""

    whole: Source

    @property
    def paths(self) -> Paths:
        return self.whole.paths

    def block(self, columns: Array, values: Array | None) -> Components:
        mean = self.normal(columns) if self.means is None else self.mean(columns, values)
        return replace(self.whole.block(columns, values), mean=mean)


@one_blas_thread()
def explained(anomaly: Predictive) -> tuple[list[str], Any]:
    """The parts' names and their values, (part, time, output), for the anomaly of one field."""
    forecast = anomaly.forecast
    source = anomaly.source
    if forecast is None or source.time.steps[0] <= source.state.time.steps[-1]:
        raise InputError(
            "explain() is for forecasts, and the data themselves decide a fill, an assimilation "
            "or a time that is not after the record. Use model.forecast(steps).explain()."
        )
    names, stages = zip(*_stages(forecast, source, anomaly.layout.variables[0]), strict=True)
    means = [replace(anomaly, source=stage).mean() for stage in stages]
    parts = [after - before for before, after in pairwise(means)]
    # The mean of a skewed variable also moves as its spread narrows, which the modes bring about.
    parts[names.index("modes") - 1] += means[0]
    return list(names[1:]), np.stack(parts)


def _stages(forecast: Forecast, source: Source, field: str) -> Iterator[tuple[str, Source]]:
    """From the normal to the source itself, each with the name of what it adds."""
    state = source.state
    whole = replace(source, scenario=None)
    causes = _causes(forecast.posterior, field)
    paths = [_mean_without(forecast, causes[count:]) for count in range(len(causes))]
    assert whole.means is not None
    paths.append(whole.means)
    cycles = state.cycles.at(source.time)
    m = state.factors.n_modes

    def about(means: Array | None) -> Source:
        return _Stage(state, source.time, means=means, whole=whole)

    stages = {"normal": about(None), "trend": about(0 * cycles)}
    if state.cycles.terms.waves:
        stages["cycle"] = about(cycles)
    stages["modes"] = about(np.hstack([paths[0][:, :m], cycles[:, m:]]))
    stages["local persistence"] = replace(whole, means=paths[0])
    yield from stages.items()
    # A model's guidance is often named after the field that it forecasts.
    taken = [*stages, "scenario", *(cause.name for cause in causes)]
    for cause, path in zip(causes, paths[1:], strict=True):
        name = cause.name if taken.count(cause.name) == 1 else f"{cause.name} ({cause.kind})"
        yield name, replace(whole, means=path)
    if source.scenario:
        yield "scenario", source


def _causes(posterior: Posterior, field: str) -> list[Cause]:
    """All that bears on this field from outside it."""
    layout = posterior.state.layout
    fields = [Cause("field", name) for name in layout.variables if layout.as_tree and name != field]
    guides = [Cause("guidance", name) for path in posterior.paths for name in path.names]
    return list(dict.fromkeys([*fields, *_predictors(posterior.process.drivers), *guides]))


def _predictors(drivers: Any) -> list[Cause]:
    """By series. Those that are the modes of a field all have its name."""
    if drivers is None:
        return []
    shared = drivers.state and " and ".join(drivers.state.layout.variables)
    return [Cause("predictor", shared or name) for name in drivers.names]


def _mean_without(forecast: Forecast, causes: list[Cause]) -> Any:
    """(step, factor): the factors' mean if these had no anomalies."""
    posterior = forecast.posterior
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
    centred = [cause in causes for cause in _predictors(process.drivers)]
    if any(centred):
        process = process.driven_by(_Centred(process.drivers, np.array(centred)))
    guides = [name for kind, name in causes if kind == "guidance"]
    paths = tuple(path.without(guides, to_fields) for path in posterior.paths)
    posterior = replace(posterior, process=process, paths=paths, withheld=anomalies @ to_fields)
    return posterior.field(deepcopy(forecast.rng)).means


@dataclass(frozen=True)
class _Centred:
    """The `centred` series keep their spread, about a mean of zero."""

    drivers: Drivers
    centred: Array

    def known_at(self, steps: Array) -> Array:
        return self.drivers.known_at(steps)

    def draws_at(self, steps: Array, rng: np.random.Generator, count: int) -> Array:
        draws = self.drivers.draws_at(steps, rng, count)
        return draws - self.centred * draws.mean(axis=0)


def _projector(state: State, fields: list[str]) -> Array:
    """Factors times this give the same values in these fields, and zero in the others."""
    patterns = state.factors.patterns
    gram = np.zeros((len(patterns), len(patterns)))
    for at in map(state.layout.columns, fields):
        gram += (patterns[:, at] * state.outputs.weights[at]) @ patterns[:, at].T
    return gram @ np.linalg.pinv(state.geometry[0], hermitian=True)
