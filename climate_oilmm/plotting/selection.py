"""Pick the variable, the modes, the time and the place that a figure shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places, TimeAxis
from climate_oilmm.plotting.geography import Cells
from climate_oilmm.plotting.panels import name_of, position
from climate_oilmm.regridding.regions import region_weights


@dataclass(frozen=True)
class View:
    """What a map shows of one variable: the `places` that `crop` selects around those `inside`."""

    places: Places
    inside: xr.Variable
    crop: dict[Any, Any]

    @classmethod
    def within(cls, layout: Layout, mask: Any) -> View:
        places = layout.blocks[0].places
        weights = np.ones(places.size) if mask is None else region_weights(layout, mask)
        inside = xr.Variable(places.dims, weights.reshape(places.shape) > 0)
        if mask is None:
            return cls(places, inside, {})
        if not inside.any():
            raise InputError("mask selects no place. Check that it overlaps the data.")
        found = zip(places.dims, np.nonzero(inside.to_numpy()), strict=True)
        crop = {
            dim: at if inside.ndim == 1 else slice(max(at.min() - 1, 0), at.max() + 2)
            for dim, at in found
        }
        coords = places.coords.isel(crop, missing_dims="ignore")
        return cls(replace(places, shape=inside.isel(crop).shape, coords=coords), inside, crop)

    def positive(self, values: np.ndarray) -> xr.Variable:
        """Where values, in the flat order of all places, are above zero."""
        return self.inside.copy(data=values.reshape(self.inside.shape) > 0).isel(self.crop)

    def shown(self, values: xr.DataArray) -> xr.DataArray:
        return values.where(self.inside).isel(self.crop)


def is_amount(state: Any, layout: Layout, variable: str | None) -> bool:
    """Whether a model gives the variable a gamma distribution, so that it is drawn as rain is."""
    return layout.blocks[pick_variable(layout, variable)].name in state.amounts


def pick_variable(layout: Layout, variable: str | None) -> int:
    """The position of a variable among the model's: the first, if none is named."""
    if variable is None:
        return 0
    if variable not in layout.names:
        raise InputError(f"There is no variable {variable!r}. Choose from {list(layout.names)}.")
    return layout.names.index(variable)


def one_variable(
    result: xr.DataArray | xr.Dataset | xr.DataTree, layout: Layout, variable: str | None
) -> xr.DataArray:
    """Results of several variables hold them in the model's order, perhaps with a suffix."""
    block = layout.blocks[pick_variable(layout, variable)]
    if isinstance(result, xr.DataTree):
        result = result[block.name].to_dataset()[block.name]
    if isinstance(result, xr.Dataset):
        result = list(result.data_vars.values())[layout.variables.index(block.name)]
    return block.at_level(result)


def variable_name(layout: Layout, variable: str | None) -> str:
    block = layout.blocks[pick_variable(layout, variable)]
    name = name_of(xr.DataArray(name=block.name, attrs=block.attrs))
    return f"{name} ({block.label})" if block.level else name


def places_of(layout: Layout, variable: str | None) -> Places:
    return layout.blocks[pick_variable(layout, variable)].places


def pick_modes(available: xr.DataArray, modes: int | Iterable[int] | None) -> list[int]:
    known = available.values.tolist()
    chosen = known if modes is None else list(modes) if isinstance(modes, Iterable) else [modes]
    if not chosen or not set(chosen) <= set(known):
        raise InputError(f"modes={modes!r}, but the model has modes 1 to {len(known)}.")
    return chosen


def pick_time(axis: TimeAxis, time: Any, *, default: int) -> int:
    """The position of one time on an axis."""
    if time is None:
        return default % len(axis)
    wanted = axis.at(time).steps
    if len(wanted) != 1:
        raise InputError(f"A map shows one time, but time= holds {len(wanted)}. Pass one.")
    matches = np.flatnonzero(np.isclose(axis.steps, wanted[0], rtol=0, atol=1e-6))
    if matches.size == 0:
        first, last = (axis.label(int(i)) for i in (axis.steps.argmin(), axis.steps.argmax()))
        raise InputError(f"There is no step at time={time!r}. Choose one from {first} to {last}.")
    return int(matches[0])


