"""Moved."""

from climate_oilmm.core.latents.adapter import SklearnLatent

__all__ = ["SklearnLatent"]
