"""Station tables: CSV in and out."""

from climate_oilmm.files.table_reader import read_stations
from climate_oilmm.files.table_writer import write_stations

__all__ = ["read_stations", "write_stations"]
