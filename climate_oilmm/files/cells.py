"""The cells of a CSV file as text, and their meaning as numbers, with errors that give the line."""

import csv
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError

_BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
# A comma before exactly three digits may separate thousands, so it proves nothing.
_DECIMAL_COMMA = r"[-+\u2212]?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+)"
_NUMBER_START = r"\W{0,2}\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = re.compile(r"[=+\-@\uff1d\uff0b\uff0d\uff20]")
_CONVERTED = re.compile(rf"true|false|(?=.*\d)(?:[\d\s.,:/%$()+\-e]|{_MONTH}|[ap]m)+", re.I)
_SHOWN_AS_TYPED = re.compile(r"0|[1-9]\d{0,10}")


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or show as something else."""
    bare = text.lstrip("'").strip()
    altered = _CONVERTED.fullmatch(bare) and not _SHOWN_AS_TYPED.fullmatch(bare)
    return f"'{text}" if altered or _FORMULA.match(bare) else text


def unprotect(text: str) -> str:
    """Undo `protect`, and leave alone a name such as 's-Hertogenbosch."""
    return text[1:] if text.startswith("'") and protect(text[1:]) == text else text


@dataclass(frozen=True)
class Table:
    """A file's cells, under their headings and indexed by line number."""

    path: Path
    cells: pd.DataFrame
    decimal: str

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, encoding: str, decimal: str | None) -> "Table":
        path = Path(path).expanduser()
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal={decimal!r} is not a decimal mark. Use '.' or ','.")
        try:
            with path.open(encoding=encoding, newline="") as file:
                cells = _split(path, file)
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{path} is not text in the encoding {encoding} ({error}). Save it as CSV in "
                "UTF-8, or name its encoding, as in encoding='cp1252'."
            ) from error
        if decimal is None:
            distinct = pd.Series(pd.unique(cells.to_numpy().ravel()))
            decimal = "," if distinct.str.fullmatch(_DECIMAL_COMMA).any() else "."
        return cls(path, cells, decimal)

    @property
    def headings(self) -> list[str]:
        return list(self.cells.columns)

    def error(self, heading: str, bad: np.ndarray, problem: str) -> InputError:
        """An error about the first of the cells that `bad` marks in a column."""
        cells = self.cells[heading][bad]
        others = f" (and {len(cells) - 1} more)" if len(cells) > 1 else ""
        return InputError(
            f"{self.path}, line {cells.index[0]}, column {heading!r}: "
            f"{cells.iloc[0]!r}{others} {problem}"
        )

    def is_numeric(self, heading: str) -> bool:
        """Whether a column is meant as numbers, even if some of them are spoilt."""
        codes, distinct = self._distinct(heading)
        given = ~distinct.str.lower().isin(_BLANKS).to_numpy()[codes]
        numeric = distinct.str.match(_NUMBER_START).to_numpy()[codes]
        return bool(2 * numeric.sum() >= given.sum())

    def is_prose(self, heading: str, missing: Sequence[str | float]) -> bool:
        """Whether a column has words that mark no gap, and no cell that starts as a number."""
        cells = self._distinct(heading)[1].str.lower()
        words = cells[~cells.isin([*_BLANKS, *(str(mark).lower() for mark in missing)])]
        return len(words) > 0 and not words.str.match(_NUMBER_START).any()

    def numbers(self, heading: str, missing: Sequence[str | float] = ()) -> np.ndarray:
        """A column as floats, NaN where it is blank or holds one of the `missing` marks."""
        codes, distinct = self._distinct(heading)
        marks = pd.Series([str(mark) for mark in missing], dtype=object)
        values = self._parse(distinct)
        blank = distinct.str.lower().isin([*_BLANKS, *marks.str.lower()]).to_numpy()
        blank = blank | np.isin(values, [*self._parse(marks), *pd.to_numeric(marks, "coerce")])
        if (bad := ~blank & ~np.isfinite(values)).any():
            raise self.error(heading, bad[codes], self._remedy(distinct[bad].iloc[0]))
        return np.where(blank, np.nan, values)[codes]

    def _distinct(self, heading: str) -> tuple[np.ndarray, pd.Series]:
        codes, distinct = pd.factorize(self.cells[heading])
        return codes, pd.Series(distinct, dtype=object)

    def _parse(self, text: pd.Series) -> np.ndarray:
        text = text.str.replace("\u2212", "-")
        if self.decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        return pd.to_numeric(text, errors="coerce").to_numpy(float)

    def _remedy(self, cell: str) -> str:
        if self.decimal == "," and "." in cell:
            return (
                "has a point, but the table's decimal mark is taken to be a comma. Use one mark "
                "throughout, and no thousands separators."
            )
        if self.decimal == "." and re.fullmatch(r"\W?\d+,\d+", cell):
            return "is ambiguous. Remove thousands separators, or pass decimal=','."
        if re.search(r"\d", cell) and cell != "#DIV/0!":
            # To offer `missing` here would be to offer to throw a measurement away.
            return (
                "is not a plain number. Write it as in -1012.5, with no thousands separators, "
                "brackets, units or flags."
            )
        return (
            "is not a plain number. Write it as in -12.5 or, if it marks a gap, "
            f"pass missing=[{cell!r}]."
        )


def _split(path: Path, file: Iterator[str]) -> pd.DataFrame:
    # pandas.read_csv pads a short row in silence, which would shift values between stations.
    skipped = 0
    for first in file:
        first = first.removeprefix("\ufeff")
        if first.strip(" ,;\t\r\n") and not first.startswith(("#", "sep=")):
            break
        skipped += 1
    else:
        raise InputError(f"{path} is empty. It needs a line of column names, then rows of values.")
    reader = csv.reader(
        itertools.chain([first], file),
        delimiter=max(",;\t", key=first.count),
        skipinitialspace=True,
    )
    lines: list[int] = []
    cells: list[str] = []
    try:
        headings = list(_clean(next(reader)))
        for row in reader:
            if not "".join(row).strip():
                continue
            lines.append(skipped + reader.line_num)
            if len(row) < len(headings) or "".join(row[len(headings) :]).strip():
                raise InputError(
                    f"{path}, line {lines[-1]} has {len(row)} cells, but the column names on line "
                    f"{skipped + 1} ({first.strip()[:60]!r}) have {len(headings)}. Remove any "
                    "title or note, and separate all cells by the same comma, semicolon or tab."
                )
            cells.extend(_clean(row[: len(headings)]))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {skipped + reader.line_num} is not CSV ({error}). Check its quotes."
        ) from error
    if not lines:
        raise InputError(f"{path} has column names but no rows. Export the table again.")
    grid = np.array(cells, dtype=object).reshape(len(lines), -1)
    return _named(path, pd.DataFrame(grid, index=lines, columns=headings, dtype=object))


def _clean(row: Iterable[str]) -> Iterator[str]:
    for cell in row:
        text = unicodedata.normalize("NFC", cell.strip().strip("\0").replace("\xa0", " "))
        # Interned, since a long table repeats each date and station thousands of times.
        yield sys.intern(unprotect(text))


def _named(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.loc[:, (cells.columns != "") | (cells != "").any().to_numpy()]
    if "" in cells.columns:
        raise InputError(
            f"{path}: column {list(cells.columns).index('') + 1} has values but no name. The first "
            "line must name every column: name it, or remove any title above the names."
        )
    if cells.columns.has_duplicates:
        name = cells.columns[cells.columns.duplicated()][0]
        raise InputError(f"{path} has two columns named {name!r}. Rename or remove one.")
    return cells
