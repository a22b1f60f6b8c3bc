"""`climate-oilmm catalog`, which stands apart so that a listing need not import the model."""

from pathlib import Path

from typer import Argument, echo

import climate_oilmm as co
from climate_oilmm.command.options import output
from climate_oilmm.errors import InputError


def catalog(
    name: str | None = Argument(None, metavar="[NAME]", help="A data set to describe."),
    out: Path | None = output("Fetch it, and write .nc, .zarr, .csv or .cpt.", default=None),
) -> None:
    """List the named data sets, describe one, or write one to a file.

    Example: climate-oilmm catalog colorado -o colorado.nc
    """
    entries = co.catalog.entries().set_index("name")
    if name is None and out is None:
        for key, entry in entries.iterrows():
            echo(f"{key:20}{entry.found:20}{entry.title}")
        return
    if name is None or name not in entries.index:
        problem = f"The catalog has no {name!r}" if name else "Name the data set to write"
        raise InputError(f"{problem}. Choose from: {', '.join(entries.index)}.")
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
        outputs.save_result(data, out, "the data set")
