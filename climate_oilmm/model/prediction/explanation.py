"""What the mean anomaly of a forecast is owed to.

The forecast is built up in stages, from the normal, by one cause at a time. Each stage is a source
that goes through the prediction's own maps, and a part is the step from one to the next. So the
parts add up whatever the maps, and for transformed variables too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.model.conditioning.causes import Forecast
from climate_oilmm.model.conditioning.paths import Paths
from climate_oilmm.model.conditioning.sources import Components, Source
from climate_oilmm.model.prediction.predictive import Predictive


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
    causes = forecast.causes(field)
    paths = [forecast.mean_without(causes[count:]) for count in range(len(causes))]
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
