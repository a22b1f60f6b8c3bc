"""The `climate-oilmm` command.

The library is imported inside the commands, so that `--help` does not wait for xarray.
"""

from climate_oilmm.command.app import main

__all__ = ["main"]
