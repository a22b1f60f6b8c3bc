"""Forecast skill on real records, beside the usual baselines, as Markdown tables.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.forecast_skill [PART ...]

The model is fitted on the first 468 months, or on the first two thirds of a shorter record. From
there it is updated and forecasts at every fifth month. Leads 1, 3, 6 and 12 are scored by
area-weighted CRPS, as skill against climatology, and averaged.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scoringrules import crps_normal

import climate_oilmm as co
from benchmarks.real_data import open_real
from benchmarks.real_data import table as markdown_rows
from climate_oilmm.verification import Hindcast, hindcast
from climate_oilmm.verification.scores import block_length, interval, resample_blocks

TRAINING_MONTHS = 468
STEPS = 12
EVERY = 5
LEADS = [1, 3, 6, 12]


@dataclass(frozen=True)
class Record:
    file: str
    variable: str
    period: slice | None = None
    # The name and box of a regional mean. An empty box is the whole grid.
    region: tuple[str, dict[str, tuple[float, float]]] | None = None

    def open(self) -> xr.DataArray:
        data = open_real(self.file)[self.variable]
        return data if self.period is None else data.sel({data.dims[0]: self.period})


NINO_34 = {"lat": (-5, 5), "lon": (190, 240)}
RECORDS = {
    "Pacific": Record("sst_ersstv3b_tropical_pacific", "sst", region=("Nino 3.4", NINO_34)),
    "Brazil": Record("t2m_era5_south_brazil", "t2m", slice("1960", "2024"), ("whole box", {})),
    "Europe": Record("t2m_cru_nw_europe", "tmp"),
    "South America": Record("stations_south_america", "tmean"),
}


def ablations() -> dict[str, dict]:
    """Give the options of each row. Each adds a part to the row before, or takes one away."""
    parts = {
        "EOFs with independent GPs": {
            "latent": co.GPAR(markov=0),
            "learn_basis": False,
            "residual": False,
            "trend": False,
            "seasonal_spread": False,
        },
        "+ GPAR and the learned basis": {"latent": co.GPAR(), "learn_basis": True},
        "+ residual model and trend": {"residual": True, "trend": True},
        "+ a lag and memories, pooled": {
            "latent": co.GPAR(lags=1, memory=(3, 12, 24), pooled=True)
        },
        "+ seasons (the defaults)": {"latent": None, "seasonal_spread": True},
        "- the learned basis": {"learn_basis": False},
        "- dependence at the same step": {
            "latent": co.GPAR(lags=1, memory=(3, 12, 24), period=12, pooled=True, markov=0)
        },
    }
    rows = {}
    options = {}
    for name, part in parts.items():
        rows[name] = options = options | part
    return rows


def split(data: xr.DataArray, max_starts: int | None, every: int) -> tuple[xr.DataArray, int]:
    """Give the steps to use, and how many of them the model is fitted on."""
    long_enough = len(data) >= TRAINING_MONTHS + 120
    training = TRAINING_MONTHS if long_enough else 2 * len(data) // 3
    if max_starts is not None:
        data = data[: training + every * (max_starts - 1) + STEPS]
    return data, training


def run(data: xr.DataArray, max_starts: int | None = None, every=EVERY, **options) -> Hindcast:
    data, training = split(data, max_starts, every)
    start = data[data.dims[0]].values[training]
    return hindcast(data, start=start, steps=STEPS, every=every, **options)


def each_forecast(data: xr.DataArray, max_starts: int | None) -> Iterator[co.Prediction]:
    """Yield the forecasts of `run`, for maps that differ from start to start."""
    data, training = split(data, max_starts, EVERY)
    model = co.fit(data[:training])
    yield model.forecast(STEPS)
    for stop in range(training + EVERY, len(data) - STEPS + 1, EVERY):
        model = model.update(data[stop - EVERY : stop])
        yield model.forecast(STEPS)


def skill_by_lead(past: Hindcast) -> pd.DataFrame:
    table = past.scores()["crps_skill"].sel(lead=LEADS).to_pandas().add_prefix("lead ")
    summary = past.summary(leads=LEADS)
    table["mean"] = summary["crps_skill"]
    table["model's gain (95 % limits)"] = [
        with_limits(row.model_gain, row.lower, row.upper) for row in summary.itertuples()
    ]
    return table


def coverage(past: Hindcast, region: tuple[str, dict] | None) -> dict[str, float]:
    """Give the percentage of values in the model's 90 % intervals."""
    scores = past.scores().sel(forecaster="model", lead=LEADS).mean("lead")
    shares = {"all": scores["coverage"].item(), **scores["coverage_by_season"].to_pandas()}
    if region is not None:
        regional = past.spatial_mean(inside(past.observations, region[1]))
        shares["regional mean"] = regional.summary(leads=LEADS).loc["model", "coverage"]
    return {name: 100 * share for name, share in shares.items()}


def inside(data: xr.DataArray, box: dict) -> xr.DataArray:
    mask = data[0].notnull().reset_coords(drop=True)
    for name, (low, high) in box.items():
        mask = mask & (data[name] >= low) & (data[name] <= high)
    return mask


