"""`fit`: from labelled data to a `Model`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pandas as pd
import xarray as xr

from climate_oilmm.core.latents.adapter import Latent, process_of
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError
from climate_oilmm.field import Data, Field, selection
from climate_oilmm.model.fitted import Fitted, warn_of_shared_weather
from climate_oilmm.model.fitting.decomposition import decompose
from climate_oilmm.model.fitting.joining import join
from climate_oilmm.model.fitting.modes import learn_modes
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.fitting.stages import (
    fit_predictors,
    plain_state,
    set_up_fields,
    without_breaks,
)
from climate_oilmm.model.guidance.guide import fit_guides
from climate_oilmm.model.marginals.fitting import as_scores
from climate_oilmm.model.model import Model
from climate_oilmm.model.progress import progress_bar
from climate_oilmm.model.quality.checks import warn_of_running_means
from climate_oilmm.model.warming import with_nonlinear_trend


def fit(
    data: Data,
    variable: str | Sequence[str] | None = None,
    *,
    n_modes: int | Literal["auto"] | None = None,
    distribution: Literal["auto", "normal", "gamma", "skewed", "floored"]
    | Mapping[str, str] = "auto",
    time_dim: str | None = None,
    level_dim: str | None = None,
    member_dim: str | None = None,
    weights: Literal["area", "thiessen"] | xr.DataArray | Mapping[str, Any] | None = "area",
    climatology: Literal["auto"] | bool | int | None = "auto",
    base_period: tuple[Any, Any] | slice | None = None,
    trend: Literal["auto"] | bool | None = "auto",
    breaks: Literal["auto"] | bool | pd.DataFrame = "auto",
    learn_basis: bool | Literal["free"] = True,
    orthogonal: bool = True,
    noise: Literal["isotropic", "per_output"] | None = None,
    latent: Latent | None = None,
    predictors: Any = None,
    predictor_lag: int = 1,
    guidance: Any = None,
    guidance_region: Any = None,
    residual: bool = True,
    seasonal_spread: bool = True,
    progress: bool | None = None,
) -> Model:
    """Fit a climatology, spatial modes, a time model of the modes and a model of the residual.

    Parameters
    ----------
    data, variable
        A grid or a station network, with any gaps. Name the variable where there are several,
        or give a list of them to share one set of modes. A dict or DataTree holds several fields,
        each on its own places and years, as ``{"sst": sst, "t": stations}``.
    n_modes
        A number, or "auto" to choose on held-out data. By default 8 to 12; fewer on small data.
    distribution
        "auto" takes "gamma" for amounts such as rain, "skewed" for daily temperature whose record
        shows a skew, "floored" for values with a floor, as under sea ice, and otherwise "normal".
        Results are in the data's units. A dict names any variable's own: ``{"wind": "gamma"}``.
    time_dim
        Only where it cannot be detected.
    level_dim
        A dimension of heights or depths. Its levels share the modes, and count equally.
    member_dim
        A dimension of an ensemble's members, which are independent records of one model.
        Forecasts and updates continue the last of them.
    weights
        "area" (equal for stations), None, or a map. They define orthogonality and variance.
        "thiessen" weighs each station by the area nearest to it, in regional means too.
        Several fields count equally. A dict gives any of them its own weights, a number by which
        it counts more, or both: ``{"sst": 0.5, "t": (2, None)}``.
    climatology
        "auto" fits the cycles that the record covers twice. A number sets the harmonics of the
        year, and False leaves the cycles to the modes, where the default latent carries them.
    base_period
        What anomalies and terciles refer to, as ("1991", "2020"). By default, the whole record.
    trend
        A slope at each place, shrunk where the data do not support it. On a long record it follows
        a smooth curve that the region shares. "auto" fits one from ten years of data.
    breaks
        "auto" looks for steps at stations that their neighbours lack, as when a station moved. A
        table with the columns `station` and `time` gives the moves instead. False allows none.
    learn_basis
        True learns a basis close to the EOFs, "free" lets it leave them, and False holds it there.
    orthogonal
        Whether the basis is orthogonal.
    noise
        "isotropic" or "per_output". By default the first without gaps, the second with them.
    latent
        A `GPAR`, or any `Latent`. By default a GPAR with a lag and several memories that follow
        the season, or ``GPAR()`` on a short or broken record.
    predictors, predictor_lag
        Outside series, aligned by date, that drive the modes this many steps later. Values after
        the data's end are never read: a forecast predicts those that it needs from their past.
        A grid, a station network or a dict of them is reduced to its four leading modes.
    guidance
        Dynamical models' past forecasts as the centres give them, by start, lead, member and model,
        on any grid; or at one lead, by valid time. The fit learns how far to trust them at each
        lead, season and place. Pass the latest to `Model.forecast` or `Model.predict`.
    guidance_region
        For guidance that is an index, such as Nino 3.4: the region whose mean it forecasts, in any
        form that `Prediction.spatial_mean` takes.
    residual
        Whether what the modes leave out has its own variance, persistence and correlation in
        space, and whether the climatology's error counts. If not, it is white noise.
    seasonal_spread
        Whether the spread, and the default latent's dynamics, follow the season.
    progress
        Whether to show a progress bar. By default, in a terminal or a notebook.

    Examples
    --------
    >>> import climate_oilmm as co
    >>> stations = co.catalog.open("colorado").isel(time=slice(-60, None), station=slice(40))
    >>> model = co.fit(stations, "tmax", n_modes=2)
    >>> model.basis.dims, model.forecast(3).mean.shape
    (('mode', 'station'), (3, 40))
    """
    given = locals()
    options = FitOptions(**{name: given[name] for name in given.keys() - {"data", "variable"}})
    return Model(fit_field(read_field(data, variable, options), options))


@one_blas_thread()
def fit_field(field: Field, options: FitOptions) -> Fitted:
    """The method, stage by stage."""
    process = process_of(options.latent_for(field.time))
    with progress_bar(options.progress) as bar:
        setups, terms = set_up_fields(field, options)
        screened = [setup.statistics for setup in setups]
        quick_fit = partial(plain_state, options=options)
        scores, marginals = as_scores(field, options.distribution, screened, terms, quick_fit)
        if scores is not field:
            field = scores
            setups, terms = set_up_fields(field, options)
        for setup in setups:
            setup.errors.warn(setup.field)
        field = field.with_parts([setup.field for setup in setups])
        field, setups, breaks = without_breaks(field, setups, terms, marginals, options)
        if options.predictors is not None:
            process = process.driven_by(fit_predictors(field.time, terms, options))
        whole = join(field, terms, [decompose(setup, bar.update) for setup in setups], options)
        state = with_nonlinear_trend(whole.state)
        if state is not whole.state:
            state = state.rebalanced()
        whole = replace(whole, state=replace(state, marginals=marginals, breaks=breaks))
        warn_of_shared_weather(whole.state)
        bar.set_description("Learning the modes")
        fitted = learn_modes(field, whole, process, options, bar.update)
    warn_of_running_means(fitted.state)
    guides = fit_guides(options.guidance, options.guidance_region, fitted.state)
    return replace(fitted, guides=guides)


def read_field(data: Data, variable: str | Sequence[str] | None, options: FitOptions) -> Field:
    """The data as a (time, output) matrix, in which an ensemble's members follow each other."""
    dims = {"time_dim": options.time_dim, "level_dim": options.level_dim}
    if options.member_dim is None:
        return Field.from_xarray(data, variable, **dims)
    if selection.is_several(data) or options.predictors is not None or options.guidance is not None:
        raise InputError(
            "member_dim does not go with several fields, predictors or guidance. Select one member."
        )
    return Field.of_members(data, variable, options.member_dim, **dims)
