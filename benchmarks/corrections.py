"""What each term of the noise model earns, by switching it off.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.corrections

Each cell has the change in the mean log density of held-out values, and the 90 % coverage. A switch
that changes no result is an error, since it no longer reaches the code that it names.
"""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from scipy.stats import norm

import climate_oilmm as co
from benchmarks.gap_filling import NINETY, clouds, colorado, half_years, real_clouds
from benchmarks.real_data import open_real, table
from climate_oilmm.core.residual import estimation
from climate_oilmm.model.conditioning import factors, noise

SWITCHES = {
    "Nothing": nullcontext(),
    "Held-out variance": patch.object(
        estimation.ForwardValidation, "mean_square", lambda _, residuals: 0 * residuals[0]
    ),
    "Correlated errors": patch.multiple(
        noise.NoiseModel,
        inflation=property(lambda self: np.ones(len(self.state.outputs.kept))),
        _error_persistence=lambda self, _: np.zeros(len(self.time)),
    ),
    "Degrees of freedom": patch.object(
        noise.NoiseModel, "optimism", lambda _, variance: np.ones(len(variance))
    ),
    "Step levels": patch.object(noise, "step_levels", lambda squares, _: np.ones_like(squares)),
    "Loading errors": patch.object(noise, "loading_errors", lambda _, observed, *__: 0 * observed),
    "The climatology's shared error": patch.object(factors, "climatology_errors", lambda *_: None),
}


def standard_errors(prediction, truth):
    std = prediction.std.values
    return np.stack([(truth.values - prediction.mean.values) / np.where(std > 0, std, np.nan), std])


def gaps(data, hidden):
    return standard_errors(data.where(~hidden).oilmm.fill(), data.where(hidden))


def later_gaps(data, fitted):
    later = data[fitted:]
    hidden = clouds(later)
    return standard_errors(co.fit(data[:fitted]).fill(later.where(~hidden)), later.where(hidden))


def as_stations(grid):
    return grid.stack(station=grid.dims[1:]).reset_index("station").dropna("station")


def assimilated(data, fitted):
    """From every tenth cell, taken as a station."""
    stations = as_stations(data)[:, ::10]
    return standard_errors(co.fit(data[:fitted]).assimilate(stations, error=0.01), data)[:, fitted:]


def forecasts(data, fitted):
    model = co.fit(data[:fitted])
    found = []
    for start in range(fitted, len(data) - 7, 7):
        found.append(standard_errors(model.forecast(7), data[start : start + 7]))
        model = model.update(data[start : start + 7])
    return np.concatenate(found, axis=1)


def ablations():
    stations = colorado()[-240:, ::3]
    peru = open_real("stations_peru").tmean[120:480]
    sea = open_real("sst_satellite_alboran").SST[:, ::2, ::2]
    iberia = open_real("t2m_cru_iberia").tas
    jobs = {
        "Colorado gaps": lambda: gaps(stations, half_years(stations)),
        "Alboran, real clouds": lambda: gaps(sea, real_clouds(sea)),
        "Iberia, clouds after a fit": lambda: later_gaps(iberia[:200], 120),
        "Iberia from a few cells": lambda: assimilated(iberia[:200], 120),
        "Iberia forecasts": lambda: forecasts(iberia[:240], 120),
        "Peru forecasts": lambda: forecasts(peru, 240),
    }
    rows = []
    usual = {}
    for name, switch in SWITCHES.items():
        rows.append({"Switched off": name})
        changes = []
        for job, run in jobs.items():
            with switch:
                errors, std = run()
            density = np.nanmean(norm.logpdf(errors) - np.log(std + 1e-300))
            covered = np.mean(np.abs(errors[np.isfinite(errors)]) < NINETY)
            changes.append(density - usual.setdefault(job, density))
            rows[-1][job] = f"{changes[-1]:+.3f}; {covered:.0%}"
        if name != "Nothing" and np.abs(changes).max() < 1e-4:
            raise SystemExit(
                f"Switching off {name!r} changes nothing. Mend its switch, or drop it."
            )
    return rows


def three_paths():
    """The same cells of Brazil's last year, given in three ways."""
    data = open_real("t2m_era5_south").t2m.sel(valid_time=slice("1980", "2024"))[:, ::2, ::2]
    model = co.fit(data[:-12])
    truth = data[-12:]
    shown = np.zeros(truth.shape, bool)
    shown[:, ::4, ::4] = True
    forecast = model.predict(truth.valid_time)
    paths = {
        "`fill`": model.fill(truth.where(shown)),
        "`assimilate`": model.assimilate(as_stations(truth[:, ::4, ::4]), error=0),
        "`given`": forecast.given(forecast, truth.where(shown)),
    }
    for name, result in paths.items():
        errors = (result.mean.values - truth.values)[~shown]
        std = result.std.values[~shown]
        yield {
            "Path": name,
            "RMSE": f"{np.sqrt(np.mean(errors**2)):.3f}",
            "Spread": f"{np.sqrt(np.mean(std**2)):.3f}",
            "90 % coverage": f"{np.mean(np.abs(errors) < NINETY * std):.0%}",
        }


if __name__ == "__main__":
    print(table(list(three_paths())), table(ablations()), sep="\n\n")
