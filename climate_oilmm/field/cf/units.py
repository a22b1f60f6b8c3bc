"""Recognise the spellings of units, and convert between them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from climate_oilmm.errors import InputError

SINCE = re.compile(r"\s*(\w+?)s?\s+since\s+(.+)", re.IGNORECASE)
_SPELLINGS = {"K": "k|kelvins?", "degC": "c|cel[sc]ius|centigrade", "degF": "f|fahrenheit"}
# kelvin = scale * value + offset
_TO_KELVIN = {"K": (1.0, 0.0), "degC": (1.0, 273.15), "degF": (5 / 9, 459.67 * 5 / 9)}
_METRES = {
    "m|met(er|re)s?": 1.0,
    "km|kilomet(er|re)s?": 1000.0,
    "ft|feet|foot|international_f(oo|ee)t": 0.3048,
    "us[_ ]survey[_ ]f(oo|ee)t|us-ft": 1200 / 3937,
}
_RADIANS = {"rad(ians?)?": 1.0, "(u|µ|micro)rad(ians?)?": 1e-6, "deg(rees?)?": math.pi / 180}


def in_metres(units: Any) -> float | None:
    """Give the size of a unit of length, or None for other units."""
    return _look_up(units, _METRES)


def in_radians(units: Any) -> float | None:
    """Give the size of a unit of angle, or None for other units."""
    return _look_up(units, _RADIANS)


def has_elapsed_units(attrs: Mapping) -> bool:
    """Tell whether attributes hold CF time units, such as "days since 1950-01-01"."""
    return SINCE.fullmatch(str(attrs.get("units", ""))) is not None


def temperature_unit(units: Any) -> str | None:
    """Give "K", "degC" or "degF" for any spelling of these, and None for other units."""
    text = re.sub(r"[\s_.\[\]()°º]", "", str(units).replace("℃", "C")).lower()
    for unit, spelling in _SPELLINGS.items():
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
    name: str, source: Mapping, target: Mapping, *, difference: bool = False
) -> tuple[float, float]:
    """Give the scale and offset that take values from one variable's units to another's.

    Values without units are taken to be in the target's.
    """
    have = str(source.get("units") or "")
    want = str(target.get("units") or "")
    if not have or not want or _factors(have) == _factors(want):
        return 1.0, 0.0
    have_unit = temperature_unit(have)
    want_unit = temperature_unit(want)
    if have_unit is None or want_unit is None:
        raise InputError(
            f"{name!r} is in {have!r}, but the model was fitted in {want!r}. "
            f"Convert the values, and set attrs['units'] = {want!r}."
        )
    scale, offset = _TO_KELVIN[have_unit]
    want_scale, want_offset = _TO_KELVIN[want_unit]
    if difference or is_difference(source) or is_difference(target):
        return scale / want_scale, 0.0
    return scale / want_scale, (offset - want_offset) / want_scale


def _look_up(units: Any, sizes: Mapping[str, float]) -> float | None:
    text = str(units).strip().lower()
    return next((size for spelling, size in sizes.items() if re.fullmatch(spelling, text)), None)


def _factors(units: str) -> list[tuple[str, int]]:
    """Split units so that "m/s", "m s-1" and "m s**-1" compare equal."""
    found = re.findall(r"(/?)\s*([^\s/*^\d\[\]-]+|[\d.]+)(?:\*\*|\^)?(-?\d+)?", units)
    return sorted((base, int(power or 1) * (-1 if slash else 1)) for slash, base, power in found)
