"""A model as one netCDF file, with a group for each part. docs/file-format.md describes it.

The stored names below are kept for ever. The attributes that they are read from may be renamed.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, get_type_hints

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.gpar.gpar import restored
from climate_oilmm.core.latents.adapter import Adapter, process_of
from climate_oilmm.core.latents.process import Process
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.model.breaks.buddies import Buddies
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.marginals.fitting import KINDS
from climate_oilmm.model.marginals.transforms import Marginals
from climate_oilmm.model.predictors import Predictors
from climate_oilmm.model.state import State

FORMAT_VERSION = 3
VERSION_ATTRIBUTE = "climate_oilmm_format_version"
CHECKSUM = "checksum"

# By stored name: the attribute that holds it, and its dimensions, or None if it goes in the JSON.
Schema: TypeAlias = dict[str, tuple[str, str | None]]
STATE: Schema = {
    "climatology": ("climatology.coefficients", "term output"),
    "climatology_covariance": ("climatology.covariance", "term_pair output"),
    "seen_steps": ("climatology.seen.steps", "seen_step"),
    "base_climatology": ("climatology.base", "cycle_term output"),
    "base_steps": ("climatology.base_steps", "end"),
    "patterns": ("factors.patterns", "factor output"),
    "factors": ("factors.record.factors", "step factor"),
    "factor_variance": ("factors.record.variance", "step factor"),
    "factor_prior": ("factors.prior", "factor other_factor"),
    "mode_covariance": ("factors.record.evidence.covariance", "step mode other_mode"),
    "mode_prior": ("factors.record.evidence.prior", "mode other_mode"),
    "kept": ("outputs.kept", "output"),
    "votes": ("outputs.duplicate_weights", "output"),
    "weights": ("outputs.weights", "output"),
    "constant_column": ("outputs.constant_column", "output"),
    "constant_table": ("outputs.constant_table", "season constant"),
    "noise_variance": ("remainder.noise", "output"),
    "remainder_variance": ("remainder.variance", "output"),
    "estimation_variance": ("remainder.estimation", "output"),
    "persistent_share": ("remainder.persistence.share", "output"),
    "persistence_steps": ("remainder.persistence.time_scale", "output"),
    "drift_share": ("remainder.persistence.drift", "output"),
    "drift_steps": ("remainder.persistence.drift_scale", "output"),
    "season_scale": ("remainder.season_scale", "season output"),
    "recent_values": ("recent", "recent_step output"),
    "waves": ("climatology.terms.waves", None),
    "trend": ("climatology.terms.trend", None),
    "trend_centre": ("climatology.terms.centre", None),
    "trend_span": ("climatology.terms.span", None),
    "trend_bend": ("climatology.terms.nonlinear", None),
    "cyclic": ("climatology.terms.cyclic", None),
    "regional_trend": ("climatology.terms.regional", None),
    "factor_drift": ("factors.drift", None),
    "local_share": ("remainder.local.share", None),
    "local_reach": ("remainder.local.reach", None),
    "local_exponent": ("remainder.local.exponent", None),
    "local_later": ("remainder.local.later", None),
    "projected_by_weights": ("factors.by_weights", None),
    "white_residual": ("remainder.white", None),
}
FIT: Schema = {
    "mode_unit": ("report.unit", "mode other_mode"),
    "value_count": ("report.count", "output"),
    "explained_variance_ratio": ("report.explained", "mode"),
    "input_order": ("order", "step"),
    "log_likelihood": ("report.log_likelihood", None),
    "basis_learned": ("report.basis_learned", None),
    "missing_share": ("report.missing_share", None),
    "fitted_steps": ("report.steps", None),
    "rotation": ("report.rotation", None),
    "lazy": ("lazy", None),
    "settings": ("settings", None),
}
MARGINALS: Schema = {
    "parameters": ("table", "parameter season output"),
    "trace": ("trace", "output"),
}
BREAKS: Schema = {
    "output": ("outputs", "break"),
    "step": ("steps", "break"),
    "size": ("sizes", "break"),
    "variance": ("variances", "part break"),
    "searched": ("searched", None),
}
BUDDIES: Schema = {
    "output": ("outputs", "station"),
    "neighbour": ("near", "station candidate"),
    "mismatch": ("mismatch", "station candidate"),
    "slope": ("slopes", "station candidate"),
    "scale": ("scale", "station"),
    "alone": ("alone", "station"),
}
PREDICTORS: Schema = {
    "climatology": ("coefficients", "term predictor"),
    "scale": ("scale", "predictor"),
    "steps": ("steps", "step"),
    "anomalies": ("values", "step predictor"),
    "names": ("names", None),
    "lag": ("lag", None),
}
GUIDE: Schema = {
    "climatology": ("coefficients", "term place"),
    "scale": ("scale", "place"),
    "projection": ("projection", "place factor"),
    "steps": ("steps", "step"),
    "factors": ("record", "step factor"),
    "region": ("region", "factor"),
    "name": ("name", None),
    "lead": ("lead", None),
    "waves": ("terms.waves", None),
    "trend": ("terms.trend", None),
    "trend_centre": ("terms.centre", None),
    "trend_span": ("terms.span", None),
    "cyclic": ("terms.cyclic", None),
}


def write(fitted: Fitted, path: str | PathLike[str]) -> None:
    state = fitted.state
    kind, *latent = fitted.process.saved()
    groups = {
        "layout": state.layout.to_dataset(),
        "time": state.time.to_dataset(),
        "model": _described((state, STATE), (fitted, FIT)),
        kind: _group(*latent),
    }
    if state.marginals:
        groups["distribution"] = _described((state.marginals, MARGINALS))
    if state.breaks.searched or len(state.breaks):
        groups["breaks"] = _described((state.breaks, BREAKS))
    if state.breaks.buddies is not None:
        groups["buddies"] = _described((state.breaks.buddies, BUDDIES))
    if (predictors := fitted.process.drivers) is not None:
        groups["predictors"] = _described((predictors, PREDICTORS))
        groups["predictor_gpar"] = _group(*process_of(predictors.own_model).saved()[1:])
        if predictors.state is not None:
            groups["predictor_model"] = _described((predictors.state, STATE))
            groups["predictor_layout"] = predictors.state.layout.to_dataset()
            groups["predictor_time"] = predictors.state.time.to_dataset()
    for i, guide in enumerate(fitted.guides):
        groups[f"guidance_{i}"] = _described((guide, GUIDE))
        groups[f"guidance_layout_{i}"] = guide.layout.to_dataset()

    for name, group in groups.items():
        group.attrs[CHECKSUM] = _checksum(group, name)
    root = xr.Dataset(attrs={"title": "climate_oilmm model", VERSION_ATTRIBUTE: FORMAT_VERSION})
    with atomic_path(path) as temporary:
        xr.DataTree.from_dict({"/": root} | groups).to_netcdf(temporary, engine="netcdf4")


def read(path: str | PathLike[str], latent: type | None) -> Fitted:
    version, groups = _open(Path(path).expanduser())
    process: Process
    try:
        for name, group in groups.items():
            if CHECKSUM in group.attrs and group.attrs[CHECKSUM] != _checksum(group, name):
                raise ValueError(f"the group {name!r} fails its checksum")
        state, stored = _state_of(groups, "", version)
        if "distribution" in stored["settings"]:
            arrays = _contents(groups["distribution"])
            kinds = {name: KINDS[kind] for name, kind in stored["settings"]["distribution"].items()}
            table = arrays["parameters" if version >= 3 else "gamma"]
            marginals = Marginals.of(state.layout, kinds, table, arrays["trace"])
            state = replace(state, marginals=marginals)
        if "breaks" in groups:
            breaks = _attributes(_contents(groups["breaks"]), BREAKS)
            if "buddies" in groups:
                breaks["buddies"] = Buddies(**_attributes(_contents(groups["buddies"]), BUDDIES))
            state = replace(state, breaks=Breaks(**breaks))
        parts = _attributes(stored, FIT) | {"state": state, "guides": tuple(_guides_of(groups))}
        if "latent" not in groups:
            process = restored(_contents(groups["gpar"]))
            if "predictors" in groups:
                process = process.driven_by(_predictors_of(groups, version))
            process = process.given(state.time.steps[:, None], state.factors.record.evidence)
        else:
            foreign = _contents(groups["latent"])
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is a damaged model ({error!r}). Copy or save it again."
        ) from error
    if "latent" in groups:
        process = Adapter.restored(foreign, latent, state.factors.n_modes)
    return _built(Fitted, parts | {"process": process})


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


def _from_version_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Its trends were straight, and its local correlations all exponential."""
    later = [(*field, 1.0) for field in stored.get("local_later", ())]
    return stored | {"trend_bend": (), "local_exponent": 1.0, "local_later": later}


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


