"""The skill of guidance, and of assimilating stations, for docs/benchmarks.md.

    CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.guidance [PART ...] [--refit]

--baselines leaves out the rows of the model, and so fits nothing.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import norm, spearmanr
from scoringrules import crps_normal

import climate_oilmm as co
from benchmarks.real_data import open_real, table

SHUFFLES, NETWORKS = 4, 3
Z90 = 1.645
JUNES = range(2003, 2016)
LEARNED, SCORED = slice("1981", "2010"), slice("2011", "2024")
NORTH_OF = -28


def regress(y, x, new):
    """The predictive mean and spread of least squares at `new`, along the first axis of `y`.

    Without `x`, these are the mean and spread of `y`. The coefficients' errors are included.
    """
    n = len(y)
    centred = y - y.mean(0)
    if x is None:
        return y.mean(0), y.std(0, ddof=1) * np.sqrt(1 + 1 / n)
    new = new - x.mean(0)
    x = x - x.mean(0)
    slope = (x * centred).sum(0) / (x**2).sum(0)
    variance = ((centred - slope * x) ** 2).sum(0) / (n - 2)
    return y.mean(0) + slope * new, np.sqrt(variance * (1 + 1 / n + new**2 / (x**2).sum(0)))


def left_out(y, x=None):
    """`regress` for each row from the others."""
    found = []
    for i in range(len(y)):
        others = np.arange(len(y)) != i
        found.append(regress(y[others], *((None, None) if x is None else (x[others], x[i]))))
    return np.swapaxes(found, 0, 1)


def rmse(error):
    return float(np.sqrt(np.mean(np.asarray(error) ** 2)))


def coverage(error, std):
    return "" if std is None else f"{np.mean(np.abs(np.asarray(error)) < Z90 * std):.1%}"


def nmme_data():
    """Tropical SST, thinned; the Nino 3.4 box on its grid; and the NMME's forecasts of that box."""
    sst = open_real("sst_ersstv3b_global").sst.sortby("lat").sel(lat=slice(-25, 25))[:, ::2, ::2]
    box = (abs(sst.lat) <= 5) & (sst.lon >= 190) & (sst.lon <= 240)
    return sst, box, open_real("anchors/hindcast_nino34").nino34


def june_to_may(index, years):
    """(year, lead) anomalies of a monthly index, from the NMME's base period as far as it goes."""
    normal = index.sel(time=slice("1991", "2020")).groupby("time.month").mean()
    anomaly = index.groupby("time.month") - normal
    rows = [anomaly.sel(time=slice(f"{year}-06", f"{year + 1}-05")) for year in years]
    return np.array(rows), np.roll(normal.values, -5)


def nino_forecasts(sst, box, forecasts=None, refit=False):
    """The mean and spread of Nino 3.4 as (June, lead), from the data and the starts before each."""
    model = None
    found = []
    for year in JUNES:
        earlier, latest, region = {}, {}, {}
        if forecasts is not None:
            first = None if refit or model is None else str(year - 1)
            earlier = {"guidance": forecasts.sel(init=slice(first, str(year - 1)))}
            latest = {"guidance": forecasts.sel(init=str(year))}
            region = {"guidance_region": box}
        if refit or model is None:
            past = sst.sel(time=slice(None, f"{year}-05"))
            model = co.fit(past, progress=False, **earlier, **region)
        else:
            model = model.update(sst.sel(time=slice(f"{year - 1}-06", f"{year}-05")), **earlier)
        nino = model.forecast(12, **latest).spatial_mean(box)
        found.append([nino.mean.values, nino.std.values])
    return np.swapaxes(found, 0, 1)


