"""A table as columns of text or numbers, with errors that give the line."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError
from climate_oilmm.files.tables import vocabulary
from climate_oilmm.files.tables.vocabulary import NUMBER, Options, plain

# Roles, units and the decimal mark are judged from this many rows.
SAMPLE_ROWS = 20
BLANKS = ["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None"]
UNNAMED = re.compile(r"column \d+")
_TRACES = ["t", "tr", "trace"]


@dataclass(eq=False)
class Column:
    """The cells under a heading, which are numbers where pandas read them so, and their lines.

    `name` is the heading as `columns=` has it. `role` starts as the one that this name suggests.
    `number` is that of the month or day whose values it holds.
    """

    source: str
    options: Options
    decimal: str
    heading: str
    name: str
    cells: np.ndarray
    lines: np.ndarray
    role: str | None
    number: int = 0

    def __getitem__(self, rows: Any) -> "Column":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    @property
    def word(self) -> str:
        return plain(self.name)

    @property
    def units(self) -> str | None:
        return vocabulary.name_and_units(self.name)[1]

    @property
    def mapped(self) -> bool:
        return self.options.maps(self.heading)

    @property
    def wanted(self) -> bool:
        return self.options.wanted(self.heading)

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind not in "iuf"

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, pd.Index]:
        # Ids and dates repeat, and a hash table of their size is quicker than one of the column's.
        codes, found = pd.factorize(self.cells, size_hint=1024)
        words = found.tolist()
        if pd.api.types.infer_dtype(found) != "string":
            words = [w if type(w) is str else str(w).replace(".", self.decimal) for w in words]
        words = clean(words)
        if codes.min(initial=0) < 0 or words != found.tolist():
            # The code of a gap is -1, which picks the last.
            merged, found = pd.factorize(np.array([*words, ""], dtype=object))
            codes, order = pd.factorize(merged[codes])
            found = found[order]
        return codes, pd.Index(found, dtype=object)

    @property
    def distinct(self) -> pd.Index:
        """The cells as clean text, each once, in order of appearance. An empty one is ""."""
        return self._factorized[1]

    @property
    def codes(self) -> np.ndarray:
        """Which of the `distinct` cells each row has."""
        return self._factorized[0]

    def each(self, by_distinct: Any) -> np.ndarray:
        """What was found for each distinct cell, by row."""
        return np.asarray(by_distinct)[self.codes]

    def starts_like(self, pattern: str | re.Pattern[str]) -> bool:
        """Whether it is text, of which the first cells all match a pattern."""
        return self.is_text and all(re.fullmatch(pattern, c) for c in self[:SAMPLE_ROWS].distinct)

    @property
    def empty(self) -> np.ndarray:
        return self.each(self.distinct == "") if self.is_text else np.isnan(self.cells)

    @cached_property
    def gaps(self) -> np.ndarray:
        marks = [str(mark).lower() for mark in (*BLANKS, *self.options.missing)]
        return self.each(self.distinct.str.lower().isin(marks)) if self.is_text else self.empty

    @cached_property
    def share_of_numbers(self) -> float:
        """How many of the cells that are no gap start as a number. 1 if all are gaps."""
        if not self.is_text or self.gaps.all():
            return 1.0
        counted = ~self.gaps & ~self.each(self.distinct.str.lower().isin(_TRACES))
        return self.each(self.distinct.str.match(NUMBER))[counted].sum() / max(counted.sum(), 1)

    def numbers(self) -> np.ndarray:
        """Floats, NaN where a cell is empty or marks a gap."""
        values = self.cells
        if self.is_text:
            marks = str.maketrans("\u2212,.", "-.," if self.decimal == "," else "-,.")
            words = self.distinct.str.translate(marks)
            warm = vocabulary.measures(self.name) and vocabulary.may_be_temperature(self.name)
            if self.role == "value" and not warm:
                words = words.where(~words.str.lower().isin(_TRACES), "0")
            values = self.each(pd.to_numeric(words, errors="coerce"))
        if (bad := ~self.gaps & ~np.isfinite(values)).any():
            self.refuse(bad, self._remedy(self[bad].distinct[0]))
        return np.where(self.gaps | np.isin(values, self.options.gap_numbers), np.nan, values)

    def _remedy(self, cell: str) -> str:
        if self.role == "year":
            return "is not a year. Remove any row of means or totals."
        if self.decimal == "," and "." in cell:
            problem = (
                "has a point, but the table's decimal mark is taken to be a comma. Use one mark "
                "throughout, and no thousands separators."
            )
        elif self.decimal == "." and re.fullmatch(r"\W?\d+,\d+", cell):
            problem = "is ambiguous. Remove thousands separators, or pass decimal=','."
        elif re.search(r"\d", cell) and cell != "#DIV/0!":
            # To offer `missing` here would be to offer to throw a measurement away.
            problem = (
                "is not a plain number, as -1012.5 is: no thousands separators, brackets or flags."
            )
            if mark := re.fullmatch(r"-?[\d.,]+ ?([*#A-Za-z]+)", cell):
                problem += f" If the mark changes nothing, pass ignore={[mark[1]]}."
        else:
            problem = f"is not a plain number, as -12.5 is. For a gap, pass missing=[{cell!r}]."
        if self.role == "value" and self.options.variables is None:
            problem += " If the column is not wanted, name those that are in variables=[...]."
        return problem

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raise an error about the first of the cells that `bad` marks, if any."""
        if bad.any():
            found = self[bad]
            others = f" (and {bad.sum() - 1} more)" if bad.sum() > 1 else ""
            raise InputError(
                f"{self.source}, line {found.lines[0]}, column {self.heading!r}: "
                f"{found.distinct[0]!r}{others} {problem}"
            )

    def call(self, name: str | None) -> str:
        """The user's call with this column renamed, or left out."""
        return self.options.call(columns={self.heading: name})


