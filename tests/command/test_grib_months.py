"""A reanalysis's monthly GRIB, from the file to what the command writes."""

import numpy as np
import pandas as pd

from tests.files.test_grib import era5, write


def test_rain_and_temperature_are_written_in_their_own_months(result, tmp_path):
    months = pd.date_range("2001", periods=12, freq="MS")
    values = np.random.default_rng(0).uniform(5, 9, size=(24, 6))
    path = write(tmp_path / "era5.grib", era5(months, ("t2m", "tp")), 1, values)
    filled = result("fill", path, "-v t2m -v tp --n-modes 1")
    np.testing.assert_array_equal(filled.time, months)
    np.testing.assert_array_equal(filled.time_bnds, np.column_stack([months, months.shift(1)]))
    np.testing.assert_allclose(filled.tp.sel(time="2001-06").values.ravel(), values[11], atol=0.01)
