import numpy as np
import pytest
from scipy.special import softmax

from climate_oilmm import GPAR, MultiOutput, kernels
from climate_oilmm.core.gpar import smoothing
from climate_oilmm.core.latents.adapter import process_of
from tests.core import references
from tests.core.references import mixed_waves


def parabola(n, seed=0, noise=0.15):
    """A slow first mode, and a second that is its square."""
    rng = np.random.default_rng(seed)
    t = np.arange(float(n))
    first = 1.4 * np.sin(t / 1.7) + 0.3 * rng.normal(size=n)
    return t, np.column_stack([first, first**2 - 1 + noise * rng.normal(size=n)])


def grid_moments(log_density, values, centre, reach, points):
    """The mean and covariance of the NaN entries of `values`, by quadrature."""
    axes = np.linspace(centre - reach, centre + reach, points).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(centre))
    trials = np.tile(values, (len(grid), 1, 1))
    trials[:, np.isnan(values)] = grid
    weights = softmax(log_density(trials))
    return weights @ grid, np.cov(grid.T, aweights=weights, bias=True)


def assert_moments_match(draws, mean, covariance, errors=4.5):
    """Within so many Monte Carlo errors; draws come in mirrored pairs."""
    spread, error = np.sqrt(np.diag(covariance)), errors * np.sqrt(2 / len(draws))
    assert np.abs((draws.mean(axis=0) - mean) / spread).max() < error
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(spread, spread)).max() < 1.5 * error


def test_draws_of_a_nonlinear_chain_match_quadrature():
    t, z = parabola(16)
    latent = GPAR().fit(t, z)
    # A parent is hidden while its child, which cannot tell its sign, is seen; then a whole step.
    z[8, 0] = z[11] = np.nan
    expected = grid_moments(
        lambda z: references.chain_log_density(latent, t, z),
        z,
        np.array([-1.8, 0, -0.3]),
        np.array([1.2, 1.8, 2]),
        23,
    )
    draws = latent.condition(t, z).sample(t, 1000)
    assert_moments_match(draws[:, np.isnan(z)], *expected)
    assert np.abs(draws[:, ~np.isnan(z)] - z[~np.isnan(z)]).max() < 1e-10


def test_draws_follow_the_curve_even_without_the_slice_sampler(monkeypatch):
    monkeypatch.setattr(smoothing, "SLICE_BUDGET", 0)
    t, z = parabola(16)
    latent = GPAR().fit(t, z)
    z[11] = np.nan
    mean, covariance = grid_moments(
        lambda z: references.chain_log_density(latent, t, z), z, np.array([0, -0.3]), 2.0, 41
    )
    # At the parabola's foot, a tangent alone is off by half a standard deviation.
    found, spread = latent.condition(t, z).predict([11.0]), np.sqrt(np.diag(covariance))
    assert np.abs((found[0][0] - mean) / spread).max() < 0.2
    np.testing.assert_allclose(np.sqrt(np.diag(found[1][0])), spread, rtol=0.15)


def test_forecast_mean_after_an_empty_step_hardly_depends_on_the_seed():
    t, z = mixed_waves(n=130, p=4)
    z[-1] = np.nan
    latent = GPAR().fit(t, z)
    one, other = (latent.sample([130.0], 1000, rng=seed)[:, 0] for seed in (0, 1))
    assert np.abs((one.mean(axis=0) - other.mean(axis=0)) / one.std(axis=0)).max() < 0.05


def test_filled_values_under_a_nonlinear_chain_match_quadrature():
    t, z = parabola(16)
    rng = np.random.default_rng(1)
    y = z @ rng.normal(size=(2, 4)) + 0.3 * rng.normal(size=(16, 4))
    model = MultiOutput(GPAR(2), orthogonal=False).fit(t, y)
    y[7, 1:] = np.nan
    mean, variance = (part[7, 1:] for part in model.fill(t, y))

    def log_density(y):
        z = y @ np.linalg.pinv(model.basis).T
        squares = np.sum((y - z @ model.basis.T) ** 2, axis=(1, 2))
        return references.chain_log_density(model.latent, t, z) - squares / 2 / model.noise_variance

    expected, covariance = grid_moments(log_density, y, mean, 5 * np.sqrt(variance), 21)
    assert np.abs((mean - expected) / np.sqrt(variance)).max() < 0.2
    np.testing.assert_allclose(variance, np.diag(covariance), rtol=0.3)


@pytest.mark.parametrize("options", [{}, {"lags": 1, "memory": 4}, {"solver": "linear"}])
def test_forecasts_down_the_chain_match_quadrature(options):
    t, z = parabola(20)
    latent = GPAR(**options).fit(t, z)
    longer, unknown = np.arange(21.0), np.vstack([z, [np.nan, np.nan]])
    expected = grid_moments(
        lambda z: references.chain_log_density(latent, longer, z), unknown, np.zeros(2), 5.0, 61
    )
    assert_moments_match(latent.sample([20.0], 20_000)[:, 0], *expected)


def test_a_gap_under_lags_and_memory_matches_quadrature():
    t, z = mixed_waves(n=20, p=2)
    latent = GPAR(lags=1, memory=4).fit(t, z)
    z[9] = np.nan
    expected = grid_moments(
        lambda z: references.chain_log_density(latent, t, z),
        z,
        np.zeros(2),
        3 * process_of(latent).units.scale,
        61,
    )
    assert_moments_match(latent.condition(t, z).sample([9.0], 1000)[:, 0], *expected)


