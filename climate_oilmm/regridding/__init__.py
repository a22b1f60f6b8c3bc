"""Sparse linear maps from a field's places to others, with the error that they add."""

from climate_oilmm.regridding.climatology import read_climatology
from climate_oilmm.regridding.maps import Regridding
from climate_oilmm.regridding.planning import Method, plan
from climate_oilmm.regridding.targets import target_places

__all__ = ["Method", "Regridding", "plan", "read_climatology", "target_places"]