def _state_of(
    groups: dict[str, xr.Dataset], prefix: str, version: int
) -> tuple[State, dict[str, Any]]:
    """With all that its group holds, as the current format has it."""
    stored = _contents(groups[f"{prefix}model"])
    layout = Layout.from_dataset(groups[f"{prefix}layout"])
    time = TimeAxis.from_dataset(groups[f"{prefix}time"])
    if version < 2:
        stored = _from_version_1(stored, time)
    if version < 3:
        stored = _from_version_2(stored)
    # Files of version 1 have no checksum of their labels.
    sizes = len(stored["factors"]), len(stored["kept"])
    if sizes != (len(time), layout.n_outputs) or not np.all(np.diff(time.steps) > 0):
        raise ValueError("its times or places do not fit its arrays")
    derived = {
        "layout": layout,
        "time": time,
        "climatology.seen": time[np.isin(time.steps, stored["seen_steps"])],
        "climatology.base_steps": tuple(stored["base_steps"]),
        "factors.record.evidence.mean": stored["factors"][:, : len(stored["mode_prior"])],
    }
    return _built(State, _attributes(stored, STATE) | derived), stored


def _guides_of(groups: dict[str, xr.Dataset]) -> Iterator[Guide]:
    for i in range(sum(name.startswith("guidance_layout_") for name in groups)):
        # Format 2 had neither leads nor indices.
        stored = {"lead": None, "region": None} | _contents(groups[f"guidance_{i}"])
        layout = Layout.from_dataset(groups[f"guidance_layout_{i}"])
        yield _built(Guide, _attributes(stored, GUIDE) | {"layout": layout})


