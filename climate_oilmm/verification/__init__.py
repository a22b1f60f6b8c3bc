"""Hindcasts, the usual baselines, and scores of one against the other."""

from climate_oilmm.verification.hindcasts import Hindcast, hindcast

__all__ = ["Hindcast", "hindcast"]
