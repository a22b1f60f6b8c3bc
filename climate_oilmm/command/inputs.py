"""From the files and options that a user names to a dataset, a model or a grid."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr
from typer import echo

from climate_oilmm.command.options import Fitting, InputFile, Outside, parse_period
from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.field import Field, Layout, Places, selection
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

# These also describe a table of sites after --grid.
_SITE_OPTIONS = ("missing", "decimal", "encoding", "columns")


@dataclass(frozen=True)
class Data:
    """The chosen part of a dataset, or of a dict of fields, and what in it to model."""

    dataset: Any
    variable: str | list[str] | None
    time_dim: str | None
    level_dim: str | None = None

    def field(self) -> Field:
        with warnings.catch_warnings():
            # The fit gives the same warnings.
            warnings.simplefilter("ignore", DataWarning)
            return Field.from_xarray(
                self.dataset, self.variable, time_dim=self.time_dim, level_dim=self.level_dim
            )

    def announce(self, verb: str) -> None:
        field = self.field()
        shapes = (" x ".join(map(str, each.shape)) for each in field.layout.place_sets)
        places = " and ".join(shapes)
        time = field.time
        steps = f"one step, {time.label(0)}"
        if len(time) > 1:
            steps = f"{len(time)} {time.frequency} steps, {time.label(0)} to {time.label(-1)}"
        say(f"{verb} {', '.join(field.layout.names)}: {steps}, at {places or 1} places")
        # A table that was misunderstood may still fit, so say how it was read.
        parts = self.dataset.values() if isinstance(self.dataset, dict) else [self.dataset]
        attrs = {key: value for part in parts for key, value in part.attrs.items()}
        said = [
            f"{k.removeprefix('read_')} {v}" for k, v in attrs.items() if str(k).startswith("read_")
        ]
        if said:
            say(f"Read: {'; '.join(said)}")

    def fit(self, **keywords: Any) -> Fitted:
        self.announce("Fitting")
        options = FitOptions(time_dim=self.time_dim, **keywords)
        return fit_field(read_field(self.dataset, self.variable, options), options)

    def update(self, saved: Fitted, **outside: Any) -> Fitted:
        self.announce("Updating")
        return inference.update(saved, inference.read(saved, self.dataset), **outside)


def say(text: str) -> None:
    """Report progress, on the stream that a pipe leaves alone."""
    echo(text, err=True)


def input_paths(source: InputFile, *others: Path | str | None) -> list[Path]:
    """Every file that a command reads, and must therefore not write."""
    named = [Path(path) for path in (source.stations, *others) if path is not None]
    files = [file for each in source.named_files().values() for file in each]
    return [*find_files(files), *named]


def read_data(source: InputFile, model: Fitted | None = None, *, only_new: bool = False) -> Data:
    """Open and cut the data. A model that they are meant for supplies the defaults.

    With `only_new`, the steps that are too old for the model to be updated with are left out.
    """
    if is_model(source):
        raise InputError(
            f"{source.files[0]} is a fitted model, and this needs data. Name the data's file; "
            "forecast and fill take a model beside it after --model."
        )
    named = source.named_files()
    several = bool(model and model.layout.as_tree)
    if None in named and model and several:
        names = model.layout.variables
        raise InputError(
            f"The model has the fields {axes.listing(names)}. Say which these data are, as in "
            f"{names[-1]}={source.files[0]}."
        )
    if None in named:
        return _read_field(source, model, only_new)
    if model and not several:
        raise InputError("The model has one field. Name its file without NAME=.")
    fields = {}
    for name, files in named.items():
        own: dict[str, Any] = {"files": files, "variable": [name]}
        if not is_table(find_files(files)[0]):
            own |= dict.fromkeys(source.table_keywords().keys() - {"missing"})
        fields[name] = _read_field(replace(source, **own), model, only_new, name).dataset
    return Data(fields, None, source.time_dim)


def _read_field(
    source: InputFile, model: Fitted | None, only_new: bool, field: str | None = None
) -> Data:
    wanted = source.variable or (list(model.layout.variables) if model else None)
    dataset = selection.as_dataset(_open(source, wanted or []))
    if field is not None:
        dataset = selection.named_fields({field: dataset})[field]
    for choice in source.select or ():
        dim, equals, label = choice.partition("=")
        if not equals:
            raise InputError(f"--select takes DIM=LABEL, as number=0, not {choice!r}.")
        dataset = subsets.select_entry(dataset, dim, label)
    time_dim = source.time_dim
    if time_dim is None and model is not None and model.layout.time_dim in dataset.dims:
        time_dim = model.layout.time_dim
    names = selection.choose_variables(dataset, wanted, time_dim)
    time_dim = axes.find_time_dim(dataset, names[0], time_dim)
    dataset = dataset.drop_vars(_other_fields(dataset, names, time_dim))
    # Every look at the time axis would read its bounds anew.
    for name in axes.bounds_names(dataset) & set(dataset.variables):
        dataset.variables[name].load()
    if source.period is not None:
        dataset = subsets.select_period(dataset, time_dim, parse_period(source.period))
    if model is not None and only_new:
        dataset = _without_settled_steps(dataset, time_dim, model)
    if source.lat is not None or source.lon is not None:
        dataset = subsets.select_box(dataset, latitude=source.lat, longitude=source.lon)
    if source.merge is not None:
        dataset = subsets.merge_entries(dataset, source.merge)
    # A fit makes several passes, and what fits in memory need be read and unpacked only once.
    if dataset.nbytes <= LARGEST_LOAD_BYTES:
        dataset = dataset.compute()
    level = model and model.layout.blocks[0].level
    return Data(
        dataset, names[0] if len(names) == 1 else names, time_dim, level[0] if level else None
    )


def is_model(source: InputFile) -> bool:
    """Whether the files are one saved model, not data."""
    if None not in source.named_files():
        return False
    paths = find_files(source.files)
    if len(paths) > 1 or paths[0].suffix.lower() != ".nc":
        return False
    try:
        with netCDF4.Dataset(paths[0]) as file:
            return storage.VERSION_ATTRIBUTE in file.ncattrs()
    except OSError:
        # Reading it as data names the cause.
        return False


def load_source_model(source: InputFile, fitting: Fitting) -> Fitted:
    (path,) = find_files(source.files)
    model = load_model(path, fitting)
    free = ("files", *_SITE_OPTIONS, *["variable"] * model.layout.as_tree)
    given = {name: value for name, value in vars(source).items() if name not in free}
    refuse_options(given, f"{path} is a fitted model, not data")
    return model


def load_model(path: Path, fitting: Fitting) -> Fitted:
    refuse_options(vars(fitting), f"the model in {path} is already fitted")
    return storage.read(find_files([path])[0], None)


def chosen_fields(layout: Layout, source: InputFile) -> list[str | None]:
    """The fields to write, each to a file of its own. None is all of a model of one field."""
    if not layout.as_tree:
        return [None]
    selection.refuse_unknown(source.variable or (), layout.variables)
    return list(source.variable or layout.variables)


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


def read_skill(path: Path | None) -> xr.Dataset | None:
    """The scores of a hindcast."""
    if path is None:
        return None
    scores = open_files(find_files([path])).compute()
    if "rps_skill_by_place" not in scores:
        raise InputError(f"{path} holds no scores by place. Write it with hindcast --scores.")
    return scores


def read_outside(outside: Outside, source: InputFile) -> dict[str, Any]:
    """The files that were given, as keywords. Each station of a table of predictors is a series."""
    found = {}
    given = source.table_keywords()
    spelling = {key: given[key] for key in _SITE_OPTIONS if key in given and key != "columns"}
    for name, path in vars(outside).items():
        if path is None:
            continue
        paths = find_files([path])
        if not is_table(paths[0]):
            found[name] = _open_guidance(paths) if name == "guidance" else open_files(paths)
            continue
        # A name settles that the columns are series, whatever they are called.
        named: dict = {"name": "index"} if name == "predictors" else {}
        table = read_stations(paths, **named, **spelling)
        found[name] = table
        if named and "station" in table.dims:
            found[name] = xr.Dataset(
                {
                    f"{station} {key}": series.sel(station=station).reset_coords(drop=True)
                    for key, series in table.items()
                    for station in table["station"].to_numpy()
                }
            )
    return found


def read_target(grid: str, source: InputFile) -> xr.Dataset | float:
    """The places to regrid to: those of a file or a table of sites, or a resolution in degrees."""
    if not Path(grid).exists():
        try:
            degrees = float(grid)
        except ValueError:
            raise InputError(
                f"--grid {grid} is neither a file nor a resolution in degrees, such as 0.25."
            ) from None
        if not 0 < degrees <= 180:
            raise InputError(f"--grid {grid}: give a resolution above 0 and at most 180 degrees.")
        return degrees
    if is_table(Path(grid)):
        given = source.table_keywords()
        return read_places(grid, **{key: given[key] for key in _SITE_OPTIONS if key in given})
    target = open_files([Path(grid)])
    if Places.of(target).kind == "unlocated":
        raise InputError(f"{grid} has no latitude and longitude to regrid to. Give another file.")
    return target


def read_terrain(terrain: str | None) -> xr.Dataset | bool | None:
    """The heights in a file, or whether to use the bundled ones."""
    if terrain is None or terrain in ("bundled", "none"):
        return None if terrain is None else terrain == "bundled"
    if not Path(terrain).exists():
        raise InputError(f"--terrain {terrain} is not a file. Give one, or 'bundled' or 'none'.")
    return open_files([Path(terrain)])


def refuse_options(options: dict[str, Any], reason: str) -> None:
    """Raise for an option that was given but would have no effect."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name.replace('_', '-')} does not apply: {reason}. Leave it out.")


