"""The fit setup: the first pass over a field, which screens it and settles what is to be fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import check_modes
from climate_oilmm.core.memory import HELD_VALUES, check_memory
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import MIN_VALUES, ColumnStatistics
from climate_oilmm.core.patterns.eofs import GRAM_STEPS
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.quality.checks import without_flags
from climate_oilmm.model.quality.gross_errors import GrossErrors, find_gross_errors
from climate_oilmm.model.quality.screen import describe_record, without

# Fewer leave too little to learn a mean, a variance and a persistence from.
MIN_STEPS = 6
# The leading modes that most records resolve.
DEFAULT_MODES = 8
# The default for records of MORE_MODES_STEPS.
MORE_MODES = 12
# Fewer steps cannot tell more modes apart, and on more they cost too much time for what they add.
MORE_MODES_STEPS = range(300, 1501)
# Each step's covariance of the factors grows with the square of their number.
MAX_PATTERNS = 64
# The residual needs some patterns beyond the modes, whatever they cost.
EXTRA_PATTERNS = 8
# With gaps, each pass costs n p (patterns + terms)^2 operations.
GAPPY_WORK = 4.5e10
# One gap makes a complete field's fit ten times slower. Gross errors up to this share of its
# values, and a thousand in all, are too few to shape it, and take their expectations.
IMPUTED_SHARE = 1e-4


@dataclass(frozen=True)
class FitSetup:
    """`field` is without the gross `errors`. `seen` marks the steps with data.

    `gram` is the weighted anomalies' (step, step) Gram matrix, if the first pass's is still right.
    """

    field: Field
    options: FitOptions
    statistics: ColumnStatistics
    seen: Array
    terms: Terms
    weights: Array
    gram: Array | None
    errors: GrossErrors

    @classmethod
    def of(cls, field: Field, options: FitOptions) -> FitSetup:
        time = field.time
        _check_length(field, len(time))
        terms = Terms.choose(time, options.climatology, options.trend)
        n_terms = terms.design(time).shape[1]
        _check_size(field, options.fixed_modes or DEFAULT_MODES, n_terms)
        # Polygons depend on which stations have data, which the first pass has yet to find.
        polygons = isinstance(options.weights, str) and options.weights == "thiessen"
        several = len(field.layout.blocks) > 1
        weights = field.layout.weights(options.weights)
        no_gram = polygons or several or len(time) > GRAM_STEPS or options.noise == "per_output"
        statistics, baseline, gram = describe_record(field, terms, None if no_gram else weights)
        if not statistics.kept.any():
            raise InputError(
                f"{field.layout.names[0]!r} has no place with at least {MIN_VALUES} values. "
                "Check the selection."
            )
        statistics = without_flags(field, statistics)
        errors = find_gross_errors(field, baseline)
        rare = len(errors) <= min(IMPUTED_SHARE * statistics.by_step.sum(), 1000)
        impute = rare and statistics.complete
        field, statistics, _ = without(errors, field, statistics, baseline.seasons, impute)

        active = statistics.active
        if polygons:
            field = replace(field, layout=field.layout.with_polygons(statistics.kept))
            weights = field.layout.weights("area")
        seen = statistics.by_step > 0
        check_modes(
            options.fixed_modes, int(np.count_nonzero(weights * active)), len(time) - n_terms
        )
        if not seen.all():
            _check_length(field, int(seen.sum()))
            terms = Terms.choose(time[seen], options.climatology, options.trend)
        total = np.mean([weights[at] @ active[at] for at in field.layout.slices])
        if several:
            variances = _variances(field, terms.design(time), weights * active, statistics.count)
            weights = weights / variances
        gram = None if gram is None or len(errors) else gram / total
        return cls(field, options, statistics, seen, terms, weights / total, gram, errors)

    def mode_count(self, rank: int) -> int:
        outputs = int(np.count_nonzero(self.weights * self.statistics.active))
        default = MORE_MODES if rank in MORE_MODES_STEPS else DEFAULT_MODES
        return check_modes(self.options.fixed_modes, outputs, rank, default)


def pattern_count(m: int, n: int, p: int, gappy_terms: int, n_fields: int = 1) -> int:
    count = min(MAX_PATTERNS, HELD_VALUES // p) // n_fields
    if gappy_terms:
        count = min(count, int(np.sqrt(GAPPY_WORK / (n * p))) - gappy_terms)
    return max(count, m + EXTRA_PATTERNS)


def _check_length(field: Field, steps: int) -> None:
    if steps < MIN_STEPS:
        raise InputError(
            f"{field.layout.names[0]!r} has too few time steps: {steps}, where a fit "
            f"needs at least {MIN_STEPS}. Use a longer record."
        )


def _check_size(field: Field, n_modes: int, n_terms: int) -> None:
    n_steps, n_outputs = field.values.shape
    n_patterns = pattern_count(n_modes, n_steps, n_outputs, 0)
    per_output = 2 * n_patterns + 3 * n_terms + 70
    per_step = 200 * n_modes + (6 * n_patterns**2 if n_patterns > MAX_PATTERNS else 0)
    check_memory(
        n_outputs * per_output + n_steps * per_step,
        f"A fit of {n_modes} modes to {n_steps:,} steps of {n_outputs:,} outputs",
        "Cut the region, coarsen the grid (data.coarsen), or ask for fewer modes.",
    )


def _variances(field: Field, design: Array, weights: Array, count: Array) -> Array:
    """Each output's block's mean anomaly variance, so that every block counts equally."""

    def residual_squares(y: Array, _: slice) -> Array:
        return np.nansum((y - design @ masked_regression(design, y).coefficients) ** 2, axis=0)

    squares = Matrix(field.values).map(residual_squares)
    variances = np.ones(len(weights))
    for name, at in zip(field.layout.names, field.layout.slices, strict=True):
        if not weights[at].any():
            raise InputError(f"{name!r} is missing or constant everywhere. Leave it out.")
        variances[at] = weights[at] @ squares[at] / (weights[at] @ count[at])
    return variances
