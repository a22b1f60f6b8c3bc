"""From a file or a sheet to a `Table`. Only the top is read line by line; pandas reads the rest."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.errors import InputError
from climate_oilmm.files.tables import vocabulary
from climate_oilmm.files.tables.cells import BLANKS, SAMPLE_ROWS, Table, clean
from climate_oilmm.files.tables.vocabulary import DATE, DATE_OR_YEAR, NUMBER, PLACE_ROLES, Options

# The longest title, besides lines of comment.
_TITLE_LINES = 200
_MANY_COLUMNS = 50
_SEPARATORS = "\t;|,"
# What a line may be, from the least to the most likely start of a table.
_TITLE = 0
_VALUES = 1
_HEADINGS = 2
# A comma before exactly three digits may separate thousands, so it proves nothing.
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?(?:\d+,(?:\d{1,2}|\d{4,})|0?,\d+)\s*")
_STATED_GAP = re.compile(r"(?i)missing.*?(-99[9.]*(?<=9))(?![\d.,]*\d)")
_DATED_LINE = re.compile(rf'[\s"]*(?:{DATE_OR_YEAR.pattern})\b')


def read_texts(path: Path, options: Options) -> dict[str | None, str]:
    """The text of each sheet that is wanted, or under None that of a file."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _sheets(path, options)
    if options.sheet is not None:
        raise InputError(f"{path} is not a workbook, and has no sheet={options.sheet!r} to read.")
    try:
        return {None: path.read_text(options.encoding).removeprefix("\ufeff")}
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} is not text in the encoding {options.encoding} ({error}). Save it as CSV in "
            "UTF-8, or name its encoding, as in encoding='cp1252'."
        ) from error


def _sheets(path: Path, options: Options) -> dict[str | None, str]:
    def spell(cell: Any) -> str:
        return "" if pd.isna(cell) else str(cell).removesuffix(" 00:00:00").replace("\n", " ")

    try:
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path} is not an .xlsx workbook ({error}). Save it as one.") from error
    names = [name for name, cells in book.items() if not cells.empty]
    if options.sheet is None:
        # A sheet of notes has no row with two numbers.
        counts = {name: book[name].map(lambda c: _is_value(str(c))).sum(axis=1) for name in names}
        names = [name for name in names if counts[name].max() > 1] or names
        chosen = names if len(names) == 1 else []
    else:
        by_key = {str(k): name for k, name in enumerate(book)} | {name: name for name in book}
        chosen = [by_key.get(str(sheet), "") for sheet in np.ravel(options.sheet)]
    if not chosen or not all(chosen):
        raise InputError(
            f"{path} has the sheets {names}. Name the one to read, or a list of them:"
            + options.call(sheet=next(iter(names), None))
        )
    form: dict = {"sep": "\t", "header": False, "index": False, "lineterminator": "\n"}
    return {name: book[name].map(spell).to_csv(**form) for name in chosen}


