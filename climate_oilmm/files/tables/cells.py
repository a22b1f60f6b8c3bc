"""From a file or a sheet to a table of text and numbers, with errors that give the line."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError, warn
from climate_oilmm.files.tables.vocabulary import (
    PLACE_ROLES,
    TIME_ROLES,
    Options,
    is_unit,
    may_be_temperature,
    measures,
    unprotect,
)

# Headings, units and the decimal mark are judged from this many rows.
_SAMPLE_ROWS = 20
# The longest title, besides lines of comment.
_TITLE_LINES = 200
_MANY_COLUMNS = 50
_BLANKS = ["", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL", "None"]
_TRACES = ["t", "tr", "trace"]
# A comma before exactly three digits may separate thousands, so it proves nothing.
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?(?:\d+,(?:\d{1,2}|\d{4,})|0?,\d+)\s*")
_STATED_GAP = re.compile(r"(?i)missing.*?(-99[9.]*(?<=9))(?![\d.,]*\d)")
UNNAMED = re.compile(r"column \d+")
# A title's lines are short. After this many longer ones the table has begun, and the search ends.
_LONG_LINE_CHARACTERS = 2000
_LONG_LINES_SEARCHED = 12
_SEPARATORS = "\t;|,"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
DATE = re.compile(
    rf"{_YEAR}(?:(?:0[1-9]|1[0-2])(?:[0-3]\d(?:\d\d){{0,2}})?|[-/]\d\d?(?:[-/T ].*)?)"
    rf"|(?:\d\d?[-/. ])?(?:\d\d?[-/]|[^\W\d]{{3,10}}\.?[-/ ](?:\d\d?, )?){_YEAR}(?: \d.*)?"
    rf"|(?:\d\d?\.\d\d?\.{_YEAR}|{_YEAR}\.\d\d?\.\d\d?)(?: \d.*)?"
)
DATE_OR_YEAR = re.compile(f"{DATE.pattern}|{_YEAR}(?:[.,]0+)?")
NUMBER_START = re.compile(r"\W{0,2}\d")


@dataclass(frozen=True)
class Table:
    """A file's cells, under their headings and indexed by line number.

    A column of plain numbers is numeric, and any other is categorical. `title` has the lines above
    the headings, and `places` any rows of positions below them, turned to a row for each station.
    """

    source: str
    cells: pd.DataFrame
    decimal: str
    options: Options
    title: Sequence[str] = ()
    places: "Table | None" = None

    @cached_property
    def headings(self) -> list[str]:
        return self.cells.columns.tolist()

    @cached_property
    def textual(self) -> set[str]:
        """The columns that pandas did not read as numbers."""
        return {heading for heading, dtype in self.cells.dtypes.items() if dtype.kind not in "iuf"}

    def rows(self, keep: Any) -> "Table":
        return self if np.all(keep) else replace(self, cells=_tidy(self.cells[np.asarray(keep)]))

    def assign(self, heading: str, cells: Any) -> "Table":
        column = as_categories(pd.Series(cells, self.cells.index))
        return replace(self, cells=self.cells.assign(**{heading: column}))

    def warn(self, problem: str) -> None:
        warn(f"{self.source}: {problem}")

    def refuse(self, heading: str, bad: Any, problem: str) -> None:
        """Raise an error about the first of the cells that `bad` marks in a column, if any."""
        if np.any(bad):
            cells = self.text(heading)[np.asarray(bad)]
            others = f" (and {len(cells) - 1} more)" if len(cells) > 1 else ""
            raise InputError(
                f"{self.source}, line {cells.index[0]}, column {heading!r}: "
                f"{cells.iloc[0]!r}{others} {problem}"
            )

    def error(self, problem: str, remedy: str) -> InputError:
        """An error about the table as a whole, which shows its headings."""
        shown = f"{self.headings[:40]} and more" if len(self.headings) > 40 else str(self.headings)
        if any(map(UNNAMED.fullmatch, self.headings)):
            shown += f", above {list(map(str, self.cells.iloc[0, :40]))}"
        return InputError(f"{self.source} {problem}. Its headings are {shown}. {remedy}")

    def text(self, heading: str) -> pd.Series:
        return (
            self.cells[heading] if heading in self.textual else as_categories(self.cells[heading])
        )

    def sole(self, heading: str) -> str:
        """The cell that a column must have throughout."""
        first = self.text(heading).iloc[0]
        problem = f"is not {first!r}, as it is above. Use one throughout."
        self.refuse(heading, self.text(heading) != first, problem)
        return first

    def starts_like(self, heading: str, pattern: str | re.Pattern[str]) -> bool:
        """Whether a column is text, of which the first cells all match a pattern."""
        return heading in self.textual and all(
            re.fullmatch(pattern, c) for c in self.cells[heading].iloc[:_SAMPLE_ROWS]
        )

    def share_of_numbers(self, heading: str) -> float:
        """How many of the cells that are no gap start as a number. 1 if all are gaps."""
        if heading not in self.textual:
            return 1.0
        given = self.text(heading)[~self.is_gap(heading)]
        traces = given.str.lower().isin(_TRACES)
        given = given if traces.all() else given[~traces]
        return given.str.match(NUMBER_START).mean() if len(given) else 1.0

    def numbers(self, headings: str | list[str]) -> np.ndarray:
        """A column or several as floats, NaN where they are blank or hold a mark of a gap."""
        if isinstance(headings, str):
            return self.numbers([headings])[:, 0]
        parsed = {h: self._parse(h) for h in headings if h in self.textual}
        values = self.cells[headings].assign(**parsed).to_numpy(float)
        marks = [str(mark).replace(",", ".") for mark in self.options.gap_marks]
        values = np.where(np.isin(values, _floats(pd.Index(marks), ".")), np.nan, values)
        for k in np.flatnonzero(np.isinf(values).any(axis=0)):
            self.refuse(headings[k], np.isinf(values[:, k]), self._remedy("inf"))
        return values

    def is_gap(self, heading: str) -> np.ndarray:
        marks = [str(mark).lower() for mark in (*_BLANKS, *self.options.missing)]
        text = self.text(heading).cat
        return text.categories.str.lower().isin(marks)[text.codes]

    def _parse(self, heading: str) -> np.ndarray:
        text = self.text(heading)
        gap = self.is_gap(heading)
        values = _floats(text.cat.categories, self.decimal)
        name = self.options.renamed(heading) or ""
        if not self.options.role(heading) and not (measures(name) and may_be_temperature(name)):
            values = np.where(text.cat.categories.str.lower().isin(_TRACES), 0, values)
        values = values[text.cat.codes]
        bad = ~gap & ~np.isfinite(values)
        if bad.any():
            problem = self._remedy(text[bad].iloc[0])
            if self.options.role(heading) == "year":
                problem = "is not a year. Remove any row of means or totals."
            if self.options.variables is None and self.options.role(heading) is None:
                problem += " If the column is not wanted, name those that are in variables=[...]."
            self.refuse(heading, bad, problem)
        return np.where(gap, np.nan, values)

    def _remedy(self, cell: str) -> str:
        if self.decimal == "," and "." in cell:
            return (
                "has a point, but the table's decimal mark is taken to be a comma. Use one mark "
                "throughout, and no thousands separators."
            )
        if self.decimal == "." and re.fullmatch(r"\W?\d+,\d+", cell):
            return "is ambiguous. Remove thousands separators, or pass decimal=','."
        if re.search(r"\d", cell) and cell != "#DIV/0!":
            mark = re.fullmatch(r"-?[\d.,]+ ?([*#A-Za-z]+)", cell)
            # To offer `missing` here would be to offer to throw a measurement away.
            return (
                "is not a plain number. Write it as in -1012.5, with no thousands separators, "
                "brackets, units or flags."
            ) + (f" If the mark changes nothing, pass ignore={[mark[1]]}." if mark else "")
        return (
            "is not a plain number. Write it as in -12.5 or, if it marks a gap, "
            f"pass missing=[{cell!r}]."
        )


def as_categories(column: pd.Series, decimal: str = ".") -> pd.Series:
    """Clean text, "" in the gaps, with its categories in order of appearance."""
    # Ids and dates repeat, and a hash table of their size is far quicker than one of the column's.
    codes, distinct = pd.factorize(column.values, size_hint=1024)
    cells = distinct.tolist()
    if pd.api.types.infer_dtype(distinct) != "string":
        cells = [c if type(c) is str else str(c).replace(".", decimal) for c in cells]
    texts = pd.Index(cells if column.dtype == "category" else _clean(cells), dtype=object)
    if codes.min() < 0 or not texts.is_unique:
        # The code of a gap is -1, which picks the last.
        merged, texts = texts.insert(len(texts), "").factorize()
        codes, order = pd.factorize(merged[codes])
        texts = texts[order]
    return pd.Series(pd.Categorical.from_codes(codes, texts), column.index)


def _tidy(cells: pd.DataFrame, decimal: str = ".") -> pd.DataFrame:
    # A copy has its numbers in one block, which is far quicker where columns are many.
    cells = cells.copy() if cells.shape[1] > _MANY_COLUMNS else cells
    texts = cells.select_dtypes(exclude="number").items()
    return cells.assign(**{str(h): as_categories(column, decimal) for h, column in texts})


def read_table(source: str, text: str, options: Options, *, as_text: bool = False) -> Table:
    """The table within a file's text."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{source}, line {line} has a NUL character. Save it again, as UTF-8.")
    try:
        return _read_table(source, text, options, as_text)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{source} is not CSV ({error}). Check its quotes.") from error


