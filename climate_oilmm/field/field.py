"""Labelled data as a (time, output) matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.metadata import portable_attrs
from climate_oilmm.field.cf.units import conversion
from climate_oilmm.field.cf.validity import mask_invalid
from climate_oilmm.field.chunking.bands import to_bands
from climate_oilmm.field.layout import Block, Layout, split_rows
from climate_oilmm.field.space.alignment import match_places, refuse_doubled_rows
from climate_oilmm.field.space.places import Places
from climate_oilmm.field.time.axis import TimeAxis
from climate_oilmm.field.time.notation import show

# The size of a chunk of a lazy field, and so of what one task reads.
BAND_VALUES = 4_000_000
# A file up to this size is loaded, which is faster than reading it again in each pass.
LARGEST_LOAD_BYTES = 200_000_000
# More stamps than this in a month are weekly or finer data, not merged monthly variables.
_MAX_STAMPS_A_MONTH = 4


@dataclass(frozen=True, eq=False)
class Field:
    """Values as a matrix, with the labels that lead back to the input.

    Attributes
    ----------
    time
        The times, sorted.
    values
        (n, p) floats. A read-only numpy array, or for dask-backed or large file-backed input a dask
        array with time in one chunk and the columns in the layout's bands.
    order
        ``values[order]`` is in the input's order of time.
    parts
        For several fields, each of them alone, at its own times.
    """

    layout: Layout
    time: TimeAxis
    values: Any
    order: np.ndarray
    parts: tuple["Field", ...] = ()

    @property
    def lazy(self) -> bool:
        return isinstance(self.values, da.Array)

    @property
    def fields(self) -> tuple["Field", ...]:
        """Each field alone, at its own times. There is always at least one."""
        return self.parts or (self,)

    def at_rows(self, kept: np.ndarray) -> "Field":
        """Give the steps that a mask marks."""
        rows = np.flatnonzero(kept)
        time = self.time[rows]
        parts = tuple(part.at_rows(np.isin(part.time.steps, time.steps)) for part in self.parts)
        return Field(self.layout, time, self.values[rows], np.arange(len(rows)), parts)

    def with_parts(self, parts: Sequence["Field"]) -> "Field":
        """Give the same `fields` with other values."""
        if not self.parts:
            return parts[0]
        if tuple(parts) == self.parts:
            return self
        layout = replace(self.layout, blocks=tuple(b for p in parts for b in p.layout.blocks))
        return self._joined(layout, self.time, {p.layout.variables[0]: p for p in parts})

    @classmethod
    def from_xarray(
        cls,
        data: selection.Data,
        variable: str | Sequence[str] | None = None,
        *,
        time_dim: str | None = None,
        level_dim: str | None = None,
    ) -> "Field":
        """Read one variable, a list of them, the only field that the data hold, or named fields."""
        if selection.is_several(data):
            return cls._of_several(selection.named_fields(data, variable), time_dim, level_dim)
        ds = selection.as_dataset(data)
        names = selection.choose_variables(ds, variable, time_dim)
        time_dim = axes.find_time_dim(ds, names[0], time_dim)
        levels: list[tuple[str, int] | None] = [None]
        if level_dim is not None:
            ds = selection.with_levels(ds, names[0], level_dim, time_dim)
            levels = [(level_dim, i) for i in range(ds.sizes[level_dim])]
        places = Places.of_variables(ds, names, time_dim, level_dim)
        dims = tuple(map(str, ds[names[0]].dims))
        blocks = [
            Block(name, portable_attrs(ds[name].attrs), places, dims, level)
            for name in names
            for level in levels
        ]
        layout = Layout(tuple(blocks), time_dim, as_dataset=isinstance(variable, list | tuple))
        time = TimeAxis.from_coordinate(*axes.time_coordinate(ds, time_dim))
        refuse_doubled_rows(ds, places.dims)
        _refuse_staggered_months(ds, names, time)
        lazy = _stays_lazy(ds, names)
        parts = [_matrix(b.at_level(ds), b.name, time_dim, places.dims, lazy) for b in blocks]
        return cls._sorted(layout, time, parts)

    @classmethod
    def of_members(cls, data: Any, variable: Any, member_dim: str, **dims: str | None) -> "Field":
        """Read an ensemble, whose members follow each other in time."""
        ds = selection.as_dataset(data)
        names = selection.choose_variables(ds, variable, dims.get("time_dim"))
        if not ds[names[0]].sizes.get(member_dim):
            raise InputError(
                f"member_dim={member_dim!r} is not a dimension of {names[0]!r} with members. "
                f"Choose from {axes.listing(ds[names[0]].dims)}."
            )
        placed = any(axes.is_named(member_dim, k) for k in ("latitude", "longitude", "stations"))
        if placed or member_dim in axes.time_dims(ds, ds.dims):
            raise InputError(f"member_dim={member_dim!r} is space or time. Name the ensemble's.")
        labels = ds[member_dim].to_numpy().tolist()
        members = (ds.isel({member_dim: i}, drop=True) for i in range(len(labels)))
        each = [cls.from_xarray(member, variable, **dims) for member in members]
        first = each[0]
        values = np.concatenate([member.values for member in each])
        field = cls._sorted(first.layout, first.time.repeated(member_dim, labels), [values])
        starts = len(first.time) * np.arange(len(labels))
        return replace(field, order=np.add.outer(starts, first.order).ravel())

    @classmethod
    def like(cls, data: selection.Data, layout: Layout, time: TimeAxis) -> "Field":
        """Read other data onto a model's places, time steps and units. Absent places are NaN."""
        if layout.as_tree:
            return cls._like_several(data, layout, time)
        ds = layout.blocks[0].places.narrowed(selection.as_dataset(data))
        lone = isinstance(data, xr.DataArray) and len(layout.variables) == 1
        names = selection.choose_variables(ds, None if lone else layout.variables, None)
        ds, time_dim = with_time_dim(ds, names, layout.time_dim)
        if (level := layout.blocks[0].level) and level[0] not in ds[names[0]].dims:
            raise InputError(f"{names[0]!r} lacks the dimension {level[0]!r}. Give every level.")
        whole = ds
        ds = layout.blocks[0].at_level(ds)
        match = match_places(layout.places, ds, names[0], skip=time_dim)
        if not match.complete:
            raise InputError(
                f"{names[0]!r} has the dimensions {axes.listing(ds[names[0]].dims)}, but the "
                f"model's places lie along {axes.listing(layout.places.dims)}. Keep these "
                "dimensions: select with a list, as in data.isel(station=[0])."
            )
        selection.refuse_extra_dims(ds, names[0], [time_dim, *match.dims])
        refuse_doubled_rows(ds, match.dims)
        placed = (layout.blocks[0].time or time).place(*axes.time_coordinate(ds, time_dim))

        lazy = _stays_lazy(whole, names)
        parts = []
        for block in layout.blocks:
            name = names[layout.variables.index(block.name)]
            scale, offset = conversion(name, ds.variables[name].attrs, block.attrs)
            part = _matrix(block.at_level(whole), name, time_dim, match.dims, lazy)
            n_offered = part.shape[1]
            part = _take_columns(part, match.columns)
            parts.append(part if (scale, offset) == (1, 0) else part * scale + offset)
        if unused := n_offered - np.count_nonzero(np.bincount(match.columns + 1)[1:]):
            warn(
                f"{unused} of the {n_offered} places in the data are not in the model, and are "
                "left out. Fit again to include them."
            )
        return cls._sorted(layout, placed, parts)

    @classmethod
    def _of_several(
        cls, fields: dict[str, xr.Dataset], time_dim: str | None, level_dim: str | None
    ) -> "Field":
        """The first field's time dimension and time step serve them all."""
        parts: list[Field] = []
        every_dim = {dim for name, ds in fields.items() for dim in ds[name].dims}
        for name, ds in fields.items():
            # A dimension that is named applies to the fields that have it, if any has.
            foreign = every_dim - set(ds[name].dims)
            own = [None if dim in foreign else dim for dim in (time_dim, level_dim)]
            part = cls.from_xarray(ds, name, time_dim=own[0], level_dim=own[1])
            first = parts[0] if parts else part
            dim = part.time.dim
            if part.time.frequency != first.time.frequency:
                raise InputError(
                    f"{name!r} is {part.time.frequency}, but {first.layout.variables[0]!r} is "
                    f"{first.time.frequency}. Average the finer one first, with data.resample."
                )
            if first.time.dim in {*fields, *part.layout.places.coords, *part.layout.places.dims}:
                raise InputError(
                    f"The name {first.time.dim!r} is that of time, and clashes with a field or "
                    f"with a coordinate of {name!r}. Rename one of them."
                )
            time = first.time.place(*axes.time_coordinate(ds, dim)) if parts else part.time
            time = time[np.argsort(time.steps)]
            dims = tuple(time.dim if each == dim else each for each in part.layout.blocks[0].dims)
            stamps = part.time.counted_as(time) if parts else None
            blocks = tuple(replace(block, dims=dims, time=stamps) for block in part.layout.blocks)
            layout = replace(part.layout, blocks=blocks, time_dim=time.dim)
            parts.append(replace(part, layout=layout, time=time))
        blocks = tuple(block for part in parts for block in part.layout.blocks)
        layout = replace(parts[0].layout, blocks=blocks, as_dataset=True, as_tree=True)
        return cls._joined(layout, parts[0].time, dict(zip(fields, parts, strict=True)))

    @classmethod
    def _like_several(cls, data: Any, layout: Layout, time: TimeAxis) -> "Field":
        if not selection.is_several(data):
            raise InputError(
                f"The model has the fields {axes.listing(layout.variables)}. Say which these data "
                f"are, as in {{{layout.variables[0]!r}: data}}."
            )
        fields = selection.named_fields(data)
        selection.refuse_unknown(fields, layout.variables)
        # A field with no new steps is absent, unless all are, which is then the error.
        fields = {name: ds for name, ds in fields.items() if ds[name].size} or fields
        parts = {name: cls.like(ds, layout.only(name), time) for name, ds in fields.items()}
        return cls._joined(layout, time, parts)

    @classmethod
    def _joined(cls, layout: Layout, time: TimeAxis, parts: dict[str, "Field"]) -> "Field":
        """Fields side by side at all of their times. What is absent is NaN."""
        time = time.at_steps(reduce(np.union1d, (part.time.steps for part in parts.values())))
        full = da.full if any(part.lazy for part in parts.values()) else np.full
        columns = []
        for name in layout.variables:
            if name in parts:
                rows = np.full(len(time), -1)
                steps = parts[name].time.steps
                rows[np.searchsorted(time.steps, steps)] = np.arange(len(steps))
                columns.append(_take_columns(parts[name].values.T, rows).T)
            else:
                columns.append(full((len(time), layout.only(name).n_outputs), np.nan, dtype="f4"))
        return replace(cls._sorted(layout, time, columns), parts=tuple(parts.values()))

    @classmethod
    def _sorted(cls, layout: Layout, time: TimeAxis, parts: list[Any]) -> "Field":
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        by_time = np.argsort(time.steps)
        if (np.diff(by_time) < 0).any():
            time = time[by_time]
            values = values[by_time]
        if isinstance(values, da.Array):
            values = values.rechunk((-1, layout.bands(BAND_VALUES // len(time))))
        else:
            # This may be a view of the user's array.
            values = values.view()
            values.flags.writeable = False
        return cls(layout, time, values, np.argsort(by_time))


def _refuse_staggered_months(ds: xr.Dataset, names: Sequence[str], time: TimeAxis) -> None:
    """Catch monthly variables that were merged though each is stamped at its own day or hour."""
    if (calendar := time.notation.calendar) is None:
        return
    months = calendar.month_of(time.notation.read(time.stamps))
    distinct, counts = np.unique(months, return_counts=True)
    if counts.max() > _MAX_STAMPS_A_MONTH or len(shared := distinct[counts > 1]) < 3:
        return
    rows = np.flatnonzero(np.isin(months, shared[:: 1 + len(shared) // 12]))
    for name in names:
        sample = selection.unpacked(ds.variables[name].isel({time.dim: rows}))
        held = sample.notnull().any([dim for dim in sample.dims if dim != time.dim]).to_numpy()
        if len(set(months[rows][held])) == held.sum() >= 3:
            first, second = np.sort(time.stamps[months == shared[0]])[:2]
            raise InputError(
                f"{name!r} has one value a month, but {time.dim!r} has several stamps a month, "
                f"such as {show(first)} and {show(second)}, as when variables that are stamped "
                f"differently are merged. Join them: data.resample({time.dim}='MS').mean()"
            )


def _stays_lazy(ds: xr.Dataset, names: Sequence[str]) -> bool:
    variables = [ds.variables[name] for name in names]
    # xarray has no public way to ask whether values are still on disk.
    on_disk = sum(variable.nbytes for variable in variables if not variable._in_memory)
    return on_disk > LARGEST_LOAD_BYTES or any(v.chunks is not None for v in variables)


def _matrix(ds: xr.Dataset, name: str, time_dim: str, dims: Sequence[str], lazy: bool) -> Any:
    """Give one variable as (time, place) floats."""
    variable = selection.unpacked(ds.variables[name])
    variable = variable.isel({dim: 0 for dim in variable.dims if dim not in (time_dim, *dims)})
    n = variable.sizes[time_dim]
    values: Any
    if lazy:
        shape = tuple(variable.sizes[dim] for dim in dims)
        rows = split_rows(shape, BAND_VALUES // n)
        # Unlike the DataArray constructor, a Dataset neither loads values nor drops encoding.
        values = to_bands(xr.Dataset({name: variable})[name], time_dim, dims, rows)
    else:
        order = variable.get_axis_num((time_dim, *dims))
        values = variable.to_numpy().transpose(order).reshape(n, -1)
    # Big-endian and half-precision floats are beyond LAPACK.
    is_single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    dtype = np.dtype(np.float32 if is_single else np.float64)
    return mask_invalid(name, variable, values if values.dtype == dtype else values.astype(dtype))


def _take_columns(values: Any, columns: np.ndarray) -> Any:
    if np.array_equal(columns, np.arange(values.shape[1])):
        return values
    absent = columns < 0
    # An absent place takes a neighbour's column, so that each band reads few other bands.
    last_present = np.maximum.accumulate(np.where(absent, absent.argmin(), np.arange(len(absent))))
    taken = values[:, columns[last_present]]
    return np.where(absent, values.dtype.type(np.nan), taken) if absent.any() else taken


def with_time_dim(ds: xr.Dataset, names: list[str], expected: str) -> tuple[xr.Dataset, str]:
    """Find the time dimension, and restore it where one step was selected."""
    dims = ds.variables[names[0]].dims
    if expected in dims:
        return ds, expected
    if not axes.time_dims(ds, dims):
        for name in (expected, *(name for name in ds.coords if axes.is_named(name, "T"))):
            if name in ds.coords and not ds.variables[name].ndim:
                bounds = axes.reference(ds.variables[name], "bounds")
                along = [*names, bounds] if bounds in ds.data_vars else names
                step = ds[along].expand_dims(name)
                return ds.drop_vars([*along, name]).merge(step, compat="override"), str(name)
    return ds, axes.find_time_dim(ds, names[0], None)
