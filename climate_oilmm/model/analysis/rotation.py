"""Moved to `climate_oilmm.model.analysis.modes`."""

from climate_oilmm.model.analysis.modes import rotated

__all__ = ["rotated"]
