"""Any kernel plus noise, factorised exactly at a cost cubic in the number of steps."""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.spatial.distance import cdist

from climate_oilmm.core.arrays import Array, diagonals
from climate_oilmm.core.kernels import Kernel
from climate_oilmm.errors import InputError


def kernel_matrix(kernel: Kernel, theta: Array, a: Array, b: Array) -> Array:
    return kernel.evaluate(theta, cdist(a, b), a @ b.T)[0]


def factorise(covariance: Array, mode: int) -> Array:
    """The Cholesky factor, with at most a part in 10,000 of jitter."""
    for jitter in (0.0, 1e-10, 1e-7, 1e-4):
        padded = covariance.copy()
        diagonals(padded)[:] += jitter * covariance.trace() / max(len(covariance), 1)
        factor, failed = dpotrf(padded.T, lower=True, overwrite_a=True)
        if not failed and np.isfinite(factor.trace()):
            return factor
    raise InputError(
        f"The kernel matrix of mode {mode + 1} is not positive definite, even with jitter. "
        "Use a rougher kernel, such as GPAR(kernel=kernels.Matern(0.5)), or fewer modes."
    )


def inverse_root(matrix: Array, mode: int) -> Array:
    """The upper triangle R for which R R' is the matrix's inverse."""
    return dtrtri(factorise(matrix, mode), lower=True, overwrite_c=True)[0].T


def inverse_from_factor(factor: Array) -> Array:
    root = dtrtri(factor, lower=True)[0] if len(factor) else factor
    return root.T @ root


class DenseProcess:
    """The counterpart of `StateSpaceProcess` for any kernel and any inputs."""

    def __init__(self, kernel: Kernel, theta: Array, x: Array, noise: Array, mode: int) -> None:
        self.kernel = kernel
        self.theta = theta
        self.x = x
        self.factor = factorise(kernel_matrix(kernel, theta, x, x) + np.diag(noise), mode)
        self.std = np.diag(self.factor)

    def filter(self, values: Array) -> tuple[Array, Array]:
        """The only state is K^-1 values."""
        white = self.whiten(values)
        return white, self.whiten_transposed(white)[None]

    def whiten(self, values: Array) -> Array:
        return solve_triangular(self.factor, values, lower=True, check_finite=False)

    def whiten_transposed(self, white: Array) -> Array:
        return solve_triangular(self.factor, white, lower=True, trans="T", check_finite=False)

    @cached_property
    def precision_diagonal(self) -> Array:
        return np.diag(inverse_from_factor(self.factor))

    def mean_at(self, x: Array, summary: Array) -> Array:
        return kernel_matrix(self.kernel, self.theta, x, self.x) @ summary

    def covariance_at(self, x: Array) -> Array:
        white = self.whiten(kernel_matrix(self.kernel, self.theta, self.x, x))
        return kernel_matrix(self.kernel, self.theta, x, x) - white.T @ white
