"""From a dynamical model's places, or its index, to the factors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError
from climate_oilmm.field import Layout
from climate_oilmm.field.cf import axes
from climate_oilmm.model.state import State
from climate_oilmm.regridding import planning

# A pattern with this share of the variance is taken at half of what the guidance gives it.
RIDGE = 1e-3


class Projector:
    """For one dynamical model. If that is an index, factors @ `region` is the region's mean."""

    def __init__(self, name: str, layout: Layout, region: Any, state: State) -> None:
        self.name = name
        self.layout = layout
        self._state = state
        self._matrices: dict[bytes, Array] = {}
        is_index = layout.n_outputs == 1 and layout.blocks[0].places.kind == "unlocated"
        self.region = self._regional_mean(region) if is_index else None

    def matrix(self, standard: Array, valid: Array) -> Array:
        """(place, factor): from standardised anomalies to the factors that best match them."""
        if self.region is not None:
            covariance = self._state.anomaly_spread**2 * self.region
            return covariance[None] / np.sqrt(covariance @ self.region)
        # The leads of one model mostly share their places, and regridding is slow.
        key = valid.tobytes()
        if key not in self._matrices:
            self._matrices[key] = self._of_places(standard, valid)
        return self._matrices[key]

    def _of_places(self, standard: Array, valid: Array) -> Array:
        state = self._state
        block = self._block(list(range(len(state.layout.blocks))))
        at = state.layout.slices[block]
        try:
            plan = planning.plan(
                self.layout.places,
                state.layout.blocks[block].places,
                attrs={},
                valid=valid,
                climate=np.zeros((1, len(valid))),
                anomalies=standard[:: 1 + len(standard) // 120],
            )
        except InputError as error:
            raise InputError(
                f"The guidance {self.name!r} cannot be regridded to the data's places. {error}"
            ) from None
        patterns = state.factors.patterns[:, at]
        weights = state.outputs.weights[at] * plan.valid
        if not weights.any():
            raise InputError(
                f"The guidance {self.name!r} covers no place with data. Check its region."
            )
        sizes = state.anomaly_spread**2
        variance = sizes @ patterns**2 + np.nan_to_num(state.remainder.variance[at])
        weighted = patterns * weights
        precision = weighted @ patterns.T + np.diag(RIDGE * (weights @ variance) / sizes)
        return plan.anomaly_map.T @ np.linalg.solve(precision, weighted * np.sqrt(variance)).T

    def _regional_mean(self, region: Any) -> Array:
        from climate_oilmm.regridding.regions import region_weights

        if region is None:
            raise InputError(
                f"The guidance {self.name!r} has no places. Give the region whose mean it "
                "forecasts: guidance_region=box, in any form that spatial_mean takes."
            )
        layout = self._state.layout
        named = self._named(layout.names)
        if named is None or isinstance(region, dict):
            weights = region_weights(layout, region)
        else:
            weights = np.zeros(layout.n_outputs)
            weights[layout.columns(named)] = region_weights(layout.only(named), region)
        weights = weights * layout.weights("area") * self._state.outputs.active
        blocks = [block for block, at in enumerate(layout.slices) if weights[at].any()]
        if not blocks:
            raise InputError(
                "guidance_region selects no place that has data. Check its longitudes' convention."
            )
        at = layout.slices[self._block(blocks)]
        return self._state.factors.patterns[:, at] @ weights[at] / weights[at].sum()

    def _block(self, candidates: list[int]) -> int:
        """The one that the guidance forecasts, by its name if there are several."""
        names = [self._state.layout.names[block] for block in candidates]
        if (named := self._named(names)) is not None:
            return candidates[names.index(named)]
        if len(names) > 1:
            raise InputError(
                f"The model has {axes.listing(names)}, so name the one that the guidance "
                f"{self.name!r} forecasts: guidance={{{names[0]!r}: hindcasts}}."
            )
        return candidates[0]

    def _named(self, names: Sequence[str]) -> str | None:
        """The models along a dimension of {"sst": ...} are called "sst A" and "sst B"."""
        return next((name for name in names if f"{self.name} ".startswith(f"{name} ")), None)
