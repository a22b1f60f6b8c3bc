"""Station tables in and out.

A file becomes `cells`, its columns get their roles (`vocabulary`, `headings`), its rows get their
times and places (`coordinates`), and its values are laid out by time and station (`layouts`).
"""

from climate_oilmm.files.tables.reader import read_places, read_stations
from climate_oilmm.files.tables.writer import write_stations

__all__ = ["read_places", "read_stations", "write_stations"]
