"""The one interface through which the library uses a latent model, whatever kind it is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.errors import InputError


class Drivers(Protocol):
    """Outside series that are parents of the modes."""

    def known_at(self, steps: Array) -> Array: ...

    def draws_at(self, steps: Array, rng: np.random.Generator, count: int) -> Array: ...


class Term(Protocol):
    """A latent model's part of the objective for the basis, with `size` parameters of its own.

    The search starts from `modes`, and is repeated `rounds` times.
    """

    size: int
    rounds: int
    modes: Array

    def __call__(self, point: Array, modes: Array) -> tuple[float, Array, Array]:
        """The log density, and its derivatives by the parameters and by the modes."""

    def finished(self, point: Array, evidence: Evidence, settled: bool) -> Process:
        """The latent model at these parameters, on the modes that the search ended with."""


class ModePaths(NamedTuple):
    """The modes' `mean`, (n, m), and `covariance`, (n, m, m), and whether they are `gaussian`.

    `draws`, (draw, n, m), are deviations whose mean outer product links the steps. Those of
    Gaussian modes may have only the right moments, and not the right shape.
    """

    mean: Array
    covariance: Array
    draws: Array
    gaussian: bool

    @classmethod
    def of(cls, draws: Array, gaussian: bool = False) -> ModePaths:
        """From the modes' own draws, which it overwrites."""
        mean = draws.mean(axis=0)
        draws -= mean
        by_step = draws.swapaxes(0, 1)
        return cls(mean, by_step.mT @ by_step / len(draws), draws.astype(np.float32), gaussian)


class Process(ABC):
    """A latent model that never changes. Inputs x are (n, d), and modes (n, m) in any units.

    The members with a body are optional abilities.
    """

    # The object that the user passed, or a fitted copy of it.
    latent: Any
    drivers: Any = None
    takes_added_noise: bool = True
    # Whether uncertain evidence at one step is weighed against the steps around it.
    smooths: bool = False
    # Whether its draws are correlated from step to step.
    joint: bool = True
    # Whether the modes' own variance follows the season.
    seasonal: bool = False
    # Why the log density of complete modes is not exact, if it is not.
    approximation: str | None = None

    @abstractmethod
    def fit(self, x: Array, evidence: Evidence) -> Process:
        """With its parameters learned from this record."""

    @abstractmethod
    def given(self, x: Array, evidence: Evidence) -> Process:
        """With the same parameters, and this as the whole record."""

    @abstractmethod
    def including(self, x: Array, evidence: Evidence) -> Process:
        """With this evidence in place of what the record says of these steps."""

    @abstractmethod
    def moments(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The mean, (n, m), and covariance, (n, m, m)."""

    @abstractmethod
    def draws(self, x: Array, rng: np.random.Generator, count: int) -> Array:
        """Joint draws, (count, n, m)."""

    @abstractmethod
    def log_ratio(self, x: Array, evidence: Evidence) -> float | None:
        """What it adds to the log likelihood under the evidence's prior, if it can tell."""

    @abstractmethod
    def term(self, x: Array, evidence: Evidence) -> Term | None:
        """What learning the basis needs, where this is the record and it has a gradient."""

    @abstractmethod
    def saved(self) -> tuple[str, dict[str, tuple[str, Array]], dict[str, Any]]:
        """Its kind, its arrays with their dimensions, and its other values."""

    def paths(self, x: Array, rng: np.random.Generator, count: int) -> ModePaths:
        """The joint distribution, in at most `count` draws."""
        return ModePaths.of(self.draws(x, rng, count))

    def log_ratios(self, x: Array, evidence: Evidence, first: int) -> Array | None:
        """`log_ratio` for each step given those before it. The `first` steps are its record."""
        totals = [self.log_ratio(x[:end], evidence[:end]) for end in range(first, len(x) + 1)]
        return None if None in totals else np.diff(np.array(totals))

    def without(self, x: Array, evidence: Evidence, part: Array) -> Process:
        """To forecast with what it has learned, from its record less this `part` of the modes."""
        return self.given(x, replace(evidence, mean=evidence.mean - part))

    def driven_by(self, drivers: Drivers) -> Process:
        raise InputError(f"predictors need a GPAR latent, not {type(self.latent).__name__}.")

    def modes(self, x: Array, evidence: Evidence) -> Array:
        """The best estimate at steps whose evidence it has been given."""
        return evidence.mean

    def columns(self) -> dict[str, Any]:
        """Facts about each mode, for a summary."""
        return {}

    def lag_weights(self) -> Array | None:
        """(lag - 1, mode, earlier mode): how the modes follow their past, averaged over seasons."""
        return None

    def parents(self, mode: int) -> list[int]:
        return []

    def effect(self, mode: int, parent: int, values: Array) -> tuple[Array, Array]:
        """The mean and variance of the change in a mode as one of its `parents` leaves zero."""
        raise NotImplementedError
