"""Sparse linear maps from a field's places to others, with the error that they add."""

from climate_oilmm.regridding.climatology import read_climatology
from climate_oilmm.regridding.methods import Regridding
from climate_oilmm.regridding.planning import Method, NoOverlap, check_size, plan, target_places
from climate_oilmm.regridding.regions import region_weights
from climate_oilmm.regridding.terrain import TerrainOption, are_on_land, choose_terrain, land_of

__all__ = [
    "Method",
    "NoOverlap",
    "Regridding",
    "TerrainOption",
    "are_on_land",
    "check_size",
    "choose_terrain",
    "land_of",
    "plan",
    "read_climatology",
    "region_weights",
    "target_places",
]
