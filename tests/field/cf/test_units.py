"""Conversions, against the units' definitions."""

import numpy as np
import pytest

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.units import conversion, in_metres, in_radians


@pytest.mark.parametrize(
    ("have", "want", "scale", "offset"),
    [
        ("Degrees Celsius", "[K]", 1, 273.15),
        ("C", "°F", 1.8, 32),
        ("mb", "Pa", 100, 0),
        ("mm d-1", "mm/day", 1, 0),
        ("kg m**-2 s**-1", "kg m-2 d-1", 86400, 0),
        ("kg m-2 d-1", "mm/day", 1, 0),
        ("kg/m2/s", "mm d-1", 86400, 0),
        ("m of water equivalent", "kg m**-2", 1000, 0),
        ("g m-2", "kg m-2", 0.001, 0),
        ("mbar", "hPa", 1, 0),
        ("millibars", "hPa", 1, 0),
        ("Celsius_scale", "Kelvin_scale", 1, 273.15),
        ("degree_Celsius", "Celsius_scale", 1, 0),
        ("degC/day", "K day-1", 1, 0),
        ("inches", "mm", 25.4, 0),
        ("%", "1", 0.01, 0),
        ("m of water equivalent", "m of water equivalent", 1, 0),
    ],
)
def test_units_of_one_kind_are_converted(have, want, scale, offset):
    found = conversion("x", {"units": have}, {"units": want})
    assert found == pytest.approx((scale, offset))


@pytest.mark.parametrize(
    ("have", "want"),
    [("mm", "mm/day"), ("mm/month", "mm/day"), ("degree", "1"), ("(0 - 1", "K"), ("octas", "%")],
)
def test_other_units_are_refused(have, want):
    with pytest.raises(InputError, match="Convert the values"):
        conversion("x", {"units": have}, {"units": want})


def test_lengths_and_angles_have_their_sizes():
    lengths = [in_metres(u) for u in ("Meters", "km", "international_feet", "US survey foot")]
    assert lengths == pytest.approx([1, 1000, 0.3048, 1200 / 3937], rel=1e-9)
    angles = [in_radians(u) for u in ("radians", "µrad", "degrees")]
    assert angles == pytest.approx([1, 1e-6, np.pi / 180])
    assert [in_metres("degrees_north"), in_metres(None), in_radians("1")] == [None] * 3
