"""Moved to `climate_oilmm.plotting.geography`."""

from climate_oilmm.plotting.geography import Cells

__all__ = ["Cells"]
