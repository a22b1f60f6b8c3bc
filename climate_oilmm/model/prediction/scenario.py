"""A prediction given linear functions z of itself, by Matheron's rule:

    y | z  =  y + Cov(y, z) Cov(z)^-1 (values - z)

The rule is linear, so it can come after any maps. Cov(y, z) is itself a member of the prediction:
the one whose shocks are their own weights in z.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.model.prediction.shocks import Drawn
from climate_oilmm.model.prediction.views import View

# A combination of values with less than this share of their variance only repeats the others.
REPEATED = 1e-9


@dataclass(frozen=True)
class Condition:
    """One value: `gap` from its mean, and the variance `noise` of its own error.

    It has the (step, factor) `loadings` on the factors, the part `draws` in each of their draws,
    and this `covariance` with them. `weights` has the (row, place) weight of each set's shocks.
    """

    gap: float
    noise: float
    loadings: Array
    draws: Array
    covariance: Array
    weights: dict[int, sparse.csr_array]

    @property
    def std(self) -> float:
        """That of the value, without its own error."""
        of_shocks = sum(weights.power(2).sum() for weights in self.weights.values())
        return float(np.sqrt(np.sum(self.loadings * self.covariance) + of_shocks))

    @property
    def factors(self) -> Array:
        return self.covariance[None]

    def shocks(self, key: int, rows: int, places: Array) -> Array:
        if key not in self.weights:
            return np.zeros((1, rows, len(places)))
        return self.weights[key][:, places].toarray()[None]


class Scenario:
    """`whiten` turns the values into independent ones of unit variance, and `draws` has their
    part in the source's draws. `misfit` is what they cannot account for, in standard deviations.
    """

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.conditions = tuple(conditions)
        self.noise = np.array([c.noise for c in conditions])
        keys = sorted({key for c in conditions for key in c.weights})
        self._sets = {key: _stacked(conditions, key) for key in keys}
        self._loadings = np.stack([c.loadings.ravel() for c in conditions])
        covariance = self._loadings @ np.stack([c.covariance.ravel() for c in conditions]).T
        covariance += np.diag(self.noise)
        for _, _, weights in self._sets.values():
            covariance += (weights @ weights.T).toarray()

        spread = np.sqrt(np.diag(covariance))
        self.distances = np.array([c.gap for c in conditions]) / spread
        sizes, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        free = sizes > REPEATED
        self.misfit = float(np.linalg.norm(self.distances @ axes[:, ~free]))
        self.whiten = axes[:, free] / np.sqrt(sizes[free]) / spread[:, None]
        self.draws = np.column_stack([c.draws for c in conditions]) @ self.whiten
        self.surprise = (self.distances * spread) @ self.whiten

    def measure(self, member: Drawn) -> Array:
        """The whitened z of members of a sample."""
        rng = np.random.default_rng((member.seed, member.number))
        z = member.factors.reshape(len(member.rows), -1) @ self._loadings.T
        z = z + np.sqrt(self.noise) * rng.standard_normal(z.shape)
        for key, (rows, places, weights) in self._sets.items():
            z += (weights @ member.shocks(key, rows, places).reshape(len(z), -1).T).T
        return z @ self.whiten

    def gain(self, view: View) -> Array:
        """(value, time, output): how far each whitened value moves a view."""
        covariance = np.asarray(view.noise)[: len(self.conditions)]
        return np.tensordot(self.whiten.T, np.nan_to_num(covariance), 1)

    def applied(self, view: View, measured: Sequence[Array]) -> View:
        """`view` has the conditions as its first members, and then any that were `measured`."""
        count = len(self.conditions)
        noise = np.asarray(view.noise)
        gain = self.gain(view)
        view = replace(view, mean=view.mean + np.tensordot(self.surprise, gain, 1))
        if measured:
            return replace(view, noise=noise[count:] - np.tensordot(np.vstack(measured), gain, 1))
        own = view.own - np.sum(gain**2, axis=0)
        return replace(view, own=own, correction=(-gain, self.draws))


def _stacked(conditions: Sequence[Condition], key: int) -> tuple[int, Array, sparse.csr_array]:
    """A set's rows, the places that count, and each condition's weights on those, flattened."""
    found = [c.weights[key] for c in conditions if key in c.weights]
    places = np.unique(np.concatenate([weights.indices for weights in found]))
    nothing = sparse.csr_array(found[0].shape)
    flat = [c.weights.get(key, nothing)[:, places].reshape((1, -1)) for c in conditions]
    return nothing.shape[0], places, sparse.vstack(flat, format="csr")
