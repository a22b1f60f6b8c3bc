"""Project data on a model's patterns, with any gaps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.likelihood.information import Information, Solved, information_sums
from climate_oilmm.core.passes import Arrays
from climate_oilmm.core.residual import corrections
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import noise_spread
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.climatology import OwnErrors
from climate_oilmm.model.state import Record, State

# Each further pass takes out what the other steps say of an output's remainder. On a large grid
# the many outputs average that away, and the passes would gain nothing.
REFINEMENTS = 2
MAX_REFINED_OUTPUTS = 50_000


@dataclass(frozen=True)
class Projection:
    """`log_likelihood` is under factors that are independent from step to step."""

    record: Record
    information: Information
    solved: Solved
    log_likelihood: float


def project(state: State, values: Any, time: TimeAxis) -> Projection:
    anomalies = state.climatology.remove(values, time)
    remainder = state.remainder
    m = state.factors.n_modes
    prior = state.factors.prior
    by_weights = state.factors.by_weights
    p = values.shape[1]
    given = {
        "patterns": state.factors.patterns,
        "noise": remainder.noise,
        "estimation": remainder.estimation,
        "votes": state.outputs.votes,
    }
    weights = {"weights": state.outputs.weights} if by_weights else {}
    sums = anomalies.sweep(partial(_first_tile, p), **given, **weights)
    information = Information.from_sums(sums)
    left = REFINEMENTS * (not remainder.white and p <= MAX_REFINED_OUTPUTS)
    solved = information.solved(prior, m * (not left))
    log_likelihood = solved.log_likelihood
    design = state.climatology.terms.design(time)
    seasons = state.climatology.terms.seasons(time)
    if state.climatology.covariance is not None:
        given["covariance"] = state.climatology.covariance
    while (left := left - 1) >= 0:
        tile = partial(_refined_tile, design, solved.mean, time.steps, seasons, p)
        again = anomalies.sweep(
            tile, season_scale=remainder.season_scale, **given, **vars(remainder.persistence)
        )
        information = Information.from_sums(again)
        solved = information.solved(prior, m * (not left))

    factors = solved.mean.copy()
    variance = solved.variance.copy()
    evidence = solved.evidence
    if evidence.covariance is not None:
        # An empty step says nothing, though its noise would have differed from the usual.
        evidence.covariance[information.count == 0] = evidence.prior
    factors[:, :m] = evidence.mean
    variance[:, :m] = diagonals(evidence.covariances)
    if by_weights:
        complete = sums["unseen"] == 0
        factors[complete] = np.linalg.solve(state.geometry[0], sums["plain"][complete].T).T
        variance[complete] = 0.0
    record = Record(factors, variance, replace(evidence, mean=factors[:, :m]))
    return Projection(record, information, solved, log_likelihood)


def noise_levels(state: State, values: Any, time: TimeAxis, projection: Projection) -> Array:
    """(step, block): how many times the usual variance each step's remainder has, by its values."""
    layout = state.layout
    remainder = state.remainder
    blocks = np.repeat(np.eye(len(layout.slices)), [b.places.size for b in layout.blocks], axis=1)
    sums = state.climatology.remove(values, time).sweep(
        partial(_level_tile, projection.solved.mean, state.climatology.terms.seasons(time)),
        patterns=state.factors.patterns, noise=remainder.noise + remainder.estimation,
        season_scale=remainder.season_scale, votes=blocks * state.outputs.votes,
    )  # fmt: skip
    free = 1 - projection.solved.taken / sums["count"].sum(axis=1).clip(1)
    return corrections.step_levels(sums["squares"], sums["count"] * free[:, None])


def _level_tile(
    factors: Array, seasons: Array, anomalies: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    spread = noise_spread(given["noise"], given["season_scale"], seasons)
    squares = ((anomalies - factors @ given["patterns"]) / spread) ** 2
    votes = given["votes"].T
    return {"squares": np.nan_to_num(squares) @ votes, "count": ~np.isnan(squares) @ votes}, {}


def record_of(state: State, values: Any, time: TimeAxis, count: Array) -> Record:
    """`count` is the number of values that each output has."""
    factors = state.factors
    known = np.isfinite(state.climatology.design(time)).all()
    if not (factors.by_weights and known and np.all(count[state.outputs.active] == len(time))):
        return project(state, values, time).record
    # With no gaps and isotropic noise, x = H+ y.
    anomalies = state.climatology.remove(values, time)
    sums = anomalies.sweep(_plain_tile, patterns=factors.patterns, weights=state.outputs.weights)
    scores = np.linalg.solve(state.geometry[0], sums["plain"].T).T
    return Record.exact(scores, factors.record.evidence.prior)


def _plain_tile(anomalies: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    return {"plain": np.nan_to_num(anomalies) @ (given["patterns"] * given["weights"]).T}, {}


def _first_tile(p: int, anomalies: Array, given: Arrays) -> tuple[Arrays, Arrays]:
    weights = given["votes"] / (given["noise"] + given["estimation"])
    sums, columns = information_sums(anomalies, given["patterns"], weights, p)
    return (sums | _plain_tile(anomalies, given)[0] if "weights" in given else sums), columns


def _refined_tile(
    design: Array, factors: Array, t: Array, seasons: Array, p: int, anomalies: Array, given: Arrays
) -> tuple[Arrays, Arrays]:
    spread = noise_spread(given["noise"], given["season_scale"], seasons)
    standard = (anomalies - factors @ given["patterns"]) / spread
    slow, variance = Persistence.among(given).from_other_steps(standard, t)
    variance = variance * spread**2 + given["estimation"]
    if "covariance" in given:
        variance += OwnErrors(design, given["covariance"]).variance
    weights = given["votes"] / variance
    return information_sums(anomalies - slow * spread, given["patterns"], weights, p)
