"""What an outlook rests on, for the note under its map: its start, base period and stations."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from climate_oilmm.field import TimeAxis


class Stations(NamedTuple):
    """The stations that a model uses, and which of them have a value at the `latest` step."""

    longitude: np.ndarray
    latitude: np.ndarray
    reporting: np.ndarray
    latest: str


def stations_of(state: Any, name: str) -> Stations | None:
    """None for a variable that was fitted on a grid."""
    places = state.layout.only(name).blocks[0].places
    if places.kind != "points" or places.longitude is None:
        return None
    columns = state.layout.columns(name)
    kept = state.outputs.kept[columns]
    seen = np.isfinite(state.recent[::-1, columns])[:, kept]
    # Among several fields, the stations may end before the record does.
    lag = int(seen.any(axis=1).argmax())
    latest = state.time.label(-1 - lag)
    return Stations(places.longitude[kept], places.latitude[kept], seen[lag], latest)


def provenance(state: Any, times: TimeAxis, stations: Stations | None) -> str:
    """A line for each fact about a prediction of these times."""
    record = state.time
    last = record.label(-1)
    lines = []
    if times.steps[-1] > record.steps[-1]:
        lines.append(f"Start: {record.following(1).label(0)}, from data to {last}")
    base = record.at_steps(np.minimum(state.climatology.base_steps, record.elapsed[-1]))
    lines.append(f"Base period: {base.label(0)} to {base.label(1)}")
    if stations is not None:
        count = stations.reporting.size
        active = stations.reporting.sum()
        lines.append(f"Stations: {count}, with {active} reporting in {stations.latest}")
    return "\n".join(lines)
