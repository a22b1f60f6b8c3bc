"""Any kernel plus noise, factorised exactly at a cost cubic in the number of steps."""

from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotri, dtrtri
from scipy.spatial.distance import cdist

from climate_oilmm.core.arrays import Array, symmetric_root
from climate_oilmm.core.kernels import Kernel
from climate_oilmm.errors import InputError


def kernel_matrix(kernel: Kernel, theta: Array, a: Array, b: Array) -> Array:
    return kernel.evaluate(theta, cdist(a, b), a @ b.T)[0]


def factorise(covariance: Array, mode: int) -> Array:
    """The Cholesky factor, with at most a part in 10,000 of jitter."""
    for jitter in (0.0, 1e-10, 1e-7, 1e-4):
        padding = jitter * np.mean(np.diag(covariance)) * np.eye(len(covariance)) if jitter else 0
        try:
            factor = np.linalg.cholesky(covariance + padding)
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(np.diag(factor)).all():
            return factor
    raise InputError(
        f"The kernel matrix of mode {mode + 1} is not positive definite, even with jitter. "
        "Use a rougher kernel, such as GPAR(kernel=kernels.Matern(0.5)), or fewer modes."
    )


def inverse_triangle(factor: Array) -> Array:
    return dtrtri(factor, lower=True)[0] if len(factor) else factor


def inverse_from_factor(factor: Array) -> Array:
    upper = np.triu(dpotri(factor.T, lower=False)[0])
    return upper + np.triu(upper, 1).T


class DenseProcess:
    """The same operations as `StateSpaceProcess`, for any kernel and any inputs."""

    state_size = 1

    def __init__(self, kernel: Kernel, theta: Array, x: Array, noise: Array, mode: int) -> None:
        self.kernel = kernel
        self.theta = theta
        self.x = x
        self.factor = factorise(kernel_matrix(kernel, theta, x, x) + np.diag(noise), mode)
        self.std = np.diag(self.factor)

    def whiten(self, values: Array) -> Array:
        return solve_triangular(self.factor, values, lower=True, check_finite=False)

    def whiten_transposed(self, white: Array) -> Array:
        return solve_triangular(self.factor, white, lower=True, trans="T", check_finite=False)

    @cached_property
    def precision_diagonal(self) -> Array:
        return np.diag(inverse_from_factor(self.factor))

    def conditional(self, x: Array, values: Array) -> tuple[Array, Array]:
        """At other inputs: the noise-free mean given each column, and the covariance."""
        cross = self.whiten(kernel_matrix(self.kernel, self.theta, self.x, x))
        covariance = kernel_matrix(self.kernel, self.theta, x, x) - cross.T @ cross
        return cross.T @ self.whiten(values), covariance

    def extend(self, x: Array, values: Array, normals: Array) -> tuple[Array, Array]:
        means, covariance = self.conditional(x, values)
        return means, symmetric_root(covariance) @ normals[:, 1:, 0].T
