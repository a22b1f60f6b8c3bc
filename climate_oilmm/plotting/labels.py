"""Moved to `climate_oilmm.plotting.panels`."""

from climate_oilmm.plotting.panels import (
    fold,
    label_points,
    legend_above,
    name_of,
    position,
    reword,
    reworded,
    set_heading,
    set_title,
    units_of,
    with_units,
)

__all__ = [
    "fold",
    "label_points",
    "legend_above",
    "name_of",
    "position",
    "reword",
    "reworded",
    "set_heading",
    "set_title",
    "units_of",
    "with_units",
]
