"""The options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from climate_oilmm.errors import InputError

# The fields of `InputFile` that are keywords of `read_stations`.
_TABLE_OPTIONS = (
    *("stations", "columns", "units", "missing", "failed", "sheet", "skip_rows", "date_format"),
    *("decimal", "encoding", "trace", "ignore"),
)


@dataclass(frozen=True)
class InputFile:
    """Which data to read, and which part of them."""

    files: Annotated[
        list[str],
        Argument(
            metavar="FILES",
            help="netCDF, Zarr, GRIB or tables, or a glob. NAME=FILE names a field.",
        ),
    ]
    variable: Annotated[
        list[str] | None,
        Option("--variable", "-v", metavar="NAME", help="The variable. Repeat it for several."),
    ] = None
    period: Annotated[
        str | None,
        Option(metavar="START/END", help="Keep a period, as 1980/2018, 1980-06/ or /2018."),
    ] = None
    lat: Annotated[
        tuple[float, float] | None, Option(metavar="SOUTH NORTH", help="Keep these latitudes.")
    ] = None
    lon: Annotated[
        tuple[float, float] | None,
        Option(metavar="WEST EAST", help="Keep these longitudes; 170 -120 crosses the dateline."),
    ] = None
    select: Annotated[
        list[str] | None,
        Option(metavar="DIM=LABEL", help="Keep one level or ensemble member, as number=0."),
    ] = None
    merge: Annotated[
        str | None,
        Option(metavar="DIM", help="Merge entries that fill one another's gaps, as expver."),
    ] = None
    time_dim: Annotated[
        str | None, Option(metavar="DIM", help="The time dimension, if it is not found.")
    ] = None
    missing: Annotated[
        list[str] | None, Option(metavar="MARK", help="An undeclared mark of a gap, as -99.9.")
    ] = None
    stations: Annotated[
        Path | None, Option(metavar="FILE", help="Tables: a list of station, lat, lon, elevation.")
    ] = None
    units: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]TEXT", help="Tables: the units, as degC, or each as 'RH=0.1 mm'."),
    ] = None
    trace: Annotated[
        list[str] | None,
        Option(metavar="NAME=NUMBER", help="Tables: the mark of a trace of rain, as RH=-1."),
    ] = None
    ignore: Annotated[
        list[str] | None,
        Option(metavar="MARK", help="Tables: a mark after numbers, as '*'. May be repeated."),
    ] = None
    date_format: Annotated[
        str | None, Option(metavar="FORMAT", help="Tables: how dates are spelt, as %d/%m/%Y.")
    ] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="Tables: the decimal mark.")] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Tables: the text encoding, if not UTF-8.")
    ] = None
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="HEADING=NAME",
            help="Tables: a column's role or new name, as TAG=time. May be repeated.",
        ),
    ] = None
    failed: Annotated[
        list[str] | None,
        Option(metavar="HEADING=MARKS", help="Tables: flags that make a gap, as 'Q_TG=1|9'."),
    ] = None
    sheet: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Tables: a workbook's sheet. May be repeated."),
    ] = None
    skip_rows: Annotated[
        int | None, Option(metavar="N", min=0, help="Tables: the lines above the headings.")
    ] = None

    def named_files(self) -> dict[str | None, list[str]]:
        """The files of each field that is given as NAME=FILE, or else all of them under None."""
        found: dict[str | None, list[str]] = {}
        for text in self.files:
            pair = None if Path(text).exists() else re.fullmatch(r"(\w+)=(.+)", text)
            found.setdefault(pair[1] if pair else None, []).append(pair[2] if pair else text)
        if None in found and len(found) > 1:
            raise InputError(f"{found[None][0]} has no field's name. Give every file as NAME=FILE.")
        return found

    def table_keywords(self) -> dict[str, Any]:
        """The options that were given, as keywords of `read_stations`."""
        given = {k: v for k, v in vars(self).items() if k in _TABLE_OPTIONS and v is not None}
        if self.units and len(self.units) == 1 and "=" not in self.units[0]:
            given["units"] = self.units[0]
        for name, flag, example in (
            ("columns", "column", "TAG=time"),
            ("failed", "failed", "Q_TG=1"),
            ("units", "units", "RH=mm"),
            ("trace", "trace", "RH=-1"),
        ):
            if not isinstance(texts := given.get(name), list | tuple):
                continue
            pattern = r".*=-?\d+(\.\d+)?" if name == "trace" else ".*=.*"
            if bad := [text for text in texts if not re.fullmatch(pattern, text)]:
                raise InputError(f"--{flag} takes a pair such as {example}, not {bad[0]!r}.")
            split = str.split if name == "failed" else str.rsplit
            given[name] = dict(split(text, "=", 1) for text in texts)
        if self.columns:
            given["columns"] = {heading: new or None for heading, new in given["columns"].items()}
        if self.trace:
            given["trace"] = {heading: float(mark) for heading, mark in given["trace"].items()}
        return given


@dataclass(frozen=True)
class Fitting:
    """How to fit. None leaves the choice to the library."""

    n_modes: Annotated[
        str | None,
        Option(metavar="N|auto", help="The number of modes. 8 by default, or fewer if need be."),
    ] = None
    distribution: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]KIND",
            help="auto (the default), normal, gamma or skewed. NAME= gives one variable's.",
        ),
    ] = None
    base_period: Annotated[
        str | None,
        Option(metavar="START/END", help="The period that anomalies and terciles refer to."),
    ] = None
    climatology: Annotated[
        bool | None, Option(help="Fit the annual and daily cycles. Automatic by default.")
    ] = None
    trend: Annotated[bool | None, Option(help="Fit a trend. Automatic by default.")] = None

    predictor_lag: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Steps by which --predictors lead; 1 by default."),
    ] = None
    guidance_region: Annotated[
        str | None,
        Option(
            metavar="REGION",
            help="What an index in --guidance is the mean of: all, land, sea, a country or a "
            "polygon file.",
        ),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The options that were given, as keywords of the library's `fit`."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.n_modes not in (None, "auto"):
            if not given["n_modes"].isdecimal():
                raise InputError(f"--n-modes is a whole number or auto, not {self.n_modes!r}.")
            given["n_modes"] = int(given["n_modes"])
        if kinds := self.distribution:
            if all("=" in kind for kind in kinds):
                given["distribution"] = dict(kind.split("=", 1) for kind in kinds)
            elif len(kinds) == 1:
                given["distribution"] = kinds[0]
            else:
                raise InputError("Give --distribution once, or as NAME=gamma for each variable.")
        if self.guidance_region == "all":
            given["guidance_region"] = 1.0  # The same weight everywhere.
        if self.base_period is not None:
            given["base_period"] = parse_period(self.base_period)
        return given


@dataclass(frozen=True)
class Outside:
    """What is known from elsewhere."""

    predictors: Annotated[
        Path | None, Option(metavar="FILE", help="Outside series or a field that drive the modes.")
    ] = None
    guidance: Annotated[
        Path | None, Option(metavar="FILE", help="A dynamical model's forecasts, at any leads.")
    ] = None

    @property
    def paths(self) -> list[Path | None]:
        return [self.predictors, self.guidance]


@dataclass(frozen=True)
class Mapped:
    """What to make of a forecast, or of each one of a hindcast."""

    grid: Annotated[
        str | None,
        Option(metavar="FILE_OR_DEGREES", help="Regrid to a file's places or to a resolution."),
    ] = None
    region: Annotated[
        str | None,
        Option(metavar="COUNTRY_OR_FILE", help="What --grid covers, or else what a map shows."),
    ] = None
    terrain: Annotated[
        str | None,
        Option(
            metavar="FILE|bundled|none",
            help="Heights for places that lack one. By default bundled, where they help.",
        ),
    ] = None
    mask_sea: Annotated[
        bool | None,
        Option("--mask-sea/--no-mask-sea", help="Leave the sea empty. By default, from stations."),
    ] = None
    spatial_mean: Annotated[
        str | None,
        Option(metavar="REGION", help="Average over all, land, sea, a country or a polygon file."),
    ] = None
    rolling_mean: Annotated[
        int | None, Option(metavar="N", min=1, help="Forecast means of N steps, as 3 for seasons.")
    ] = None
    anomaly: Annotated[bool, Option("--anomaly", help="Take away the climatology.")] = False

    def check(self, steps: int) -> None:
        if self.rolling_mean is not None and self.rolling_mean > steps:
            raise InputError(f"--rolling-mean {self.rolling_mean} needs at least as many --steps.")
        if self.grid is None and (self.terrain is not None or self.mask_sea is not None):
            raise InputError("--terrain and --mask-sea are for regridding. Give --grid too.")
        if self.region and self.spatial_mean and not self.grid:
            raise InputError("--region needs --grid. Give --spatial-mean the region itself.")

    def applied(self, forecast: Any, target: Any, heights: Any) -> Any:
        """Takes a `Prediction` or a `Hindcast`, and what was read for --grid and --terrain."""
        if target is not None:
            forecast = forecast.regrid(
                target, region=self.region, terrain=heights, mask_sea=self.mask_sea
            )
        if (region := self.spatial_mean) is not None:
            forecast = forecast.spatial_mean(None if region == "all" else region)
        if self.rolling_mean is not None:
            forecast = forecast.rolling_mean(self.rolling_mean)
        return forecast.anomaly() if self.anomaly else forecast


@dataclass(frozen=True)
class Bulletin:
    """The maps of an outlook."""

    figures: Annotated[Path | None, Option(metavar="DIR", help="Map the first step.")] = None
    skill: Annotated[
        Path | None,
        Option(metavar="FILE", help="Mask the tercile map by what hindcast --scores wrote."),
    ] = None
    title: Annotated[str | None, Option(metavar="TEXT", help="The tercile map's title.")] = None
    word: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Reword the maps, as 'Above normal=Superior'. Repeatable."),
    ] = None

    def check(self, terciles: bool) -> None:
        if (self.skill or self.title) and not (terciles and self.figures):
            raise InputError("--skill and --title are for a map. Give --terciles and --figures.")
        if self.word and not self.figures:
            raise InputError("--word is for the maps. Give --figures too.")
        if bad := [text for text in self.word or () if "=" not in text]:
            raise InputError(f"--word takes a pair such as 'Above normal=Warm', not {bad[0]!r}.")

    @property
    def words(self) -> dict[str, str]:
        return dict(text.split("=", 1) for text in self.word or ())


def parse_period(text: str) -> tuple[Any, Any]:
    ends = text.split("/")
    if len(ends) != 2:
        raise InputError(f"A period is START/END, as 1980/2018 or 1980-06/, not {text!r}.")
    return parse_time(ends[0]), parse_time(ends[1])


def parse_time(text: str) -> int | str | None:
    """A bare number is a year, or a step of an axis that has no dates."""
    return int(text) if text.isdecimal() else text or None


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of options, which typer sees field by field."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {k: p.annotation for k, p in own.items() if is_dataclass(p.annotation)}
    flat = [parameter for name, parameter in own.items() if name not in groups]
    for group in groups.values():
        flat += inspect.signature(group).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run
