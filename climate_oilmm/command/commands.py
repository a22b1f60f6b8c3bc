"""The commands, each of which turns its options into calls of the library."""

from dataclasses import replace
from functools import partial
from typing import Any

from typer import echo

import climate_oilmm as co
from climate_oilmm.command import inputs, options, outputs
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.field.time.axis import period_name
from climate_oilmm.files.results import RESULT_SUFFIXES, check_folder, check_format
from climate_oilmm.files.tables.writer import write_table
from climate_oilmm.model.prediction.outlook import joined
from climate_oilmm.model.prediction.prediction import in_celsius, outlooks

_PLACELESS_SUFFIXES = (".nc", ".zarr", ".csv")


def demo(given: options.DemoCommand) -> None:
    out = given.out
    check_folder(out, [])
    out.mkdir(parents=True, exist_ok=True)

    inputs.say("1. A grid: North American air temperature (Met Office, scenario A1B).")
    inputs.say("   These are annual means of climate model output, not observations.")
    grid = inputs.InputData(co.catalog.open("north_america"), "air_temperature")
    model = co.Model(grid.fit())
    outputs.save_model(model, out / "model.nc", "the fitted model")
    outputs.draw_model(model, grid, out)
    forecast = model.forecast(10).to_dataset()
    outputs.save_result(forecast, out / "forecast.nc", "the next 10 years, mean and spread")

    inputs.say("\n2. Stations with gaps: observed monthly maximum temperature in Colorado (NCAR).")
    stations = co.catalog.open("colorado").sel(time=slice("1968", "1997"))
    model = co.Model(inputs.InputData(stations, "tmax").fit())
    outlook = model.forecast(3).regrid(co.catalog.open("colorado_elevation"))
    what = "the next 3 months on a 4 km elevation grid"
    outputs.save_result(outlook.to_dataset(), out / "colorado_forecast.nc", what)
    what = "the first month's mean and spread"
    outputs.save_figure(outlook.plot.map(), out / "colorado_forecast.png", what)

    inputs.say("\nNext, on a file of your own: climate-oilmm forecast FILE --out forecast.nc")


def fit(given: options.FitCommand) -> None:
    outputs.check_paths(given, [given.out], [".nc"])
    keywords = given.fit_keywords() | inputs.read_outside(given)
    data = inputs.read_data(given)
    if given.figures:
        _require_positions(data.field.layout, "--figures")
    model = co.Model(data.fit(**keywords))
    outputs.save_model(model, given.out, "the fitted model")
    echo(repr(model))
    if given.figures:
        outputs.draw_model(model, data, given.figures)


def update(given: options.UpdateCommand) -> None:
    outputs.check_paths(given, [given.out], [".nc"])
    saved = inputs.load_model(given.model, given)
    data = inputs.read_data(given, saved, only_new=True)
    updated = data.update(saved, **inputs.read_outside(given))
    outputs.save_model(co.Model(updated), given.out, f"the model, up to {updated.time.label(-1)}")


def outliers(given: options.OutliersCommand) -> None:
    outputs.check_paths(given, [given.out], [".csv"])
    saved = inputs.load_model(given.model, given) if given.model else None
    data = inputs.read_data(given, saved)
    model = co.Model(saved or data.fit(**given.fit_keywords()))
    table = model.outliers(data.dataset, threshold=given.threshold)
    if given.out:
        write_table(table, given.out)
        outputs.wrote(given.out, f"{len(table)} suspect {'value' if len(table) == 1 else 'values'}")
    else:
        echo(table.to_string(index=False) if len(table) else "No value is suspect.")


