"""Learn the basis together with the latent model, at a cost free of the number of outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from climate_oilmm.core.arrays import LOG_2PI, Array
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.threads import one_blas_thread

# A weak prior on each angle, in radians from the start.
ANGLE_WIDTH = 0.3
# And on each shear, in standard deviations of one mode added to another.
SHEAR_WIDTH = 1.0
# Only a search that fails to converge gets this far.
MAX_ITERATIONS = 300
# The search ends when PATIENCE iterations together gain less than TOLERANCE nats a mode.
PATIENCE = 10
TOLERANCE = 0.01
# The likelihood grows with the record, and beyond this many steps so does the tolerance.
TOLERANCE_STEPS = 250
# As a share of the total variance: keeps log s2 finite for outputs without noise.
NOISE_FLOOR = 1e-12


@dataclass(frozen=True)
class Complement:
    """What lies outside the scores: its sum of squares, n (p - m), and log|S| of the noise."""

    squares: float
    values: int
    log_volume: float = 0.0


@dataclass(frozen=True)
class Mixing:
    """scores @ `matrix` gives the modes, of which there is `evidence`, and then other factors.

    `level` is s2, where there was a complement, and `outside` the log density of that complement.
    """

    matrix: Array
    process: Process
    evidence: Evidence
    learned: bool
    level: float = 0.0
    outside: float = 0.0


class Rotation:
    """The free parameters of the basis: a rotation of the EOFs, and a shear for a general H.

    Any H in their span is a rotation followed by adding earlier modes to later ones, up to the
    scale of its columns. Neither changes |H'H|, so that term of the likelihood stays constant.
    Each parameter is scaled by its curvature: across the subspace it is stiff, within it flat.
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
        """The gradient by the parameters, from those by the two matrices."""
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


class JointObjective:
    """The log likelihood, up to a constant, plus the priors. s2 is at its best value throughout."""

    def __init__(
        self,
        scores: Array,
        m: int,
        complement: Complement | None,
        orthogonal: bool,
        term: Callable[[Array, Array], tuple[float, Array, Array]],
        angle_width: float = ANGLE_WIDTH,
    ) -> None:
        self.scores = scores
        self.m = m
        self.term = term
        # Under a narrow prior the objective is close to a round bowl, and holds no surprises.
        self.patience = PATIENCE if angle_width > 0.05 else 2
        self.complement = complement or Complement(1.0, 0)
        self.gram = scores.T @ scores
        self.floor = self.complement.squares + NOISE_FLOOR * np.trace(self.gram)
        self.start = self.floor + np.trace(self.gram[m:, m:])
        noise = self.start / max(self.complement.values, 1)
        variances = np.diag(self.gram) / len(scores) + 1e-300
        self.rotation = Rotation(variances, m, len(scores), noise, orthogonal, angle_width)

    def __call__(self, point: Array) -> tuple[float, Array]:
        m = self.m
        rotation = self.rotation
        own = point[: len(rotation)]
        others = point[len(rotation) :]
        turn, shear = rotation.matrices(own)
        turned = self.scores @ turn[:, :m]
        value, by_others, by_modes = self.term(others, turned @ shear)
        outside = self.gram @ turn[:, m:]
        squares = self.floor + np.vdot(turn[:, m:], outside)
        value -= self.complement.values / 2 * np.log(squares / self.start)
        by_turn = np.hstack(
            [self.scores.T @ by_modes @ shear.T, -self.complement.values / squares * outside]
        )
        by_own = rotation.pull_back(turn, by_turn, turned.T @ by_modes) - rotation.precision * own
        return value - rotation.precision @ own**2 / 2, np.append(by_own, by_others)

    def maximise(self, others: int, tick: Callable[[], object]) -> tuple[Array, Array, bool]:
        """The matrix for `Mixing`, the latent's parameters, and whether the search converged."""
        history: list[float] = []
        enough = TOLERANCE * self.m * max(1, len(self.scores) / TOLERANCE_STEPS)

        def cost(point: Array) -> tuple[float, Array]:
            value, gradient = self(point)
            return -value, -gradient

        def watch(intermediate_result: OptimizeResult) -> None:
            history.append(intermediate_result.fun)
            tick()
            if len(history) > self.patience and history[-self.patience - 1] - history[-1] < enough:
                raise StopIteration

        split = len(self.rotation)
        point = np.zeros(split + others)
        if len(point):
            options = {"maxiter": MAX_ITERATIONS, "maxcor": 30, "ftol": 0.0, "gtol": 1e-4}
            point = minimize(
                cost, point, jac=True, method="L-BFGS-B", callback=watch, options=options
            ).x
        return self.rotation.combined(point[:split]), point[split:], len(history) < MAX_ITERATIONS


@one_blas_thread()
def learn_mixing(
    process: Process,
    x: Array,
    evidence: Evidence,
    m: int,
    *,
    complement: Complement | None = None,
    learn_basis: bool = True,
    orthogonal: bool = True,
    angle_width: float = ANGLE_WIDTH,
    tick: Callable[[], object] = lambda: None,
) -> Mixing:
    """`x` is (n, d), sorted where d is one, and `evidence` is about orthonormal scores.

    With a `complement`, there may be more scores than modes, and the subspace moves among them.
    """
    matrix = np.eye(len(evidence.prior))
    known = evidence.mapped(matrix[:, :m])
    process = process.fit(x, known)
    tick()
    term = process.term(x, known) if learn_basis else None
    # Each round centres the rotation's prior anew.
    for number in range(term.rounds + 2 * (not orthogonal) if term else 0):
        assert term is not None
        scores = evidence.mean @ matrix
        scores[:, :m] = term.modes
        # After a shear the subspace is fixed, and the scores are no longer orthonormal.
        moving = complement if orthogonal or not number else None
        joint = JointObjective(
            scores if moving else scores[:, :m], m, moving, orthogonal, term, angle_width
        )
        change, point, converged = joint.maximise(term.size, tick)
        matrix[:, : len(change)] = matrix[:, : len(change)] @ change
        known = evidence.mapped(matrix[:, :m])
        process = term.finished(point, known, converged)
        term = process.term(x, known)
    if complement is None:
        return Mixing(matrix, process, known, term is not None)
    level = (complement.squares + np.sum((evidence.mean @ matrix[:, m:]) ** 2)) / complement.values
    outside = len(x) * complement.log_volume + complement.values * (1 + LOG_2PI + np.log(level))
    return Mixing(matrix, process, known, term is not None, level, -outside / 2)
