"""Old names, until their callers use the new ones."""

from climate_oilmm.model.quality.inventory import Inventory

__all__ = ["Inventory"]
