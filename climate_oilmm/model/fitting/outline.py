"""The first look at a field, which settles what is to be fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array, packed_outer, unpack
from climate_oilmm.core.checks import check_modes
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import Arrays, Matrix
from climate_oilmm.core.patterns.eofs import GRAM_STEPS, gram_tile
from climate_oilmm.core.patterns.survey import Survey
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.screening import refuse_flags, screen, warn_of_far_steps, warn_of_skew
from climate_oilmm.model.suspects import GROSS, Suspects, Usual, rough_tile

MIN_STEPS = 6
# Fewer steps cannot tell more modes apart, and on more they cost too much time for what they add.
MORE_MODES = 12
MORE_MODES_FROM = 300
MORE_MODES_TO = 1500
MAX_PATTERNS = 64
EXTRA_PATTERNS = 8
# The patterns are held in memory, and with gaps each pass costs n p (patterns + terms)^2.
PATTERN_VALUES = 12_000_000
GAPPY_WORK = 4.5e10


@dataclass(frozen=True)
class Outline:
    """`seen` marks the steps with data. `gram` is the anomalies', if the first pass made it.

    `field` is without the gross `errors`.
    """

    field: Field
    options: FitOptions
    found: Survey
    seen: Array
    terms: Terms
    weights: Array
    gram: Array | None
    errors: Suspects

    @classmethod
    def of(cls, field: Field, options: FitOptions, errors: Suspects | None = None) -> Outline:
        n, p = field.values.shape
        layout = field.layout
        time = field.time
        _check_length(field, n)
        terms = Terms.choose(time, options.climatology, options.trend)
        m = options.fixed_modes or 8
        design = terms.design(time)
        held = pattern_count(m, n, p, 0)
        check_memory(
            p * (2 * held + 3 * design.shape[1] + 70)
            + n * (200 * m + 6 * held**2 * (held > MAX_PATTERNS)),
            f"A fit of {m} modes to {n:,} steps of {p:,} outputs",
            "Cut the region, coarsen the grid (data.coarsen), or ask for fewer modes.",
        )
        # Polygons depend on which stations have data, which the first pass has yet to find.
        polygons = isinstance(options.weights, str) and options.weights == "thiessen"
        at_once = n <= GRAM_STEPS and len(layout.blocks) == 1 and options.noise != "per_output"
        also = partial(gram_tile, np.linalg.qr(design)[0]) if at_once and not polygons else None
        weights = layout.weights(options.weights)
        seasons = terms.seasons(time)
        rough = partial(rough_tile, design, season_window(seasons, terms.n_seasons))
        found, sums = screen(field, seasons, also, None if errors else rough, weights=weights)
        if not found.kept.any():
            raise InputError(
                f"{layout.names[0]!r} has no place with at least 2 values. Check the selection."
            )
        if errors is None:
            usual = Usual.rough(field, terms, found, sums)
            refuse_flags(field, found)
            warn_of_skew(usual, found)
            warn_of_far_steps(usual)
            if errors := Suspects.among(usual, GROSS):
                # One gap would make a complete field's fit ten times slower.
                errors = errors.replaced_if_rare(usual) if found.complete else errors
                return cls.of(errors.removed_from(field), options, errors)
        if polygons:
            field = replace(field, layout=layout.with_polygons(found.kept))
            weights = field.layout.weights("area")
        seen = found.by_step > 0
        check_modes(
            options.fixed_modes, int(np.count_nonzero(weights * found.active)), n - design.shape[1]
        )
        if not seen.all():
            _check_length(field, int(seen.sum()))
            terms = Terms.choose(time[seen], options.climatology, options.trend)
        total = np.mean([weights[at] @ found.active[at] for at in layout.slices])
        if len(layout.blocks) > 1:
            weights = weights / _variances(field, terms.design(time), weights * found.active)
        gram = sums["gram"] / total if "gram" in sums else None
        return cls(field, options, found, seen, terms, weights / total, gram, errors)

    def mode_count(self, rank: int) -> int:
        outputs = int(np.count_nonzero(self.weights * self.found.active))
        default = MORE_MODES if MORE_MODES_FROM <= rank <= MORE_MODES_TO else 8
        return check_modes(self.options.fixed_modes, outputs, rank, default)


def pattern_count(m: int, n: int, p: int, gappy_terms: int, n_fields: int = 1) -> int:
    count = min(MAX_PATTERNS, PATTERN_VALUES // p) // n_fields
    if gappy_terms:
        count = min(count, int(np.sqrt(GAPPY_WORK / (n * p))) - gappy_terms)
    return max(count, m + EXTRA_PATTERNS)


def _check_length(field: Field, steps: int) -> None:
    if steps < MIN_STEPS:
        raise InputError(
            f"{field.layout.names[0]!r} has too few time steps: {steps}, where a fit "
            f"needs at least {MIN_STEPS}. Use a longer record."
        )


def _variances(field: Field, design: Array, weights: Array) -> Array:
    """Each output's block's mean anomaly variance, so that every block counts equally."""
    found = Matrix(field.values).sweep(partial(_variance_tile, design))
    variances = np.ones(len(weights))
    for name, at in zip(field.layout.names, field.layout.slices, strict=True):
        if not weights[at].any():
            raise InputError(f"{name!r} is missing or constant everywhere. Leave it out.")
        variances[at] = weights[at] @ found["squares"][at] / (weights[at] @ found["count"][at])
    return variances


def _variance_tile(design: Array, y: Array, _: Arrays) -> tuple[Arrays, Arrays]:
    seen = ~np.isnan(y)
    q = design.shape[1]
    count = seen.sum(axis=0)
    y = np.where(seen, y - np.nansum(y, axis=0) / count.clip(1), 0.0)
    grams = unpack(seen.T @ packed_outer(design), q) + 1e-6 * np.eye(q)
    fitted = design @ np.linalg.solve(grams, (y.T @ design)[..., None])[..., 0].T
    return {}, {"squares": np.sum((y - seen * fitted) ** 2, axis=0), "count": count}
