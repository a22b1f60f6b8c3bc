"""Moved."""

from climate_oilmm.core.latents.adapter import Latent

__all__ = ["Latent"]
