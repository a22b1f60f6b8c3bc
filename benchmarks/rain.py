"""Forecasts, fills and guidance for rain, for docs/benchmarks.md.

python -m benchmarks.rain [forecasts] [fills] [guided] [unguided]
"""

import sys
from functools import partial

import numpy as np
import scoringrules
import xarray as xr

import climate_oilmm as co
from benchmarks.real_data import open_real, table

FITTED, HIDDEN = 45 * 12, 0.2
LEVELS = (np.arange(50) + 0.5) / 50
DISTRIBUTIONS = ("gamma", "normal")


def divisions() -> xr.DataArray:
    return open_real("anchors/rain_us_climate_divisions").precip.sel(time=slice("1940", None))


def scores(quantiles: np.ndarray, observed: np.ndarray) -> dict:
    """From (value, level) quantiles. A dry value at a limit of zero is inside the interval."""
    crps = scoringrules.crps_quantile(observed, quantiles, LEVELS).mean()
    low, high = quantiles[:, [2, -3]].T
    shares = {"Below 5 %": observed < low, "Above 95 %": observed > high, "5 % negative": low < 0}
    return {"CRPS": f"{crps:.2f}"} | {name: f"{x.mean():.1%}" for name, x in shares.items()}


def forecasts() -> list[dict]:
    rain, rows = divisions(), []
    values, later = rain.to_numpy(), range(FITTED, len(rain))
    for distribution in DISTRIBUTIONS:
        model, found = co.fit(rain[:FITTED], distribution=distribution, progress=False), []
        for step in later:
            found.append(model.forecast(1).quantile(LEVELS).to_numpy()[:, 0].T)
            model = model.update(rain[step : step + 1])
        rows.append({"Forecast": distribution} | scores(np.vstack(found), values[FITTED:].ravel()))
    past = [values[step % 12 : step : 12].T for step in later]
    crps = [
        scoringrules.crps_ensemble(*pair, estimator="nrg")
        for pair in zip(values[FITTED:], past, strict=True)
    ]
    quantiles = np.vstack([np.quantile(cases, LEVELS, axis=1).T for cases in past])
    usual = scores(quantiles, values[FITTED:].ravel()) | {"CRPS": f"{np.mean(crps):.2f}"}
    return [*rows, {"Forecast": "empirical climatology"} | usual]


def fills() -> list[dict]:
    rain, rows = divisions()[:FITTED], []
    hidden = np.random.default_rng(0).random(rain.shape) < HIDDEN
    for distribution in DISTRIBUTIONS:
        filled = rain.where(~hidden).oilmm.fill(distribution=distribution, progress=False)
        quantiles = filled.quantile(LEVELS).to_numpy()[:, hidden].T
        rows.append({"Fill": distribution} | scores(quantiles, rain.to_numpy()[hidden]))
    return rows


def left_out(guided: bool) -> list[dict]:
    ds = open_real("anchors/hindcast_rain_nmme")
    given = ds[["cansips_ic3", "ccsm4"]] if guided else None
    past = co.hindcast(
        ds.obs, leave_out=1, steps=1, distribution="gamma", guidance=given, progress=False
    )
    found = past.summary().loc["model", ["crps_skill", "rps_skill", "coverage"]]
    name = "Both models" if guided else "None"
    return [{"Guidance": name} | {key: f"{value:.3f}" for key, value in found.items()}]


if __name__ == "__main__":
    parts = {"forecasts": forecasts, "fills": fills}
    parts |= {"guided": partial(left_out, True), "unguided": partial(left_out, False)}
    for part in sys.argv[1:] or parts:
        print(table(parts[part]()), end="\n\n", flush=True)
