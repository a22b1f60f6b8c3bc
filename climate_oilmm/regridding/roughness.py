"""How much gridded fields vary between their cells, which sets the error of interpolating them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

# Each stencil is the offsets of the cells whose mean stands in for the one in the middle.
Stencil = tuple[tuple[int, int], ...]
MIDPOINTS: tuple[Stencil, ...] = (
    ((-1, 0), (1, 0)),
    ((0, -1), (0, 1)),
    ((-1, -1), (-1, 1), (1, -1), (1, 1)),
)
STEPS: tuple[Stencil, ...] = (((1, 0),), ((0, 1),))


@dataclass(frozen=True)
class Roughness:
    """Mean squares around each of p cells.

    Attributes
    ----------
    midpoint : (p, 3)
        The error of interpolating halfway along the first dimension, the second, and both.
    step : (p,)
        The difference between adjacent cells.
    power : float
        The error grows as the spacing to this power: 1 for a random walk, 4 for a smooth field.
    """

    midpoint: np.ndarray
    step: np.ndarray
    power: float

    @classmethod
    def measure(
        cls,
        fields: np.ndarray,
        shape: tuple[int, int],
        *,
        rate: np.ndarray | None = None,
        height: np.ndarray | None = None,
    ) -> "Roughness":
        """Measure fields (k, p), leaving out what a lapse ``rate`` (k, p) explains by ``height``.

        Nothing is known between the cells. So interpolate each cell from those one and two
        cells away, and carry the ratio of the two errors one halving further.
        """

        def mean_square(stencil: Stencil, spacing: int = 1) -> np.ndarray:
            miss = _miss(stencil, spacing, shape)
            if rate is None or height is None:
                squares = (miss(field) ** 2 for field in fields)
            else:
                rise = np.nan_to_num(miss(height))
                squares = ((miss(f) - r * rise) ** 2 for f, r in zip(fields, rate, strict=True))
            return sum(squares, np.zeros(fields.shape[1])) / len(fields)

        near = np.stack([mean_square(stencil) for stencil in MIDPOINTS])
        far = np.stack([mean_square(stencil, 2) for stencil in MIDPOINTS[:2]])
        both = np.isfinite(far) & (far > 0) & (near[:2] > 0)
        ratio = far[both].sum() / near[:2][both].sum() if both.any() else 2.0
        power = float(np.clip(np.log2(ratio), 0.25, 4))

        steps = [
            _spread(mean_square(stencil), shape, np.zeros(fields.shape[1])) for stencil in STEPS
        ]
        # A grid too small for a stencil is taken to be a random walk.
        fallbacks = [steps[0] / 2, steps[1] / 2, (steps[0] + steps[1]) / 3]
        midpoint = [_spread(m, shape, f) for m, f in zip(near, fallbacks, strict=True)]
        return cls(np.stack(midpoint, axis=1) / 2**power, (steps[0] + steps[1]) / 2, power)

    def shares(self, fractions: np.ndarray) -> np.ndarray:
        """Give the share (q, 3) of each midpoint error at these fractions (q, 2) of a cell."""
        # The exponent is exact for a random walk (1) and for a smooth field (2).
        exponent = min(self.power, (self.power + 2) / 3)
        first, second = ((4 * fractions * (1 - fractions)) ** exponent).T
        return np.stack([first * (1 - second), second * (1 - first), first * second], axis=1)


def _miss(
    stencil: Stencil, spacing: int, shape: tuple[int, int]
) -> Callable[[np.ndarray], np.ndarray]:
    """Give the function from a field to its difference from the stencil's mean, NaN at edges."""

    def miss(field: np.ndarray) -> np.ndarray:
        padded = np.full((shape[0] + 2 * spacing, shape[1] + 2 * spacing), np.nan)
        padded[spacing:-spacing, spacing:-spacing] = field.reshape(shape)
        starts = (((1 + i) * spacing, (1 + j) * spacing) for i, j in stencil)
        total = sum(padded[i : i + shape[0], j : j + shape[1]] for i, j in starts)
        return field - np.ravel(total) / len(stencil)

    return miss


def _spread(squares: np.ndarray, shape: tuple[int, int], fallback: np.ndarray) -> np.ndarray:
    """Give edges and coasts the nearest measured value, then average over adjacent cells."""
    lacking = np.isnan(squares).reshape(shape)
    if lacking.all():
        return fallback
    nearest = ndimage.distance_transform_edt(lacking, return_distances=False, return_indices=True)
    window = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return ndimage.convolve(squares.reshape(shape)[tuple(nearest)], window, mode="nearest").ravel()
