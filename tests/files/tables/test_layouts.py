"""Random records, written by pandas in each layout and as each program saves them, read back."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.files.tables import read_stations

MONTHS = [
    "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
    "Enero Febrero Marzo Abril Mayo Junio Julio Agosto Setiembre Octubre Noviembre Diciembre",
    "JAN FEV MAR ABR MAI JUN JUL AGO SET OUT NOV DEZ",
    "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
    "Jän Feb Mär Apr Mai Jun Jul Aug Sep Okt Nov Dez",
]


def random_record(rng, freq):
    start = f"{rng.integers(1850, 2030)}-01-01"
    time = pd.date_range(start, periods=3, freq="MS" if freq == "D" else "YS")
    time = pd.date_range(time[0], time[-1], freq=freq, inclusive="left", name="time")
    ids = sorted(rng.choice(["0042", "843770", "Cañete", "La Paz", "X-1"], 3, replace=False))
    values = rng.normal(5, 15, (2, len(time), 3)).round(1)
    values[rng.random(values.shape) < 0.15] = np.nan
    fields = {"tmax": values[0], "tmin": values[1]}
    return xr.Dataset(
        {name: (("time", "station"), grid) for name, grid in fields.items()},
        {"time": time, "station": ids},
    )


def long(rows, rng):
    return rows.sample(frac=1, random_state=rng)[rng.permutation(rows.columns)], {}


def numbered_and_flagged(rows, rng):
    rows = rows.rename(columns={"station": "code"}).assign(tmax_flag="E", Q_tmin=0)
    return rows.assign(id=rows.index + 1)[["id", *rows.columns]], {}


def own_headings(rows, rng):
    columns = {"ASEMA": "station", "PVM": "time", "YLIN": "tmax", "ALIN": "tmin"}
    rows = rows.rename(columns={name: own for own, name in columns.items()}).assign(PUUSKA="<31")
    return rows, {"columns": columns, "variables": ["tmax", "tmin"]}


def elements_in_tenths(rows, rng):
    rows = rows.melt(["station", "time"], var_name="element")
    return rows.assign(value=(10 * rows.value).round().astype("Int64")), {"units": "0.1 degC"}


def day_of_year(rows, rng):
    return rows.assign(year=rows.time.dt.year, doy=rows.time.dt.day_of_year).drop(
        columns="time"
    ), {}


def day_first(rows, rng):
    return rows.assign(time=rows.time.dt.strftime("%d/%m/%Y")), {}


def named_months(rows, rng):
    names = np.array(rng.choice(MONTHS).split())[rows.time.dt.month - 1]
    return rows.assign(time=names + " " + rows.time.dt.year.astype(str)), {}


def wide(rows, rng):
    return rows.pivot(index="time", columns="station", values="tmax").reset_index(), {
        "name": "tmax"
    }


def days_across(rows, rng):
    rows = rows.assign(year=rows.time.dt.year, month=rows.time.dt.month, day=rows.time.dt.day)
    table = rows.pivot(index=["station", "year", "month"], columns="day", values="tmax")
    return table.reset_index(), {"name": "tmax"}


def elements_by_month(rows, rng):
    rows = rows.melt(["station", "time"], var_name="element")
    rows = rows.assign(year=rows.time.dt.year, month=rows.time.dt.month)
    table = rows.pivot(index=["station", "element", "year"], columns="month", values="value")
    return table.set_axis(rng.choice(MONTHS).split(), axis=1).reset_index(), {}


def a_file_a_station(rows, rng):
    return {id: part.drop(columns="station") for id, part in rows.groupby("station")}, {}


def units_by_row(rows, rng):
    hot = rng.random(len(rows)) < 0.5
    rows.loc[hot, ["tmax", "tmin"]] = (rows.loc[hot, ["tmax", "tmin"]] * 1.8 + 32).round(2)
    return rows.assign(unit=np.where(hot, "°F", "°C")), {}


def units_by_variable(rows, rng):
    return rows.assign(tmax=(10 * rows.tmax).round()), {"units": {"tmax": "0.1 degC", "tmin": "C"}}


def failed_repeats(rows, rng):
    raw = rows.sample(9, random_state=rng).assign(tmax=50.5, status="raw")
    rows = pd.concat([raw, rows.assign(status="ok")]).sample(frac=1, random_state=rng)
    return rows, {"failed": {"status": ["raw"]}}


def serials(rows, rng):
    days = (rows.time - pd.Timestamp("1899-12-30")).dt.days
    return rows.assign(time=days), {"date_format": "excel"}


def float_years_and_no_day(rows, rng):
    parts = {"year": rows.time.dt.year * 1.0, "mes": rows.time.dt.month * 1.0, "day": np.nan}
    return rows.assign(**parts).drop(columns="time"), {}


def plainly(table, stem):
    table.to_csv(f"{stem}.csv", index=False)


def on_windows(table, stem):
    spelling = {"encoding": "utf-8-sig", "lineterminator": "\r\n", "quoting": csv.QUOTE_ALL}
    table.to_csv(f"{stem}.csv", index=False, **spelling)


def by_a_european_spreadsheet(table, stem):
    pad = ";" * table.shape[1]
    text = table.to_csv(index=False, sep=";", decimal=",", lineterminator=";\n")
    Path(f"{stem}.csv").write_text(f"Year, month, day{pad}\n{pad}\n{text}{pad}\n", "utf-8")


def padded(table, stem):
    lines = table.to_csv(index=False, sep="\t", na_rep="NA").splitlines()
    lines = ["\t".join(f"{cell:>12} " for cell in line.split("\t")) for line in lines]
    Path(f"{stem}.txt").write_text("\n".join(["Made up", *lines, "Source: none"]), "utf-8")


def in_a_workbook(table, stem):
    table.to_excel(f"{stem}.xlsx", index=False, startrow=2, startcol=1)


LAYOUTS = {
    **dict.fromkeys([long, numbered_and_flagged, elements_in_tenths, day_of_year], "D"),
    **dict.fromkeys([days_across, a_file_a_station], "D"),
    **dict.fromkeys([own_headings, day_first, named_months, wide, elements_by_month], "MS"),
    **dict.fromkeys([units_by_row, units_by_variable, failed_repeats, serials], "MS"),
    float_years_and_no_day: "MS",
}
PROGRAMS = [plainly, on_windows, by_a_european_spreadsheet, padded, in_a_workbook]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_random_record_comes_back(save, layout, program):
    rng = np.random.default_rng([list(LAYOUTS).index(layout), PROGRAMS.index(program)])
    record = random_record(rng, LAYOUTS[layout])
    if layout is serials:
        record["time"] = pd.date_range("1950", periods=record.sizes["time"], freq="MS")
    tables, options = layout(record.to_dataframe().reset_index(), rng)
    for stem, table in (tables if isinstance(tables, dict) else {"all": tables}).items():
        program(table, stem)
    data = read_stations("*", **options).reset_coords(drop=True)
    expected = record[["tmax"]] if "name" in options else record
    xr.testing.assert_allclose(data, expected, rtol=0, atol=1e-9 * (layout is units_by_row))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "options"),
    {
        "flags.csv": {},
        "unused_columns.csv": {"variables": ["tmax", "tmin"]},
        "row_ids.csv": {},
        "elements_in_tenths.csv": {"units": "0.1 degC"},
        "title_and_day_of_year.csv": {"missing": [-999]},
        "days_across.csv": {"name": "tmax"},
        "a_file_a_station/*.csv": {},
        "own_headings/*.txt": {
            "columns": {"MESSORT": "station", "TAG": "time", "HOCH": "tmax", "TIEF": "tmin"},
            "variables": ["tmax", "tmin"],
            "missing": [-999],
        },
        "meses.csv": {"name": "tmean"},
        "positions_under_the_header.csv": {"name": "tmean"},
        "cpt_stations.tsv": {},
        "workbook.xlsx": {"name": "tmean"},
        "index.data": {"name": "tmean"},
    }.items(),
)
def test_a_sample_equals_its_clean_twin(real_file, name, options):
    folder = real_file("tables", "")
    data = read_stations(folder / name, **options).reset_coords(drop=True)
    data = data.rename({key: key.lower() for key in data})
    twin = read_stations(folder / f"clean_{'monthly' if 'tmean' in data else 'daily'}.csv")
    twin = twin if "station" in data.dims else twin.isel(station=0, drop=True)
    xr.testing.assert_equal(data, twin[[options["name"]]] if "name" in options else twin)
