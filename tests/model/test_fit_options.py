from inspect import signature

import climate_oilmm as co
from climate_oilmm.model.fitting.options import FitOptions


def test_hindcasts_and_fit_have_the_same_defaults():
    """A hindcast hands its keywords to `FitOptions`, not to `fit`."""
    keywords = [p for p in signature(co.fit).parameters.values() if p.kind == p.KEYWORD_ONLY]
    assert FitOptions(**{p.name: p.default for p in keywords}) == FitOptions()
