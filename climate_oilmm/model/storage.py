"""A model as one netCDF file, with a group for each part. docs/file-format.md describes it.

The stored names below are kept for ever. The attributes that they are read from may be renamed.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gpar.gpar import restored
from climate_oilmm.core.latents.adapter import Adapter, process_of
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.residual.local import LocalCorrelation
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.residual.remainder import Remainder
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.model.breaks.buddies import Buddies
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.climatology import Climatology
from climate_oilmm.model.fitted import Fitted, Report
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.marginals.fitting import KINDS
from climate_oilmm.model.marginals.transforms import Marginals
from climate_oilmm.model.predictors import Predictors
from climate_oilmm.model.state import Factors, Outputs, Record, State

FORMAT_VERSION = 3
VERSION_ATTRIBUTE = "climate_oilmm_format_version"
CHECKSUM = "checksum"

# Stored name: the attribute that holds it, and its dimensions.
MODEL_ARRAYS = {
    "climatology": ("state.climatology.coefficients", "term output"),
    "climatology_covariance": ("state.climatology.covariance", "term_pair output"),
    "seen_steps": ("state.climatology.seen.steps", "seen_step"),
    "base_climatology": ("state.climatology.base", "cycle_term output"),
    "base_steps": ("state.climatology.base_steps", "end"),
    "patterns": ("state.factors.patterns", "factor output"),
    "factors": ("state.factors.record.factors", "step factor"),
    "factor_variance": ("state.factors.record.variance", "step factor"),
    "factor_prior": ("state.factors.prior", "factor other_factor"),
    "mode_covariance": ("state.factors.record.evidence.covariance", "step mode other_mode"),
    "mode_prior": ("state.factors.record.evidence.prior", "mode other_mode"),
    "mode_unit": ("report.unit", "mode other_mode"),
    "value_count": ("report.count", "output"),
    "explained_variance_ratio": ("report.explained", "mode"),
    "kept": ("state.outputs.kept", "output"),
    "votes": ("state.outputs.duplicate_weights", "output"),
    "weights": ("state.outputs.weights", "output"),
    "constant_column": ("state.outputs.constant_column", "output"),
    "constant_table": ("state.outputs.constant_table", "season constant"),
    "noise_variance": ("state.remainder.noise", "output"),
    "remainder_variance": ("state.remainder.variance", "output"),
    "estimation_variance": ("state.remainder.estimation", "output"),
    "persistent_share": ("state.remainder.persistence.share", "output"),
    "persistence_steps": ("state.remainder.persistence.time_scale", "output"),
    "drift_share": ("state.remainder.persistence.drift", "output"),
    "drift_steps": ("state.remainder.persistence.drift_scale", "output"),
    "season_scale": ("state.remainder.season_scale", "season output"),
    "recent_values": ("state.recent", "recent_step output"),
    "input_order": ("order", "step"),
}
MODEL_VALUES = {
    "waves": "state.climatology.terms.waves",
    "trend": "state.climatology.terms.trend",
    "trend_centre": "state.climatology.terms.centre",
    "trend_span": "state.climatology.terms.span",
    "trend_bend": "state.climatology.terms.bend",
    "cyclic": "state.climatology.terms.cyclic",
    "regional_trend": "state.climatology.terms.regional",
    "factor_drift": "state.factors.drift",
    "local_share": "state.remainder.local.share",
    "local_reach": "state.remainder.local.reach",
    "local_exponent": "state.remainder.local.exponent",
    "local_later": "state.remainder.local.later",
    "projected_by_weights": "state.factors.by_weights",
    "white_residual": "state.remainder.white",
    "log_likelihood": "report.log_likelihood",
    "basis_learned": "report.basis_learned",
    "missing_share": "report.missing_share",
    "fitted_steps": "report.steps",
    "rotation": "report.rotation",
    "lazy": "lazy",
    "settings": "settings",
}
REPORT = (
    "mode_unit",
    "explained_variance_ratio",
    "log_likelihood",
    "basis_learned",
    "missing_share",
    "fitted_steps",
    "value_count",
    "rotation",
)
MARGIN_ARRAYS = {"parameters": ("table", "parameter season output"), "trace": ("trace", "output")}
BREAK_ARRAYS = {
    "output": ("outputs", "break"),
    "step": ("steps", "break"),
    "size": ("sizes", "break"),
    "variance": ("variances", "part break"),
}
BUDDY_ARRAYS = {
    "output": ("outputs", "station"),
    "neighbour": ("near", "station candidate"),
    "mismatch": ("mismatch", "station candidate"),
    "slope": ("slopes", "station candidate"),
    "scale": ("scale", "station"),
    "alone": ("alone", "station"),
}
PREDICTOR_ARRAYS = {
    "climatology": ("coefficients", "term predictor"),
    "scale": ("scale", "predictor"),
    "steps": ("steps", "step"),
    "anomalies": ("values", "step predictor"),
}
PREDICTOR_VALUES = {"names": "names", "lag": "lag"}
GUIDE_ARRAYS = {
    "climatology": ("coefficients", "term place"),
    "scale": ("scale", "place"),
    "projection": ("projection", "place factor"),
    "steps": ("steps", "step"),
    "factors": ("record", "step factor"),
    "region": ("region", "factor"),
}
GUIDE_VALUES = {
    "name": "name",
    "lead": "lead",
    "waves": "terms.waves",
    "trend": "terms.trend",
    "trend_centre": "terms.centre",
    "trend_span": "terms.span",
    "cyclic": "terms.cyclic",
}


def write(fitted: Fitted, path: str | PathLike[str]) -> None:
    kind, *latent = fitted.process.saved()
    groups = {
        "/": xr.Dataset(attrs={"title": "climate_oilmm model", VERSION_ATTRIBUTE: FORMAT_VERSION}),
        "layout": fitted.layout.to_dataset(),
        "time": fitted.time.to_dataset(),
        "model": _described(fitted, MODEL_ARRAYS, MODEL_VALUES),
        kind: _group(*latent),
    }
    if marginals := fitted.state.marginals:
        groups["distribution"] = _described(marginals, MARGIN_ARRAYS, {})
    if (breaks := fitted.state.breaks).searched or len(breaks):
        groups["breaks"] = _described(breaks, BREAK_ARRAYS, {"searched": "searched"})
    if breaks.buddies is not None:
        groups["buddies"] = _described(breaks.buddies, BUDDY_ARRAYS, {})
    if (predictors := fitted.process.drivers) is not None:
        groups["predictors"] = _described(predictors, PREDICTOR_ARRAYS, PREDICTOR_VALUES)
        groups["predictor_gpar"] = _group(*process_of(predictors.own_model).saved()[1:])
        if (state := predictors.state) is not None:
            arrays = {k: v for k, v in MODEL_ARRAYS.items() if v[0].startswith("state.")}
            values = {k: v for k, v in MODEL_VALUES.items() if v.startswith("state.")}
            groups["predictor_model"] = _described(predictors, arrays, values)
            groups["predictor_layout"] = state.layout.to_dataset()
            groups["predictor_time"] = state.time.to_dataset()
    for i, guide in enumerate(fitted.guides):
        groups[f"guidance_{i}"] = _described(guide, GUIDE_ARRAYS, GUIDE_VALUES)
        groups[f"guidance_layout_{i}"] = guide.layout.to_dataset()

    for name, group in groups.items():
        if name != "/":
            group.attrs[CHECKSUM] = _checksum(group, name)
    with atomic_path(path) as temporary:
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="netcdf4")


def read(path: str | PathLike[str], latent: type | None) -> Fitted:
    version, groups = _open(Path(path).expanduser())
    process: Process
    try:
        for name, group in groups.items():
            if CHECKSUM in group.attrs and group.attrs[CHECKSUM] != _checksum(group, name):
                raise ValueError(f"the group {name!r} fails its checksum")
        stored = _contents(groups["model"])
        time = TimeAxis.from_dataset(groups["time"])
        stored = _migrated(stored, time, version)
        state = _state_of(stored, Layout.from_dataset(groups["layout"]), time)
        if "distribution" in stored["settings"]:
            arrays = _contents(groups["distribution"])
            kinds = {name: KINDS[kind] for name, kind in stored["settings"]["distribution"].items()}
            table = arrays["parameters" if version >= 3 else "gamma"]
            marginals = Marginals.of(state.layout, kinds, table, arrays["trace"])
            state = replace(state, marginals=marginals)
        if "breaks" in groups:
            state = replace(state, breaks=_breaks_of(groups))
        _check_fit(state)
        report = Report(*(stored[name] for name in REPORT))
        kept = stored["settings"], stored["lazy"], stored["input_order"], _guides_of(groups)
        if "latent" not in groups:
            process = restored(_contents(groups["gpar"]))
            if "predictors" in groups:
                process = process.driven_by(_predictors_of(groups, version))
            process = process.given(time.steps[:, None], state.factors.record.evidence)
        else:
            foreign = _contents(groups["latent"])
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is a damaged model ({error!r}). Copy or save it again."
        ) from error
    if "latent" in groups:
        process = Adapter.restored(foreign, latent, state.factors.n_modes)
    return Fitted(state, process, report, *kept)


def _checksum(group: xr.Dataset, name: str) -> str:
    """Of the JSON and the labels. netCDF keeps its own for the other arrays."""
    parts = [str(group.attrs[key]).encode() for key in sorted(group.attrs) if key != CHECKSUM]
    for key in sorted(map(str, group.variables)) if "layout" in name or "time" in name else ():
        values = group[key].to_numpy()
        if values.dtype.kind in "biuf":
            parts.append(np.nan_to_num(values.astype("<f8"), nan=np.pi).tobytes())
        else:
            parts.append("\n".join(values.flat).encode())
    return f"{zlib.crc32(b''.join(parts)):08x}"


def _check_fit(state: State) -> None:
    """Files of version 1 have no checksum of their labels."""
    steps = state.time.steps
    sizes = (len(state.factors.record.factors), len(state.outputs.kept))
    if sizes != (len(steps), state.layout.n_outputs) or not np.all(np.diff(steps) > 0):
        raise ValueError("its times or places do not fit its arrays")


def _migrated(stored: dict[str, Any], time: TimeAxis, version: int) -> dict[str, Any]:
    if version < 2:
        stored = _from_version_1(stored, time)
    if version < 3:
        stored = _from_version_2(stored)
    return stored


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Its local correlations were all exponential."""
    later = [(*field, 1.0) for field in stored.get("local_later", ())]
    return stored | {"local_exponent": 1.0, "local_later": later}


