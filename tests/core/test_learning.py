import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from climate_oilmm import GPAR, MultiOutput
from climate_oilmm.core.gpar.process import ChainTerm
from climate_oilmm.core.latents.adapter import process_of
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.likelihood.mixing import Complement, JointObjective
from tests.checks import finite_differences
from tests.core import references
from tests.core.references import mixed_waves, with_gaps


def degrees_between(a, b):
    return np.degrees(subspace_angles(a, b).max())


@pytest.mark.parametrize("orthogonal", [True, False])
@pytest.mark.parametrize("added_noise", [False, True])
@pytest.mark.parametrize("solver", ["dense", "linear"])
def test_joint_gradient_matches_finite_differences(solver, added_noise, orthogonal):
    rng = np.random.default_rng(0)
    t, scores = np.arange(20.0), rng.normal(size=(20, 5)) * [3, 2, 1.5, 1, 0.5]
    noise = rng.uniform(0, 1, (20, 3)) if added_noise else None
    term = ChainTerm(
        process_of(GPAR(lags=1, solver=solver).fit(t, scores[:, :3], noise=noise)), t[:, None]
    )
    if added_noise:
        joint = JointObjective(
            Evidence.from_noise(scores[:, :3], noise).mean, 3, None, orthogonal, term
        )
    else:
        joint = JointObjective(scores, 3, Complement(30.0, 200), orthogonal, term)
    point = 0.5 * rng.normal(size=len(joint.rotation) + term.size)
    expected = finite_differences(lambda point: joint(point)[0], point)
    np.testing.assert_allclose(joint(point)[1], expected, atol=1e-6)


@pytest.mark.parametrize("orthogonal", [True, False])
def test_joint_objective_is_the_likelihood_of_the_design(orthogonal):
    t, y = mixed_waves(p=9, m=3)
    (n, p), m, patterns = y.shape, 3, np.linalg.svd(y)[2][:5]
    scores = y @ patterns.T
    latent = GPAR().fit(t, scores[:, :m])

    def term(_, z):
        return latent.log_density(t, z), np.empty(0), np.zeros_like(z)

    complement = Complement(np.sum(y**2) - np.sum(scores**2), n * (p - m))
    joint, rng = JointObjective(scores, m, complement, orthogonal, term), np.random.default_rng(0)
    offsets = []
    for point in 2 * rng.normal(size=(3, len(joint.rotation))):
        H = (np.linalg.inv(joint.rotation.combined(point))[:m] @ patterns).T
        z = y @ np.linalg.pinv(H).T
        s2 = np.sum((y - z @ H.T) ** 2) / (n * (p - m))
        expected = references.chain_log_density(latent, t, z)
        expected -= n / 2 * (np.linalg.slogdet(H.T @ H)[1] + (p - m) * np.log(s2))
        offsets.append(joint(point)[0] + joint.rotation.precision @ point**2 / 2 - expected)
    assert np.ptp(offsets) < 1e-7


@pytest.fixture(scope="module")
def nonlinear():
    rng = np.random.default_rng(0)
    t = np.arange(150.0)
    first = 1.5 * np.sin(t / 4) + 0.7 * np.sin(t / 1.7)
    second = 1.3 * np.cos(2 * first) + 0.1 * rng.normal(size=150)
    third = second**2 - 0.8 + 0.3 * np.sin(t / 9) + 0.1 * rng.normal(size=150)
    z = np.column_stack([first + 0.1 * rng.normal(size=150), second, third])
    H = np.linalg.qr(rng.normal(size=(40, 3)))[0]
    return t, 5 * z @ H.T + 0.3 * rng.normal(size=(150, 40)), H


@pytest.mark.parametrize("orthogonal", [True, False])
def test_fit_recovers_the_subspace_and_improves_on_the_eofs(nonlinear, orthogonal):
    t, y, H = nonlinear
    held = MultiOutput(GPAR(3), learn_basis=False).fit(t, y)
    learned = MultiOutput(GPAR(3), orthogonal=orthogonal).fit(t, y)
    np.testing.assert_allclose(np.abs(np.linalg.svd(y)[2][:3] @ held.basis), np.eye(3), atol=1e-8)
    assert degrees_between(learned.basis, H) < 5
    assert learned.log_density(t, y) > held.log_density(t, y) + 20
    assert learned.noise_variance == pytest.approx(0.09, rel=0.1)
    assert np.allclose(learned.basis.T @ learned.basis, np.eye(3)) == orthogonal


