"""Spatial modes, gap filling and calibrated forecasts for climate fields."""
