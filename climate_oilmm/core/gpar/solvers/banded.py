"""Moved."""

from climate_oilmm.core.gpar.smoothing import Banded

__all__ = ["Banded"]