def test_a_later_mode_informs_an_earlier_one_in_a_long_record():
    rng = np.random.default_rng(0)
    t, first = np.arange(300.0), rng.normal(size=300)
    z = np.column_stack([first, np.tanh(first) + first / 2 + 0.1 * rng.normal(size=300)])
    z[::10, 0] = np.nan
    mean, covariance = GPAR().fit(t, z).predict(t[::10])
    errors = mean[:, 0] - first[::10]
    # Time alone says nothing about white noise, and would leave an error of one.
    assert errors.std() < 0.2
    assert 0.6 < np.std(errors / np.sqrt(covariance[:, 0, 0])) < 1.5


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("solver", ["dense", "linear"])
def test_joint_draws_in_gaps_and_ahead_equal_a_dense_gaussian(solver, direct, monkeypatch):
    if not direct:
        monkeypatch.setattr(smoothing, "DIRECT_VALUES", 0)
    t, z = mixed_waves(n=30, p=2, noise=0.05)
    z[10:14, 0] = z[12:16, 1] = np.nan
    latent = GPAR(markov=0, solver=solver).fit(t, z)
    later = np.append(t, [30.0, 31.0, 35.0])
    draws = latent.sample(later, 6000)
    for mode in range(2):
        values = np.append(z[:, mode], [np.nan] * 3)
        hidden = np.isnan(values)
        mean, covariance = references.conditional(
            references.mode_covariance(latent, mode, later), values
        )
        assert_moments_match(draws[:, hidden, mode], mean[hidden], covariance[hidden][:, hidden])


@pytest.mark.parametrize("kernel", [None, kernels.Matern(1.5) + kernels.Periodic(10.7)])
def test_linear_solver_predicts_like_the_dense_one(kernel):
    t, z = parabola(70, noise=0.3)
    z[30:34, 1] = z[50] = np.nan
    wanted = np.array([31.0, 50.0, 70.0, 73.0])
    (mean, covariance), (other_mean, other_covariance) = (
        GPAR(kernel=kernel, solver=solver).fit(t, z).predict(wanted)
        for solver in ("dense", "linear")
    )
    np.testing.assert_allclose(other_mean, mean, atol=0.05)
    np.testing.assert_allclose(other_covariance, covariance, rtol=0.15, atol=0.02)


def test_one_gap_among_very_many_quiet_outputs_keeps_its_noise():
    t, y = mixed_waves(n=12, p=20_000, noise=1e-3)
    model = MultiOutput(GPAR(2, markov=0)).fit(t, y)
    truth, y[5, 7] = y[5, 7], np.nan
    mean, variance = (part[5, 7] for part in model.fill(t, y))
    assert variance == pytest.approx(model.noise_variance, rel=0.01)
    assert mean == pytest.approx(truth, abs=5e-3)


@pytest.mark.parametrize(("horizon", "tolerance"), [(12, 1e-5), (160, 0.25)])
def test_a_short_forecast_of_gaussian_modes_has_no_sampling_error(horizon, tolerance):
    t, z = mixed_waves(n=30, p=2)
    latent = GPAR(markov=0, solver="linear").fit(t, z)
    times = np.arange(30.0 + horizon)
    paths = process_of(latent).paths(times[30:, None], np.random.default_rng(0), 1000)
    assert paths.gaussian
    for mode, draws in enumerate(paths.draws.T):
        values = np.append(z[:, mode], [np.nan] * horizon)
        mean, joint = references.conditional(
            references.mode_covariance(latent, mode, times), values
        )
        np.testing.assert_allclose(paths.mean[:, mode], mean[30:], atol=1e-5)
        found = draws @ draws.T / draws.shape[1]
        np.testing.assert_allclose(found, joint[30:, 30:], atol=tolerance * joint.max())


def test_a_few_iterated_draws_have_the_spread_of_a_long_empty_run(monkeypatch):
    rng = np.random.default_rng(0)
    t = np.arange(400.0)
    z = np.sin(t[:, None] / [23, 9]) + 0.1 * rng.normal(size=(400, 2))
    z[150:270] = np.nan
    latent = GPAR(markov=0).fit(t, z)
    monkeypatch.setattr(smoothing, "DIRECT_VALUES", 0)
    draws = latent.sample(t[150:270], 128)
    exact = latent.predict(t[150:270])[1].mean(axis=0)
    np.testing.assert_allclose(draws.var(axis=0).mean(axis=0), np.diag(exact), rtol=0.3)


def test_a_forecast_from_a_long_record_has_the_spread_that_its_last_gap_causes():
    rng = np.random.default_rng(0)
    t = np.arange(903.0)
    z = np.sin(t[:, None] / [23, 9]) + 0.1 * rng.normal(size=(903, 2))
    z[100:300:4] = z[870:, 0] = z[900:] = np.nan
    latent = GPAR(markov=0).fit(t[:900], z[:900])
    draws = latent.sample(t[900:], 2000)
    for mode in range(2):
        joint = references.mode_covariance(latent, mode, t)
        mean, covariance = references.conditional(joint, z[:, mode])
        std = np.sqrt(np.diag(covariance)[900:])
        np.testing.assert_allclose(draws[..., mode].mean(axis=0), mean[900:], atol=0.05 * std[0])
        np.testing.assert_allclose(draws[..., mode].std(axis=0), std, rtol=0.15)