def resampled_crps(past: Hindcast, every: int = EVERY) -> np.ndarray:
    """Give the model's mean CRPS, (lead, resample). Like schedules get the same resamples."""
    forecasts = past.to_dataset()
    observed = past.observations.sel(time=forecasts["valid_time"])
    mean = forecasts[observed.name]
    values = crps_normal(observed.values, mean.values, forecasts[f"{observed.name}_std"].values)
    crps = mean.copy(data=values).where(past.scores()["count"] > 0)
    space = mean.dims[2:]
    # Stations count equally.
    weights = np.cos(np.deg2rad(mean[space[0]].astype(float))) if len(space) == 2 else 1.0
    sums = np.stack([(weights * each).sum(space) for each in (crps, crps.notnull())], axis=1)
    length = block_length(len(sums), mean.sizes["lead"] / every)
    total, weight = resample_blocks(sums, length, np.random.default_rng(0))
    return total / weight


def compare(hindcasts: dict[str, Hindcast]) -> pd.DataFrame:
    """Give each hindcast's skill, and its gain on the one before, from the same resamples."""
    rows = {}
    before = None
    for name, past in hindcasts.items():
        reference = past.scores()["crps"].sel(forecaster="climatology").values
        skill = 1 - resampled_crps(past) / reference[:, None]
        resampled = skill[np.array(LEADS) - 1].mean(axis=0)
        row = skill_by_lead(past).loc["model"].iloc[:-1].to_dict()
        row["gain (95 % limits)"] = (
            with_limits(row["mean"] - before[0], *interval(resampled - before[1])) if before else ""
        )
        row["coverage"] = past.summary(leads=LEADS).loc["model", "coverage"]
        rows[name] = row
        before = row["mean"], resampled
    return pd.DataFrame.from_dict(rows, orient="index")


def skill_tables(max_starts: int | None = None) -> dict[str, pd.DataFrame]:
    """Give skill by lead for each record, and the coverage of all."""
    tables = {}
    covered = {}
    for name, record in RECORDS.items():
        past = run(record.open(), max_starts)
        tables[f"CRPS skill: {name}"] = skill_by_lead(past)
        label = f"{name} (region: {record.region[0]})" if record.region else name
        covered[label] = coverage(past, record.region)
    shares = pd.DataFrame.from_dict(covered, orient="index")
    tables["Coverage of 90 % intervals (%)"] = shares.map("{:.1f}".format, na_action="ignore")
    return tables


def ablation_tables(max_starts: int | None = None) -> dict[str, pd.DataFrame]:
    """Give what each part of the model earns."""
    tables = {}
    for name in ("Pacific", "Brazil"):
        data = RECORDS[name].open()[:, ::3, ::3]
        rows = {row: run(data, max_starts, **options) for row, options in ablations().items()}
        tables[f"What each part earns: {name}"] = compare(rows)
    return tables


def regrid_tables(max_starts: int | None = None) -> dict[str, pd.DataFrame]:
    """Give the CRPS on the full Brazil grid of a fit to every other row and column."""
    data = RECORDS["Brazil"].open()
    time_dim, latitude, _ = data.dims
    weights = np.cos(np.deg2rad(data[latitude].astype(float)))
    # The last row and column are kept too, so that the coarse grid covers the full one.
    thin = {dim: np.union1d(np.arange(0, n, 2), n - 1) for dim, n in list(data.sizes.items())[1:]}
    full = each_forecast(data, max_starts)
    coarse = each_forecast(data.isel(thin), max_starts)
    scores = {"Fitted on the full grid": [], "Every other row and column, regridded": []}
    for whole, thinned in zip(full, coarse, strict=True):
        moved = thinned.regrid(data, climatology=whole.climatology)
        observed = data.sel({time_dim: whole.mean[time_dim]})
        for found, forecast in zip(scores.values(), (whole, moved), strict=True):
            crps = crps_normal(observed.values, forecast.mean.values, forecast.std.values)
            found.append(observed.copy(data=crps)[np.array(LEADS) - 1].weighted(weights).mean())
    table = pd.DataFrame({"CRPS (K)": {name: np.mean(found) for name, found in scores.items()}})
    table["ratio"] = table["CRPS (K)"] / table["CRPS (K)"].iloc[0]
    return {"A coarser grid: Brazil": table}


def with_limits(gain: float, lower: float, upper: float) -> str:
    if np.isnan(gain):
        return ""
    return f"{gain:+.3f}" + ("" if np.isnan(lower) else f" ({lower:+.3f} to {upper:+.3f})")


def markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    return markdown_rows(table.map(cell).reset_index(names="").to_dict("records"))


PARTS = {
    "skill": skill_tables,
    "ablation": ablation_tables,
    "regrid": regrid_tables,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--max-starts", type=int, help="cut each hindcast short, for a quick try")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}: choose from {list(PARTS)}")
    for part in arguments.parts or PARTS:
        for title, table in PARTS[part](arguments.max_starts).items():
            print(f"### {title}\n\n{markdown(table)}\n", flush=True)


if __name__ == "__main__":
    main()
