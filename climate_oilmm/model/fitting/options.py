"""The options of a fit, and how they are reported."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import whole
from climate_oilmm.core.gpar.gpar import GPAR
from climate_oilmm.core.kernels import Kernel, Periodic, default_kernel
from climate_oilmm.core.latents.adapter import resolve_modes
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.state import State

# The default latent remembers running means over these numbers of steps.
MEMORIES = (3, 12, 24)
# Shorter records cannot support lags, or dynamics that follow the season.
MIN_STEPS_FOR_LAGS = 48
MIN_STEPS_FOR_SEASONS = 120


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """As `fit` describes them. The `n_fields` of one model share the budget of patterns."""

    n_modes: Any = None
    distribution: Any = "auto"
    time_dim: str | None = None
    level_dim: str | None = None
    member_dim: str | None = None
    weights: Any = "area"
    climatology: Any = "auto"
    base_period: Any = None
    trend: Any = "auto"
    breaks: Any = "auto"
    learn_basis: bool | str = True
    orthogonal: bool = True
    noise: str | None = None
    latent: Any = None
    predictors: Any = None
    predictor_lag: int = 1
    guidance: Any = None
    guidance_region: Any = None
    residual: bool = True
    seasonal_spread: bool = True
    progress: bool | None = None
    n_fields: int = 1

    def __post_init__(self) -> None:
        if self.noise is not None and str(self.noise) not in ("isotropic", "per_output"):
            raise InputError(
                "noise must be 'isotropic' or 'per_output'. MultiOutput takes an array."
            )
        if not (np.isscalar(self.learn_basis) and self.learn_basis in (True, False, "free")):
            raise InputError(
                f"learn_basis must be True, False or 'free', not {self.learn_basis!r}."
            )
        if not (isinstance(self.breaks, bool | pd.DataFrame) or str(self.breaks) == "auto"):
            raise InputError(
                "breaks must be 'auto', False, or a DataFrame with the columns 'station' and "
                f"'time', not {self.breaks!r}."
            )
        whole("predictor_lag", self.predictor_lag, 0)

    @property
    def fixed_modes(self) -> int | None:
        """The number of modes, where the caller or the latent gives one."""
        free = self.n_modes is None or str(self.n_modes) == "auto"
        return resolve_modes(
            self.latent, None if free else whole("n_modes", self.n_modes, 1), "n_modes"
        )

    @property
    def chooses_modes(self) -> bool:
        return str(self.n_modes) == "auto" and self.fixed_modes is None

    def by_field(self, layout: Layout) -> list[FitOptions]:
        """The options of each field. Named fields get their modes only once they are joined."""
        if not layout.as_tree:
            return [self]
        pairs = self.field_weights(layout)
        each = replace(self, n_modes=None, latent=None, n_fields=len(pairs))
        return [replace(each, weights=weights) for _, weights in pairs]

    def field_weights(self, layout: Layout) -> list[tuple[float, Any]]:
        """How much each named field counts, and the weights of its places."""
        names = layout.variables
        if not selection.is_several(self.weights):
            return [(1.0, self.weights)] * len(names)
        selection.refuse_unknown(self.weights, names)
        pairs = []
        for name in names:
            entry = self.weights.get(name, "area")
            if not (isinstance(entry, tuple) and len(entry) == 2):
                entry = (entry, "area") if isinstance(entry, Real) else (1.0, entry)
            if not (isinstance(entry[0], Real) and 0 < float(entry[0]) < np.inf):
                raise InputError(
                    f"The weight of {name!r} must be a positive number, not {entry[0]!r}."
                )
            pairs.append(entry)
        return pairs

    def latent_for(self, time: TimeAxis) -> Any:
        """The caller's latent, or a GPAR as rich as the record supports."""
        if self.latent is not None:
            return self.latent
        if np.mean(np.diff(time.steps) == 1) < 0.8 or len(time) < MIN_STEPS_FOR_LAGS:
            return GPAR(kernel=self._kernel_for(time, weak=False))
        year = time.steps_per_year or 0
        seasons = (
            self.seasonal_spread and year >= 4 and len(time) >= max(2 * year, MIN_STEPS_FOR_SEASONS)
        )
        memory = tuple(steps for steps in MEMORIES if 4 * steps <= len(time))
        period = year if seasons else None
        kernel = self._kernel_for(time, weak=True)
        return GPAR(kernel=kernel, lags=1, memory=memory, period=period, pooled=True)

    def _kernel_for(self, time: TimeAxis, weak: bool) -> Kernel | None:
        """With a term for each cycle that the climatology leaves in the modes, if there is one."""
        waves = Terms.choose(time, self.climatology, trend=False).left_out(time)
        periods = {time.steps_per_day if daily else time.steps_per_year for _, daily, _ in waves}
        cycles = [Periodic(period) for period in sorted(filter(None, periods))]
        return sum(cycles, default_kernel(1.0, weak=weak)) if cycles else None

    def in_base_period(self, time: TimeAxis, terms: Terms) -> Array | None:
        """Which steps lie in the base period, or None for the whole record."""
        period = self.base_period
        if period is None:
            return None
        inside = time.within(period)
        least = max(3, 2 * terms.n_cycles)
        design = terms.design(time)[inside, : terms.n_cycles]
        if (
            inside.sum() < least
            or np.linalg.matrix_rank(design, tol=0.03 * np.sqrt(len(design))) < terms.n_cycles
        ):
            raise InputError(
                f"base_period={period!r} holds {inside.sum()} of the data's steps, which run from "
                f"{time.label(0)} to {time.label(-1)}. Give a period within them, of at least two "
                "cycles."
            )
        year = time.steps_per_year or 1
        beyond = time.at_steps([time.steps[0] - year, time.steps[-1] + year])
        ends = (period.start, period.stop) if isinstance(period, slice) else period
        if any(
            end is not None and out for end, out in zip(ends, beyond.within(period), strict=True)
        ):
            used = _label(time, time.steps[inside][[0, -1]])
            warn(f"base_period={period!r} reaches beyond the data, so only {used} is used.")
        return inside

    def settings(self, state: State, predictors: Any, basis_learned: bool) -> dict[str, Any]:
        """What `summary` and output files report."""
        time = state.time
        latent = self.latent_for(state.time)
        weights = self.weights
        whole_record = self.base_period is None
        return {
            "n_modes": state.factors.n_modes,
            "weights": weights if weights is None or isinstance(weights, str) else "given",
            "climatology": state.climatology.terms.describe(time),
            "base_period": "the whole record"
            if whole_record
            else _label(time, state.climatology.base_steps),
            "learn_basis": "free"
            if basis_learned and self.learn_basis == "free"
            else basis_learned,
            "orthogonal": bool(self.orthogonal),
            "noise": self.noise or ("isotropic" if state.factors.by_weights else "per_output"),
            "latent": type(latent).__name__
            if type(latent).__repr__ is object.__repr__
            else repr(latent),
            "predictors": predictors and f"{', '.join(predictors.names)} at lag {predictors.lag}",
            "residual": bool(self.residual),
            "seasonal_spread": bool(self.seasonal_spread),
        } | ({"distribution": state.marginals.distributions} if state.marginals else {})


def _label(time: TimeAxis, steps: Any) -> str:
    ends = time.at_steps(steps)
    return f"{ends.label(0)} to {ends.label(1)}"
