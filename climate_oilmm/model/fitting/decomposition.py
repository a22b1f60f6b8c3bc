"""From a field to its climatology, leading patterns and remainder, before any time model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import check_modes
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import Matrix, outputs_at_once
from climate_oilmm.core.patterns.em import fit_factors
from climate_oilmm.core.patterns.eofs import find_spectrum, signs_in_time, spectrum_of_gram
from climate_oilmm.core.patterns.factor_model import Problem
from climate_oilmm.core.patterns.held_out import choose_modes
from climate_oilmm.core.residual.estimation import (
    ForwardValidation,
    RemainderEstimator,
    RemainderStatistics,
    remainder_of_em,
    remainder_of_eofs,
)
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.remainder import Remainder
from climate_oilmm.core.threads import in_stretches, map_threads, stretches
from climate_oilmm.model.climatology import Climatology
from climate_oilmm.model.fitting.setup import FitSetup, pattern_count
from climate_oilmm.model.state import RECENT_STEPS, Factors, Outputs, Record, State

# With gaps, a typical output needs this many values for each of its loadings.
VALUES_PER_PATTERN = 3


@dataclass(frozen=True)
class Decomposition:
    """A state with all factors on their principal axes, and no time model yet.

    By output, `mean_square` is the remainder's and `count` is the number of values.
    """

    state: State
    n_modes: int
    mean_square: Array
    missing_share: float
    count: Array
    settings: dict[str, str]


class _Columns(NamedTuple):
    """What the last pass finds by output. `base` is the base period's cycle, if there is one."""

    coefficients: Array
    patterns: Array | None
    held_out: Array | None
    recent: Array
    base: Array | None
    statistics: RemainderStatistics


def decompose(setup: FitSetup, tick: Callable[[], object] = lambda: None) -> Decomposition:
    """By EOFs for complete data, and by EM for gaps or uneven noise."""
    field = setup.field
    options = setup.options
    statistics = setup.statistics
    terms = setup.terms
    time = field.time
    places = Neighbourhood(field.layout.points, statistics.active)
    estimator = RemainderEstimator(
        time.steps, terms.seasons(time), terms.n_seasons, len(statistics.count)
    )
    to_base, base_steps = _base_period(setup)
    covariance = None
    if statistics.complete and options.noise != "per_output":
        factors, remainder, columns = _by_eofs(setup, places, estimator, to_base)
    else:
        factors, remainder, columns, covariance = _by_em(setup, places, estimator, to_base, tick)
    tick()

    if not options.seasonal_spread:
        remainder = replace(remainder, season_scale=np.ones_like(remainder.season_scale))
    outputs = Outputs.of(statistics, setup.weights, terms.n_seasons)
    climatology = Climatology(
        terms, time[setup.seen], columns.coefficients, covariance, columns.base, base_steps
    )
    recent = columns.recent.astype(field.values.dtype)
    state = State(field.layout, time, outputs, climatology, factors, remainder, recent)
    mean_square = columns.statistics.mean_square
    m = factors.n_modes
    if options.chooses_modes:
        total = np.trace(factors.prior) + outputs.weights @ mean_square
        m = choose_modes(factors.record.factors, time.steps, float(total))

    # The shrinkage hands some of the climatology back to the factors, which tilts their axes.
    state = state.rebalanced()
    record = state.factors.record
    products = record.factors.T @ record.factors / len(time) + np.diag(record.variance.mean(axis=0))
    state = replace(state, factors=on_principal_axes(state.factors, products, m))
    missing_share = 1 - statistics.count[statistics.kept].mean() / len(time)
    return Decomposition(state, m, mean_square, float(missing_share), statistics.count, {})


def on_principal_axes(factors: Factors, covariance: Array, m: int) -> Factors:
    """On the axes of this covariance, largest first. The patterns are changed in place."""
    sizes, axes = np.linalg.eigh(covariance)
    axes = axes[:, ::-1] * signs_in_time(factors.record.factors @ axes[:, ::-1])
    prior = np.diag(sizes[::-1])
    record = Record.exact(factors.record.factors @ axes, prior[:m, :m])
    patterns = multiply_in_place(axes.T, factors.patterns)
    return replace(factors, patterns=patterns, prior=prior, record=record)


def multiply_in_place(matrix: Array, patterns: Array) -> Array:
    """The patterns are a fit's largest array, and no model holds them yet."""
    parts = [patterns[:, columns] for columns in stretches(patterns.shape[1], len(patterns))]
    map_threads(lambda part: np.copyto(part, matrix @ part), parts)
    return patterns


def _base_period(setup: FitSetup) -> tuple[Array | None, tuple[float, float]]:
    """The (term, step) matrix that fits the cycles to any base period, and that period's ends."""
    time = setup.field.time
    terms = setup.terms
    inside = setup.options.in_base_period(time[setup.seen], terms)
    if inside is None:
        return None, (time.elapsed[0], np.inf)
    rows = np.flatnonzero(setup.seen)[inside]
    to_base = np.zeros((terms.n_cycles, len(time)))
    to_base[:, rows] = np.linalg.pinv(terms.design(time)[rows, : terms.n_cycles])
    return to_base, (time.elapsed[rows[0]], time.elapsed[rows[-1]])


