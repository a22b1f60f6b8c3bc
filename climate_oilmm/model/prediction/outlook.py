"""`Outlook`: what it takes to verify a prediction, which a file can hold without the model."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.distributions import LEVELS, Quantiles, even_levels, tercile_outcomes
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.model.prediction.affine import Windows
from climate_oilmm.model.prediction.observing import Observing
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.model.prediction.terciles import CATEGORIES, Terciles

# Without a floor, these few quantiles give the others.
SMOOTH_LEVELS = even_levels(7)
# A typical error of so many times the width of the forecast's 98 % interval is not weather.
IMPLAUSIBLE_WIDTHS = 3.0
_SCORES = {
    "observed_category": "observed tercile of",
    "error": "forecast mean less the observation of",
    "pit": "probability integral transform of",
    "crps": "continuous ranked probability score of",
    "rps": "ranked probability score of",
}


@dataclass(frozen=True)
class Outlook:
    """One variable. Arrays are (..., time, output), and `quantiles` are for `Quantiles.through`.

    Regridded observations lack the error of regridding, as the `smooth_quantiles` do.
    """

    observing: Observing
    mean: Any
    quantiles: Any
    edges: Any
    probabilities: Any
    smooth_quantiles: Any = None

    @classmethod
    def of(cls, predictive: Predictive, time: TimeAxis) -> Outlook:
        may_tie = predictive.floored.any() or predictive.maps.reduction
        levels = LEVELS if may_tie else SMOOTH_LEVELS
        terciles = Terciles(predictive)
        return cls(
            Observing.of(predictive, time),
            predictive.mean(),
            predictive.quantiles(levels),
            terciles.edges(),
            terciles.probabilities(),
            predictive.remapped(errors=()).quantiles(levels) if predictive.maps.errors else None,
        )

    def verify(self, observations: Any) -> xr.Dataset:
        """The observations in the prediction's form, and the scores of each value."""
        mean = np.asarray(self.mean)
        observed = self.observing(observations) + 0 * mean
        forecast = Quantiles.through(np.asarray(self.quantiles))
        self._check(observed, forecast)
        if self.smooth_quantiles is not None and not self.observing.are_moved(observations):
            forecast = Quantiles.through(np.asarray(self.smooth_quantiles))
        pit, crps = forecast.pit_and_crps(observed, np.random.default_rng(0))
        outcomes = tercile_outcomes(observed, np.asarray(self.edges))
        misses = np.cumsum(np.asarray(self.probabilities) - outcomes, axis=0)
        scores = {
            "observed_category": outcomes[1] + 2 * outcomes[2],
            "error": mean - observed,
            "pit": pit,
            "crps": crps,
            "rps": np.sum(misses[:2] ** 2, axis=0),
        }
        layout = self.observing.layout
        time = self.observing.time
        quantity = "anomaly" if self.observing.as_anomaly else "value"
        results = {"observed": layout.wrap(observed, time=time, quantity=quantity)}
        what = results["observed"].attrs.get("long_name", layout.variables[0])
        for name, values in scores.items():
            quantity = "std" if name in ("error", "crps") else "probability"
            result = layout.wrap(values, time=time, quantity=quantity)
            results[name] = result.assign_attrs(long_name=f"{_SCORES[name]} {what}")
        category = results["observed_category"].attrs
        category.update(flag_values=np.arange(3.0), flag_meanings=" ".join(CATEGORIES))
        del category["units"]
        ds = layout.finish(xr.Dataset(results), time, history="verification", settings={})
        return ds.assign_attrs(title=f"Verification of {what}")

    def to_tree(self) -> xr.DataTree:
        """In plain arrays. A user's reduction or climatology cannot be stored."""
        observing = self.observing
        assert observing.reduction is None
        assert observing.scaling is None
        stored = xr.Dataset()
        nodes = {}
        for name, value in (vars(observing) | vars(self)).items():
            if isinstance(value, Layout | TimeAxis):
                nodes[f"{name}_labels"] = value.to_dataset()
            elif isinstance(value, bool | float):
                stored.attrs[name] = json.dumps(value)
            elif isinstance(value, sparse.csr_array):
                entries = value.tocoo()
                stored[name] = (f"{name}_entry", entries.data, {"shape": list(value.shape)})
                stored[f"{name}_index"] = (("axis", f"{name}_entry"), np.array(entries.coords))
            elif hasattr(value, "ndim"):
                stored[name] = ([f"{name}_{axis}" for axis in range(value.ndim)], value)
        if isinstance(observing.time, Windows):
            stored["firsts"] = ("window", observing.time.firsts)
        return xr.DataTree.from_dict({"arrays": stored, **nodes})

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Outlook:
        """Undo `to_tree`."""
        stored = tree["arrays"].to_dataset()
        parts: dict[str, Any] = {name: json.loads(text) for name, text in stored.attrs.items()}
        parts |= {str(name): array.to_numpy() for name, array in stored.items()}
        for name in ("in_time", "in_space"):
            entries = parts[name], tuple(parts[f"{name}_index"])
            parts[name] = sparse.csr_array(entries, shape=tuple(stored[name].attrs["shape"]))
        for name in ("layout", "model_layout"):
            parts[name] = Layout.from_dataset(tree[f"{name}_labels"].to_dataset())
        for name in ("time", "steps"):
            parts[name] = TimeAxis.from_dataset(tree[f"{name}_labels"].to_dataset())
        if "firsts" in parts:
            parts["time"] = Windows.ending(parts["time"], parts["firsts"])
        observing = Observing(
            **{f.name: parts[f.name] for f in fields(Observing) if f.name in parts}
        )
        return cls(observing, *(parts.get(f.name) for f in fields(cls)[1:]))

    def _check(self, observed: Array, forecast: Quantiles) -> None:
        layout = self.observing.layout
        name = layout.variables[0]
        if np.isnan(observed).all():
            wanted = np.isfinite(forecast.mean).any(axis=0)
            where = f" for {layout.describe(int(wanted.argmax()))}" if layout.places.dims else ""
            seen = "Too many of the places that the forecast is made of are absent"
            raise InputError(
                f"{seen} from the observations of {name!r}: there is no value{where}, nor any "
                "other. Give more places, or fill the gaps first."
            )
        widths = forecast.members[-1] - forecast.members[0]
        uncertain = np.isfinite(observed) & (widths > 0)
        errors = abs(observed - forecast.mean)[uncertain]
        if np.sum(errors > IMPLAUSIBLE_WIDTHS * widths[uncertain]) > max(len(errors) / 2, 1):
            raise InputError(
                f"The observations of {name!r} are typically {np.median(errors):.3g} from the "
                "forecast, far beyond its spread. Check their units, and set attrs['units']."
            )


def joined(results: dict[str, xr.Dataset]) -> xr.Dataset:
    """The scores of variables on the same places. If there are several, names start with theirs."""
    if len(results) == 1:
        return next(iter(results.values()))
    named = [
        ds.rename_vars({key: f"{name}_{key}" for key in ("observed", *_SCORES)})
        for name, ds in results.items()
    ]
    return xr.merge(named, compat="override", join="exact", combine_attrs="override")
