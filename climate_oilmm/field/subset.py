"""Choose times, places and levels by label, as xarray's `sel` does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf import axes
from climate_oilmm.field.layout import Block, Layout
from climate_oilmm.field.space.places import Places
from climate_oilmm.field.time.axis import TimeAxis

_POSITION = "_position"


def select_times(time: TimeAxis, labels: Any, **options: Any) -> np.ndarray:
    """Give the positions of the times with these labels."""
    table = xr.Dataset({_POSITION: (time.dim, np.arange(len(time)))}, {time.dim: time.stamps})
    return _select(table, {time.dim: labels}, options)[_POSITION].to_numpy().ravel()


def select_outputs(
    layout: Layout, indexers: Mapping[str, Any], **options: Any
) -> tuple[Layout, np.ndarray]:
    """Give the layout of the chosen outputs, and their columns. Each field takes its own labels."""
    known = dict.fromkeys(name for block in layout.blocks for name in _selectable(block))
    if unknown := [name for name in indexers if name not in known]:
        raise InputError(
            f"There is no dimension {unknown[0]!r}. Select along {axes.listing(list(known))}."
        )
    blocks = []
    columns = []
    shared: dict[Places, Places] = {}
    for name, block in {block.name: block for block in layout.blocks}.items():
        old = block.places
        sizes = block.levels | old.sizes
        outputs = np.arange(layout.n_outputs)[layout.columns(name)].reshape(tuple(sizes.values()))
        own = {key: labels for key, labels in indexers.items() if key in _selectable(block)}
        table = _select(old.coords.assign({_POSITION: (tuple(sizes), outputs)}), own, options)
        chosen = table[_POSITION]
        level = next((dim for dim in block.levels if dim in chosen.dims), None)
        space = {str(dim): size for dim, size in chosen.sizes.items() if dim != level}
        places = Places(tuple(space), tuple(space.values()), table.drop_vars(_POSITION), old.roles)
        dims = [dim for dim in block.dims if dim in table.dims or dim not in {*sizes, *own}]
        dims = list(dict.fromkeys([*dims, *space]))
        block = replace(block, places=shared.setdefault(old, places), dims=tuple(dims))
        each = [(level, i) for i in range(chosen.sizes[level])] if level else [None]
        blocks += [replace(block, level=position) for position in each]
        columns.append(chosen.transpose(..., *space).to_numpy().ravel())
    return replace(layout, blocks=tuple(blocks)), np.concatenate(columns)


def _selectable(block: Block) -> list[str]:
    return [*block.dims, *map(str, block.places.coords.xindexes)]


def _select(table: xr.Dataset, indexers: Mapping[str, Any], options: Mapping) -> xr.Dataset:
    ends = {name: table[name].to_index()[[0, -1]].astype(str) for name in indexers}
    held = ", and ".join(f"{name!r} runs from {a} to {b}" for name, (a, b) in ends.items())
    # xarray refuses a method beside a slice, which needs none.
    slices = {name: labels for name, labels in indexers.items() if isinstance(labels, slice)}
    others = {name: labels for name, labels in indexers.items() if name not in slices}
    try:
        chosen = table.sel(slices).sel(others, **options)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"Cannot select that ({error}): {held}. Check the labels.") from error
    if not chosen[_POSITION].size:
        raise InputError(f"The selection is empty: {held}. A slice must run the same way.")
    return chosen
