"""Writing a command's results and figures, and saying what was written."""

import json
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from tqdm.dask import TqdmCallback
from typer import echo

from climate_oilmm.command.options import Bulletin, InputFile
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places, TimeAxis
from climate_oilmm.field.cf import axes
from climate_oilmm.field.cf.units import temperature_unit
from climate_oilmm.field.time.axis import season_name
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.results import OUTLOOK_GROUP, check_folder, check_format, write_result
from climate_oilmm.model.model import Model
from climate_oilmm.model.prediction.affine import Windows
from climate_oilmm.model.prediction.outlook import Outlook
from climate_oilmm.model.prediction.prediction import Prediction
from climate_oilmm.model.prediction.terciles import EDGES
from climate_oilmm.verification import Hindcast

_CHANCES = {
    "below": "probability of the lower tercile of",
    "normal": "probability of the middle tercile of",
    "above": "probability of the upper tercile of",
}


def wrote(path: Path, what: str) -> None:
    echo(f"Wrote {path}: {what}")


def save_result(
    dataset: xr.Dataset,
    path: Path,
    what: str,
    source: InputFile | None = None,
    *,
    first: str | None = None,
    tidy: bool = False,
    groups: xr.DataTree | None = None,
) -> None:
    """Write a result. `first` is its dimension of time, which CDO reads in no other position."""
    if first is not None:
        dataset = dataset.transpose(first, ...)
        dataset.encoding = {"unlimited_dims": {first}}
    if source is not None:
        given = {key: value for key, value in vars(source).items() if value is not None}
        dataset = dataset.assign_attrs(oilmm_input=json.dumps(given, default=str))
    hidden = not sys.stderr.isatty()
    with TqdmCallback(desc=f"Writing {path.name}", disable=hidden, leave=False, delay=1):
        write_result(dataset, path, tidy=tidy, groups=groups)
    wrote(path, what)


def save_figure(figure: Any, path: Path, what: str) -> None:
    from matplotlib import pyplot

    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as draft:
        figure.savefig(draft, dpi=150)
    pyplot.close(figure)
    wrote(path, what)


def check_figures(folder: Path | None, inputs: Sequence[Path]) -> None:
    if folder is not None:
        check_folder(folder, inputs)


def require_map(places: Places, option: str) -> None:
    if places.kind == "unlocated":
        raise InputError(
            f"{option} needs latitudes and longitudes, and the data have none. For a CSV table, "
            "give them with --stations."
        )


def check_places(
    path: Path, places: Places, target: xr.Dataset | float | None, figures: Path | None
) -> None:
    """Raise unless a forecast at `places`, or regridded to `target`, can be written and drawn."""
    if target is not None or figures is not None:
        require_map(places, "--figures" if target is None else "--grid")
    if isinstance(target, float):
        check_format(path, None)
    else:
        check_format(path, places if target is None else Places.of(target))


def figure_names(layout: Layout) -> Iterable[tuple[str, str]]:
    """Each variable, with what tells its figures from those of the others."""
    several = len(layout.names) > 1
    return ((name, f"_{name.replace('/', '_')}" if several else "") for name in layout.names)


def draw_model(model: Model, layout: Layout, data: xr.Dataset, folder: Path) -> None:
    for name, tag in figure_names(layout):
        figure = model.plot.basis(variable=name)
        save_figure(figure, folder / f"basis{tag}.png", "a map of each mode")
        figure = model.plot.reconstruction(data, anomaly=True, variable=name)
        what = "one step's anomaly, observed and rebuilt from the modes"
        save_figure(figure, folder / f"reconstruction{tag}.png", what)
    save_figure(model.plot.latents(), folder / "latents.png", "each mode's series and forecast")


def of_field(path: Path, field: str | None, fields: Sequence[str | None]) -> Path:
    """Where several fields are written, each has its name after the file's."""
    return path.with_stem(f"{path.stem}_{field}") if len(fields) > 1 else path


def draw_outlook(
    outlook: Prediction, layout: Layout, bulletin: Bulletin, tag: str, terciles: dict | None
) -> None:
    """`terciles` has the options of the tercile map, if one is wanted."""
    folder = bulletin.figures
    if folder is None:
        return
    for name, own in figure_names(layout):
        figure = outlook.plot.map(variable=name, words=bulletin.words)
        what = "the first step's mean and spread"
        save_figure(figure, folder / f"forecast{tag}{own}.png", what)
        if terciles is not None:
            wording: dict = {"title": bulletin.title, "words": bulletin.words}
            figure = outlook.plot.terciles(variable=name, **wording, **terciles)
            what = "the first step's likeliest tercile"
            save_figure(figure, folder / f"terciles{tag}{own}.png", what)


