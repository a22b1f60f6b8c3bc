"""Dynamical models' forecasts, as what each says of the factors.

A forecast's anomalies are standardised, carried to the model's places, given the observed spread
there, and projected on the patterns. So its bias, units, grid and amplitude all drop out.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm import regridding
from climate_oilmm.core.arrays import Array
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Field, Layout, TimeAxis, selection
from climate_oilmm.field.cf import axes
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.quality.baseline import LONG_TAIL
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.quality.gross_errors import GrossErrors, gross_errors_in
from climate_oilmm.model.state import State

LEAST_STEPS = 10
# A pattern with this share of the variance is taken at half of what the guidance gives it.
FAINT = 1e-3
# The median size of standard normal values.
MEDIAN_SIZE = 0.6745
MEMBERS = re.compile(r"(.*_)?(members?|number|ens(emble)?|reali[sz]ation)(_.*)?|m", re.I)
LEADS = re.compile(r"leads?(_?time.*)?|step|forecast_?(period|month)|l", re.I)
STARTS = re.compile(r"init(_?time)?|start(_?date)?|forecast_reference_time|s", re.I)


@dataclass(frozen=True)
class Guide:
    """One dynamical model. `layout` has its places, and `scale` is NaN at those that are unused.

    Its anomalies from `coefficients`, over `scale`, times `projection` are factors. `record` has
    those at the `steps` whose observations the model has seen.
    """

    name: str
    layout: Layout
    terms: Terms
    coefficients: Array
    scale: Array
    projection: Array
    steps: Array
    record: Array

    @classmethod
    def fit(cls, name: str, data: xr.Dataset, state: State) -> Guide:
        layout = Field.from_xarray(data).layout
        time, values = _read(data, layout, state)
        paired = np.isin(time.steps, state.climatology.seen.steps) & ~np.isnan(values).all(axis=1)
        if paired.sum() < LEAST_STEPS:
            raise InputError(
                f"The guidance {name!r} has {paired.sum()} times in common with the data, which "
                f"run from {state.time.label(0)} to {state.time.label(-1)}. It needs at least "
                f"{LEAST_STEPS}: give its past forecasts, labelled by the time that they are for."
            )
        time = time[paired]
        values = values[paired]
        # A trend that the data's climatology has would otherwise count twice.
        terms = Terms.choose(time, "auto", state.climatology.terms.trend)
        errors = gross_errors_in(values, terms.design(time), points=layout.points)
        _warn_of(errors, values, name, layout, time)
        values = errors.blanked(values)
        coefficients, scale = _climatology(terms.design(time), values)
        if np.isnan(scale).all():
            raise InputError(f"The guidance {name!r} is missing or constant everywhere. Omit it.")
        standard = (values - terms.design(time) @ coefficients) / scale
        projection = _projection(name, layout, np.nan_to_num(standard), ~np.isnan(scale), state)
        scale[~projection.any(axis=1)] = np.nan
        nothing = np.empty(0), np.empty((0, projection.shape[1]))
        guide = cls(name, layout, terms, coefficients, scale, projection, *nothing)
        return guide.including(*guide.factors(time, values, state), state)

    def factors(self, time: TimeAxis, values: Array, state: State) -> tuple[Array, Array]:
        """The steps that have values at half of the places in use, and the factors at those."""
        standard = (values - self.terms.design(time) @ self.coefficients) / self.scale
        present = 2 * np.isfinite(standard).sum(axis=1) >= np.isfinite(self.scale).sum()
        if len(self.steps):
            present &= ~self.terms.unknown(time.at_steps(self.steps), time)
        time = time[present]
        standard = standard[present]
        # Buddies confirm each other, so each forecast is first judged as a whole.
        sizes = np.nanmedian(np.abs(standard), axis=1, keepdims=True) / MEDIAN_SIZE
        far = gross_errors_in(sizes, spread=1.0)
        if len(far):
            warn(
                f"The guidance {self.name!r} for {time.label(far.steps[0])} is "
                f"{far.size[0]:.0f} standard deviations from its own climate, and is left out. "
                "Check its units, and that it is the model and lead that were fitted."
            )
        sound = ~np.isin(np.arange(len(time)), far.steps)
        time = time[sound]
        standard = standard[sound]
        spread = LONG_TAIL if state.amounts else 1.0
        errors = gross_errors_in(standard, spread=spread, points=self.layout.points)
        # What the other places imply is a better guess than the normal.
        standard = errors.blanked(standard, impute=True)
        _warn_of(errors, values[present][sound], self.name, self.layout, time)
        return time.steps, np.nan_to_num(standard) @ self.projection

    def including(self, steps: Array, factors: Array, state: State) -> Guide:
        """With these in its record too, as far as they have been observed."""
        seen = np.isin(steps, state.climatology.seen.steps)
        steps, first = np.unique(np.concatenate([steps[seen], self.steps]), return_index=True)
        return replace(self, steps=steps, record=np.vstack([factors[seen], self.record])[first])


def fit_guides(given: Any, state: State) -> tuple[Guide, ...]:
    return tuple(Guide.fit(name, data, state) for name, data in _by_model(given).items())


def read_guidance(
    guides: tuple[Guide, ...], given: Any, state: State, wanted: Array
) -> list[tuple[Array, Array]]:
    """For each guide: which of the `wanted` steps `given` has, and the factors at those."""
    if given is not None and not guides:
        raise InputError(
            "This model was fitted without guidance. Pass past forecasts to fit first."
        )
    found = _by_model(given)
    names = [guide.name for guide in guides]
    if len(found) == len(guides) == 1:
        found = dict(zip(names, found.values(), strict=True))
    if unknown := set(found) - set(names):
        raise InputError(
            f"guidance has {axes.listing(sorted(unknown))}, but the model was fitted with "
            f"{axes.listing(names)}. Use those names, as in guidance={{{names[0]!r}: latest}}."
        )
    return [
        guide.factors(*_read(found[guide.name], guide.layout, state, wanted), state)
        if guide.name in found
        else (guide.steps[:0], guide.record[:0])
        for guide in guides
    ]


def updated_guides(guides: tuple[Guide, ...], given: Any, state: State) -> tuple[Guide, ...]:
    found = read_guidance(guides, given, state, state.climatology.seen.steps)
    return tuple(guide.including(*new, state) for guide, new in zip(guides, found, strict=True))


def _warn_of(errors: GrossErrors, values: Array, name: str, layout: Layout, time: TimeAxis) -> None:
    if len(errors):
        step = errors.steps[errors.size.argmax()]
        output = errors.outputs[errors.size.argmax()]
        warn(
            f"The guidance {name!r} has values that look like gross errors, and are left out: "
            f"{len(errors):,} in all, such as {values[step, output]:.4g} at {time.label(step)}, "
            f"{layout.describe(output)}. Correct them, or set them to NaN."
        )


def _by_model(given: Any) -> dict[str, xr.Dataset]:
    """Each dynamical model's ensemble mean, along valid time, with any bounds."""
    if given is None:
        return {}
    if isinstance(given, xr.DataArray) and "model" in given.dims:
        given = {label: given.sel(model=label) for label in given["model"].to_numpy()}
    elif isinstance(given, xr.DataArray):
        given = {given.name or "guidance": given}
    elif isinstance(given, xr.Dataset):
        given = dict.fromkeys(selection.field_names(given, None), given)
    elif selection.is_several(given):
        given = selection.named_fields(given)
    if not isinstance(given, dict) or not given:
        raise InputError(
            "guidance must be a DataArray, or a Dataset or dict with one for each dynamical model."
        )
    found = {}
    for name, data in given.items():
        whole = isinstance(data, xr.Dataset)
        ds = selection.as_dataset(_ensemble_mean(data[name] if whole else data).rename(str(name)))
        bounds = axes.bounds_names(data) & set(data.variables) if whole else ()
        found[str(name)] = ds.assign_coords(
            {key: data.variables[key] for key in bounds if set(data[key].dims[:-1]) <= set(ds.dims)}
        )
    return found