def _by_eofs(
    setup: FitSetup, places: Neighbourhood, estimator: RemainderEstimator, to_base: Array | None
) -> tuple[Factors, Remainder, _Columns]:
    active = setup.statistics.active
    matrix = Matrix(setup.field.values)
    design = setup.terms.design(setup.field.time)
    n, q = design.shape
    count = pattern_count(setup.mode_count(n - q), *matrix.shape, 0, setup.options.n_fields)
    if setup.gram is None:
        spectrum = find_spectrum(matrix, np.linalg.qr(design).Q, setup.weights, active, count)
    else:
        spectrum = spectrum_of_gram(setup.gram)
    m = setup.mode_count(spectrum.rank)
    spectrum = spectrum.leading(max(m, min(count, spectrum.rank // 2)))
    scores = spectrum.scores
    validation = ForwardValidation(np.hstack([design, scores]))
    pseudoinverse = np.linalg.pinv(design)

    def tile(y: Array, columns: slice) -> _Columns:
        recent = y[-RECENT_STEPS:].copy()
        base = None if to_base is None else np.nan_to_num(to_base @ y)
        y[:, ~active[columns]] = 0.0
        coefficients = pseudoinverse @ y
        y -= design @ coefficients
        patterns, remainder = spectrum.split(y)
        held_out = validation.mean_square(remainder)
        statistics = estimator.statistics(y, remainder)
        return _Columns(coefficients, patterns, held_out, recent, base, statistics)

    found = matrix.map(tile)
    prior = scores.T @ scores / n
    factors = Factors(np.asarray(found.patterns), prior, Record.exact(scores, prior[:m, :m]), True)
    held_out = np.asarray(found.held_out)
    residual = setup.options.residual
    remainder = remainder_of_eofs(found.statistics, held_out, len(prior), places, active, residual)
    return factors, remainder, found


def _by_em(
    setup: FitSetup,
    places: Neighbourhood,
    estimator: RemainderEstimator,
    to_base: Array | None,
    tick: Callable[[], object],
) -> tuple[Factors, Remainder, _Columns, Array]:
    """It also gives the covariance of the climatology's coefficients."""
    options = setup.options
    statistics = setup.statistics
    weights = setup.weights
    time = setup.field.time
    matrix = Matrix(setup.field.values)
    design = setup.terms.design(time)
    q = design.shape[1]
    n_outputs = int(np.count_nonzero(weights * statistics.active))
    rank = int(setup.seen.sum()) - q
    supported = max(
        1, (int(np.median(statistics.count[statistics.active])) - q) // VALUES_PER_PATTERN
    )
    m = min(setup.mode_count(rank), options.fixed_modes or supported)
    affordable = pattern_count(m, *matrix.shape, q, options.n_fields)
    n_factors = m
    if options.residual:
        n_factors = max(m, min(affordable, min(n_outputs, rank) // 2, supported))
    _check_memory_for_em(*matrix.shape, q, n_factors)

    problem = Problem(
        design=design,
        t=time.steps,
        has_data=setup.seen,
        weights=weights * statistics.active,
        duplicate_weights=statistics.duplicate_weights,
        count=statistics.count,
        noise_shape=1 / weights.clip(1e-6 * weights.max())
        if options.noise == "isotropic"
        else None,
        persistent=options.residual,
        n_modes=m,
        trend=setup.terms.trend,
    )
    # A neighbour counts by the length of its record, up to one that settles its coefficients.
    neighbours = places.averaging(statistics.count.clip(1, 200))
    estimate = fit_factors(matrix, problem, n_factors, neighbours, tick)
    m = check_modes(m, n_outputs, len(estimate.patterns) + 1)

    regressors = np.hstack([design, estimate.factors])
    coefficients = estimate.coefficients
    persistence = estimate.persistence
    active = statistics.active

    def tile(y: Array, columns: slice) -> _Columns:
        own = coefficients[:, columns]
        fitted = regressors @ own
        recent = y[-RECENT_STEPS:].copy()
        base = None if to_base is None else to_base @ np.where(np.isfinite(y), y, fitted)
        y[:, ~active[columns]] = np.nan
        persistent = persistence and persistence[columns]
        found = estimator.statistics(y - design @ own[:q], y - fitted, persistent)
        return _Columns(own[:q], None, None, recent, base, found)

    found = matrix.map(tile)
    prior, variance = estimate.factor_moments()
    record = replace(Record.exact(estimate.factors, prior[:m, :m]), variance=variance)
    errors = estimate.errors
    noise = estimate.noise + errors.persistent
    remainder = remainder_of_em(
        found.statistics, noise, errors.loadings, places, active, options.residual
    )
    return Factors(estimate.patterns, prior, record, False), remainder, found, errors.climatology


def _check_memory_for_em(n: int, p: int, q: int, n_factors: int) -> None:
    size = q + n_factors
    in_threads = outputs_at_once(n, p) * (5 * size**2 + 15 * n) + in_stretches(n, size**2)
    # Each step has half a float32 matrix of the factors, and more where the outputs are many.
    by_step = n_factors**2 / 4 + 12 * size + 6 * min(p, size**2 / 2)
    check_memory(
        n * by_step + in_threads + p * (6 * size + q**2 + 70),
        f"A fit to {n:,} steps of {p:,} outputs with gaps",
        "Use a shorter period or longer means (data.resample), or pass residual=False.",
    )
