"""`climate-oilmm forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from climate_oilmm.command.options import Fitting, Mapped, Outside, Source
from climate_oilmm.errors import InputError

if TYPE_CHECKING:
    from climate_oilmm.model.prediction.prediction import Prediction


def forecast(
    source: Source,
    fitting: Fitting,
    outside: Outside,
    mapping: Mapped,
    out: Annotated[
        Path,
        Option("--out", "-o", metavar="FILE", help="The forecast: .nc, .zarr, .tif, .csv, .cpt."),
    ],
    steps: Annotated[int, Option(metavar="N", min=1, help="How many steps ahead.")] = 12,
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="Update this saved model with the data instead of fitting."),
    ] = None,
    terciles: Annotated[
        bool, Option("--terciles", help="Add the chances of below, near and above normal.")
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
    figures: Annotated[Path | None, Option(metavar="DIR", help="Map the first step.")] = None,
) -> None:
    """Forecast from a saved model, or straight from data.

    Example: climate-oilmm forecast model.nc --steps 6 --rolling-mean 3 --terciles -o outlook.nc
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.field import Layout, Places
    from climate_oilmm.files.results import RESULT_SUFFIXES, check_destination, check_format
    from climate_oilmm.model.model import fitted_of

    paths = inputs.input_paths(source, model, mapping.grid, mapping.terrain, *outside.paths)
    check_destination(out, paths, RESULT_SUFFIXES)
    outputs.check_figures(figures, paths)
    mapping.check(steps)
    if tidy and out.suffix.lower() != ".csv":
        raise InputError("--tidy is a form of table. Give --out a name that ends in .csv.")
    if mapping.spatial_mean and (figures or out.suffix.lower() not in (".nc", ".zarr")):
        raise InputError("--spatial-mean leaves no places. Write .nc or .zarr, with no --figures.")
    if reporting and (mapping.grid or mapping.spatial_mean):
        raise InputError("--reporting is for the stations themselves, not for a grid or a mean.")
    if not all(0 < level < 1 for level in quantile or ()):
        raise InputError("A --quantile lies between 0 and 1, as 0.9 does.")
    options = fitting.keywords()
    given = inputs.read_outside(outside, source)
    target = None if mapping.grid is None else inputs.read_target(mapping.grid, source)
    heights = inputs.read_terrain(mapping.terrain)
    ahead = {"guidance": given.get("guidance")}

    def check_places(layout: Layout) -> None:
        if target is not None or figures is not None:
            outputs.require_map(layout.places, "--figures" if target is None else "--grid")
        if isinstance(target, float):
            check_format(out, None)
        else:
            check_format(out, layout.places if target is None else Places.of(target))

    if model is None and inputs.is_model(source):
        fitted = inputs.load_source_model(source, fitting)
        ahead = {**given}
        check_places(fitted_of(fitted).layout)
    elif model is None:
        data = inputs.read_data(source)
        check_places(data.field().layout)
        fitted = data.fit(**options, **given)
    else:
        saved = inputs.load_model(model, fitting)
        check_places(fitted_of(saved).layout)
        data = inputs.read_data(source, saved, only_new=True)
        data.announce("Updating")
        fitted = saved.update(data.dataset, **given)

    outlook = mapping.applied(fitted.forecast(steps, **ahead), target, heights)
    outlook = outlook.anomaly(percent=True) if percent else outlook
    result = outputs.outlook_dataset(outlook, terciles=terciles, quantiles=quantile or ())
    mask = None
    if reporting is not None:
        if len(dims := fitted_of(fitted).layout.places.dims) != 1:
            raise InputError("--reporting is for stations, and this is a grid. Leave it out.")
        found = fitted.reporting(reporting)
        mask = found.to_dataarray().any("variable") if hasattr(found, "data_vars") else found
        result = result.isel({dims[0]: mask.to_numpy()})
    what = f"the forecast for {outputs.period_of(outlook)}"
    outputs.save_result(
        result, out, what, source, first=fitted_of(fitted).layout.time_dim, tidy=tidy
    )
    if figures is not None:
        _draw(outlook, figures, terciles, mask)


def _draw(outlook: "Prediction", folder: Path, terciles: bool, mask: object) -> None:
    from climate_oilmm.command.outputs import figure_names, save_figure
    from climate_oilmm.model.prediction.prediction import layout_of

    for name, tag in figure_names(layout_of(outlook)):
        figure = outlook.plot.map(variable=name)
        save_figure(figure, folder / f"forecast{tag}.png", "the first step's mean and spread")
        if terciles:
            figure = outlook.plot.terciles(variable=name, mask=mask)
            save_figure(figure, folder / f"terciles{tag}.png", "the first step's likeliest tercile")
