"""Remake the README's picture, from the catalog's `pacific` and `peru_stations`."""

import io
from pathlib import Path

import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import climate_oilmm as co
from climate_oilmm.field import Places
from climate_oilmm.plotting.maps import Layer, Map
from climate_oilmm.plotting.series import PREDICTED

FOLDER = Path(__file__).parent


def readme() -> Figure:
    figure = plt.figure(figsize=(13, 4.7), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(2.3, 1), wspace=0.02)
    top, bottom = left.subfigures(2, height_ratios=(1, 1.3))
    sst = co.catalog.open("pacific").sst
    model = sst.sel(time=slice(None, "1996-05")).oilmm.fit()
    stations = co.catalog.open("peru_stations").tmean.oilmm.fit(n_modes=8)

    maps = top.subplots(1, 2, subplot_kw={"projection": ccrs.PlateCarree(205)})
    model.plot.basis(modes=1, contours=True, limits=1, ax=maps[0])
    stations.plot.correlation(sst, modes=2, lag=-4, limits=0.5, ax=maps[1])

    plumes = bottom.subplots()
    el_nino_forecasts(model, sst, plumes)

    andes = right.add_subplot(projection=ccrs.PlateCarree())
    month = stations.predict("1983-04").regrid(0.05, mask_sea=True).mean.squeeze()
    layer = Layer(Places.of(month), np.ravel(month))
    Map([layer], label="°C", centre=None, cmap="RdYlBu_r").draw(andes)
    place = stations.basis
    andes.scatter(place.lon, place.lat, s=14, c="white", ec="black", lw=0.6, zorder=5)

    titles = {
        maps[0]: "El Niño, the Pacific's leading mode",
        maps[1]: "The sea 4 months before inland Peru warms",
        plumes: "Niño 3.4, forecast each June from the past alone",
        andes: f"April 1983, from {place.sizes['station']} stations with gaps",
    }
    for letter, (ax, title) in zip("abcd", titles.items(), strict=True):
        ax.set_title(f"({letter}) {title}", loc="left", fontsize="medium", fontweight="bold")
    return figure


def el_nino_forecasts(model: co.Model, sst: xr.DataArray, ax: Axes) -> None:
    """A year's forecast from every June, by a model that has seen the months up to May."""
    box = (abs(sst.lat) <= 5) & (sst.lon >= 190) & (sst.lon <= 240)
    observed = []
    for year in range(1996, 2016):
        later = sst.sel(time=slice(f"{year}-06", f"{year + 1}-05"))
        forecast = model.forecast(12).spatial_mean(box)
        truth = later.where(box).weighted(np.cos(np.radians(sst.lat))).mean(["lat", "lon"])
        observed.append(truth - forecast.climatology.values)
        q = forecast.anomaly().quantile([0.05, 0.25, 0.5, 0.75, 0.95]).values
        ax.fill_between(later.time, q[0], q[4], color=PREDICTED, alpha=0.18, lw=0, label="90 %")
        ax.fill_between(later.time, q[1], q[3], color=PREDICTED, alpha=0.35, lw=0, label="50 %")
        ax.plot(later.time, q[2], color=PREDICTED, lw=1.2, label="Median")
        model = model.update(later)
    series = xr.concat(observed, "time")
    ax.plot(series.time, series, color="0.1", lw=1.2, label="Observed")
    ax.axhline(0, color="0.7", lw=0.6, zorder=0)
    handles = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.legend(handles.values(), handles, ncols=4, frameon=False, loc="upper center")
    ax.set_ylabel("Anomaly (°C)")
    ax.margins(x=0.005)
    ax.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, path: Path) -> None:
    """Write a PNG of 256 colours, which is a third of the size."""
    full = io.BytesIO()
    figure.savefig(full, dpi=125, bbox_inches="tight", pad_inches=0.08)
    image = Image.open(full).convert("RGB")
    image.quantize(256).save(path, optimize=True)
    plt.close(figure)
    print(f"Wrote {path.name} ({path.stat().st_size // 1000} kB)")


if __name__ == "__main__":
    save(readme(), FOLDER / "readme.png")