def _predictors_of(groups: dict[str, xr.Dataset], version: int) -> Predictors:
    own = _attributes(_contents(groups["predictors"]), PREDICTORS)
    latent = restored(_contents(groups["predictor_gpar"])).latent
    state = _state_of(groups, "predictor_", version)[0] if "predictor_model" in groups else None
    return Predictors(**own, own_model=latent.condition(own["steps"], own["values"]), state=state)


def _attributes(stored: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """By the attributes' dotted names, and with tuples again where JSON has lists."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {where: frozen(stored[name]) for name, (where, _) in schema.items()}


def _built(kind: Any, attributes: dict[str, Any]) -> Any:
    """A dataclass from those. Any part that is not given whole is built as its annotated class."""
    whole = {name: value for name, value in attributes.items() if "." not in name}
    parts: dict[str, dict[str, Any]] = {}
    for where, value in attributes.items():
        name, _, rest = where.partition(".")
        if name not in whole:
            parts.setdefault(name, {})[rest] = value
    kinds = get_type_hints(kind) if parts else {}
    return kind(**whole, **{name: _built(kinds[name], own) for name, own in parts.items()})


def _described(*parts: tuple[object, Schema]) -> xr.Dataset:
    found = [
        (name, dims, attrgetter(where)(owner))
        for owner, schema in parts
        for name, (where, dims) in schema.items()
    ]
    arrays = {name: (dims, value) for name, dims, value in found if dims}
    return _group(arrays, {name: value for name, dims, value in found if not dims})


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