def read_table(source: str, text: str, options: Options, *, as_text: bool = False) -> Table:
    """The table within a file's text."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{source}, line {line} has a NUL character. Save it again, as UTF-8.")
    if options.ignore:
        marks = "|".join(map(re.escape, sorted(options.ignore, key=len, reverse=True)))
        text = re.sub(rf"(?<=[\d-])(?: *(?:{marks}))+", "", text)
    try:
        return _read_table(source, text, options, as_text)
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{source} is not CSV ({error}). Check its quotes.") from error


def _read_table(source: str, text: str, options: Options, as_text: bool) -> Table:
    lines = _top(text, options)
    used = [k for k in range(options.skip_rows or 0, len(lines)) if lines[k].strip(' "\t;|,')]
    if not used:
        raise InputError(f"{source} is empty. It needs a line of headings, then rows of values.")
    tried = range(len(used) if options.skip_rows is None else 1)
    windows = {used[k]: [lines[n] for n in used[k : k + 3]] for k in tried}
    first = max(windows, key=lambda n: _header_rank(windows[n], options))
    separator = _separator(windows[first])
    stated = _STATED_GAP.findall("\n".join(lines[:first]))
    options = replace(options, missing=[*options.missing, *stated])

    # A heading in quotes may run over several lines.
    top = [lines[first].lstrip("# ").rstrip(" "), *lines[first + 1 :]]
    reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
    headed = _header_rank(windows[first], options)[0] != _VALUES
    names = [name if headed else "" for name in clean(next(reader))]
    start = first + reader.line_num if headed else first
    below = [n for n in used if n >= start][:SAMPLE_ROWS]
    sample = {n + 1: _split(lines[n], separator) for n in below}
    under = _rows_under(sample, options)
    start = max(under, default=start)
    if len(under) == 1:
        names = _with_units(names, under.pop(start), separator, options)

    begin = sum(len(line) + 1 for line in lines[:start])
    body = text[begin : _end_of_values(text, begin, separator)].encode()
    if not body:
        raise InputError(f"{source} has no rows of numbers under its headings. Export it again.")
    body = re.sub(rb"(?m)^ +| +$", b"", body) if separator == " " else body
    widths = _widths(body, separator)
    headings = _headings(source, names + [""] * (widths.max() - len(names)), options)
    places = {n: dict(zip(headings, row, strict=False)) for n, row in under.items()}
    decimal = options.decimal or _decimal(itertools.chain(*sample.values()))
    table = Table(source, options, decimal, lines[:first], places)
    rows = [row for n, row in sample.items() if n > start]
    _add_columns(table, body, separator, _types(headings, rows, options, as_text), start + 1)

    empty = np.array([column.empty for column in table.columns])
    filled = ~empty.all(axis=0)
    # pandas pads a short row in silence, which would shift values between stations.
    ragged = filled & (widths < (_filled(names) or len(names))) | ~empty[len(names) :].all(axis=0)
    if ragged.any():
        raise InputError(
            f"{source}, line {table.lines[ragged][0]} has {widths[ragged][0]} cells, but line "
            f"{first + 1} ({lines[first][:60]!r}) has {len(names)}. Separate all cells alike, and "
            "remove any note among the rows, or list it in ignore=[...] if it follows a number. If "
            "the headings are on another line, give the number of lines above, as in skip_rows=3."
        )
    table.columns = [table.columns[k] for k, name in enumerate(names) if name or not empty[k].all()]
    return table.rows(filled)


def _top(text: str, options: Options) -> list[str]:
    """The lines that may hold the title, the headings and the first values."""
    count = (options.skip_rows or 0) + _TITLE_LINES + SAMPLE_ROWS + text.count("\n#", 0, 200_000)
    lines = [line[0] for line in itertools.islice(re.finditer("(?m)^.*", text), count)]
    for n, (line, following) in enumerate(itertools.pairwise(lines)):
        # Headings in a comment may have commas, though spaces set the numbers apart.
        if line.startswith(("#", "%")):
            spaced = re.fullmatch(r" *\d+ [-+.\deNa ]+", following)
            lines[n] = "#" + (line[1:].replace(",", " ") if spaced else line[1:])
    return lines


def _separator(lines: list[str]) -> str:
    """That of the first line, and if it has several, the one that the second shares."""
    own, *others = (re.sub('"[^"]*"', "", line) for line in lines[:2])
    marks = [mark for mark in _SEPARATORS if mark in own] or [" "]
    return max(marks, key=lambda mark: mark in "".join(others))


def _header_rank(lines: list[str], options: Options) -> tuple[Any, ...]:
    """What the first of three lines seems to be. The likeliest start of the table sorts last."""
    if _DATED_LINE.match(lines[0]):
        return (_VALUES,)
    separator = _separator(lines)
    row, below, third = (_split(line.lstrip("#"), separator) for line in [*lines, "", ""][:3])
    fits = 2 <= _filled(row) <= len(below) and _filled(below) <= len(row)
    if separator == " ":
        # Any sentence splits at its spaces, so here the rows below must bear it out.
        values = third or below
        fits = 2 <= len(values) == len(row) <= 2 * sum(map(_is_value, values))
    roles = {options.role(cell) for cell in row if cell[:1].isalpha() and cell[-1] != ":"}
    timed = not roles.isdisjoint(vocabulary.TIME_ROLES)
    known = (timed or roles >= {"lat", "lon"}) and _filled(row) > 1 and (fits or separator != " ")
    pairs = list(zip(row, below, strict=False))
    if any(_is_value(cell) or vocabulary.is_unit(cell) for cell in below):
        # A row of heights or units may lie between the headings and the dates.
        pairs += zip(row, third, strict=False)
    dated = [cell for cell, under in pairs if DATE_OR_YEAR.fullmatch(under)]
    above_dates = dated and not any(map(_is_value, dated))
    above_places = {options.role(cell) for cell in below[:1] + third[:1]} & {"lat", "lon"}
    if known or (fits and (above_dates or above_places) and not any(map(DATE.fullmatch, row))):
        return _HEADINGS, fits, _filled(row), not lines[0].startswith("#"), timed
    if (fits or not below) and any(map(DATE_OR_YEAR.fullmatch, row)):
        return (_VALUES,)
    return _TITLE, fits


def _rows_under(rows: dict[int, list[str]], options: Options) -> dict[int, list[str]]:
    """The row of units, or the rows of positions, between the headings and the values."""
    places = dict(itertools.takewhile(lambda r: options.role(r[1][0]) in PLACE_ROLES, rows.items()))
    if {options.role(row[0]) for row in places.values()} >= {"lat", "lon"}:
        return places
    first = next(iter(rows.values()), [])
    others = [cell for cell in first if not vocabulary.is_unit(cell) and cell.strip("[]()") != "-"]
    return {min(rows): first} if others != first and not any(map(_is_value, others)) else {}


def _with_units(names: list[str], row: list[str], separator: str, options: Options) -> list[str]:
    if separator == " " and len(row) != len(names):
        # Spaces leave no cell under the times and ids.
        measured = [name for name in names if not options.role(name)]
        under = dict(zip(measured, row, strict=True)) if len(row) == len(measured) else {}
        row = [under.get(name, "") for name in names]
    units = [cell.strip("[]()").removeprefix("-") for cell in row] + [""] * len(names)
    return [f"{n} [{unit}]" if n and unit else n for n, unit in zip(names, units, strict=False)]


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


def _end_of_values(text: str, begin: int, separator: str) -> int:
    """Where the last line with a number or a date ends. Notes may follow it."""
    end = len(text)
    while end > begin:
        previous = text.rfind("\n", 0, end)
        if any(map(_is_value, _split(text[previous + 1 : end], separator))):
            break
        end = previous
    return max(end, 0)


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


def _types(headings: list[str], rows: list[list[str]], options: Options, as_text: bool) -> dict:
    """What to tell pandas of the columns, going by their first rows."""
    columns = dict(zip(headings, itertools.zip_longest(*rows, fillvalue=""), strict=False))
    # Ids and dates stay text, since 007 is not 7.
    texts = {h for h in headings if as_text or h == headings[0] or options.role(h)}
    texts |= {h for h, cells in columns.items() if DATE.fullmatch(cells[0])}
    numeric = {h for h in columns.keys() - texts if any(map(NUMBER.match, columns[h]))}
    if len(numeric) > _MANY_COLUMNS and len(numeric | texts) == len(headings):
        # Settings by column cost pandas more than the reading does, where columns are many.
        return {"names": headings, "converters": dict.fromkeys(texts, str), "na_values": BLANKS}
    blanks = {h: BLANKS if h in numeric else [""] for h in headings}
    return {"names": headings, "dtype": dict.fromkeys(texts, object), "na_values": blanks}


def _add_columns(table: Table, body: bytes, separator: str, types: dict, first_line: int) -> None:
    # pandas reads in pieces, and a column may be numbers in one piece and text in the next.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(
            io.BytesIO(body),
            sep=separator,
            decimal=table.decimal,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            **types,
        )
    lines = first_line + np.arange(len(cells))
    table.columns = [table.column(str(h), np.asarray(column), lines) for h, column in cells.items()]
    # The first decimal comma may lie far down.
    words = itertools.chain(*(c.distinct for c in table.having(None, *PLACE_ROLES) if c.is_text))
    if table.decimal == "." and not table.options.decimal and _decimal(words) == ",":
        table.decimal = ","
        _add_columns(table, body, separator, types, first_line)


def _decimal(cells: Iterable[str]) -> str:
    return "," if any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells) else "."


def _is_value(cell: str) -> bool:
    return bool(NUMBER.match(cell) or DATE.fullmatch(cell))


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), [])
    return list(map(str.strip, cells))


def _filled(row: list[str]) -> int:
    """The length of a row without the empty cells at its end."""
    return next((k for k in range(len(row), 0, -1) if row[k - 1]), 0)
