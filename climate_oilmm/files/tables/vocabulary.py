"""What a table's words mean: the usual headings, the user's options, and text in a spreadsheet."""

import functools
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError
from climate_oilmm.field.cf.units import temperature_unit

_STATION = "(?:stations?|stn|estacion|estacao|poste)"
# Within a role, an earlier pattern is preferred to a later one.
_ROLES = {
    "station": (
        "station station_?id station_code station_number site_id site stn staid wmo_id id code "
        rf"location (?:\w+_)?{_STATION}_?(?:id|code|number|num|no|nr) "
        f"(?:cod|codigo|code|id|num|numero)_?(?:de_)?{_STATION} codigo {_STATION}"
    ),
    "station_name": f"stations?_?name site_name name staname (?:nombre|nome|nom)(?:_?{_STATION})?",
    "lat": "lat latitude latitud breite",
    "lon": "lon longitude long lng longitud lange|laenge",
    "elevation": "elevation elev altitude alt height alti|altitud|altura|elevacion|hohe|hoehe|hght",
    "date": "date fecha|datum|yyyymmdd data",
    "time": "time datetime date_time timestamp valid_time",
    "year": "year yr ano|anio|annee|jahr|yyyy",
    "month": "month mes|mois|monat mo|mon|mm",
    "day": "day dia|jour|tag dy|dd",
    "doy": "doy|yday|day_?of_?(?:the_)?year|julian_?day|dia_juliano",
    "hour": "hour (?:hour|hora|heure|stunde)(?:_utc|_local|_medicao)?|hh hr",
    "minute": "minute|minuto",
    "step": "step",
    "calendar": "calendar",
    "element": "element|elemento|variable|variavel|parameter|parametro|datatype",
    "units": "units?|unidad|unidade|unite|einheit",
    "flag": (
        r"(?:\w+_|[mqs])?(?:flags?|attributes|quality|qc|calidad|qualidade|qualite|qualitat)\d* "
        r"(?:flag|quality|qc|qn)_\w+|q_[a-z]\w*"
    ),
    "label": r"\w+_id",
}
_PATTERNS = [(role, text) for role, texts in _ROLES.items() for text in texts.split()]
_ANY_ROLE = re.compile("|".join(f"({text})" for _, text in _PATTERNS))
TIME_ROLES = ("date", "time", "year", "month", "day", "doy", "hour", "minute", "step", "calendar")
PLACE_ROLES = ("station", "station_name", "lat", "lon", "elevation")

_MONTH_NAMES = (
    "january enero janeiro janvier januar janner",
    "february febrero fevereiro fevrier februar",
    "march marzo marco mars marz maerz mrz",
    "april abril avril",
    "may mayo maio mai",
    "june junio junho juin juni",
    "july julio julho juillet juli",
    "august agosto aout",
    "september septiembre setiembre setembro septembre",
    "october octubre outubro octobre oktober",
    "november noviembre novembro novembre",
    "december diciembre dezembro decembre dezember",
)
_MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in (3, 4, 5, None)
    if name[:length] != "jui"  # Both juin and juillet.
}

# Words that no place is called, and words that say as much only when they are the whole heading.
_MEASURES = re.compile(
    r"(?<![^_])(?:t_?(?:max|min|mean|med|moy|avg|air|obs)[a-z]*|temp|[a-z]*temperatur[ae]?|t2m|tmp"
    r"|tas(?:max|min)?|(?:max|min|mean|avg)(?:t|temp)?|(?:max|min)im(?:um|a|o|ale)|prcp|prec|ppt"
    r"|precip[a-z]*|rainfall|lluvia|chuva|pluie|niederschlag[a-z]*|humid[a-z]*|humedad|umidade|rh"
    r"|pressure|presion|pressao|dew_?point|anom[a-z]*|sst|soil|speed|radiation|evap[a-z]*)(?![a-z])"
    r"|^(?:[a-z]*unc|t[xngm]?|rr|pp|pr|hr|rain|snow|wind|sun|high|low|media|average|value|valor|valeur|wert"
    r"|annual|djf|mam|jja|son)$"
)
_TEMPERATURE = re.compile(r"t(?!ot|race|hun|p$).*|.*(?:temp|tmax|tmin|dew|sst).*|m(?:ax|in|ean)t?")
_SCALED_UNITS = re.compile(r"(0\.0*1)\s*([^\d\s].*)")
_YEAR = r"(?:1[6-9]|2[01])\d\d"
DATE = re.compile(
    rf"{_YEAR}(?:(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d\d){{0,2}})?|[-/]\d\d?(?:[-/T ].*)?)"
    rf"|(?:\d\d?[-/. ])?(?:\d\d?[-/]|[^\W\d]{{3,10}}\.?[-/ ](?:\d\d?, )?){_YEAR}(?: \d.*)?"
    rf"|(?:\d\d?\.\d\d?\.{_YEAR}|{_YEAR}\.\d\d?\.\d\d?)(?: \d.*)?"
)
DATE_OR_YEAR = re.compile(f"{DATE.pattern}|{_YEAR}(?:[.,]0+)?")
# The start of a number, however it is spelt.
NUMBER = re.compile(r"\W{0,2}\d")
# What a spreadsheet runs as a formula, turns into a number or a date, or leaves as it is.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
FORMULA = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONVERTED = re.compile(rf"true|false|(?=.*\d)(?:[\d\s.,:/%$()+\-e]|{_MONTH}|[ap]m)+", re.I)
_SHOWN_AS_TYPED = re.compile(r"0|[1-9]\d{0,10}")