def _ensemble_mean(data: xr.DataArray) -> xr.DataArray:
    for dim in map(str, data.dims):
        if data.sizes[dim] > 1 and LEADS.fullmatch(dim):
            raise InputError(
                f"The guidance has {data.sizes[dim]} leads along {dim!r}, and one model serves one "
                f"lead. Select it, as in guidance.isel({dim}=0), and label it by valid time."
            )
    data = data.squeeze([dim for dim in data.dims if LEADS.fullmatch(str(dim))])
    for dim in map(str, data.dims):
        role = data[dim].attrs.get("standard_name")
        if "valid_time" in data.coords and data["valid_time"].dims == (dim,):
            data = data.swap_dims({dim: "valid_time"}).drop_vars({dim} - {"valid_time"})
        elif STARTS.fullmatch(dim) or role == "forecast_reference_time":
            raise InputError(
                f"The guidance is labelled by its starts, {dim!r}. Add the times that it is for: "
                f"guidance.assign_coords(valid_time=({dim!r}, times))"
            )
        elif MEMBERS.fullmatch(dim) or role == "realization":
            data = data.mean(dim, keep_attrs=True)
    return data


def _read(
    data: xr.Dataset, layout: Layout, state: State, wanted: Array | None = None
) -> tuple[TimeAxis, Array]:
    (name,) = data.data_vars
    field = Field.like(data.rename_vars({name: layout.variables[0]}), layout, state.time)
    rows = np.isin(field.time.steps, state.time.steps if wanted is None else wanted)
    remedy = "Cut it to the region of the data first."
    check_memory(5 * rows.sum() * layout.n_outputs, f"The guidance {name!r}", remedy)
    field = replace(field, time=field.time[rows], values=np.asarray(field.values[rows], float))
    if rows.any():
        check_values(field)
    return field.time, field.values