def fill(given: options.FillCommand) -> None:
    outputs.check_paths(given, [given.out])
    saved = inputs.load_model(given.model, given) if given.model else None
    data = inputs.read_data(given, saved)
    layouts = inputs.chosen_fields(data.field.layout, given)
    paths = {field: outputs.of_field(given.out, field, layouts) for field in layouts}
    outputs.check_paths(given, list(paths.values()))
    for layout in layouts.values():
        check_format(given.out, layout.places)
    filled = co.Model(saved or data.fit(**given.fit_keywords())).fill(data.dataset)
    what = "the record with its gaps filled, their spread, and a flag on each"
    for field, path in paths.items():
        result = (filled[field] if field else filled).to_dataset()
        outputs.save_result(result, path, what, given, first=layouts[field].time_dim)


def forecast(given: options.ForecastCommand) -> None:
    suffixes = _PLACELESS_SUFFIXES if given.spatial_mean else RESULT_SUFFIXES
    outputs.check_paths(given, given.out, suffixes)
    words = options.pairs(given.word, "--word", "'Above normal=Warm'")
    outside = inputs.read_outside(given)
    regridding = inputs.read_regridding(given)
    skill = inputs.read_skill(given.skill) if given.skill else None

    if inputs.is_model(given) and not given.model:
        fitted = inputs.load_source_model(given)
        layouts = _checked_fields(given, fitted.layout, regridding)
    else:
        saved = inputs.load_model(given.model, given) if given.model else None
        data = inputs.read_data(given, saved, only_new=True)
        layouts = _checked_fields(given, (saved or data.field).layout, regridding)
        learn = partial(data.update, saved) if saved else data.fit
        fitted = learn(**given.fit_keywords(), **outside)
        # Predictors that came with the data are their past, and no scenario.
        outside.pop("predictors", None)

    model = co.Model(fitted)
    forecasts = model.forecast(given.steps, **outside)
    what = f"the forecast for {period_name(fitted.time.following(given.steps))}"
    for field, layout in layouts.items():
        values = _mapped(forecasts[field] if field else forecasts, given, regridding)
        values = in_celsius(values) if given.celsius else values
        as_anomaly = given.percent or given.anomaly
        outlook = values.anomaly(percent=bool(given.percent)) if as_anomaly else values
        issued = outlooks(outlook) if given.terciles else {}
        result = outputs.outlook_dataset(outlook, values, layout, issued, given.quantile or [])
        mask: Any = None if given.grid else given.region
        if given.reporting:
            mask = outputs.reporting_stations(model, given.reporting, layout)
            result = result.isel({layout.places.dims[0]: mask.to_numpy()})
        for path in given.out:
            path = outputs.of_field(path, field, layouts)
            outputs.save_result(result, path, what, given, first=layout.time_dim, issued=issued)
        if given.figures:
            names = [name for each in layouts.values() for name in each.names]
            for name in layout.names:
                figure = outlook.plot.map(variable=name, words=words)
                path = outputs.of_field(given.figures / "forecast.png", name, names)
                outputs.save_figure(figure, path, "the first step's mean and spread")
                if given.terciles:
                    figure = outlook.plot.terciles(
                        variable=name, title=given.title, words=words, mask=mask, skill=skill
                    )
                    path = outputs.of_field(given.figures / "terciles.png", name, names)
                    outputs.save_figure(figure, path, "the first step's likeliest tercile")


