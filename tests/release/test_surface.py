"""The names, options, defaults and flags that the user docs of release 4f6ac6b show are kept.

More may be added, and whatever those docs do not show may change.
"""

import ast
import inspect
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest
from typer.main import get_command

import climate_oilmm as co
from climate_oilmm.command.app import app
from tests.model import fields

FIT = (
    "n_modes=..., distribution=..., time_dim=..., level_dim=None, member_dim=None, weights='area', "
    "climatology='auto', base_period=..., trend='auto', learn_basis=True, orthogonal=True, "
    "noise=..., latent=..., predictors=None, predictor_lag=1, guidance=None, residual=True, "
    "seasonal_spread=True, progress=..."
)
HINDCAST = f"start=..., steps=12, every=1, refit_every=..., leave_out=..., {FIT}"
MAP = "cmap=..., limits=..., projection=..., contours=..., ax=..."
# A keyword's value is its documented default, or ... where the docs give none.
CALLS = [
    f"co.fit(data, variable, {FIT})",
    f"co.hindcast(data, variable, {HINDCAST})",
    "co.load(path, latent=...)",
    "co.catalog.open(name)",
    "co.catalog.entries()",
    "co.read_stations(path, columns=..., variables=..., name=..., units=..., missing=..., "
    "failed=..., stations=..., sheet=..., skip_rows=..., decimal=..., date_format=..., "
    "encoding=...)",
    "co.write_stations(dataset, path, digits=6, tidy=False)",
    "co.write_geotiff(result, path)",
    "co.GPAR(num_outputs, kernel=..., linear=True, nonlinear=True, markov=None, lags=0, memory=0, "
    "period=None, pooled=False, solver='auto')",
    "co.GPAR(num_outputs=...)",
    "co.kernels.Matern(nu, scale=..., variance=...)",
    "co.kernels.SquaredExponential(scale=..., variance=...)",
    "co.kernels.RationalQuadratic(scale=..., variance=...)",
    "co.kernels.Periodic(period, variance=...)",
    "co.kernels.Linear(variance=...)",
    "co.SklearnLatent(regressor, num_outputs)",
    "co.MultiOutput(latent, num_outputs=..., learn_basis=True, orthogonal=True, n_starts=..., "
    "noise=..., likelihood=..., rng=0)",
    "arrays.fit(x, y)",
    "arrays.predict(x)",
    "arrays.sample(x, n_samples, rng=0)",
    "arrays.log_density(x, y)",
    "arrays.fill(x, y, rng=0)",
    "gpar.fit(x, z, noise=...)",
    "gpar.predict(x)",
    "gpar.sample(x, n_samples, rng=...)",
    "gpar.log_density(x, z)",
    "gpar.log_density_gradient(x, z)",
    "gpar.condition(x, z)",
    f"data.oilmm.fit(variable, {FIT})",
    f"data.oilmm.fill(variable, mask=None, rng=0, {FIT})",
    f"data.oilmm.hindcast(variable, {HINDCAST})",
    "data.oilmm.inventory(variable)",
    "inventory.to_dataframe()",
    "inventory.plot(names=...)",
    "model.summary()",
    "model.rotate(method)",
    "model.correlation(data, variable, lag=0)",
    "model.regression(data, variable, lag=0)",
    "model.oscillations()",
    "model.reconstruct()",
    "model.transform(data)",
    "model.inverse_transform(latents)",
    "model.forecast(steps, predictors=..., guidance=..., rng=0)",
    "model.forecast(steps=...)",
    "model.predict(times, predictors=..., guidance=..., rng=0)",
    "model.fill(data, mask=..., guidance=..., rng=0)",
    "model.assimilate(stations, error=..., rng=0)",
    "model.update(data, predictors=..., guidance=...)",
    "model.outliers(data, threshold=6)",
    "model.reporting(steps)",
    "model.reporting(steps=12)",
    "model.save(path)",
    f"model.plot.basis(modes=..., variable=..., stipple=False, {MAP})",
    "model.plot.latents(steps=12, history=..., modes=..., ax=...)",
    f"model.plot.reconstruction(data, time=..., anomaly=False, variable=..., {MAP})",
    "model.plot.scree(ax=...)",
    "model.plot.spectra(modes=..., ax=...)",
    f"model.plot.trend(variable=..., {MAP})",
    f"model.plot.correlation(data, lag=..., modes=..., variable=..., {MAP})",
    f"model.plot.regression(data, lag=..., modes=..., variable=..., {MAP})",
    "model.plot.dependence(modes=..., every_parent=False, ax=...)",
    "outlook.quantile(q)",
    "outlook.exceedance(threshold)",
    "outlook.terciles(reference=...)",
    "outlook.sample(n_members, rng=0)",
    "outlook.normals(period)",
    "outlook.to_dataset()",
    "outlook.anomaly(percent=False)",
    "outlook.spatial_mean(mask)",
    "outlook.spatial_mean(mask=None)",
    "outlook.rolling_mean(steps)",
    "outlook.regrid(target, method=..., climatology=..., terrain=None, mask_sea=...)",
    "outlook.reduce(function, steps=..., units=...)",
    "outlook.given(view, values, error=...)",
    f"outlook.plot.map(time=..., variable=..., title=..., words=..., {MAP})",
    "outlook.plot.terciles(time=..., variable=..., mask=..., skill=..., names=..., colors=..., "
    "levels=(40, 50, 60, 70, 80), projection=..., title=..., words=..., ax=...)",
    "outlook.plot.series(data, history=..., variable=..., title=..., words=..., latitude=..., "
    "longitude=..., ax=...)",
    "outlook.plot.series(data=None)",
    "past.summary(leads=...)",
    "past.scores()",
    "past.to_dataset(n_members=...)",
    "past.rolling_mean(steps)",
    "past.spatial_mean(mask)",
    "past.anomaly()",
    "past.regrid(target, method=..., climatology=..., terrain=..., mask_sea=...)",
    "past.terciles()",
    "past.observed_terciles()",
    "past.plot.skill(score='crps_skill', category='above', variable=..., ax=...)",
    "past.plot.skill_by_start(score='crps_skill', category='above', variable=..., ax=...)",
    "past.plot.skill_map(lead=..., score='crps_skill', baseline=None, category='above', "
    "variable=..., ax=...)",
    "past.plot.roc(leads=None, variable=..., ax=...)",
    "past.plot.rank_histogram(leads=None, variable=..., ax=...)",
    "past.plot.reliability(leads=None, variable=..., ax=...)",
]
ATTRIBUTES = {
    "co": "Model Prediction Hindcast Latent",
    "arrays": "basis noise_variance latent",
    "model": "basis latents weights explained_variance_ratio log_likelihood basis_std trend "
    "trend_std latent",
    "outlook": "mean std climatology",
    "past": "observations",
}