def _from_version_1(stored: dict[str, Any], time: TimeAxis) -> dict[str, Any]:
    """It had no drift or regional trend, and only the constant's part of an output's errors."""
    terms = len(stored["climatology"])
    steady = stored["steady_variance"]
    covariance = np.zeros((terms * (terms + 1) // 2, len(steady)))
    covariance[0] = steady
    return stored | {
        "climatology_covariance": covariance if steady.any() else None,
        "estimation_variance": stored["estimation_variance"] - steady,
        "seen_steps": time.steps,
        "mode_unit": np.diag(stored["mode_unit"]),
        "fitted_steps": len(time),
        # The error of a mean tells how many values it had.
        "value_count": 1 / (steady / stored["noise_variance"]).clip(1 / len(time), 1),
        "rotation": None,
        "drift_share": 0 * steady,
        "drift_steps": 0 * steady + 1,
        "factor_drift": (0.0, 1.0),
        "regional_trend": False,
        "cyclic": bool(stored["waves"]),
        "white_residual": not stored["residual"],
    }


def _open(path: Path) -> tuple[int, dict[str, xr.Dataset]]:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        with xr.open_datatree(
            path, engine="netcdf4", decode_times=False, decode_timedelta=False
        ) as tree:
            version = tree.attrs.get(VERSION_ATTRIBUTE)
            if not isinstance(version, np.integer):
                raise InputError(
                    f"{path} is not a saved model. If it holds data, open it with xarray and fit."
                )
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has model format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade climate-oilmm."
                )
            return int(version), {
                str(name): node.to_dataset().load() for name, node in tree.children.items()
            }
    except (OSError, RuntimeError, AttributeError) as error:
        raise InputError(
            f"{path} cannot be read as a model: it is cut short, damaged, or not netCDF ({error}). "
            "Copy or save it again."
        ) from error


def _state_of(stored: dict[str, Any], layout: Layout, time: TimeAxis) -> State:
    def values(*names: str) -> list[Any]:
        return [stored[name] for name in names]

    factors, mode_prior = values("factors", "mode_prior")
    evidence = Evidence(factors[:, : len(mode_prior)], stored["mode_covariance"], mode_prior)
    return State(
        layout,
        time,
        Outputs(*values("kept", "votes", "weights", "constant_column", "constant_table")),
        Climatology(
            _terms_of(stored),
            time[np.isin(time.steps, stored["seen_steps"])],
            stored["climatology"],
            stored["climatology_covariance"],
            stored["base_climatology"],
            tuple(stored["base_steps"]),
        ),
        Factors(
            stored["patterns"],
            stored["factor_prior"],
            Record(factors, stored["factor_variance"], evidence),
            stored["projected_by_weights"],
            tuple(stored["factor_drift"]),
        ),
        Remainder(
            stored["noise_variance"],
            stored["remainder_variance"],
            stored["estimation_variance"],
            Persistence(
                *values("persistent_share", "persistence_steps", "drift_share", "drift_steps")
            ),
            stored["season_scale"],
            LocalCorrelation(
                *values("local_share", "local_reach", "local_exponent", "local_later")
            ),
            stored["white_residual"],
        ),
        stored["recent_values"],
    )


def _terms_of(stored: dict[str, Any]) -> Terms:
    waves = tuple(map(tuple, stored["waves"]))
    others = ("trend", "trend_centre", "trend_span", "cyclic")
    terms = Terms(waves, *(stored[name] for name in others))
    bend = tuple(map(tuple, stored.get("trend_bend", ())))
    return replace(terms, regional=stored.get("regional_trend", True), bend=bend)


def _breaks_of(groups: dict[str, xr.Dataset]) -> Breaks:
    def arrays(group: str, names: dict[str, tuple[str, str]]) -> dict[str, Any]:
        return {where: groups[group][key].to_numpy() for key, (where, _) in names.items()}

    buddies = Buddies(**arrays("buddies", BUDDY_ARRAYS)) if "buddies" in groups else None
    searched = _contents(groups["breaks"])["searched"]
    return Breaks(**arrays("breaks", BREAK_ARRAYS), buddies=buddies, searched=searched)


def _guides_of(groups: dict[str, xr.Dataset]) -> tuple[Guide, ...]:
    guides: list[Guide] = []
    while (name := f"guidance_{len(guides)}") in groups:
        # Format 2 had neither leads nor indices.
        stored: dict[str, Any] = {"lead": None, "region": None, **_contents(groups[name])}
        layout = Layout.from_dataset(groups[f"guidance_layout_{len(guides)}"])
        arrays = {where: stored[key] for key, (where, _) in GUIDE_ARRAYS.items()}
        guide = Guide(stored["name"], layout, _terms_of(stored), **arrays)
        guides.append(replace(guide, lead=stored["lead"]))
    return tuple(guides)


def _predictors_of(groups: dict[str, xr.Dataset], version: int) -> Predictors:
    stored = _contents(groups["predictors"])
    state = None
    if "predictor_model" in groups:
        layout = Layout.from_dataset(groups["predictor_layout"])
        time = TimeAxis.from_dataset(groups["predictor_time"])
        state = _state_of(
            _migrated(_contents(groups["predictor_model"]), time, version), layout, time
        )
    return Predictors(
        names=tuple(stored["names"]),
        lag=stored["lag"],
        state=state,
        coefficients=stored["climatology"],
        scale=stored["scale"],
        steps=stored["steps"],
        values=stored["anomalies"],
        own_model=restored(_contents(groups["predictor_gpar"])).latent.condition(
            stored["steps"], stored["anomalies"]
        ),
    )


def _described(
    owner: object, arrays: dict[str, tuple[str, str]], values: dict[str, str]
) -> xr.Dataset:
    return _group(
        {name: (dims, attrgetter(where)(owner)) for name, (where, dims) in arrays.items()},
        {name: attrgetter(where)(owner) for name, where in values.items()},
    )


def _group(arrays: Mapping[str, tuple[str, Array | None]], values: dict[str, Any]) -> xr.Dataset:
    """Arrays become variables. All else, absent arrays included, is one JSON attribute."""
    group = xr.Dataset()
    for name, (dims, array) in arrays.items():
        if array is None:
            values = values | {name: None}
        else:
            group[name] = dims.split(), np.asarray(array)
            # With a checksum, damaged numbers are an error and not a wrong forecast.
            group[name].encoding["fletcher32"] = bool(dims) and group[name].dtype.kind != "U"
    return group.assign_attrs(values=json.dumps(values, default=lambda number: number.item()))


def _contents(group: xr.Dataset) -> dict[str, Any]:
    arrays = {name: variable.to_numpy() for name, variable in group.data_vars.items()}
    return json.loads(group.attrs["values"]) | arrays
