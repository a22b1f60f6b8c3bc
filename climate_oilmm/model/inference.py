"""What can be asked of a fitted model: each job builds observations, and conditions on them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, Field, TimeAxis
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.guidance import updated_guides
from climate_oilmm.model.marginals.scores import scored
from climate_oilmm.model.marginals.transforms import Scored
from climate_oilmm.model.prediction.guided import guided
from climate_oilmm.model.prediction.posterior import Posterior
from climate_oilmm.model.prediction.sources import Source
from climate_oilmm.model.predictors import warn_of_idle_predictors
from climate_oilmm.model.projection import record_of
from climate_oilmm.model.screening import warn_of_other_months, without_gross_errors
from climate_oilmm.model.thawing import thawed
from climate_oilmm.model.updating import updated


def read(fitted: Fitted, data: Data) -> Field:
    """Other data as a field on the model's places and steps, in its units."""
    field = Field.like(data, fitted.layout, fitted.time)
    warn_of_other_months(field.time)
    return field


@one_blas_thread()
def predict(
    fitted: Fitted, time: TimeAxis, *, predictors: Any = None, guidance: Any = None, rng: Seed = 0
) -> tuple[Source, str]:
    """The field at these sorted times, and a remark for the result's history."""
    process = _with_predictors(fitted, predictors, np.inf)
    remark = ""
    if predictors is not None:
        warn_of_idle_predictors(process, fitted.time)
    if process.drivers is not None:
        given = "" if predictors is None else "as given, and otherwise "
        remark = f" (later values of the predictors {given}forecast from their own past)"
    alone = Posterior(fitted.state, process, time, np.random.default_rng(rng))
    source, words = guided(alone, fitted.guides, guidance)
    return source, remark + words


@one_blas_thread()
def fill(
    fitted: Fitted, field: Field, *, guidance: Any = None, rng: Seed = 0
) -> tuple[Source, str]:
    """The field at its own times given its values, and a remark for the result's history."""
    field = scored(fitted.state, field)
    state = thawed(fitted.state, field)
    source = Posterior(state, fitted.process, field.time, np.random.default_rng(rng), field)
    if isinstance(field, Scored):
        source = source.changed(data=field.original.copy(), scoring=field.scoring)
    if guidance is None:
        return source, ""
    return guided(source, fitted.guides, guidance)


@one_blas_thread()
def transform(fitted: Fitted, field: Field) -> Array:
    """The posterior mean of the modes at the field's times, (step, mode)."""
    field, found, _ = without_gross_errors(fitted.state, scored(fitted.state, field))
    evidence = record_of(fitted.state, field.values, field.time, found.count).evidence
    x = field.time.steps[:, None]
    return fitted.process.including(x, evidence).modes(x, evidence)


@one_blas_thread()
def update(fitted: Fitted, field: Field, *, predictors: Any = None, guidance: Any = None) -> Fitted:
    """The model with these steps in its record."""
    state = updated(fitted.state, scored(fitted.state, field))
    if fitted.process.drivers is not None and predictors is None:
        raise InputError(
            "This model has predictors. Pass their latest values: update(data, predictors=...)."
        )
    process = _with_predictors(fitted, predictors, state.time.steps[-1])
    return replace(
        fitted,
        state=state,
        process=process.given(state.time.steps[:, None], state.factors.record.evidence),
        order=np.arange(len(state.time)),
        guides=updated_guides(fitted.guides, guidance, state),
    )


def _with_predictors(fitted: Fitted, given: Any, until: float) -> Process:
    process = fitted.process
    if given is None:
        return process
    if process.drivers is None:
        raise InputError("This model was fitted without predictors. Pass them to fit first.")
    terms = fitted.state.climatology.terms
    return process.driven_by(process.drivers.extended(given, fitted.time, terms, until))
