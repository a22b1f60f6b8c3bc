"""The sinh-arcsinh distribution of Jones and Pewsey (2009), for daily temperature.

Each season has a skew and a weight of the tails. The places share them, since a single record
says little about its tails.
"""

from __future__ import annotations

import re
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Summed
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.core.residual.remainder import season_window
from climate_oilmm.model.marginals.transforms import Marginal, Sample

TEMPERATURE = re.compile(r"(k|kelvins?|(deg(rees?)?|°)?[ _]?([cfk]|celsius|fahrenheit))", re.I)
TEMPERATURE_NAMES = re.compile(r"t(as|2m)?_?(max|min|mean|avg)?|t[xng]|.*temp.*", re.I)
# The bins of the standardised anomalies. What lies beyond may be an error, and does not count.
BINS = np.linspace(-6, 6, 241)
# Location, log scale, skew and log tail weight of the standard normal, and bounds on them.
NORMAL = np.zeros(4)
BOUNDS = [(-3, 3), (-1.5, 1.5), (-1.5, 1.5), (-0.5, 0.5)]
# A place stays Gaussian in a season with fewer values, as its mean and spread are then unsure.
MIN_VALUES = 15
# In nats over all steps, for a typical place. Gaussian weather gains up to about ten by chance.
MIN_GAIN = 15.0


class _Anomalies(NamedTuple):
    """`mean`, `spread` and `usable` are by (season, place), and `histogram` by (season, bin)."""

    mean: Array
    spread: Array
    usable: Array
    histogram: Summed


class Skewed(Marginal):
    """The parameters are a mean and a spread, and the shape of the anomalies in those units.

    Scores keep that mean and spread, so that they are in the data's units.
    """

    name = "skewed"
    is_smooth = True

    @classmethod
    def suits(cls, sample: Sample) -> bool:
        units = str(sample.block.attrs.get("units", ""))
        known = TEMPERATURE.fullmatch(units) or TEMPERATURE_NAMES.fullmatch(sample.block.name)
        daily = 300 < (sample.time.steps_per_year or 0) < 400
        if not (known and daily and len(sample.in_season) > 1):
            return False
        histogram = _anomalies(sample).histogram
        gain = sum(
            _misfit(NORMAL, counts) - _misfit(shape, counts)
            for shape, counts in zip(_shapes(histogram), histogram, strict=True)
        )
        return bool(gain * len(sample.time) > MIN_GAIN * histogram.sum())

    @classmethod
    def fit(cls, sample: Sample) -> tuple[Self, float]:
        mean, spread, usable, histogram = _anomalies(sample)
        shapes = _shapes(histogram).T[:, :, None] * usable
        return cls(np.stack([mean, spread, *shapes])), 0.0

    def to_scores(self, values: Array) -> Array:
        mean, spread, *shape = self.parameters[:6]
        angle, _ = _angle((values - mean) / spread, *shape)
        return mean + spread * np.sinh(angle)

    def to_values(self, scores: Array) -> Array:
        mean, spread, location, log_scale, skew, log_tail = self.parameters[:6]
        angle = (np.arcsinh((scores - mean) / spread) + skew) * np.exp(-log_tail)
        return mean + spread * (location + np.exp(log_scale) * np.sinh(angle))

    def log_jacobian(self, values: Array) -> Array:
        mean, spread, *shape = self.parameters[:6]
        return _log_slope((values - mean) / spread, *shape)

    def slope(self) -> Array:
        return np.ones(self.parameters[0].shape)


def _angle(
    anomaly: Array, location: Array, log_scale: Array, skew: Array, log_tail: Array
) -> tuple[Array, Array]:
    """The arcsinh of the standard normal score, and the anomaly as the shape has scaled it."""
    scaled = (anomaly - location) * np.exp(-log_scale)
    return np.exp(log_tail) * np.arcsinh(scaled) - skew, scaled


def _log_slope(anomaly: Array, *shape: Array) -> Array:
    angle, scaled = _angle(anomaly, *shape)
    return shape[3] - shape[1] + np.log(np.cosh(angle) / np.hypot(1, scaled))


def _misfit(shape: Array, counts: Array) -> float:
    """The negative log likelihood of a histogram, but for a constant."""
    angle, _ = _angle(BINS, *shape)
    return float(counts @ (np.sinh(angle) ** 2 / 2 - _log_slope(BINS, *shape)))


def _shapes(histogram: Array) -> Array:
    """(season, 4), by maximum likelihood over each season and those beside it."""
    pooled = season_window(np.arange(len(histogram)), len(histogram)) @ histogram
    shares = pooled / pooled.sum(axis=1, keepdims=True).clip(1)
    return np.array([minimize(_misfit, NORMAL, (share,), bounds=BOUNDS).x for share in shares])


def _anomalies(sample: Sample) -> _Anomalies:
    limits = np.stack([sample.low, sample.high])
    return sample.values.map(partial(_tile_anomalies, sample.design, sample.in_season, limits))


def _tile_anomalies(
    design: Array, in_season: Array, limits: Array, tile: Array, at: slice
) -> _Anomalies:
    tile[(tile < limits[0, at]) | (tile > limits[1, at])] = np.nan
    seen = ~np.isnan(tile)
    ridge = np.array([1e-12, *[1e-3] * (design.shape[1] - 1)])
    normal = design @ masked_regression(design, tile, ridge).coefficients
    anomalies = np.where(seen, tile - normal, 0.0)
    count = in_season @ seen
    mean = in_season @ normal / in_season.sum(axis=1, keepdims=True).clip(1)
    spread = np.sqrt(in_season @ anomalies**2 / count.clip(1))
    usable = (count >= MIN_VALUES) & (spread > 1e-5 * np.abs(mean))
    spread = np.where(usable, spread, 1.0)
    seasons = in_season.argmax(axis=0)
    bins = np.rint((anomalies / spread[seasons] - BINS[0]) / (BINS[1] - BINS[0]))
    counted = seen & usable[seasons] & (bins >= 0) & (bins < len(BINS))
    index = (bins + len(BINS) * seasons[:, None])[counted].astype(np.intp)
    histogram = np.bincount(index, minlength=len(in_season) * len(BINS))
    # A constant place then has exactly constant scores.
    mean = np.where(usable.any(axis=0), mean, 0.0)
    return _Anomalies(mean, spread, usable, histogram.reshape(-1, len(BINS)))