def reporting_stations(model: Model, steps: int, layout: Layout) -> xr.DataArray:
    """Marks the stations with a recent value of any of the layout's variables."""
    found = model.reporting(steps)
    if isinstance(found, xr.DataTree):
        found = found[layout.variables[0]].to_dataset()
    return found.to_dataarray().any("variable") if isinstance(found, xr.Dataset) else found


def outlook_groups(issued: dict[str, Outlook]) -> xr.DataTree:
    """What `verify` reads. Variables are numbered, since a name may hold a slash."""
    nodes = {f"variable_{i}": outlook.to_tree() for i, outlook in enumerate(issued.values())}
    return xr.DataTree(children={OUTLOOK_GROUP: xr.DataTree(children=nodes)})


def score_table(issued: dict[str, Outlook], results: dict[str, xr.Dataset]) -> pd.DataFrame:
    """For each variable and time, area-weighted means over the places that were observed."""
    rows = {}
    for name, scores in results.items():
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
        weights = layout.weights("area")
        for row, label in enumerate(period_labels(time)):
            means = {key: np.ma.average(term[[row]], 1, weights) for key, term in flat.items()}
            rows[name, label] = {"places": flat["bias"][row].count()}
            rows[name, label] |= {key: np.ma.filled(mean, np.nan)[0] for key, mean in means.items()}
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.assign(rps_skill=1 - table["rps"] / table.pop("rps_climatology"))


def period_labels(time: TimeAxis) -> list[str]:
    firsts = time.firsts if isinstance(time, Windows) else time.steps
    return [period_of(time.at_steps(ends)) for ends in zip(firsts, time.steps, strict=True)]


def period_of(time: TimeAxis) -> str:
    return season_name(time) or " to ".join(dict.fromkeys([time.label(0), time.label(-1)]))


def score_dataset(past: Hindcast) -> xr.Dataset:
    """A map of a tercile's score is a variable of its own, since CDO skips five dimensions."""
    scores = past.scores()
    for name in [str(name) for name in scores if str(name).endswith("_by_season_and_place")]:
        # For the same reason, the maps by season are the model's alone.
        if "forecaster" in scores[name].dims:
            scores[name] = scores[name].sel(forecaster="model", drop=True)
    for name in [str(name) for name in scores if str(name).endswith("_by_place")]:
        if "category" in scores[name].dims:
            for category in scores["category"].to_numpy():
                scores[f"{name}_{category}"] = scores[name].sel(category=category, drop=True)
            del scores[name]
    return scores


def held_by(path: Path, result: xr.Dataset, issued: list[str]) -> xr.Dataset:
    """CPT takes one variable's terciles only in a file that holds nothing else."""
    if path.suffix.lower() != ".cpt" or len(issued) != 1:
        return result
    kept = {f"{issued[0]}_{suffix}" for suffix in _CHANCES}
    return result.drop_vars(
        [name for name in result if name not in kept | set(axes.bounds_names(result))]
    )


def outlook_dataset(
    prediction: Prediction,
    values_of: Prediction,
    layout: Layout,
    issued: dict[str, Outlook],
    quantiles: Sequence[float] = (),
) -> xr.Dataset:
    """The mean and spread, with a variable for each quantile, and for what is `issued`.

    `values_of` is the prediction before any anomaly, which has the normal.
    They are variables, not dimensions, since CDO skips what has a dimension before time.
    """
    dataset = prediction.to_dataset()
    extras = []
    for name, outlook in issued.items():
        wrap = partial(outlook.observing.layout.wrap, time=outlook.observing.time)
        for (suffix, label), chance in zip(_CHANCES.items(), outlook.probabilities, strict=True):
            extras.append((name, suffix, wrap(chance, quantity="probability"), label))
        quantity = "anomaly" if outlook.observing.as_anomaly else "value"
        for edge, values in zip(EDGES, outlook.edges, strict=True):
            label = f"{edge} tercile edge of"
            extras.append((name, f"{edge}_edge", wrap(values, quantity=quantity), label))
        extras.append((name, "climatology", values_of[name].climatology, "normal of"))
    for name in layout.variables if quantiles else ():
        values = prediction[name].quantile(list(quantiles))
        for i, level in enumerate(quantiles):
            suffix = f"q{100 * level:g}".replace(".", "_")
            extras.append((name, suffix, values.isel(quantile=i), f"{level:g} quantile of"))
    for name, suffix, result, label in extras:
        variable = result.variable.copy()
        of = result if suffix == "climatology" else dataset[name]
        variable.attrs["long_name"] = f"{label} {of.attrs.get('long_name', name)}"
        if "grid_mapping" in dataset[name].attrs:
            variable.attrs["grid_mapping"] = dataset[name].attrs["grid_mapping"]
        if "units" in variable.attrs:
            units = variable.attrs["units"]
            variable.attrs["units"] = temperature_unit(units) or units
        dataset[f"{name}_{suffix}"] = variable
    return dataset