def test_more_starts_never_lower_the_likelihood():
    t, y = mixed_waves(p=8, m=3, seed=3)
    one, three = (
        MultiOutput(GPAR(3), n_starts=count).fit(t, y).log_density(t, y) for count in (1, 3)
    )
    assert three >= one


def test_with_gaps_a_weak_mode_is_kept_and_the_subspace_is_the_likeliest():
    rng = np.random.default_rng(0)
    H = np.linalg.qr(rng.normal(size=(8, 3)))[0]
    y = rng.normal(size=(100, 3)) * [6, 2, 0.25] @ H.T + 0.05 * rng.normal(size=(100, 8))
    y[60:80, 4:] = np.nan
    model = MultiOutput(GPAR(3, markov=0), noise="isotropic", learn_basis=False)
    model.fit(np.arange(100), y)
    assert degrees_between(model.basis, H) < 6

    def likelihood(point):
        loadings = point[1:].reshape(8, 3)
        covariance = loadings @ loadings.T + point[0] ** 2 * np.eye(8)
        whole = multivariate_normal(cov=covariance).logpdf(y[np.isfinite(y).all(axis=1)])
        return whole.sum() + multivariate_normal(cov=covariance[:4, :4]).logpdf(y[60:80, :4]).sum()

    found = np.append(model.noise_variance**0.5, model.basis * np.sqrt(np.diag(model._prior)))
    best = minimize(lambda point: -likelihood(point), found, options={"maxiter": 15})
    assert -best.fun - likelihood(found) < 0.1


def test_per_output_noise_is_recovered_despite_a_duplicate():
    # Far quieter outputs would be held up by the prior toward the usual share of noise.
    spread = np.geomspace(0.2, 1, 20) * mixed_waves(n=200, p=20, noise=0)[1].std(axis=0)
    t, y = mixed_waves(n=200, p=20, noise=spread)
    y = with_gaps(np.column_stack([y, y[:, -1]]))
    model = MultiOutput(GPAR(2, markov=0)).fit(t, y)
    found = np.sqrt(model.noise_variance * model.noise_shape)
    np.testing.assert_allclose(found, np.append(spread, spread[-1]), rtol=0.25)
    assert np.log(model.noise_shape).mean() == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("gaps", [False, True])
def test_fit_does_not_depend_on_the_units_of_time_or_data(gaps):
    t, y = mixed_waves()
    y, new = with_gaps(y) if gaps else y, np.array([24.0, 27.0])
    mean, variance = MultiOutput(GPAR(2)).fit(t, y).predict(new)
    for day, epoch, unit in [(86_400, 1.7e9, 1.0), (1, 0, 1e9), (1, 0, 1e-9)]:
        other = MultiOutput(GPAR(2)).fit(epoch + day * t, unit * y).predict(epoch + day * new)
        np.testing.assert_allclose(other[0] / unit, mean, atol=1e-5)
        np.testing.assert_allclose(other[1] / unit**2, variance, rtol=1e-5)


def test_a_mode_that_the_prior_would_switch_off_is_not_left_to_the_noise():
    rng = np.random.default_rng(1)
    H = np.linalg.qr(rng.normal(size=(8, 3)))[0]
    y = rng.normal(size=(100, 3)) * [6, 2, 0.1] @ H.T + 0.05 * rng.normal(size=(100, 8))
    y[rng.random(y.shape) < 0.3] = np.nan
    model = MultiOutput(GPAR(3, markov=0), noise="isotropic", learn_basis=False)
    model.fit(np.arange(100), y)
    assert model.noise_variance == pytest.approx(0.05**2, rel=0.2)
    assert degrees_between(model.basis, H) < 10
