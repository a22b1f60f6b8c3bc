"""Every deviation from a prediction's mean is linear in the factors and in independent shocks.

A member gives both their values. Shocks come in sets, each laid out as (row, place): the outputs'
own, those of the knots that neighbours share, and one set for each error that a map adds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.conditioning.sources import Source

OWN = 0
SHARED = 1
# Random numbers belong to fixed tiles of places, so every band sees the same ones.
NOISE_TILE = 64


class Member(Protocol):
    """One member or a batch of them, which is the first axis of what it gives."""

    @property
    def factors(self) -> Array:
        """(batch, step, factor)."""

    def shocks(self, key: int, rows: int, places: Array) -> Array:
        """(batch, rows, len(places)) of the set `key`. The places are sorted."""


@dataclass(frozen=True)
class Drawn:
    """Members of a sample: some `rows` of sampled `paths`, and normal shocks in opposite pairs."""

    paths: Array
    rows: Array
    seed: int
    number: int

    @property
    def factors(self) -> Array:
        return self.paths[self.rows]

    def shocks(self, key: int, rows: int, places: Array) -> Array:
        tiles, starts = np.unique(places // NOISE_TILE, return_index=True)
        half = (len(self.rows) + 1) // 2
        parts = [np.empty((half, 0, rows))]
        for tile, part in zip(tiles, np.split(places, starts[1:]), strict=False):
            rng = np.random.default_rng((self.seed, key, self.number, tile))
            parts.append(rng.standard_normal((half, NOISE_TILE, rows))[:, part % NOISE_TILE])
        shocks = np.concatenate(parts, axis=1).mT
        return np.concatenate([shocks, -shocks[: len(self.rows) - half]])


def sharing(source: Source, columns: Array) -> tuple[sparse.csr_array, Array]:
    """A unit shock at each output is  field @ (shocks at knots) + alone * (a shock of its own)."""
    places = source.state.places
    parts = list(source.state.remainder.local.by_field(columns))
    if not any(local.share for _, local in parts):
        return sparse.csr_array((len(columns), len(places.positions))), np.ones(len(columns))
    rows = [c.share**0.5 * places.smooth_field(columns[at], c.width) for at, c in parts]
    field = sparse.vstack(rows, format="csr")
    # An output with no position has no neighbours to share with.
    return field, np.sqrt(1 - field.power(2).sum(axis=1))
