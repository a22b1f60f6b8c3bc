"""Dynamical models' forecasts: reading them, and learning what they say of the field."""