@functools.lru_cache(maxsize=2**14)
def name_and_units(heading: str) -> tuple[str, str | None]:
    """Split "mean temp [degC]" into a name that netCDF accepts and the units."""
    match = re.fullmatch(r"(.+?)\s*(?:\[(.+)\]|\(((?:[^()]|\([^()]*\))+)\))", heading)
    name, units = (match[1], match[2] or match[3]) if match else (heading, None)
    return re.sub(r"\W+", "_", name).strip("_") or "value", units


@functools.lru_cache(maxsize=2**14)
def plain(heading: str) -> str:
    """A heading's name in lower case, without accents or units."""
    letters = unicodedata.normalize("NFKD", name_and_units(heading)[0].lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@functools.lru_cache(maxsize=2**14)
def ranked_role(heading: str) -> tuple[int, str | None]:
    """The role that a heading names, after a rank that is lower for a likelier name."""
    match = _ANY_ROLE.fullmatch(plain(heading))
    if match is None or match.lastindex is None:
        return len(_PATTERNS), None
    return match.lastindex, _PATTERNS[match.lastindex - 1][0]


def unscaled(units: str) -> tuple[int, str]:
    """Split "0.1 degC" into the divisor 10 and "degC"."""
    match = _SCALED_UNITS.fullmatch(units)
    # 263 / 10 is the float that "26.3" spells, and 263 * 0.1 is not.
    return (round(1 / float(match[1])), match[2]) if match else (1, units)


@functools.lru_cache(maxsize=2**14)
def is_unit(text: str | None) -> bool:
    bare = unscaled((text or "").strip("[]()"))[1]
    return bool(temperature_unit(bare)) or bare.lower() in ("mm", "hpa", "%", "m/s", "km/h")


def may_be_temperature(heading: str) -> bool:
    return _TEMPERATURE.fullmatch(plain(heading)) is not None


def month_number(word: str) -> int | None:
    """1 for "January", "ene" or "janv.", and so on."""
    return _MONTH_NUMBERS.get(plain(word))


def measures(heading: str) -> tuple[str, ...]:
    """The words in a heading that name a measurement rather than a place."""
    words = tuple(_MEASURES.findall(plain(heading)))
    # Max Meadows is a town, and Max Temp is not.
    is_town = words in (("max",), ("min",)) and re.fullmatch(r"\w+ [A-Z][a-z]+", heading)
    return () if is_town else words


@dataclass
class Options:
    """The arguments of `read_stations`."""

    values: Any
    stations: Any = None
    name: str = "value"
    columns: Mapping[str, str | None] | None = None
    variables: Sequence[str] | None = None
    units: str | Mapping[str, str] | None = None
    missing: Sequence[str | float] = ()
    failed: Mapping[str, Any] | None = None
    trace: Mapping[str, float] | None = None
    ignore: Sequence[str] = ()
    sheet: Any = None
    skip_rows: int | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    # The keys of the options that some file had, so that a misspelt one is noticed.
    found: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        self.values = list(map(os.fspath, _as_list(self.values)))
        self.stations = self.stations and os.fspath(self.stations)
        self.variables = _as_list(self.variables) or None
        self.missing = _as_list(self.missing) or ()
        self.ignore = _as_list(self.ignore) or ()
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal={self.decimal!r} is not a decimal mark. Use '.' or ','.")
        if not isinstance(self.skip_rows, int | None) or (self.skip_rows or 0) < 0:
            raise InputError(f"skip_rows={self.skip_rows!r} is not a number of lines, such as 3.")
        examples = {"columns": {"FECHA": "time"}, "failed": {"Q_TG": [1, 9]}, "trace": {"RH": -1}}
        for option, example in examples.items():
            if not isinstance(getattr(self, option), Mapping | None):
                raise InputError(f"Give {option} by heading, as in {option}={example}.")
        for key, marks in (self.failed or {}).items():
            try:
                re.compile(_pattern(marks))
            except re.error as error:
                raise InputError(
                    f"The failed marks of {key!r} are no regular expression ({error}). List them."
                ) from error

    @functools.cached_property
    def gap_numbers(self) -> np.ndarray:
        """The user's marks, and the one that is common and that no instrument reads."""
        marks = [str(mark).replace(",", ".").replace("\u2212", "-") for mark in self.missing]
        return pd.to_numeric([*marks, "-9999"], errors="coerce")

    @property
    def sole_name(self) -> str:
        """The variable's name, where the table does not give it."""
        return self.variables[0] if self.variables and self.name == "value" else self.name

    def failure(self, heading: str) -> str | None:
        """The pattern of a flag's marks that mean a failed value."""
        marks = self.entry(self.failed, heading)
        return None if marks is None else _pattern(marks)

    def key(self, mapping: Mapping[str, Any] | None, heading: str) -> str | None:
        """The user's spelling of a heading, which may differ in case, accents or units."""
        for key in sorted(mapping or (), key=lambda key: key != heading):
            same_units = name_and_units(str(key))[1] in (None, name_and_units(heading)[1])
            if heading and plain(str(key)) == plain(heading) and same_units:
                self.found.add(key)
                return key
        return None

    def entry(self, option: Any, name: str) -> Any:
        """What an option says of one variable, if it is given by variable, or else of all."""
        return option.get(self.key(option, name)) if isinstance(option, Mapping) else option

    def maps(self, heading: str) -> bool:
        return self.key(self.columns, heading) is not None

    def renamed(self, heading: str) -> str | None:
        """A heading as `columns` has it, with its units. None for one that is to be left out."""
        if self.columns is None or (key := self.key(self.columns, heading)) is None:
            return heading
        name = self.columns[key]
        units = name_and_units(heading)[1]
        return f"{name} [{units}]" if name and units and not name_and_units(name)[1] else name

    def role(self, heading: str) -> str | None:
        if self.key(self.failed, heading) is not None:
            return "flag"
        return ranked_role(name)[1] if (name := self.renamed(heading)) else None

    def wanted(self, heading: str) -> bool:
        """Whether `variables` picks a heading."""
        name = self.renamed(heading)
        return any(name and plain(pick) == plain(name) for pick in self.variables or ())

    def call(self, **changes: Any) -> str:
        """The user's call with further arguments, on a line of its own, for an error's remedy."""
        if "columns" in changes:
            changes["columns"] = {**(self.columns or {}), **changes["columns"]}
        changed = replace(self, **changes)
        given = [
            f"{option.name}={getattr(changed, option.name)!r}"
            for option in fields(self)[1:]
            if option.repr and getattr(changed, option.name) != option.default
        ]
        files = repr(self.values[0] if len(self.values) == 1 else self.values)
        files = "files" if len(self.values) > 3 else files
        return f"\n    read_stations({', '.join([files, *given])})"


def _pattern(marks: Any) -> str:
    return marks if isinstance(marks, str) else "|".join(map(re.escape, map(str, _as_list(marks))))


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, str | int | float | os.PathLike):
        return [given]
    return [] if given is None else list(given)


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or show as something else."""
    bare = text.lstrip("'").strip()
    altered = _CONVERTED.fullmatch(bare) and not _SHOWN_AS_TYPED.fullmatch(bare)
    return f"'{text}" if altered or FORMULA.match(bare) else text


def unprotect(text: str) -> str:
    """Undo `protect`, and leave alone a name such as 's-Hertogenbosch."""
    return text[1:] if text.startswith("'") and protect(text[1:]) == text else text
