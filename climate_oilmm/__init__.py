"""Spatial modes, gap filling and calibrated forecasts for climate fields.

Importing the package registers ``.oilmm`` on xarray's Dataset and DataArray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from climate_oilmm import accessor as _accessor  # noqa: F401
from climate_oilmm.errors import DataWarning, InputError

if TYPE_CHECKING:
    from climate_oilmm import catalog
    from climate_oilmm.core import kernels
    from climate_oilmm.core.gpar.gpar import GPAR
    from climate_oilmm.core.latents.adapter import Latent, SklearnLatent
    from climate_oilmm.core.multi_output import MultiOutput
    from climate_oilmm.files.geotiff import write_geotiff
    from climate_oilmm.files.tables import read_stations, write_stations
    from climate_oilmm.model.fitting.fit import fit
    from climate_oilmm.model.model import Model, load
    from climate_oilmm.model.prediction.prediction import Prediction
    from climate_oilmm.verification import Hindcast, hindcast

__version__ = "0.1.0"
__all__ = [
    "GPAR",
    "DataWarning",
    "Hindcast",
    "InputError",
    "Latent",
    "Model",
    "MultiOutput",
    "Prediction",
    "SklearnLatent",
    "catalog",
    "fit",
    "hindcast",
    "kernels",
    "load",
    "read_stations",
    "write_geotiff",
    "write_stations",
]

# Names load on first use, so that importing the package costs next to nothing.
_MODULES = {"catalog": "catalog", "kernels": "core.kernels"}
_HOMES = {
    "GPAR": "core.gpar.gpar",
    "Hindcast": "verification",
    "Latent": "core.latents.adapter",
    "Model": "model.model",
    "MultiOutput": "core.multi_output",
    "Prediction": "model.prediction.prediction",
    "SklearnLatent": "core.latents.adapter",
    "fit": "model.fitting.fit",
    "hindcast": "verification",
    "load": "model.model",
    "read_stations": "files.tables",
    "write_geotiff": "files.geotiff",
    "write_stations": "files.tables",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