def _read_table(source: str, text: str, options: Options, as_text: bool) -> Table:
    if options.ignore:
        marks = "|".join(map(re.escape, sorted(options.ignore, key=len, reverse=True)))
        text = re.sub(rf"(?<=[\d-])(?: *(?:{marks}))+", "", text)
    # Only the top is split into lines. The rest is for pandas.
    count = (options.skip_rows or 0) + _TITLE_LINES + _SAMPLE_ROWS + text.count("\n#", 0, 200_000)
    lines = [line[0] for line in itertools.islice(re.finditer("(?m)^.*", text), count)]
    for n, (line, following) in enumerate(itertools.pairwise(lines)):
        # Headings in a comment may have commas, though spaces set the numbers apart.
        if line.startswith(("#", "%")):
            spaced = re.fullmatch(r" *\d+ [-+.\deNa ]+", following)
            lines[n] = "#" + (line[1:].replace(",", " ") if spaced else line[1:])
    first, separator, headed = _find_header(lines, options)
    if all(map(_is_blank, lines[first:])):
        raise InputError(f"{source} is empty. It needs a line of headings, then rows of values.")
    if stated := _STATED_GAP.findall("\n".join(lines[:first])):
        options = replace(options, missing=[*options.missing, *stated])

    names, under, start = _read_headings(lines, first, separator, headed, options)
    below = [line for line in lines[start:] if not _is_blank(line)]
    sample = [_split(line, separator) for line in below[:_SAMPLE_ROWS]]

    begin = sum(len(line) + 1 for line in lines[:start])
    end = _end_of_values(text, begin, separator)
    if end <= begin:
        raise InputError(
            f"{source} has headings ({lines[first][:80]!r}) but no rows of numbers. "
            "Export the table again."
        )
    body = text[begin:end].encode()
    body = re.sub(rb"(?m)^ +| +$", b"", body) if separator == " " else body
    widths = _widths(body, separator)
    headings = _headings(source, names + [""] * (widths.max() - len(names)), options)
    cells, decimal = _parse_body(body, separator, headings, sample, options, as_text)
    cells.index = pd.RangeIndex(start + 1, start + 1 + len(cells))

    # pandas pads a short row in silence, which would shift values between stations.
    given = cells.notna().to_numpy(copy=True)
    for k in np.flatnonzero([dtype.kind == "O" for dtype in cells.dtypes]):
        given[:, k] = (cells.iloc[:, k].cat.categories != "")[cells.iloc[:, k].cat.codes]
    used = given.any(axis=1)
    ragged = used & (widths < (_filled(names) or len(names))) | given[:, len(names) :].any(axis=1)
    if ragged.any():
        raise InputError(
            f"{source}, line {cells.index[ragged][0]} has {widths[ragged][0]} cells, but line "
            f"{first + 1} ({lines[first][:60]!r}) has {len(names)}. Separate all cells alike, and "
            "remove any note among the rows, or list it in ignore=[...] if it follows a number. If "
            "the headings are on another line, give the number of lines above, as in skip_rows=3."
        )
    kept = [k for k, name in enumerate(names) if name or given[:, k].any()]
    places = None
    if len(under) > 1:
        turned = pd.DataFrame({row[0]: pd.Series(row) for row in under}).reindex(kept[1:])
        turned.index = [start] * len(turned)
        mark = options.decimal or _decimal(itertools.chain(*under))
        places = Table(source, _tidy(turned), mark, options)
    return Table(source, cells.iloc[:, kept], decimal, options, lines[:first], places).rows(used)


