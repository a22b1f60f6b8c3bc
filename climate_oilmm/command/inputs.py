"""From the files and options that a user names to a dataset, a model or a grid."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr
from typer import echo

from climate_oilmm.command import options
from climate_oilmm.command.options import Reading
from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Field, Layout, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.field import LARGEST_LOAD_BYTES
from climate_oilmm.files import subsets
from climate_oilmm.files.opening import find_files, is_table, open_files, open_forecasts
from climate_oilmm.files.results import OUTLOOK_GROUP, read_group
from climate_oilmm.files.tables import read_places, read_stations
from climate_oilmm.model import inference, storage
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.fitting.fit import fit_field, read_field
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.guidance.labels import Labels
from climate_oilmm.model.prediction.outlook import Outlook

# These also describe a table of predictors, and with `columns` one of sites after --grid.
_SPELLING = ("missing", "decimal", "encoding")
_SITE_OPTIONS = (*_SPELLING, "columns")


@dataclass(frozen=True)
class InputData:
    """The chosen part of a dataset, or of a dict of fields, and what in it to model."""

    dataset: Any
    variable: str | list[str] | None
    time_dim: str | None = None
    level_dim: str | None = None

    @cached_property
    def field(self) -> Field:
        # The library gives the same warnings when it reads the data for itself.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            return Field.from_xarray(
                self.dataset, self.variable, time_dim=self.time_dim, level_dim=self.level_dim
            )

    def announce(self, verb: str) -> None:
        layout = self.field.layout
        places = " and ".join(" x ".join(map(str, each.shape)) for each in layout.place_sets)
        time = self.field.time
        steps = f"one step, {time.label(0)}"
        if len(time) > 1:
            steps = f"{len(time)} {time.frequency} steps, {time.extent}"
        say(f"{verb} {', '.join(layout.names)}: {steps}, at {places or 1} places")
        # A table that was misunderstood may still fit, so say how it was read.
        for part in self.dataset.values() if isinstance(self.dataset, dict) else [self.dataset]:
            if said := [f"{k[5:]} {v}" for k, v in part.attrs.items() if str(k)[:5] == "read_"]:
                say(f"Read: {'; '.join(said)}")

    def fit(self, **keywords: Any) -> Fitted:
        self.announce("Fitting")
        settings = FitOptions(time_dim=self.time_dim, **keywords)
        return fit_field(read_field(self.dataset, self.variable, settings), settings)

    def update(self, saved: Fitted, **outside: Any) -> Fitted:
        self.announce("Updating")
        return inference.update(saved, inference.read(saved, self.dataset), **outside)


def say(text: str) -> None:
    """Report progress, on the stream that a pipe leaves alone."""
    echo(text, err=True)


def read_data(source: Reading, model: Fitted | None = None, *, only_new: bool = False) -> InputData:
    """Open and cut the data. A model that they are meant for supplies the defaults.

    With `only_new`, the steps that are too old for the model to be updated with are left out.
    """
    if is_model(source):
        raise InputError(
            f"{source.files[0]} is a fitted model, and this needs data. Name the data's file; "
            "forecast and fill take a model beside it after --model."
        )
    named = source.named_files()
    if model and model.layout.as_tree and None in named:
        names = model.layout.variables
        raise InputError(
            f"The model has the fields {axes.listing(names)}. Say which these data are, as in "
            f"{names[-1]}={source.files[0]}."
        )
    if None in named:
        return _read_field(source, None, model, only_new)
    if model and not model.layout.as_tree:
        raise InputError("The model has one field. Name its file without NAME=.")
    fields = {name: _read_field(source, name, model, only_new).dataset for name in named}
    return InputData(fields, None, source.time_dim)


def _read_field(
    source: Reading, field: str | None, model: Fitted | None, only_new: bool
) -> InputData:
    wanted = [field] if field else source.variable or list(model.layout.variables if model else ())
    dataset = selection.as_dataset(_open(source, field, wanted))
    if field:
        dataset = selection.named_fields({field: dataset})[field]
    for dim, label in options.pairs(source.select, "--select", "DIM=LABEL or number=0").items():
        dataset = subsets.select_entry(dataset, dim, label)
    time_dim = source.time_dim
    if time_dim is None and model and model.layout.time_dim in dataset.dims:
        time_dim = model.layout.time_dim
    names = selection.choose_variables(dataset, wanted or None, time_dim)
    time_dim = axes.find_time_dim(dataset, names[0], time_dim)
    dataset = subsets.select_fields(dataset, names, time_dim)
    if source.period is not None:
        dataset = subsets.select_period(dataset, time_dim, options.parse_period(source.period))
    if model and only_new:
        steps = model.time.place(*axes.time_coordinate(dataset, time_dim)).steps
        recent = steps >= model.time.steps[-len(model.state.recent)]
        # If all are old, the update says so.
        dataset = dataset.isel({time_dim: recent}) if recent.any() else dataset
    if source.lat or source.lon:
        dataset = subsets.select_box(dataset, latitude=source.lat, longitude=source.lon)
    if source.merge:
        dataset = subsets.merge_entries(dataset, source.merge)
    # A fit makes several passes, and what fits in memory need be read and unpacked only once.
    if dataset.nbytes <= LARGEST_LOAD_BYTES:
        dataset = dataset.compute()
    level = model and model.layout.blocks[0].level
    variable = names[0] if len(names) == 1 else names
    return InputData(dataset, variable, time_dim, level[0] if level else None)


def _open(source: Reading, field: str | None, wanted: list[str]) -> xr.Dataset:
    paths = find_files(source.named_files()[field])
    keywords = source.table_keywords()
    others = [path for path in paths if not is_table(path)]
    if not others:
        return read_stations(paths, name=next(iter(wanted), "value"), variables=wanted, **keywords)
    if others != paths:
        raise InputError(f"{others[0]} is not a table, as the other files are. Give one kind.")
    if not field:  # Another field may be a table.
        options.refuse(sorted(keywords.keys() - _SITE_OPTIONS), f"{paths[0]} is not a table")
    return subsets.without_marks(open_files(paths, wanted), source.missing or [])


def is_model(source: Reading) -> bool:
    """Whether the files are one saved model, not data."""
    paths = find_files(source.named_files().get(None, []))
    if len(paths) != 1 or paths[0].suffix.lower() != ".nc":
        return False
    try:
        with netCDF4.Dataset(paths[0]) as file:
            return storage.VERSION_ATTRIBUTE in file.ncattrs()
    except OSError:
        # Reading it as data names the cause.
        return False


def load_model(path: Path | str, given: Reading) -> Fitted:
    options.refuse(options.chosen(given, options.Fitting), f"the model in {path} is already fitted")
    return storage.read(find_files([path])[0], None)


def load_source_model(given: Reading) -> Fitted:
    """The model that stands in place of the data."""
    model = load_model(given.files[0], given)
    free = ("files", *_SITE_OPTIONS, *["variable"] * model.layout.as_tree)
    unused = sorted(options.chosen(given, Reading).keys() - free)
    options.refuse(unused, f"{given.files[0]} is a fitted model, not data")
    return model


def chosen_fields(layout: Layout, source: Reading) -> dict[str | None, Layout]:
    """The fields to write, each to a file of its own. None is all of a model of one field."""
    if not layout.as_tree:
        return {None: layout}
    selection.refuse_unknown(source.variable or (), layout.variables)
    return {name: layout.only(name) for name in source.variable or layout.variables}


def read_outlooks(path: Path) -> dict[str, Outlook]:
    """What `forecast --terciles` stored for each variable."""
    stored = read_group(find_files([path])[0], OUTLOOK_GROUP)
    if stored is None:
        raise InputError(
            f"{path} holds no outlook to verify. Name first a .nc or .zarr file that "
            "forecast --terciles wrote, and then the observations."
        )
    outlooks = map(Outlook.from_tree, stored.children.values())
    return {outlook.observing.layout.variables[0]: outlook for outlook in outlooks}


def read_skill(path: Path) -> xr.Dataset:
    scores = open_files(find_files([path])).compute()
    if "rps_skill_by_place" not in scores:
        raise InputError(f"{path} holds no scores by place. Write it with hindcast --scores.")
    return scores


def read_outside(given: Reading) -> dict[str, Any]:
    """Any predictors and guidance, as keywords."""
    found = {}
    spelling = given.table_keywords(*_SPELLING)
    for name, path in options.chosen(given, options.Outside).items():
        paths = find_files([path])
        if not is_table(paths[0]):
            found[name] = open_guidance(paths) if name == "guidance" else open_files(paths)
        elif name == "guidance":
            found[name] = read_stations(paths, **spelling)
        else:
            # A name settles that the columns are series, whatever they are called.
            found[name] = _as_series(read_stations(paths, name="index", **spelling))
    return found


def _as_series(table: xr.Dataset) -> xr.Dataset:
    """Each station of a table is a predictor of its own, and no place of a field."""
    if "station" not in table.dims:
        return table
    series = {
        f"{station} {name}": field.sel(station=station).reset_coords(drop=True)
        for name, field in table.items()
        for station in table["station"].to_numpy()
    }
    return xr.Dataset(series)


def open_guidance(paths: list[Path]) -> xr.Dataset:
    """Files are joined along their starts, since their members and leads may differ."""
    parts = open_forecasts(paths)
    if len(parts) == 1:
        return parts[0]
    first = parts[0][selection.field_names(parts[0], None)[0]]
    labels = Labels.of(first)
    if labels.start is None:
        return open_files(paths)
    along = (*first[labels.start].dims, labels.start)[0]
    timed = [name for name in (labels.start, labels.valid, labels.lead) if name]
    ragged = {along, *labels.dims, *labels.members}
    try:
        xr.align(*parts, join="exact", exclude=ragged, copy=False)
        varying = [name for name in timed if name not in ragged]
        return xr.concat(parts, along, "all", varying, "override", join="outer")
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The {len(paths)} files of guidance from {paths[0]} to {paths[-1]} do not join "
            f"({str(error).splitlines()[0]}). Give files of one model, on the same places."
        ) from error


def read_regridding(given: options.Forecasting) -> dict[str, Any]:
    """The arguments of `regrid`, or none without --grid."""
    if given.grid is None:
        return {}
    terrain: Any = {None: None, "bundled": True, "none": False}.get(given.terrain, given.terrain)
    if isinstance(terrain, str):
        if not Path(terrain).exists():
            raise InputError(f"--terrain {terrain} is not a file. Give one, 'bundled' or 'none'.")
        terrain = open_files([Path(terrain)])
    target = _read_target(Path(given.grid), given)
    return {
        "target": target,
        "region": given.region,
        "terrain": terrain,
        "mask_sea": given.mask_sea,
    }


def _read_target(grid: Path, source: Reading) -> xr.Dataset | float:
    if is_table(grid):
        return read_places(grid, **source.table_keywords(*_SITE_OPTIONS))
    if grid.exists():
        return open_files([grid])
    try:
        degrees = float(str(grid))
    except ValueError:
        raise InputError(
            f"--grid {grid} is neither a file nor a resolution in degrees, such as 0.25."
        ) from None
    if not 0 < degrees <= 180:
        raise InputError(f"--grid {grid}: give a resolution above 0 and at most 180 degrees.")
    return degrees