def _climatology(design: Array, values: Array) -> tuple[Array, Array]:
    """Coefficients, and the anomalies' spread: NaN where they are mostly missing, or constant."""
    count = np.isfinite(values).sum(axis=0)
    coefficients = masked_regression(design, values).coefficients
    squares = np.nansum((values - design @ coefficients) ** 2, axis=0)
    scale = np.sqrt(squares / (count - design.shape[1]).clip(1))
    usable = (2 * count > len(design)) & (scale > 1e-6 * np.fmax.reduce(np.abs(values)))
    return coefficients, np.where(usable, scale, np.nan)


def _projection(name: str, own: Layout, standard: Array, valid: Array, state: State) -> Array:
    """(place, factor): from standardised anomalies to the factors that best match them."""
    layout = state.layout
    factors = state.factors
    if name not in layout.names and len(layout.names) > 1:
        raise InputError(
            f"The model has {axes.listing(layout.names)}, so name the one that the guidance "
            f"{name!r} forecasts: guidance={{{layout.names[0]!r}: hindcasts}}."
        )
    block = layout.names.index(name) if name in layout.names else 0
    at = layout.slices[block]
    try:
        plan = regridding.plan(
            own.places,
            layout.blocks[block].places,
            attrs={},
            valid=valid,
            climate=np.zeros((1, len(valid))),
            anomalies=standard[:: 1 + len(standard) // 120],
        )
    except InputError as error:
        raise InputError(
            f"The guidance {name!r} cannot be regridded to the data's places. {error}"
        ) from None
    patterns = factors.patterns[:, at]
    weights = state.outputs.weights[at] * plan.valid
    if not weights.any():
        raise InputError(f"The guidance {name!r} covers no place with data. Check its region.")
    variance = factors.spread**2 @ patterns**2 + np.nan_to_num(state.remainder.variance[at])
    weighted = patterns * weights
    precision = weighted @ patterns.T + np.diag(FAINT * (weights @ variance) / factors.spread**2)
    return plan.anomaly_map.T @ np.linalg.solve(precision, weighted * np.sqrt(variance)).T
