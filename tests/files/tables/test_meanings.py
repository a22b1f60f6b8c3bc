"""Tables that could be taken for something else, and the options that say what they are."""

import numpy as np
import pandas as pd
import pytest

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.files.tables import read_stations

DAYS = ",".join(map(str, range(1, 32)))


def under(header, rows=12):
    """A table of months in which every other column counts up from its own start."""
    count = header.count(",")
    lines = [f"1990-{m + 1:02}," + ",".join(f"{m}.{k}" for k in range(count)) for m in range(rows)]
    return "\n".join([header, *lines])


def calls(refusal):
    """Run the calls that an error shows."""
    lines = [line.strip() for line in str(refusal.value).splitlines() if line.startswith("    ")]
    return [eval(line, {"read_stations": read_stations}) for line in lines]


@pytest.mark.parametrize(
    "header",
    [
        "date,TMAX,TMIN",
        "date,tx",
        "date,Max Temp,Min Temp,Sky",
        "date,A (mm),B (°C)",
        "date,data,RR,TN",
    ],
)
def test_measurements_are_the_variables_of_the_station_that_the_file_names(save, header):
    data = read_stations(save(under(header)))
    assert (list(data.station), len(data)) == (["0101"], header.count(","))


@pytest.mark.parametrize(
    "names",
    [
        "Lima,Cusco",
        "Hora,Tag,Max Meadows",
        "TX,OK,MO,QC",
        "Tempe,Wind River,Snow Lake",
        "Lima_tmax,Ica_tmax",
        "Station 1,Station 2",
        "Boise ID,Nome,Air Quality",
        "Altura,Datum,Minute",
    ],
)
@pytest.mark.filterwarnings("ignore:.*may be variables")
def test_places_are_stations(save, names):
    assert list(read_stations(save(under(f"date,{names}"))).station) == names.split(",")


@pytest.mark.filterwarnings("error")
def test_unknown_abbreviations_are_stations_with_a_warning_that_an_option_settles(save):
    file = save(under("date,XYZ,ABC"))
    with pytest.warns(DataWarning, match=r"(?s)may be variables.*variables=\['XYZ', 'ABC'\]"):
        assert list(read_stations(file).station) == ["XYZ", "ABC"]
    assert list(read_stations(file, name="tmax").station) == ["XYZ", "ABC"]
    assert list(read_stations(file, variables=["XYZ", "ABC"])) == ["XYZ", "ABC"]


@pytest.mark.parametrize("header", ["Päivä,Ylin,Alin", "date,tmax,foo,bar", "Fecha,Lima,Ica"])
def test_columns_that_may_be_either_are_refused_with_a_call_for_each(save, header):
    with pytest.raises(InputError, match=header.split(",")[2]) as refusal:
        read_stations(save(under(header)), missing="M")
    stations, variables = calls(refusal)
    assert list(stations.station) == header.split(",")[1:]
    assert variables[header.split(",")[1]].sel(station="0101")[3] == 3


@pytest.mark.parametrize(
    ("text", "stations"),
    [
        ("date,asema,tmax\n1990,17,1\n1990,18,2\n1991,17,3", ["17", "18"]),
        ("alku,loppu,station,t\n1990-01-01,1990-01-31,a,1\n1990-02-01,1990-02-28,a,2", ["a"]),
        ("date,station,kind,t\n1990,a,high,1\n1990,a,low,2", ["a"]),
        ("year,day,tmax\n1990,1,1\n1990,40,2", ["0101"]),
        ("date,a,b,a\n1990,1,2,3", ["a", "b"]),
        ("1990-01-01,1.5\n1990-01-02,2.5", ["0101"]),
    ],
)
def test_the_call_that_an_error_shows_reads_the_file(save, text, stations):
    with pytest.raises(InputError) as refusal:
        read_stations(save(text))
    assert list(calls(refusal)[0].station) == stations


def test_an_id_under_an_unknown_heading_is_not_taken_for_a_stations_values(save):
    text = "ORT;TAG;HOCH\n" + "".join(f"101;199001{day};{day}.5\n" for day in range(10, 25))
    with pytest.raises(InputError, match="throughout 'ORT'") as refusal:
        read_stations(save(text), name="tmax")
    assert "columns={'ORT': 'station'}" in str(refusal.value)


