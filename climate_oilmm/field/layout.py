"""What the columns of a (time, output) matrix stand for, and the way back to labelled data."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import conventions, selection
from climate_oilmm.field.cf import axes, records
from climate_oilmm.field.cf.metadata import result_attrs
from climate_oilmm.field.cf.units import conversion
from climate_oilmm.field.space.alignment import flatten_map
from climate_oilmm.field.space.places import Places, unit_vectors
from climate_oilmm.field.space.weights import place_weights, with_polygons
from climate_oilmm.field.time.axis import TimeAxis

# In Earth radii, so that no output has a neighbour in another block.
_BLOCK_SEPARATION = 100.0
_TIME_NAMES = ("steps", "stamps", "time_entry")


@dataclass(frozen=True, eq=False)
class Block:
    """One variable on its places.

    `dims` are the input's, in its order. Any that is neither time nor space has length 1,
    unless `level` names it: the block is then the level at that position along it.
    `time` has the field's own stamps, where the model's are those of another field.
    """

    name: str
    attrs: dict
    places: Places
    dims: tuple[str, ...]
    level: tuple[str, int] | None = None
    time: TimeAxis | None = None

    @property
    def label(self) -> str:
        """The name, with any level: "t_850"."""
        if self.level is None:
            return self.name
        label = self._level_label
        return f"{self.name}_{label:g}" if label.dtype.kind == "f" else f"{self.name}_{label}"

    @property
    def levels(self) -> dict[str, int]:
        """The size of any dimension of levels, as `Places.sizes` gives those of space."""
        return {self.level[0]: self.places.coords.sizes[self.level[0]]} if self.level else {}

    def at_level(self, data: Any) -> Any:
        """Give this block's level of a DataArray or Dataset, where both have levels."""
        if self.level is None or (dim := self.level[0]) not in data.dims:
            return data
        labels = data[dim].to_numpy()
        wanted = self._level_label
        numbers = {labels.dtype.kind, wanted.dtype.kind} <= set("iuf")
        found = np.isclose(labels, wanted, 1e-6, 0) if numbers else labels == wanted
        if not found.any():
            raise InputError(f"There is no {dim}={wanted}. Give every level, in the model's units.")
        return data.isel({dim: found.argmax()}, drop=True)

    @property
    def _level_label(self) -> np.ndarray:
        assert self.level is not None
        return self.places.coords.variables[self.level[0]].to_numpy()[self.level[1], ...]