def _read_headings(
    lines: list[str], first: int, separator: str, headed: bool, options: Options
) -> tuple[list[str], list[list[str]], int]:
    """The names with their units, the rows between them and the values, and the values' line."""
    top = [lines[first].lstrip("# ").rstrip(" "), *lines[first + 1 :]]
    reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
    names = [name if headed else "" for name in _clean(next(reader))]
    start = first + reader.line_num if headed else first
    below = [k for k in range(start, len(lines))[:_SAMPLE_ROWS] if not _is_blank(lines[k])]
    under = _rows_under([lines[k] for k in below], separator, options)
    measured = [k for k, name in enumerate(names) if not options.role(name)]
    if len(under) == 1 and separator == " " and len(under[0]) == len(measured):
        # Spaces leave no cell under the times and ids.
        under = [[dict(zip(measured, under[0], strict=True)).get(k, "") for k in range(len(names))]]
    if len(under) == 1 and (separator != " " or len(under[0]) == len(names)):
        units = [cell.strip("[]()").removeprefix("-") for cell in under[0]] + [""] * len(names)
        names = [f"{n} [{u}]" if n and u else n for n, u in zip(names, units, strict=False)]
    return names, under, below[len(under) - 1] + 1 if under else start


def _rows_under(lines: list[str], separator: str, options: Options) -> list[list[str]]:
    """The row of units, or the rows of positions, between the headings and the values."""
    rows = (_split(line, separator) for line in lines)
    places = list(itertools.takewhile(lambda row: options.role(row[0]) in PLACE_ROLES, rows))
    if {options.role(row[0]) for row in places} >= {"lat", "lon"}:
        return places
    first = _split(lines[0], separator) if lines else []
    has_values = any(_is_value(cell) and not is_unit(cell) for cell in first)
    has_units = any(is_unit(cell) or cell.strip("[]()") == "-" for cell in first)
    return [first] if has_units and not has_values else []