def hindcast(given: options.HindcastCommand) -> None:
    outputs.check_paths(given, [given.out, given.scores], [".nc", ".zarr"])
    if given.out and given.scores and given.out.resolve() == given.scores.resolve():
        raise InputError(f"--out and --scores are both {given.out}. Give each a name of its own.")
    keywords = given.fit_keywords() | inputs.read_outside(given)
    regridding = inputs.read_regridding(given)
    data = inputs.read_data(given)
    (field, layout), *others = inputs.chosen_fields(data.field.layout, given).items()
    if others:
        raise InputError(f"A hindcast scores one of the fields. Name it, as in -v {field}.")
    data.announce("Hindcasting")
    past = co.hindcast(
        data.dataset,
        data.variable,
        start=options.parse_time(given.start),
        leave_out=given.leave_out,
        steps=given.steps,
        every=given.every,
        refit_every=given.refit_every,
        time_dim=data.time_dim,
        **keywords,
    )
    past = _mapped(past[field] if field else past, given, regridding)
    past = past.anomaly() if given.anomaly else past
    if given.out:
        what = "the forecasts by start and lead"
        outputs.save_result(past.to_dataset(), given.out, what, given, first=None)
    outputs.show(past.summary())
    if given.scores:
        scores = outputs.scores_for_cdo(past.scores())
        outputs.save_result(scores, given.scores, "the scores", given, first="lead")
    if given.figures:
        for name in layout.names:
            figure = past.plot.skill(variable=name)
            path = outputs.of_field(given.figures / "skill.png", name, layout.names)
            outputs.save_figure(figure, path, "skill by lead, beside the baselines")


def verify(given: options.VerifyCommand) -> None:
    outputs.check_paths(given, [given.out], _PLACELESS_SUFFIXES)
    issued = inputs.read_outlooks(given.outlook)
    layout = next(iter(issued.values())).observing.layout
    if given.out:
        check_format(given.out, layout.places)
    names = given.variable or list(issued)
    if len(names) != len(issued):
        raise InputError(f"The outlook is of {', '.join(issued)}. Give -v once for each.")
    data = inputs.read_data(replace(given, variable=names)).dataset
    if isinstance(data, dict):
        raise InputError("An outlook is of one field. Name its observations' file without NAME=.")
    data = data.rename_vars(dict(zip(names, issued, strict=True)))
    results = {name: outlook.verify(data) for name, outlook in issued.items()}
    outputs.show(outputs.score_table(issued, results))
    if given.out:
        what = "each value's scores"
        outputs.save_result(joined(results), given.out, what, given, first=layout.time_dim)


def _mapped(forecast: Any, given: options.Forecasting, regridding: dict[str, Any]) -> Any:
    """A `Prediction` or a `Hindcast` under the maps that were asked for."""
    if regridding:
        forecast = forecast.regrid(**regridding)
    if region := given.spatial_mean:
        forecast = forecast.spatial_mean(None if region == "all" else region)
    return forecast.rolling_mean(given.rolling_mean) if given.rolling_mean else forecast


def _checked_fields(
    given: options.ForecastCommand, whole: Layout, regridding: dict[str, Any]
) -> dict[str | None, Layout]:
    """The fields to forecast. They are checked before the fit, so that a mistake costs none."""
    if given.tidy and not any(path.suffix.lower() == ".csv" for path in given.out):
        options.refuse(["tidy"], "no --out ends in .csv")
    if given.celsius and not any(temperature_unit(b.attrs.get("units")) for b in whole.blocks):
        options.refuse(["celsius"], "no variable is in K, degF or degC")
    if given.spatial_mean and given.figures:
        options.refuse(["figures"], "--spatial-mean leaves no places to map")
    layouts = inputs.chosen_fields(whole, given)
    for field, layout in layouts.items():
        places: Places | None = layout.places
        mapped = given.grid or given.spatial_mean or given.region
        if given.reporting and (mapped or len(layout.places.dims) != 1):
            options.refuse(["reporting"], "it is for stations, not for a grid or a region")
        if given.grid or given.figures:
            _require_positions(layout, "--grid" if given.grid else "--figures")
        if (target := regridding.get("target")) is not None:
            places = None if isinstance(target, float) else Places.of(target)
        outputs.check_paths(given, [outputs.of_field(path, field, layouts) for path in given.out])
        for path in () if given.spatial_mean else given.out:
            check_format(path, places)
    return layouts


def _require_positions(layout: Layout, option: str) -> None:
    if any(places.kind == "unlocated" for places in layout.place_sets):
        raise InputError(
            f"{option} needs latitudes and longitudes, and the data have none. For a CSV table, "
            "give them with --stations."
        )