@dataclass
class Table:
    """`title` has the lines above the headings, and `places` any rows of positions below them."""

    source: str
    options: Options
    decimal: str
    title: Sequence[str] = ()
    places: dict[int, dict[str, str]] = field(default_factory=dict)
    columns: list[Column] = field(default_factory=list)

    @property
    def lines(self) -> np.ndarray:
        return self.columns[0].lines

    @property
    def roles(self) -> dict[str, Column]:
        """The first column of each role."""
        return {column.role: column for column in reversed(self.columns) if column.role}

    def having(self, *roles: str | None) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def column(self, heading: str, cells: Any, lines: Any, role: str | None = None) -> Column:
        """A column that is spelt as this table is. One cell or one line stands for all."""
        cells = cells if isinstance(cells, np.ndarray) else np.array(cells, dtype=object)
        name = self.options.renamed(heading) or ""
        role = role or (self.options.role(heading) if name else "skipped")
        cells, lines = np.broadcast_arrays(cells, lines)
        return Column(self.source, self.options, self.decimal, heading, name, cells, lines, role)

    def rows(self, keep: Any) -> "Table":
        return self if keep.all() else replace(self, columns=[c[keep] for c in self.columns])

    def error(self, problem: str, remedy: str) -> InputError:
        """An error about the table as a whole, which shows its headings."""
        first = self.columns[:40]
        shown = f"{[c.heading for c in first]}{' and more' * (first != self.columns)}"
        if any(UNNAMED.fullmatch(column.heading) for column in first):
            shown += f", above {[column.distinct[0] for column in first]}"
        return InputError(f"{self.source} {problem}. Its headings are {shown}. {remedy}")


def clean(cells: list[str]) -> list[str]:
    whole = "".join(cells)
    if whole.isascii() and "'" not in whole:
        return list(map(str.strip, cells))
    stripped = (cell.strip().replace("\xa0", " ") for cell in cells)
    return [vocabulary.unprotect(unicodedata.normalize("NFC", cell)) for cell in stripped]
