"""The free parameters of the basis: a rotation of the leading EOFs, and a shear for a general H.

Any H in their span is a rotation followed by adding earlier modes to later ones, up to the scale
of its columns. Neither changes |H'H|, so that term of the likelihood stays constant.
"""

import numpy as np

from climate_oilmm.core.arrays import Array

# Weak priors: radians from the start, and standard deviations of one mode added to another.
ANGLE_WIDTH = 0.3
SHEAR_WIDTH = 1.0


class Rotation:
    """Each parameter is scaled by its curvature: across the subspace it is stiff, within it flat.

    `variances` are those of the K scores. `noise` is s2, where the subspace itself may move.
    """

    def __init__(
        self, variances: Array, m: int, n: int, noise: float, orthogonal: bool, angle_width: float
    ) -> None:
        self.size = len(variances)
        self.m = m
        rows, columns = np.tril_indices(self.size, -1)
        self.angles = rows[columns < m], columns[columns < m]
        later = variances[self.angles[0]]
        earlier = variances[self.angles[1]]
        contrast = (earlier - later) ** 2 / (earlier * later)
        across = np.abs(earlier - later) / noise + later / earlier
        curvature = n * np.where(self.angles[0] < m, 0.1 + 0.1 * contrast, across)
        self.angle_scale = (curvature + angle_width**-2) ** -0.5
        self.shears = np.triu_indices(0 if orthogonal else m, 1)
        self.shear_unit = np.sqrt(variances[self.shears[1]] / variances[self.shears[0]])
        self.shear_scale = (n / 4 + SHEAR_WIDTH**-2) ** -0.5
        self.split = len(self.angle_scale)
        self.precision = np.append(
            (self.angle_scale / angle_width) ** 2,
            np.full(len(self.shear_unit), (self.shear_scale / SHEAR_WIDTH) ** 2),
        )

    def __len__(self) -> int:
        return len(self.precision)

    def matrices(self, point: Array) -> tuple[Array, Array]:
        """The K x K Cayley rotation, and the m x m shear."""
        skew = np.zeros((self.size, self.size))
        identity = np.eye(self.size)
        skew[self.angles] = point[: self.split] * self.angle_scale / 2
        skew -= skew.T.copy()
        shear = np.eye(self.m)
        shear[self.shears] = point[self.split :] * self.shear_scale * self.shear_unit
        return np.linalg.solve(identity - skew, identity + skew), shear

    def pull_back(self, turn: Array, by_turn: Array, by_shear: Array) -> Array:
        # (I - skew)^-1 = (I + turn) / 2
        half = (np.eye(self.size) + turn).T
        by_skew = half @ by_turn @ half / 2
        by_angles = (by_skew - by_skew.T)[self.angles] * self.angle_scale / 2
        return np.append(by_angles, by_shear[self.shears] * self.shear_scale * self.shear_unit)

    def combined(self, point: Array) -> Array:
        """The K x K matrix that takes scores to the modes, followed by the other factors."""
        turn, shear = self.matrices(point)
        turn[:, : self.m] = turn[:, : self.m] @ shear
        return turn
