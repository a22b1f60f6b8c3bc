"""The commands. Each imports the library when it runs, so that `--help` is quick."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

import climate_oilmm as co
from climate_oilmm.command.options import Bulletin, Fitting, InputFile, Mapped, Outside
from climate_oilmm.errors import InputError


def demo(
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="The folder to write in.")
    ] = Path("demo"),
) -> None:
    """Fit, map and forecast two bundled samples, with no network."""
    from climate_oilmm.command import inputs, outputs

    outputs.check_figures(out, [])
    out.mkdir(parents=True, exist_ok=True)

    inputs.say("1. A grid: North American air temperature (Met Office, scenario A1B).")
    inputs.say("   These are annual means of climate model output, not observations.")
    grid = co.catalog.open("north_america")
    fitted = inputs.Data(grid, "air_temperature", "time").fit()
    model = co.Model(fitted)
    model.save(out / "model.nc")
    outputs.wrote(out / "model.nc", "the fitted model")
    outputs.draw_model(model, fitted.layout, grid, out)
    forecast = model.forecast(10).to_dataset()
    outputs.save_result(forecast, out / "forecast.nc", "the next 10 years, mean and spread")

    inputs.say("\n2. Stations with gaps: observed monthly maximum temperature in Colorado (NCAR).")
    stations = co.catalog.open("colorado").sel(time=slice("1968", "1997"))
    model = co.Model(inputs.Data(stations, "tmax", "time").fit())
    outlook = model.forecast(3).regrid(co.catalog.open("colorado_elevation"))
    what = "the next 3 months on a 4 km elevation grid"
    outputs.save_result(outlook.to_dataset(), out / "colorado_forecast.nc", what)
    what = "the first month's mean and spread"
    outputs.save_figure(outlook.plot.map(), out / "colorado_forecast.png", what)

    inputs.say("\nNext, on a file of your own: climate-oilmm forecast FILE --out forecast.nc")


def fit(
    source: InputFile,
    fitting: Fitting,
    outside: Outside,
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The model to write (.nc).")],
    figures: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the basis, a reconstruction and the latents.")
    ] = None,
) -> None:
    """Fit a model to a grid or a station network, and save it.

    Example: climate-oilmm fit era5.nc -v t2m --period 1980/2018 -o model.nc
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination

    paths = inputs.input_paths(source, *outside.paths)
    check_destination(out, paths, [".nc"])
    outputs.check_figures(figures, paths)
    options = fitting.keywords() | inputs.read_outside(outside, source)
    data = inputs.read_data(source)
    if figures is not None:
        for places in data.field().layout.place_sets:
            outputs.require_map(places, "--figures")
    fitted = data.fit(**options)
    model = co.Model(fitted)
    model.save(out)
    echo(repr(model))
    outputs.wrote(out, "the fitted model")
    if figures is not None:
        outputs.draw_model(model, fitted.layout, data.dataset, figures)


