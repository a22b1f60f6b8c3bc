"""Models that earlier releases saved still open whole, predict and update."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import climate_oilmm as co
from tests.fixtures import saved_models

# An updated model's forecast runs past the end of the saved guidance.
pytestmark = pytest.mark.filterwarnings("ignore:The guidance 'score' is absent")

SAVED = [
    (case, version)
    for version in range(1, saved_models.FORMAT_VERSION + 1)
    for case in saved_models.CASES
    if version == saved_models.FORMAT_VERSION or saved_models.archive(case, version).exists()
]
# What a format stored under a name that has since gone, or changed its meaning. The results that
# depend on these are still compared below.
CONVERTED = {
    2: {"model/local_later", "distribution/gamma"},
    1: {"model/estimation_variance", "model/mode_unit", "model/residual", "model/steady_variance"},
}
# Sums are taken in another order on another processor.
ROUNDING = 1e-9
# No single value may move further: a 90 % interval that much too narrow covers 73 %.
MAX_SPREAD_RATIO = 1.5
PREDICTIONS = ["forecast", "regional_anomaly", "fill", "fill_of_record", "update"]


@pytest.fixture(scope="module", params=SAVED, ids=lambda saved: "{}-format_{}".format(*saved))
def saved(request, tmp_path_factory):
    case, version = request.param
    path = saved_models.unpack(case, version, tmp_path_factory.mktemp("saved"))
    with xr.open_datatree(path.with_name("results.nc")) as tree:
        then = {name: node.to_dataset().load() for name, node in tree.children.items()}
    model = co.load(path)
    given = then.pop("inputs")
    now = saved_models.results(model, given)
    return SimpleNamespace(path=path, version=version, model=model, given=given, then=then, now=now)


def contents(path):
    """Each array and value of a model's file, as "group/name"."""
    found = {}
    with xr.open_datatree(path, decode_times=False, decode_timedelta=False) as tree:
        for group, node in tree.children.items():
            values = json.loads(node.attrs.get("values", "{}"))
            arrays = {name: array.values for name, array in node.data_vars.items()}
            found |= {f"{group}/{name}": value for name, value in (values | arrays).items()}
    return found


def moments(saved, name):
    """For each variable: the mean and spread now, and then, at the values that are predicted."""
    now, then = xr.align(saved.now[name], saved.then[name], join="exact")
    assert set(now) == set(then)
    for mean in (key for key in then if key.startswith("mean")):
        std = mean.replace("mean", "std", 1)
        known = then[mean].notnull().values
        assert_array_equal(now[mean].notnull(), known)
        yield [results[key].values[known] for results in (now, then) for key in (mean, std)]


def relearns_trust(saved):
    """The trust in guidance is not stored, and format 2's release drew it further toward zero."""
    return saved.version == 2 and "system" in saved.given


def test_all_that_was_stored_is_written_again(saved, tmp_path):
    saved.model.save(tmp_path / "again.nc")
    then = contents(saved.path)
    now = contents(tmp_path / "again.nc")
    for name in sorted(set(then) - CONVERTED.get(saved.version, set())):
        # These are copied and never computed, so they are exact.
        np.testing.assert_equal(now[name], then[name], err_msg=name)


def test_the_basis_and_the_modes_are_the_same(saved):
    xr.testing.assert_allclose(saved.now["stored"], saved.then["stored"], ROUNDING, ROUNDING)
    xr.testing.assert_allclose(saved.now["derived"], saved.then["derived"], rtol=0, atol=0.02)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_mean_agrees_with_the_saved_one_well_within_its_spread(saved, name):
    """A release may condition better. A part that it failed to read would move means far more."""
    usual, most = (0.25, 0.75) if relearns_trust(saved) else (0.15, 0.5)
    for mean, _, saved_mean, saved_std in moments(saved, name):
        difference = (abs(mean - saved_mean) - ROUNDING).clip(0) / (saved_std + 1e-300)
        assert difference[saved_std > ROUNDING].sum() <= usual * np.sum(saved_std > ROUNDING)
        assert difference.max() <= most


@pytest.mark.parametrize("name", PREDICTIONS)
def test_an_interval_is_calibrated_for_the_saved_distribution(saved, name):
    """A release may recalibrate spreads. Those of these short records were too narrow."""
    for _, std, _, saved_std in moments(saved, name):
        exact = saved_std < ROUNDING
        assert_allclose(std[exact], 0, atol=ROUNDING)
        if not exact.all():
            ratio = std[~exact] / saved_std[~exact]
            coverage = 2 * norm.cdf(norm.ppf(0.95) * ratio) - 1
            assert (0.8 if relearns_trust(saved) else 0.85) < coverage.mean() < 0.98
            assert_allclose(np.log(ratio), 0, atol=np.log(MAX_SPREAD_RATIO))


def test_it_is_updated_saved_and_opened_again(saved, tmp_path):
    _, later, options = saved_models.split(saved.given)
    saved.model.update(later, **options).save(tmp_path / "again.nc")
    again = co.load(tmp_path / "again.nc")
    forecast = again.forecast(3)
    found = saved_models.labelled(mean=forecast.mean, std=forecast.std)
    xr.testing.assert_allclose(found, saved.now["update"])
    xr.testing.assert_allclose(again.basis, saved.model.basis, ROUNDING, ROUNDING)
