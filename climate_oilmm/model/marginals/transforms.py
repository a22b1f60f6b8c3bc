"""One transform for each variable, by place and season. A Gaussian variable has the identity."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import normal_density
from climate_oilmm.core.passes import Matrix
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, TimeAxis
from climate_oilmm.field.layout import Block
from climate_oilmm.field.time.terms import Terms

# Packing and a model's numerics perturb zeros by up to this share of a typical place's maximum.
TRACE_SHARE = 5e-5
# Gauss-Legendre nodes and weights, enough for the moments of the most skewed gamma distribution.
QUADRATURE = np.polynomial.legendre.leggauss(20)
# The quadrature reaches this many standard deviations, beyond which lies 2e-8 of the mass.
QUADRATURE_Z = 5.5


@dataclass(frozen=True)
class Sample:
    """What a transform is fitted to: one block's (step, place) `values`.

    The `STATISTICS` are by place, as in `ColumnStatistics`. They leave out gross errors, which
    would stretch their own distribution and hide in it.
    """

    STATISTICS: ClassVar = ("count", "low", "high", "kept", "active", "checksum")

    block: Block
    time: TimeAxis
    terms: Terms
    values: Matrix
    points: Array
    count: Array
    low: Array
    high: Array
    kept: Array
    active: Array
    checksum: Array

    @property
    def design(self) -> Array:
        return self.terms.design(self.time)

    @property
    def in_season(self) -> Array:
        """(season, step), and one where the step lies in the season."""
        return 1.0 * (self.terms.seasons(self.time) == np.arange(self.terms.n_seasons)[:, None])

    @property
    def trace(self) -> Array:
        """By place, the largest amount that counts as zero."""
        if not (self.high > 0).any():
            raise InputError(
                f"{self.block.name!r} is nowhere above zero. Fit it with distribution='normal'."
            )
        trace = TRACE_SHARE * np.median(self.high[self.high > 0])
        two_years = 2 * max(self.time.steps_per_year or 0, 12)
        return np.where((self.count >= two_years) & (self.high <= trace), np.inf, trace)


class MarginalFit(NamedTuple):
    """(parameter, season, place), the share of censored values, and whether a Gaussian is worse."""

    parameters: Array
    censored_share: float = 0.0
    worthwhile: bool = True


@dataclass(frozen=True)
class Marginal(ABC):
    """A kind of transform, whose `parameters` lie along the first axis. The rest are elementwise.

    It may have a point mass at its `floor`, which stands for all scores up to `floor_score`.
    """

    parameters: Array

    name: ClassVar[str]
    # Amounts, such as precipitation, are never negative. They compare by ratios, not differences.
    is_amount: ClassVar[bool] = False
    # Whether the parameters change from day to day, and not at the turn of each month.
    is_smooth: ClassVar[bool] = False
    # Whether values are their own scores.
    keeps_values: ClassVar[bool] = False

    @classmethod
    def suits(cls, sample: Sample) -> bool:
        """Whether the data may call for this kind. Ordinary data must be told without a pass."""
        return False

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample) -> MarginalFit: ...

    @abstractmethod
    def to_scores(self, values: Array) -> Array: ...

    @abstractmethod
    def to_values(self, scores: Array) -> Array: ...

    @abstractmethod
    def log_jacobian(self, values: Array) -> Array:
        """The logarithm of the slope of `to_scores`, above the floor."""

    def level(self, typical: Array) -> Array:
        """What the transform takes out of the (season, place) mean, in `typical` places' scores."""
        return np.zeros(self.parameters[0].shape)

    def slope(self) -> Array:
        """The data's units for each unit of score."""
        return self.moments(np.zeros(1), np.ones(1))[2]

    @property
    def mean(self) -> Array:
        """The mean value, for a standard normal score."""
        return self.moments(np.zeros(1), np.ones(1))[0]

    @property
    def floor(self) -> Array | float:
        return -np.inf

    @property
    def floor_score(self) -> Array | float:
        return -np.inf

    def at(self, *index: Any) -> Self:
        return type(self)(self.parameters[:, *index])

    def moments(self, mean: Array, std: Array) -> tuple[Array, Array, Array]:
        """For a Gaussian score: the value's mean, its spread, and its slope on the score.

        The quadrature begins at the floor, since the transform has a kink there.
        """
        std = np.maximum(std, 1e-9)
        first = ((self.floor_score - mean) / std).clip(-QUADRATURE_Z, 2 * QUADRATURE_Z)
        half_width = (first.clip(0) + QUADRATURE_Z - first) / 2
        # Sums about the median keep a small spread exact.
        median = self.to_values(mean)
        floor_gap = np.where(first > -QUADRATURE_Z, self.floor - median, 0.0)
        shift = ndtr(first) * floor_gap
        squares = shift * floor_gap
        slope = -floor_gap * normal_density(first)
        for node, weight in zip(*QUADRATURE, strict=True):
            z = first + half_width * (node + 1)
            gap = self.to_values(mean + std * z) - median
            part = weight * half_width * normal_density(z) * gap
            shift = shift + part
            squares = squares + part * gap
            slope = slope + part * z
        variance = (squares - shift**2).clip(0)
        return np.maximum(median + shift, self.floor), np.sqrt(variance), slope / std


class _Transformed(NamedTuple):
    kind: type[Marginal]
    outputs: slice


