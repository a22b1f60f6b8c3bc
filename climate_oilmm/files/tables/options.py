"""What the user has said about a table."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.files.tables.vocabulary import name_and_units, plain, ranked_role


@dataclass
class Options:
    """The arguments of `read_stations`."""

    values: Any
    stations: Any = None
    name: str = "value"
    columns: Mapping[str, str | None] | None = None
    variables: Sequence[str] | None = None
    units: str | None = None
    missing: Sequence[str | float] = ()
    failed: Mapping[str, Any] | None = None
    sheet: Any = None
    skip_rows: int | None = None
    date_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    # The keys of `columns` and `failed` that some file had, so that a misspelt one is noticed.
    found: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        self.values = list(map(os.fspath, _as_list(self.values)))
        self.stations = self.stations and os.fspath(self.stations)
        self.variables, self.missing = (
            _as_list(self.variables) or None,
            _as_list(self.missing) or (),
        )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal={self.decimal!r} is not a decimal mark. Use '.' or ','.")
        if not isinstance(self.skip_rows, int | None) or (self.skip_rows or 0) < 0:
            raise InputError(f"skip_rows={self.skip_rows!r} is not a number of lines, such as 3.")
        for option, example in (("columns", "{'FECHA': 'time'}"), ("failed", "{'Q_TG': [1, 9]}")):
            if not isinstance(getattr(self, option), Mapping | None):
                raise InputError(f"Give {option} by heading, as in {option}={example}.")
        for key in self.failed or ():
            try:
                re.compile(self.failure(key))
            except re.error as error:
                raise InputError(
                    f"The failed marks of {key!r} are no regular expression ({error}). List them."
                ) from error

    @property
    def gap_marks(self) -> list[str | float]:
        """The user's marks, and the one that is common and that no instrument reads."""
        return [*self.missing, -9999]

    @property
    def sole_name(self) -> str:
        """The variable's name, where the table does not give it."""
        return self.variables[0] if self.variables and self.name == "value" else self.name

    def failure(self, key: str) -> str:
        """The pattern of a flag's marks that mean a failed value."""
        marks = (self.failed or {})[key]
        if isinstance(marks, str):
            return marks
        return "|".join(re.escape(str(mark)) for mark in np.ravel(np.array(marks, dtype=object)))

    def key(self, mapping: Mapping[str, Any] | None, heading: str) -> str | None:
        """The user's spelling of a heading, which may differ in case, accents or units."""
        for key in sorted(mapping or (), key=lambda key: key != heading):
            same_units = name_and_units(str(key))[1] in (None, name_and_units(heading)[1])
            if heading and plain(str(key)) == plain(heading) and same_units:
                self.found.add(key)
                return key
        return None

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

    def by_role(self, headings: Iterable[str]) -> dict[str, list[str]]:
        """The headings that name each role. The user's word comes first, then the likeliest."""
        found: dict[str, list[str]] = {}
        for heading in sorted(headings, key=lambda h: (not self.maps(h), ranked_role(h)[0])):
            if role := self.role(heading):
                found.setdefault(role, []).append(heading)
        return found

    def wanted(self, heading: str) -> str | None:
        """The name in `variables` that picks a heading."""
        name = self.renamed(heading)
        picks = [pick for pick in self.variables or () if name and plain(pick) == plain(name)]
        return name_and_units(picks[0])[0] if picks else None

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
        return f"\n    read_stations({', '.join(['files' if self.values[3:] else files, *given])})"


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, str | int | float | os.PathLike):
        return [given]
    return [] if given is None else list(given)
