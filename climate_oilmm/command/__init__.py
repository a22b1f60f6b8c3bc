"""The `climate-oilmm` command."""

from climate_oilmm.command.app import main

__all__ = ["main"]
