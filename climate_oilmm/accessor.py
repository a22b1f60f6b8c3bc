"""``.oilmm`` on Dataset and DataArray. It keeps no state, and only delegates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

if TYPE_CHECKING:
    from climate_oilmm.core.arrays import Seed
    from climate_oilmm.model import Model, Prediction
    from climate_oilmm.verification import Hindcast


@xr.register_dataset_accessor("oilmm")
@xr.register_dataarray_accessor("oilmm")
class Accessor:
    """Fit, fill or hindcast this grid or station network."""

    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    def fit(self, variable: str | Sequence[str] | None = None, **options: Any) -> Model:
        """Fit a model. The options are those of `climate_oilmm.fit`."""
        from climate_oilmm.model import fit

        return fit(self._data, variable, **options)

    def fill(
        self, variable: str | Sequence[str] | None = None, *, rng: Seed = 0, **options: Any
    ) -> Prediction:
        """Fit a model with these options, and fill the gaps with it."""
        return self.fit(variable, **options).fill(self._data, rng=rng)

    def hindcast(self, variable: str | list[str] | None = None, **options: Any) -> Hindcast:
        """Forecast from past starts. The options are those of `climate_oilmm.hindcast`."""
        from climate_oilmm.verification import hindcast

        return hindcast(self._data, variable, **options)
