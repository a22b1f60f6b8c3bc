import numpy as np
import pandas as pd
import pytest
import xarray as xr

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.files.tables import read_stations

LONG = """time,station,tmean
1990-01-01,007,1.5
1990-01-01,Cañete,-2.25
1990-02-01,007,3
1990-03-13,007,4.5
1990-03-13,Cañete,0.125
"""
WIDE = "date,007,Cañete\n1990-01-01,1.5,-2.25\n1990-02-01,3,\n1990-03-13,4.5,0.125\n"
SITES = "station,lat,lon,elevation,name\n007,-3.5,-80,,Tumbes\nCañete,-13,-76.5,150,Cañete\n"
EXPECTED = xr.DataArray(
    [[1.5, -2.25], [3, np.nan], [4.5, 0.125]],
    {
        "time": pd.to_datetime(["1990-01-01", "1990-02-01", "1990-03-13"]),
        "station": ["007", "Cañete"],
    },
)


@pytest.fixture
def read(tmp_path):
    def read(values, sites=None, saved_as="utf-8", **options):
        (tmp_path / "values.csv").write_bytes(values.encode(saved_as))
        if sites is not None:
            options["stations"] = tmp_path / "sites.csv"
            options["stations"].write_bytes(sites.encode(saved_as))
        return read_stations(tmp_path / "values.csv", **{"name": "tmean", **options})

    return read


def respell(text, spelling):
    for date in EXPECTED.indexes["time"]:
        text = text.replace(f"{date:%Y-%m-%d}", date.strftime(spelling))
    return text


