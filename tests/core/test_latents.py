import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import multivariate_normal, norm
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from climate_oilmm import GPAR, InputError, Latent, MultiOutput, SklearnLatent
from climate_oilmm.core.latents.adapter import imputed
from climate_oilmm.core.latents.evidence import Evidence
from tests.core import references
from tests.core.references import mixed_waves, with_gaps


class Lines:
    """Only `fit` and `predict`: a straight line for each mode."""

    def __init__(self, num_outputs=2):
        self.num_outputs = num_outputs

    def fit(self, x, z):
        self.coefficients = np.polyfit(x, z, 1)
        self.variance = np.var(z - np.vander(x, 2) @ self.coefficients, axis=0)

    def predict(self, x):
        return np.vander(x, 2) @ self.coefficients, np.tile(self.variance, (len(x), 1))


class LinesWithDensity(Lines):
    def log_density(self, x, z):
        return norm.logpdf(z, self.predict(x)[0], np.sqrt(self.variance)).sum()


class LinesWithGradient(LinesWithDensity):
    def log_density_gradient(self, x, z):
        return (self.predict(x)[0] - z) / self.variance


class LinesWithNoise(Lines):
    def fit(self, x, z, noise=None):
        self.z, self.noise = z, noise
        super().fit(x, z)


@pytest.fixture(scope="module")
def trending():
    """A quiet trend and a loud white mode, which the EOFs mix."""
    rng = np.random.default_rng(0)
    t = np.linspace(-2, 2, 60)
    z = np.column_stack([t + 0.1 * rng.normal(size=60), 0.4 * t + rng.normal(size=60)])
    return t, z @ np.linalg.qr(rng.normal(size=(12, 2)))[0].T + 0.05 * rng.normal(size=(60, 12))


def test_a_latent_with_only_fit_and_predict_is_wrapped_at_the_eofs(trending):
    t, y = trending
    latent = Lines()
    model = MultiOutput(latent, num_outputs=12).fit(t, y)
    eofs = np.linalg.svd(y)[2][:2]
    lines = np.vander([3.0], 2) @ np.polyfit(t, y @ eofs.T @ eofs, 1)
    mean, variance = model.predict([3.0])
    np.testing.assert_allclose(mean, lines, atol=1e-10)
    H = model.basis
    expected = H**2 @ model.latent.variance + model.noise_variance * (1 - np.sum(H**2, axis=1))
    np.testing.assert_allclose(variance[0], expected)
    np.testing.assert_allclose(model.sample([3.0], 4000).var(axis=0), variance, rtol=0.1)
    assert isinstance(latent, Latent)
    assert not hasattr(latent, "coefficients"), "fit works on a copy"


def test_a_gradient_lets_the_basis_be_learned(trending):
    t, y = trending
    held, learned = (
        MultiOutput(kind()).fit(t, y) for kind in (LinesWithDensity, LinesWithGradient)
    )
    for model in (held, learned):
        H, mean = model.basis, model.predict(t)[0]
        covariance = H * model.latent.variance @ H.T + model.noise_variance * (np.eye(12) - H @ H.T)
        expected = multivariate_normal(cov=covariance).logpdf(y - mean).sum()
        assert model.log_density(t, y) == pytest.approx(expected, abs=1e-7)

    # Independent modes fit best on the principal axes of what the lines leave.
    inside = np.linalg.svd(y)[2][:2]
    left = y @ inside.T - np.vander(t, 2) @ np.polyfit(t, y @ inside.T, 1)
    best = np.linalg.eigvalsh(left.T @ left / len(t))
    np.testing.assert_allclose(np.sort(learned.latent.variance), best, rtol=0.1)
    assert learned.log_density(t, y) > held.log_density(t, y) + 20


def test_gaps_and_ordinary_noise_reach_a_latent_as_added_noise(trending):
    t, y = trending
    model = MultiOutput(LinesWithNoise(), likelihood="ordinary").fit(t, y)
    np.testing.assert_allclose(model.latent.noise, model.noise_variance)
    np.testing.assert_allclose(model.latent.z, y @ model.basis, atol=1e-10)

    gappy = with_gaps(y)
    model = MultiOutput(LinesWithNoise(), noise="isotropic").fit(t, gappy)
    noise, H, seen = model.latent.noise, model.basis, np.isfinite(gappy[5])
    missing = model.noise_variance * (np.linalg.inv(H[seen].T @ H[seen]) - np.linalg.inv(H.T @ H))
    np.testing.assert_allclose(noise[5], np.diag(missing), rtol=0.01)
    assert not noise[6].any()
    assert noise[3].min() > 1e6