def pick_place(places: Places, selectors: Mapping[str, Any]) -> tuple[int, str]:
    """The flat position and the name of the place that coordinates such as ``station=`` select."""
    degrees = {}
    matching = np.ones(places.size, dtype=bool)
    for name, wanted in selectors.items():
        if np.ndim(wanted) or isinstance(wanted, slice):
            raise InputError(
                f"{name}={wanted!r} is not one place. For a region, use "
                "prediction.spatial_mean(mask).plot.series()."
            )
        if axis := _geographic_axis(places, name):
            degrees[axis] = float(wanted)
        else:
            matching &= _matches(_coordinate(places, name), name, wanted)
    if degrees:
        return _nearest(places, degrees, matching)
    if matching.sum() != 1:
        raise InputError(
            f"{dict(selectors)} selects {matching.sum()} places, not one. Give a value for each "
            f"of {list(places.dims)}, or latitude= and longitude=."
        )
    words = (v if isinstance(v, str) and "name" in k else f"{k} {v}" for k, v in selectors.items())
    return int(matching.argmax()), ", ".join(words)


def _coordinate(places: Places, name: str) -> np.ndarray:
    """A coordinate's value at each place. A dimension without one counts from 0."""
    sizes = places.sizes
    on_places = {
        k: v for k, v in places.coords.variables.items() if v.dims and set(v.dims) <= set(sizes)
    }
    coordinates = {
        dim: xr.Variable(dim, np.arange(size)) for dim, size in sizes.items()
    } | on_places
    if name not in coordinates:
        raise InputError(f"The places have no coordinate {name!r}. They have {list(coordinates)}.")
    return coordinates[name].set_dims(sizes).values.ravel()


def _geographic_axis(places: Places, name: str) -> str | None:
    """Whether a selector is a latitude or a longitude, under that name or the data's own."""
    if places.latitude is None or places.longitude is None:
        return None
    axes = {"latitude": places.latitude, "longitude": places.longitude}
    if name in axes:
        return name
    values = _coordinate(places, name)
    if values.dtype.kind not in "fi":
        return None
    return next((axis for axis in axes if np.array_equal(values, axes[axis], equal_nan=True)), None)


def _matches(values: np.ndarray, name: str, wanted: Any) -> np.ndarray:
    if values.dtype.kind == "f" and np.nanmin(values) <= float(wanted) <= np.nanmax(values):
        wanted = values[np.nanargmin(abs(values - float(wanted)))]
    matches = np.array([value == wanted for value in values.tolist()])
    if not matches.any():
        examples = list(dict.fromkeys(values.tolist()))[:5]
        raise InputError(f"No place has {name}={wanted!r}. Use a value such as {examples}.")
    return matches


def _nearest(places: Places, degrees: dict[str, float], allowed: np.ndarray) -> tuple[int, str]:
    if len(degrees) != 2:
        raise InputError(f"Only a {next(iter(degrees))} was given. Give latitude and longitude.")
    latitude = degrees["latitude"]
    longitude = degrees["longitude"]
    box = Cells.of(places).region
    x = box.unwrap(np.array(longitude))
    if not (box.south <= latitude <= box.north and box.west <= x <= box.east):
        raise InputError(
            f"{position(latitude, longitude)} is outside the data. Choose a place from "
            f"{position(box.south, box.west)} to {position(box.north, box.east)}."
        )
    assert places.latitude is not None
    assert places.longitude is not None
    phi = np.radians(places.latitude)
    to_phi = np.radians(latitude)
    across = np.cos(np.radians(places.longitude - longitude))
    closeness = np.sin(phi) * np.sin(to_phi) + np.cos(phi) * np.cos(to_phi) * across
    place = int(np.nanargmax(np.where(allowed, closeness, -1)))
    where = position(places.latitude[place], places.longitude[place])
    if places.kind == "points" and (name := places.roles.get("id")):
        where = f"{name} {_coordinate(places, name)[place]}, {where}"
    return place, where


def place_names(places: Places, coordinate: str | None) -> np.ndarray:
    """Each station's label: its value of a coordinate, or its id."""
    if len(places.dims) != 1:
        raise InputError("Only stations can be labelled, and this is a grid. Leave names= out.")
    return _coordinate(places, coordinate or places.roles.get("id", places.dims[0])).astype(str)
