"""Moved to `climate_oilmm.model.analysis.regression`."""

from climate_oilmm.model.analysis.regression import associate

__all__ = ["associate"]
