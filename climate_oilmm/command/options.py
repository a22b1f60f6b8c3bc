"""The options of each command, as a dataclass whose docstring is the command's help.

An option that was not given is None, unless it names a default.
"""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from typer import Argument, BadParameter, Option

from climate_oilmm.errors import InputError

# An option has an effect only beside all the options of one of its entries.
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    "terrain": [("grid",)],
    "mask_sea": [("grid",)],
    "region": [("grid",), ("terciles", "figures")],
    "skill": [("terciles", "figures")],
    "title": [("terciles", "figures")],
    "word": [("figures",)],
}


def option(metavar: str | None, text: str, *flags: str, default: Any = None, **limits: Any) -> Any:
    return Option(default, *flags, metavar=metavar, help=text, **limits)


def output(text: str, default: Any = ...) -> Any:
    return option("FILE", text, "--out", "-o", default=default)


@dataclass
class Tables:
    """Keywords of `read_stations`."""

    missing: list[str] | None = option("MARK", "An undeclared mark of a gap, as -99.9.")
    stations: Path | None = option("FILE", "Tables: a list of station, lat, lon, elevation.")
    units: list[str] | None = option("[NAME=]TEXT", "Tables: the units, as degC or 'RH=0.1 mm'.")
    trace: list[str] | None = option("NAME=NUMBER", "Tables: the mark of a trace, as RH=-1.")
    ignore: list[str] | None = option("MARK", "Tables: a mark after numbers, as '*'. Repeatable.")
    date_format: str | None = option("FORMAT", "Tables: how dates are spelt, as %d/%m/%Y.")
    decimal: str | None = option("MARK", "Tables: the decimal mark.")
    encoding: str | None = option("NAME", "Tables: the text encoding, if not UTF-8.")
    columns: list[str] | None = option(
        "HEADING=NAME", "Tables: a column's role or new name, as TAG=time. Repeatable.", "--column"
    )
    failed: list[str] | None = option("HEADING=MARKS", "Tables: flags of a gap, as 'Q_TG=1|9'.")
    sheet: list[str] | None = option("NAME", "Tables: a workbook's sheet. Repeatable.")
    skip_rows: int | None = option("N", "Tables: the lines above the headings.", min=0)

    def table_keywords(self, *only: str) -> dict[str, Any]:
        given = chosen(self, Tables)
        if self.units:
            given["units"] = _one_or_each(self.units, "--units", "RH=mm")
        if self.failed:
            given["failed"] = pairs(self.failed, "--failed", "Q_TG=1")
        if self.columns:
            names = pairs(self.columns, "--column", "TAG=time", "(.*)=(.*)")
            given["columns"] = {heading: new or None for heading, new in names.items()}
        if self.trace:
            marks = pairs(self.trace, "--trace", "RH=-1", r"(.*)=(-?\d+\.?\d*)")
            given["trace"] = {heading: float(mark) for heading, mark in marks.items()}
        return {name: value for name, value in given.items() if name in only or not only}


@dataclass
class Reading(Tables):
    """Which data to read, and which part of them."""

    files: list[str] = Argument(
        metavar="FILES", help="netCDF, Zarr, GRIB or tables, or a glob. NAME=FILE names a field."
    )
    variable: list[str] | None = option("NAME", "The variable. Repeatable.", "--variable", "-v")
    period: str | None = option("START/END", "Keep a period, as 1980/2018, 1980-06/ or /2018.")
    lat: tuple[float, float] | None = option("SOUTH NORTH", "Keep these latitudes.")
    lon: tuple[float, float] | None = option("WEST EAST", "Keep these longitudes, as 170 -120.")
    select: list[str] | None = option("DIM=LABEL", "Keep one level or member, as number=0.")
    merge: str | None = option("DIM", "Merge entries that fill one another's gaps, as expver.")
    time_dim: str | None = option("DIM", "The time dimension, if it is not found.")

    def named_files(self) -> dict[str | None, list[str]]:
        """The files of each field that is given as NAME=FILE, or else all of them under None."""
        found: dict[str | None, list[str]] = {}
        for text in self.files:
            pair = None if Path(text).exists() else re.fullmatch(r"(\w+)=(.+)", text)
            found.setdefault(pair[1] if pair else None, []).append(pair[2] if pair else text)
        if None in found and len(found) > 1:
            raise InputError(f"{found[None][0]} has no field's name. Give every file as NAME=FILE.")
        return found


