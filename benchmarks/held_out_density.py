"""What the learned basis and the links between modes earn in the density of held-out months.

Set CLIMATE_OILMM_DATA to the folder of the real files. Run from the project's folder, with the
names of any cases if not all:

    uv run python -m benchmarks.held_out_density
"""

import sys

import numpy as np
import xarray as xr

import climate_oilmm as co
from benchmarks.real_data import open_real, table

# As in the talk.
MONTHS, MODES = 468, 8
RAW = {"climatology": False}
CASES = {
    "Pacific, raw": ("sst_ersstv3b_tropical_pacific", "sst", RAW),
    "Pacific anomalies": ("sst_ersstv3b_tropical_pacific", "sst", {}),
    "Brazil, raw": ("t2m_era5_south_brazil", "t2m", RAW),
    "Brazil anomalies": ("t2m_era5_south_brazil", "t2m", {}),
}
MODELS = {
    "independent": {"latent": co.GPAR(markov=0), "learn_basis": False},
    "independent, free": {"latent": co.GPAR(markov=0), "learn_basis": "free"},
    "linear": {"latent": co.GPAR(nonlinear=False), "learn_basis": False},
    "nonlinear": {"latent": co.GPAR(), "learn_basis": False},
    "nonlinear, free": {"latent": co.GPAR(), "learn_basis": "free"},
    "default, EOFs": {"learn_basis": False},
    "default": {},
    "default, free": {"learn_basis": "free"},
}
# Each model, and the one that it is compared with.
GAINS = {
    "Free basis, independent modes": ("independent, free", "independent"),
    "Linear links": ("linear", "independent"),
    "Nonlinear over linear links": ("nonlinear", "linear"),
    "Free basis, nonlinear links": ("nonlinear, free", "nonlinear"),
    "Default latent over nonlinear links": ("default, EOFs", "nonlinear"),
    "Default basis, default latent": ("default", "default, EOFs"),
    "Free basis, default latent": ("default, free", "default, EOFs"),
    "Free over default basis": ("default, free", "default"),
}


def split(prefix: str, variable: str) -> tuple[xr.DataArray, xr.DataArray]:
    """Every second row and column: the talk's months, and up to 18 years after them."""
    data = open_real(prefix)[variable][:, ::2, ::2]
    data = data.rename({data.dims[0]: "time"})
    data = data.sel(time=slice("1980", None)) if variable == "t2m" else data
    held_out = min(216, (len(data) - MONTHS) // 12 * 12)
    return data[:MONTHS], data[MONTHS : MONTHS + held_out]


def with_error(gain: xr.DataArray) -> str:
    """The mean, and its standard error from whole years, as months are not independent."""
    years = gain.values.reshape(-1, 12).mean(axis=1)
    return f"{years.mean():.2f} ± {years.std(ddof=1) / np.sqrt(len(years)):.2f}"


def coverage(model: co.Model, later: xr.DataArray) -> str:
    """Of 90 % intervals, over forecasts of a year from every second year."""
    inside = []
    for start in range(0, len(later), 24):
        truth = later[start : start + 12]
        low, high = model.forecast(12).quantile([0.05, 0.95]).values
        inside.append(((low < truth) & (truth < high)).values[truth.notnull()])
        model = model.update(later[start : start + 24])
    return f"{np.mean(inside):.1%}"


def measure(prefix: str, variable: str, options: dict) -> dict[str, str]:
    record, later = split(prefix, variable)
    models = {name: co.fit(record, n_modes=MODES, **options, **own) for name, own in MODELS.items()}
    scores = {name: model.log_density(later) for name, model in models.items()}
    found = {name: with_error(scores[a] - scores[b]) for name, (a, b) in GAINS.items()}
    covered = [coverage(models[name], later) for name in ("default", "default, free")]
    return found | {"90 % coverage: default, free basis": ", ".join(covered)}


if __name__ == "__main__":
    columns = {name: measure(*CASES[name]) for name in sys.argv[1:] or CASES}
    labels = next(iter(columns.values()))
    print(table([{"": row} | {name: own[row] for name, own in columns.items()} for row in labels]))
