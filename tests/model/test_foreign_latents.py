"""The accessor wraps a latent model that it has never seen."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import climate_oilmm as co
from tests.model import fields
from tests.model.fields import rms


class Damped:
    """Each mode's last value, decaying by its lag-one correlation."""

    def fit(self, x, z):
        self.end, self.last, self.variance = x[-1], z[-1], z.var(axis=0)
        self.decay = np.abs(np.mean(z[1:] * z[:-1], axis=0) / self.variance)

    def predict(self, x):
        kept = self.decay ** np.abs(x - self.end)[:, None]
        return kept * self.last, (1 - kept**2) * self.variance


class Complete(Damped):
    """The same, with gaps, updates and saving."""

    def fit(self, x, z, noise=0.0):
        super().fit(x, z * (noise < 10))

    def condition(self, x, z, noise=0.0):
        self.end, self.last = x[-1], z[-1]
        return self

    def to_arrays(self):
        return vars(self)

    @classmethod
    def from_arrays(cls, arrays):
        latent = cls()
        vars(latent).update(arrays)
        return latent


@pytest.fixture(scope="module")
def minimal(grid):
    return grid.oilmm.fit(n_modes=3, latent=Damped())


def test_fit_and_predict_are_enough_to_forecast(grid, minimal):
    # Like that latent, this GPAR has no seasons of its own.
    plain = grid.oilmm.fit(n_modes=3, latent=co.GPAR(lags=2, memory=12))
    forecast, own = minimal.forecast(2), plain.forecast(2)
    assert rms(forecast.mean - own.mean) < 0.4 * rms(own.std)
    assert_allclose(forecast.std, own.std, rtol=0.2)
    assert minimal.summary().attrs["latent"] == "Damped"
    assert "held at the EOFs" in repr(minimal)


@pytest.mark.filterwarnings("error::climate_oilmm.DataWarning")
def test_without_sample_what_needs_correlation_in_time_says_that_it_has_none(minimal):
    minimal.forecast(1).sample(2)
    forecast = minimal.forecast(3)
    for needs_it in (forecast.sample, forecast.rolling_mean):
        with pytest.warns(co.DataWarning, match="no 'sample' method"):
            needs_it(2)


def test_the_users_latent_is_left_unfitted(grid):
    latents = Damped(), co.GPAR()
    for latent in latents:
        before = dict(vars(latent))
        grid[:36].oilmm.fit(n_modes=1, latent=latent)
        assert vars(latent) == before


def test_what_needs_more_names_the_missing_method(grid, minimal, tmp_path):
    for call, method in [
        (lambda: minimal.log_likelihood, "log_density"),
        (lambda: minimal.save(tmp_path / "model.nc"), "to_arrays"),
        (lambda: grid.oilmm.fit(latent=Damped(), predictors=grid[:, 0, 0]), "GPAR"),
    ]:
        with pytest.raises(co.InputError, match=method):
            call()


class Once(Damped):
    def fit(self, x, z):
        assert not vars(self)
        super().fit(x.copy(), z.copy())
        x[:], z[:] = 0, 0


@pytest.mark.slow
def test_fit_and_predict_are_enough_for_gaps_updates_and_a_hindcast(gappy):
    data = gappy.copy()
    data[[50, 51, 119, 130]] = np.nan
    latent = Once()
    model = data[:120].oilmm.fit(n_modes=3, latent=latent)
    assert model.update(data[120:]).latent.end == model.latent.end + len(data) - 119
    assert model.latent.end == 118, "an empty last step is forecast, not imputed"
    past = co.hindcast(data, start=data.time.values[120], steps=1, n_modes=3, latent=latent)
    assert 0.82 < past.summary().loc["model", "coverage"] < 0.96
    assert not vars(latent)


@pytest.mark.slow
def test_a_fuller_latent_fills_updates_and_is_saved(network, gappy, tmp_path):
    data = gappy.copy()
    data[50] = np.nan
    model = data[:140].oilmm.fit(n_modes=3, latent=Complete()).update(data[140:])
    errors = (model.fill(data).mean - network).where(data.isnull())
    assert rms(errors.drop_isel(time=50)) < 1.3 * fields.NOISE
    assert errors[50].notnull().all()

    model.save(tmp_path / "model.nc")
    with pytest.raises(co.InputError, match="latent=Complete"):
        co.load(tmp_path / "model.nc")
    loaded = co.load(tmp_path / "model.nc", latent=Complete)
    xr.testing.assert_identical(loaded.forecast(2).mean, model.forecast(2).mean)


def test_a_scikit_learn_regressor_serves_as_the_latent(gappy):
    ridge = pytest.importorskip("sklearn.linear_model").Ridge()
    # The truth has no seasons, and twelve years would put noise into a January's spread.
    model = gappy.oilmm.fit(n_modes=3, latent=co.SklearnLatent(ridge), seasonal_spread=False)
    forecast = model.forecast(1)
    basis = fields.patterns(gappy.lat, gappy.lon)
    assert_allclose(forecast.std[0], np.sqrt(fields.SPREAD**2 @ basis**2), rtol=0.35)
