"""Moved to `climate_oilmm.field.time.axis`."""

from climate_oilmm.field.time.axis import MONTHS, season_attrs, season_name, time_of_result

__all__ = ["MONTHS", "season_attrs", "season_name", "time_of_result"]