def update(
    source: InputFile,
    outside: Outside,
    model: Annotated[Path, Option(metavar="FILE", help="The saved model, which is not changed.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="The new model (.nc).")],
) -> None:
    """Take new and late reports into a saved model, without fitting.

    Example: climate-oilmm update reports.csv --model march.nc -o april.nc
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination

    check_destination(out, inputs.input_paths(source, model, *outside.paths), [".nc"])
    saved = inputs.load_model(model, Fitting())
    data = inputs.read_data(source, saved, only_new=True)
    updated = data.update(saved, **inputs.read_outside(outside, source))
    co.Model(updated).save(out)
    outputs.wrote(out, f"the model, up to {updated.time.label(-1)}")


def outliers(
    source: InputFile,
    fitting: Fitting,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Use this saved model instead of fitting one.")
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write the list (.csv).")
    ] = None,
    threshold: Annotated[float, Option(metavar="X", help="In standard deviations.")] = 6.0,
) -> None:
    """List the values that the rest of the network makes implausible, the worst first.

    Example: climate-oilmm outliers reports.csv --model march.nc -o suspects.csv
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination
    from climate_oilmm.files.tables.writer import write_table

    if out is not None:
        check_destination(out, inputs.input_paths(source, model), [".csv"])
    options = fitting.keywords()
    saved = inputs.load_model(model, fitting) if model else None
    data = inputs.read_data(source, saved)
    fitted = saved or data.fit(**options)
    table = co.Model(fitted).outliers(data.dataset, threshold=threshold)
    if out is not None:
        write_table(table, out)
        outputs.wrote(out, "1 suspect value" if len(table) == 1 else f"{len(table)} suspect values")
    else:
        echo(table.to_string(index=False) if len(table) else "No value is suspect.")


def forecast(
    source: InputFile,
    fitting: Fitting,
    outside: Outside,
    mapping: Mapped,
    bulletin: Bulletin,
    out: Annotated[
        list[Path],
        Option("--out", "-o", metavar="FILE", help=".nc, .zarr, .tif, .csv or .cpt. Repeatable."),
    ],
    steps: Annotated[int, Option(metavar="N", min=1, help="How many steps ahead.")] = 12,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="Update this saved model with the data instead of fitting."),
    ] = None,
    terciles: Annotated[
        bool, Option("--terciles", help="Add the terciles' chances and edges, and the normal.")
    ] = False,
    percent: Annotated[
        bool, Option("--percent", help="Give amounts as anomalies in percent of normal.")
    ] = False,
    quantile: Annotated[
        list[float] | None, Option(metavar="Q", help="Add a quantile, as 0.9. May be repeated.")
    ] = None,
    reporting: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Leave out stations with no value in the last N steps."),
    ] = None,
    tidy: Annotated[bool, Option("--tidy", help="Give each value a row of a .csv.")] = False,
    celsius: Annotated[bool, Option("--celsius", help="Give temperatures in degC.")] = False,
) -> None:
    """Forecast from a saved model, or straight from data.

    Example: climate-oilmm forecast model.nc --steps 6 --rolling-mean 3 --terciles -o outlook.nc
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.field.cf.units import temperature_unit
    from climate_oilmm.files.results import check_destination
    from climate_oilmm.model.prediction.prediction import in_celsius, outlooks

    figures = bulletin.figures
    others = (model, mapping.grid, mapping.terrain, bulletin.skill, *outside.paths)
    paths = inputs.input_paths(source, *others)
    for path in out:
        check_destination(path, paths)
    outputs.check_figures(figures, paths)
    mapping.check(steps)
    bulletin.check(terciles)
    suffixes = {path.suffix.lower() for path in out}
    if tidy and ".csv" not in suffixes:
        raise InputError("--tidy is a form of table. Give --out a name that ends in .csv.")
    if mapping.spatial_mean and (figures or suffixes - {".nc", ".zarr", ".csv"}):
        raise InputError(
            "--spatial-mean leaves no places. Write .nc, .zarr or .csv, with no --figures."
        )
    if mapping.region and not (mapping.grid or (figures and terciles)):
        raise InputError("--region is for a grid or a map. Give --grid, or --terciles --figures.")
    if reporting and (mapping.grid or mapping.spatial_mean or mapping.region):
        raise InputError("--reporting is for the stations themselves, not for a grid or a region.")
    if not all(0 < level < 1 for level in quantile or ()):
        raise InputError("A --quantile lies between 0 and 1, as 0.9 does.")
    options = fitting.keywords()
    given = inputs.read_outside(outside, source)
    target = None if mapping.grid is None else inputs.read_target(mapping.grid, source)
    heights = inputs.read_terrain(mapping.terrain)
    skill = inputs.read_skill(bulletin.skill)

    # The places are checked first, so that a wrong --out does not cost a fit.
    saved = inputs.load_model(model, fitting) if model else None
    data = None
    if saved is None and inputs.is_model(source):
        saved = inputs.load_source_model(source, fitting)
        whole = saved.layout
    else:
        data = inputs.read_data(source, saved, only_new=True)
        whole = (saved or data.field()).layout
    fields = inputs.chosen_fields(whole, source)
    layouts = {field: whole.only(field) if field else whole for field in fields}
    for field, layout in layouts.items():
        if reporting and len(layout.places.dims) != 1:
            raise InputError("--reporting is for stations, and this is a grid. Leave it out.")
        units = [temperature_unit(block.attrs.get("units")) for block in whole.blocks]
        if celsius and not any(units):
            raise InputError("--celsius needs a variable whose units are K, degF or degC.")
        for path in out:
            check_destination(outputs.of_field(path, field, fields), paths)
            if not mapping.spatial_mean:
                outputs.check_places(path, layout.places, target, figures)
    fitted = saved
    if data is not None:
        fitted = data.update(saved, **given) if saved else data.fit(**options, **given)
        given = {"guidance": given.get("guidance")}
    assert fitted is not None

    forecasts = co.Model(fitted).forecast(steps, **given)
    what = f"the forecast for {outputs.period_of(fitted.time.following(steps))}"
    for field, layout in layouts.items():
        own = forecasts[field] if field else forecasts
        values = replace(mapping, anomaly=False).applied(own, target, heights)
        values = in_celsius(values) if celsius else values
        outlook = values.anomaly(percent=percent) if percent or mapping.anomaly else values
        issued = outlooks(outlook) if terciles else {}
        result = outputs.outlook_dataset(outlook, values, layout, issued, quantile or ())
        mask: Any = None if mapping.grid else mapping.region
        if reporting is not None:
            mask = outputs.reporting_stations(co.Model(fitted), reporting, layout)
            result = result.isel({layout.places.dims[0]: mask.to_numpy()})
        groups = outputs.outlook_groups(issued) if issued else None
        for path in out:
            path = outputs.of_field(path, field, fields)
            writing: dict = {"first": layout.time_dim, "tidy": tidy, "groups": groups}
            held = outputs.held_by(path, result, list(issued))
            outputs.save_result(held, path, what, source, **writing)
        tag = f"_{field}" if len(fields) > 1 else ""
        drawn = {"mask": mask, "skill": skill} if terciles else None
        outputs.draw_outlook(outlook, layout, bulletin, tag, drawn)


def fill(
    source: InputFile,
    fitting: Fitting,
    out: Annotated[
        Path, Option("--out", "-o", metavar="FILE", help="The result: .nc, .zarr, .csv or .cpt.")
    ],
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Use this saved model instead of fitting one.")
    ] = None,
) -> None:
    """Fill the gaps in a record, with their uncertainty.

    Example: climate-oilmm fill values.csv --stations sites.csv -o filled.csv
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination, check_format

    check_destination(out, inputs.input_paths(source, model))
    options = fitting.keywords()
    saved = inputs.load_model(model, fitting) if model else None
    data = inputs.read_data(source, saved)
    layout = data.field().layout
    fields = inputs.chosen_fields(layout, source)
    for field in fields:
        check_destination(outputs.of_field(out, field, fields), inputs.input_paths(source, model))
        check_format(out, (layout.only(field) if field else layout).places)
    fitted = saved or data.fit(**options)
    filled = co.Model(fitted).fill(data.dataset)
    what = "the record with its gaps filled, their spread, and a flag on each"
    for field in fields:
        result = (filled[field] if field else filled).to_dataset()
        path = outputs.of_field(out, field, fields)
        outputs.save_result(result, path, what, source, first=fitted.layout.time_dim)


