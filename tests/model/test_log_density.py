"""Held-out densities against dense Gaussians, and the basis that is free to leave the EOFs."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import climate_oilmm as co
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.gpar.dense import kernel_matrix
from climate_oilmm.core.residual.persistence import Persistence
from tests.model.known_fields import PLACES, WAVES, field, network, red
from tests.model.rain import GAMMA, rain_and_scores

PLAIN = {"climatology": False, "trend": False, "learn_basis": False, "residual": False}
LINEAR = {"n_modes": 3, "learn_basis": False, "latent": co.GPAR(lags=1, nonlinear=False)}


def with_gaps(data, share=0.3):
    return data.where(np.random.default_rng(1).random(data.shape) > share)


def dense_covariance(model, n):
    """Of n steps of all scores, for independent modes and white noise outside the basis."""
    state = model._fitted.state
    process = model._fitted.process
    basis = state.factors.patterns.T
    noise = np.diag(state.remainder.noise + state.remainder.estimation)
    noise *= state.remainder.season_scale[0] ** 2
    outside = noise - basis @ np.linalg.inv(basis.T @ np.linalg.solve(noise, basis)) @ basis.T
    covariance = np.kron(np.eye(n), outside)
    x = np.arange(n, dtype=float)[:, None]
    for layer, theta in zip(process.record.chain.layers, process.record.thetas, strict=True):
        in_time = kernel_matrix(layer.kernel, theta[layer.time], x, x)
        in_time += np.diag(layer.noise(theta, Steps(x, process.record.chain, x[:, :0])))
        pattern = basis[:, layer.mode] * process.units.scale[layer.mode]
        covariance += np.kron(in_time, np.outer(pattern, pattern))
    return covariance


def conditional(covariance, values, given):
    """The mean and covariance of the other values."""
    gain = np.linalg.solve(covariance[np.ix_(given, given)], covariance[np.ix_(given, ~given)]).T
    rest = covariance[np.ix_(~given, ~given)] - gain @ covariance[np.ix_(given, ~given)]
    return gain @ values[given], rest


@pytest.mark.parametrize("solver", ["dense", "linear"])
@pytest.mark.parametrize(("gaps", "tolerance"), [(0.0, 1e-6), (0.3, 0.2)])
def test_each_step_matches_a_dense_gaussian(solver, gaps, tolerance):
    data = field(0, n=48)[:, ::3]
    latent = co.GPAR(markov=0, solver=solver)
    model = co.fit(data[:40], n_modes=2, latent=latent, seasonal_spread=False, **PLAIN)
    later = with_gaps(data[40:], gaps)
    later[3] = np.nan if gaps else later[3]
    values = (xr.concat([data[:40], later], "time") - data[:40].mean("time")).values.ravel()
    seen = ~np.isnan(values)
    root = np.linalg.cholesky(dense_covariance(model, 48)[np.ix_(seen, seen)])
    each = np.zeros(len(values))
    each[seen] = stats.norm.logpdf(np.linalg.solve(root, values[seen])) - np.log(np.diag(root))
    found = model.log_density(later)
    assert found.time.equals(later.time)
    expected = each.reshape(48, -1).sum(axis=1)[40:]
    # A step's own gaps are exact. Those of earlier steps count as noise on each mode alone.
    np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_linked_modes_add_up_to_the_latent_models_joint_density():
    data = field(1, n=168)
    model = co.fit(data[:144], **LINEAR | PLAIN)
    process = model._fitted.process
    state = model._fitted.state
    z = np.linalg.lstsq(state.factors.patterns.T, (data - data[:144].mean("time")).values.T)[0].T
    x = np.arange(168.0)[:, None]
    evidence = type(state.factors.record.evidence).exact(z)
    totals = [process.log_ratio(x[:end], evidence[:end]) for end in (144, 145, 168)]
    ratios = process.log_ratios(x, evidence, 144)
    np.testing.assert_allclose([ratios[0], ratios[1:].sum()], np.diff(totals), atol=1e-6)


def test_the_residuals_filter_matches_a_dense_gaussian():
    persistence = Persistence(*np.array([[0.7], [2.0], [0.3], [40.0]]))
    t = np.array([0.0, 1, 2, 5, 6, 7])
    values = np.array([0.3, 1.0, np.nan, -0.4, 2.0, 0.1])
    covariance = persistence.correlation(np.abs(t[:, None] - t).ravel()).reshape(6, 6)
    mean, variance = persistence.from_earlier_steps(values[:, None], t)
    expected, rest = conditional(covariance, values, (t < 7) & ~np.isnan(values))
    np.testing.assert_allclose([mean[-1, 0], variance[-1, 0]], [expected[-1], rest[-1, -1]])


@pytest.mark.slow
def test_the_whole_model_comes_close_to_the_true_density():
    data = field(2, n=480)
    found = co.fit(data[:360], **LINEAR).log_density(data[360:]).mean()
    # The true one, by a Kalman filter on the modes and each place's red noise.
    decay = np.append(np.full(3, 0.7), np.full(PLACES, 0.3))
    operator = np.hstack([WAVES.T * [2.0, 1.2, 0.7], np.eye(PLACES)])
    mean = np.zeros(len(decay))
    covariance = np.eye(len(decay))
    truth = []
    for values in data.values[340:]:
        predicted = operator @ covariance @ operator.T
        truth.append(stats.multivariate_normal.logpdf(values, operator @ mean, predicted))
        gain = np.linalg.solve(predicted, operator @ covariance).T
        mean = decay * (mean + gain @ (values - operator @ mean))
        covariance = np.outer(decay, decay) * (covariance - gain @ operator @ covariance)
        covariance += np.diag(1 - decay**2)
    assert 0 < np.mean(truth[20:]) - found < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["complete", "gappy", "rain"])
def test_a_later_step_never_changes_an_earlier_score(kind):
    data = rain_and_scores(years=12, dry=0.3)[0] if kind == "rain" else field(3, n=144)
    data = with_gaps(data) if kind == "gappy" else data
    model = co.fit(data[:132], **(GAMMA if kind == "rain" else LINEAR))
    later = data[132:].copy()
    before = model.log_density(later[:6])
    later[6:] = with_gaps(3 * later[6:], 0.5)
    np.testing.assert_allclose(model.log_density(later)[:6], before, rtol=1e-9)
    lazy = later[::-1].chunk({later.dims[-1]: 3})
    np.testing.assert_allclose(model.log_density(lazy)[::-1][:6], before, rtol=1e-9)


def test_rain_has_its_jacobian_and_the_chance_of_its_dry_places():
    rain = rain_and_scores(years=12, side=3, dry=0.3)[0]
    latent = co.GPAR(markov=0, kernel=co.kernels.Matern(0.5, variance=1e-9))
    model = co.fit(rain[:108], **GAMMA | PLAIN | {"latent": latent, "seasonal_spread": False})
    state = model._fitted.state
    covariance = dense_covariance(model, 1)
    later = rain[108:]
    time = state.time.following(36)
    transform = next(state.marginals.among(time, np.arange(9)))[1]
    values = later.values.reshape(36, 9)
    dry = values == 0
    scores = transform.to_scores(values) - state.climatology.coefficients[0]
    slopes = (transform.to_scores(values + 1e-6) - transform.to_scores(values)) / 1e-6
    expected = []
    for z, low, slope in zip(scores, dry, slopes, strict=True):
        total = np.log(slope[~low]).sum()
        if not low.all():
            total += stats.multivariate_normal.logpdf(z[~low], cov=covariance[np.ix_(~low, ~low)])
        if low.any():
            total += stats.multivariate_normal(*conditional(covariance, z, ~low)).logcdf(z[low])
        expected.append(total)
    assert dry.any(axis=1).sum() > 5
    np.testing.assert_allclose(model.log_density(later), expected, atol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["skewed", "floored"])
def test_one_places_density_and_its_floor_add_up_to_one(distribution):
    data = field(4, n=240)[:, ::5]
    data = data.clip(-1.0) if distribution == "floored" else np.exp(data / 6)
    options = {"n_modes": 1, "latent": co.GPAR(markov=0), "distribution": distribution}
    model = co.fit(data[:-1], **PLAIN | options)
    later = data[-1:] * np.nan
    grid = np.linspace(-1, 12, 27) if distribution == "floored" else np.linspace(-1, 5, 41)

    def density(value):
        later[0, 0] = value
        return np.exp(model.log_density(later).item())

    mass = density(-1.0) if distribution == "floored" else 0.0
    above = np.trapezoid([density(value + 1e-4) for value in grid], grid)
    assert mass + above == pytest.approx(1, abs=0.04)


def test_several_fields_are_scored_in_their_own_units():
    data = field(5, n=120)
    scores = []
    for unit in (1, 10):
        fields = {"a": data[:, ::2], "b": unit * data[:, 1::2].drop_attrs()}
        model = co.fit({name: own[:108] for name, own in fields.items()}, **LINEAR)
        later = {name: own[108:] for name, own in fields.items()}
        scores.append(model.log_density(later))
    np.testing.assert_allclose(scores[0] - scores[1], 15 * np.log(10), atol=0.01)
    assert np.all(model.log_density({"a": later["a"]}) > scores[1])


def test_steps_of_the_record_and_missing_predictors_are_refused():
    data = field(6, n=72)
    index = data[:, 0].drop_vars(["lat", "lon"]).shift(time=-1, fill_value=0).rename("index")
    model = co.fit(data[:60], predictors=index, **LINEAR)
    with pytest.raises(co.InputError, match="Pass only later ones"):
        model.log_density(data[59:], predictors=index)
    with pytest.raises(co.InputError, match=r"log_density\(data, predictors"):
        model.log_density(data[60:])
    right = model.log_density(data[60:], predictors=index).sum()
    assert right > model.log_density(data[60:], predictors=-index).sum()


@pytest.mark.slow
def test_a_free_basis_unmixes_what_the_eofs_cannot(tmp_path):
    rng = np.random.default_rng(7)
    sources = np.hstack([red(rng, 360, 1, 0.95), red(rng, 360, 1, 0.0)])
    mixed = sources @ [[1.0, 0.8], [1.0, -0.8]]
    data = network(mixed @ WAVES[:2] + 0.3 * rng.normal(size=(360, PLACES)))
    options = {"n_modes": 2, "latent": co.GPAR(markov=0), "trend": False}
    near, free = (co.fit(data[:240], learn_basis=how, **options) for how in (True, "free"))
    scores = free.log_density(data[240:])
    assert (scores - near.log_density(data[240:])).mean() > 0.1
    free.save(tmp_path / "model.nc")
    loaded = co.load(tmp_path / "model.nc")
    assert "learned freely" in repr(loaded)
    np.testing.assert_allclose(loaded.log_density(data[240:]), scores, atol=1e-3)


@pytest.mark.parametrize("value", ["Free", "False", None, 0.3, [True]])
def test_other_values_of_learn_basis_are_refused(value):
    with pytest.raises(co.InputError, match="True, False or 'free'"):
        co.fit(field(0, n=48), learn_basis=value)
