"""What a `Model` is made of, for the parts of the library that look inside one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.model.guidance.guidance import Guidance
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.state import State

# The share of the anomalies' variance that an ensemble's members may have in common.
MOST_SHARED = 0.5


@dataclass(frozen=True)
class Report:
    """What the fit found in its `steps`, at which each output had `count` values.

    The modes are shown as the state's @ `unit`, which is diagonal unless there is a `rotation`.
    """

    unit: Array
    explained: Array
    log_likelihood: float | None
    basis_learned: bool
    missing_share: float
    steps: int
    count: Array
    rotation: str | None = None

    def basis(self, patterns: Array) -> Array:
        """The shown patterns, from the state's."""
        scale = np.abs(self.unit).max(axis=0)
        return np.linalg.inv(self.unit / scale) @ patterns / scale[:, None]


def signs_of(patterns: Array, state: State) -> Array:
    """What makes the largest loading of each pattern positive."""
    # The first variable decides, as loadings in different units cannot be compared.
    basis = (patterns * (state.outputs.weights > 0))[:, state.layout.slices[0]]
    return np.where(basis[range(len(basis)), np.abs(basis).argmax(axis=1)] < 0, -1.0, 1.0)


@dataclass(frozen=True)
class Fitted:
    """`process` models the modes. `order` takes the sorted steps to the input's order."""

    state: State
    process: Process
    report: Report
    settings: dict[str, Any]
    lazy: bool
    order: Array
    guides: tuple[Guide, ...] = ()

    @property
    def layout(self) -> Layout:
        return self.state.layout

    @property
    def time(self) -> TimeAxis:
        return self.state.time

    @property
    def mode_numbers(self) -> Array:
        return np.arange(1, self.state.factors.n_modes + 1)

    @cached_property
    def guidance(self) -> Guidance:
        return Guidance(self.guides, self.state)

    @cached_property
    def modes(self) -> Array:
        with one_blas_thread():
            return self.process.modes(self.time.steps[:, None], self.state.factors.record.evidence)

    @property
    def unsmoothed(self) -> Array:
        """The shown modes at the steps with data, each from its own step's values alone.

        Tests take these, as smoothing would put the latent model's own links into them.
        """
        return self.state.factors.record.evidence.mean[self.state.seen] @ self.report.unit

    def labelled(self, modes: Array, time: TimeAxis) -> xr.DataArray:
        coords = {time.dim: time.coordinate(), "mode": self.mode_numbers}
        dims = ("member", time.dim, "mode")[-modes.ndim :]
        attrs = {"long_name": "mode amplitude, in standard deviations", "units": "1"}
        return xr.DataArray(modes @ self.report.unit, coords, dims, "latents", attrs)

    def latent_draws(self, steps: int) -> xr.DataArray:
        time = self.time.following(steps)
        rng = np.random.default_rng(0)
        return self.labelled(self.process.draws(time.steps[:, None], rng, 1000), time)

    def parents(self, mode: int) -> list[int]:
        return [parent + 1 for parent in self.process.parents(mode - 1)]

    def dependence(self, mode: int, parent: int) -> xr.Dataset:
        """How a mode's mean moves as one parent leaves zero, in standard deviations of both."""
        own, other = np.diag(self.report.unit)[[mode - 1, parent - 1]]
        shown = self.modes[:, parent - 1] * other
        values = np.linspace(shown.min(), shown.max(), 61)
        mean, variance = self.process.effect(mode - 1, parent - 1, values / other)
        effect = {"mean": ("value", mean * own), "std": ("value", np.sqrt(variance) * abs(own))}
        return xr.Dataset(effect, {"value": values})


def by_member(fitted: Fitted, result: Callable[[Array], Any]) -> Any:
    """A result for the record's rows in the input's order: along the members, if it has any."""
    if (members := fitted.time.members) is None:
        return result(fitted.order)
    later = members.before_last(fitted.time.steps[fitted.order])
    each = [result(fitted.order[later == count]) for count in range(len(members.labels))[::-1]]
    return xr.concat(each, pd.Index(members.labels, name=members.dim), join="outer")


def warn_of_shared_weather(state: State) -> None:
    """For an ensemble, whose record is one member after another."""
    members = state.time.members
    if members is None or (count := len(members.labels)) < 2:
        return
    factors = state.factors.record.factors.reshape(count, len(state.time) // count, -1)
    shared = (count * np.mean(factors.mean(axis=0) ** 2) / np.mean(factors**2) - 1) / (count - 1)
    if shared > MOST_SHARED:
        warn(
            f"The members have {shared:.0%} of their variance in common, as those of a reanalysis "
            "do. The fit takes them to be independent, so its spreads and errors are too small. "
            f"Fit one member, or data.mean({members.dim!r})."
        )