def _is_value(cell: str) -> bool:
    return bool(NUMBER_START.match(cell) or DATE.fullmatch(cell))


def _end_of_values(text: str, begin: int, separator: str) -> int:
    """Where the last line with a number or a date ends. Notes may follow it."""
    end = len(text)
    while end > begin:
        previous = text.rfind("\n", 0, end)
        if any(map(_is_value, _split(text[previous + 1 : end], separator))):
            break
        end = previous
    return end


def _headings(source: str, names: list[str], options: Options) -> list[str]:
    headings: list[str] = []
    repeated = pd.Index(names).duplicated(keep=False)
    for k, name in enumerate(names):
        if not name or options.maps(f"column {k + 1}"):
            name = f"column {k + 1}"
        elif repeated[k] and k and options.role(name) == "flag":
            name = f"{headings[-1]} flag"
        if name in headings:
            raise InputError(
                f"{source} has two columns named {name!r}. Name the second, or leave it out:"
                + options.call(columns={f"column {k + 1}": None})
            )
        headings.append(name)
    return headings


def _widths(body: bytes, separator: str) -> np.ndarray:
    """The number of cells in each row."""
    # Counting separators is far quicker than `csv`, and is sure where all rows agree.
    others = bytes(set(range(256)) - set(f'{separator}"\n'.encode()))
    marks = np.frombuffer(body.translate(None, others).replace(b'""', b"") + b"\n", np.uint8)
    quotes = marks == ord('"')
    if quotes.any():
        marks = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    widths = np.diff(np.flatnonzero(marks == ord("\n")), prepend=-1)
    if separator != " " and len(widths) and np.ptp(widths) == 0:
        return widths
    rows = csv.reader(io.StringIO(body.decode()), delimiter=separator, skipinitialspace=True)
    return np.fromiter(map(len, rows), int)


