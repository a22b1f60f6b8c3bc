"""From a field to its climatology, leading patterns and remainder, before any time model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import check_modes
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import Arrays, Matrix, outputs_at_once
from climate_oilmm.core.patterns.em import fit_factors
from climate_oilmm.core.patterns.eofs import find_spectrum, regress, signs_in_time, spectrum_of_gram
from climate_oilmm.core.residual import corrections
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.neighbours import Neighbourhood
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import Description, Remainder
from climate_oilmm.core.threads import in_stretches
from climate_oilmm.errors import warn
from climate_oilmm.model.climatology import Climatology
from climate_oilmm.model.fitting.mode_count import choose_modes
from climate_oilmm.model.fitting.outline import Outline, pattern_count
from climate_oilmm.model.state import RECENT_STEPS, Factors, Outputs, Record, State

VALUES_A_PATTERN = 3
# A place that saw the whole cycle has a coverage of a half.
BLIND = 0.01
BLIND_NEIGHBOURS = 0.75
FEWEST_BLIND = 3


@dataclass(frozen=True)
class Decomposition:
    """A state with all factors on their principal axes, and no modes picked out yet."""

    state: State
    n_modes: int
    mean_square: Array
    missing_share: float
    count: Array
    settings: dict[str, str]


@dataclass(frozen=True)
class _Patterns:
    """The factors' `mean` at each step, any `moments` with gaps, and `columns` by output."""

    n_modes: int
    mean: Array
    moments: tuple[Array, Array] | None
    columns: Arrays


def decompose(outline: Outline, tick: Callable[[], object]) -> Decomposition:
    field = outline.field
    options = outline.options
    found = outline.found
    terms = outline.terms
    time = field.time
    places = Neighbourhood(field.layout.points, found.active)
    in_base = options.in_base_period(time[outline.seen], terms)
    describe = Description(time.steps, terms.seasons(time), terms.n_seasons, len(found.count))
    base = None
    base_steps = (time.elapsed[0], np.inf)
    if in_base is not None:
        rows = np.flatnonzero(outline.seen)[in_base]
        base = np.zeros((terms.n_cycles, len(time)))
        base[:, rows] = np.linalg.pinv(terms.design(time)[rows, : terms.n_cycles])
        base_steps = time.elapsed[rows[0]], time.elapsed[rows[-1]]
    keep = partial(_keep, base)
    if by_weights := found.complete and options.noise != "per_output":
        fitted = _from_eofs(outline, describe, keep)
    else:
        fitted = _from_em(outline, describe, keep, places, tick)
    tick()
    columns = fitted.columns
    m = fitted.n_modes

    prior, variance = fitted.moments or (fitted.mean.T @ fitted.mean / len(time), 0 * fitted.mean)
    record = replace(Record.exact(fitted.mean, prior[:m, :m]), variance=variance)
    state = State(
        field.layout,
        time,
        Outputs.of(found, outline.weights, terms.n_seasons),
        Climatology(
            terms,
            time[outline.seen],
            columns["coefficients"],
            columns.get("error"),
            columns.get("base"),
            base_steps,
        ),
        Factors(columns["patterns"], prior, record, by_weights),
        _remainder(outline, columns, places),
        columns["recent"].astype(field.values.dtype),
    )
    if options.chooses_modes:
        total = np.trace(prior) + state.outputs.weights @ columns["mean_square"]
        m = choose_modes(fitted.mean, time.steps, float(total))
    missing = 1 - found.count[found.kept].mean() / len(time)
    state = _on_principal_axes(state.rebalanced(), m)
    return Decomposition(state, m, columns["mean_square"], float(missing), found.count, {})


def _on_principal_axes(state: State, m: int) -> State:
    """What the shrinkage handed back to the factors has tilted them a little."""
    factors = state.factors.record.factors
    variance = state.factors.record.variance
    second = factors.T @ factors / len(factors) + np.diag(variance.mean(axis=0))
    return state.with_factors(**vars(principal(state.factors, second, m)))


