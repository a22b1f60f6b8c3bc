"""Remake the figures in this folder: ``python figures/make.py [NAME ...]``.

Nothing is downloaded. A study whose data are not at hand is skipped, with a note.
"""

import argparse
import io
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import climate_oilmm as co

FOLDER = Path(__file__).parent
COLORADO = "US cooperative stations, Colorado (NCAR)"

Figures = Iterator[tuple[str, Figure]]


def study(name: str, variable: str, first: str, last: str, source: str) -> Figures:
    """The model of notebooks/peru_study.ipynb: eight orthogonal modes under a nonlinear GPAR."""
    if co.catalog.entries().set_index("name").found[name] in ("missing", "download"):
        print(f"Skipped {name}: its files are not at hand. See docs/data.md.")
        return
    field = co.catalog.open(name)[variable]
    field = field.sel({field.dims[0]: slice(first, last)})
    model = field.oilmm.fit(n_modes=8, orthogonal=True, latent=co.GPAR(nonlinear=True))
    figures = {
        "basis": model.plot.basis(),
        "reconstruction": model.plot.reconstruction(field, time="1983-04", anomaly=True),
        "latents": model.plot.latents(steps=24),
        "dependence": model.plot.dependence(),
    }
    for kind, figure in figures.items():
        yield f"{name}_{kind}", credited(figure, f"{source}, {first}-{last}")


def outlook() -> Figures:
    stations, forecast, gridded = colorado_forecast()
    source = f"{COLORADO}, 1961-1997"
    season = gridded.rolling_mean(3)
    yield "outlook_map", credited(season.plot.map(), f"{source}, on a 4 km grid")
    yield "outlook_terciles", credited(season.plot.terciles(), f"{COLORADO}; base 1961-1990")
    yield "outlook_plume", credited(forecast.plot.series(stations, station_name="BOULDER"), source)

    past = stations.oilmm.hindcast("tmax", start="1983", steps=3, n_modes=4)
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(11, 5), width_ratios=(3, 2), layout="constrained"
    )
    past.plot.skill(ax=left)
    past.plot.reliability(ax=right)
    yield (
        "outlook_verification",
        credited(figure, f"{COLORADO}; hindcasts from every month of 1983-1997"),
    )


def gap_filling() -> Figures:
    truth = co.catalog.open("colorado").tmax.sel(time=slice("1968", "1997"))
    truth = truth.sel(station=truth.count("time") >= 120)
    hidden = (truth.station_name == "BOULDER") & truth.time.dt.year.isin([1990, 1991, 1992])
    gappy = truth.where(~hidden)
    filled = gappy.oilmm.fit().fill(gappy.sel(time=slice("1989", "1993")))
    figure = filled.anomaly().plot.series(truth - filled.climatology, station_name="BOULDER")
    yield "gap_filling", credited(figure, f"{COLORADO}. Boulder's 1990-1992 were hidden and filled")


def readme() -> Figures:
    figure = plt.figure(figsize=(12, 5.9), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 1.1), hspace=0.04)
    heading = {"x": 0.005, "ha": "left", "fontweight": "bold"}

    model = co.catalog.open("north_america").sel(time=slice("1900", "2009")).oilmm.fit(n_modes=6)
    maps = top.subplots(1, 3, subplot_kw={"projection": ccrs.PlateCarree()})
    model.plot.basis(modes=[1, 2, 3], ax=maps)
    top.suptitle("Modes of a grid: annual temperature in a Met Office climate model", **heading)

    stations, forecast, gridded = colorado_forecast()
    maps = [bottom.add_subplot(1, 3, i, projection=ccrs.PlateCarree()) for i in (2, 3)]
    plume = bottom.add_subplot(1, 3, 1)
    forecast.plot.series(stations, history=18, station_name="BOULDER", ax=plume)
    plume.get_legend().remove()
    plume.set_title("Boulder, with 50 and 90 % intervals", loc="left", fontsize="medium")
    plume.set_ylabel("°C")
    gridded.plot.map(ax=maps)
    for ax in maps:
        ax.set_title(f"{ax.get_title('left')}, January 1998", loc="left", fontsize="medium")
    bottom.suptitle(
        "From stations with gaps to a forecast on a 4 km grid: daytime highs in Colorado", **heading
    )
    yield "readme", figure


@cache
def colorado_forecast() -> tuple[xr.Dataset, co.Prediction, co.Prediction]:
    """The stations and the forecast of notebooks/seasonal_outlook.ipynb, and that on a grid."""
    stations = co.catalog.open("colorado").sel(time=slice("1961", "1997"))
    reporting = stations.tmax.sel(time=slice("1993", None)).count("time") >= 48
    stations = stations.sel(station=reporting)
    forecast = stations.oilmm.fit("tmax", n_modes=4, base_period=("1961", "1990")).forecast(6)
    return stations, forecast, forecast.regrid(co.catalog.open("colorado_elevation"))


def credited(figure: Figure, source: str) -> Figure:
    figure.supxlabel(f"Data: {source}", fontsize="small", color="0.3")
    return figure


def save(figure: Figure, path: Path) -> None:
    """Write a PNG of 256 colours, which is a third of the size."""
    full = io.BytesIO()
    figure.savefig(full, dpi=125, bbox_inches="tight", pad_inches=0.08)
    image = Image.open(full).convert("RGB")
    image.quantize(256).save(path, optimize=True)
    plt.close(figure)
    print(f"Wrote {path.name} ({path.stat().st_size // 1000} kB)")


MAKERS = {
    "readme": readme,
    "peru": partial(study, "peru", "tmp", "1980", "2018", "CRU TS grid, Peru"),
    "peru_stations": partial(
        study, "peru_stations", "tmean", "1950", "2011", "CRUTEM3 stations, Peru"
    ),
    "brazil": partial(study, "brazil", "t2m", "1980", "2018", "ERA5 grid, southern Brazil"),
    "outlook": outlook,
    "gap_filling": gap_filling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MAKERS)}")
    names = parser.parse_args().names or list(MAKERS)
    if unknown := set(names) - set(MAKERS):
        parser.error(f"there is no {unknown.pop()!r}; choose from {', '.join(MAKERS)}")
    for name in names:
        for stem, figure in MAKERS[name]():
            save(figure, FOLDER / f"{stem}.png")
