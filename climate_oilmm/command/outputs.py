"""Writing a command's results and figures, and saying what was written."""

import json
import sys
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from tqdm.dask import TqdmCallback
from typer import echo

from climate_oilmm.command.inputs import InputData
from climate_oilmm.command.options import Reading, chosen
from climate_oilmm.field import Layout
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.field.time.axis import period_name
from climate_oilmm.files import results
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.opening import find_files
from climate_oilmm.model.model import Model
from climate_oilmm.model.prediction.affine import Windows
from climate_oilmm.model.prediction.outlook import Outlook
from climate_oilmm.model.prediction.prediction import Prediction
from climate_oilmm.model.prediction.terciles import EDGES

_INPUTS = ("stations", "model", "outlook", "predictors", "guidance", "grid", "terrain", "skill")
_TERCILES = {"below": "lower", "normal": "middle", "above": "upper"}


def check_paths(
    given: Reading, paths: Sequence[Path | None], suffixes: Sequence[str] = results.RESULT_SUFFIXES
) -> None:
    """Raise unless the results and any figures can be written, without harm to an input."""
    named = chosen(given, given)
    inputs = find_files([file for files in given.named_files().values() for file in files])
    inputs += [Path(named[name]) for name in _INPUTS if name in named]
    for path in filter(None, paths):
        results.check_destination(path, inputs, suffixes)
    if "figures" in named:
        results.check_folder(named["figures"], inputs)


def of_field(path: Path, name: str | None, among: Collection[str | None]) -> Path:
    """Where several fields or variables are written, each has its name after the file's."""
    return path.with_stem(f"{path.stem}_{name}".replace("/", "_")) if len(among) > 1 else path


def wrote(path: Path, what: str) -> None:
    echo(f"Wrote {path}: {what}")


def show(table: pd.DataFrame) -> None:
    echo(table.to_string(float_format="{:.3f}".format, na_rep=""))


def save_model(model: Model, path: Path, what: str) -> None:
    model.save(path)
    wrote(path, what)


def save_result(
    dataset: xr.Dataset,
    path: Path,
    what: str,
    given: Reading | None = None,
    *,
    first: str | None = "time",
    issued: dict[str, Outlook] | None = None,
) -> None:
    """`first` is the dimension of time, which CDO reads in no other position."""
    if first in dataset.dims:
        dataset = dataset.transpose(first, ...)
        dataset.encoding = {"unlimited_dims": {first}}
    if given:
        dataset = dataset.assign_attrs(oilmm_input=json.dumps(chosen(given, Reading), default=str))
    if issued and len(issued) == 1 and path.suffix.lower() == ".cpt":
        # CPT takes one variable's terciles only in a file that holds nothing else.
        (name,) = issued
        others = {key for key in dataset if dataset[key].dims == dataset[name].dims}
        dataset = dataset.drop_vars(others - {f"{name}_{category}" for category in _TERCILES})
    # What `verify` reads. Variables are numbered, since a name may hold a slash.
    nodes = {f"variable_{i}": each.to_tree() for i, each in enumerate((issued or {}).values())}
    groups = xr.DataTree(children={results.OUTLOOK_GROUP: xr.DataTree(children=nodes)})
    tidy = bool(getattr(given, "tidy", False))
    hidden = not sys.stderr.isatty()
    with TqdmCallback(desc=f"Writing {path.name}", disable=hidden, leave=False, delay=1):
        results.write_result(dataset, path, tidy=tidy, groups=groups if issued else None)
    wrote(path, what)


def save_figure(figure: Any, path: Path, what: str) -> None:
    from matplotlib import pyplot

    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=150)
    pyplot.close(figure)
    wrote(path, what)


def draw_model(model: Model, data: InputData, folder: Path) -> None:
    names = data.field.layout.names
    for name in names:
        figure = model.plot.basis(variable=name)
        save_figure(figure, of_field(folder / "basis.png", name, names), "a map of each mode")
        figure = model.plot.reconstruction(data.dataset, anomaly=True, variable=name)
        what = "one step's anomaly, observed and rebuilt from the modes"
        save_figure(figure, of_field(folder / "reconstruction.png", name, names), what)
    save_figure(model.plot.latents(), folder / "latents.png", "each mode's series and forecast")


