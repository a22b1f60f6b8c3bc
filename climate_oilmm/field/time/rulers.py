"""Moved to `climate_oilmm.field.time.steps`."""

from climate_oilmm.field.time.steps import FixedStep as EvenRuler
from climate_oilmm.field.time.steps import MonthStep as MonthRuler

__all__ = ["EvenRuler", "MonthRuler"]