def test_a_code_that_comes_and_goes_is_not_taken_for_the_station(save):
    text = "year,code,tmax\n" + "".join(f"{1990 + k},{k % 2},{k}\n" for k in range(9))
    with pytest.raises(InputError, match="'code' may not be the station") as refusal:
        read_stations(save(text))
    assert [data.sizes["station"] for data in calls(refusal)] == [2, 1]


def test_an_id_counts_rows_unless_the_rows_share_their_time(save):
    assert list(read_stations(save("id,year,t\n1,1990,5\n2,1991,6")).station) == ["0101"]
    assert list(read_stations(save("id,year,t\n1,1990,5\n2,1990,6")).station) == ["1", "2"]


def test_numbered_columns_are_days_only_if_short_months_lack_the_last(save):
    assert read_stations(save(under(f"date,{DAYS}"))).sizes == {"time": 12, "station": 31}
    text = f"year,month,{DAYS}\n1990,3,{DAYS}\n1990,4,{DAYS[:-2]}-99"
    with pytest.raises(InputError, match=r"line 3, column '31'.*a day that its month lacks"):
        read_stations(save(text))
    data = read_stations(save(text), missing=-99)
    np.testing.assert_array_equal(data.value.squeeze(), data.time.dt.day)


def test_a_year_that_runs_over_new_year_is_refused(save):
    with pytest.raises(InputError, match="New Year"):
        read_stations(save("station,year,Nov,Dec,Jan\na,1990,1,2,3"))


def test_short_words_are_parts_of_a_date_only_beside_their_like(save):
    hourly = read_stations(save("YEAR,MO,DY,HR,T2M\n1990,1,31,23,1\n1990,1,31,24,2"))
    np.testing.assert_array_equal(
        hourly.time, pd.to_datetime(["1990-01-31 23:00", "1990-02-01 00:00"])
    )
    daily = read_stations(save("Año,Mes,Día,Tmax,HR,mm\n1990,Enero,1,20,12,3"))
    assert list(daily) == ["Tmax", "HR", "mm"]


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%Y"])
def test_monthly_dates_over_new_year_show_which_part_is_the_day(save, spelling):
    months = pd.date_range("1990-11", periods=4, freq="MS")
    data = read_stations(save("date,a\n" + "".join(f"{m:{spelling}},1\n" for m in months)))
    np.testing.assert_array_equal(data.time, months)
    with pytest.raises(InputError, match="day or the month first"):
        read_stations(save("date,a\n01/07/1990,1\n01/07/1991,1"))


def test_a_flag_masks_its_own_variable_and_no_other(save):
    text = "date,tmax,flag,tmin,flag\n1990,1,*,2,\n1991,3,,4,*"
    data = read_stations(save(text), failed={"tmax flag": ["*"]})
    np.testing.assert_array_equal(data.to_array().squeeze(), [[np.nan, 3], [2, 4]])


def test_units_come_from_a_row_under_the_headings_or_from_a_column(save):
    data = read_stations(save("date,tmax,rain\n,0.1 °C,mm\n1990,263,2"))
    assert (data.tmax.item(), data.tmax.units, data.rain.units) == (26.3, "°C", "mm")
    data = read_stations(save("date,element,value,unit\n1990,T,280,K\n1990,RR,2,mm"))
    assert (data["T"].units, data.RR.units) == ("K", "mm")


