"""What can be asked of a fitted model: each job builds observations, and conditions on them."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, Seed
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, Field, TimeAxis
from climate_oilmm.model.conditioning.density import log_densities
from climate_oilmm.model.conditioning.guided import with_guidance
from climate_oilmm.model.conditioning.observations import Observations
from climate_oilmm.model.conditioning.posterior import Forecast, Posterior, condition
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.conditioning.stations import station_observations
from climate_oilmm.model.conditioning.updating import updated
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.guidance.guidance import Guidance
from climate_oilmm.model.marginals.scores import refuse_negative, scored
from climate_oilmm.model.predictors import warn_of_idle_predictors
from climate_oilmm.model.quality.checks import check_values, warn_of_other_months
from climate_oilmm.model.quality.screen import release_constant_cells, screen


def read(fitted: Fitted, data: Data) -> Field:
    """Other data as a field on the model's places and steps, in its units."""
    field = Field.like(data, fitted.layout, fitted.time)
    warn_of_other_months(field.time)
    return field


@one_blas_thread()
def predict(
    fitted: Fitted, time: TimeAxis, *, predictors: Any = None, guidance: Any = None, rng: Seed = 0
) -> tuple[Source, str, Forecast]:
    """The field at these sorted times, a remark for its history, and how to make it again."""
    process = _with_predictors(fitted, predictors, np.inf)
    remark = ""
    if predictors is not None:
        warn_of_idle_predictors(process, fitted.time)
    if process.drivers is not None:
        given = "" if predictors is None else "as given, and otherwise "
        remark = f" (later values of the predictors {given}forecast from their own past)"
    posterior, words = with_guidance(
        Posterior(fitted.state, process, time), fitted.guidance, guidance
    )
    generator = np.random.default_rng(rng)
    forecast = Forecast(posterior, deepcopy(generator))
    return posterior.field(generator), remark + words, forecast


@one_blas_thread()
def fill(
    fitted: Fitted, field: Field, *, guidance: Any = None, rng: Seed = 0
) -> tuple[Source, str]:
    """The field at its own times given its values, and a remark for the result's history."""
    scores = scored(fitted.state, field)
    screened, statistics, errors = screen(fitted.state, scores)
    prior = Posterior(release_constant_cells(fitted.state, screened), fitted.process, field.time)
    posterior = condition(prior, Observations.of(screened, statistics.count))
    words = ""
    if guidance is not None:
        posterior, words = with_guidance(posterior, fitted.guidance, guidance)
    source = posterior.field(np.random.default_rng(rng))
    # A value that was set aside is a gap like any other.
    data = errors.removed_from(field).values.copy()
    return replace(source, data=data, scoring=getattr(scores, "scoring", None)), words


@one_blas_thread()
def assimilate(fitted: Fitted, stations: Any, error: Any, rng: Seed) -> tuple[Source, Array, str]:
    """The field at the stations' sorted times, the order of the input's, and a history."""
    observations, order = station_observations(fitted.state, stations, error)
    posterior = condition(Posterior(fitted.state, fitted.process, observations.time), observations)
    action = f"stations assimilated in {len(observations.outputs)} cells"
    return posterior.field(np.random.default_rng(rng)), order, action


@one_blas_thread()
def transform(fitted: Fitted, field: Field) -> Array:
    """The posterior mean of the modes at the field's times, (step, mode)."""
    field, statistics, _ = screen(fitted.state, scored(fitted.state, field))
    prior = Posterior(fitted.state, fitted.process, field.time)
    return condition(prior, Observations.of(field, statistics.count)).modes()


@one_blas_thread()
def update(fitted: Fitted, field: Field, *, predictors: Any = None, guidance: Any = None) -> Fitted:
    """The model with these steps in its record."""
    state = updated(fitted.state, fitted.process, scored(fitted.state, field))
    _require_predictors(fitted, predictors, "update")
    process = _with_predictors(fitted, predictors, state.time.steps[-1])
    return replace(
        fitted,
        state=state,
        process=process.given(state.time.steps[:, None], state.factors.record.evidence),
        order=np.arange(len(state.time)),
        guides=Guidance(fitted.guides, state).updated(guidance),
    )


@one_blas_thread()
def log_density(fitted: Fitted, field: Field, *, predictors: Any = None) -> Array:
    """By step. No value is screened out, so that all models are scored on the same ones."""
    state = fitted.state
    if field.time.steps[0] <= state.time.steps[-1]:
        raise InputError(
            f"The data start at {field.time.label(0)}, but the model has seen the steps up to "
            f"{state.time.label(-1)}. Pass only later ones, or fit a shorter record."
        )
    low = check_values(field).low
    if state.marginals:
        refuse_negative(field, low, state.marginals.trace)
    _require_predictors(fitted, predictors, "log_density")
    state.climatology.warn_of_unknown(field.time)
    return log_densities(state, _with_predictors(fitted, predictors, field.time.steps[-1]), field)


def _require_predictors(fitted: Fitted, predictors: Any, method: str) -> None:
    if fitted.process.drivers is not None and predictors is None:
        raise InputError(
            f"This model has predictors. Pass their latest values: {method}(data, predictors=...)."
        )


def _with_predictors(fitted: Fitted, given: Any, until: float) -> Process:
    process = fitted.process
    if given is None:
        return process
    if process.drivers is None:
        raise InputError("This model was fitted without predictors. Pass them to fit first.")
    terms = fitted.state.climatology.terms
    return process.driven_by(process.drivers.extended(given, fitted.time, terms, until))
