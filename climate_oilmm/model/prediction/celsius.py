"""A change of temperature scale, as one more affine map."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from climate_oilmm.field.cf.units import conversion, temperature_unit
from climate_oilmm.model.prediction.affine import Offset
from climate_oilmm.model.prediction.predictive import Predictive

CELSIUS = {"units": "degC"}


def celsius(predictive: Predictive) -> Predictive:
    """Variables that are not temperatures stay as they are."""
    layout = predictive.layout
    maps = predictive.maps
    scales = np.ones(layout.n_outputs)
    offsets = np.zeros((1, layout.n_outputs))
    blocks = []
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        if temperature_unit(block.attrs.get("units")):
            change = conversion(block.name, block.attrs, CELSIUS, difference=maps.as_anomaly)
            scales[at], offsets[0, at] = change
            block = replace(block, attrs=block.attrs | CELSIUS)
        blocks.append(block)
    if (scales != 1).any():
        scaling = sparse.diags_array(scales, format="csr")
        maps = maps.in_space(scaling, scaling, maps.valid)
    offset = Offset(offsets, np.zeros(len(predictive.source.time), int))
    maps = replace(maps, offsets=(*maps.offsets, offset))
    return predictive.then("in degC", maps=maps, layout=replace(layout, blocks=tuple(blocks)))
