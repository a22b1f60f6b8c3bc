"""The field's distribution at any times, given the record and whatever is observed at them.

A forecast is a fill of steps at which nothing is observed.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import (
    Array,
    diagonals,
    draw_covariance,
    times_vector,
    with_covariance,
)
from climate_oilmm.core.latents.process import Process
from climate_oilmm.core.likelihood.information import Information
from climate_oilmm.core.memory import check_memory
from climate_oilmm.core.passes import outputs_at_once
from climate_oilmm.core.residual import corrections
from climate_oilmm.core.residual.local import localise
from climate_oilmm.core.residual.persistence import Persistence, Smoothed
from climate_oilmm.core.stacks import invert
from climate_oilmm.core.threads import in_stretches, map_threads, stretches
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.climatology import OwnErrors
from climate_oilmm.model.prediction.sources import (
    FEWEST_DRAWS,
    MOST_DRAWS,
    Block,
    Source,
    draw_count,
)
from climate_oilmm.model.projection import noise_levels, project
from climate_oilmm.model.screening import without_gross_errors
from climate_oilmm.model.state import State
from climate_oilmm.model.suspects import Suspects

FILL_DRAWS = 256
REMEMBERED_STEPS = 240
SHORT_RECORD = 60
# Below this, kriging changes nothing that is worth its time.
LEAST_LOCAL_SHARE = 0.02
# So many steps before the record, a residual owes nothing to it.
LONG_AGO = 1e9


class Posterior(Source):
    """The modes come from the latent model, and the further factors from the steps around; both
    heed the values at their own step. Each output's remainder is then smoothed in time, and what
    is left of it is kriged from the nearest values seen. `time` is sorted, and `field` is what
    `observe` takes: here a `Field`.
    """

    def __init__(
        self, state: State, process: Process, time: TimeAxis, rng: np.random.Generator,
        field: Any = None,
    ) -> None:  # fmt: skip
        n = len(time)
        size = len(state.factors.prior)
        m = state.factors.n_modes
        if field is None:
            job = "A prediction of"
            held = 4 * n * size * FEWEST_DRAWS
        else:
            # Matrices of the factors by step and by output, draws, and a copy of the data.
            per_step = 5 * min(field.values.shape[1], size**2 // 2) + 20 * m**2
            per_step += (size // 2 + 4 * m) * draw_count(n, size, FILL_DRAWS)
            in_hand = outputs_at_once(*field.values.shape) * (size**2 + 10 * n)
            job = "Filling"
            held = n * per_step + in_hand + in_stretches(n, 4 * size**2)
            held += 0 if field.lazy else field.values.nbytes // 8
        check_memory(held, f"{job} {n:,} steps", "Ask for fewer at a time.")
        super().__init__(state, time, np.zeros((n, size)))
        self.joint = process.joint
        self.redundancy = 1.0
        self.near: Array | None = None
        self.seasonal = process.seasonal
        self.errors = Suspects.none()
        self.levels = np.ones((n, len(state.layout.blocks)))
        # The factors' variance given each step's own values, which `means` starts from too.
        self.variance = np.tile(state.factors.spread**2, (n, 1))
        self.empty: Any = np.ones(n, bool)
        self.gappy = ~self.empty
        information = None
        if field is None:
            # Without its values, a step of the record has a residual that is not known.
            self.line = time.steps - LONG_AGO * (time.steps <= state.time.steps[-1])
            count = draw_count(n, size)
        else:
            self.line = time.steps
            count = draw_count(n, size, FILL_DRAWS)
            process, information = self.observe(field, process)
        state.climatology.warn_of_doubt(time[self.empty | self.gappy])

        self.draws = np.empty((max(count, size // 2 * 2 + 2), n, size), np.float32)
        of_modes = self._draw_modes(process, rng)
        variance = self._draw_further_factors(rng)
        errors = self._add_climatology_errors(rng)
        # The draws give the links between steps. Each step's own covariance is then made exact,
        # so that few draws are enough.
        empty = np.flatnonzero(self.empty)
        gappy = np.flatnonzero(self.gappy)

        def settle_empty(part: slice) -> None:
            rows = empty[part]
            covariance = np.zeros((len(rows), size, size))
            covariance[:, :m, :m] = of_modes[rows]
            diagonals(covariance)[:, m:] = variance[rows]
            diagonals(covariance)[:] += errors[rows]
            self.draws[:, rows] = with_covariance(self.draws[:, rows], covariance)

        def settle_gappy(part: slice) -> None:
            assert information is not None
            rows = gappy[part]
            own = (information.precision[part], information.shift[part])
            covariance = self._condition(rows, *own, of_modes[rows], variance[rows])
            self.draws[:, rows] = with_covariance(self.draws[:, rows], covariance)

        self.linked = None if len(gappy) else m
        map_threads(settle_empty, stretches(len(empty), self.draws[:, 0].size))
        map_threads(settle_gappy, stretches(len(gappy), self.draws[:, 0].size))

    @property
    def discount(self) -> Array:
        """At each step, how many times less its values tell than their usual noise implies."""
        return self.redundancy * self.levels.min(axis=1)

    def observe(self, field: Any, process: Process) -> tuple[Process, Information]:
        """Take in the values. Give what they say of the modes, and of gappy steps' factors."""
        state = self.state
        factors = self.state.factors
        self.data = field.values if field.lazy else field.values.copy()
        field, found, self.errors = without_gross_errors(state, field)
        self.redundancy = float(state.redundancy.min())
        # All values are discounted alike below, so a field with more redundancy gets fewer votes.
        votes = state.outputs.votes * self.redundancy / state.redundancy
        state = replace(state, outputs=replace(state.outputs, votes=votes))
        projection = project(state, field.values, field.time)
        record = projection.record
        information = projection.information
        self.empty = information.count == 0
        self.gappy = (information.unseen > 0) & ~self.empty
        if self.gappy.any():
            self.levels = noise_levels(state, field.values, field.time, projection)
        information = information.discounted(self.gappy, self.discount)
        # A hidden value is the factors themselves plus its own noise.
        solved = information.solved(factors.prior, factors.n_modes, orthogonal_noise=False)
        self.means[~self.empty] = record.factors[~self.empty]
        self.means[self.gappy] = solved.mean
        self.variance[~self.empty] = record.variance[~self.empty]
        self.variance[self.gappy] = solved.variance
        evidence = solved.evidence.placed(self.gappy, len(self.time), record.evidence)

        wanting = np.flatnonzero(state.outputs.active & (found.count < (~self.empty).sum()))
        if any(c.share > LEAST_LOCAL_SHARE for _, c in state.remainder.local.by_field(wanting)):
            candidates = self.state.places.candidates(wanting)
            self.near = np.full((len(found.count), candidates.shape[1]), -1, np.int32)
            self.near[wanting] = candidates
        return process.including(self.time.steps[:, None], evidence), information

    def _draw_modes(self, process: Process, rng: np.random.Generator) -> Array:
        """Fill in their means and draws, and give their covariance at each step."""
        x = self.time.steps[:, None]
        m = self.state.factors.n_modes
        count = len(self.draws)
        last = np.flatnonzero(~self.empty).max(initial=-1) + 1
        sharper = None
        if count < MOST_DRAWS and 0 < len(x) - last <= REMEMBERED_STEPS:
            # So few draws would leave the spread noisy past the last values, where it is largest.
            sharper = process.draws(x[last:], rng, MOST_DRAWS)
        modes = process.draws(x, rng, count)
        self.means[:, :m] = modes.mean(axis=0)
        covariance = np.empty((len(x), m, m))
        for rows in stretches(len(x), count * m):
            covariance[rows] = draw_covariance(modes[:, rows])
            self.draws[:, rows, :m] = modes[:, rows] - self.means[rows, :m]
        if sharper is not None:
            self.means[last:, :m] = sharper.mean(axis=0)
            covariance[last:] = draw_covariance(sharper)
        return covariance

    def _draw_further_factors(self, rng: np.random.Generator) -> Array:
        """The same where a step lacks values, given the other steps; and give their variance."""
        state = self.state
        m = self.state.factors.n_modes
        persistence = state.factor_persistence[m:]
        usual = state.factors.spread[m:]
        scale = (
            state.factor_seasons if self.seasonal else np.ones((12, len(state.factors.prior)))
        )[:, m:]
        spread = usual * scale[self.seasons]
        seasons = state.climatology.terms.seasons(state.time)
        record = state.factors.record
        last = np.s_[-REMEMBERED_STEPS:, m:]
        values, added = _as_sites(self.means[:, m:], self.variance[:, m:], usual, spread)
        past, past_added = _as_sites(
            record.factors[last], record.variance[last], usual, usual * scale[seasons[last[0]]]
        )
        red = self._smoothed(persistence, past, values, past_added, added)
        centre, variance = persistence.leaving_out(red, values, added)
        lacking = self.empty | self.gappy
        draws = self.draws[:, :, m:]
        self.means[lacking, m:] = (centre * spread)[lacking]
        links = np.roll(red.link, 1, axis=1).astype(np.float32)[:, :, None]
        links[:, 0] = 0.0
        sizes = (spread * lacking[:, None]).astype(np.float32)
        parts = np.sqrt(red.chains, dtype=np.float32)[:, :, None] * sizes[:, None]
        white = np.sqrt(1 - persistence.share, dtype=np.float32) * sizes
        fresh = np.sqrt((1 - links**2).clip(0))
        chains = np.zeros(1, np.float32)
        # Mirrored pairs halve the work, where the rest are enough to span the factors.
        count = len(draws) // (1 + (len(draws) >= 4 * len(state.factors.prior)))
        for t in range(len(sizes)):
            normals = rng.standard_normal((len(links) + 1, count, draws.shape[2]), np.float32)
            chains = links[:, t] * chains + fresh[:, t] * normals[1:]
            draws[:count, t] = white[t] * normals[0] + (parts[:, t] * chains).sum(axis=0)
        draws[count:] = -draws[: len(draws) - count]
        return variance * spread**2

    def _condition(
        self, rows: Array, own: Array, shift: Array, of_modes: Array, variance: Array
    ) -> Array:
        """Move the further factors by the modes and these steps' values; give the covariance."""
        m = of_modes.shape[1]
        precision = own[:, m:, m:].copy()
        diagonals(precision)[:] += 1 / variance
        others = invert(precision)[0]
        slopes = -others @ own[:, m:, :m]
        shift = shift[:, m:] + self.means[rows, m:] / variance
        self.means[rows, m:] = times_vector(others, shift) + times_vector(
            slopes, self.means[rows, :m]
        )
        cross = slopes @ of_modes
        return np.block([[of_modes, cross.mT], [cross, others + cross @ slopes.mT]])

    def _add_climatology_errors(self, rng: np.random.Generator) -> Array:
        """At empty steps: the error of the cycles and trend, less what persistence makes up for."""
        state = self.state
        climatology = self.state.climatology
        persistence = self.state.factor_persistence
        variance = np.zeros(self.means.shape)
        if state.remainder.white or not self.empty.any():
            return variance
        seen = np.union1d(climatology.seen.steps, self.time.steps[~self.empty])
        steps = self.time.steps[self.empty]
        before = seen[(np.searchsorted(seen, steps, side="right") - 1).clip(0)]
        carried = persistence.correlation(np.abs(steps - before))
        errors = climatology.shared_errors(persistence, rng, len(self.draws)) * state.factors.spread
        then = climatology.terms.design(self.time.at_steps(before))
        rows = np.stack([np.nan_to_num(self.design[self.empty]), then], 1, dtype=np.float32)
        flat = errors.swapaxes(0, 1).astype(np.float32, "C")
        carried = carried.astype(np.float32)
        for at, row in enumerate(np.flatnonzero(self.empty)):
            own, earlier = np.tensordot(rows[at], flat, 1)
            own -= carried[at] * earlier
            self.draws[:, row] += own
        now, earlier = rows.swapaxes(0, 1) @ np.linalg.inv(climatology.regression.root)
        sizes = climatology.regression.variance(persistence) * state.factors.spread**2
        made_up = carried * (2 * (now * earlier) @ sizes - carried * (earlier**2 @ sizes))
        variance[self.empty] = (now**2 @ sizes - made_up).clip(0)
        return variance

    def _smoothed(
        self, persistence: Persistence, past: Array, values: Array,
        past_added: Array | float = 0.0, added: Array | float = 0.0,
    ) -> Smoothed:  # fmt: skip
        """The red part at this source's times, given its own values and the record's last ones."""
        earlier = self.state.time.steps[-len(past) :]
        steps = np.union1d(earlier, self.line)
        theirs = np.searchsorted(steps, earlier)
        own = np.searchsorted(steps, self.line)
        series, noise = np.empty((2, len(steps), past.shape[1]))
        series[theirs] = past
        noise[theirs] = past_added
        series[own] = values
        noise[own] = added
        return persistence.smooth(series, steps, noise).at(own)

    def needs(self, columns: Array) -> Array:
        return columns if self.near is None else localise(self.near[columns], columns)[0]

    def block(self, columns: Array, values: Array | None) -> Block:
        state = self.state
        remainder = self.state.remainder
        needed = self.needs(columns)
        own = np.searchsorted(needed, columns)
        patterns = state.factors.patterns[:, needed]
        if values is None:
            values = np.full((len(self.time), len(needed)), np.nan)
        design, seasons, factors = state.recent_steps
        past = state.recent[:, needed] - state.climatology.at(design, needed) - factors @ patterns
        # The less of a step is seen, the more it is like a new one: its climatology is shrunk, its
        # remainder is larger than those fitted, and factors with no seasons of their own take the
        # output's.
        unseen = (self.variance.sum(axis=1) / np.sum(state.factors.spread**2)).clip(0, 1)[:, None]
        fitted = state.climatology.at((1 - unseen) * self.design, needed) + self.means @ patterns
        fitted += state.expected(unseen * self.design, needed)
        spread = state.noise_spread(self.seasons, needed)
        persistence = remainder.persistence[needed]
        standard = (self.errors.blanked(values, needed) - fitted) / spread
        red = self._smoothed(persistence, past / state.noise_spread(seasons, needed), standard)
        rough = standard - red.mean
        fitted = fitted[:, own]
        spread = np.nan_to_num(spread[:, own])
        red = Smoothed(*(part.take(own, axis=-1) for part in red))
        del standard

        seen = ~np.isnan(values[:, own])
        white_spread = np.sqrt(1 - persistence.share)
        hidden = ~seen & state.varying(self.seasons, columns)
        white = np.zeros(hidden.shape)
        left = np.ones(hidden.shape)
        if self.near is not None:
            near = localise(self.near[columns], columns)[1]
            positions = state.places.positions[needed]
            rough /= white_spread
            for at, local in remainder.local.by_field(columns):
                kriged = local.krige(rough, positions, own[at], near[at], hidden[:, at])
                white[:, at], left[:, at] = kriged
        white_spread = white_spread[own]
        mean = fitted + spread * (red.mean + white_spread * white)
        mean = np.where(seen, values[:, own], state.settled(mean, self.seasons, columns))

        added = remainder.variance[columns] / remainder.noise[columns] - 1
        levels = self.levels[:, self._blocks(columns)]
        variance = hidden * spread**2 * (1 + unseen * added) * levels
        loadings = remainder.estimation[columns] + left * self._loading_errors(columns, seen)
        gain = hidden * remainder.season_scale[:, columns][self.seasons] ** (
            unseen * (not self.seasonal)
        )
        steady = None
        if self.near is not None:
            # What the redundancy adds to the factors' error is smooth, so kriging takes some back.
            gain = gain * np.sqrt(left + (1 - left) / state.redundancy[columns])
        if (covariance := state.climatology.covariance) is not None:
            steady = OwnErrors(np.nan_to_num(self.design), covariance[:, columns], hidden)
        return Block(
            mean,
            state.normal(self.design, self.seasons, columns),
            gain,
            patterns[:, own],
            variance * red.chains,
            red.link,
            variance * white_spread**2 * left + hidden * loadings,
            steady,
        )

    def _loading_errors(self, columns: Array, seen: Array) -> Array | float:
        """They matter in a short record with gaps, as far as neighbours share their noise."""
        state = self.state
        factors = self.state.factors
        if factors.by_weights or len(state.time) > SHORT_RECORD or not self.gappy.any():
            return 0.0
        # The record's other steps count as seen.
        others = factors.record.factors[~np.isin(state.time.steps, self.time.steps)]
        fitted = seen & np.isin(self.time.steps, state.time.steps)[:, None]
        errors = corrections.loading_errors(
            np.vstack([self.means, others]),
            np.vstack([fitted, np.ones((len(others), len(columns)), bool)]),
            state.remainder.noise[columns],
            self._loading_sizes[self._blocks(columns)],
        )
        return errors[: len(seen)] * (1 - 1 / state.redundancy[columns])

    @cached_property
    def _loading_sizes(self) -> Array:
        patterns = self.state.factors.patterns
        active = self.state.outputs.active
        squares = (patterns[:, at][:, active[at]] ** 2 for at in self.state.layout.slices)
        return np.array([block.mean(axis=1) for block in squares])

    def _blocks(self, columns: Array) -> Array:
        return np.searchsorted([at.stop for at in self.state.layout.slices], columns, side="right")


def _as_sites(mean: Array, variance: Array, usual: Array, spread: Array) -> tuple[Array, Array]:
    """Posteriors under N(0, usual^2) as values over `spread`, NaN if unseen, and their noise."""
    left = (variance / usual**2).clip(0, 0.999)
    values = np.where(left < 0.999, mean / spread / (1 - left), np.nan)
    return values, left / (1 - left) * (usual / spread) ** 2