@dataclass
class Fitting:
    """Keywords of `fit`."""

    n_modes: str | None = option("N|auto", "The number of modes; 8 or 12 by default.")
    distribution: list[str] | None = option(
        "[NAME=]KIND",
        "auto (the default), normal, gamma, skewed or floored. NAME= for one variable.",
    )
    base_period: str | None = option("START/END", "The period of anomalies' and terciles' normals.")
    climatology: bool | None = option(None, "Fit annual and daily cycles. Automatic by default.")
    trend: bool | None = option(None, "Fit a trend. Automatic by default.")
    predictor_lag: int | None = option("N", "The lead of --predictors; 1 step by default.", min=0)
    guidance_region: str | None = option(
        "REGION", "What an index in --guidance averages: all, land, sea, a country or polygon file."
    )

    def fit_keywords(self) -> dict[str, Any]:
        given = chosen(self, Fitting)
        if self.n_modes and self.n_modes != "auto":
            if not self.n_modes.isdecimal():
                raise InputError(f"--n-modes is a whole number or auto, not {self.n_modes!r}.")
            given["n_modes"] = int(self.n_modes)
        if self.distribution:
            given["distribution"] = _one_or_each(self.distribution, "--distribution", "NAME=gamma")
        if self.guidance_region == "all":
            given["guidance_region"] = 1.0  # The same weight everywhere.
        if self.base_period is not None:
            given["base_period"] = parse_period(self.base_period)
        return given


@dataclass
class Outside:
    """What is known from elsewhere."""

    predictors: Path | None = option("FILE", "Outside series or a field that drive the modes.")
    guidance: Path | None = option("FILE", "A dynamical model's forecasts, at any leads.")


@dataclass
class Forecasting(Outside, Fitting, Reading):
    """What to make of a forecast, or of each one of a hindcast."""

    steps: int = option("N", "How many steps ahead.", default=12, min=1)
    grid: str | None = option("FILE_OR_DEGREES", "Regrid to a file's places or to a resolution.")
    region: str | None = option("COUNTRY_OR_FILE", "What --grid covers, or else what a map shows.")
    terrain: str | None = option(
        "FILE|bundled|none",
        "Heights for places that lack one. By default bundled, where they help.",
    )
    mask_sea: bool | None = option(None, "Leave the sea empty. By default, from stations.")
    spatial_mean: str | None = option(
        "REGION", "Average over all, land, sea, a country or a polygon file."
    )
    rolling_mean: int | None = option("N", "Forecast means of N steps, as 3 for seasons.", min=1)
    anomaly: bool | None = option(None, "Take away the climatology.", "--anomaly")

    def __post_init__(self) -> None:
        # The library would refuse such mistakes too, but only after the fit.
        if (self.rolling_mean or 0) > self.steps:
            raise InputError(f"--rolling-mean {self.rolling_mean} needs at least as many --steps.")


@dataclass
class DemoCommand:
    """Fit, map and forecast two bundled samples, with no network."""

    out: Path = option("DIR", "The folder to write in.", "--out", "-o", default="demo")


@dataclass
class FitCommand(Outside, Fitting, Reading):
    """Fit a model to a grid or a station network, and save it.

    Example: climate-oilmm fit era5.nc -v t2m --period 1980/2018 -o model.nc
    """

    out: Path = output("The model to write (.nc).")
    figures: Path | None = option("DIR", "Draw the basis, a reconstruction and the latents.")


@dataclass
class OutliersCommand(Fitting, Reading):
    """List the values that the rest of the network makes implausible, the worst first.

    Example: climate-oilmm outliers reports.csv --model march.nc -o suspects.csv
    """

    model: Path | None = option("FILE", "Use this saved model instead of fitting one.")
    out: Path | None = output("Write the list (.csv).", default=None)
    threshold: float = option("X", "In standard deviations.", default=6.0)


@dataclass
class UpdateCommand(Outside, Reading):
    """Take new and late reports into a saved model, without fitting.

    Example: climate-oilmm update reports.csv --model march.nc -o april.nc
    """

    model: Path = option("FILE", "The saved model, which is not changed.", default=...)
    out: Path = output("The new model (.nc).")


