"""Make the pictures of the docs from the bundled samples.

python docs/images/make.py [NAME ...]
"""

import io
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import climate_oilmm as co

WIDTH = 900  # pixels
COLOURS = 96  # a palette keeps each file under 80 kB
PICTURES: dict[str, Callable[[], Figure]] = {}


def picture(draw: Callable[[], Figure]) -> Callable[[], Figure]:
    PICTURES[draw.__name__] = draw
    return draw


@cache
def colorado() -> xr.Dataset:
    return co.catalog.open("colorado").sel(time=slice("1968", "1997"))


@cache
def colorado_model() -> co.Model:
    return colorado().oilmm.fit("tmax", n_modes=4)


@cache
def air() -> xr.DataArray:
    return co.catalog.open("north_america").air_temperature.sel(time=slice("1950", "2020"))


@cache
def air_model() -> co.Model:
    return air().oilmm.fit(n_modes=4)


@picture
def basis() -> Figure:
    return colorado_model().plot.basis()


@picture
def varimax() -> Figure:
    return colorado_model().rotate("varimax").plot.basis()


@picture
def outlook() -> Figure:
    return colorado_model().forecast(6).plot.map()


@picture
def forecast() -> Figure:
    past = colorado().sel(time=slice(None, "1996"))
    model = past.oilmm.fit("tmax", n_modes=4, base_period=("1971", "1990"))
    return model.forecast(6).plot.map()


@picture
def series() -> Figure:
    return colorado_model().forecast(6).plot.series(colorado(), station_name="BOULDER")


@picture
def regrid() -> Figure:
    return colorado_model().forecast(6).regrid(0.1).plot.map()


@picture
def scenario() -> Figure:
    anomaly = colorado_model().forecast(1).anomaly()
    mountains = anomaly.spatial_mean(colorado().elevation > 2500)
    return anomaly.given(mountains, 3.0).plot.map()


DESK: dict = {"n_modes": 3, "base_period": ("1961", "1980")}


@cache
def desk() -> tuple[xr.DataArray, co.Model, xr.DataArray]:
    """The bulletin's stations, August's model, and the autumn's reports."""
    stations = co.catalog.open("colorado").tmax[:, ::4].sel(time=slice("1961", "1997-11"))
    stations = stations.dropna("station", thresh=200)
    model = stations.sel(time=slice("1997-08")).oilmm.fit(**DESK)
    return stations, model, stations.sel(time=slice("1997-09", None))


@picture
def verification() -> Figure:
    _, model, reports = desk()
    return model.forecast(3).resample(3).plot.verification(reports, mask=model.reporting(12))


@picture
def bulletin() -> Figure:
    stations, model, reports = desk()
    outlook = model.update(reports).forecast(3).resample(3).regrid(0.25)
    past = stations.oilmm.hindcast(start="1981-12", steps=3, every=12, **DESK)
    return outlook.plot.terciles(skill=past.resample(3).regrid(0.25), levels=(35, 40, 45, 50))


@picture
def inventory() -> Figure:
    return colorado().isel(station=slice(20)).oilmm.inventory("tmax").plot(names="station_name")


@picture
def outlier() -> Figure:
    reports = colorado().tmax.sel(time=slice("1995", "1997")).copy()
    reports.loc[{"time": "1997-07", "station": "050848"}] = 86.0
    filled = colorado_model().fill(reports)
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    reports.sel(station="050848").plot(ax=axes, marker="o", linestyle="", label="Reported")
    filled.mean.sel(station="050848").plot(ax=axes, label="After fill")
    axes.set(title="Boulder, with July 1997 entered in Fahrenheit", xlabel="", ylabel="tmax (°C)")
    axes.legend(loc="upper left")
    return figure


@picture
def grid() -> Figure:
    return air_model().forecast(10).plot.map()


@picture
def skill() -> Figure:
    return air().oilmm.hindcast(start="1990", steps=3, n_modes=4).plot.skill()


@picture
def fields() -> Figure:
    cold, warm = colorado().tmin, colorado().tmax
    west = cold.isel(station=(cold.longitude < -105.5).values)
    east = warm.isel(station=(warm.longitude >= -105.5).values)
    return co.fit({"west": west, "east": east}, n_modes=4).plot.basis(modes=[1, 2])


@picture
def rain() -> Figure:
    like = co.catalog.open("colorado").tmax.isel(time=slice(-240, None), station=slice(60))
    amounts = np.random.default_rng(0).gamma(1.5, 30, like.shape) - 5
    made_up = like.copy(data=amounts.clip(0)).rename("rain").drop_attrs().assign_attrs(units="mm")
    return made_up.oilmm.fit().forecast(3).plot.series(made_up, station=made_up.station.values[0])


@picture
def latents() -> Figure:
    return colorado_model().plot.latents(steps=12, history=60)


@picture
def elevation() -> Figure:
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    co.catalog.open("colorado_elevation").elevation.plot(ax=axes, cmap="cividis")
    axes.scatter(colorado().longitude, colorado().latitude, s=12, color="white", edgecolor="black")
    axes.set_title("The colorado stations over colorado_elevation")
    return figure


def save(figure: Figure, path: Path) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=WIDTH / figure.get_figwidth())
    plt.close(figure)
    image = Image.open(buffer).convert("RGB")
    image.quantize(COLOURS, method=Image.Quantize.FASTOCTREE).save(path, optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or PICTURES:
        save(PICTURES[name](), Path(__file__).with_name(f"{name}.png"))
