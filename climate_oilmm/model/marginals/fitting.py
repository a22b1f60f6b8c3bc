"""Fit each variable's marginal transform, and turn the record into normal scores."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import ColumnStatistics
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.marginals.gamma import Gamma
from climate_oilmm.model.marginals.scores import NormalScores, refuse_negative
from climate_oilmm.model.marginals.transforms import Marginal, Marginals, Sample
from climate_oilmm.model.quality.screen import screen_record
from climate_oilmm.model.state import State

# By the name that `distribution=` takes. "normal" is the identity.
KINDS: dict[str, type[Marginal]] = {Gamma.name: Gamma}
# Packing and a model's numerics leave zero a hair off: up to this share of a usual place's record.
TRACE_SHARE = 5e-5
# The patterns and the censored scores are learned in turn, once for each such share of censored
# values, since the more there are, the slower the two settle.
CENSORED_SHARE_PER_ROUND = 0.15


def as_scores(
    field: Field, options: Any, fit_state: Callable[[Field], State]
) -> tuple[Field, Marginals]:
    """The field as normal scores, and the transforms. `fit_state` is a quick fit to scores."""
    kinds = _kinds(options.distribution, field.layout)
    if not kinds:
        return field, Marginals()
    terms = Terms.choose(field.time, options.climatology, options.trend)
    marginals, censored_share = _fit_marginals(field, kinds, terms)
    scoring = NormalScores(marginals, field.time)
    for _ in range(round(censored_share / CENSORED_SHARE_PER_ROUND + 0.4)):
        scoring = scoring.given(fit_state(scoring.applied(field)), field.values)
    return scoring.applied(field), marginals


def _kinds(given: Any, layout: Layout) -> dict[str, type[Marginal]]:
    each = given if isinstance(given, Mapping) else dict.fromkeys(layout.variables, given)
    selection.refuse_unknown(each, layout.variables)
    known = ["normal", *KINDS]
    if not all(isinstance(kind, str) and kind in known for kind in each.values()):
        raise InputError(
            f"distribution is {' or '.join(map(repr, known))}, or a dict of those by variable, as "
            f"in {{{layout.variables[0]!r}: 'gamma'}}; got {given!r}."
        )
    return {name: KINDS[kind] for name, kind in each.items() if kind != "normal"}


def _fit_marginals(
    field: Field, kinds: dict[str, type[Marginal]], terms: Terms
) -> tuple[Marginals, float]:
    """With the largest share of censored values in any variable."""
    layout = field.layout
    seasons = terms.seasons(field.time)
    # A gross error would stretch its own distribution, and hide in it.
    sound, statistics, _ = screen_record(field, terms)
    trace = _trace(field, [name for name, kind in kinds.items() if kind.is_amount], statistics)
    in_season = 1.0 * (seasons == np.arange(terms.n_seasons)[:, None])
    points = layout.points
    fits = []
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        if block.name in kinds:
            places = Neighbourhood(points[at], statistics.kept[at])
            sample = Sample(Matrix(sound.values[:, at]), in_season, places, trace[at])
            fits.append((at, *kinds[block.name].fit(sample)))

    n_parameters = max(len(transform.parameters) for _, transform, _ in fits)
    table = np.full((n_parameters, terms.n_seasons, layout.n_outputs), np.nan, np.float32)
    for at, transform, _ in fits:
        table[: len(transform.parameters), :, at] = transform.parameters
    return Marginals.of(layout, kinds, table, trace), max(share for *_, share in fits)


def _trace(field: Field, amounts: list[str], statistics: ColumnStatistics) -> Array:
    """By output, the largest amount that counts as zero."""
    trace = np.full(field.layout.n_outputs, np.nan)
    for name in amounts:
        at = field.layout.columns(name)
        high = statistics.high[at]
        if not (high > 0).any():
            raise InputError(f"{name!r} is nowhere above zero. Fit it with distribution='normal'.")
        trace[at] = TRACE_SHARE * np.median(high[high > 0])
    refuse_negative(field, statistics.low, trace)
    two_years = 2 * max(field.time.steps_per_year or 0, 12)
    trace[(statistics.count >= two_years) & (statistics.high <= trace)] = np.inf
    return trace
