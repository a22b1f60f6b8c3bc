"""A transformed variable is not linear in its scores, so it is put in its units before the maps.

Means are then exact. So is all else while no map mixes values; after that it takes members.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import Distribution, Ensemble, Gaussian, Transformed
from climate_oilmm.model.conditioning.sources import ClimateNormals, Source
from climate_oilmm.model.marginals.transforms import Marginal
from climate_oilmm.model.prediction.affine import Maps
from climate_oilmm.model.prediction.views import View, Wanted, along, completed, view_of
from climate_oilmm.model.quality.baseline import anomaly_spread

# Members on the source's places are mapped whenever they add up to so many steps, to free memory.
HELD_STEPS = 800


def layers_of(
    kind: type[Marginal],
    source: Source,
    maps: Maps,
    band: slice,
    columns: Array,
    values: Array | None,
    wanted: Wanted,
) -> Array:
    """Like `view_of`, as (layer, time, output). Layers add up over pieces of the source.

    First come what is to be subtracted, such as the normal, and the mean, and then any members. If
    the spread is wanted, the maps only copy values, and there follow the std, the score's mean and
    std, and the transform's parameters.
    """
    space = None if maps.anomaly is None else maps.anomaly[band][:, columns]
    transform = kind(source.state.marginals.parameters(source.time, columns))
    # Amounts are regridded whole. Other variables may have another map for their normals.
    climate = maps.anomaly if kind.is_amount else maps.climate
    apart = climate is not maps.anomaly and not maps.as_anomaly
    layers = _unmapped_layers(transform, source, columns, values, wanted, maps.as_anomaly or apart)
    normal = next(layers)
    subtracted = along(space, normal)
    if apart and climate is not None:
        subtracted = subtracted - along(climate[band][:, columns], normal)
    mapped = chain([subtracted], (along(space, some) for some in layers))
    return np.vstack([along(maps.time, some, -2) for some in mapped])


def layers_distribution(
    kind: type[Marginal], layers: Array, source: Source, maps: Maps, band: slice, wanted: Wanted
) -> Distribution:
    """The distribution that the sum of a band's layers describes."""
    layers[..., ~maps.valid[band]] = np.nan
    normal, mean = layers[:2]
    scale = 100 / np.where(normal > 0, normal, np.nan) if maps.percent else np.ones(1)
    drawn = wanted.members[len(source.scenario.conditions) if source.scenario else 0 :]
    added = completed(View(0 * mean), maps, band, Wanted(bool(drawn), drawn))
    shift = normal - added.mean
    mean = (mean - shift) * scale
    if wanted.spread:
        std = layers[2] * scale + 0 * mean
        return Transformed(mean, std, Gaussian(*layers[3:5]), kind(layers[5:]), shift, scale)
    members = layers[2:]
    if drawn and maps.errors and kind.is_amount:
        # The errors of regridding amounts are relative: a lognormal factor whose mean is one.
        variance = np.maximum(added.own, 1e-300)
        logs = np.log1p(variance)
        members *= np.exp(added.noise * np.sqrt(logs / variance) - logs / 2)
    elif maps.errors:
        members += added.noise
    return Ensemble((members - shift) * scale, mean)


def _unmapped_layers(
    transform: Marginal,
    source: Source,
    columns: Array,
    values: Array | None,
    wanted: Wanted,
    with_normal: bool,
) -> Iterator[Array]:
    scenario = source.scenario
    shape = len(source.time), len(columns)
    mean = np.full(shape, np.nan)
    if values is not None:
        needed = source.needs(columns)
        mean[:] = np.maximum(values[:, np.searchsorted(needed, columns)], transform.floor)
        values = source.scoring(values, needed) if source.scoring else values
    block = source.block(columns, values)
    if with_normal:
        yield _normal(transform, source, columns, block.normal)[None]
    else:
        yield np.zeros((1, *shape))
    if isinstance(source, ClimateNormals):
        mean = _normal(transform, source, columns, block.normal)

    no_maps = Maps(sparse.eye_array(len(source.time), format="csr"), source.state.outputs.kept)
    n_conditions = len(scenario.conditions) if scenario else 0
    conditions = wanted.members[:n_conditions]
    drawn = wanted.members[n_conditions:]

    def scores(spread: bool, some: slice) -> View:
        asked = Wanted(spread, (*conditions, *drawn[some]))
        view = view_of(source, no_maps, slice(0), columns, block, asked)
        return scenario.applied(view, source, no_maps, wanted.measured[some]) if scenario else view

    score = scores(True, slice(0)).mixture(source, no_maps.time)
    hidden = np.isnan(mean) & ~np.isnan(score.mean)
    score_std = score.std * hidden
    of_hidden = transform.at(hidden)
    std = np.zeros(shape)
    mean[hidden], std[hidden], _ = of_hidden.moments(score.mean[hidden], score_std[hidden])
    yield mean[None]
    if wanted.spread:
        yield np.stack([std, score.mean, score_std, *transform.parameters])
    at_once = 1 + HELD_STEPS // (len(mean) * len(drawn[0].factors(source))) if drawn else 1
    for start in range(0, len(drawn), at_once):
        noise = np.asarray(scores(False, slice(start, start + at_once)).noise)
        members = np.repeat(mean[None], len(noise), axis=0)
        members[:, hidden] = of_hidden.to_values(score.mean[hidden] + noise[:, hidden])
        yield members


def _normal(transform: Marginal, source: Source, columns: Array, mean_score: Array) -> Array:
    """The mean value in the base period, (step, column)."""
    state = source.state
    spread = anomaly_spread(state, columns) * state.varying(source.seasons, columns)
    spread *= state.remainder.season_scale[:, columns][source.seasons]
    normal = transform.moments(mean_score, spread)[0]
    return np.where(normal <= state.marginals.trace[columns], transform.floor, normal)
