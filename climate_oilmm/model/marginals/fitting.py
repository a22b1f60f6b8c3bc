"""Choose and fit each variable's marginal transform, and turn the record into normal scores."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.patterns.columns import ColumnStatistics
from climate_oilmm.errors import InputError
from climate_oilmm.field import Field, Layout, selection
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.marginals.floored import Floored
from climate_oilmm.model.marginals.gamma import Gamma
from climate_oilmm.model.marginals.scores import NormalScores, refuse_negative
from climate_oilmm.model.marginals.skewed import Skewed
from climate_oilmm.model.marginals.transforms import Marginal, Marginals, Sample
from climate_oilmm.model.quality.checks import check_values
from climate_oilmm.model.state import State

# By the name that `distribution=` takes. "auto" takes the first that suits the data, or else
# "normal", which is the identity.
KINDS: dict[str, type[Marginal]] = {kind.name: kind for kind in (Gamma, Floored, Skewed)}
# The patterns and the censored scores are learned in turn, once for each such share of censored
# values, since the more there are, the slower the two settle.
CENSORED_SHARE_PER_ROUND = 0.15


def as_scores(
    field: Field,
    distribution: Any,
    screened: list[ColumnStatistics],
    terms: Terms,
    fit_state: Callable[[Field], State],
) -> tuple[Field, Marginals]:
    """The field as normal scores, and the transforms. `fit_state` is a quick fit to scores.

    `screened` describes each field less its gross errors. Where the values are their own scores,
    the result is `field` itself.
    """
    choices = _choices(distribution, field.layout)
    samples = _samples(field, screened, terms)
    marginals, censored_share = _fit_marginals(field.layout, choices, samples)
    if marginals.amounts:
        refuse_negative(field, check_values(field).low, marginals.trace)
    if marginals.keep_values:
        return field, marginals
    scoring = NormalScores(marginals, field.time)
    for _ in range(round(censored_share / CENSORED_SHARE_PER_ROUND + 0.4)):
        scoring = scoring.given(fit_state(scoring.applied(field)), field.values)
    return scoring.applied(field), marginals


def _samples(field: Field, screened: list[ColumnStatistics], terms: Terms) -> list[Sample]:
    """One for each block."""
    return [
        Sample(
            block,
            part.time,
            terms,
            Matrix(part.values[:, at]),
            part.layout.points[at],
            *(getattr(statistics, name)[at] for name in Sample.STATISTICS),
        )
        for part, statistics in zip(field.fields, screened, strict=True)
        for block, at in zip(part.layout.blocks, part.layout.slices, strict=True)
    ]


def _choices(given: Any, layout: Layout) -> Mapping[str, str]:
    each = given if isinstance(given, Mapping) else dict.fromkeys(layout.variables, given)
    selection.refuse_unknown(each, layout.variables)
    known = ["auto", "normal", *KINDS]
    if not all(isinstance(kind, str) and kind in known for kind in each.values()):
        raise InputError(
            f"distribution is one of {', '.join(map(repr, known))}, or a dict of those by "
            f"variable, as in {{{layout.variables[0]!r}: 'gamma'}}; got {given!r}."
        )
    return each


def _fit_marginals(
    layout: Layout, choices: Mapping[str, str], samples: list[Sample]
) -> tuple[Marginals, float]:
    """With the largest share of censored values in any variable."""
    kinds = {}
    tables = {}
    trace: Array = np.full(layout.n_outputs, np.nan)
    censored_share = 0.0
    for name in layout.variables:
        choice = choices.get(name, "auto")
        levels = [sample for sample in samples if sample.block.name == name]
        for kind in KINDS.values():
            if choice == kind.name or (choice == "auto" and all(map(kind.suits, levels))):
                parameters, shares, worthwhile = zip(*map(kind.fit, levels), strict=True)
                if choice != "auto" or all(worthwhile):
                    kinds[name] = kind
                    tables[name] = np.concatenate(parameters, axis=-1)
                    censored_share = max(censored_share, *shares)
                    if kind.is_amount:
                        trace[layout.columns(name)] = np.hstack([each.trace for each in levels])
                    break
    if not kinds:
        return Marginals(), 0.0
    shape = max(map(len, tables.values())), samples[0].terms.n_seasons, layout.n_outputs
    table = np.full(shape, np.nan, np.float32)
    for name, own in tables.items():
        table[: len(own), :, layout.columns(name)] = own
    return Marginals.of(layout, kinds, table, trace), censored_share
