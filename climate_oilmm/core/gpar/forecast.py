"""Carry the modes on from the record, step after step and down the chain.

Each draw has its own functions of the parents, and its own errors: the layers' parts in time, plus
their noise. The errors of a short forecast have exactly their mean and joint covariance, so only
the smaller part of its spread, from the functions, has any sampling error.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array, balanced_normals
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.gpar.dense import factorise
from climate_oilmm.core.gpar.smoothing import Smoother

# A short forecast has up to this many values, steps times modes.
SHORT_VALUES = 300
# Drawing a function costs more than following it, so where draws are many this many share one.
DRAWS_PER_FUNCTION = 4
MANY_DRAWS = 512
# Past this lead a draw's linear weights relax toward their mean. A few draws are unstable, which
# the record rules out, and in the end they would swamp the rest.
OWN_WEIGHT_STEPS = 12


class Simulation:
    """At inputs `x`, after the smoother's steps, where the modes are `centre` plus `deviations`.

    Those are (step, mode, k), from the smoother of the last steps, `drawn`. Draw s goes on from
    number s modulo k. With lags, `x` is sorted and later.
    """

    def __init__(
        self, smoother: Smoother, centre: Array, drawn: Smoother, deviations: Array, x: Array
    ) -> None:
        self.chain = chain = smoother.chain
        self.functions = smoother.functions
        self.processes: list[Any] = smoother.processes
        self.steps = Steps(x, chain, x[:, :0])
        record = smoother.steps
        reach = chain.window_weights.shape[1] * chain.extent.spacing
        recent = (record.t > record.t[-1] - reach) & (chain.lags > 0)
        self.past = (centre[recent, :, None] + deviations[recent[-len(deviations) :]]).mT
        both = Steps(np.vstack([record.x[recent], x]), chain, x[:, :0])
        self.earlier = both.earlier[len(self.past) :]
        self.no_predecessor = both.no_predecessor[len(self.past) :]
        self.carried = _carried(smoother, smoother.errors_in(record.table(centre))[:, :, None], x)
        if drawn.unknowns:
            self.carried = self.carried + _carried(drawn, drawn.error_shifts(deviations), x)

    def draws(self, rng: np.random.Generator, covariates: Array) -> Array:
        """(step, draw, mode), given draws of the covariates, (draw, step, c).

        Single precision is ample for draws, and halves the time.
        """
        chain = self.chain
        count = len(covariates)
        m = chain.n_modes
        first = len(self.past)
        history = np.zeros((first + len(self.earlier), count, m), np.float32)
        history[:first] = self.past.astype(np.float32)[:, np.arange(count) % self.past.shape[1]]
        seasons = self.steps.seasons.astype(np.float32)
        shared = count >= MANY_DRAWS and not count % DRAWS_PER_FUNCTION
        distinct = count // DRAWS_PER_FUNCTION if shared else count
        # Draw s has the functions s modulo their number.
        errors = self._errors(rng, count).reshape(len(seasons), -1, distinct, m).swapaxes(1, 2)
        row = np.zeros((count, chain.width), np.float32)
        by_function = row.reshape(-1, distinct, chain.width).swapaxes(0, 1)
        lagged = row[:, : len(chain.windows) * m].reshape(count, -1, m).swapaxes(0, 1)
        for steps, weights, in_time in self._drawn_functions(rng, distinct):
            slopes = self._slopes(weights)
            # What moves a mode goes on, by the linear links, to the later modes of its step.
            onward = np.linalg.inv(np.eye(m, dtype=np.float32) - slopes[0, :, :, :m].mT)
            for step, of_time in zip(steps, in_time, strict=True):
                lagged[:] = self._window_means(history, step)
                row[:, len(chain.windows) * m :] = covariates[:, step]
                in_season = seasons[step] @ slopes.reshape(len(slopes), -1)
                pushes = by_function @ in_season.reshape(slopes.shape[1:]).mT
                pushes += errors[step] + of_time[:, None]
                modes = pushes @ onward
                for mode in chain.nonlinear_layers:
                    by_function[..., :m] = modes
                    value = self._nonlinear(rng, mode, row, weights[mode])
                    modes += value.T[:, :, None] * onward[:, None, mode]
                history[first + step] = modes.swapaxes(0, 1).reshape(count, m)
        return history[first:]

    def _slopes(self, weights: list[Array]) -> Array:
        """The linear weights as (harmonic of the year, draw, mode, column)."""
        shape = (len(weights[0]), len(weights))
        slopes = np.zeros((*shape, len(self.functions[0].slopes)), np.float32)
        for mode, (f, own) in enumerate(zip(self.functions, weights, strict=True)):
            linear = own[:, f.features.linear] * f.features.amplitudes
            slopes[:, mode, f.layer.linear_columns] = linear
        return np.moveaxis(slopes.reshape(*shape, -1, self.chain.width), 2, 0).copy()

    def _window_means(self, history: Array, step: int) -> Array:
        """(window, draw, mode), as one product with the rows that this step reaches back to."""
        rows = self.earlier[step]
        present = rows >= 0
        reached = slice(rows[present].min(), rows[0] + 1)
        weights = np.zeros((len(self.chain.windows), reached.stop - reached.start), np.float32)
        weights[:, rows[present] - reached.start] = self.chain.window_weights[:, present]
        means = weights @ history[reached].reshape(weights.shape[1], -1)
        return means.reshape(-1, *history.shape[1:])

    def _nonlinear(self, rng: np.random.Generator, mode: int, row: Array, weights: Array) -> Array:
        features = self.functions[mode].features
        values, residual = features.of_parents(row)
        values = values.reshape(-1, len(weights), values.shape[1])
        missed = np.sqrt(residual) * balanced_normals(rng, len(row), exact=0)
        value = np.vecdot(values, weights[:, features.nonlinear]) + missed.reshape(-1, len(weights))
        return value.astype(np.float32)

    def _errors(self, rng: np.random.Generator, count: int) -> Array:
        """(step, draw, mode). Each layer's part in time goes on from its errors in the record."""
        x = self.steps.x
        m = self.chain.n_modes
        short = self.chain.dense or len(x) * m <= SHORT_VALUES
        # One set for all, ordered by step, so that the first steps' are uncorrelated.
        shape = (len(x), m) if short else (len(x) + 1, m, 1 + self.processes[0].state_size)
        normals = np.moveaxis(balanced_normals(rng, count, *shape, exact=SHORT_VALUES), 0, -1)
        errors = np.empty((len(x), count, m), np.float32)
        for mode, (f, process) in enumerate(zip(self.functions, self.processes, strict=True)):
            noise = f.layer.noise(f.theta, self.steps) + self.no_predecessor
            own = normals[:, mode]
            if short:
                deviations = factorise(process.covariance_at(x) + np.diag(noise), mode) @ own
            else:
                deviations = process.deviations_at(x, own[:, 1:])
                deviations += np.sqrt(noise[:, None]) * own[1:, 0]
            errors[..., mode] = deviations
        errors += self.carried.astype(np.float32)[:, np.arange(count) % self.carried.shape[1]]
        return errors

    def _drawn_functions(
        self, rng: np.random.Generator, count: int
    ) -> Iterator[tuple[Array, list[Array], Array]]:
        """Runs of steps, each layer's weights there, and what those add by (step, draw, mode)."""
        x = self.steps.x
        # Each stage of four steps keeps 0.8 of the departure, until nothing is left to speak of.
        stages = ((np.arange(len(x)) - OWN_WEIGHT_STEPS) // 4 + 1).clip(0, 30)
        drawn = []
        for f, process in zip(self.functions, self.processes, strict=True):
            normals = balanced_normals(rng, count, len(f.weights), exact=0)
            fading: Any = 0.0
            if stages[-1]:
                # The other weights make up for the linear ones, and that fades with them.
                linear = np.linalg.qr(f.root[f.features.linear].T)[0]
                fading = normals @ linear @ (f.root @ linear).T
            drawn.append((f, f.deviations(normals), fading, process.mean_at(x, f.summary)))
        for stage in np.unique(stages):
            steps = np.flatnonzero(stages == stage)
            weights = []
            in_time = np.empty((len(steps), count, len(drawn)), np.float32)
            for f, deviations, fading, extended in drawn:
                change = deviations - (1 - 0.8**stage) * fading
                weights.append(f.weights + change)
                own = f.features.in_time(x[steps, 0]) @ weights[-1].T[f.features.nonlinear.stop :]
                # Where a draw's function explains more of the past, its part in time explains less.
                in_time[..., f.layer.mode] = own - extended[steps] @ change.T
            yield steps, weights, in_time


def _carried(smoother: Smoother, errors: Array, x: Array) -> Array:
    """(step, k, mode): the layers' parts in time at `x`, from their past errors, (n, m, k)."""
    means = [
        process.mean_at(x, process.filter(errors[:, mode])[1][-1])
        for mode, process in enumerate(smoother.processes)
    ]
    return np.stack(means, axis=2)
