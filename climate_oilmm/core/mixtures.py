"""Probabilities and quantiles of equal mixtures of Gaussians that share one spread."""

import numpy as np
from scipy.special import ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.compiling import compiled

# A component this many standard deviations away contributes exactly nothing or everything.
FAR = 7.0
# The normal distribution and its density at nodes. A Taylor series from the nearest one is right
# to 1e-11, and several times as fast as the error function.
_NODES_A_UNIT = 128
_NODES = np.arange(-FAR, FAR + 0.1, 1 / _NODES_A_UNIT)
_TABLE = np.column_stack([ndtr(_NODES), np.exp(-(_NODES**2) / 2) / np.sqrt(2 * np.pi)])


@compiled
def _below(centres: Array, spread: float, x: float) -> tuple[float, float]:
    """P(value < x), and the density at x."""
    probability = 0.0
    density = 0.0
    inverse = 1 / (spread + 1e-300)
    for centre in centres:
        z = (x - centre) * inverse
        if z > FAR:
            probability += 1.0
        elif z > -FAR:
            node = int((z + FAR) * _NODES_A_UNIT + 0.5)
            at = node / _NODES_A_UNIT - FAR
            height = _TABLE[node, 1]
            step = z - at
            bend = step * (step * (at * at - 1) * (1 / 6) - at / 2)
            probability += _TABLE[node, 0] + height * step * (1 + bend)
            density += height * (1 - at * step)
    return probability / len(centres), density * inverse / len(centres)


@compiled
def probability_below(centres: Array, spread: Array, x: Array) -> Array:
    """`centres` is (place, component)."""
    out = np.empty(len(x))
    for j in range(len(x)):
        out[j] = _below(centres[j], spread[j], x[j])[0]
    return out


@compiled
def quantile(centres: Array, spread: Array, level: float, guess: Array) -> Array:
    """Newton's method from `guess`, falling back on bisection."""
    out = np.empty(len(guess))
    for j in range(len(guess)):
        low = centres[j, 0]
        high = centres[j, 0]
        for centre in centres[j]:
            low = min(low, centre)
            high = max(high, centre)
        low = low - FAR * spread[j]
        high = high + FAR * spread[j]
        tolerance = 1e-6 * (high - low)
        x = min(max(guess[j], low), high)
        while high - low > tolerance:
            probability, density = _below(centres[j], spread[j], x)
            if probability < level:
                low = x
            else:
                high = x
            step = (level - probability) / density if density > 0 else high - low + tolerance
            if abs(step) < tolerance:
                x += step
                break
            x = x + step if low < x + step < high else (low + high) / 2
        out[j] = x
    return out
