"""A model as one netCDF file, with a group for each part. docs/file-format.md describes it."""

from __future__ import annotations

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.evidence import Evidence
from climate_oilmm.core.gpar import GPAR
from climate_oilmm.core.latent import require
from climate_oilmm.core.local import LocalCorrelation
from climate_oilmm.core.persistence import Persistence
from climate_oilmm.core.remainder import Remainder
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.climatology import Terms
from climate_oilmm.files.atomic import atomic_path
from climate_oilmm.model import Model
from climate_oilmm.model.dynamics import Dynamics
from climate_oilmm.model.modes import Report
from climate_oilmm.model.predictors import Predictors
from climate_oilmm.model.state import Outputs, Record, State

FORMAT_VERSION = 1
VERSION_ATTRIBUTE = "climate_oilmm_format_version"


def save(model: Model, path: str | PathLike[str]) -> None:
    state, latent, predictors = model._state, model._dynamics.latent, model._dynamics.predictors
    remainder, record = state.remainder, state.record
    own = isinstance(latent, GPAR)
    parts = {
        "field": {
            "coefficients": state.coefficients, "patterns": state.patterns, "recent": state.recent,
            "base": state.base, "base_steps": np.array(state.base_steps),
            "terms": asdict(state.terms),
            "by_weights": state.by_weights, "with_residual": bool(state.with_residual),
        },
        "outputs": vars(state.outputs),
        "record": {
            "factors": record.factors, "variance": record.variance, "prior": state.prior,
            "mode_covariance": record.evidence.covariance, "mode_prior": record.evidence.prior,
        },
        "remainder": {
            "noise": remainder.noise, "variance": remainder.variance,
            "estimation": remainder.estimation, "season_scale": remainder.season_scale,
            **vars(remainder.persistence), "local": vars(remainder.local),
        },
        "report": vars(model._report),
        "model": {
            "settings": model._settings, "lazy": model._lazy, "order": model._order,
            "latent_class": None if own else type(latent).__name__,
        },
        "latent": latent._to_parts() if own else _foreign_arrays(latent),
    }  # fmt: skip
    if predictors is not None:
        parts["predictors"] = {k: v for k, v in vars(predictors).items() if k != "own_model"}
        parts["predictor_model"] = predictors.own_model._to_parts()
    groups = {name: _as_group(part) for name, part in parts.items()}
    root = xr.Dataset(attrs={"title": "climate_oilmm model", VERSION_ATTRIBUTE: FORMAT_VERSION})
    groups |= {"/": root, "layout": state.layout.to_dataset(), "time": state.time.to_dataset()}
    with atomic_path(path) as temporary:
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="netcdf4")


def load(path: str | PathLike[str], *, latent: type | None = None) -> Model:
    """Open a model that `Model.save` wrote, in this release or an earlier one.

    `latent` is the class of the model's latent, where that is not `GPAR`.
    """
    groups = _open(Path(path).expanduser())
    try:
        return _model_of(groups, latent)
    except KeyError as error:
        raise InputError(
            f"{path} is a damaged model: it lacks {error}. Save the model again."
        ) from error


def _open(path: Path) -> dict[str, xr.Dataset]:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        with xr.open_datatree(
            path, engine="netcdf4", decode_times=False, decode_timedelta=False
        ) as tree:
            version = tree.attrs.get(VERSION_ATTRIBUTE)
            if version is None:
                raise InputError(
                    f"{path} is not a saved model. If it holds data, open it with xarray and fit."
                )
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has model format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade climate-oilmm."
                )
            return {str(name): node.to_dataset().load() for name, node in tree.children.items()}
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{path} cannot be read as a model: it is cut short, or is not netCDF ({error}). "
            "Copy or save it again."
        ) from error


def _model_of(groups: dict[str, xr.Dataset], latent_class: type | None) -> Model:
    field, record, remainder, model = (
        _from_group(groups[name]) for name in ("field", "record", "remainder", "model")
    )
    terms, factors, mode_prior = field["terms"], record["factors"], record["mode_prior"]
    evidence = Evidence(factors[:, : len(mode_prior)], record["mode_covariance"], mode_prior)
    state = State(
        layout=Layout.from_dataset(groups["layout"]),
        time=TimeAxis.from_dataset(groups["time"]),
        terms=Terms(**terms | {"waves": tuple(map(tuple, terms["waves"]))}),
        outputs=Outputs(**_from_group(groups["outputs"])),
        coefficients=field["coefficients"],
        patterns=field["patterns"],
        prior=record["prior"],
        record=Record(factors, record["variance"], evidence),
        remainder=Remainder(
            remainder["noise"], remainder["variance"], remainder["estimation"],
            Persistence(remainder["share"], remainder["time_scale"]),
            remainder["season_scale"], LocalCorrelation(**remainder["local"]),
        ),
        recent=field["recent"],
        base=field["base"],
        base_steps=tuple(field["base_steps"]),
        by_weights=field["by_weights"],
        with_residual=field["with_residual"],
    )  # fmt: skip
    predictors = None
    if "predictors" in groups:
        given = _from_group(groups["predictors"])
        own_model = GPAR._from_parts(_from_group(groups["predictor_model"]))
        own_model = own_model.condition(given["steps"], given["values"])
        predictors = Predictors(names=tuple(given.pop("names")), own_model=own_model, **given)
    stored = _from_group(groups["latent"])
    if model["latent_class"] is None:
        dynamics = Dynamics(GPAR._from_parts(stored), predictors).given(state.time.steps, evidence)
    elif latent_class is None:
        name = model["latent_class"]
        raise InputError(
            f"This model's latent is a {name}. Pass its class: load(path, latent={name})."
        )
    else:
        dynamics = Dynamics(require(latent_class, "from_arrays", "Loading a model")(stored), None)
    report = Report(**_from_group(groups["report"]))
    return Model(state, dynamics, report, model["settings"], model["lazy"], model["order"])


def _foreign_arrays(latent: Any) -> dict[str, Array]:
    arrays = {
        name: np.asarray(a) for name, a in require(latent, "to_arrays", "Saving a model")().items()
    }
    if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biufU"]:
        raise InputError(f"to_arrays must give numbers or text, but {odd[0]!r} holds objects.")
    return arrays


def _as_group(part: dict[str, Any]) -> xr.Dataset:
    """Arrays become variables, and everything else one JSON attribute."""
    arrays = {name: value for name, value in part.items() if isinstance(value, np.ndarray)}
    variables = {
        name: ([f"{name}_axis{i}" for i in range(a.ndim)], a) for name, a in arrays.items()
    }
    plain = {name: value for name, value in part.items() if name not in arrays}
    return xr.Dataset(
        variables, attrs={"values": json.dumps(plain, default=lambda number: number.item())}
    )


def _from_group(group: xr.Dataset) -> dict[str, Any]:
    return json.loads(group.attrs["values"]) | {
        name: v.to_numpy() for name, v in group.data_vars.items()
    }
