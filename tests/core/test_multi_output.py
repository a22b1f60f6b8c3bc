import dask.array as da
import numpy as np
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import climate_oilmm as co
from climate_oilmm import GPAR, InputError, MultiOutput
from tests.core.references import mixed_waves, with_gaps


def test_ten_modes_are_lifted_to_ten_thousand_outputs():
    x, y = mixed_waves(n=64, p=10_000, m=10)
    new = np.arange(64) % 16 == 8
    latent = co.GPAR(num_outputs=10)
    model = co.MultiOutput(latent, num_outputs=10_000)
    model.fit(x[~new], y[~new])
    mean, variance = model.predict(x[new])
    assert model.basis.shape == (10_000, 10)
    assert model.noise_variance == pytest.approx(0.09 * 50 / 60, rel=0.02)
    assert np.std(mean - y[new]) < 0.5 * y.std()
    assert 0.7 < np.std((mean - y[new]) / np.sqrt(variance)) < 1.5
    assert np.isfinite(model.log_density(x, y))
    with pytest.raises(InputError, match="not been fitted"):
        latent.predict(x)


@pytest.mark.parametrize("gaps", [False, True])
def test_the_container_and_the_order_of_steps_do_not_matter(gaps):
    t, y = mixed_waves()
    y, order = with_gaps(y) if gaps else y, np.random.default_rng(0).permutation(len(t))
    expected = MultiOutput(GPAR(2, markov=0)).fit(t, y).predict([24.0])
    for x, given, tolerance in [
        (t, da.from_array(y, chunks=(5, 2)), 1e-6),
        (t, xr.DataArray(y).chunk(), 1e-6),
        (t, np.ma.array(np.nan_to_num(y, nan=3.0), mask=np.isnan(y)), 1e-6),
        (t[order], y[order], 1e-2),
    ]:
        found = MultiOutput(GPAR(2, markov=0)).fit(x, given).predict([24.0])
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("noise", [None, "per_output", np.eye(8) + 0.2])
@pytest.mark.parametrize("gaps", [False, True])
def test_constant_and_empty_outputs_are_set_aside(gaps, noise):
    t, y = mixed_waves()
    y = with_gaps(y) if gaps else y
    wider = np.column_stack([y, np.full(24, 5.0), np.full(24, np.nan)])
    model = MultiOutput(GPAR(2, markov=0), noise=noise).fit(t, wider)
    plain = MultiOutput(GPAR(2, markov=0), noise=noise[:6, :6] if np.ndim(noise) else noise)
    assert model.log_density(t, wider) == pytest.approx(plain.fit(t, y).log_density(t, y), abs=1e-3)
    for mean, variance in (model.predict([30.0]), model.fill(t, wider)):
        np.testing.assert_array_equal([mean[0, 6:], variance[0, 6:]], [[5, np.nan], [0, np.nan]])
    np.testing.assert_array_equal(model.sample([30.0])[0, 0, 6:], [5, np.nan])


@pytest.mark.parametrize("gaps", [False, True])
def test_outputs_without_noise_are_reproduced(gaps):
    t, y = mixed_waves(p=12, noise=0.0)
    shown = y.copy()
    shown[::3, 2] = np.nan
    model = MultiOutput(GPAR(2, markov=0), noise="isotropic").fit(t, shown if gaps else y)
    np.testing.assert_allclose(model.fill(t, shown)[0], y, atol=1e-3)


def test_inputs_may_have_several_columns():
    x = np.random.default_rng(0).uniform(-2, 2, (70, 2)) * [1, 1000]
    y = np.sin(x / [1, 1000]) @ np.random.default_rng(1).normal(size=(2, 5))
    y += 0.02 * np.random.default_rng(2).normal(size=y.shape)
    model = MultiOutput(GPAR(2, kernel=co.kernels.SquaredExponential())).fit(x[:60], y[:60])
    assert np.std(model.predict(x[60:])[0] - y[60:]) < 0.1 * y.std()


def test_samples_repeat_by_default_and_follow_rng():
    model = MultiOutput(GPAR(2)).fit(*mixed_waves())
    first, again, other = (model.sample([24.0], 3, **rng) for rng in ({}, {}, {"rng": 1}))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_blas_threads_are_held_during_a_fit_and_then_given_back():
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    class Failing:
        predict = None

        def fit(self, x, z):
            raise RuntimeError(f"threads: {threads()}")

    with threadpool_limits(2, user_api="blas"):
        before = threads()
        MultiOutput(GPAR(2)).fit(*mixed_waves()).predict([24.0])
        assert threads() == before
        with pytest.raises(RuntimeError, match=r"threads: \{1\}"):
            MultiOutput(Failing()).fit(*mixed_waves())
        assert threads() == before


T, Y = mixed_waves()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultiOutput().predict(T), "not been fitted"),
        (lambda: MultiOutput().fit(T[1:], Y), r"shaped \(23, p\)"),
        (lambda: MultiOutput().fit(T, Y[:, 0]), r"shaped \(24, p\)"),
        (lambda: MultiOutput().fit(T, Y.astype(str)), "real numbers"),
        (lambda: MultiOutput().fit(T.astype("datetime64[D]"), Y), "use the accessor"),
        (lambda: MultiOutput().fit(T, np.where(Y[2, 3] == Y, np.inf, Y)), r"y\[2, 3\] is inf"),
        (lambda: MultiOutput().fit(T, np.ones_like(Y)), "0 independent series"),
        (lambda: MultiOutput().fit(T, Y * np.nan), "0 independent series"),
        (lambda: MultiOutput(GPAR(3)).fit(*mixed_waves(noise=0)), "at most 2"),
        (lambda: MultiOutput(noise="red"), "'per_output'"),
        (lambda: MultiOutput(noise=np.ones(5)).fit(T, Y), r"shaped \(6,\)"),
        (lambda: MultiOutput(noise=-np.ones(6)).fit(T, Y), "positive"),
        (lambda: MultiOutput(noise=1e-12 * np.tri(6)).fit(T, Y), "symmetric"),
        (lambda: MultiOutput(likelihood="ordinary"), r"GPAR\(markov=0\)"),
        (lambda: MultiOutput(learn_basis=False, n_starts=2), "n_starts=1"),
    ],
)
def test_unusable_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
