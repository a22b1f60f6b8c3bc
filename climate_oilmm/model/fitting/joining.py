"""Several fields: each is decomposed alone, over its own years, and their factors are then joined.

Fitted together, a field with many places or little noise would take all the patterns, and set the
priors of the others.
"""

from __future__ import annotations

from dataclasses import astuple, fields, is_dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from climate_oilmm.core.arrays import Array, pack, unpack
from climate_oilmm.core.patterns.held_out import choose_modes, joint_correlation, with_expectations
from climate_oilmm.core.residual.remainder import Remainder
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.climatology import Climatology
from climate_oilmm.model.fitting.decomposition import Decomposition, on_principal_axes
from climate_oilmm.model.fitting.options import FitOptions
from climate_oilmm.model.fitting.setup import MIN_STEPS, FitSetup
from climate_oilmm.model.state import RECENT_STEPS, Factors, Outputs, Record, State

# By default the fields bring the modes that they would have alone, up to so many in all.
MAX_DEFAULT_MODES = 16


def shared_terms(field: Field, setups: list[FitSetup], options: FitOptions) -> Terms:
    """The terms of a climatology that holds every field's own. Refuses fields that cannot join."""
    times = [setup.field.time[setup.seen] for setup in setups]
    has_data = _among(field.time, times)
    every = field.time[has_data.any(axis=0)]
    terms = Terms.choose(every, options.climatology, options.trend)
    for setup, time, rows in zip(setups, times, has_data, strict=True):
        name = setup.field.layout.variables[0]
        shared = np.sum(has_data[:, rows].sum(axis=0) > 1)
        if len(setups) > 1 and shared < MIN_STEPS:
            raise InputError(
                f"{name!r} shares {shared or 'no'} times with the other fields, so nothing links "
                f"them: {_spans(field, times)}. Give records that overlap, or fit each alone."
            )
        elsewhere = field.time[has_data.any(axis=0) & ~rows]
        unknown = len(elsewhere) and setup.terms.unknown(time, elsewhere).any()
        if unknown or setup.terms.n_seasons < terms.n_seasons:
            raise InputError(
                f"{name!r} does not cover twice every season and hour that the other fields have, "
                "so its climatology is unknown there. Cut them to its seasons, give a longer "
                "record, or fit it with the others as predictors=."
            )
    return terms


def join(
    field: Field, terms: Terms, parts: list[Decomposition], options: FitOptions
) -> Decomposition:
    """One decomposition of named fields. Data that came without names are whole already."""
    if not field.layout.as_tree:
        return parts[0]
    time = field.time
    states = [part.state for part in parts]
    times = [state.climatology.seen for state in states]
    seen = _among(time, times)
    shares = np.array([share for share, _ in options.field_weights(field.layout)], float)
    variances = [
        np.trace(p.state.factors.prior) + p.state.outputs.weights @ p.mean_square for p in parts
    ]
    scales = np.sqrt(shares / shares.sum() / variances)

    factors = _factors(states, scales, seen)
    outputs = _outputs([state.outputs for state in states], scales)
    m = options.fixed_modes or min(sum(part.n_modes for part in parts), MAX_DEFAULT_MODES)
    if m > (limit := len(factors.prior)):
        raise InputError(f"{m} modes are too many for these fields. Ask for at most {limit}.")
    factors = on_principal_axes(factors, factors.prior, m)
    if options.chooses_modes:
        m = choose_modes(factors.record.factors, time.steps, 1.0)
        factors = on_principal_axes(factors, factors.prior, m)

    state = State(
        field.layout,
        time,
        outputs,
        _climatology(states, terms, time[seen.any(axis=0)]),
        factors,
        _remainder([state.remainder for state in states]),
        np.hstack([_recent(state, time) for state in states]),
    )
    kept = [state.outputs.kept.sum() for state in states]
    missing = float(np.average([part.missing_share for part in parts], weights=kept))
    mean_square = np.concatenate([part.mean_square for part in parts])
    count = np.concatenate([part.count for part in parts])
    shown = zip(field.layout.variables, parts, strict=True)
    gaps = " and ".join(f"{part.missing_share:.1%} of {name}" for name, part in shown)
    facts = {"spans": _spans(field, times), "gaps": gaps}
    return Decomposition(state, m, mean_square, missing, count, facts)


def _among(time: TimeAxis, times: list[TimeAxis]) -> Array:
    """(field, step): which steps of `time` are among each field's."""
    return np.array([np.isin(time.steps, own.steps) for own in times])


def _spans(field: Field, times: list[TimeAxis]) -> str:
    pairs = zip(field.fields, times, strict=True)
    return ", ".join(f"{p.layout.variables[0]} {t.label(0)} to {t.label(-1)}" for p, t in pairs)


