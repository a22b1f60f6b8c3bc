"""Old names, until their callers use `model.quality`."""

from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.survey import survey
from climate_oilmm.model.quality.checks import check_values, warn_of_other_months
from climate_oilmm.model.quality.screen import check_units as screen_for
from climate_oilmm.model.quality.screen import screen as without_gross_errors

__all__ = ["screen_for", "warn_of_other_months", "without_gross_errors"]
FAR = 10


def screen(field, seasons, also=None, beside=None):
    statistics = check_values(field)
    return survey(Matrix(field.values), seasons, also, beside) if beside else (statistics, {})
