"""The spatial covariance that kriging uses, learned from fields by restricted likelihood."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from climate_oilmm.regridding.sites import Sites

BLOCK_SIZE = 128
MAX_BLOCKS = 12
PRIOR_WIDTH = 1.0  # of each log parameter
JITTER = 1e-8


@dataclass(frozen=True)
class Covariance:
    """A sum of four parts, in the distance d and the heights z of two sites.

    - regional: Matern 3/2 in d;
    - local: exponential in a distance that counts the difference in height too;
    - lapse: z z' times an exponential in d, which is a lapse rate that varies from place to place;
    - nugget: what is a site's own, and no neighbour shares.

    The parts' sizes are relative to the local one, and ``scale`` turns them into a variance.
    """

    regional: float
    regional_length: float
    local_length: float
    local_height: float
    lapse: float
    lapse_length: float
    nugget: float
    scale: float = 1.0

    def between(self, distance: np.ndarray, z: np.ndarray, other_z: np.ndarray) -> np.ndarray:
        """Give the covariance of distinct sites, in units of ``scale``."""
        regional, local, lapse = self._parts(distance, z, other_z)
        return regional + local + lapse

    def own(self, z: np.ndarray) -> np.ndarray:
        """Give the variance of a site, in units of ``scale``."""
        return (self.regional + 1 + self.lapse * z**2) * (1 + JITTER) + self.nugget

    def among(self, distance: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give the covariance matrices (..., n, n) of sites with heights (..., n)."""
        matrix = self.between(distance, z[..., :, None], z[..., None, :])
        np.einsum("...ii->...i", matrix)[...] = self.own(z)
        return matrix

    def slopes(self, distance: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give the derivatives (7, n, n) of ``among`` in the logarithms of the parameters."""
        regional, local, lapse = self._parts(distance, z[:, None], z)
        far = distance / self.regional_length
        across = (distance / self.local_length) ** 2
        up = ((z[:, None] - z) / self.local_height) ** 2
        decay = local / np.sqrt(across + up + 1e-300)
        return np.stack(
            [
                regional,
                regional * far**2 / (1 + far),
                decay * across,
                decay * up,
                lapse,
                lapse * distance / self.lapse_length,
                self.nugget * np.eye(len(z)),
            ]
        )

    def _parts(
        self, distance: np.ndarray, z: np.ndarray, other_z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        far = distance / self.regional_length
        near = (distance / self.local_length) ** 2 + ((z - other_z) / self.local_height) ** 2
        return (
            self.regional * (1 + far) * np.exp(-far),
            np.exp(-np.sqrt(near)),
            self.lapse * z * other_z * np.exp(-distance / self.lapse_length),
        )


def learn_covariance(sites: Sites, fields: np.ndarray, independent: float) -> Covariance:
    """Find the most probable covariance of fields (k, n), each with an unknown constant mean.

    Compact blocks of sites are taken as independent, so the cost is bounded. The fields count
    as ``independent`` draws against a weak prior, which decides where there are few sites.
    """
    blocks = []
    for members in _blocks(sites.position):
        values = fields[:, members] - fields[:, members].mean(axis=1, keepdims=True)
        position = sites.position[members]
        scatter = values.T @ values / len(values)
        blocks.append((cdist(position, position), sites.height[members], scatter))
    extent = max(float(np.median([distance.mean() for distance, _, _ in blocks])), 1.0)
    prior = np.log([3.0, extent, extent / 2, 2.0, 0.3, extent, 0.1])
    if not any(scatter.any() for _, _, scatter in blocks):
        return replace(Covariance(*np.exp(prior)), scale=0.0)

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient, _ = restricted_deviance(logs, blocks)
        pull = (logs - prior) / PRIOR_WIDTH**2 / independent
        return value + pull @ (logs - prior), gradient + 2 * pull

    bounds = [(centre - 9, centre + 9) for centre in prior]
    options = {"maxiter": 60, "ftol": 1e-10, "gtol": 1e-2}
    logs = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return replace(Covariance(*np.exp(logs)), scale=restricted_deviance(logs, blocks)[2])


def restricted_deviance(
    logs: np.ndarray, blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[float, np.ndarray, float]:
    """Give -2 log likelihood per field at the best scale, its gradient, and that scale.

    Each block is its distances, heights and scatter matrix. Terms free of ``logs`` are dropped.
    """
    covariance = Covariance(*np.exp(logs))
    size = sum(np.trace(scatter) for _, _, scatter in blocks)
    contrasts = sum(len(z) - 1 for _, z, _ in blocks)
    log_determinant = misfit = 0.0
    determinant_slope, misfit_slope = np.zeros((2, len(logs)))
    for distance, z, scatter in blocks:
        matrix = covariance.among(distance, z)
        inverse = np.linalg.inv(matrix)
        total = inverse.sum(axis=1)
        precision = inverse - np.outer(total, total) / total.sum()  # blind to a constant
        slopes = covariance.slopes(distance, z).reshape(len(logs), -1)
        log_determinant += np.linalg.slogdet(matrix)[1] + np.log(total.sum())
        misfit += float(np.vdot(precision, scatter))
        determinant_slope += slopes @ precision.ravel()
        misfit_slope -= slopes @ (precision @ scatter @ precision).ravel()
    value = log_determinant + contrasts * np.log(misfit / size)
    return value, determinant_slope + contrasts * misfit_slope / misfit, misfit / contrasts


def _blocks(position: np.ndarray) -> list[np.ndarray]:
    """Halve the sites along their widest axis until the parts are small; keep an even choice."""
    blocks = [np.arange(len(position))]
    while len(blocks[0]) > BLOCK_SIZE:
        halves = []
        for members in blocks:
            along = position[members, np.ptp(position[members], axis=0).argmax()]
            halves += np.array_split(members[np.argsort(along, kind="stable")], 2)
        blocks = halves
    chosen = np.linspace(0, len(blocks) - 1, min(len(blocks), MAX_BLOCKS))
    return [blocks[round(i)] for i in chosen]