@pytest.mark.parametrize("table", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("\n", "\n\t\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "# exported\n\n" + text.replace("\n", ",\n") + ",,,\n\n",
        lambda text: text.replace("-2.25", "\u22122.25").replace("ñ", "n\u0303", 1),
        lambda text: text.replace("time", "Time").replace("station", "Station ID"),
        *(
            lambda text, spelling=spelling: respell(text, spelling)
            for spelling in (
                *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%Y/%m/%d", "%d %b %Y"),
                *("%Y-%m-%dT00:00:00Z", "%Y-%m-%dT00:00+02:00", "%Y%m%d00"),
            )
        ),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_values(read, table, change):
    xr.testing.assert_equal(read(change(table)).tmean, EXPECTED)


def test_coordinates_join_by_id_and_make_a_cf_time_series(read):
    data = read(LONG, SITES + "unused,999,0,0,x\n", units="degC")
    np.testing.assert_array_equal(data.lat, [-3.5, -13])
    np.testing.assert_array_equal(data.elevation, [np.nan, 150])
    assert list(data.station_name.values) == ["Tumbes", "Cañete"]
    assert data.tmean.units == "degC"
    assert (data.featureType, data.station.cf_role) == ("timeSeries", "timeseries_id")


def test_a_long_table_may_carry_coordinates_units_and_several_variables(read):
    data = read(
        "id,year,month,lat,lon (W),elev (ft),tmax [degC],rain (mm)\n"
        "a,1990,2,40,105,1000,1,2\na,1990,1,40,105,1000,3,4\n"
    )
    assert data.tmax.values.tolist() == [[3], [1]]
    assert (data.tmax.units, data.rain.units) == ("degC", "mm")
    assert (data.lon.item(), data.elevation.item()) == (-105, 304.8)


def test_a_row_a_year_is_read_as_months(read):
    header = "station,year,Jan,Feb,Mar,Apr,May,Jun,Jul,Aug,Sep,Oct,Nov,Dec,annual\n"
    rows = [f"a,{1990 + k},{','.join(str(12 * k + m) for m in range(12))},0\n" for k in (1, 0)]
    with pytest.warns(DataWarning, match="'annual' is left out"):
        data = read(header + "".join(rows))
    np.testing.assert_array_equal(data.tmean.squeeze(), np.arange(24))
    np.testing.assert_array_equal(data.time, pd.date_range("1990", periods=24, freq="MS"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time,a\n199011,1\n199012,2\n", ["1990-11", "1990-12"]),
        ("month,a\nNov 1990,1\nDec 1990,2\n", ["1990-11", "1990-12"]),
        ("year,a\n1990,1\n1991,2\n", ["1990", "1991"]),
        (
            "date,time,a\n1990-01-01,06:00,1\n1990-01-01,12:00,2\n",
            ["1990-01-01T06", "1990-01-01T12"],
        ),
        (
            "date,time,a\n1990-01-01,12:00 AM,1\n1990-01-01,6:00 PM,2\n",
            ["1990-01-01T00", "1990-01-01T18"],
        ),
        ("date,hour,a\n1990-01-01,6,1\n1990-01-01,12,2\n", ["1990-01-01T06", "1990-01-01T12"]),
        (
            "time,a\n1990-03-25T01:00+01:00,1\n1990-03-25T03:00+02:00,2\n",
            ["1990-03-25T00", "1990-03-25T01"],
        ),
    ],
)
def test_years_months_and_hours_land_at_their_times(read, text, expected):
    np.testing.assert_array_equal(read(text).time, np.array(expected, "datetime64[ns]"))


def test_options_settle_what_is_in_doubt(read):
    text = "time;Cañete\n01/02/1990;1,234\n01/03/1990;-99,90\n01/04/1990;M\n"
    options = {"date_format": "%d/%m/%Y", "decimal": ",", "missing": [-99.9, "M"]}
    data = read(text, saved_as="cp1252", encoding="cp1252", **options)
    np.testing.assert_array_equal(data.tmean.sel(station="Cañete"), [1.234, np.nan, np.nan])
    assert list(data.time.dt.month) == [2, 3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,a\n", "no rows"),
        (LONG.replace("007,3", "007\0,3"), "line 4 has a NUL"),
        (WIDE.replace("3,\n", "3,4,5\n"), "line 3 has 4 cells"),
        (WIDE.replace("3,\n", '"3,\n'), "Check its quotes"),
        (WIDE.replace("3,\n", "3\n"), "line 3 has 2 cells"),
        (WIDE.replace("Cañete", "007"), "two columns named '007'"),
        ("when,a\nlast year,1\n", "no column of times"),
        (WIDE.replace("4.5", "4.5*"), r"line 4, column '007': '4.5\*' is not a plain"),
        (WIDE.replace("4.5", "inf"), "line 4.*'inf'"),
        (WIDE + "Total,9,1\n", "line 5.*'Total' is not a date"),
        ("time,a\n01/02/1990,1\n01/03/1990,2\n", "day or the month first"),
        ("time,a\n13/02/90,1\n", "date_format"),
        ("time,a\n1990.5,1\n", "'1990.5' is not a date"),
        ("time,a\n32874,1\n", "'32874' looks like a spreadsheet's"),
        ("time;a\n1990;1,234\n", "ambiguous"),
        ("time;a\n1990;1.234\n1991;1,5\n", "decimal mark"),
        (LONG + "1990-02-01,007,9\n", "line 7.*already has a row for 1990-02-01"),
        (LONG.replace("station", "asema"), "columns={'asema': 'station'}"),
        (LONG.replace(",007,3", ",,3"), "line 4.*names no station"),
        ("time,station,lat,lon,t\n1990,a,1,2,0\n1991,a,5,2,0\n", "line 3.*'lat'.*differs"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (SITES.replace("007", "7"), "'007'.*leading zeros"),
        (SITES.replace("lat,", "y,"), "no column named 'lat'"),
        (SITES.replace("-13", "-130"), "line 3.*outside -90 to 90"),
        (SITES.replace("150", "-888"), "line 3.*missing="),
    ],
)
def test_faulty_coordinates_are_refused(read, sites, message):
    with pytest.raises(InputError, match=message):
        read(LONG, sites)


def test_another_encoding_is_named_as_the_cause(read):
    with pytest.raises(InputError, match="encoding='cp1252'"):
        read(LONG, saved_as="cp1252")


@pytest.mark.parametrize("twin", ["7", "\uff10\uff10\uff17"])
def test_ids_that_differ_only_in_zeros_or_width_are_pointed_out(read, twin):
    with pytest.warns(DataWarning, match="different stations"):
        read(LONG.replace("007,3", f"{twin},3"))


def test_a_no_break_space_does_not_make_another_station(read):
    data = read("time,station,t\n1990,La Oroya,1\n1991,La\xa0Oroya,2\n")
    assert data.t.sel(station="La Oroya").values.tolist() == [1, 2]


def test_remarks_in_a_wide_table_are_left_out_but_an_empty_station_is_not(read):
    with pytest.warns(DataWarning, match="'Remarks' is left out"):
        data = read("time,A,B,Remarks\n1990,1,M,moved in 1989\n1991,2,M,\n", missing="M")
    assert data.station.values.tolist() == ["A", "B"]


@pytest.mark.parametrize("cell", ['"1,006.9"', "(0.6)", "0.6-", "12.5*"])
def test_a_misspelt_number_is_not_offered_as_a_gap(read, cell):
    with pytest.raises(InputError, match=r"line 2.*thousands separators, brackets") as refusal:
        read(LONG.replace("1.5", cell))
    assert "missing" not in str(refusal.value)


def test_a_spreadsheets_mean_of_no_values_is_offered_as_a_gap(read):
    text = LONG.replace("1.5", "#DIV/0!")
    with pytest.raises(InputError, match=r"line 2.*missing=\['#DIV/0!'\]"):
        read(text)
    assert np.isnan(read(text, missing="#DIV/0!").tmean[0, 0])


def test_ids_that_were_formatted_as_numbers_are_pointed_out(read):
    with pytest.warns(DataWarning, match="formatted numbers"):
        read("time,843770.0,8.439E+05\n1990,1,2\n")


def test_the_peru_tables_equal_the_peru_netcdf(real_file):
    data = read_stations(
        real_file("stations_peru", "2011.csv"), stations=real_file("stations_peru", "meta.csv")
    )
    with xr.open_dataset(real_file("stations_peru", ".nc")) as expected:
        xr.testing.assert_equal(data.astype("float32"), expected)


def test_steps_without_a_row_are_restored_but_other_seasons_are_not(read):
    months = pd.date_range("1990", periods=72, freq="MS")
    for expected in (months, months[months.month.isin([6, 7, 8])]):
        data = read("time,a\n" + "".join(f"{month:%Y-%m},1\n" for month in expected.delete(4)))
        np.testing.assert_array_equal(data.time, expected)
        assert list(np.flatnonzero(data.tmean.isnull())) == [4]
