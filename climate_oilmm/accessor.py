"""``.oilmm`` on DataArray, Dataset and DataTree. It keeps no state, and only delegates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import update_wrapper
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import xarray as xr

if TYPE_CHECKING:
    from climate_oilmm.core.arrays import Seed
    from climate_oilmm.model.model import Model
    from climate_oilmm.model.prediction.prediction import Prediction
    from climate_oilmm.model.quality.inventory import Inventory
    from climate_oilmm.verification import Hindcast


class _WithHelpOf:
    """Give a method the help and options of a function, which is imported only when looked up."""

    def __init__(self, function: str) -> None:
        self._function = function

    def __call__(self, method: Callable[..., Any]) -> Any:
        self._method = method
        self._own = inspect.signature(method)
        return update_wrapper(self, method)

    def __get__(self, accessor: Accessor | None, owner: type | None = None) -> Any:
        function = resolve_name(self._function)
        method = self._method
        own = [p for p in self._own.parameters.values() if p.kind != p.VAR_KEYWORD]
        _data, _variable, *options = inspect.signature(function).parameters.values()
        vars(method)["__signature__"] = self._own.replace(parameters=own + options)
        method.__doc__ = "\n\n".join(filter(None, map(inspect.getdoc, (self, function))))
        return method.__get__(accessor, owner)


@xr.register_datatree_accessor("oilmm")
@xr.register_dataset_accessor("oilmm")
@xr.register_dataarray_accessor("oilmm")
class Accessor:
    """Fit, fill or hindcast this grid, station network or tree of them."""

    def __init__(self, data: Any) -> None:
        self._data = data

    @_WithHelpOf("climate_oilmm.model.fitting.fit:fit")
    def fit(self, variable: str | Sequence[str] | None = None, **options: Any) -> Model:
        from climate_oilmm.model.fitting.fit import fit

        return fit(self._data, variable, **options)

    @_WithHelpOf("climate_oilmm.model.fitting.fit:fit")
    def fill(
        self,
        variable: str | Sequence[str] | None = None,
        *,
        mask: Any = None,
        rng: Seed = 0,
        **options: Any,
    ) -> Prediction:
        """Fit a model, and fill the gaps with it, as `Model.fill` does with `mask` and `rng`.

        The other options are those of `fit`, whose help follows.
        """
        return self.fit(variable, **options).fill(self._data, mask=mask, rng=rng)

    @_WithHelpOf("climate_oilmm.verification:hindcast")
    def hindcast(self, variable: str | list[str] | None = None, **options: Any) -> Hindcast:
        from climate_oilmm.verification import hindcast

        return hindcast(self._data, variable, **options)

    def inventory(self, variable: str | None = None) -> Inventory:
        """What each station has and lacks: see its ``to_dataframe()`` and ``plot()``.

        Examples
        --------
        >>> len(stations.oilmm.inventory().to_dataframe())
        40
        """
        from climate_oilmm.model.quality.inventory import Inventory

        return Inventory(self._data, variable)
