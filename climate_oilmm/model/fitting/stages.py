"""The stages before the time model, which a fit, its predictors and rain's scores all go through.

Each takes the list of fields, however long: set each up, decompose each, and join them.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import xarray as xr

from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Places, TimeAxis, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.breaks.finding import find_breaks
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.breaks.table import at_stations, read_moves
from climate_oilmm.model.fitting.decomposition import decompose
from climate_oilmm.model.fitting.joining import join, shared_terms
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.fitting.setup import FitSetup
from climate_oilmm.model.marginals.transforms import Marginals
from climate_oilmm.model.predictors import Predictors, steps_on
from climate_oilmm.model.state import State


def set_up_fields(field: Field, options: FitOptions) -> tuple[list[FitSetup], Terms]:
    """What is to be fitted in each field, and the terms of the climatology that they share."""
    setups = []
    for part, own in zip(field.fields, options.by_field(field.layout), strict=True):
        try:
            setups.append(FitSetup.of(part, own))
        except InputError as error:
            if part is field:
                raise
            raise InputError(f"In the field {part.layout.variables[0]!r}: {error}") from None
    return setups, shared_terms(field, setups, options)


def without_breaks(
    field: Field, setups: list[FitSetup], terms: Terms, marginals: Marginals, options: FitOptions
) -> tuple[Field, list[FitSetup], Breaks]:
    """The field and its setups at each station's latest level, and the breaks that they had."""
    allowed = at_stations(field.layout, marginals) & (field.time.members is None)
    breaks = read_moves(options.breaks, field, allowed)
    if breaks.searched or len(breaks):
        # Copies of a series must stay copies, and a value that never varies must stay as it is.
        alone = np.concatenate([setup.statistics.duplicate_weights == 1 for setup in setups])
        varied = [np.isnan(setup.statistics.seasonal_constant).all(axis=0) for setup in setups]
        outputs = np.flatnonzero(allowed & alone & np.concatenate(varied))
        located = np.isfinite(field.layout.points[outputs]).all(axis=1)
        breaks = find_breaks(field, terms, outputs[located], breaks)
    if not breaks.sizes.any():
        return field, setups, breaks
    starts = np.cumsum([0] + [setup.field.layout.n_outputs for setup in setups])
    adjusted = []
    for setup, start in zip(setups, starts, strict=False):
        own = replace(breaks, outputs=breaks.outputs - start)
        adjusted.append(replace(setup, field=own.removed_from(setup.field), gram=None))
    return field.with_parts([setup.field for setup in adjusted]), adjusted, breaks


def plain_state(field: Field, options: FitOptions) -> State:
    """A field's climatology, patterns and remainder, with no model of time."""
    options = replace(options, n_modes=None, base_period=None, latent=None, residual=True)
    setups, terms = set_up_fields(field, options)
    for setup in setups:
        setup.errors.warn(setup.field)
    return join(field, terms, [decompose(setup) for setup in setups], options).state


def fit_predictors(time: TimeAxis, terms: Terms, options: FitOptions) -> Predictors:
    """Predictors that are a field are reduced to their modes, on the steps up to `time`'s end."""
    given = options.predictors
    state = None
    if _is_field(given):
        own = replace(options, weights="area", climatology="auto", trend="auto", noise=None)
        try:
            field = Field.from_xarray(given)
            state = plain_state(field.at_rows(steps_on(time, field.time) <= time.steps[-1]), own)
        except InputError as error:
            raise InputError(f"In predictors, up to {time.label(-1)}: {error}") from None
    return Predictors.fit(given, options.predictor_lag, time, terms, state)


def _is_field(given: object) -> bool:
    if not isinstance(given, xr.Dataset | xr.DataArray):
        return selection.is_several(given)
    places = Places.of(given)
    return places.kind != "unlocated" and places.size > 1
