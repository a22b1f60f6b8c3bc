"""A dynamical model's forecasts at one lead, as what they say of the factors.

Their anomalies are standardised, carried to the model's places, given the observed spread there,
and projected on the patterns. So bias, drift, units, grid and amplitude all drop out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.time.terms import MIN_TREND_STEPS, Terms, spans_two_years
from climate_oilmm.model.guidance.projection import Projector
from climate_oilmm.model.guidance.reading import AtLead, read_forecasts
from climate_oilmm.model.quality.baseline import LONG_TAIL
from climate_oilmm.model.quality.gross_errors import GrossErrors, gross_errors_in
from climate_oilmm.model.state import State

# With fewer, the error of the guidance's own climatology outweighs most of its skill.
MIN_STEPS = 10
# The median absolute deviation of standard normal values.
NORMAL_MAD = 0.6745


@dataclass(frozen=True)
class Guide:
    """`layout` has the model's places, and `scale` is NaN at those that are unused.

    Its anomalies from `coefficients`, over `scale`, times `projection` are factors. `record` has
    those at the `steps` whose observations the model has seen. `lead` counts steps from the start,
    and is None where the starts are not known. For an index, factors @ `region` is its true value.
    """

    name: str
    layout: Layout
    terms: Terms
    coefficients: Array
    scale: Array
    projection: Array
    steps: Array
    record: Array
    lead: float | None = None
    region: Array | None = None

    @classmethod
    def fit(cls, past: AtLead, projector: Projector, state: State) -> Guide:
        """From forecasts of steps that were observed."""
        name = projector.name
        layout = projector.layout
        lead, time, values = past
        # A trend that the data's climatology has would otherwise count twice.
        trend = state.climatology.terms.trend and len(time) >= MIN_TREND_STEPS
        terms = Terms.choose(time, "auto", trend)
        design = terms.design(time)
        errors = gross_errors_in(values, design, points=layout.points)
        _warn_of(errors, values, name, layout, time)
        values = errors.blanked(values)
        coefficients, scale = _climatology(design, values)
        if np.isnan(scale).all():
            raise InputError(f"The guidance {name!r} is missing or constant everywhere. Omit it.")
        standard = (values - design @ coefficients) / scale
        projection = projector.matrix(np.nan_to_num(standard), ~np.isnan(scale))
        scale[~projection.any(axis=1)] = np.nan
        nothing = np.empty(0), np.empty((0, projection.shape[1]))
        known = None if np.isnan(lead) else lead, projector.region
        guide = cls(name, layout, terms, coefficients, scale, projection, *nothing, *known)
        return guide.including(past._replace(values=values), state)

    @property
    def steps_ahead(self) -> float:
        return 1 + (self.lead or 0)

    def factors(self, forecasts: AtLead, state: State) -> tuple[Array, Array]:
        """The steps that have values at half of the places in use, and the factors at those."""
        _, time, values = forecasts
        standard = (values - self.terms.design(time) @ self.coefficients) / self.scale
        present = 2 * np.isfinite(standard).sum(axis=1) >= np.isfinite(self.scale).sum()
        if len(self.steps):
            present &= ~self.terms.unknown(time.at_steps(self.steps), time)
        time = time[present]
        standard = standard[present]
        # Neighbours confirm each other, so each forecast is first judged as a whole.
        sizes = np.nanmedian(np.abs(standard), axis=1, keepdims=True)
        far = gross_errors_in(sizes, spread=NORMAL_MAD if standard.shape[1] > 1 else 1.0)
        if len(far):
            warn(
                f"The guidance {self.name!r} for {time.label(far.steps[0])} is "
                f"{far.size[0]:.0f} standard deviations from its own climate, and is left out. "
                "Check its units, and that it is the model and lead that were fitted."
            )
        passed = ~np.isin(np.arange(len(time)), far.steps)
        time = time[passed]
        standard = standard[passed]
        spread = LONG_TAIL if state.amounts else 1.0
        errors = gross_errors_in(standard, spread=spread, points=self.layout.points)
        # What the other places imply is a better guess than the normal.
        standard = errors.blanked(standard, impute=True)
        _warn_of(errors, values[present][passed], self.name, self.layout, time)
        return time.steps, np.nan_to_num(standard) @ self.projection

    def including(self, forecasts: AtLead, state: State) -> Guide:
        """With these in its record too."""
        if not len(forecasts.time):
            return self
        steps, factors = self.factors(forecasts, state)
        steps, first = np.unique(np.concatenate([steps, self.steps]), return_index=True)
        return replace(self, steps=steps, record=np.vstack([factors, self.record])[first])

    def anomalies(self, time: TimeAxis, factors: Array) -> Array:
        """Factors less the climatology of the record as it now stands."""
        then = self.terms.design(time.at_steps(self.steps))
        return factors - self.terms.design(time) @ masked_regression(then, self.record).coefficients


def fit_guides(given: Any, region: Any, state: State) -> tuple[Guide, ...]:
    """One for each dynamical model and lead that has enough forecasts of observed steps."""
    models = read_forecasts(given, state.time)
    projectors = {name: Projector(name, own.layout, region, state) for name, own in models.items()}
    if region is not None and all(projector.region is None for projector in projectors.values()):
        raise InputError("guidance_region is for guidance that is an index, with no places.")
    guides: list[Guide] = []
    too_few = {}
    for name, forecasts in models.items():
        paired = [past.among(state.climatology.seen.steps) for past in forecasts.leads]
        usable = [past for past in paired if _is_enough(past.time, state)]
        guides += [Guide.fit(past, projectors[name], state) for past in usable]
        if not usable:
            too_few[name] = max((len(past.time) for past in paired), default=0)
    for name, count in too_few.items():
        cause = (
            f"The guidance {name!r} has {count} times in common with the data at any one lead, and "
            f"needs {MIN_STEPS}, over two years if there are seasons. The data run from "
            f"{state.time.extent}"
        )
        if not guides:
            raise InputError(f"{cause}: give its past forecasts for those years.")
        warn(f"{cause}. It is left out: omit it from later forecasts too.")
    return tuple(guides)


def _is_enough(time: TimeAxis, state: State) -> bool:
    """Under two years the guidance's own annual cycle would pass for an anomaly."""
    if len(time) < MIN_STEPS:
        return False
    seasonal = state.climatology.terms.annual or state.cycles.terms.annual
    return not seasonal or spans_two_years(time)


def _warn_of(errors: GrossErrors, values: Array, name: str, layout: Layout, time: TimeAxis) -> None:
    if len(errors):
        step, output = errors.worst
        warn(
            f"The guidance {name!r} has values that look like gross errors, and are left out: "
            f"{len(errors):,} in all, such as {values[step, output]:.4g} at {time.label(step)}, "
            f"{layout.describe(output)}. Correct them, or set them to NaN."
        )


def _climatology(design: Array, values: Array) -> tuple[Array, Array]:
    """Coefficients, and the anomalies' spread: NaN where they are mostly missing, or constant."""
    count = np.isfinite(values).sum(axis=0)
    coefficients = masked_regression(design, values).coefficients
    squares = np.nansum((values - design @ coefficients) ** 2, axis=0)
    scale = np.sqrt(squares / (count - design.shape[1]).clip(1))
    usable = (2 * count > len(design)) & (scale > 1e-6 * np.fmax.reduce(np.abs(values)))
    return coefficients, np.where(usable, scale, np.nan)
