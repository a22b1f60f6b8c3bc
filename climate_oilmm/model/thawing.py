"""Old names, until their callers use the new ones."""

from climate_oilmm.model.quality.screen import release_constant_cells as thawed

__all__ = ["thawed"]