def _parse_body(
    body: bytes,
    separator: str,
    headings: list[str],
    sample: list[list[str]],
    options: Options,
    as_text: bool,
) -> tuple[pd.DataFrame, str]:
    """The cells, and their decimal mark."""
    columns = dict(zip(headings, itertools.zip_longest(*sample, fillvalue=""), strict=False))
    # Ids and dates stay text, since 007 is not 7.
    texts = {h for h in headings if as_text or h == headings[0] or options.role(h)}
    texts |= {h for h, cells in columns.items() if DATE.fullmatch(cells[0])}
    numeric = {h for h in columns.keys() - texts if any(map(NUMBER_START.match, columns[h]))}
    blanks = {h: _BLANKS if h in numeric else [""] for h in headings}
    types: dict[str, Any] = {"dtype": dict.fromkeys(texts, object), "na_values": blanks}
    if len(numeric) > _MANY_COLUMNS and len(numeric | texts) == len(headings):
        # Settings by column cost pandas more than the reading does, where columns are many.
        types = {"converters": dict.fromkeys(texts, str), "na_values": _BLANKS}

    def read(decimal: str) -> pd.DataFrame:
        # pandas reads in pieces, and a column may be numbers in one piece and text in the next.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(
                io.BytesIO(body),
                sep=separator,
                decimal=decimal,
                names=headings,
                keep_default_na=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                **types,
            )
        return _tidy(cells, decimal)

    decimal = options.decimal or _decimal(itertools.chain(*sample))
    cells = read(decimal)
    # The first decimal comma may lie far down.
    unread = [h for h in cells.select_dtypes("category") if options.role(h) in (None, *PLACE_ROLES)]
    words = itertools.chain(*(cells[heading].cat.categories for heading in unread))
    if not options.decimal and decimal == "." and _decimal(words) == ",":
        return read(","), ","
    return cells, decimal


def _decimal(cells: Iterable[str]) -> str:
    return "," if any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells) else "."


def _floats(text: pd.Index, decimal: str) -> np.ndarray:
    marks = str.maketrans("\u2212,.", "-.," if decimal == "," else "-,.")
    return pd.to_numeric(text.str.translate(marks), errors="coerce").to_numpy(float)


def _clean(cells: list[str]) -> list[str]:
    whole = "".join(cells)
    if whole.isascii() and "'" not in whole:
        return list(map(str.strip, cells))
    return [unprotect(unicodedata.normalize("NFC", c.strip().replace("\xa0", " "))) for c in cells]


