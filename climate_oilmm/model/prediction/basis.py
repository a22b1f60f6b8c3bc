"""Patterns on other places than the model's own."""

from __future__ import annotations

from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.field import Places
from climate_oilmm.model.conditioning.sources import BasePeriod
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.prediction.affine import along
from climate_oilmm.model.prediction.predictive import Predictive


@one_blas_thread()
def regridded_basis(fitted: Fitted, name: str, target: Any) -> tuple[Places, Array]:
    """One variable's (mode, place) basis, by the weights that regrid a prediction's anomalies."""
    # The geographic libraries are slow to import.
    from climate_oilmm.model.prediction.regrid import regridded

    state = fitted.state
    source = BasePeriod(state, state.climatology.seen[:1])
    moved = regridded(Predictive.of(source, np.arange(1), "basis", False).only(name), target)
    basis = fitted.report.basis(state.factors.patterns[: state.factors.n_modes]) * state.slopes
    values = along(moved.maps.anomaly, np.where(state.outputs.kept, basis, 0))
    return moved.layout.places, np.where(moved.maps.valid, values, np.nan)
