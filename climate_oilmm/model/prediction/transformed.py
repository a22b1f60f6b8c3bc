"""A transformed variable is not linear in its scores, so it is put in its units before the maps.

Means are then exact, and so is all else while no map mixes values. After that, a variable that is
nearly linear in its scores is `Linearised`. Amounts are far from it, and take members.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import (
    Distribution,
    Ensemble,
    Gaussian,
    Rescaled,
    Transformed,
    normal_density,
)
from climate_oilmm.model.conditioning.sources import Source
from climate_oilmm.model.marginals.transforms import Marginal
from climate_oilmm.model.prediction.affine import Maps, along
from climate_oilmm.model.prediction.anamorphosis import NODES, Anamorphosis
from climate_oilmm.model.prediction.pointwise import Pointwise
from climate_oilmm.model.prediction.views import View, Wanted, completed, view_of

# Members on the source's places are mapped whenever they add up to so many steps, to free memory.
HELD_STEPS = 800


@dataclass(frozen=True)
class Linearised:
    """A `view` with the right mean and spread, and the (layer, time, output) that give its `shape`.

    Both add up over pieces of the source.
    """

    view: View
    shape: Array | float

    @classmethod
    def of(cls, points: Pointwise, maps: Maps, band: slice, wanted: Wanted) -> Linearised:
        block = points.linearised()
        view = view_of(points.source, maps, band, points.columns, block, wanted)
        if not wanted.spread or (maps.mixes and not wanted.shape):
            return cls(view, 0.0)
        layers: Iterable[Array] = _own_shape(points) if wanted.shape else [points.mean, points.std]
        if maps.mixes:
            curve = (points.values(z * points.score_std[None])[0] - points.mean for z in NODES)
            layers = chain([points.std], curve)
        space = None if maps.anomaly is None else abs(maps.anomaly[band][:, points.columns])
        return cls(view, np.stack([maps.time @ along(space, layer) for layer in layers]))

    def worked_out(self) -> Linearised:
        return replace(self, view=self.view.worked_out())

    def __add__(self, other: Linearised) -> Linearised:
        return Linearised(self.view + other.view, self.shape + other.shape)

    def known_variance(self, maps: Maps) -> Array | None:
        """Values that the maps only copy keep their own."""
        return None if maps.mixes or isinstance(self.shape, float) else self.shape[1] ** 2

    def shaped(
        self, kind: type[Marginal], linear: Distribution, maps: Maps, band: slice
    ) -> Distribution:
        """The distribution of the view, with the skew and the floor of its values."""
        mean = linear.mean
        std = linear.std
        shape = np.where(np.isnan(mean), np.nan, self.shape)
        if maps.mixes:
            scores = Rescaled(np.zeros(mean.shape), 1.0 * (std > 0), linear)
            added = completed(View(mean), maps, band, Wanted(spread=True)).own
            curve = Anamorphosis(shape[1:], shape[0], std, added)
            return Transformed(mean, std, scores, curve, -mean)
        scores = Rescaled(shape[2], shape[3] * (std > 0), linear)
        return Transformed(mean, std, scores, kind(shape[4:]), shape[0] - mean)


def layers_of(points: Pointwise, maps: Maps, band: slice, wanted: Wanted) -> Array:
    """Like `view_of`, as (layer, time, output). Layers add up over pieces of the source.

    First come what is to be subtracted, such as the normal, and the mean, and then any members. If
    the spread is wanted, the maps only copy values, and there follows the rest of their shape.
    """
    columns = points.columns
    in_space = maps.whole_values(band, columns)
    # Amounts are regridded whole. Other variables may have another map for their normals.
    climate = maps.anomaly if points.transform.is_amount else maps.climate
    apart = climate is not maps.anomaly and not maps.as_anomaly
    normal = points.normal if maps.as_anomaly or apart else np.zeros(points.mean.shape)
    subtracted = in_space(normal[None])
    if apart and climate is not None:
        subtracted = subtracted - along(climate[band][:, columns], normal)
    own = np.stack(_own_shape(points)) if wanted.spread else points.mean[None]
    mapped = chain([subtracted], map(in_space, chain([own], _members(points, wanted))))
    return np.vstack([along(maps.time, some, -2) for some in mapped])


def layers_distribution(
    kind: type[Marginal], layers: Array, source: Source, maps: Maps, band: slice, wanted: Wanted
) -> Distribution:
    """The distribution that the sum of a band's layers describes."""
    layers[..., ~maps.valid[band]] = np.nan
    normal, mean = layers[:2]
    scale = 100 / np.where(normal > 0, normal, np.nan) if maps.percent else np.ones(1)
    added = completed(View(0 * mean), maps, band, replace(wanted, spread=True))
    shift = normal - added.mean
    if wanted.spread:
        mean = (mean - shift) * scale
        std = layers[2] * scale + 0 * mean
        return Transformed(mean, std, Gaussian(*layers[3:5]), kind(layers[5:]), shift, scale)
    members = layers[2:]
    errors = replace(added, mean=0 * mean)
    explained = 0.0
    if maps.errors and source.scenario:
        explained = np.sum(source.scenario.gain(errors) ** 2, axis=0)
        errors = source.scenario.applied(errors, wanted.measured)
    noise = errors.mean + (errors.noise if len(members) else 0.0)
    if maps.errors and kind.is_amount:
        members = _with_root_error(members, noise, 0.0, added.own)
        mean = _with_root_error(mean, errors.mean, added.own - explained, added.own)
    elif maps.errors:
        members += noise
        mean = mean + errors.mean
    return Ensemble((members - shift) * scale, (mean - shift) * scale)


def _with_root_error(amounts: Array, error: Array, unknown: Any, variance: Any) -> Array:
    """The mean of amounts whose regridding `error` is known up to the variance `unknown`.

    It acts on their square roots, so that its variance grows with the amount, and a little rain
    may be none. Over errors of the whole `variance` the mean is kept, so dry stays dry.
    """
    doubled = 2 * np.sqrt(amounts)
    expected = _mean_square(doubled, variance).clip(1e-100)
    return amounts * _mean_square(doubled + error, unknown) / expected


def _mean_square(mean: Array, variance: Any) -> Array:
    """Of a Gaussian's positive part."""
    if not np.any(variance):
        return mean.clip(0) ** 2
    std = np.sqrt(np.maximum(variance, 1e-100))
    z = mean / std
    return (mean**2 + std**2) * ndtr(z) + mean * std * normal_density(z)


def _own_shape(points: Pointwise) -> list[Array]:
    scores = points.score_mean, points.score_std
    return [points.mean, points.std, *scores, *points.transform.parameters]


def _members(points: Pointwise, wanted: Wanted) -> Iterator[Array]:
    source = points.source
    drawn = wanted.members[len(source.scenario.conditions) if source.scenario else 0 :]
    at_once = 1 + HELD_STEPS // (len(source.time) * len(drawn[0].factors)) if drawn else 1
    for start in range(0, len(drawn), at_once):
        some = slice(start, start + at_once)
        yield points.members(drawn[some], wanted.measured[some])