@dataclass(frozen=True, eq=False)
class Layout:
    """Blocks along one time dimension. Outputs run through the places of one block after another.

    Results are Datasets if `as_dataset`, because a list of variables was asked for. They are
    DataTrees if `as_tree`, because each variable came as a field of its own.
    """

    blocks: tuple[Block, ...]
    time_dim: str
    as_dataset: bool
    as_tree: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each block, with any level."""
        return tuple(block.label for block in self.blocks)

    @property
    def variables(self) -> tuple[str, ...]:
        """The name of each variable or field, which has a block for each of its levels."""
        return tuple(dict.fromkeys(block.name for block in self.blocks))

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """The columns of each block."""
        edges = accumulate((block.places.size for block in self.blocks), initial=0)
        return tuple(slice(*pair) for pair in pairwise(edges))

    @property
    def n_outputs(self) -> int:
        return self.slices[-1].stop

    @property
    def place_sets(self) -> list[Places]:
        """The blocks' places, with those that several blocks share given once."""
        return list(dict.fromkeys(block.places for block in self.blocks))

    @property
    def places(self) -> Places:
        """The places of a layout whose blocks all share them."""
        if len(self.place_sets) > 1:
            raise InputError(f"{axes.listing(self.names)} lie on different places. Choose one.")
        return self.blocks[0].places

    def only(self, name: str) -> "Layout":
        """Give the layout that one variable, field or level would have alone."""
        selection.refuse_unknown([name], list(dict.fromkeys(self.variables + self.names)))
        blocks = tuple(block for block in self.blocks if name in (block.name, block.label))
        if name not in self.variables and (level := (block := blocks[0]).level):
            places = replace(block.places, coords=block.places.coords.isel(dict([level])))
            dims = tuple(dim for dim in block.dims if dim != level[0])
            blocks = (replace(block, places=places, dims=dims, level=None),)
        return replace(self, blocks=blocks, as_dataset=False, as_tree=False)

    def columns(self, name: str) -> slice:
        """Give the columns of one variable, field or level."""
        pairs = zip(self.blocks, self.slices, strict=True)
        own = [at for block, at in pairs if name in (block.name, block.label)]
        return slice(own[0].start, own[-1].stop)

    def entry(self, given: Any, name: str) -> Any:
        """Give a field's part of a dict or DataTree. Anything else serves every field."""
        if not selection.is_several(given):
            return given
        if name not in given:
            raise InputError(f"Nothing is given for {name!r}. Give an entry for every field.")
        return given[name].to_dataset() if isinstance(given[name], xr.DataTree) else given[name]

    def tree(self, result: Callable[[str], xr.Dataset]) -> xr.DataTree:
        """Gather a result for each field."""
        return xr.DataTree.from_dict({name: result(name) for name in self.variables})

    def extent(self) -> str:
        """Say how many places there are: "lat: 5 x lon: 6"."""
        sizes = {
            block.name: " x ".join(f"{dim}: {size}" for dim, size in block.places.sizes.items())
            or ("one mean" if block.places.kind == "unlocated" else "one place")
            for block in self.blocks
        }
        if self.as_tree:
            return ", ".join(f"{name} ({size})" for name, size in sizes.items())
        return sizes[self.blocks[0].name]

    @property
    def points(self) -> np.ndarray:
        """(n_outputs, 3) unit vectors, NaN where unlocated, with the blocks moved far apart."""
        points = np.full((self.n_outputs, 3), np.nan)
        for i, (block, at) in enumerate(zip(self.blocks, self.slices, strict=True)):
            if block.places.kind != "unlocated":
                points[at] = unit_vectors(*block.places.positions)
                points[at, 0] += _BLOCK_SEPARATION * i
        return points

    def weights(self, spec: str | xr.DataArray | None) -> np.ndarray:
        """Weigh each output by "area", equally for None, or as supplied, with mean 1 in a block."""
        weights = {places: place_weights(places, spec) for places in self.place_sets}
        return np.concatenate([weights[block.places] for block in self.blocks])

    def with_polygons(self, kept: np.ndarray) -> "Layout":
        """Give each station the area that lies nearer to it than to any other that is `kept`."""
        pairs = list(zip(self.blocks, self.slices, strict=True))
        tiled = {}
        for places in self.place_sets:
            used = np.any([kept[at] for block, at in pairs if block.places is places], axis=0)
            tiled[places] = with_polygons(places, used)
        return replace(self, blocks=tuple(replace(b, places=tiled[b.places]) for b in self.blocks))

    def moved_to(self, targets: Mapping[Places, Places]) -> "Layout":
        """Give these variables on other places: a target for each of `place_sets`."""
        moved = {}
        for source, target in targets.items():
            if self.time_dim in target.dims:
                raise InputError(f"The target's places lie along {self.time_dim!r}. Rename it.")
            taken = [*target.coords.variables, *target.dims]
            kept = source.placeless_coords.drop_vars(taken, errors="ignore")
            moved[source] = replace(target, coords=target.coords.assign_coords(kept.coords))
        blocks = []
        for block in self.blocks:
            target = targets[block.places]
            taken = [*block.places.dims, *target.coords.variables, *target.dims]
            ahead = min(map(block.dims.index, block.places.dims), default=len(block.dims))
            before = [dim for dim in block.dims[:ahead] if dim not in taken]
            after = [dim for dim in block.dims[ahead:] if dim not in taken]
            dims = (*before, *target.dims, *after)
            blocks.append(replace(block, places=moved[block.places], dims=dims))
        return replace(self, blocks=tuple(blocks))

    def without_space(self) -> "Layout":
        """Give the layout of a spatial mean: one place a block, and no space dimensions."""
        nowhere: dict[Places, Places] = {}
        blocks = []
        for block in self.blocks:
            kept = (self.time_dim, *block.levels)
            dropped = {*block.dims} - {*kept}
            coords = block.places.placeless_coords.drop_dims(dropped, errors="ignore")
            places = nowhere.setdefault(block.places, Places((), (), coords, {}))
            blocks.append(replace(block, places=places, dims=kept))
        return replace(self, blocks=tuple(blocks))

    def flatten(
        self,
        obj: xr.DataArray | xr.Dataset | float,
        *,
        fill: float = np.nan,
        quantity: str | None = None,
    ) -> np.ndarray:
        """Give a map as (..., n_outputs), aligned by label and broadcast.

        Dimensions that are not space lead, in the map's order. Absent places get `fill`. With
        `quantity` "value" or "anomaly", a map that states its units is converted to the layout's.
        """
        parts = []
        for block in self.blocks:
            data = block.at_level(self._map_for(block, self.entry(obj, block.name)))
            data = block.places.narrowed(data)
            if quantity is not None:
                scale, offset = conversion(block.name, data.attrs, block.attrs, quantity != "value")
                data = data if (scale, offset) == (1, 0) else data.astype(float) * scale + offset
            single = set(block.dims) - {*block.places.dims, self.time_dim}
            data = data.squeeze([dim for dim in single if data.sizes.get(dim) == 1], drop=True)
            parts.append(flatten_map(block.places, data, fill))
        leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.broadcast_to(p, (*leading, p.shape[-1])) for p in parts], axis=-1)

    def bands(self, max_outputs: int) -> tuple[int, ...]:
        """Give column chunks of whole rows, never across blocks, which reshape for free."""
        shapes = [block.places.shape for block in self.blocks]
        return tuple(n * math.prod(s[1:]) for s in shapes for n in split_rows(s, max_outputs))

    def wrap(
        self,
        values: Any,
        *,
        time: TimeAxis | None = None,
        leading: Mapping[str, Any] | None = None,
        quantity: str = "value",
        suffix: str = "",
    ) -> Any:
        """Label a numpy or dask array shaped (*leading, [time], n_outputs).

        Returns a DataArray, Dataset or DataTree, with the leading dimensions first and
        then the input's own. `quantity` chooses the attributes: "value", "anomaly", "std",
        "anomaly_std", "basis", "probability", "weight" or "flag".
        """
        labels = {
            dim: xr.Variable(dim, np.asarray(entries), getattr(entries, "attrs", None))
            for dim, entries in (leading or {}).items()
        }
        steps = () if time is None else (len(time),)
        expected = (*(label.size for label in labels.values()), *steps, self.n_outputs)
        if values.shape != expected:
            raise ValueError(f"Expected values of shape {expected}, not {values.shape}.")

        results = {}
        for name, block in {block.name: block for block in self.blocks}.items():
            if time is not None:
                own_time = time.stamped_like(block.time)
                labels[self.time_dim] = xr.Variable(self.time_dim, own_time.stamps, own_time.attrs)
            along = xr.Coordinates(labels)
            template = block.places.labels
            if clashes := [dim for dim in labels if dim in template]:
                template = template.to_dataset().drop_vars(clashes).coords
            indexes = {**along.xindexes, **template.xindexes}
            coords = xr.Coordinates({**along.variables, **template.variables}, indexes)
            own = [dim for dim in block.dims if time is not None or dim != self.time_dim]
            dims = list(dict.fromkeys([*(leading or {}), *own]))
            sizes = dict(zip(labels, expected, strict=False)) | block.levels | block.places.sizes
            sizes |= {dim: 1 for dim in dims if dim not in sizes}
            part = values[..., self.columns(name)].reshape(tuple(sizes.values()))
            part = part.transpose([list(sizes).index(dim) for dim in dims])
            attrs = result_attrs(name, block.attrs, quantity)
            results[name] = xr.DataArray(part, coords, dims, name + suffix, attrs)
            if mapping := block.places.roles.get("grid_mapping"):
                results[name].encoding = {"grid_mapping": mapping}
        if self.as_tree:
            return self.tree(lambda name: results[name].to_dataset())
        if not self.as_dataset:
            return results[self.blocks[0].name]
        return xr.merge([result.to_dataset() for result in results.values()], "equals", "exact")

    def finish(
        self, ds: xr.Dataset, time: TimeAxis | None, *, history: str, settings: Mapping
    ) -> xr.Dataset:
        """Make a dataset of wrapped results valid CF, ready for `to_netcdf`."""
        time = time and time.stamped_like(self.blocks[0].time)
        return conventions.finish(ds, self.variables, self.place_sets, time, history, settings)

    def describe(self, output: int) -> str:
        """Say where an output is, for a message: "latitude=-12.5, longitude=290"."""
        which = sum(at.stop <= output for at in self.slices)
        where = self.blocks[which].places.describe(int(output) - self.slices[which].start)
        return f"variable={self.names[which]!r}, {where}" if len(self.blocks) > 1 else where

    def to_dataset(self) -> xr.Dataset:
        """Describe the layout in plain arrays and JSON, which any netCDF reader leaves alone.

        Each run of blocks on the same places has an attribute: "layout", "layout_1", and so on.
        """
        stored = xr.Dataset()
        runs = groupby(self.blocks, lambda block: (block.places, block.dims))
        for i, ((places, dims), run) in enumerate(runs):
            blocks = list(run)
            tag = f"_{i}" if i else ""
            arrays, coords = records.store_coords(places.coords, tag)
            description = {
                "names": [block.name for block in blocks],
                "attrs": [records.attrs_to_json(block.attrs) for block in blocks],
                "levels": [block.level for block in blocks],
                "as_dataset": self.as_dataset,
                "as_tree": self.as_tree,
                "time_dim": self.time_dim,
                "dims": dims,
                "space_dims": places.dims,
                "shape": places.shape,
                "coords": coords,
                "roles": places.roles,
            }
            if (time := blocks[0].time) is not None:
                own = time.to_dataset()
                arrays.update(own.rename({name: f"{name}{tag}" for name in _TIME_NAMES}))
                description["time"] = own.attrs
            stored = stored.assign(arrays).assign_attrs({f"layout{tag}": json.dumps(description)})
        return stored

    @classmethod
    def from_dataset(cls, ds: xr.Dataset) -> "Layout":
        """Undo `to_dataset`."""
        blocks = []
        for i in range(1 + sum(key.startswith("layout_") for key in ds.attrs)):
            tag = f"_{i}" if i else ""
            run = json.loads(ds.attrs[f"layout{tag}"])
            coords = records.restore_coords(ds, run["coords"])
            places = Places(tuple(run["space_dims"]), tuple(run["shape"]), coords, run["roles"])
            dims = tuple(run["dims"])
            levels = run.get("levels", [None] * len(run["names"]))
            time = None
            if "time" in run:
                own = ds.rename({f"{name}{tag}": name for name in _TIME_NAMES})
                time = TimeAxis.from_dataset(own.assign_attrs(run["time"]))
            for name, attrs, level in zip(run["names"], run["attrs"], levels, strict=True):
                attrs = records.attrs_from_json(attrs)
                blocks.append(Block(name, attrs, places, dims, level and tuple(level), time))
        return cls(tuple(blocks), run["time_dim"], run["as_dataset"], run.get("as_tree", False))

    def _map_for(self, block: Block, obj: Any) -> xr.DataArray:
        name = block.name
        if isinstance(obj, xr.Dataset):
            roles = axes.find_roles(obj, obj.dims)
            placing = [roles[k] for k in ("latitude", "longitude", "grid_mapping") if k in roles]
            obj = obj.set_coords(placing)
            maps = [key for key in obj.data_vars if key not in axes.bounds_names(obj)]
            if name not in maps and (len(maps) != 1 or maps[0] in self.variables):
                raise InputError(f"Expected a map called {name!r}, but found {axes.listing(maps)}.")
            return obj[name if name in maps else maps[0]]
        if isinstance(obj, xr.DataArray):
            return obj
        if np.ndim(obj) or np.asarray(obj).dtype.kind not in "iufb":
            along = axes.listing(block.places.dims or [self.time_dim])
            raise InputError(
                f"Expected a number or a DataArray along {along}, not {type(obj).__name__}."
            )
        return xr.DataArray(obj)


def split_rows(shape: tuple[int, ...], max_places: int) -> tuple[int, ...]:
    """Split the first dimension into bands of whole rows. As Zarr needs, only the last differs."""
    n_rows = shape[0] if shape else 1
    n_bands = math.ceil(n_rows / max(1, max_places // math.prod(shape[1:])))
    rows = math.ceil(n_rows / n_bands)
    return tuple(min(rows, n_rows - first) for first in range(0, n_rows, rows))
