"""Old names, until their callers use the new ones."""

from climate_oilmm.model.fitting.setup import MIN_STEPS, pattern_count
from climate_oilmm.model.fitting.setup import FitSetup as Outline

__all__ = ["MIN_STEPS", "Outline", "pattern_count"]
