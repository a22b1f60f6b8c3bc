"""Moved to `climate_oilmm.model.analysis.regression`."""

from climate_oilmm.model.analysis.regression import trend_error, trend_of

__all__ = ["trend_error", "trend_of"]