def read_texts(path: Path, options: Options) -> list[tuple[str, str, str, str | None]]:
    """For each table: what errors call it, its station's name, its text, and any variable's."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _sheets(path, options)
    if path.suffix.lower() in (".xls", ".ods"):
        raise InputError(f"{path} is a kind of workbook that is not read. Save it as .xlsx.")
    if options.sheet is not None:
        raise InputError(f"{path} is not a workbook, and has no sheet={options.sheet!r} to read.")
    try:
        text = path.read_text(options.encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in the encoding {options.encoding} ({error}). Save it as CSV in "
            "UTF-8, or name its encoding, as in encoding='cp1252'."
        ) from error
    return [(str(path), path.stem, text.removeprefix("\ufeff"), None)]


def _sheets(path: Path, options: Options) -> list[tuple[str, str, str, str | None]]:
    try:
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is not an .xlsx workbook ({error}). Save it again.") from error
    names = [name for name, cells in book.items() if not cells.empty]
    if options.sheet is None:
        # A sheet of notes has no row with two numbers.
        numeric = {name: book[name].map(lambda cell: _is_value(str(cell))) for name in names}
        names = [name for name in names if (numeric[name].sum(axis=1) > 1).any()] or names
        chosen = names if len(names) == 1 else [None]
    else:
        asked = options.sheet if isinstance(options.sheet, list | tuple) else [options.sheet]
        by_key = {str(k): name for k, name in enumerate(book)} | {name: name for name in book}
        chosen = [by_key.get(str(sheet)) for sheet in asked]
    if None in chosen or not chosen:
        raise InputError(
            f"{path} has the sheets {names}. Name the one to read, or a list of them:"
            + options.call(sheet=next(iter(names), None))
        )
    titles = {str(name): options.renamed(str(name)) or "" for name in chosen}
    kinds = {measures(title) for title in titles.values()}
    # Lima_tmax and Ica_tmax are of one kind, and so are stations.
    are_variables = len(kinds) > 1 and all(kinds)
    are_variables |= len(titles) > 1 and any(map(options.wanted, titles))
    if len(kinds) > 1 and not are_variables and options.name == "value" and not options.variables:
        raise InputError(
            f"The sheets of {path} may be variables or stations. For variables, list them:"
            f"{options.call(variables=list(titles.values()))}\n"
            f"For stations, name their variable:{options.call(name='tmean')}"
        )
    return [
        (
            f"{path}, sheet {name!r}",
            title if len(titles) > 1 and not are_variables else path.stem,
            book[name].map(_spell).to_csv(sep="\t", header=False, index=False, lineterminator="\n"),
            title if are_variables else None,
        )
        for name, title in titles.items()
    ]


def _spell(cell: Any) -> str:
    return "" if pd.isna(cell) else str(cell).removesuffix(" 00:00:00").replace("\n", " ")


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return list(map(str.strip, cells))


def _filled(row: Sequence[str]) -> int:
    """The length of a row without the empty cells at its end."""
    return next((k for k in range(len(row), 0, -1) if row[k - 1]), 0)


def _is_blank(line: str) -> bool:
    return not line.strip(f' "{_SEPARATORS}')


def _find_header(lines: Sequence[str], options: Options) -> tuple[int, str, bool]:
    """The table's first line, its separator, and whether that line holds headings."""
    start = options.skip_rows or 0
    head = [i for i in range(start, len(lines)) if not _is_blank(lines[i])]
    if options.skip_rows is not None:
        head = head[:3]
    long_lines = [i for i in head if len(lines[i]) > _LONG_LINE_CHARACTERS]
    if len(long_lines) >= _LONG_LINES_SEARCHED:
        head = [i for i in head if i <= long_lines[_LONG_LINES_SEARCHED - 1]]
    found = [
        (rank, -head[k], separator)
        for separator in f"{_SEPARATORS} "
        for k, rank in _candidates([lines[i] for i in head], separator, options)
        if options.skip_rows is None or k == 0
    ]
    if found:
        _, line, separator = max(found)
        return -line, separator, True
    # No line has known headings. The last line shows the separator and the number of cells.
    head = [i for i in head if not lines[i].startswith(("#", "sep="))] or head or [start]
    last = "".join(lines[head[-1] : head[-1] + 1])
    separator = next((mark for mark in _SEPARATORS if mark in last), " ")
    for i in head if last else ():
        row = _split(lines[i], separator)
        if len(row) == len(_split(last, separator)) and any(map(DATE_OR_YEAR.fullmatch, row)):
            return i, separator, False
    return head[0], separator, True


def _candidates(
    lines: list[str], separator: str, options: Options
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The lines that could hold headings, each with a tuple that sorts the likeliest last."""
    if separator == " ":
        lines = ["" if any(mark in line for mark in _SEPARATORS) else line for line in lines]
    rows = [_split(line.lstrip("#"), separator) if separator in line else [] for line in lines]
    rows += [[], []]
    for k in range(len(lines)):
        row, below, third = rows[k : k + 3]
        words = [c for c in row if c[:1].isalpha() and not c.endswith(":") and len(c) < 200]
        if _filled(row) < 2 or (row[0] and not words and not row[0].endswith(":")):
            continue
        roles = {options.role(word) for word in words}
        timed = bool(roles & set(TIME_ROLES))
        dated = [a for a, b in zip(row, below, strict=False) if DATE_OR_YEAR.fullmatch(b)]
        above_dates = bool(dated) and not any(map(NUMBER_START.match, dated))
        above_places = any(options.role(r[0]) in ("lat", "lon") for r in rows[k + 1 : k + 4] if r)
        fits = _filled(row) <= len(below) and _filled(below) <= len(row)
        if separator == " ":
            # Any sentence splits at its spaces, so here the rows below must bear it out.
            values = third or below
            fits = len(values) == len(row) <= 2 * sum(bool(NUMBER_START.match(v)) for v in values)
            if not fits:
                continue
        placed = fits and (above_dates or above_places) and not any(map(DATE.fullmatch, row))
        # The last of several like rows above the dates may hold heights, not ids.
        placed = placed and not (k and _filled(rows[k - 1]) == _filled(row) > 2)
        if timed or placed or roles >= {"lat", "lon"}:
            yield k, (fits, timed or placed, _filled(row), not lines[k].startswith("#"), timed)
