"""Amounts are not linear in the model's scores, so each value becomes one before the maps apply.

Means are then exact. So is all else while no map mixes values; after that it takes members.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gamma import Gamma
from climate_oilmm.model.prediction.affine import Maps
from climate_oilmm.model.prediction.ensemble import Ensemble
from climate_oilmm.model.prediction.sources import Normals, Source
from climate_oilmm.model.prediction.views import View, Wanted, along, completed, view_of
from climate_oilmm.model.suspects import anomaly_spread

# So many steps of members are held at once, until they are mapped.
HELD_STEPS = 800


def amounts_of(
    source: Source, maps: Maps, band: slice, columns: Array, values: Array | None, wanted: Wanted
) -> Array:
    """Like `view_of`, as (layer, time, output): the normal, the mean, and then any members.

    Where the spread is wanted without members, the last layers are a `Single`'s.
    """
    space = None if maps.anomaly is None else maps.anomaly[band][:, columns]
    layers = _layers(source, columns, values, wanted, maps.as_anomaly)
    return np.vstack([along(maps.time, along(space, x), -2) for x in layers])


def _layers(
    source: Source, columns: Array, values: Array | None, wanted: Wanted, as_anomaly: bool
) -> Iterator[Array]:
    state = source.state
    scenario = source.scenario
    needed = source.needs(columns)
    assert state.margins is not None
    gamma = state.margins.at(source.time, columns)
    known: Array = np.full(len(columns), np.nan)
    if values is not None:
        known = values[:, np.searchsorted(needed, columns)].clip(0)
        values = source.scoring(values, needed) if source.scoring else values
    block = source.block(columns, values)
    normal = np.zeros(gamma.dry.shape)
    if as_anomaly or isinstance(source, Normals):
        usual = anomaly_spread(state, columns) * state.varying(source.seasons, columns)
        usual *= state.remainder.season_scale[:, columns][source.seasons]
        normal = gamma.moments(block.normal, usual)[0]
        normal[normal <= state.margins.trace[columns]] = 0.0
        known = normal if isinstance(source, Normals) else known

    plain = Maps(sparse.eye_array(len(source.time), format="csr"), state.outputs.kept)
    first = len(scenario.conditions) if scenario else 0

    def scores(spread: bool, some: slice) -> View:
        members = (*wanted.members[:first], *wanted.members[first:][some])
        view = view_of(source, plain, slice(0), columns, block, Wanted(spread, members))
        return scenario.applied(view, source, plain, wanted.measured[some]) if scenario else view

    view = scores(True, slice(0))
    mean = np.broadcast_to(known, normal.shape).astype(float)
    std = np.zeros(normal.shape)
    hidden = np.isnan(mean) & ~np.isnan(view.mean)
    spread = view.std(source, plain.time) * hidden
    own = gamma.at(hidden)
    mean[hidden], std[hidden], _ = own.moments(view.mean[hidden], spread[hidden])
    yield np.stack([normal * as_anomaly, mean])
    if wanted.spread:
        yield np.stack([std, view.mean, spread, *gamma])
    drawn = wanted.members[first:]
    at_once = 1 + HELD_STEPS // (len(mean) * len(drawn[0].factors(source))) if drawn else 1
    for start in range(0, len(drawn), at_once):
        noise = np.asarray(scores(False, slice(start, start + at_once)).noise)
        members = np.repeat(mean[None], len(noise), axis=0)
        members[:, hidden] = own.amount(view.mean[hidden] + noise[:, hidden])
        yield members


def law_of(
    layers: Array, source: Source, maps: Maps, band: slice, wanted: Wanted
) -> Single | Ensemble:
    """The distribution that the sum of a band's layers describes."""
    layers[..., ~maps.valid[band]] = np.nan
    normal = layers[0]
    mean = layers[1]
    rest = layers[2:]
    scale = 100 / np.where(normal > 0, normal, np.nan) if maps.percent else np.ones(1)
    members = wanted.members[len(source.scenario.conditions) if source.scenario else 0 :]
    added = completed(View(0 * mean), maps, band, Wanted(bool(members), members))
    shift = normal - added.mean
    if wanted.spread:
        std, centre, spread, *gamma = rest
        return Single(mean, std, centre, spread, Gamma(*gamma), shift, scale)
    if members and maps.errors:
        # The errors of regridding amounts are relative: a lognormal factor whose mean is one.
        variance = np.maximum(added.own, 1e-300)
        logs = np.log1p(variance)
        rest *= np.exp(added.noise * np.sqrt(logs / variance) - logs / 2)
    return Ensemble((rest - shift) * scale, (mean - shift) * scale)


@dataclass(frozen=True)
class Single:
    """(amount - shift) * scale, where the score is Gaussian with this `centre` and `spread`.

    With no spread, the amount is its `expected` value.
    """

    expected: Array
    deviation: Array
    centre: Array
    spread: Array
    gamma: Gamma
    shift: Array
    scale: Array

    def std(self) -> Array:
        return (self.deviation + 0 * self.expected) * self.scale

    def quantiles(self, levels: Array) -> Array:
        amounts = self.gamma.amount(self.centre + np.multiply.outer(ndtri(levels), self.spread))
        return (np.where(self.spread > 0, amounts, self.expected) - self.shift) * self.scale

    def tails(self, above: tuple[bool, ...], edges: Array) -> Array:
        edges = edges / self.scale + self.shift
        upper = np.array(above)[:, None, None]
        gap = (self.gamma.score(edges.clip(0)) - self.centre) / self.spread.clip(1e-100)
        gap[np.where(upper, edges < 0, edges <= 0)] = -np.inf
        known = np.where(upper, self.expected > edges, self.expected < edges)
        chance = np.where(self.spread > 0, ndtr(np.where(upper, -gap, gap)), known)
        return chance + 0 * (edges + self.expected)
