"""Old names, until their callers use the new ones."""

from climate_oilmm.model.quality.outliers import find_outliers

__all__ = ["find_outliers"]


def warn_of_errors(state, field, errors):
    errors.warn(field)
