"""A small, seeded part of benchmarks/calibration.py, and the scores that it rests on."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import calibration, calibration_views
from benchmarks.calibration import MEANS, REGION, REGRIDDED, Row, simulated
from benchmarks.calibration_scores import INTERVAL, score, share_inside
from benchmarks.synthetic import weather

PLACES = (calibration_views.places,)
ROWS = {
    "forecast": Row(simulated(weather, 1, 26, 20), partial(calibration.forecasts, years=6), PLACES),
    "scattered gaps": Row(simulated(weather, 1, 8, 20), calibration.scattered_gaps, MEANS),
    "hidden region": Row(
        simulated(weather, 1, 15, (5, 6)), partial(calibration.hidden_region, years=5), REGION
    ),
    "kriging": Row(simulated(weather, 1, 5, 80), partial(calibration.kriging, count=30), REGRIDDED),
}


@pytest.mark.parametrize("name", ROWS)
def test_intervals_hold_on_data_of_the_models_own_kind(name):
    cells = ROWS[name].cells()
    assert {view: cell for view, cell in cells.items() if cell.shortfalls} == {}


def gaussian_values(n_periods, n_places=1, mean=0.0, std=1.0):
    """Standard normal truths, the same at every place, under a prediction of `mean` and `std`."""
    labels = {"replicate": [0], "period": range(n_periods), "part": [0], "place": range(n_places)}
    values = pd.MultiIndex.from_product(labels.values(), names=list(labels)).to_frame(index=False)
    truth = np.random.default_rng(0).standard_normal(n_periods).repeat(n_places)
    pit = stats.norm.cdf(truth, mean, std)
    return values.assign(truth=truth, mean=mean, std=std, covered=share_inside(pit, pit))


@pytest.mark.parametrize(
    ("prediction", "shortfalls"),
    [
        ({}, ()),
        ({"std": 0.7}, ("narrow",)),
        ({"std": 1.5}, ("wide",)),
        ({"mean": 0.4}, ("biased",)),
    ],
)
def test_a_known_fault_is_marked(prediction, shortfalls):
    assert score(gaussian_values(2000, **prediction)).shortfalls == shortfalls


def test_copies_of_a_value_count_as_one_case():
    assert score(gaussian_values(20, n_places=100)).n_cases == pytest.approx(20, rel=0.1)


def test_a_miss_within_the_sampling_error_is_not_marked():
    cell = score(gaussian_values(20, n_places=100, std=0.7))
    assert cell.coverage < 0.85
    assert cell.shortfalls == ()


def test_the_true_distribution_of_a_count_covers_nine_tenths():
    counts, distribution = np.arange(30), stats.poisson(0.5)
    inside = share_inside(distribution.cdf(counts - 1), distribution.cdf(counts))
    assert inside @ distribution.pmf(counts) == pytest.approx(INTERVAL[1] - INTERVAL[0])