def _open(source: InputFile, wanted: list[str]) -> xr.Dataset:
    paths = find_files(source.files)
    options = source.table_keywords()
    if not any(map(is_table, paths)):
        unused = {key: value for key, value in options.items() if key not in _SITE_OPTIONS}
        refuse_options(unused, f"{paths[0]} is not a table")
        return _without_marks(open_files(paths, wanted), source.missing or [])
    if others := [path for path in paths if not is_table(path)]:
        raise InputError(f"{others[0]} is not a table, as the other files are. Give one kind.")
    return read_stations(paths, name=wanted[0] if wanted else "value", variables=wanted, **options)


def _open_guidance(paths: list[Path]) -> xr.Dataset:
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


def _without_marks(dataset: xr.Dataset, marks: list[str]) -> xr.Dataset:
    for mark in marks:
        try:
            number = float(mark)
        except ValueError:
            raise InputError(f"--missing is a number for this file, not {mark!r}.") from None
        for name, variable in dataset.data_vars.variables.items():
            if variable.dtype.kind in "iuf" and variable.ndim:
                # The mark may have been through float32.
                masked = variable.where(abs(variable - number) > 1e-6 * abs(number))
                dataset = dataset.assign({name: variable.copy(data=masked.data)})
    return dataset


def _without_settled_steps(dataset: xr.Dataset, time_dim: str, model: Fitted) -> xr.Dataset:
    steps = model.time.place(*axes.time_coordinate(dataset, time_dim)).steps
    recent = steps >= model.time.steps[-len(model.state.recent)]
    # If all are old, the update says so.
    return dataset.isel({time_dim: recent}) if recent.any() else dataset


def _other_fields(dataset: xr.Dataset, names: list[str], time_dim: str) -> list[str]:
    needed = {*names, *axes.bounds_names(dataset), *axes.find_roles(dataset, dataset.dims).values()}
    return [
        str(name)
        for name, variable in dataset.data_vars.variables.items()
        if name not in needed and time_dim in variable.dims and variable.ndim > 1
    ]