@dataclass(frozen=True)
class Marginals:
    """The transformed `variables`, by name. With none, it is the identity, and false.

    `table` has their parameters, (parameter, month or 1, output). Values up to an output's `trace`
    count as its floor, and it is infinite where years of values all did: such a place is constant.
    Both are NaN at the outputs to which they do not apply.
    """

    variables: Mapping[str, _Transformed] = field(default_factory=dict)
    table: Array = field(default_factory=lambda: np.empty((0, 1, 0)))
    trace: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(
        cls, layout: Layout, kinds: Mapping[str, type[Marginal]], table: Array, trace: Array
    ) -> Marginals:
        names = [name for name in layout.variables if name in kinds]
        return cls({n: _Transformed(kinds[n], layout.columns(n)) for n in names}, table, trace)

    def __bool__(self) -> bool:
        return bool(self.variables)

    @property
    def distributions(self) -> dict[str, str]:
        """The `distribution` option that gives these kinds."""
        return {name: variable.kind.name for name, variable in self.variables.items()}

    @property
    def amounts(self) -> tuple[str, ...]:
        return tuple(name for name, variable in self.variables.items() if variable.kind.is_amount)

    @property
    def keep_values(self) -> bool:
        """Whether all values are their own scores."""
        return all(variable.kind.keeps_values for variable in self.variables.values())

    def kind_of(self, name: str) -> type[Marginal] | None:
        return self.variables[name].kind if name in self.variables else None

    def only(self, name: str) -> Marginals:
        """Those of a field that has just this variable."""
        if name not in self.variables:
            return Marginals()
        kind, at = self.variables[name]
        alone = _Transformed(kind, slice(0, at.stop - at.start))
        return Marginals({name: alone}, self.table[..., at], self.trace[at])

    def parameters(self, time: TimeAxis, columns: Array) -> Array:
        """(parameter, step, column), for columns of one variable."""
        table = self.table[..., columns].astype(float)
        kinds = (kind for kind, at in self.variables.values() if at.start <= columns[0] < at.stop)
        smooth = len(columns) and any(kind.is_smooth for kind in kinds)
        if not smooth or table.shape[1] == 1 or time.year_phase is None:
            return table[:, self._seasons(time)]
        # Linear between the middles of months.
        apart = np.abs((12 * time.year_phase[:, None] - np.arange(12) + 5.5) % 12 - 6)
        return (1 - apart).clip(0) @ table

    def among(self, time: TimeAxis, columns: Array) -> Iterator[tuple[Array, Marginal]]:
        """For each transformed variable: a mask of its `columns`, and their transform by step."""
        for kind, at in self.variables.values():
            own = (columns >= at.start) & (columns < at.stop)
            if own.any():
                yield own, kind(self.parameters(time, columns[own]))

    def change_of_variables(
        self, time: TimeAxis, columns: Array, values: Array
    ) -> tuple[Array, Array, Array]:
        """The scores, which of them are only upper limits, and the others' `log_jacobian`."""
        scores = values.copy()
        censored = np.zeros(values.shape, bool)
        log_jacobian = np.zeros(values.shape)
        for own, transform in self.among(time, columns):
            given = values[:, own]
            # A floor may have been stored in single precision.
            limit = np.fmax(self.trace[columns[own]], transform.floor).astype(np.float32)
            censored[:, own] = low = given.astype(np.float32) <= limit
            above = np.where(low, np.nan, given)
            scores[:, own] = np.where(low, transform.floor_score, transform.to_scores(above))
            log_jacobian[:, own] = transform.log_jacobian(above)
        return scores, censored, log_jacobian

    def by_season(self) -> Iterator[tuple[slice, Marginal]]:
        """For each transformed variable: its outputs, and their transform by (season, place)."""
        for kind, at in self.variables.values():
            yield at, kind(self.table[..., at])

    def levels(self, typical: Array) -> Array:
        """(season, output): each `Marginal.level`, for the variable of the `typical` outputs."""
        levels = np.full(self.table.shape[1:], np.nan)
        for at, transform in self.by_season():
            if at.start <= typical.min() and typical.max() < at.stop:
                levels[:, at] = transform.level(typical - at.start)
        return levels

    def floor_scores(self, time: TimeAxis, n_outputs: int) -> Array:
        """(step, output): the limit below which all scores stand for the same value."""
        limits = np.full((len(time), n_outputs), -np.inf)
        for own, transform in self.among(time, np.arange(n_outputs)):
            limits[:, own] = transform.floor_score
        return limits

    def slopes(self, time: TimeAxis, n_outputs: int) -> Array:
        """The data's units for each unit of score, averaged over the seasons of `time`."""
        months = time[np.unique(self._seasons(time), return_index=True)[1]]
        slopes = np.ones(n_outputs)
        for own, transform in self.among(months, np.arange(n_outputs)):
            slopes[own] = transform.slope().mean(axis=0)
        return slopes

    def _seasons(self, time: TimeAxis) -> Array:
        if self.table.shape[1] == 1 or time.month is None:
            return np.zeros(len(time), int)
        return time.month.astype(int) - 1


@dataclass(frozen=True, eq=False)
class Scored(Field):
    """A field whose values are the normal scores that `scoring` gives for columns of `original`."""

    original: Any = field(kw_only=True)
    marginals: Marginals = field(kw_only=True)
    scoring: Callable[[Array, Array], Array] | None = field(default=None, kw_only=True)

    def in_units(self, steps: Array, outputs: Array, scores: Array) -> tuple[Array, Array]:
        """At these steps and outputs: the values as they came, and the values for `scores`."""
        values = np.array(scores, float)
        columns, column = np.unique(outputs, return_inverse=True)
        for own, transform in self.marginals.among(self.time, columns):
            at = own[column]
            positions = np.searchsorted(columns[own], outputs[at])
            values[at] = transform.at(steps[at], positions).to_values(scores[at])
        return Matrix(self.original).columns(columns)[steps, column], values
