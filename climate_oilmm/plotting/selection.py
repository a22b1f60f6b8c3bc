"""Pick the variable, the modes, the time and the place that a figure shows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places, TimeAxis
from climate_oilmm.field.space.places import unit_vectors
from climate_oilmm.plotting.geography import Cells, position
from climate_oilmm.plotting.maps import WETNESS, MapLayer
from climate_oilmm.plotting.panels import name_of

Modes = int | Iterable[int] | None


class ShownVariable:
    """One of a layout's variables or levels: the first, if none is named.

    It `is_amount` if the model's `state` gives it a gamma distribution, and is then drawn as rain.
    """

    def __init__(self, layout: Layout, name: str | None, state: Any) -> None:
        if name is not None and name not in layout.names:
            raise InputError(f"There is no variable {name!r}. Choose from {list(layout.names)}.")
        self.layout = layout
        self.state = state
        self.name = name or layout.names[0]
        self.block = layout.blocks[layout.names.index(self.name)]
        self.places = self.block.places
        self.alone = layout.only(self.name)
        self.columns = layout.columns(self.name)
        self.title = name_of(self.block) + (f" ({self.name})" if self.block.level else "")
        self.is_amount = self.block.name in state.amounts

    def of(self, result: Any) -> xr.DataArray:
        """Results of several variables hold them in the model's order, perhaps with a suffix."""
        name = self.block.name
        if isinstance(result, xr.DataTree):
            result = result[name].to_dataset()[name]
        if isinstance(result, xr.Dataset):
            result = list(result.data_vars.values())[self.layout.variables.index(name)]
        return self.block.at_level(result)

    def values(self, result: Any, step: int | slice = slice(None)) -> np.ndarray:
        """Its part of a result, as (*leading, [time], place). A spatial mean is one place."""
        single = {dim: 0 for dim in self.block.dims if dim not in self.places.dims}
        data = self.of(result).isel(single | {self.layout.time_dim: step}, missing_dims="ignore")
        space = [dim for dim in self.places.dims if dim in data.dims]
        values = data.transpose(..., *space).to_numpy()
        return values.reshape(*values.shape[: values.ndim - len(space)], -1)

    def layers(self, values: np.ndarray) -> list[MapLayer]:
        return [MapLayer(self.places, values)]

    def coloured(self, style: Mapping[str, Any]) -> dict[str, Any]:
        return {"cmap": WETNESS if self.is_amount else None, **style}


def pick_modes(available: xr.DataArray, modes: Modes) -> list[int]:
    known = available["mode"].values.tolist()
    chosen = known if modes is None else list(modes) if isinstance(modes, Iterable) else [modes]
    if not chosen or not set(chosen) <= set(known):
        raise InputError(f"modes={modes!r}, but the model has modes 1 to {len(known)}.")
    return [int(mode) for mode in chosen]


def pick_time(axis: TimeAxis, time: Any, *, default: int) -> int:
    """The position of one time on an axis."""
    if time is None:
        return default % len(axis)
    wanted = axis.at(time).steps
    if len(wanted) != 1:
        raise InputError(f"A map shows one time, but time= holds {len(wanted)}. Pass one.")
    matches = np.flatnonzero(np.isclose(axis.steps, wanted[0], rtol=0, atol=1e-6))
    if matches.size == 0:
        raise InputError(f"There is no step at time={time!r}. Choose one from {axis.extent}.")
    return int(matches[0])


def pick_place(places: Places, selectors: Mapping[str, Any]) -> tuple[int, str]:
    """The flat position and the name of the place that coordinates such as ``station=`` select."""
    roles = ("latitude", "longitude") if places.kind != "unlocated" else ()
    geographic = {name: role for role in roles for name in (role, places.roles.get(role))}
    degrees = {}
    matching = np.ones(places.size, dtype=bool)
    for name, wanted in selectors.items():
        if np.ndim(wanted) or isinstance(wanted, slice):
            raise InputError(
                f"{name}={wanted!r} is not one place. For a region, use "
                "prediction.spatial_mean(mask).plot.series()."
            )
        if name in geographic:
            degrees[geographic[name]] = _number(name, wanted)
        else:
            matching &= _matches(_coordinate(places, name), name, wanted)
    if len(degrees) == 1:
        raise InputError(f"Only a {next(iter(degrees))} was given. Give latitude and longitude.")
    if degrees:
        return _nearest(places, matching, **degrees)
    if matching.sum() != 1:
        raise InputError(
            f"{dict(selectors)} selects {matching.sum()} places, not one. Give a value for each "
            f"of {list(places.dims)}, or latitude= and longitude=."
        )
    words = (v if isinstance(v, str) and "name" in k else f"{k} {v}" for k, v in selectors.items())
    return int(matching.argmax()), ", ".join(words)


def place_names(places: Places, coordinate: str | None) -> np.ndarray:
    """Each station's label: its value of a coordinate, or its id."""
    if len(places.dims) != 1:
        raise InputError("Only stations can be labelled, and this is a grid. Leave names= out.")
    return _coordinate(places, coordinate or places.roles.get("id", places.dims[0])).astype(str)


def _coordinate(places: Places, name: str) -> np.ndarray:
    """A coordinate's value at each place. A dimension without one counts from 0."""
    sizes = places.sizes
    known: dict = {dim: xr.Variable(dim, np.arange(size)) for dim, size in sizes.items()}
    known |= {k: v for k, v in places.coords.variables.items() if set() < {*v.dims} <= {*sizes}}
    if name not in known:
        raise InputError(f"The places have no coordinate {name!r}. They have {list(known)}.")
    return known[name].set_dims(sizes).values.ravel()


def _number(name: str, wanted: Any) -> float:
    try:
        return float(wanted)
    except (TypeError, ValueError):
        raise InputError(f"{name}={wanted!r} is not a number. Give one, such as -12.5.") from None


def _matches(values: np.ndarray, name: str, wanted: Any) -> np.ndarray:
    if values.dtype.kind == "f" and np.nanmin(values) <= _number(name, wanted) <= np.nanmax(values):
        wanted = values[np.nanargmin(abs(values - float(wanted)))]
    matches = np.array([value == wanted for value in values.tolist()])
    if not matches.any():
        examples = list(dict.fromkeys(values.tolist()))[:5]
        raise InputError(f"No place has {name}={wanted!r}. Use a value such as {examples}.")
    return matches


def _nearest(places: Places, allowed: np.ndarray, latitude: Any, longitude: Any) -> tuple[int, str]:
    box = Cells.of(places).region
    if not (box.south <= latitude <= box.north and box.west <= box.unwrap(longitude) <= box.east):
        raise InputError(
            f"{position(latitude, longitude)} is outside the data. Choose a place from "
            f"{position(box.south, box.west)} to {position(box.north, box.east)}."
        )
    closeness = unit_vectors(*places.positions) @ unit_vectors(latitude, longitude)
    place = int(np.nanargmax(np.where(allowed, closeness, -1)))
    where = position(*(angles[place] for angles in places.positions))
    if places.kind == "points" and (name := places.roles.get("id")):
        where = f"{name} {_coordinate(places, name)[place]}, {where}"
    return place, where
