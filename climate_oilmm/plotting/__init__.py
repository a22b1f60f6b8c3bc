"""Figures of models, predictions and their skill. Importing this loads matplotlib and cartopy."""

from climate_oilmm.plotting.model import ModelPlots
from climate_oilmm.plotting.prediction import PredictionPlots

__all__ = ["ModelPlots", "PredictionPlots"]
