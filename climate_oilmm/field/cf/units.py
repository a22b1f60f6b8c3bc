"""Recognise the spellings of units, and convert between them with pint."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from climate_oilmm.errors import InputError

# CF time units, such as "days since 1950-01-01".
SINCE = re.compile(r"\s*(\w+?)s?\s+since\s+(.+)", re.IGNORECASE)
# To pint, C and F are the coulomb and the farad.
_TEMPERATURES = {"K": "k|kelvins?", "degC": "c|cel[sc]ius|centigrade", "degF": "f|fahrenheit"}
# The field's own spellings, as patterns, each with pint's.
_SPELLINGS = {
    r"us[_ ]survey[_ ]f(oo|ee)t|us-ft": "survey_foot",
    r"\bgpm\b": "m",
    r"\bmb\b": "mbar",
    r"\bm of water( equivalent)?": "m",
    r"(?<=[A-Za-z])(?=-?\d)": "**",  # UDUNITS writes powers as in "kg m-2 s-1".
}
# A kilogram of water on a square metre is a millimetre deep.
_WATER = re.compile(r"kg[ .*]*(m(\*\*|\^)?-2|/ ?m(\*\*|\^)?2)")


def in_metres(units: Any) -> float | None:
    """Give the size of a unit of length, or None for other units."""
    return _ratio(str(units or "").strip().lower(), "m")


def in_radians(units: Any) -> float | None:
    """Give the size of a unit of angle, or None for other units."""
    return _ratio(str(units or "").strip().lower(), "rad")


def temperature_unit(units: Any) -> str | None:
    """Give "K", "degC" or "degF" for any spelling of these, and None for other units."""
    text = re.sub(r"[\s_.\[\]()°º]", "", str(units).replace("℃", "C")).lower()
    # The IRI's Data Library tells temperatures from their differences, as in "Celsius_scale".
    text = text.removesuffix("scale")
    for unit, spelling in _TEMPERATURES.items():
        if re.fullmatch(f"(deg(ree)?s?)?({spelling})", text):
            return unit
    return None


def is_difference(attrs: Mapping) -> bool:
    """Tell whether a variable's attributes say that it holds differences, such as anomalies."""
    if "temperature:" in (declared := str(attrs.get("units_metadata", ""))):
        return "difference" in declared
    names = f"{attrs.get('standard_name', '')} {attrs.get('long_name', '')}".lower()
    return re.search("anomal|difference|temperature range", names) is not None


def conversion(
    name: str, source: Mapping, target: Mapping, difference: bool = False
) -> tuple[float, float]:
    """Give the scale and offset that take values from one variable's units to another's.

    Values without units are taken to be in the target's.
    """
    have = str(source.get("units") or "")
    want = str(target.get("units") or "")
    have_unit = temperature_unit(have) or have.strip("[] ")
    want_unit = temperature_unit(want) or want.strip("[] ")
    if not have or not want or have_unit == want_unit:
        return 1.0, 0.0
    scale = _ratio(have_unit, want_unit)
    if scale is None:
        have_unit, want_unit = (_WATER.sub("mm", unit) for unit in (have_unit, want_unit))
        scale = _ratio(have_unit, want_unit)
    # Pint's month has 30.44 days, which no month of a record has.
    if scale is None or ("month" in have) != ("month" in want):
        raise InputError(
            f"{name!r} is in {have!r}, but the model was fitted in {want!r}. "
            f"Convert the values, and set attrs['units'] = {want!r}."
        )
    if difference or is_difference(source) or is_difference(target):
        return scale, 0.0
    return scale, float(_registry().convert(0.0, _parse(have_unit), _parse(want_unit)))


def _ratio(have: str, want: str) -> float | None:
    """How many of `want` make one of `have`. None if they are unknown or of different kinds."""
    if have == want:
        return 1.0
    if not have:
        return None
    registry = _registry()
    try:
        have_size, have_base = registry.get_root_units(_parse(have))
        want_size, want_base = registry.get_root_units(_parse(want))
    except Exception:  # Pint lets through whatever its tokenizer and its evaluation raise.
        return None
    if have_base != want_base:
        return None
    # Pint's chain of factors makes a foot 0.30479999999999996 m, which a table would print.
    return float(f"{have_size / want_size:.15g}")


def _parse(units: str) -> Any:
    for pattern, spelling in _SPELLINGS.items():
        units = re.sub(pattern, spelling, units)
    return _registry().parse_units(units)


@functools.cache
def _registry() -> Any:
    """Built on first use, as it takes a third of a second.

    Importing cf-xarray's registry would replace the one that the user's own program has set.
    """
    import pint

    return pint.UnitRegistry()