# A flag is followed by a colon for each value that it takes, and by + if it may be repeated.
READING = (
    "-v:+ --period: --lat:: --lon:: --select: --merge: --missing: --time-dim: --column: --units: "
    "--failed: --stations: --sheet: --skip-rows: --decimal: --encoding:"
)
FITTING = (
    "--n-modes: --base-period: --climatology --no-climatology --trend --no-trend --distribution:+"
)
OUTSIDE = "--predictors: --guidance:"
MAPS = "--grid: --terrain: --mask-sea --no-mask-sea --spatial-mean: --rolling-mean: --anomaly"
FLAGS = {
    "demo": "--out:",
    "catalog": "-o:",
    "fit": f"{READING} {FITTING} {OUTSIDE} --predictor-lag: -o: --figures:",
    "outliers": f"{READING} {FITTING} --model: -o: --threshold:",
    "update": f"{READING} {OUTSIDE} --model: -o:",
    "forecast": f"{READING} {FITTING} {OUTSIDE} {MAPS} --predictor-lag: -o: --steps: --model: "
    "--percent --terciles --quantile:+ --reporting: --tidy --figures:",
    "fill": f"{READING} {FITTING} --model: -o:",
    "hindcast": f"{READING} {FITTING} {OUTSIDE} {MAPS} --predictor-lag: -o: --start: --steps: "
    "--every: --refit-every: --leave-out: --scores: --figures:",
}
FLAG_DEFAULTS = [
    ("outliers", "--threshold", 6),
    ("forecast", "--steps", 12),
    ("hindcast", "--steps", 12),
    ("hindcast", "--every", 1),
]


@pytest.fixture(scope="module")
def names():
    data = fields.stations(132, 6)
    model = data.oilmm.fit(n_modes=2)
    return SimpleNamespace(
        co=co,
        data=data,
        inventory=data.oilmm.inventory(),
        model=model,
        outlook=model.forecast(2),
        past=data.oilmm.hindcast(start="2001-10", steps=2, n_modes=2),
        gpar=co.GPAR(2),
        arrays=co.MultiOutput(co.GPAR(2)).fit(np.arange(40.0), data.values[:40]),
    )


def options_of(command):
    parameters = get_command(app).commands[command].params
    return {flag: p for p in parameters for flag in (*p.opts, *p.secondary_opts)}


@pytest.mark.parametrize("text", CALLS, ids=lambda text: text.partition("(")[0])
def test_a_documented_call_is_accepted_with_its_defaults(names, text):
    call = ast.parse(text, mode="eval").body
    signature = inspect.signature(attrgetter(ast.unparse(call.func))(names))
    keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    signature.bind(*call.args, **keywords)
    for name, parameter in signature.parameters.items():
        if keywords.get(name, ...) is not ...:
            assert parameter.default == keywords[name], name


@pytest.mark.parametrize("owner", ATTRIBUTES)
def test_the_documented_attributes_have_values(names, owner):
    for name in ATTRIBUTES[owner].split():
        assert attrgetter(f"{owner}.{name}")(names) is not None, name


def test_the_error_and_the_warning_keep_their_bases():
    assert issubclass(co.InputError, ValueError)
    assert issubclass(co.DataWarning, UserWarning)


def test_a_models_summary_keeps_its_columns(names):
    columns = "low high distinct above_noise time_scale persistent_share kernel_scales noise_share"
    assert {*columns.split(), "parents", "converged"} <= set(names.model.summary())


def test_a_hindcast_keeps_its_forecasters_and_scores(names):
    scores = names.past.scores()
    baselines = {"climatology", "climatology_trend", "persistence", "persistence_trend", "lim"}
    assert {"model", *baselines} <= set(scores["forecaster"].values)
    for score in ("rmse", "acc", "crps", "crps_skill", "rps_skill", "coverage", "ignorance"):
        assert {score, f"{score}_by_season", f"{score}_by_place"} <= set(scores)
    others = "brier_skill brier_reliability brier_resolution roc_area hit_rate false_alarm_rate"
    assert {*others.split(), "rank_histogram", "count", "crps_difference_lower"} <= set(scores)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    options = options_of(command)
    for text in FLAGS[command].split():
        option = options[text.rstrip(":+")]
        assert (0 if option.is_flag else option.nargs) == text.count(":"), text
        assert option.multiple or not text.endswith("+"), text


@pytest.mark.parametrize(("command", "flag", "default"), FLAG_DEFAULTS)
def test_a_flag_keeps_its_default(command, flag, default):
    assert options_of(command)[flag].default == default