@pytest.mark.parametrize("noise", [0.5, 2.0, np.inf])
def test_imputed_modes_keep_their_variance_and_persistence(noise):
    rng = np.random.default_rng(0)
    z = lfilter([0.6], [1, -0.8], rng.normal(size=(4000, 1)), axis=0)
    added = np.where(rng.random(z.shape) < 0.5, noise, 0.0)
    seen = z + np.sqrt(added.clip(max=2)) * rng.normal(size=z.shape)
    evidence = Evidence.from_noise(seen, added).under(np.eye(1))
    x, drawn = imputed(np.arange(4000.0)[:, None], evidence)
    rows = x[:, 0].astype(int)
    assert (np.diff(rows) == 1).all()
    exact = added[rows] == 0
    np.testing.assert_allclose(drawn[exact], z[rows][exact])
    assert drawn[~exact].var() == pytest.approx(z.var(), rel=0.15)
    assert np.corrcoef(drawn[1:, 0], drawn[:-1, 0])[0, 1] == pytest.approx(0.8, abs=0.06)


def test_empty_steps_are_left_out_of_uneven_inputs():
    x, z = np.array([[0.0], [1], [5], [6]]), np.array([[1.0], [np.nan], [-1], [2]])
    np.testing.assert_allclose(
        imputed(x, Evidence.from_noise(z, None)), (x[[0, 2, 3]], z[[0, 2, 3]])
    )


def test_what_a_latent_lacks_is_named(trending):
    t, y = trending
    with pytest.raises(InputError, match="'fit', which object lacks"):
        MultiOutput(object())
    with pytest.raises(InputError, match=r"instance: latent=Lines\(\)"):
        MultiOutput(Lines)
    with pytest.raises(InputError, match="SklearnLatent"):
        MultiOutput(LinearRegression())
    with pytest.raises(InputError, match="'log_density', which Lines lacks"):
        MultiOutput(Lines(), n_starts=2)
    model = MultiOutput(Lines()).fit(t, y)
    with pytest.raises(InputError, match="'log_density', which Lines lacks"):
        model.log_density(t, y)
    with pytest.raises(InputError, match="needs a GPAR"):
        model.fill(t, y)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((1, 2)), "must return a mean"),
        ((np.zeros((1, 3)), np.ones((1, 3))), r"shaped \(1, 2\)"),
        ((np.zeros((1, 2)), -np.ones((1, 2))), "negative variance"),
        ((np.full((1, 2), np.nan), np.ones((1, 2))), "NaN"),
    ],
)
def test_an_unusable_prediction_is_refused(trending, result, message):
    model = MultiOutput(Lines()).fit(*trending)
    model.latent.predict = lambda x: result
    with pytest.raises(InputError, match=message):
        model.predict([0.0])


def test_a_latents_own_samples_are_used_and_checked(trending):
    model = MultiOutput(Lines()).fit(*trending)
    model.latent.sample = lambda x, n_samples, rng: np.full((n_samples, 1, 2), 7.0)
    np.testing.assert_allclose(model.sample([0.0], 3) @ model.basis, 7.0)
    with pytest.raises(InputError, match=r"draws shaped \(3, 2, 2\)"):
        model.sample([0.0, 1.0], 3)


def test_numbers_of_outputs_must_agree(trending):
    t, y = trending
    with pytest.raises(InputError, match="12 columns, but num_outputs=10"):
        MultiOutput(Lines(), num_outputs=10).fit(t, y)
    with pytest.raises(InputError, match="12 columns, but this GPAR has num_outputs=3"):
        GPAR(3).fit(t, y)
    with pytest.raises(InputError, match="at most 11"):
        MultiOutput(Lines(12)).fit(t, y)
    assert MultiOutput(Lines(None)).fit(t, y).basis.shape == (12, 6)


def test_sklearn_gaussian_process_equals_a_dense_one():
    t, y = mixed_waves()
    regressor = GaussianProcessRegressor(RBF(3.0) + WhiteKernel(0.1), optimizer=None)
    model = MultiOutput(SklearnLatent(regressor, 2)).fit(t, y)
    mean, variance = model.latent.predict([24.0])
    K = np.exp(-(np.subtract(*np.indices((25, 25))) ** 2) / 18) + 0.1 * np.eye(25)
    for mode, z in enumerate((y @ model.basis).T):
        expected, covariance = references.conditional(K * np.mean(z**2), np.append(z, np.nan))
        assert (mean[0, mode], variance[0, mode]) == pytest.approx(
            (expected[-1], covariance[-1, -1])
        )
    assert not hasattr(regressor, "alpha_")


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "regressor",
    [
        LinearRegression(),
        make_pipeline(StandardScaler(), LinearRegression()),
        RandomForestRegressor(5, min_samples_leaf=5, random_state=0),
    ],
    ids=["weighted", "unweighted", "forest"],
)
def test_sklearn_intervals_cover_new_data(regressor, gaps):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    y = (x + 0.3 * rng.normal(size=(600, 2))) @ rng.normal(size=(2, 10))
    y += 0.3 * rng.normal(size=y.shape)
    shown = with_gaps(y[:200]) if gaps else y[:200]
    mean, variance = MultiOutput(SklearnLatent(regressor, 2)).fit(x[:200], shown).predict(x[200:])
    assert np.std(mean - y[200:]) < 0.5 * y.std()
    assert 0.86 < np.mean(np.abs(mean - y[200:]) < 1.645 * np.sqrt(variance)) < 0.94
