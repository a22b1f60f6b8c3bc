import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Places

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")

FIELDS = [
    ("t2m_era5_south_brazil", None, "regular", "monthly", "1940-01"),
    ("t2m_cru_iberia", None, "regular", "monthly", "1981-01"),
    ("t2m_cru_nw_europe", "tmp", "regular", "monthly", "1991-01"),
    ("t2m_ncep", None, "regular", "6-hourly", "2013-01-01 00:00"),
    ("sst_ersstv3b_tropical", None, "regular", "monthly", "1960-01"),
    ("sst_anom_kaplan", None, "regular", "monthly", "1856-01"),
    ("sst_satellite", None, "regular", "daily", "2017-05-14"),
    ("stations_peru", None, "points", "monthly", "1950-01"),
    ("stations_south_america", None, "points", "monthly", "1950-01"),
    ("stations_colorado", "tmax", "points", "monthly", "1895-01"),
    ("stations_us_central", "tmax", "points", "daily", "1990-01-01"),
    ("stations_trentino", "tmax", "points", "daily", "1958-01-01"),
    ("formats/cru_ts401", "tmp", "regular", "monthly", "1901-01"),
    ("formats/era5_new_cds", "t2m", "regular", "monthly", "2008-01"),
    ("formats/era5_date_int", "t2m", "regular", "monthly", "1984-01"),
    ("formats/cesm", None, "regular", "monthly", "1600-01"),
    ("formats/hadgem2", "tasmax", "regular", "daily", "2095-01-01"),
    ("formats/hadcm3", None, "regular", "annual", "1860"),
    ("formats/histalp", None, "regular", "monthly", "1780-01"),
    ("formats/ostia", None, "regular", "monthly", "2006-04"),
    ("formats/pop", None, "curvilinear", "annual", "1948"),
    ("formats/iri", None, "regular", "annual", "1982"),
    ("formats/unnamed", None, "regular", "evenly spaced", "0"),
    ("formats/ahccd", "tasmax", "points", "daily", "1950-01-01"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("start", "variable", "kind", "frequency", "first"), FIELDS)
def test_real_fields_are_read_and_come_back(real_file, start, variable, kind, frequency, first):
    with xr.open_dataset(real_file(start, ".nc"), decode_times="histalp" not in start) as ds:
        field = Field.from_xarray(ds, variable)
        layout, time = field.layout, field.time
        assert (layout.places.kind, time.frequency, time.label(0)) == (kind, frequency, first)
        assert time.steps[-1] == len(time) - ("satellite" not in start)
        assert layout.weights("area").min() > 0
        result = layout.wrap(field.values, time=time)
        source = ds.get(result.name, next(iter(ds.values())))
        assert result.dims == source.dims
        assert np.array_equal(result, source, equal_nan=True)
        assert_array_equal(result[time.dim], source[time.dim])


@pytest.mark.slow
def test_grib_is_hourly(real_file):
    pytest.importorskip("cfgrib")
    with xr.open_dataset(real_file("formats/era5_t2m_uk", ".grib"), indexpath="") as ds:
        time = Field.from_xarray(ds.isel(time=slice(30))).time
    assert (time.frequency, time.following(1).label(0)) == ("hourly", "2019-03-02 06:00")


@pytest.mark.parametrize(
    ("start", "variable", "message"),
    [
        ("cru_ts401", None, "'tmp', 'stn'"),
        ("era5_expver", "t2m", "combine_first"),
        ("cera20c", None, r"isel\(number=0\)"),
        ("ncl_tstorm", None, "time_dim='timestep'"),
    ],
)
def test_real_files_that_need_a_choice_say_which(real_file, start, variable, message):
    with (
        xr.open_dataset(real_file(f"formats/{start}")) as ds,
        pytest.raises(InputError, match=message),
    ):
        Field.from_xarray(ds, variable)


@pytest.mark.parametrize(
    ("start", "kind", "shape", "south", "north"),
    [
        ("wrf", "curvilinear", (8, 10), 28, 32),
        ("cordex", "curvilinear", (412, 424), 21, 73),
        ("mpiom", "curvilinear", (220, 256), -90, 90),
        ("camse", "points", (48602,), -90, 90),
    ],
)
def test_real_grids_serve_as_places(real_file, start, kind, shape, south, north):
    with xr.open_dataset(real_file(f"formats/{start}")) as ds:
        places = Places.of(ds)
    assert (places.kind, places.shape) == (kind, shape)
    assert south <= places.latitude.min() < places.latitude.max() <= north
