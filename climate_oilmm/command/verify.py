"""`climate-oilmm verify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from climate_oilmm.command.options import InputFile
from climate_oilmm.errors import InputError


def verify(
    outlook: Annotated[
        Path, Argument(metavar="OUTLOOK", help="What forecast --terciles wrote: .nc or .zarr.")
    ],
    source: InputFile,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Each value's scores: .nc, .zarr or .csv."),
    ] = None,
) -> None:
    """Score an outlook's file against the observations in FILES, with no model.

    Example: climate-oilmm verify outlook.nc reports.csv -o scores.csv
    """
    from climate_oilmm.command import inputs, outputs
    from climate_oilmm.files.results import check_destination, check_format
    from climate_oilmm.model.prediction.outlook import joined

    if out is not None:
        check_destination(out, inputs.input_paths(source, outlook), [".nc", ".zarr", ".csv"])
    outlooks = inputs.read_outlooks(outlook)
    layout = next(iter(outlooks.values())).observing.layout
    if out is not None:
        check_format(out, layout.places)
    names = source.variable or list(outlooks)
    if len(names) != len(outlooks):
        raise InputError(f"The outlook is of {', '.join(outlooks)}. Give -v once for each.")
    data = inputs.read_data(replace(source, variable=names)).dataset
    if isinstance(data, dict):
        raise InputError("An outlook is of one field. Name its observations' file without NAME=.")
    data = data.rename_vars(dict(zip(names, outlooks, strict=True)))
    results = {name: each.verify(data) for name, each in outlooks.items()}
    table = outputs.score_table(outlooks, results)
    echo(table.to_string(float_format="{:.3f}".format, na_rep=""))
    if out is not None:
        what = "each value's scores"
        outputs.save_result(joined(results), out, what, source, first=layout.time_dim)