def catalog(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A data set to describe.")] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Fetch it, and write .nc, .zarr, .csv or .cpt."),
    ] = None,
) -> None:
    """List the named data sets, describe one, or write one to a file.

    Example: climate-oilmm catalog colorado -o colorado.nc
    """
    entries = co.catalog.entries().set_index("name")
    if name is None:
        if out is not None:
            raise InputError(f"Name the data set to write: {', '.join(entries.index)}.")
        name_width = entries.index.str.len().max()
        found_width = entries.found.str.len().max()
        for key, entry in entries.iterrows():
            echo(f"{key:{name_width}}  {entry.found:{found_width}}  {entry.title}")
        return
    if name not in entries.index:
        raise InputError(f"The catalog has no {name!r}. Choose from: {', '.join(entries.index)}.")
    for key, value in entries.loc[name].items():
        if value:
            echo(f"{key + ':':10}{value}")
    if out is not None:
        from climate_oilmm.command import outputs
        from climate_oilmm.files.results import check_destination

        check_destination(out, [])
        data = co.catalog.open(name)
        for variable in data.coords.variables.values():
            if variable.dtype.kind in "OU" and isinstance(variable.to_numpy().flat[0], str):
                # Characters, unlike netCDF-4 strings, are labels to CF checkers and to CDO.
                variable.encoding["dtype"] = "S1"
        outputs.save_result(
            data, out, "the data set", first="time" if "time" in data.dims else None
        )
