"""Station tables in and out.

`parsing` turns a file into columns of `cells`, `headings` gives these their roles, `coordinates`
gives the rows their times and places, and `layouts` puts the values on (time, station).
"""

from climate_oilmm.files.tables.reader import read_places, read_stations
from climate_oilmm.files.tables.writer import write_stations

__all__ = ["read_places", "read_stations", "write_stations"]