def reporting_stations(model: Model, steps: int, layout: Layout) -> xr.DataArray:
    """Marks the stations with a recent value of any of the layout's variables."""
    found = model.reporting(steps)
    if isinstance(found, xr.DataTree):
        found = found[layout.variables[0]].to_dataset()
    return found.to_dataarray().any("variable") if isinstance(found, xr.Dataset) else found


def score_table(issued: dict[str, Outlook], verified: dict[str, xr.Dataset]) -> pd.DataFrame:
    """For each variable and time, area-weighted means over the places that were observed."""
    tables = {}
    for name, scores in verified.items():
        layout = issued[name].observing.layout
        time = issued[name].observing.time
        category = scores["observed_category"]
        terms = {
            "bias": scores["error"],
            "mae": abs(scores["error"]),
            "crps": scores["crps"],
            "rps": scores["rps"],
            # That of giving each tercile a third.
            "rps_climatology": 5 / 9 - (category == 1).where(category.notnull()) / 3,
        }
        flat = {key: np.ma.masked_invalid(layout.flatten(term)) for key, term in terms.items()}
        means = {key: np.ma.average(term, 1, layout.weights("area")) for key, term in flat.items()}
        firsts = time.firsts if isinstance(time, Windows) else time.steps
        periods = [period_name(time.at_steps(ends)) for ends in np.c_[firsts, time.steps]]
        tables[name] = pd.DataFrame({"places": flat["bias"].count(axis=1), **means}, periods)
    table = pd.concat(tables)
    return table.assign(rps_skill=1 - table["rps"] / table.pop("rps_climatology"))


def scores_for_cdo(scores: xr.Dataset) -> xr.Dataset:
    """The maps of a hindcast's scores in four dimensions, since CDO skips five."""
    for name, score in list(scores.items()):
        if str(name).endswith("_by_season_and_place") and "forecaster" in score.dims:
            scores[name] = score.sel(forecaster="model", drop=True)
        elif str(name).endswith("_by_place") and "category" in score.dims:
            for category in scores["category"].to_numpy():
                scores[f"{name}_{category}"] = score.sel(category=category, drop=True)
            del scores[name]
    return scores


def outlook_dataset(
    prediction: Prediction,
    values_of: Prediction,
    layout: Layout,
    issued: dict[str, Outlook],
    quantiles: list[float],
) -> xr.Dataset:
    """The mean and spread, with a variable for each quantile, and for what is `issued`.

    `values_of` is the prediction before any anomaly, which has the normal.
    They are variables, not dimensions, since CDO skips what has a dimension before time.
    """
    dataset = prediction.to_dataset()

    def add(name: str, suffix: str, result: xr.DataArray, label: str) -> None:
        variable = result.variable.copy()
        of = result if suffix == "climatology" else dataset[name]
        variable.attrs["long_name"] = f"{label} of {of.attrs.get('long_name', name)}"
        if "grid_mapping" in dataset[name].attrs:
            variable.attrs["grid_mapping"] = dataset[name].attrs["grid_mapping"]
        if units := temperature_unit(variable.attrs.get("units")):
            variable.attrs["units"] = units
        dataset[f"{name}_{suffix}"] = variable

    for name, outlook in issued.items():
        wrap = partial(outlook.observing.layout.wrap, time=outlook.observing.time)
        for (suffix, third), chance in zip(_TERCILES.items(), outlook.probabilities, strict=True):
            label = f"probability of the {third} tercile"
            add(name, suffix, wrap(chance, quantity="probability"), label)
        quantity = "anomaly" if outlook.observing.as_anomaly else "value"
        for edge, values in zip(EDGES, outlook.edges, strict=True):
            add(name, f"{edge}_edge", wrap(values, quantity=quantity), f"{edge} tercile edge")
        add(name, "climatology", values_of[name].climatology, "normal")
    for name in layout.variables if quantiles else ():
        values = prediction[name].quantile(quantiles)
        for i, level in enumerate(quantiles):
            suffix = f"q{100 * level:g}".replace(".", "_")
            add(name, suffix, values.isel(quantile=i), f"{level:g} quantile")
    return dataset