def _factors(states: list[State], scales: Array, seen: Array) -> Factors:
    """All the factors, scaled so that each field has its share of a variance of one."""
    own = [state.factors for state in states]
    ends = accumulate((len(factors.prior) for factors in own), initial=0)
    columns = [slice(*pair) for pair in pairwise(ends)]
    series = np.full((seen.shape[1], columns[-1].stop), np.nan)
    for state, scale, rows, at in zip(states, scales, seen, columns, strict=True):
        series[rows, at] = state.factors.record.factors[state.seen] * scale
    spread = np.concatenate([np.diag(f.prior) ** 0.5 * s for f, s in zip(own, scales, strict=True)])
    covariance = joint_correlation(series, columns) * np.outer(spread, spread)
    patterns = block_diag(*(f.patterns / s for f, s in zip(own, scales, strict=True)))
    record = Record.exact(with_expectations(series, covariance), covariance)
    complete = bool(seen.all()) and all(factors.by_weights for factors in own)
    return Factors(patterns, covariance, record, complete)


def _outputs(parts: list[Outputs], scales: Array) -> Outputs:
    starts = accumulate((part.constant_table.shape[1] for part in parts), initial=0)
    return _side_by_side(
        [
            replace(
                part, weights=part.weights * scale**2, constant_column=part.constant_column + start
            )
            for part, scale, start in zip(parts, scales, starts, strict=False)
        ]
    )


def _climatology(states: list[State], terms: Terms, seen: TimeAxis) -> Climatology:
    """Each field's own, in the shared terms. Its anomalies refer to its own years."""
    design = terms.design(seen)
    cycles = terms.n_cycles
    coefficients = []
    errors = []
    bases = []
    for state in states:
        own = state.climatology
        every = np.arange(len(state.outputs.kept))
        q = len(own.coefficients)
        own_cycles = own.terms.n_cycles
        change = np.linalg.lstsq(design, own.terms.design(seen), rcond=None)[0]
        coefficients.append(change @ own.coefficients)
        base = state.expected(np.eye(q)[:own_cycles], every) if own.base is None else own.base
        bases.append(change[:cycles, :own_cycles] @ base)
        error = _error_of_fewer_years(state, terms, seen)
        if own.covariance is not None:
            error += pack(change @ unpack(own.covariance.T, q) @ change.T).T
        errors.append(error)
    firsts, lasts = zip(*(state.climatology.base_steps for state in states), strict=True)
    ends = min(firsts), max(lasts)
    return Climatology(
        terms, seen, np.hstack(coefficients), np.hstack(errors), np.hstack(bases), ends
    )


def _error_of_fewer_years(state: State, terms: Terms, seen: TimeAxis) -> Array:
    """(pair of terms, output): what a field's weather adds to its climatology's error.

    The error that all outputs share is worked out for the steps of all the fields together.
    """

    def covariance(time: TimeAxis) -> Array:
        # Over the whole span, a trend or a fine harmonic is about as large as the weather at most.
        design = terms.design(time)
        prior = np.isin(np.arange(design.shape[1]), list(chain(*terms.shrunk_groups)))
        return np.linalg.inv(design.T @ design + np.diag(prior + 1e-9))

    power = state.factor_persistence.spectrum(terms.frequencies(seen)[:, None])
    size = np.sqrt(power * np.diag(state.factors.prior) @ state.factors.patterns**2)
    rows, columns = np.triu_indices(len(size))
    added = covariance(state.climatology.seen) - covariance(seen)
    return pack(added)[:, None] * size[rows] * size[columns]


def _remainder(parts: list[Remainder]) -> Remainder:
    starts = accumulate(len(part.noise) for part in parts)
    later = [(at, *astuple(p.local)[:3]) for at, p in zip(starts, parts[1:], strict=False)]
    return replace(_side_by_side(parts), local=replace(parts[0].local, later=tuple(later)))


def _recent(state: State, time: TimeAxis) -> Array:
    steps = time.steps[-RECENT_STEPS:]
    own = state.time.steps[-len(state.recent) :]
    recent = np.full((len(steps), state.recent.shape[1]), np.nan, state.recent.dtype)
    recent[np.isin(steps, own)] = state.recent[np.isin(own, steps)]
    return recent


def _side_by_side(parts: list[Any]) -> Any:
    """Join arrays along their last axis, at any depth within dataclasses."""
    first = parts[0]
    if isinstance(first, np.ndarray):
        return np.concatenate(parts, axis=-1)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = [entry.name for entry in fields(first)]
    return replace(first, **{n: _side_by_side([getattr(p, n) for p in parts]) for n in names})