@pytest.mark.parametrize(("cell", "remedy"), [("-999", r"missing=\[-999\]"), ("263", "0.1 degC")])
def test_an_undeclared_mark_or_scale_is_pointed_out(save, cell, remedy):
    with pytest.warns(DataWarning, match=remedy):
        read_stations(save(f"date,tmax\n1990,{cell}"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"tmux": "t"}}, "no heading 'tmux'"),
        ({"variables": "tmin"}, r"no variable 'tmin'.*\['tmax'\]"),
        ({"units": "0.1 degC"}, "says that 'tmax' is in 'K'"),
        ({"sheet": 0}, "not a workbook"),
        ({"skip_rows": 9}, "empty"),
        ({"skip_rows": -1}, "not a number of lines"),
        ({"columns": ["time"]}, "by heading"),
        ({"failed": {"q": "*"}}, "no regular expression"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(save, options, message):
    with pytest.raises(InputError, match=message):
        read_stations(save("date,station,tmax [K]\n1990,a,280"), **options)


@pytest.mark.parametrize("title", ["", "Daily data, by year\n", "# a, b, c\n"])
def test_unknown_headings_are_found_between_a_title_and_their_units(save, title):
    data = read_stations(save(f"{title}PVM,tmax,tmin\n,°C,°C\n1990-01-01,1,2\n1990-01-02,3,4"))
    assert (data.tmin.values.ravel().tolist(), data.tmin.units) == ([2, 4], "°C")


def test_skip_rows_picks_the_table_below_another(save):
    text = "year,first,last,count\n1990,1,2,3\n\nyear,tmax\n1990,5\n1991,6"
    assert read_stations(save(text), skip_rows=3).tmax.squeeze().values.tolist() == [5, 6]


def test_columns_may_be_set_apart_by_spaces_and_have_no_headings(save):
    names = {"column 1": "year", "column 2": "month", "column 4": "tmax"}
    data = read_stations(
        save(" 1990  1 0  25.1\n 1990  2 3   5.2 "), columns=names, variables="tmax"
    )
    assert data.tmax.squeeze().values.tolist() == [25.1, 5.2]
    titled = read_stations(
        save("Means by year and month\nyear month tmax\n1990 1 25.1\n1990 2 5.2")
    )
    assert titled.equals(data)


def test_positions_come_from_rows_under_the_ids_or_in_degrees_and_minutes(save):
    data = read_stations(save("codigo,01,02\nlatitud,-12.5,3\nlongitud,-76,4\n1990,1,2"))
    assert (data.lat.values.tolist(), data.value.values.tolist()) == ([-12.5, 3], [[1, 2]])
    save("A list\nSTAID,LAT,LON,HGHT\n0101,-00:30:00,76°15'W,9", "sites.csv")
    save("date,tmax\n1990,1", "0101.csv")
    data = read_stations("*.csv", stations="sites.csv")
    assert (data.lat.item(), data.lon.item(), data.elevation.item()) == (-0.5, -76.25, 9)


def test_a_row_of_heights_under_an_unknown_word_is_not_taken_for_the_ids(save):
    with pytest.raises(InputError, match=r"no column of times.*\['koodi', '01', '02'\]"):
        read_stations(save("koodi,01,02\nkorkeus,120,3250\n1990-01,1,2"), name="tmean")


def test_an_element_is_one_variable_in_any_letter_case(save):
    data = read_stations(save("date,element,value\n19900101.0,TX,1\n19900102.0,tx,2"))
    assert data.to_array().values.tolist() == [[[1], [2]]]


def test_a_station_that_was_renamed_keeps_its_record(save):
    with pytest.warns(DataWarning, match="'name' is left out"):
        data = read_stations(save("year,station,name,t\n1990,1,Old,5\n1991,1,New,6"))
    assert data.t.sel(station="1").values.tolist() == [5, 6]


def test_files_join_by_time_and_variable_and_must_agree_where_they_overlap(save):
    save("date,station,tmax\n1990,a,1\n1991,a,2", "1.csv")
    save("date,station,TMAX,tmin\n1991,a,2,0\n1992,b,3,1", "2.csv")
    data = read_stations(["1.csv", "2.csv"])
    np.testing.assert_array_equal(data.tmax, [[1, np.nan], [2, np.nan], [np.nan, 3]])
    assert data.attrs["read_gaps"] == "tmax 50.0%, tmin 66.7%"
    for said in ("2 tables: a column for each variable", "2: a, b", "1990-01-01 to 1992-01-01"):
        assert said in repr(data)
    with pytest.raises(InputError, match=r"3.csv has tmax = 9 at time 1991.*station a"):
        read_stations(["1.csv", save("date,station,tmax\n1991,a,9", "3.csv")])
    with pytest.raises(InputError, match="same units"):
        read_stations(["1.csv", save("date,station,tmax [K]\n1999,a,9", "3.csv")])


def test_a_workbook_of_several_sheets_needs_their_names(save):
    with pd.ExcelWriter("book.xlsx") as book:
        for value, sheet in enumerate(["Lima", "Ica"]):
            table = pd.DataFrame({"year": [1990], "tmax": [value]})
            table.to_excel(book, sheet_name=sheet, index=False)
        pd.DataFrame({"Notes": ["Made in 2020"]}).to_excel(book, sheet_name="Notes", index=False)
    with pytest.raises(InputError, match=r"\['Lima', 'Ica'\]"):
        read_stations("book.xlsx")
    assert read_stations("book.xlsx", sheet=1).tmax.item() == 1
    assert read_stations("book.xlsx", sheet=["Lima", "Ica"]).tmax.sel(station="Ica") == 1
    with pytest.raises(InputError, match=r"not an \.xlsx"):
        read_stations(save("year,a\n1990,1", "text.xlsx"))


def test_a_table_in_which_no_two_rows_share_a_station_or_a_time_is_refused(save):
    days = pd.date_range("1950", periods=5000).astype(str)
    with pytest.raises(InputError, match="under a thousandth"):
        read_stations(save("date,station,t\n" + "".join(f"{d},s{d},1\n" for d in days)))


def across(headings):
    rows = (f"{year}," + ",".join(f"{k}.5" for k in range(len(headings))) for year in (1990, 1991))
    return "\n".join(["year," + ",".join(headings), *rows])


@pytest.mark.parametrize(
    "headings",
    [
        ["jan", "feb", "mrt", "apr", "mei", "jun", "jul", "aug", "sep", "okt", "nov", "dec"],
        [str(k) for k in range(1, 14)],
        [f"2001-{k:02}-01" for k in range(1, 13)],
    ],
    ids=["unknown", "total", "dates"],
)
def test_doubtful_months_are_refused_with_the_call_that_reads_them(save, headings):
    with pytest.raises(InputError) as refusal:
        read_stations(save(across(headings)), variables=["t"])
    np.testing.assert_array_equal(calls(refusal)[0].t[:, 0], np.tile(np.arange(12) + 0.5, 2))


def test_roman_months_are_read_and_their_annual_mean_is_no_year(save):
    months = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "YEAR"]
    data = read_stations(save(across(months).replace("year", "YYYY")), variables=["t"])
    np.testing.assert_array_equal(data.t[:, 0], np.tile(np.arange(12) + 0.5, 2))


