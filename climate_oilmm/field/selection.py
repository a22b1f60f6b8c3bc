"""Pick the variables to model from what a user passes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import axes, grib

Data: TypeAlias = xr.Dataset | xr.DataArray | xr.DataTree | Mapping[str, xr.Dataset | xr.DataArray]

UNNAMED = "field"
# Results have these dimensions.
_RESERVED = {"mode", "member", "quantile", "category", "init", "lead"}
_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}


def as_dataset(data: Any) -> xr.Dataset:
    """Give a Dataset in which every variable has a name that results can carry."""
    if isinstance(data, xr.DataArray):
        name = UNNAMED if data.name is None or data.name in data.coords else str(data.name)
        data = data.to_dataset(name=name)
    if not isinstance(data, xr.Dataset):
        raise InputError(
            f"Expected an xarray Dataset or DataArray, not {type(data).__name__}. "
            "Open a file with xr.open_dataset, or label an array with xr.DataArray."
        )
    # This is xarray's name in a file for a DataArray that had none.
    if "__xarray_dataarray_variable__" in data and UNNAMED not in data:
        return data.rename_vars(__xarray_dataarray_variable__=UNNAMED)
    return data


def is_several(data: Any) -> bool:
    """Tell named fields, in a dict or a DataTree, from one Dataset or DataArray."""
    return isinstance(data, Mapping) and not isinstance(data, xr.Dataset)


def named_fields(data: Any, chosen: str | Sequence[str] | None = None) -> dict[str, xr.Dataset]:
    """Give the fields of a dict or a DataTree, each as a Dataset with a variable of its name."""
    entries = list(data.items())
    if isinstance(data, xr.DataTree):
        entries = [(node.name or UNNAMED, node) for node in data.subtree if node.data_vars]
    if chosen is not None:
        wanted = [chosen] if isinstance(chosen, str) else list(chosen)
        refuse_unknown(wanted, [name for name, _ in entries])
        entries = [entry for name in wanted for entry in entries if entry[0] == name]
    if not entries:
        raise InputError("There are no fields. Name each, as in {'sst': sst, 't': stations}.")
    fields: dict[str, xr.Dataset] = {}
    for name, entry in entries:
        if not isinstance(name, str) or name in ("", ".", "..") or "/" in name:
            raise InputError(f"A field's name must be text without a '/', not {name!r}.")
        ds = as_dataset(entry.to_dataset() if isinstance(entry, xr.DataTree) else entry)
        choices = field_names(ds, None)
        own = name if name in choices else next(iter(choices), None)
        if own != name and len(choices) != 1:
            raise InputError(
                f"The field {name!r} must hold one variable, but has {choices}. Give the field "
                "the name of the variable to use, or drop the others with drop_vars."
            )
        if name in {*fields, *_RESERVED, *ds.dims, *ds.variables.keys() - {own}}:
            raise InputError(
                f"The name {name!r} clashes with another field, or with a coordinate or dimension "
                "of the data or of results. Give the field another name."
            )
        fields[name] = ds.rename_vars({own: name})
    return fields


def refuse_unknown(names: Any, known: Sequence[str]) -> None:
    """Raise for a name that is not that of a field."""
    for name in names:
        if name not in known:
            raise InputError(f"There is no field {name!r}. Choose from {axes.listing(known)}.")


def choose_variables(
    ds: xr.Dataset, variable: str | Sequence[str] | None, time_dim: str | None
) -> list[str]:
    """Check the names that were asked for, or find the only field."""
    if variable is None:
        choices = field_names(ds, time_dim)
        if not choices:
            raise InputError("The dataset has no data variables. Check what was selected.")
        if len(choices) > 1:
            raise InputError(
                f"The dataset has several fields: {axes.listing(choices)}. "
                f"Name the one to use, as in fit({choices[0]!r})."
            )
        names = choices
    else:
        names = list(variable) if isinstance(variable, list | tuple) else [str(variable)]
        names = [UNNAMED if name == "__xarray_dataarray_variable__" else name for name in names]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Name at least one variable, and each only once; got {names}.")
    for name in names:
        if name not in ds.data_vars:
            offered = axes.listing(field_names(ds, time_dim))
            raise InputError(f"There is no variable {name!r}. Choose from {offered}.")
        if ds.variables[name].dtype.kind not in "iufb":
            raise InputError(
                f"{name!r} holds {ds.variables[name].dtype} values, not real numbers. "
                "Choose another variable, or convert it with .astype(float)."
            )
        if set(ds.variables[name].dims) != set(ds.variables[names[0]].dims):
            raise InputError(
                f"{name!r} has the dimensions {axes.listing(ds[name].dims)}, but {names[0]!r} has "
                f"{axes.listing(ds[names[0]].dims)}. Variables of one model must share them."
            )
    return names


def with_levels(ds: xr.Dataset, name: str, dim: str, time_dim: str) -> xr.Dataset:
    """Check a dimension of levels, and number them if they have no labels."""
    choices = [each for each in ds.variables[name].dims if each != time_dim]
    if dim not in choices or not ds.sizes[dim]:
        raise InputError(
            f"level_dim={dim!r} is not a dimension of {name!r} with levels. "
            f"Choose from {axes.listing(choices)}."
        )
    if dim in _RESERVED or len(set(ds[dim].to_numpy().tolist())) < ds.sizes[dim]:
        raise InputError(
            f"The levels along {dim!r} must each have their own label, and a name that results do "
            f"not use ({axes.listing(sorted(_RESERVED))}). Relabel or rename them."
        )
    return ds.assign_coords({dim: ds[dim].variable})


def unpacked(variable: xr.Variable) -> xr.Variable:
    """Apply any packing and fill value that were left undecoded when the file was opened."""
    if not _UNDECODED & set(variable.attrs):
        return variable
    ds = xr.Dataset({"values": variable.copy(deep=False)})
    ds.variables["values"].encoding = {}
    return xr.decode_cf(ds, decode_times=False, decode_coords=False).variables["values"]


def refuse_extra_dims(ds: xr.Dataset, name: str, known: Sequence[str | None]) -> None:
    """Raise for a dimension longer than 1 that is neither time nor space."""
    for dim, size in ds.variables[name].sizes.items():
        if dim in known or size == 1:
            continue
        if dim == "expver" and size == 2 and dim in ds.coords:
            final, recent = ds[dim].to_numpy().tolist()
            remedy = (
                f"Merge it first: ds.sel(expver={final!r}).combine_first(ds.sel(expver={recent!r}))"
            )
        elif dim == "step" and grib.is_one_record(ds):
            remedy = (
                "Lay the starts and steps along one time: ds.stack(n=['time', 'step'])"
                ".reset_index('n').dropna('n', how='all').swap_dims(n='valid_time')"
            )
        else:
            key = f"{dim}=0" if str(dim).isidentifier() else f"{{{dim!r}: 0}}"
            remedy = f"Select one entry, ds.isel({key}), or average over it, ds.mean({dim!r})."
            if axes.is_named(dim, "levels"):
                remedy += f" Only the data to fit may keep all levels, with level_dim={dim!r}."
            elif axes.is_named(dim, "members"):
                remedy += f" Only fit takes all the members at once, with member_dim={dim!r}."
        raise InputError(
            f"{name!r} has a dimension {dim!r} (size {size}) that is neither time nor space.\n"
            + remedy
        )


def field_names(ds: xr.Dataset, time_dim: str | None) -> list[str]:
    """List the data variables that could be modelled, or failing that the nearest to it."""
    if len(ds.data_vars) == 1:
        return list(map(str, ds.data_vars))
    auxiliary = axes.bounds_names(ds)
    for variable in ds.variables.values():
        auxiliary.update(axes.reference(variable, "ancillary_variables").split())
    roles = axes.find_roles(ds, ds.dims)
    if "latitude" in roles and "longitude" in roles:
        auxiliary.update((roles["latitude"], roles["longitude"]))
    times = {time_dim} if time_dim else set(axes.time_dims(ds, ds.dims))
    ranks = {
        str(name): (
            name not in auxiliary and variable.ndim > 0 and not axes.is_grid_mapping(variable),
            not times.isdisjoint(variable.dims),
            variable.dtype.kind in "iufb",
            variable.ndim > 1,
        )
        for name, variable in ds.data_vars.variables.items()
    }
    return [name for name, rank in ranks.items() if rank == max(ranks.values())]
