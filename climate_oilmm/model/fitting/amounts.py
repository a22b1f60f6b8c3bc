"""Fit the distribution of amounts at each place and season, and turn them into normal scores."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gamma import shape_of
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.censoring import Scoring, refuse_negative
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.fitting.stages import plain_state
from climate_oilmm.model.margins import Margins
from climate_oilmm.model.screening import screen
from climate_oilmm.model.suspects import GROSS, Suspects, Usual, rough_tile

# The months and places around count as so many values of a place's own month.
POOLED_DRY = 4
POOLED_MEAN = 12
POOLED_SHAPE = 40
# No place is certain to be wet, or dry.
LEAST_CHANCE = 1e-4
# Packing and a model's numerics leave zero a hair off: up to this share of a usual place's record.
TRACE = 5e-5
# The patterns and the dry values' scores are learned in turn: once for each such share of dry ones.
DRY_SHARE_A_ROUND = 0.15


def as_scores(field: Field, options: FitOptions) -> tuple[Field, Margins | None]:
    """The field with its amounts, if it has any, as normal scores."""
    if not (names := _gamma_names(options.distribution, field.layout)):
        return field, None
    margins, dry_share = _fit_margins(field, names, options)
    scoring = Scoring(margins, field.time)
    for _ in range(round(dry_share / DRY_SHARE_A_ROUND + 0.4)):
        state = plain_state(scoring.applied(field), options)
        scoring = scoring.given(state, field.values)
    return scoring.applied(field), margins


def _gamma_names(given: Any, layout: Layout) -> list[str]:
    each = given if isinstance(given, Mapping) else dict.fromkeys(layout.variables, given)
    selection.refuse_unknown(each, layout.variables)
    if not all(isinstance(kind, str) and kind in ("normal", "gamma") for kind in each.values()):
        raise InputError(
            "distribution is 'normal' or 'gamma', or a dict of those by variable, as in "
            f"{{{layout.variables[0]!r}: 'gamma'}}; got {given!r}."
        )
    return [name for name, kind in each.items() if kind == "gamma"]


def _fit_margins(field: Field, names: list[str], options: FitOptions) -> tuple[Margins, float]:
    """With the largest share of dry values in any variable."""
    layout = field.layout
    terms = Terms.choose(field.time, options.climatology, options.trend)
    seasons = terms.seasons(field.time)
    rough = partial(rough_tile, terms.design(field.time), season_window(seasons, terms.n_seasons))
    found, columns = screen(field, seasons, None, rough)
    trace = np.full(layout.n_outputs, np.nan)
    for name in names:
        at = layout.columns(name)
        if not (rainy := found.high[at] > 0).any():
            raise InputError(f"{name!r} is nowhere above zero. Fit it with distribution='normal'.")
        trace[at] = TRACE * np.median(found.high[at][rainy])
    refuse_negative(field, found.low, trace)
    # A gross error would stretch its own distribution, and hide in it.
    sound = Suspects.among(Usual.rough(field, terms, found, columns), GROSS).removed_from(field)
    member = 1.0 * (seasons == np.arange(terms.n_seasons)[:, None])
    sums = Matrix(sound.values).sweep(partial(_sums_tile, member), trace=trace)["sums"]

    table = np.full((3, *sums.shape[1:]), np.nan, np.float32)
    dry_share = 0.0
    points = layout.points
    for block, at in zip(layout.blocks, layout.slices, strict=True):
        if block.name in names:
            table[..., at] = _pooled(sums[..., at], Neighbourhood(points[at], found.kept[at]))
            dry_share = max(dry_share, 1 - sums[1, :, at].sum() / sums[0, :, at].sum())
    long = found.count >= 2 * max(field.time.steps_per_year or 0, 12)
    never = long & (found.high <= trace)
    table[0][:, never] = 1 - LEAST_CHANCE
    trace[never] = np.inf
    return Margins(table, trace), dry_share


def _sums_tile(member: Array, y: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    wet = y > given["trace"]
    parts = ~np.isnan(y), wet, np.where(wet, y, 0.0), np.log(np.where(wet, y, 1.0))
    return {}, {"sums": np.stack([member @ part for part in parts])}


def _pooled(sums: Array, places: Neighbourhood) -> tuple[Array, Array, Array]:
    """A `Gamma`, from the (season, place) counts of all and wet values, and the wet ones' sums."""
    count, wet, total, logs = sums
    window = season_window(np.arange(len(count)), len(count))
    others = places.averaging(count.sum(0))

    def around(values: Array) -> Array:
        return values + 3 * (others @ values.T).T

    def ratio(top: Array, bottom: Array, prior: Any, weight: float = 0.01) -> Array:
        return (top + weight * prior) / (bottom + weight)

    def wide(top: Array, bottom: Array) -> Array:
        usual = ratio(top.sum(), bottom.sum(), 1.0, 1e-300)
        return ratio(around(window @ top), around(window @ bottom), usual)

    def by_month(top: Array, bottom: Array, weight: float) -> Array:
        """Toward the place's own level in the months around, with the region's sharper cycle."""
        region = wide(top, bottom)
        cycle = ratio(around(top), around(bottom), region, 1) / region.clip(1e-300)
        return ratio(top, bottom, ratio(window @ top, window @ bottom, region, 1) * cycle, weight)

    gaps = wet * np.log(total.clip(1e-300) / wet.clip(1)) - logs
    free = (wet - 1).clip(0)
    # The rarer of the two kinds has the more telling ratio.
    dry = by_month(count - wet, count, POOLED_DRY)
    rainy = by_month(wet, count, POOLED_DRY)
    return (
        (dry / (dry + rainy)).clip(LEAST_CHANCE, 1 - LEAST_CHANCE),
        shape_of(ratio(gaps, free, wide(gaps, free), POOLED_SHAPE)),
        by_month(total, wet, POOLED_MEAN),
    )
