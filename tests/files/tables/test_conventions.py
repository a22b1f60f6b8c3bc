"""Units, traces, marks and other conventions that change what a table's numbers mean."""

import numpy as np
import pandas as pd
import pytest

from climate_oilmm.errors import DataWarning, InputError
from climate_oilmm.files.tables import read_stations

pytestmark = pytest.mark.filterwarnings("error")
TENTHS = "# STN,YYYYMMDD,TX,RH,PG\n\n 7,20010301,207,-1,10101\n 7,20010302,-1,34,10102\n"


def follow(advice):
    """Run the first call that an error or a warning shows."""
    call = next(line for line in str(advice).splitlines() if line.startswith("    "))
    return eval(call.strip(), {"read_stations": read_stations})


def advised(file, **options):
    with pytest.raises((InputError, DataWarning)) as advice:
        read_stations(file, **options)
    return follow(advice.value)


def assert_holds(field, values, units=None):
    np.testing.assert_allclose(field.values.ravel(), values)
    assert field.attrs.get("units") == units


def test_rows_in_different_units_are_converted(save):
    text = "station,year,tmax,rain,rain_units,tmax_unit\nA,1990,50,1,in,F\nB,1990,9,2,mm,degC"
    data = read_stations(save(text))
    assert_holds(data.tmax, [10, 9], "degC")
    assert_holds(data.rain, [25.4, 2], "mm")
    data = advised(save("station,year,tmax,rain,unit\nA,1990,50,1,F\nB,1990,9,2,degC"))
    assert_holds(data.tmax, [10, 9], "degC")
    assert_holds(data.rain, [1, 2])


@pytest.mark.parametrize(("unit", "message"), [("mm", "cannot be converted"), ("", "no units")])
def test_rows_in_unlike_or_unstated_units_are_refused(save, unit, message):
    with pytest.raises(InputError, match=f"line 5.*{message}"):
        read_stations(
            save(f"station,year,t,unit\nA,1990,1,C\nA,1991,1,C\nB,1990,1,F\nC,1990,1,{unit}")
        )


def test_a_station_called_site_is_no_column_of_ids(save):
    text = "date,Lima,Site,Ica\n1990,1,13.8,2\n1991,3,17.2,4\n1992,5,13.1,6"
    assert list(read_stations(save(text), name="tmax").station) == ["Lima", "Site", "Ica"]
    with pytest.raises(InputError, match="'Site' may not be the station"):
        read_stations(save(text.replace(".", "")), name="tmax")


@pytest.mark.parametrize("options", [{}, {"units": "0.1 degC"}])
def test_advice_on_tenths_gives_no_other_variable_a_temperatures_units(save, options):
    data = advised(save(TENTHS), **options)
    assert list(data) == ["TX"]
    assert_holds(data.TX, [20.7, -0.1], "degC")


def test_a_trace_is_zero_in_rain_alone(save):
    data = advised(save(TENTHS), units={"TX": "0.1 degC", "RH": "0.1 mm", "PG": "0.1 hPa"})
    assert_holds(data.TX, [20.7, -0.1], "degC")
    assert_holds(data.RH, [0, 3.4], "mm")
    assert_holds(data.PG, [1010.1, 1010.2], "hPa")
    text = "year,id,pp\n1990,a,T\n1991,a,Tr\n1992,a,4.2"
    assert_holds(read_stations(save(text)).pp, [0, 0, 4.2])
    with pytest.raises(InputError, match="'T'"):
        read_stations(save(text.replace("pp", "tmax")))


@pytest.mark.parametrize("second", ["HUMEDAD (%)", "XQ (%)"])
def test_sheets_that_name_measurements_are_variables(save, second):
    with pd.ExcelWriter("Lima.xlsx") as book:
        for k, sheet in enumerate(["TEMPERATURA", second]):
            table = pd.DataFrame({"year": [1990], "Ene": k, "Feb": k + 2, "Mar": k + 4})
            table.to_excel(book, sheet_name=sheet, index=False)
    read = advised if second.startswith("XQ") else read_stations
    data = read("Lima.xlsx", sheet=["TEMPERATURA", second])
    assert list(data.station) == ["Lima"]
    assert_holds(data.TEMPERATURA, [0, 2, 4])
    assert_holds(data[second.split()[0]], [1, 3, 5], "%")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "Town\nyyyy mm  t  rain\n    degC mm\n1990 1 1.5 3#\n1990 2 2.5* 4  Provisional",
            {"ignore": ["*", "#", "Provisional"]},
        ),
        (
            "ID\tA\nUnits\tdegC\nYear\tMonth\tDay\tHour\tValue\n"
            "1990\t1\tNA\tNA\t1.5\n1990\t2\tNA\tNA\t2.5",
            {"columns": {"Value": "t"}},
        ),
        (
            "% Notes\n% Year, Month, t, Unc\n 1990  1  1.5  0.2\n 1990  2  2.5  0.2",
            {"variables": "t", "units": "degC"},
        ),
        ("date,station,t\n-,-,-\n1990-01,A,1.5\n1990-02,A,2.5", {"units": "degC"}),
        ("date,elev,id,t\n1990-01,-999.9,A,1.5\n1990-02,-999.9,A,2.5", {"units": "degC"}),
    ],
    ids=["marks", "no day", "commented", "dashes", "no height"],
)
def test_an_archives_habits_need_a_line_of_options_at_most(save, text, options):
    data = read_stations(save(text), **options)
    assert_holds(data.t, [1.5, 2.5], "degC")
    np.testing.assert_array_equal(data.time, pd.to_datetime(["1990-01", "1990-02"]))
    assert np.isnan(data.get("elevation", np.nan)).all()


def test_many_stations_read_as_few_do(save):
    ids = [f"S{k:03}" for k in range(60)]
    rows = [",".join(["date", *ids]), "199001" + ",1.5" * 60, "", "199002,NA" + ",2" * 59]
    data = read_stations(save("\n".join(rows)))
    assert list(data.station) == ids
    assert_holds(data.value, [1.5] * 60 + [np.nan] + [2] * 59)


def test_the_advice_on_a_count_of_days_reads_it(save):
    data = advised(save("date,tmax\n36526,1\n36526.25,2"))
    np.testing.assert_array_equal(
        data.time, pd.to_datetime(["2000-01-01 00:00", "2000-01-01 06:00"])
    )
