"""A gamma distribution with a mass at zero, as a map to and from a standard normal score."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincc, gammainccinv, log_ndtr, ndtr, ndtri, ndtri_exp

from climate_oilmm.core.arrays import Array

# The inverse is read from a table, which is twenty times faster. So shapes are rounded to its rows,
# by far less than a record can tell apart.
SHAPES = np.geomspace(0.1, 1000, 128)
WET_SCORES = np.linspace(-6, 10, 641)
NODES = np.polynomial.legendre.leggauss(20)
REACH = 5.5


class Gamma(NamedTuple):
    """The chance `dry` of zero, and the `shape` and the mean, `wet`, of the other values."""

    dry: Array
    shape: Array
    wet: Array

    def at(self, index: Any) -> Gamma:
        return Gamma(*(part[index] for part in self))

    def score(self, amounts: Array) -> Array:
        """Zero has every score up to the one that is given for it."""
        shape = SHAPES[self._row]
        above = (1 - self.dry) * gammaincc(shape, shape * amounts / self.wet)
        return -ndtri(above.clip(1e-300))

    def amount(self, scores: Array) -> Array:
        above = ndtr(-np.minimum(scores, 30)) / (1 - self.dry)
        place = np.fmax(-ndtri(np.minimum(above, 1)) - WET_SCORES[0], 0) / np.diff(WET_SCORES[:2])
        left = np.minimum(place.astype(np.intp), len(WET_SCORES) - 2)
        roots = _cube_roots()
        index = left + len(WET_SCORES) * self._row
        low = roots[index]
        root = low + (place - left) * (roots[index + 1] - low)
        return root * root * root * self.wet * np.heaviside(1 - above, 0)

    def moments(self, mean: Array, std: Array) -> tuple[Array, Array, Array]:
        """Where the score is Gaussian: the amount's mean, its spread, and its slope on the score.

        The quadrature covers only the wet scores, as the amount has a kink where they begin.
        """
        std = np.maximum(std, 1e-9)
        first = ((ndtri(self.dry) - mean) / std).clip(-REACH, 2 * REACH)
        half = (first.clip(0) + REACH - first) / 2
        # Sums about the median keep a small spread exact.
        median = self.amount(mean)
        dry = ndtr(first) * (first > -REACH)
        shift = -dry * median
        squares = dry * median**2
        slope = median * np.exp(-(first**2) / 2) / np.sqrt(2 * np.pi)
        for node, weight in zip(*NODES, strict=True):
            t = first + half * (node + 1)
            gap = self.amount(mean + std * t) - median
            part = weight / np.sqrt(2 * np.pi) * half * np.exp(-(t**2) / 2) * gap
            shift = shift + part
            squares = squares + part * gap
            slope = slope + part * t
        return (median + shift).clip(0), np.sqrt((squares - shift**2).clip(0)), slope / std

    @property
    def _row(self) -> Array:
        steps = np.log(self.shape / SHAPES[0]) / np.log(SHAPES[1] / SHAPES[0])
        return np.rint(np.fmax(steps, 0)).clip(max=len(SHAPES) - 1).astype(np.intp)


def shape_of(log_gap: Array) -> Array:
    """From log(mean) - mean(log), by Minka's approximation to the maximum of the likelihood."""
    gap = log_gap.clip(1e-6)
    return ((3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)).clip(*SHAPES[[0, -1]])


def below(limit: Array, mean: Array, std: Array, uniform: Array) -> Array:
    """Draws from a Gaussian that is cut off above `limit`."""
    return mean + std * ndtri_exp(np.log(uniform) + log_ndtr((limit - mean) / std))


@cache
def _cube_roots() -> Array:
    """Of a gamma variable of mean one, which makes it nearly linear in its score."""
    return np.cbrt(gammainccinv(SHAPES[:, None], ndtr(-WET_SCORES)) / SHAPES[:, None]).ravel()
