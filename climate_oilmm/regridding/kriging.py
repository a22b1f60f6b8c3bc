"""Ordinary kriging of sites with heights: a covariance learned from fields, and its weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtri, stdtrit

from climate_oilmm.core.kriging import ordinary_kriging
from climate_oilmm.core.threads import map_threads
from climate_oilmm.regridding.sharing import JointCovariance
from climate_oilmm.regridding.sites import ADJACENT, Sites, rows_to_map, taper

# The likelihood is that of a few compact blocks of sites, which bounds its cubic cost.
BLOCK_SIZE = 128
MAX_BLOCKS = 12
# The most targets at a time, and sources around them, so that their matrices take a few megabytes.
BATCH_TARGETS = 1200
BATCH_SOURCES = 300
# Weather systems are about this many times wider than deep: the buoyancy frequency over Coriolis's.
WEATHER_ASPECT = 100.0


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

    def variance(self, z: np.ndarray) -> np.ndarray:
        """Give the variance of a site, in units of ``scale``."""
        # The jitter keeps the matrix of sites at one position regular, however small the nugget.
        return (self.regional + 1 + self.lapse * z**2) * (1 + 1e-8) + self.nugget

    def among(self, distance: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Give the covariance matrix (n, n) of sites with heights (n,)."""
        matrix = self.between(distance, z[:, None], z)
        np.fill_diagonal(matrix, self.variance(z))
        return matrix

    def with_gradients(self, distance: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give ``among``, and its derivatives (7, n, n) in the logarithms of the parameters."""
        regional, local, lapse = self._parts(distance, z[:, None], z)
        far = distance / self.regional_length
        across = (distance / self.local_length) ** 2
        up = ((z[:, None] - z) / self.local_height) ** 2
        decay = local / np.sqrt(across + up + 1e-300)
        of_regional = [regional, regional * far**2 / (1 + far)]
        of_lapse = [lapse, lapse * distance / self.lapse_length]
        of_nugget = self.nugget * np.eye(len(z))
        matrix = regional + local + lapse
        np.fill_diagonal(matrix, self.variance(z))
        return matrix, np.stack([*of_regional, decay * across, decay * up, *of_lapse, of_nugget])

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


def learn_covariance(
    sites: Sites, fields: np.ndarray, independent: float, aspect: float
) -> Covariance:
    """Find the most probable covariance of fields (k, n), each with an unknown constant mean.

    Compact blocks of sites are taken as independent, so the cost is bounded. The fields count
    as ``independent`` draws against a unit normal prior on each log parameter, which decides
    where there are few sites. The local part is at most ``aspect`` times wider than deep.
    """
    parts = _halved(sites.position, np.arange(len(sites)), lambda part: len(part) <= BLOCK_SIZE)
    blocks = []
    for chosen in np.linspace(0, len(parts) - 1, min(len(parts), MAX_BLOCKS)):
        members = parts[round(chosen)]
        values = fields[:, members] - fields[:, members].mean(axis=1, keepdims=True)
        position = sites.position[members]
        scatter = values.T @ values / len(values)
        blocks.append((cdist(position, position), sites.height[members], scatter))
    extent = max(float(np.median([distance.mean() for distance, _, _ in blocks])), 1.0)
    prior = np.log([3.0, extent, extent / 2, 2.0, 0.3, extent, 0.1])
    if not any(scatter.any() for _, _, scatter in blocks):
        return replace(Covariance(*np.exp(prior)), scale=0.0)

    # The search has the local part's aspect in place of its depth, so that a bound can hold it.
    # This matrix goes either way.
    swap = np.eye(len(prior))
    swap[3, 2:4] = 1, -1

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = swap @ point
        value, gradient, _ = restricted_deviance(logs, blocks)
        offset = logs - prior
        return value + offset @ offset / independent, (gradient + 2 * offset / independent) @ swap

    start = swap @ prior
    start[3] = min(start[3], np.log(aspect))
    bounds = start[:, None] + [-9, 9]
    bounds[3, 1] = min(bounds[3, 1], np.log(aspect))
    options = {"maxiter": 60, "ftol": 1e-10, "gtol": 1e-2}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    logs = swap @ best.x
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
    determinant_gradient, misfit_gradient = np.zeros((2, len(logs)))
    for distance, z, scatter in blocks:
        matrix, gradients = covariance.with_gradients(distance, z)
        root = np.linalg.cholesky(matrix)
        inverse_root = dtrtri(root, lower=True)[0]
        inverse = inverse_root.T @ inverse_root
        total = inverse.sum(axis=1)
        precision = inverse - np.outer(total, total) / total.sum()  # of the contrasts
        gradients = gradients.reshape(len(logs), -1)
        log_determinant += 2 * np.log(root.diagonal()).sum() + np.log(total.sum())
        misfit += float(np.vdot(precision, scatter))
        determinant_gradient += gradients @ precision.ravel()
        misfit_gradient -= gradients @ (precision @ scatter @ precision).ravel()
    value = log_determinant + contrasts * np.log(misfit / size)
    return value, determinant_gradient + contrasts * misfit_gradient / misfit, misfit / contrasts


def _halved(
    position: np.ndarray, members: np.ndarray, is_small: Callable[[np.ndarray], bool]
) -> list[np.ndarray]:
    """Halve some sites along their widest axis, until each part is small."""
    if is_small(members):
        return [members]
    along = position[members, np.ptp(position[members], axis=0).argmax()]
    halves = np.array_split(members[np.argsort(along, kind="stable")], 2)
    return [part for half in halves for part in _halved(position, half, is_small)]


def krige(
    sources: Sites,
    targets: Sites,
    fields: np.ndarray,
    *,
    independent: float,
    noise: np.ndarray | None = None,
    neighbours: int = 20,
    aspect: float = np.inf,
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray, JointCovariance]:
    """Give the map (q, p) that interpolates fields like these (k, p), and its error variance.

    The variance is in two parts: what near targets share, and what is each one's own. Last comes
    the covariance that was learned. All heights must be known. ``noise`` is a further variance of
    each source's value, and ``independent`` is the number of draws that the fields are worth.
    ``aspect`` is the most km of distance that a km of height may count as.
    """
    noise = np.zeros(len(sources)) if noise is None else noise
    base = np.median(sources.height)
    sources = Sites(sources.position, sources.height - base)
    targets = Sites(targets.position, targets.height - base)
    exact = noise == 0 if np.count_nonzero(noise == 0) > 2 else slice(None)
    covariance = learn_covariance(sources[exact], fields[:, exact], independent, aspect)
    noise = noise / (covariance.scale or 1.0)

    if len(sources) <= 2 * neighbours:
        neighbours = len(sources)  # few sources lie far apart, and dropping one would show
    distance, index = sources.nearest(targets, neighbours)
    scale = np.zeros(len(targets))
    if covariance.scale > 0:
        # One covariance serves mountains and plains alike, but their errors differ. So each source
        # is kriged from the others, and its squared error set against the expected one.
        others = sources.neighbours(neighbours)
        left_out, expected = solve_neighbourhoods(covariance, sources, sources, others, noise)
        errors = fields.T - rows_to_map(others, left_out, len(sources)) @ fields.T
        misfit = np.mean(errors**2, axis=1) / (expected + noise)
        # The mean of the whole network counts as much as one ring of neighbours.
        closeness = taper(distance)
        local = np.einsum("qk,qk->q", closeness, misfit[index]) + ADJACENT * misfit.mean()
        scale = local / (closeness.sum(axis=1) + ADJACENT)
        # The scale is estimated from few sites, so errors follow Student's t.
        freedom = max((len(sources) - 1) * independent, 2)
        scale *= (stdtrit(freedom, 0.95) / ndtri(0.95)) ** 2
    own = covariance.nugget
    # Sorted, equal sets of neighbours are equal rows.
    index.sort()
    weights, variance = solve_neighbourhoods(covariance, sources, targets, index, noise)

    def joint(new: Sites, known: Sites) -> np.ndarray:
        position = np.vstack([new.position, known.position])
        matrix = covariance.among(cdist(position, position), np.r_[new.height, known.height] - base)
        return matrix - own * np.diag(np.arange(len(position)) < len(new))

    mapping = rows_to_map(index, weights, len(sources))
    return mapping, scale * (variance - own), scale * own, joint


def solve_neighbourhoods(
    covariance: Covariance, sources: Sites, targets: Sites, index: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the weights (q, k) of the sources ``index``, and the variance in units of the scale."""
    weights = np.empty(index.shape)
    variance = np.empty(len(index))

    def is_small(rows: np.ndarray) -> bool:
        n_sources = np.count_nonzero(np.bincount(index[rows].ravel()))
        return len(rows) <= BATCH_TARGETS and bool(n_sources <= BATCH_SOURCES)

    def solve(rows: np.ndarray) -> None:
        used = np.bincount(index[rows].ravel(), minlength=len(sources)) > 0
        members = (used.cumsum() - 1)[index[rows]]
        near = sources[used]
        table = covariance.among(cdist(near.position, near.position), near.height)
        table += np.diag(noise[used])
        # The cells of a fine grid share their neighbours, and so the costly factorisation.
        keys = members.view(f"V{members[0].nbytes}").ravel()
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        distinct = np.ascontiguousarray(members[first].T)
        among = table.take(distinct[:, None] * len(near) + distinct)

        batch = targets[rows]
        distance = np.take_along_axis(cdist(batch.position, near.position), members, axis=1)
        cross = covariance.between(distance, near.height[members], batch.height[:, None])
        prior_variance = covariance.variance(batch.height)
        found, variance[rows] = ordinary_kriging(among, cross.T.copy(), prior_variance, group)
        weights[rows] = found.T

    map_threads(solve, _halved(targets.position, np.arange(len(targets)), is_small))
    return weights, np.maximum(variance, covariance.nugget)
