"""What scoring asks of a forecast, whatever its distribution."""

import zlib
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

# Evenly spread, so that a mean over them is one over the distribution.
LEVELS = (np.arange(50) + 0.5) / 50


class Forecast(Protocol):
    """A distribution for each (lead, place), NaN where there is no forecast."""

    @property
    def mean(self) -> np.ndarray: ...

    def below(self, values: np.ndarray) -> np.ndarray:
        """The probability of no more than these (..., lead, place) values."""

    def rank(self, observed: np.ndarray) -> np.ndarray:
        """The same, but with ties broken at random, so that a true forecast's ranks are uniform."""

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        """(level, lead, place)."""

    def crps(self, observed: np.ndarray) -> np.ndarray: ...


class Gaussian(NamedTuple):
    """Means and standard deviations of one shape."""

    mean: np.ndarray
    std: np.ndarray

    def below(self, values: np.ndarray) -> np.ndarray:
        return ndtr((values - self.mean) / self._spread(values))

    def rank(self, observed: np.ndarray) -> np.ndarray:
        return self.below(observed)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        return self.mean + np.multiply.outer(ndtri(levels), self.std)

    def crps(self, observed: np.ndarray) -> np.ndarray:
        # It compiles kernels on import, which takes seconds.
        import scoringrules

        return scoringrules.crps_normal(observed, self.mean, self._spread(observed))

    def _spread(self, values: np.ndarray) -> np.ndarray:
        """A forecast with no spread is the limit of a Gaussian."""
        return np.maximum(self.std, 1e-9 * np.abs(values - self.mean) + 1e-100)


class Quantiles(NamedTuple):
    """Any distribution, by its mean and its (level, lead, place) `values` at the `LEVELS`."""

    mean: np.ndarray
    values: np.ndarray

    def below(self, values: np.ndarray, side: int = 1) -> np.ndarray:
        """With `side` -1, the probability of less."""
        own = self.values
        last = len(LEVELS) - 1
        # Rounding must not part the values that are tied, as dry ones are.
        values = values + side * (1e-5 * (own[-1] - own[0]) + 1e-6 * np.abs(own[0]) + 1e-100)
        count = sum((level <= values for level in own), np.zeros(values.shape, int))
        places = tuple(np.indices(own.shape[1:]))
        low, high = (own[(k.clip(0, last), *places)] for k in (count - 1, count))
        inside = (values - low) / np.where(high > low, high - low, np.inf) - 0.5 * (high > low)
        return (count + inside) / len(LEVELS)

    def rank(self, observed: np.ndarray) -> np.ndarray:
        seed = zlib.crc32(self.values[-1].tobytes())
        low = self.below(observed, -1)
        share = np.random.default_rng(seed).random(observed.shape)
        return low + share * (self.below(observed) - low)

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        return ranked(self.values, levels[:, None, None], len(LEVELS))

    def crps(self, observed: np.ndarray) -> np.ndarray:
        """Twice the mean of the quantile scores."""
        errors = self.values - observed
        return 2 * np.mean(errors * ((errors > 0) - LEVELS[:, None, None]), axis=0)


def ranked(ordered: np.ndarray, levels: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """Quantiles of the first `count` values along the first axis, which are in order."""
    rank = np.clip(levels * count - 0.5, 0, count - 1)
    low, high = (np.take_along_axis(ordered, f(rank).astype(int), 0) for f in (np.floor, np.ceil))
    return low + rank % 1 * (high - low)
