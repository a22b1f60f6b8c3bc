"""Forecasts of raw temperatures, whose annual cycle is left to the modes.

CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.raw
"""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from benchmarks.calibration import fit, print_table, real

STEPS = 24


def records() -> Iterator[tuple[str, xr.DataArray]]:
    yield "Brazil, 1980-2008", real("t2m_era5_south_brazil", "t2m", 1980, 2010)
    yield "Pacific, 1970-2008", real("sst_ersstv3b_tropical_pacific", "sst", 1970, 2010)
    yield "Iberia, 1981-2008", real("t2m_cru_iberia", "tas", 1981, 2010)
    yield "Peru's stations, 1950-2008", real("stations_peru", "tmean", 1950, 2010)


def rmse(errors: xr.DataArray) -> str:
    return f"{float(np.sqrt((errors**2).mean())):.2f}"


def line(name: str, record: xr.DataArray) -> dict[str, str]:
    past, truth = record[:-STEPS], record[-STEPS:]
    raw = fit(past, n_modes=8, climatology=False).forecast(STEPS)
    usual = fit(past, n_modes=8).forecast(STEPS)
    errors = raw.mean - truth
    inside = (truth >= raw.quantile(0.05)) & (truth <= raw.quantile(0.95))
    return {
        "Record": name,
        "Monthly means": rmse(truth.groupby("time.month") - past.groupby("time.month").mean()),
        "Default fit": rmse(usual.mean - truth),
        "Raw fit": rmse(errors),
        "Its 90 % coverage": f"{float(inside.sum() / errors.count()):.0%}",
    }


if __name__ == "__main__":
    print_table(line(name, record) for name, record in records())
