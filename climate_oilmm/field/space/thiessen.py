"""Moved to `weights`."""

from climate_oilmm.field.space.weights import with_polygons

__all__ = ["with_polygons"]
