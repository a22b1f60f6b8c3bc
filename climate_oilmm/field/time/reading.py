"""Moved to `climate_oilmm.field.time.notation`."""

from climate_oilmm.field.time.notation import show

__all__ = ["show"]