@dataclass
class ForecastCommand(Forecasting):
    """Forecast from a saved model, or straight from data.

    Example: climate-oilmm forecast model.nc --steps 6 --rolling-mean 3 --terciles -o outlook.nc
    """

    out: list[Path] = output(".nc, .zarr, .tif, .csv or .cpt. Repeatable.")
    model: Path | None = option("FILE", "Update this saved model with the data instead of fitting.")
    terciles: bool | None = option(None, "Add terciles' chances, edges and normal.", "--terciles")
    percent: bool | None = option(None, "Give anomalies in percent of normal.", "--percent")
    quantile: list[float] | None = option("Q", "Add a quantile, as 0.9. Repeatable.")
    reporting: int | None = option("N", "Keep stations with a value in the last N steps.", min=1)
    tidy: bool | None = option(None, "Give each value a row of a .csv.", "--tidy")
    celsius: bool | None = option(None, "Give temperatures in degC.", "--celsius")
    figures: Path | None = option("DIR", "Map the first step.")
    skill: Path | None = option("FILE", "Mask the tercile map by what hindcast --scores wrote.")
    title: str | None = option("TEXT", "The tercile map's title.")
    word: list[str] | None = option("OLD=NEW", "Reword the maps, as Stations=Sitios. Repeatable.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(0 < level < 1 for level in self.quantile or ()):
            raise InputError("A --quantile lies between 0 and 1, as 0.9 does.")


@dataclass
class _Issued:
    """A base, since its argument comes before FILES."""

    outlook: Path = Argument(metavar="OUTLOOK", help="The .nc or .zarr of forecast --terciles.")


@dataclass
class VerifyCommand(Reading, _Issued):
    """Score an outlook's file against the observations in FILES, with no model.

    Example: climate-oilmm verify outlook.nc reports.csv -o scores.csv
    """

    out: Path | None = output("Each value's scores: .nc, .zarr or .csv.", default=None)


@dataclass
class FillCommand(Fitting, Reading):
    """Fill the gaps in a record, with their uncertainty.

    Example: climate-oilmm fill values.csv --stations sites.csv -o filled.csv
    """

    out: Path = output("The result: .nc, .zarr, .csv or .cpt.")
    model: Path | None = option("FILE", "Use this saved model instead of fitting one.")


@dataclass
class HindcastCommand(Forecasting):
    """Score forecasts of the past against the usual baselines.

    Example: climate-oilmm hindcast sst.nc --start 1999 --every 5 --scores scores.nc
    """

    start: str | None = option("TIME", "The first time to forecast, as 1999-07.")
    leave_out: int | None = option("N", "Cross-validate, leaving out N years at a time.", min=1)
    every: int = option("N", "Steps between forecasts.", default=1, min=1)
    refit_every: int | None = option("N", "Steps between fits. One fit by default.", min=1)
    out: Path | None = output("The forecasts: .nc or .zarr.", default=None)
    scores: Path | None = option("FILE", "Scores by lead, season and place: .nc or .zarr.")
    figures: Path | None = option("DIR", "Draw the skill by lead.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start is None and self.leave_out is None:
            raise BadParameter("Give it, or --leave-out.", param_hint="'--start'")


def chosen(given: Any, group: Any) -> dict[str, Any]:
    """The options of a group that were given."""
    names = {field.name for field in fields(group)}
    return {key: value for key, value in vars(given).items() if key in names and value is not None}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse(names: Any, reason: str) -> None:
    """Raise for options that would have no effect."""
    for name in names:
        raise InputError(f"{flag(name)} does not apply: {reason}. Leave it out.")


def check_needs(given: Any) -> None:
    names = set(chosen(given, given))
    for name in sorted(names & set(_NEEDS)):
        offered = [others for others in _NEEDS[name] if set(others) <= set(vars(given))]
        if not any(map(names.issuperset, offered)):
            remedy = ", or ".join(" and ".join(map(flag, others)) for others in offered)
            raise InputError(f"{flag(name)} does nothing alone. Give {remedy} too.")


def pairs(texts: list[str] | None, name: str, example: str, form: str = "(.*?)=(.*)") -> dict:
    found = {}
    for text in texts or ():
        if not (match := re.fullmatch(form, text)):
            raise InputError(f"{name} takes a pair such as {example}, not {text!r}.")
        found[match[1]] = match[2]
    return found


def _one_or_each(texts: list[str], name: str, example: str) -> str | dict[str, str]:
    """One value for all variables, or one for each."""
    return texts[0] if len(texts) == 1 and "=" not in texts[0] else pairs(texts, name, example)


def parse_period(text: str) -> tuple[Any, Any]:
    ends = text.split("/")
    if len(ends) != 2:
        raise InputError(f"A period is START/END, as 1980/2018 or 1980-06/, not {text!r}.")
    return parse_time(ends[0]), parse_time(ends[1])


def parse_time(text: str | None) -> int | str | None:
    """A bare number is a year, or a step of an axis that has no dates."""
    return int(text) if text and text.isdecimal() else text or None
