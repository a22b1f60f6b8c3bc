"""Writing a command's results and figures, and saying what was written."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr
from tqdm.dask import TqdmCallback
from typer import echo

from climate_oilmm.command.options import InputFile
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, Places, TimeAxis
from climate_oilmm.field.time.axis import season_name
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.files.results import check_folder, check_format, write_result
from climate_oilmm.model.model import Model
from climate_oilmm.model.prediction.prediction import Prediction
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
        write_result(dataset, path, tidy=tidy)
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


def draw_outlook(
    outlook: Prediction, layout: Layout, folder: Path, terciles: bool, mask: xr.DataArray | None
) -> None:
    for name, tag in figure_names(layout):
        figure = outlook.plot.map(variable=name)
        save_figure(figure, folder / f"forecast{tag}.png", "the first step's mean and spread")
        if terciles:
            figure = outlook.plot.terciles(variable=name, mask=mask)
            save_figure(figure, folder / f"terciles{tag}.png", "the first step's likeliest tercile")


def period_of(time: TimeAxis) -> str:
    return season_name(time) or " to ".join(dict.fromkeys([time.label(0), time.label(-1)]))


def score_dataset(past: Hindcast) -> xr.Dataset:
    """A map of a tercile's score is a variable of its own, since CDO skips five dimensions."""
    scores = past.scores()
    for name in [str(name) for name in scores if str(name).endswith("_by_place")]:
        if "category" in scores[name].dims:
            for category in scores["category"].to_numpy():
                scores[f"{name}_{category}"] = scores[name].sel(category=category, drop=True)
            del scores[name]
    return scores


def outlook_dataset(
    prediction: Prediction,
    layout: Layout,
    *,
    terciles: bool = False,
    quantiles: Sequence[float] = (),
) -> xr.Dataset:
    """The mean and spread, with a variable for each tercile and quantile.

    They are variables, not dimensions, since CDO skips what has a dimension before time.
    """
    dataset = prediction.to_dataset()
    extras = []
    if terciles:
        chances = prediction.terciles()
        for category in chances["category"].to_numpy():
            extras.append((category, chances.sel(category=category, drop=True), _CHANCES[category]))
    if quantiles:
        values = prediction.quantile(list(quantiles))
        for i, level in enumerate(quantiles):
            suffix = f"q{100 * level:g}".replace(".", "_")
            extras.append((suffix, values.isel(quantile=i, drop=True), f"{level:g} quantile of"))
    for suffix, result, label in extras:
        for name in layout.variables:
            variable = (result[name] if isinstance(result, xr.Dataset) else result).variable.copy()
            variable.attrs["long_name"] = f"{label} {dataset[name].attrs.get('long_name', name)}"
            if "grid_mapping" in dataset[name].attrs:
                variable.attrs["grid_mapping"] = dataset[name].attrs["grid_mapping"]
            dataset[f"{name}_{suffix}"] = variable
    return dataset
