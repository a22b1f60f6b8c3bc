"""`climate-oilmm catalog`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from climate_oilmm.errors import InputError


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
    from climate_oilmm import catalog as library

    entries = library.entries().set_index("name")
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
        from climate_oilmm.command.outputs import save_result
        from climate_oilmm.files.results import RESULT_SUFFIXES, check_destination

        check_destination(out, [], RESULT_SUFFIXES)
        data = library.open(name)
        for variable in data.coords.variables.values():
            if variable.dtype.kind in "OU" and isinstance(variable.to_numpy().flat[0], str):
                # Characters, unlike netCDF-4 strings, are labels to CF checkers and to CDO.
                variable.encoding["dtype"] = "S1"
        save_result(data, out, "the data set", first="time" if "time" in data.dims else None)
