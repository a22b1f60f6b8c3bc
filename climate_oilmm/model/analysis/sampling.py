"""Moved to `climate_oilmm.model.analysis.modes`."""

from climate_oilmm.model.analysis.modes import Sampling

__all__ = ["Sampling"]
