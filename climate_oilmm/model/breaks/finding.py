"""From a field to its breaks: in the record of a fit, and in the steps of an update."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.field import Field
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.breaks.buddies import MIN_BUDDIES, Buddies
from climate_oilmm.model.breaks.network import MIN_MONTHS, Network, search_record, search_update
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.breaks.segments import MIN_LENGTH
from climate_oilmm.model.state import State


def find_breaks(field: Field, terms: Terms, outputs: Array, known: Breaks) -> Breaks:
    """The `known` moves with their sizes, and any others that are searched for at `outputs`."""
    months = _Months(field, outputs, known)
    if len(outputs) <= MIN_BUDDIES or months.count < MIN_MONTHS:
        return known
    cycles = terms.design(field.time)[:, : terms.n_cycles]
    anomalies = months.means(lambda y, _: cycles @ masked_regression(cycles, y).coefficients)
    buddies = Buddies.of(outputs, field.layout.points[outputs], anomalies)
    network, buddies = search_record(
        buddies, anomalies, months.moves, months.a_year, known.searched
    )
    return replace(known.plus(months.breaks(network)), buddies=buddies)


def with_new_breaks(state: State, window: Field) -> tuple[State, Field]:
    """The model and its last steps, both moved to the level that those steps show.

    Breaks within the window are sized again, as each new step tells more.
    """
    known = state.breaks
    if known.buddies is None:
        return state, window
    outputs = known.buddies.outputs
    climatology = state.climatology
    design = climatology.design(window.time)
    months = _Months(window, outputs, known, before=MIN_LENGTH)
    anomalies = months.means(lambda _, at: climatology.at(design, outputs[at]))
    anomalies[~np.isnan(anomalies).all(axis=1), :MIN_LENGTH] = 0.0
    found = months.breaks(search_update(known.buddies, anomalies, months.moves, known.searched))
    if not len(found):
        return state, window
    shift = np.bincount(found.outputs, found.sizes, state.layout.n_outputs)
    constant = np.eye(len(climatology.coefficients), 1) * shift
    base = climatology.base
    base = None if base is None else base + constant[: len(base)]
    state = replace(
        state,
        breaks=known.plus(found),
        climatology=replace(climatology.moved(constant), base=base),
        recent=state.recent + shift.astype(state.recent.dtype),
    )
    return state, found.removed_from(window)


class _Months:
    """A field's stations at `outputs` and its `known` moves, by months that count from `before`.

    Finer steps are judged by their means over twelfths of a year. Others count as months.
    """

    def __init__(self, field: Field, outputs: Array, known: Breaks, before: int = 0) -> None:
        year = field.time.steps_per_year or 1
        steps = field.time.steps
        self.a_year = int(np.clip(round(year), 1, 12))
        self._field = field
        self._outputs = outputs
        self._length = year / 12 if round(year) > 12 else 1.0
        inside = np.isin(known.outputs, outputs) & (known.steps > steps[0])
        self._dates = known.steps[inside]
        self._of_rows, of_moves = (
            ((each - steps[0] + 0.5) // self._length).astype(int) + before
            for each in (steps, self._dates)
        )
        self.moves = np.searchsorted(outputs, known.outputs[inside]), of_moves
        self.count = int(self._of_rows[-1]) + 1

    def means(self, normal: Callable[[Array, slice], Array]) -> Array:
        """(station, month): the anomalies, where at least half of a month has values."""
        rows = np.arange(len(self._of_rows))
        summing = sparse.csr_array((np.ones(len(rows)), (self._of_rows, rows)))

        def tile(y: Array, columns: slice) -> Array:
            y -= normal(y, columns)
            present = ~np.isnan(y)
            count = summing @ present
            total = summing @ np.where(present, y, 0.0)
            return total / np.where(count >= self._length / 2, count, np.nan)

        return Matrix(self._field.values[:, self._outputs]).map(tile).T.copy()

    def breaks(self, network: Network) -> Breaks:
        found = network.found()
        stations, months = found[:2].astype(int)
        steps = self._field.time.steps[np.searchsorted(self._of_rows, months)]
        # A known move keeps its own date.
        for station, month, date in zip(self.moves[0], network.moved, self._dates, strict=True):
            steps[(stations == station) & (months == month)] = date
        return Breaks(self._outputs[stations], steps, found[2], found[3:])