def principal(factors: Factors, covariance: Array, m: int) -> Factors:
    """On the axes of this covariance, largest first. The patterns are changed in place."""
    sizes, axes = np.linalg.eigh(covariance)
    axes = axes[:, ::-1] * signs_in_time(factors.record.factors @ axes[:, ::-1])
    prior = np.diag(sizes[::-1])
    record = Record.exact(factors.record.factors @ axes, prior[:m, :m])
    return replace(factors, patterns=in_place(axes.T, factors.patterns), prior=prior, record=record)


def in_place(matrix: Array, patterns: Array) -> Array:
    """The patterns are a fit's largest array, and no model holds them yet."""
    for start in range(0, patterns.shape[1], 65536):
        patterns[:, start : start + 65536] = matrix @ patterns[:, start : start + 65536]
    return patterns


def _from_eofs(outline: Outline, describe: Description, keep: Callable[..., Arrays]) -> _Patterns:
    field = outline.field
    active = outline.found.active
    matrix = Matrix(field.values)
    design = outline.terms.design(field.time)
    count = pattern_count(
        outline.mode_count(len(design) - design.shape[1]),
        *matrix.shape,
        0,
        outline.options.n_fields,
    )
    if outline.gram is None:
        spectrum = find_spectrum(matrix, np.linalg.qr(design)[0], outline.weights, active, count)
    else:
        spectrum = spectrum_of_gram(outline.gram)
    m = outline.mode_count(spectrum.rank)
    spectrum = spectrum.leading(max(m, min(count, spectrum.rank // 2)))
    columns = regress(matrix, design, spectrum, active, keep, describe)

    total = columns["anomaly_variance"]
    scores = spectrum.scores
    variance = corrections.for_new_steps(
        columns["mean_square"], total, scores, field.time.steps, design.shape[1]
    )
    noise = corrections.for_own_noise(variance, active.sum(), scores.shape[1])
    floor = max(0.02 * np.median(noise[active] / total[active].clip(1e-300)), 1e-9)
    columns |= {
        "noise": np.maximum(noise, floor * total),
        "variance": variance,
        "estimation": 0 * total,
    }
    return _Patterns(m, scores, None, columns)


def _from_em(
    outline: Outline, describe: Description, keep: Callable[..., Arrays], places: Neighbourhood,
    tick: Callable[[], object],
) -> _Patterns:  # fmt: skip
    field = outline.field
    options = outline.options
    found = outline.found
    weights = outline.weights
    matrix = Matrix(field.values)
    design = outline.terms.design(field.time)
    q = design.shape[1]
    outputs = int(np.count_nonzero(weights * found.active))
    rank = int(outline.seen.sum()) - q
    supported = max(1, (int(np.median(found.count[found.active])) - q) // VALUES_A_PATTERN)
    m = min(outline.mode_count(rank), options.fixed_modes or supported)
    count = min(
        pattern_count(m, *matrix.shape, q, options.n_fields), min(outputs, rank) // 2, supported
    )
    n, p = matrix.shape
    size = max(m, count * options.residual) + q
    # Each step has half a matrix of the factors and terms, and more where the outputs are many.
    in_hand = outputs_at_once(n, p) * (5 * size**2 + 15 * n) + in_stretches(n, size**2)
    by_step = size**2 / 2 + 12 * size + 6 * min(p, size**2 / 2)
    check_memory(
        n * by_step + in_hand + p * (6 * size + q**2 + 70),
        f"A fit to {n:,} steps of {p:,} outputs with gaps",
        "Use a shorter period or longer means (data.resample), or pass residual=False.",
    )
    fitted = fit_factors(
        matrix, found, design, field.time.steps, max(m, count * options.residual), weights=weights,
        persistent=options.residual, places=places, tick=tick, firm=m, trend=outline.terms.trend,
        shape=1 / weights.clip(1e-6 * weights.max()) if options.noise == "isotropic" else None,
    )  # fmt: skip
    _warn_of_blind_regions(outline, places, fitted.columns["coverage"])
    given = {} if fitted.persistence is None else vars(fitted.persistence)
    tile = partial(_gappy_tile, np.hstack([design, fitted.mean]), q, describe, keep)
    columns = fitted.columns | matrix.sweep(tile, theta=fitted.theta, active=found.active, **given)
    columns["coefficients"], columns["patterns"] = np.split(fitted.theta, [q])
    columns |= {"noise": fitted.noise + columns["slow"], "used": fitted.used_share(found.count)}
    m = check_modes(m, outputs, len(fitted.theta) - q + 1)
    return _Patterns(m, fitted.mean, fitted.factor_moments, columns)


def _warn_of_blind_regions(outline: Outline, places: Neighbourhood, coverage: Array) -> None:
    """A place borrows a season that it lacks from its neighbours, unless they lack it too."""
    found = outline.found
    long = found.count > np.median(found.count[found.active]) / 3
    if (blind := found.active & long & (coverage < BLIND)).sum() < FEWEST_BLIND:
        return
    blind &= places.averaging(found.count.clip(1, 200)) @ blind > BLIND_NEIGHBOURS
    if blind.sum() >= FEWEST_BLIND:
        warn(
            f"{blind.sum()} of the places, such as "
            f"{outline.field.layout.describe(int(blind.argmax()))}, lack a season or an hour that "
            "most places around them lack too. It is borrowed from afar, and may be further off "
            "than its spread says. Add a place among them that has it."
        )


def _keep(base: Array | None, y: Array, filled: Array) -> Arrays:
    """What is kept of the values themselves: the last steps, and the base period's cycles."""
    return {"recent": y[-RECENT_STEPS:].copy()} | (
        {} if base is None else {"base": np.nan_to_num(base @ filled)}
    )


def _gappy_tile(
    regressors: Array,
    q: int,
    describe: Description,
    keep: Callable[..., Arrays],
    y: Array,
    given: Arrays,
) -> tuple[Arrays, Arrays]:
    fitted = regressors @ given["theta"]
    columns = keep(y, np.where(np.isnan(y), fitted, y))
    y[:, ~given["active"]] = np.nan
    remainder = y - fitted
    slow = None
    columns["mean_square"] = np.nansum(remainder**2, axis=0) / np.isfinite(y).sum(axis=0).clip(1)
    if "share" in given:
        slow = Persistence.among(given).smooth(remainder, describe.t).mean
    return {}, columns | describe(y - regressors[:, :q] @ given["theta"][:q], remainder, slow)


def _remainder(outline: Outline, columns: Arrays, places: Neighbourhood) -> Remainder:
    active = outline.found.active
    options = outline.options
    noise = columns["noise"]
    for at in outline.field.layout.slices:
        noise[at] = np.where(active[at], noise[at].clip(1e-6 * np.mean(noise[at][active[at]])), 1.0)
    persistence = Persistence.fit(columns["products"], columns["pairs"])
    local = LocalCorrelation()
    if options.residual:
        standard = np.where(active, columns["sample"] / np.sqrt(noise, dtype=np.float32), np.nan)
        local = LocalCorrelation.fit(standard, places)
    if "used" in columns:
        # What the coefficients' errors add to the noise does not persist.
        share = persistence.share * (columns["mean_square"] / noise).clip(0, 1)
        persistence = replace(persistence, share=share)
        noise = corrections.for_shared_noise(
            noise, columns["estimation"], columns["used"], local, places.spacing
        )
    variance = columns.get("variance", noise)
    scale = columns["season_scale"]
    if not options.seasonal_spread:
        scale = np.ones_like(scale)
    return Remainder(
        noise,
        variance * active,
        columns["estimation"] * active,
        persistence,
        scale,
        local,
        not options.residual,
    )
