"""Attributes and coordinates in the plain form that saved models hold.

This is part of the file format. Attributes become JSON, in which anything that JSON lacks is an
object with a "type". Coordinates become numbers or text with no CF attributes, so that no reader
decodes them.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def attrs_to_json(attrs: Mapping) -> dict[str, Any]:
    """Give attributes in a form that `json.dumps` accepts."""
    return {str(key): _encode(value) for key, value in attrs.items()}


def attrs_from_json(attrs: Mapping) -> dict[str, Any]:
    """Undo `attrs_to_json`."""
    return {key: _decode(value) for key, value in attrs.items()}


def store_coords(coords: xr.Dataset, tag: str) -> tuple[xr.Dataset, dict[str, Any]]:
    """Give coordinates' values under neutral names that end in `tag`, and their description."""
    stacked = {
        str(dim): list(index.names)
        for dim, index in coords.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in coords.dims
    }
    dims = {dim: f"axis_{i}{tag}" for i, dim in enumerate(coords.dims)}
    stored = {}
    entries: list[dict[str, Any]] = []
    for name, variable in coords.variables.items():
        if name in stacked:
            continue
        values = variable.to_numpy()
        if values.dtype.kind in "iuf":
            form = "number"
            plain = values
        elif all(isinstance(value, str) for value in values.flat):
            form = "text"
            plain = values.astype(object)
        else:
            texts = [json.dumps(_encode(value)) for value in values.flat]
            form = "json"
            plain = np.array(texts, dtype=object).reshape(values.shape)
        key = f"coordinate_{len(entries)}{tag}"
        stored[key] = xr.Variable([dims[dim] for dim in variable.dims], plain)
        dtype = "|O" if values.dtype.kind == "T" else values.dtype.str
        entry = {"name": name, "stored_as": key, "form": form, "dims": variable.dims}
        entries.append(entry | {"dtype": dtype, "attrs": attrs_to_json(variable.attrs)})
    return xr.Dataset(stored), {"variables": entries, "multi_indexes": stacked}


def restore_coords(stored: xr.Dataset, description: Mapping[str, Any]) -> xr.Dataset:
    """Undo `store_coords`."""
    variables = {}
    for entry in description["variables"]:
        values = stored[entry["stored_as"]].to_numpy()
        if entry["form"] == "json":
            items = (_decode(json.loads(text)) for text in values.flat)
            values = np.fromiter(items, dtype=object).reshape(values.shape)
        values = values.astype(entry["dtype"])
        attrs = attrs_from_json(entry["attrs"])
        variables[entry["name"]] = xr.Variable(entry["dims"], values, attrs)
    return xr.Dataset(coords=variables).set_index(description["multi_indexes"])


def _encode(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return {"type": "bytes", "value": value.hex()}
    if isinstance(value, np.ndarray | np.generic):
        plain = value.astype(np.int64) if value.dtype.kind in "Mm" else value
        return {"type": "numpy", "dtype": value.dtype.str, "value": _encode(plain.tolist())}
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"type": "tuple", "value": [_encode(item) for item in value]}
    if isinstance(value, Mapping):
        return {"type": "dict", "value": attrs_to_json(value)}
    return str(value)


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "bytes":
            return bytes.fromhex(value["value"])
        case "numpy":
            return np.array(_decode(value["value"]), dtype=value["dtype"])[()]
        case "tuple":
            return tuple(_decode(value["value"]))
        case _:
            return attrs_from_json(value["value"])
