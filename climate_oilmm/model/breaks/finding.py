"""From a field to its breaks: in the record of a fit, and in the steps of an update."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.passes import Matrix
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.field import Field, TimeAxis
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.breaks.buddies import MIN_BUDDIES, Buddies
from climate_oilmm.model.breaks.network import MIN_MONTHS, Network
from climate_oilmm.model.breaks.offsets import Breaks
from climate_oilmm.model.state import State

# In an update, the climatology stands for a station's earlier level as so many months would.
ANCHOR_MONTHS = 96


def find_breaks(field: Field, terms: Terms, outputs: Array, known: Breaks) -> Breaks:
    """The `known` moves with their sizes, and any others that are searched for at `outputs`."""
    months = _Months(field.time)
    if len(outputs) <= MIN_BUDDIES or months.count < MIN_MONTHS:
        return known
    cycles = terms.design(field.time)[:, : terms.n_cycles]
    anomalies = months.means(
        field, outputs, lambda y, _: cycles @ masked_regression(cycles, y).coefficients
    )
    buddies = Buddies.of(outputs, field.layout.points[outputs], anomalies)
    network = Network(buddies, anomalies, months.of_moves(known, outputs))
    network.learn(np.arange(months.count) % months.a_year, known.searched)
    found = _breaks_of(network, outputs, months, known)
    buddies = replace(buddies, scale=network.scale, alone=network.weather())
    return replace(known.plus(found), buddies=buddies)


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
    months = _Months(window.time, before=ANCHOR_MONTHS)
    anomalies = months.means(window, outputs, lambda _, at: climatology.at(design, outputs[at]))
    anomalies[:, :ANCHOR_MONTHS] = np.where(np.isnan(anomalies).all(axis=1), np.nan, 0.0)[:, None]
    network = Network(known.buddies, anomalies, months.of_moves(known, outputs), ANCHOR_MONTHS)
    network.follow(known.searched)
    found = _breaks_of(network, outputs, months, known)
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
    """Finer steps are judged by their means over twelfths of a year. Others count as months."""

    def __init__(self, time: TimeAxis, before: int = 0) -> None:
        year = time.steps_per_year or 1
        self.a_year = int(np.clip(round(year), 1, 12))
        self._length = year / 12 if round(year) > 12 else 1.0
        self._before = before
        self._steps = time.steps
        self._of_rows = self._of(time.steps)
        self.count = int(self._of_rows[-1]) + 1

    def _of(self, steps: Array) -> Array:
        return ((steps - self._steps[0] + 0.5) // self._length).astype(int) + self._before

    def first_steps(self, months: Array) -> Array:
        return self._steps[np.searchsorted(self._of_rows, months)]

    def of_moves(self, known: Breaks, outputs: Array) -> dict[int, Array]:
        """By station, the months of its known breaks. Earlier ones are put out of reach."""
        months = np.where(known.steps > self._steps[0], self._of(known.steps), -1)
        stations = np.flatnonzero(np.isin(outputs, known.outputs))
        return {int(station): months[known.outputs == outputs[station]] for station in stations}

    def means(self, field: Field, outputs: Array, normal: Callable[[Array, slice], Array]) -> Array:
        """(station, month): the anomalies, where at least half of a month has values."""
        months, starts = np.unique(self._of_rows, return_index=True)

        def tile(y: Array, columns: slice) -> Array:
            y = y - normal(y, columns)
            count = np.add.reduceat(1.0 * ~np.isnan(y), starts)
            total = np.add.reduceat(np.nan_to_num(y), starts)
            return total / np.where(count >= self._length / 2, count, np.nan)

        means = np.full((len(outputs), self.count), np.nan)
        means[:, months] = Matrix(field.values[:, outputs]).map(tile).T
        return means


def _breaks_of(network: Network, outputs: Array, months: _Months, known: Breaks) -> Breaks:
    moves = months.of_moves(known, outputs)
    rows = [np.zeros((6, 0))]
    for station, levels in network.levels.items():
        cuts = network.cuts[station]
        seen = network.comparisons[station].months
        steps = months.first_steps(seen[cuts])
        # A known move keeps its own date.
        dates = known.steps[known.outputs == outputs[station]]
        for cut, date in zip(np.searchsorted(seen, moves.get(station, [])), dates, strict=True):
            steps[np.equal(cuts, cut)] = date
        variances = levels.size_variance, levels.variance[:-1], levels.variance[1:]
        rows.append(
            np.array([np.full(len(cuts), outputs[station]), steps, levels.sizes, *variances])
        )
    table = np.hstack(rows)
    return Breaks(table[0].astype(int), table[1], table[2], table[3:])
