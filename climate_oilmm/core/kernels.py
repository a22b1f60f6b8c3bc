"""Kernels in time for `GPAR`. Combine them with ``+`` and ``*``.

Every parameter is learned. A value given here is where the search starts and where a weak
log-normal prior is centred. Variances are shares of the mode's variance, and scales are in the
units of the inputs: time steps, in a model fitted to labelled data.

>>> import climate_oilmm as co
>>> kernel = co.kernels.Matern(0.5) + co.kernels.Periodic(period=12) * co.kernels.Linear()
>>> latent = co.GPAR(kernel=kernel)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ive

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError

__all__ = ["Kernel", "Linear", "Matern", "Periodic", "RationalQuadratic", "SquaredExponential"]

# The standard deviations of the log-normal priors: weak, so that the data decide.
LOG_VARIANCE_STD = 2.0
LOG_SCALE_STD = 1.5
# The linear solver truncates the Fourier series of a periodic kernel here.
PERIODIC_HARMONICS = 12


class Extent(NamedTuple):
    """The sizes of the inputs that automatic priors follow."""

    spacing: float
    span: float


class Prior(NamedTuple):
    """A log-normal prior: its median, and the standard deviation of the logarithm."""

    name: str
    centre: float
    width: float


class Kernel:
    """The base of all kernels. `theta` below holds the logarithms of the parameters."""

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not isinstance(value, Kernel) and not 0 < value < np.inf:
                raise InputError(f"{type(self).__name__}'s {name} must be positive, not {value}.")

    def priors(self, extent: Extent) -> list[Prior]:
        raise NotImplementedError

    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        """Values and derivatives by `theta`, at pairs of inputs."""
        raise NotImplementedError

    def terms(self) -> list[Kernel]:
        return [self]

    def to_dict(self) -> dict[str, Any]:
        own = {k: v.to_dict() if isinstance(v, Kernel) else v for k, v in vars(self).items()}
        return {"kernel": type(self).__name__, **own}


@dataclass(frozen=True, kw_only=True)
class Radial(Kernel):
    variance: float = 0.3
    scale: float | None = None

    def priors(self, extent: Extent) -> list[Prior]:
        # Midway, in logarithms, between the finest and the coarsest scale that the data can show.
        scale = self.scale or float(np.sqrt(extent.spacing * extent.span))
        return [
            Prior("variance", self.variance, LOG_VARIANCE_STD),
            Prior("scale", scale, LOG_SCALE_STD),
        ]

    def _profile(self, r: Array) -> tuple[Array, Array]:
        """The correlation at `r` scales, and its derivative by the logarithm of the scale."""
        raise NotImplementedError

    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        variance, scale = np.exp(theta)
        correlation, slope = self._profile(distance / scale)
        value = variance * correlation
        return value, [value, variance * slope]


@dataclass(frozen=True)
class Matern(Radial):
    """The Matern kernel of smoothness `nu`: 0.5 (red noise), 1.5 or 2.5."""

    nu: float = 1.5

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise InputError(f"Matern's nu must be 0.5, 1.5 or 2.5, not {self.nu}.")
        super().__post_init__()

    def _profile(self, r: Array) -> tuple[Array, Array]:
        s = np.sqrt(2 * self.nu) * r
        decay = np.exp(-s)
        if self.nu == 0.5:
            return decay, s * decay
        if self.nu == 1.5:
            return (1 + s) * decay, s**2 * decay
        return (1 + s + s**2 / 3) * decay, s**2 * (1 + s) / 3 * decay


@dataclass(frozen=True, kw_only=True)
class SquaredExponential(Radial):
    """``variance * exp(-r**2 / 2)``, at a distance of `r` scales."""

    def _profile(self, r: Array) -> tuple[Array, Array]:
        correlation = np.exp(-(r**2) / 2)
        return correlation, r**2 * correlation


@dataclass(frozen=True, kw_only=True)
class RationalQuadratic(Radial):
    """``variance * (1 + r**2 / (2 * alpha)) ** -alpha``, at a distance of `r` scales."""

    alpha: float = 1.0

    def priors(self, extent: Extent) -> list[Prior]:
        return [*super().priors(extent), Prior("alpha", self.alpha, 1.0)]

    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        variance, scale, alpha = np.exp(theta)
        u = (distance / scale) ** 2 / (2 * alpha)
        value = variance * (1 + u) ** -alpha
        share = u / (1 + u)
        return value, [value, 2 * alpha * share * value, alpha * (share - np.log1p(u)) * value]


@dataclass(frozen=True)
class Periodic(Kernel):
    """``variance * exp(-2 * sin(pi * distance / period)**2 / smoothness**2)``; `period` is held."""

    period: float
    variance: float = 0.3
    smoothness: float = 1.0

    def priors(self, extent: Extent) -> list[Prior]:
        return [
            Prior("variance", self.variance, LOG_VARIANCE_STD),
            Prior("smoothness", self.smoothness, 0.5),
        ]

    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        variance, smoothness = np.exp(theta)
        u = 2 * (np.sin(np.pi * distance / self.period) / smoothness) ** 2
        value = variance * np.exp(-u)
        return value, [value, 2 * u * value]

    def features(self, theta: Array, t: Array) -> tuple[Array, Array]:
        """Fourier features, and the derivatives of their log variances by `theta`."""
        variance, smoothness = np.exp(theta)
        order = np.arange(PERIODIC_HARMONICS + 1)
        u = smoothness**-2
        bessel = ive(order, u).clip(1e-300)
        amplitude = np.sqrt(variance * bessel * np.where(order, 2, 1))
        by_smoothness = -2 * (u * ive(order + 1, u) / bessel + order - u)
        angle = 2 * np.pi * np.outer(t, order) / self.period
        features = np.hstack([amplitude * np.cos(angle), amplitude * np.sin(angle)])
        return features, np.tile([np.ones(len(order)), by_smoothness], 2)


@dataclass(frozen=True, kw_only=True)
class Linear(Kernel):
    """A straight line through the middle of the record; `variance` is what it explains there."""

    variance: float = 0.1

    def priors(self, extent: Extent) -> list[Prior]:
        return [Prior("variance", 12 * self.variance / extent.span**2, LOG_VARIANCE_STD)]

    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        value = np.exp(theta[0]) * dot
        return value, [value]

    def features(self, theta: Array, t: Array) -> tuple[Array, Array]:
        return np.exp(theta[0] / 2) * t[:, None], np.ones((1, 1))


@dataclass(frozen=True)
class Pair(Kernel):
    left: Kernel
    right: Kernel

    def priors(self, extent: Extent) -> list[Prior]:
        return self.left.priors(extent) + self.right.priors(extent)

    def _sides(self, theta: Array, distance: Array, dot: Array) -> tuple[Any, ...]:
        split = len(self.left.priors(Extent(1.0, 1.0)))
        return (
            *self.left.evaluate(theta[:split], distance, dot),
            *self.right.evaluate(theta[split:], distance, dot),
        )


class Sum(Pair):
    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        left, by_left, right, by_right = self._sides(theta, distance, dot)
        return left + right, by_left + by_right

    def terms(self) -> list[Kernel]:
        return self.left.terms() + self.right.terms()

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


class Product(Pair):
    def evaluate(self, theta: Array, distance: Array, dot: Array) -> tuple[Array, list[Array]]:
        left, by_left, right, by_right = self._sides(theta, distance, dot)
        return left * right, [d * right for d in by_left] + [left * d for d in by_right]

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


def default_kernel(spacing: float, *, weak: bool) -> Kernel:
    """Red noise and a slow term; or a `weak` slow one, which leaves the rest to lagged parents."""
    if weak:
        return Matern(0.5, variance=1e-3, scale=120 * spacing)
    return Matern(0.5, scale=3 * spacing) + Matern(1.5, variance=0.03)


def has_linear_form(kernel: Kernel) -> bool:
    return all(isinstance(term, Matern | Periodic | Linear) for term in kernel.terms())


def periodic_part(kernel: Kernel, t: Array, values: Array) -> Array:
    """What the kernel's periodic terms can fit of (step, series) values, by least squares."""
    terms = [term for term in kernel.terms() if isinstance(term, Periodic)]
    features = np.hstack([values[:, :0], *(term.features(np.zeros(2), t)[0] for term in terms)])
    return features @ np.linalg.lstsq(features, values, rcond=1e-3)[0]


def kernel_from_dict(description: dict[str, Any]) -> Kernel:
    kinds = (Matern, SquaredExponential, RationalQuadratic, Periodic, Linear, Sum, Product)
    arguments: dict[str, Any] = {
        name: kernel_from_dict(value) if isinstance(value, dict) else value
        for name, value in description.items()
        if name != "kernel"
    }
    return {kind.__name__: kind for kind in kinds}[description["kernel"]](**arguments)