def nmme(fit=True, refit=False):
    """Monthly Nino 3.4 at leads 1-12 from each June of 2003-2015, from the past alone."""
    sst, box, forecasts = nmme_data()
    years = range(1991, JUNES.stop)
    index = sst.where(box).weighted(np.cos(np.radians(sst.lat))).mean(["lat", "lon"])
    truth, normal = june_to_may(index, years)
    theirs = forecasts.mean("member").mean("model").values[: len(years)]
    scored = [years.index(year) for year in JUNES]
    regressed = np.swapaxes([regress(truth[:i], theirs[:i], theirs[i]) for i in scored], 0, 1)
    said = {
        "The mean of seven NMME models": (theirs[scored], None),
        "That mean, regressed": regressed,
    }
    for name, guidance in {"The model, unguided": None, "The model, guided": forecasts}.items():
        if fit:
            mean, std = nino_forecasts(sst, box, guidance, refit)
            said[name] = (mean - normal, std)
    # Whole starts are resampled, as the leads of one share their error.
    draws = np.random.default_rng(0).integers(len(scored), size=(2000, len(scored)))
    reference = theirs[scored] - truth[scored]
    rows = []
    for name, (mean, std) in said.items():
        error = mean - truth[scored]
        low, high = np.quantile([rmse(error[i]) / rmse(reference[i]) for i in draws], [0.05, 0.95])
        rows.append(
            {
                "Forecaster": name,
                "RMSE (K)": f"{rmse(error):.3f}",
                "Leads 1-6": f"{rmse(error[:, :6]):.3f}",
                "Leads 7-12": f"{rmse(error[:, 6:]):.3f}",
                "Share of the NMME's": f"{rmse(error) / rmse(reference):.2f}",
                "Its 90 % limits": "" if std is None else f"{low:.2f}-{high:.2f}",
                "90 % coverage": coverage(error, std),
            }
        )
    return rows


def brazil():
    """ERA5 from 1981 to 2024, at every fourth row and column."""
    grid = open_real("t2m_era5_south_brazil").t2m.rename(valid_time="time").reset_coords(drop=True)
    return grid.sel(time=slice(LEARNED.start, SCORED.stop))[:, ::4, ::4]


