"""Ordinary kriging of sites with heights: a covariance learned from fields, and its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import ndtri, stdtrit

from climate_oilmm.core.kriging import ordinary_kriging
from climate_oilmm.core.threads import map_threads
from climate_oilmm.regridding.sharing import shared_error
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
    """A sum of three parts, in the distance and the difference in height of two sites.

    - regional: Matern 3/2 in the distance;
    - local: exponential in a distance that counts the difference in height too;
    - nugget: what is a site's own, and no neighbour shares.

    The parts' sizes are relative to the local one, and so are the covariances given here.
    """

    regional: float
    regional_length: float
    local_length: float
    local_height: float
    nugget: float

    @property
    def variance(self) -> float:
        # The jitter keeps the matrix of sites at one position regular, however small the nugget.
        return (self.regional + 1) * (1 + 1e-8) + self.nugget

    def between(self, distance: np.ndarray, rise: np.ndarray) -> np.ndarray:
        """Give the covariance of distinct sites."""
        far = distance / self.regional_length
        near = (distance / self.local_length) ** 2 + (rise / self.local_height) ** 2
        return self.regional * (1 + far) * np.exp(-far) + np.exp(-np.sqrt(near))

    def among(self, distance: np.ndarray, rise: np.ndarray) -> np.ndarray:
        """Give the covariance matrix of sites with these `separations`."""
        matrix = self.between(distance, rise)
        np.fill_diagonal(matrix, self.variance)
        return matrix

    def joint(self, new: Sites, known: Sites) -> np.ndarray:
        """Give that of new sites, without their own nuggets, followed by known ones."""
        matrix = self.among(*(new + known).separations())
        return matrix - self.nugget * np.diag(np.arange(len(matrix)) < len(new))

    def gradients(self, distance: np.ndarray, rise: np.ndarray) -> np.ndarray:
        """Give the derivatives (5, n, n) of ``among`` in the logarithms of the parameters."""
        far = distance / self.regional_length
        across = (distance / self.local_length) ** 2
        up = (rise / self.local_height) ** 2
        near = np.sqrt(across + up + 1e-300)
        regional = self.regional * np.exp(-far)
        local = np.exp(-near) / near
        of_regional = regional * (1 + far), regional * far**2
        return np.stack([*of_regional, local * across, local * up, self.nugget * np.eye(len(rise))])


def learn_covariance(
    sites: Sites, fields: np.ndarray, independent: float, aspect: float
) -> tuple[Covariance, float]:
    """Find the most probable covariance of fields (k, n) with unknown means, and its scale.

    Compact blocks of sites are taken as independent, so the cost is bounded. The fields count
    as ``independent`` draws against a unit normal prior on each log parameter, which decides
    where there are few sites. The local part is at most ``aspect`` times wider than deep.
    """
    parts = _halved(sites.position, np.arange(len(sites)), lambda part: len(part) <= BLOCK_SIZE)
    blocks = []
    for chosen in np.linspace(0, len(parts) - 1, min(len(parts), MAX_BLOCKS)):
        members = parts[round(chosen)]
        values = fields[:, members] - fields[:, members].mean(axis=1, keepdims=True)
        blocks.append((*sites[members].separations(), values.T @ values / len(values)))
    extent = max(float(np.median([distance.mean() for distance, _, _ in blocks])), 1.0)
    prior = np.log([3.0, extent, extent / 2, 2.0, 0.1])
    if not any(scatter.any() for _, _, scatter in blocks):
        return Covariance(*np.exp(prior)), 0.0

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
    return Covariance(*np.exp(logs)), restricted_deviance(logs, blocks)[2]


def restricted_deviance(
    logs: np.ndarray, blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[float, np.ndarray, float]:
    """Give -2 log likelihood per field at the best scale, its gradient, and that scale.

    Each block is its separations and scatter matrix. Terms free of ``logs`` are dropped.
    """
    covariance = Covariance(*np.exp(logs))
    size = sum(np.trace(scatter) for _, _, scatter in blocks)
    contrasts = sum(len(scatter) - 1 for _, _, scatter in blocks)
    log_determinant = misfit = 0.0
    determinant_gradient, misfit_gradient = np.zeros((2, len(logs)))
    for distance, rise, scatter in blocks:
        root = np.linalg.cholesky(covariance.among(distance, rise))
        inverse_root = dtrtri(root, lower=True)[0]
        inverse = inverse_root.T @ inverse_root
        total = inverse.sum(axis=1)
        precision = inverse - np.outer(total, total) / total.sum()  # of the contrasts
        gradients = covariance.gradients(distance, rise).reshape(len(logs), -1)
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


class Kriged(NamedTuple):
    """The `map` (q, p), and the variance (q,) of the error that near targets share, and not."""

    map: sparse.csr_array
    shared: np.ndarray
    own: np.ndarray
    covariance: Covariance

    def error(self, sources: Sites, targets: Sites) -> sparse.csr_array:
        """Give both errors as loadings on shocks."""
        shared = shared_error(self.map, self.shared, sources, targets, self.covariance.joint)
        return sparse.hstack([shared, sparse.diags_array(np.sqrt(self.own))], format="csr")


def krige(
    sources: Sites,
    targets: Sites,
    fields: np.ndarray,
    *,
    independent: float,
    noise: np.ndarray | None = None,
    neighbours: int = 20,
    aspect: float = np.inf,
) -> Kriged:
    """Learn how to interpolate fields like these (k, p). All heights must be known.

    ``noise`` is a further variance of each source's value. The rest is for `learn_covariance`.
    """
    noise = np.zeros(len(sources)) if noise is None else noise
    exact = noise == 0 if np.count_nonzero(noise == 0) > 2 else slice(None)
    covariance, size = learn_covariance(sources[exact], fields[:, exact], independent, aspect)
    noise = noise / (size or 1.0)

    if len(sources) <= 2 * neighbours:
        neighbours = len(sources)  # few sources lie far apart, and dropping one would show
    distance, index = sources.nearest(targets, neighbours)
    weights, variance = solve_neighbourhoods(covariance, sources, targets, index, noise)
    scale = np.zeros(len(targets))
    if size > 0:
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
    mapping = rows_to_map(index, weights, len(sources))
    own = covariance.nugget
    return Kriged(mapping, scale * (variance - own), scale * own, covariance)


def solve_neighbourhoods(
    covariance: Covariance, sources: Sites, targets: Sites, index: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give the weights (q, k) of the sources ``index``, and the variance in units of the scale."""
    weights = np.empty(index.shape)
    variance = np.empty(len(index))

    def is_small(rows: np.ndarray) -> bool:
        return len(rows) <= BATCH_TARGETS and len(np.unique(index[rows])) <= BATCH_SOURCES

    def solve(rows: np.ndarray) -> None:
        order = np.argsort(index[rows], axis=1)
        members = np.take_along_axis(index[rows], order, axis=1)
        used = np.unique(members)
        members = np.searchsorted(used, members)
        near = sources[used]
        table = covariance.among(*near.separations()) + np.diag(noise[used])
        # The cells of a fine grid share their neighbours, and so the costly factorisation.
        keys = members.view(f"V{members[0].nbytes}").ravel()
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        distinct = np.ascontiguousarray(members[first].T)
        among = table.take(distinct[:, None] * len(used) + distinct)

        batch = targets[rows]
        distance = np.take_along_axis(cdist(batch.position, near.position), members, axis=1)
        cross = covariance.between(distance, near.height[members] - batch.height[:, None])
        found, variance[rows] = ordinary_kriging(among, cross.T.copy(), covariance.variance, group)
        weights[rows[:, None], order] = found.T

    map_threads(solve, _halved(targets.position, np.arange(len(targets)), is_small))
    return weights, np.maximum(variance, covariance.nugget)
