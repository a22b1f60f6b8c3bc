"""Old names, until their callers use the new ones."""

from climate_oilmm.model.quality.checks import warn_of_running_means

__all__ = ["warn_of_running_means"]