def made_up_guidance(observed, correlations, seed=0):
    """Forecasts along (init, lead) from every month of whole years, 2 K too cold.

    There is a correlation for each lead, a number or a map. The error is a random year's anomaly.
    """
    rng = np.random.default_rng(seed)
    n = observed.sizes["time"]
    months = np.arange(n) % 12
    normal = observed.copy(data=observed.groupby("time.month").mean().values[months])
    anomaly = observed - normal
    leads = []
    for lead, r in enumerate(correlations):
        other = anomaly.copy(data=anomaly.values[12 * rng.integers(n // 12, size=n) + months])
        leads.append((normal - 2 + r * anomaly + np.sqrt(1 - r**2) * other).shift(time=-lead))
    lead = xr.DataArray(np.arange(len(leads)) + 0.5, dims="lead", attrs={"units": "months"})
    guidance = xr.concat(leads, "lead").assign_coords(lead=lead).rename(time="init")
    return guidance.transpose("init", "lead", ...).assign_attrs(units=observed.units)


def by_lead_data():
    observed = brazil()
    return observed, made_up_guidance(observed, [0.8, 0.5, 0.2])


def by_place_data():
    observed = brazil()
    return observed, made_up_guidance(observed, [xr.where(observed.latitude > NORTH_OF, 0.8, 0.0)])


def less_climatology(values, n_learned):
    """Monthly values less the monthly means and the linear trend of the first `n_learned`."""
    steps = np.arange(len(values))
    terms = np.column_stack([np.eye(12)[steps % 12], steps])
    coefficients = np.tensordot(np.linalg.pinv(terms[:n_learned]), values[:n_learned], 1)
    return values - np.tensordot(terms, coefficients, 1)


def brazil_errors(observed, guidance, fit):
    """For each forecaster, its errors and spreads as (start, lead, latitude, longitude)."""
    steps = guidance.sizes["lead"]
    first = observed.sel(time=LEARNED).sizes["time"]
    starts = np.arange(first, observed.sizes["time"] - steps + 1)
    truth = np.stack([observed.shift(time=-lead) for lead in range(steps)], axis=1)
    y = less_climatology(truth, first)
    x = less_climatology(guidance.values, first)
    mean, std = regress(y[: first - steps], x[: first - steps], x[starts])
    found = {"A regression at each cell": (mean - y[starts], std)}
    for name, each in {"The model, unguided": None, "The model, guided": guidance}.items():
        if fit:
            past = co.hindcast(
                observed, start=SCORED.start, steps=steps, guidance=each, progress=False
            )
            said = past.to_dataset().transpose("init", "lead", ...)
            found[name] = (said.t2m.values - truth[starts], said.t2m_std.values)
    return found


def brazil_rows(errors, parts):
    return [
        {"Forecaster": name}
        | {part: f"{rmse(error[at]):.3f} K; {coverage(error[at], std[at])}" for part, at in parts}
        for name, (error, std) in errors.items()
    ]


def by_lead(fit=True):
    """RMSE and coverage with made-up guidance whose correlation is 0.8, 0.5 and 0.2 by lead."""
    parts = [(f"Lead {lead + 1}", np.s_[:, lead]) for lead in range(3)]
    return brazil_rows(brazil_errors(*by_lead_data(), fit), parts)


def by_place(fit=True):
    """RMSE and coverage with made-up guidance that has skill north of 28S only."""
    observed, guidance = by_place_data()
    north = observed.latitude.values > NORTH_OF
    parts = [("North", np.s_[:, :, north]), ("South", np.s_[:, :, ~north])]
    return brazil_rows(brazil_errors(observed, guidance, fit), parts)


def iberia_data():
    """ERA-Interim's 30 summers, and System 4's members for them."""
    ds = open_real("anchors/hindcast_t2m_system4")
    return ds.obs, ds.hindcast


def white_noise(like, seed=0):
    return like.copy(data=np.random.default_rng(seed).standard_normal(like.shape))


def shuffled(like, seed=0):
    order = np.random.default_rng(seed).permutation(like.sizes["time"])
    return like.isel(time=order).assign_coords(time=like.time)


def left_out_model(observed, guidance):
    past = co.hindcast(observed, leave_out=1, steps=1, guidance=guidance, progress=False)
    said = past.to_dataset().isel(lead=0).transpose("init", ...)
    return said.obs.values, said.obs_std.values


def iberia_rows(observed, said):
    """Skill against the other years' mean and spread, averaged over each forecaster's repeats."""
    y = observed.values
    area = np.cos(np.radians(observed.lat.values))[:, None]
    reference = np.mean(area * crps_normal(y, *left_out(y)))
    rows = []
    for name, repeats in said.items():
        mean, std = np.swapaxes(repeats, 0, 1)
        skill = 1 - np.mean(area * crps_normal(y, mean, std)) / reference
        rows.append(
            {
                "Forecaster": name,
                "CRPS skill": f"{skill:.3f}",
                "90 % coverage": coverage(mean - y, std),
            }
        )
    return rows


def iberia(fit=True):
    """System 4 over Iberia, each year left out."""
    observed, system = iberia_data()
    y = observed.values
    years = np.broadcast_to(np.arange(len(y))[:, None, None], y.shape)
    mean, std = system.mean("member").values, system.std("member", ddof=1).values
    said = {
        "The other years' mean and spread": [left_out(y)],
        "A plain trend at each cell": [left_out(y, years)],
        "The raw ensemble's mean and spread": [(mean, std)],
        "The same, less its bias": [(mean + left_out(y - mean)[0], std)],
        "The ensemble mean, regressed at each cell": [left_out(y, mean)],
    }
    cases = {
        "The model, unguided": None,
        "The model, guided": system,
        "The model, guided by white noise": white_noise(system),
    }
    if fit:
        said |= {name: [left_out_model(observed, each)] for name, each in cases.items()}
    return iberia_rows(observed, said)


def noise(fit=True):
    """What useless guidance costs over Iberia. Shuffled years keep System 4's patterns."""
    observed, system = iberia_data()
    cases = {
        "The model, unguided": [None],
        "Guided by white noise": [white_noise(system)],
        f"Guided by System 4 with its years shuffled, mean of {SHUFFLES}": [
            shuffled(system, seed) for seed in range(SHUFFLES)
        ],
    }
    said = {"The other years' mean and spread": [left_out(observed.values)]}
    if fit:
        for name, repeats in cases.items():
            said[name] = [left_out_model(observed, each) for each in repeats]
    return iberia_rows(observed, said)


def spread_row(name, y, mean, variance):
    """What the regressed mean gains if a share of its error's variance follows the members'.

    Arrays are (year, lead or cell). The share, like the regression, comes from the other years.
    """
    shares = np.linspace(0, 1, 11)[:, None, None]
    centre, std = left_out(y, mean)
    scores, chosen = [], []
    for i in range(len(y)):
        others = np.arange(len(y)) != i
        scale = np.sqrt(1 - shares + shares * variance / variance[others].mean(0))
        inner, inner_std = left_out(y[others], mean[others])
        fits = norm.logpdf(y[others], inner, inner_std * scale[:, others]).sum(axis=(1, 2))
        chosen.append(fits.argmax())
        scores.append(crps_normal(y[i], centre[i], std[i] * scale[[0, chosen[-1]], i]).mean(1))
    constant, varying = np.transpose(scores)
    gain = (constant - varying) / constant.mean()
    rank = spearmanr((variance / variance.mean(0)).ravel(), (((y - centre) / std) ** 2).ravel())
    return {
        "Spread": name,
        "Years": len(y),
        "Rank correlation with the squared error": f"{rank.statistic:.2f}",
        "Share chosen": f"{shares[chosen].mean():.2f}",
        "CRPS gain, with its standard error": f"{gain.mean():+.4f} ({pd.Series(gain).sem():.4f})",
    }


def spread():
    """Whether the members' spread predicts the error of the calibrated mean, out of sample."""
    forecasts = open_real("anchors/hindcast_nino34").nino34
    truth = june_to_may(open_real("anchors/obs_nino34").nino34_sst, forecasts.init.dt.year.values)[
        0
    ]
    whole = np.isfinite(truth).all(axis=1)
    forecasts = forecasts.isel(init=whole)
    means = forecasts.mean("member")
    within = ((forecasts - means) ** 2).mean("member").mean("model")
    nino = (truth[whole], means.mean("model").values)
    observed, system = iberia_data()
    fields = (observed, system.mean("member"), system.var("member"))
    return [
        spread_row("NMME, among each model's members", *nino, within.values),
        spread_row("NMME, among the models' means", *nino, means.var("model").values),
        spread_row("System 4", *(field.values.reshape(len(observed), -1) for field in fields)),
    ]


def assimilation() -> list[dict]:
    grid = open_real("t2m_era5_south_brazil").t2m.rename(valid_time="time").reset_coords(drop=True)
    model = co.fit(grid.sel(time=slice("1980", "2018")), progress=False)
    cells = grid.stack(station=["latitude", "longitude"]).reset_index("station")
    cells, rows = cells.sel(time=slice("1980", "2024")), []
    for seed in range(NETWORKS):
        rng = np.random.default_rng(seed)
        true = cells[:, rng.choice(cells.shape[1], 40, replace=False)]
        errors = rng.normal(0, 1, true.shape[1]) + rng.normal(0, 0.3, true.shape)
        result = model.assimilate(true.copy(data=true.to_numpy() + errors))
        error = (result.mean - grid).sel(time=slice("2019", "2024"))
        covered = (abs(error) < Z90 * result.std).mean()
        rows.append({"Seed": seed, "RMSE": f"{rmse(error):.3f}", "Coverage": f"{covered:.1%}"})
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    names = ["nmme", "by_lead", "by_place", "iberia", "noise", "spread", "assimilation"]
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(names)}; by default, all")
    parser.add_argument("--refit", action="store_true", help="nmme: fit at each June, not update")
    parser.add_argument("--baselines", action="store_true", help="leave out the model's rows")
    arguments = parser.parse_args()
    fit = not arguments.baselines
    parts = {each.__name__: partial(each, fit) for each in (by_lead, by_place, iberia, noise)}
    parts |= {
        "nmme": partial(nmme, fit, arguments.refit),
        "spread": spread,
        "assimilation": assimilation,
    }
    for name in arguments.parts or names:
        print(name, table(parts[name]()), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
