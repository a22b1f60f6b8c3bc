"""Each recipe in docs/tables.md, run on made-up values in its service's layout."""

import re
from pathlib import Path

import numpy as np
import pytest

from climate_oilmm.files.tables import read_stations

DOCS = Path(__file__).parents[3] / "docs" / "tables.md"
# The file's name, its station and its text. Each has 26.3, a gap and -1.5 from 13 January 2004.
FILES = {
    "GHCN-Daily, by station or year": (
        *("XX000000101.csv", "XX000000101"),
        """ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME
XX000000101,20040113,TMAX,263,,,S,0700
XX000000101,20040113,PRCP,3,T,,S,
XX000000101,20040114,TMAX,599,,X,S,0700
XX000000101,20040115,TMAX,-15,H,,S,""",
    ),
    "GHCN-Daily, from NCEI": (
        *("XX000000101.csv", "XX000000101"),
        """"STATION","DATE","LATITUDE","LONGITUDE","ELEVATION","NAME","TMAX","TMAX_ATTRIBUTES"
"XX000000101","2004-01-13","-12.5","-76.9","120.0","ALTO, XX","  263",",,W,0700"
"XX000000101","2004-01-14","-12.5","-76.9","120.0","ALTO, XX","  599",",X,W"
"XX000000101","2004-01-15","-12.5","-76.9","120.0","ALTO, XX","  -15","H,,S"
""",
    ),
    "ECA&D": (
        *("TX_STAID000101.txt", "101"),
        """A MADE-UP SERIES, file created on 01-02-2020
Author, A. and others, 2002. Daily data, by year

FILE FORMAT (MISSING VALUE CODE IS -9999):

01-06 STAID: Station identifier
15-22 DATE : Date YYYYMMDD
30-34 Q_TX : Quality code for TX (0='valid'; 1='suspect'; 9='missing')

STAID, SOUID,    DATE,   TX, Q_TX
  101, 35381,20040112,-9999,    9
  101, 35381,20040113,  263,    0
  101, 35381,20040114,  599,    1
  101, 35382,20040115,  -15,    0""",
    ),
    "DWD": (
        *("produkt_klima_tag_00101.txt", "101"),
        """STATIONS_ID;MESS_DATUM;QN_3;  FX;QN_4; RSK; TMK; TXK; TNK;eor
        101;20040113;-999;-999;    5;   0.1;   7.3;  26.3;  -2.0;eor
        101;20040114;   10; 7.9;    5;   0.1;   7.3;-999;  -2.0;eor
        101;20040115;   10; 7.9;    5;   0.1;  -1.7;  -1.5;  -2.0;eor""",
    ),
    "BoM": (
        *("IDCJAC0010_000101_1800_Data.csv", "000101"),
        """Product code,Bureau of Meteorology station number,Year,Month,Day,\
Maximum temperature (Degree C),Days of accumulation of maximum temperature,Quality
IDCJAC0010,000101,2004,01,13,26.3,1,Y
IDCJAC0010,000101,2004,01,12,,,
IDCJAC0010,000101,2004,01,14,31.5,2,Y
IDCJAC0010,000101,2004,01,15,-1.5,1,N""",
    ),
    "Environment Canada": (
        *("en_climate_daily_XX_0000101_2004_P1D.csv", "0000101"),
        """\ufeff"Longitude (x)","Latitude (y)","Station Name","Climate ID","Date/Time","Year",\
"Month","Day","Data Quality","Max Temp (°C)","Max Temp Flag","Spd of Max Gust (km/h)"
"-76.9","-12.5","ALTO A","0000101","2004-01-13","2004","01","13","†","26.3","","<31"
"-76.9","-12.5","ALTO A","0000101","2004-01-14","2004","01","14","","","M","44"
"-76.9","-12.5","ALTO A","0000101","2004-01-15","2004","01","15","","-1.5","E",""
""",
    ),
    "INMET": (
        *("INMET_XX_A101_2004.CSV", "A101"),
        """REGIAO:;S
ESTACAO:;ALTO
CODIGO (WMO):;A101
LATITUDE:;-12,5
LONGITUDE:;-76,9
ALTITUDE:;120
DATA DE FUNDACAO:;28/09/01
Data;Hora UTC;PRECIPITAÇÃO TOTAL, HORÁRIO (mm);TEMPERATURA DO AR - BULBO SECO, HORARIA (°C);
2004/01/13;0000 UTC;,2;26,3;
2004/01/14;0000 UTC;0;-9999;
2004/01/15;0000 UTC;;-1,5;""",
    ),
    "KNMI": (
        *("etmgeg_101.txt", "101"),
        """TX = Highest temperature (in 0.1 degrees Celsius)

# STN,YYYYMMDD,   TX,   RH

  101,20040113,  263,   -1
  101,20040114,     ,    4
  101,20040115,  -15,    0""",
    ),
    "Met Office": (
        *("altodata.txt", "altodata"),
        """Alto
Estimated values have a * after them.
   yyyy  mm  dd   tmax     sun
                  degC   hours
   2004   1  13   26.3*    5.0#
   2004   1  14    ---     ---
   2004   1  15   -1.5     ---  Provisional""",
    ),
    "NASA POWER": (
        *("POWER_Point_Daily.csv", "POWER_Point_Daily"),
        """-BEGIN HEADER-
Dates (month/day/year): 01/13/2004 through 01/15/2004
Location: Latitude  -12.5   Longitude -76.9
The value for missing source data: -999
T2M_MAX     Temperature at 2 Meters Maximum (C)
-END HEADER-
YEAR,DOY,T2M_MAX,WS2M
2004,13,26.3,2.1
2004,14,-999,2.2
2004,15,-1.5,2.3""",
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("service", FILES)
def test_a_recipe_reads_its_services_layout(save, service):
    name, station, text = FILES[service]
    save(text, name, "latin-1" if service == "INMET" else "utf-8")
    recipe = re.search(rf"^\| {service} \| `(.*?)` \|", DOCS.read_text("utf-8"), re.MULTILINE)
    data = eval(f"read_stations({recipe[1]})", {"read_stations": read_stations})
    field = next(iter(data.values())).sel(time=["2004-01-13", "2004-01-14", "2004-01-15"])
    np.testing.assert_array_equal(field.sel(station=station), [26.3, np.nan, -1.5])
    assert field.units in ("degC", "°C", "Degree C")
    if "12.5" in text.replace(",", "."):
        assert (data.lat.item(), data.lon.item()) == (-12.5, -76.9)