@pytest.mark.parametrize(
    ("heading", "sign"), [("longitud (°O)", -1), ("lon (oeste)", -1), ("Länge (°O)", 1)]
)
def test_a_hemisphere_is_read_in_its_own_language(save, heading, sign):
    data = read_stations(save(f"station,time,lat (sur),{heading},tmax\nA,1990-01,13.5,71.9,20"))
    assert (data.lat.item(), data.lon.item()) == (-13.5, sign * 71.9)


def test_doubtful_positions_are_not_read_in_silence(save):
    with pytest.raises(InputError, match="minus and a hemisphere") as refusal:
        read_stations(save("station,time,lat (S),lon,tmax\nA,1990-01,-13.5,1,20"))
    assert calls(refusal)[0].lat == -13.5
    with pytest.warns(DataWarning, match="sets off thousands"):
        read_stations(save("station,time,altitud,tmax\nA,1990-01,3.399,20"))


def test_a_days_flag_masks_that_day_alone(save):
    header = ",".join(f"VALUE{day},QFLAG{day}" for day in range(1, 32))
    row = ",".join(f"1.5,{'X' * (day == 4)}" for day in range(1, 32))
    text = f"station,year,month,{header}\nA,1990,1,{row}"
    data = read_stations(save(text), failed={"QFLAG4": ".+"})
    assert np.flatnonzero(data.value.isnull()).tolist() == [3]


@pytest.mark.parametrize("name", ["q_net", "air_quality", "data", "variable", "Nome"])
def test_whole_numbers_under_a_name_like_a_roles_are_a_variable(save, name):
    data = read_stations(save(f"time,station,t,{name}\n1990-01,A,1.5,4\n1990-02,A,2.5,7"))
    assert data[name].values.ravel().tolist() == [4, 7]


def test_a_height_that_changes_is_a_variable_once_it_is_renamed(save):
    file = save("time,station,t,altura\n1990-01,A,1.5,4\n1990-02,A,2.5,7")
    with pytest.raises(InputError, match=r"'altura'.*differs from an earlier line"):
        read_stations(file)
    assert read_stations(file, columns={"altura": "level"}).level.values.ravel().tolist() == [4, 7]


def test_a_year_month_and_day_without_headings_must_be_named(save):
    file = save("2001 1 1 25.1\n2001 1 2 25.2\n2001 1 3 25.3")
    with pytest.raises(InputError, match="no heading in column 2"):
        read_stations(file)
    columns = {"column 1": "year", "column 2": "month", "column 3": "day", "column 4": "tmean"}
    assert read_stations(file, columns=columns).time.dt.day.values.tolist() == [1, 2, 3]
