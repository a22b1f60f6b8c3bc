"""How far the record says to trust some guides.

    target - baseline = slope(lead, season) * innovation + mixing + each model's departure + error

The target is the factors, or a region's mean. The baseline is its climatology over the guidance's
own years plus persistence, and the innovation is what the models' mean says beyond those two. Trust
that varies from place to place mixes the leading patterns, so it is as smooth as they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.core.regression import masked_regression
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.guidance.weights import Group, pooled_weights
from climate_oilmm.model.state import State

# So many of the target's leading patterns may each draw on so many of the guidance's.
MIXED_PATTERNS = 6
MIXING_PATTERNS = 12
# Even the best guidance leaves some of the variance, and its errors change from lead to lead.
MAX_EXPLAINED = 0.95
MAX_PERSISTENCE = 0.9


class _Cases(NamedTuple):
    """The past forecasts at one lead. `innovations` is (model, case, value), NaN for an absent one.

    `normals` gives the target's and persistence's climatology from the `terms`. `memory` is each
    factor's correlation with its last observation, and `carried` the share of that persistence in
    the target, and then in each model. The target and the innovations were divided by their
    `sizes`, so that a slope is a partial correlation.
    """

    time: TimeAxis
    target: Array
    innovations: Array
    terms: Terms
    normals: Array
    leverage: Array
    memory: Array
    carried: Array
    sizes: Array


class Signal(NamedTuple):
    """Of one forecast: factors @ `operator` has these `values`, with errors of this `variance`.

    `axes` has the errors' directions, which say how they relate to another step's.
    """

    operator: Array
    values: Array
    variance: Array
    axes: Array


class Trust:
    """For forecasts whose last observation is `age` steps older than their start allows.

    `persistence` is that of the errors, from lead to lead.
    """

    def __init__(self, guides: Sequence[Guide], state: State, age: float = 0) -> None:
        self._state = state
        # Indices alone are judged on their region's mean, and anything else on the whole field.
        if all(guide.region is not None for guide in guides):
            self._to_target = np.asarray(guides[0].region)[:, None]
        else:
            self._to_target = np.diag(np.sqrt(np.diag(state.geometry[0])))
        self._names = list(dict.fromkeys(guide.name for guide in guides))
        self._cases: dict[float, _Cases] = {}
        for ahead in sorted({guide.steps_ahead for guide in guides}):
            own = [guide for guide in guides if guide.steps_ahead == ahead]
            self._cases[ahead] = self._cases_of(own, ahead + age)
        cases = self._cases.values()
        target = np.vstack([own.target for own in cases])
        mean = np.vstack([np.nanmean(own.innovations, axis=0) for own in cases])
        # (target's pattern, guidance's pattern): scales the second to the first.
        scales = 1 / (mean.std(axis=0)[:MIXING_PATTERNS] + 1e-9 * mean.std())
        mixed = target.std(axis=0)[: MIXED_PATTERNS if len(scales) > 1 else 0]
        self._mixing = np.outer(mixed, scales) / np.sqrt(len(scales))
        self._by_lead = _smooth_terms(np.array(list(self._cases)))

        by_lead = [self._groups(k, own.time, own.innovations) for k, own in self._cases.items()]
        groups = [
            Group(np.concatenate([group.terms for group in each], axis=1), each[0].at)
            for each in zip(*by_lead, strict=True)
        ]
        starts = np.concatenate([own.time.steps - ahead for ahead, own in self._cases.items()])
        self._weights = pooled_weights(groups, target, np.unique(starts, return_inverse=True)[1])
        self._shifts = dict(zip(self._cases, map(self._shift, by_lead), strict=True))
        self.persistence = self._persistence_of_errors()

    def signal(self, ahead: float, time: TimeAxis, guidance: Array, last: Array) -> Signal:
        """The regression as a likelihood, by Bayes' rule, at one time.

        From (model, factor) anomalies of the guidance, and those of the last observed factors.
        """
        state = self._state
        to_target = self._to_target
        own = self._cases[ahead]
        [design] = own.terms.design(time)
        normal, usual = np.split(design @ own.normals, 2)
        past = (last * own.memory) @ to_target - usual
        baseline = normal + own.carried[0] * past + state.cycles.at(time)[0] @ to_target
        innovation = (guidance @ to_target - np.outer(own.carried[1:], past)) / own.sizes[1]
        # The shift, and those that the past cases would have had in this season.
        every = np.concatenate([innovation[:, None], own.innovations], axis=1)
        [shift], shifts = np.split(self._shift(self._groups(ahead, time, every)), [1])
        # Few cases say little of their correlations.
        mixed = np.arange(len(shift)) < MIXED_PATTERNS
        shrinkage = np.outer(mixed, mixed) * len(shifts) / (len(shifts) + MIXING_PATTERNS)
        covariance = shifts.T @ shifts / len(shifts) * np.maximum(np.eye(len(shift)), shrinkage)
        # Few cases give the size of the target about its baseline, and the record its shape.
        shape = (state.anomaly_spread**2 * (1 - own.memory**2).clip(1e-3)) @ to_target**2
        unseen = np.mean(state.factors.record.variance[state.seen].mean(axis=0) @ to_target**2)
        spread = np.sqrt(shape * (1 + unseen / own.sizes[0] ** 2) / shape.mean())

        explained, axes = np.linalg.eigh(covariance / np.outer(spread, spread))
        explained = explained.clip(1e-9, MAX_EXPLAINED)
        to_axes = axes / (own.sizes[0] * spread[:, None])
        values = baseline @ to_axes + own.sizes[0] * shift @ to_axes / explained
        # The climatologies of the guidance and the target are as wrong as a mean of their errors.
        variance = (1 / explained - 1) * (1 + design @ own.leverage @ design)
        by_season = np.sum(
            (state.factor_seasons * state.anomaly_spread) ** 2 @ to_target**2, axis=1
        )
        seasons = state.climatology.terms.seasons
        variance *= by_season[seasons(time)] / by_season[seasons(own.time)].mean()
        # Student's t, as the spread itself rests on few values.
        freedom = (len(own.time) - len(design)) * len(spread) - 2
        return Signal(to_target @ to_axes, values, variance * freedom / (freedom - 2), axes)

    def table(self) -> xr.Dataset:
        """The weights by model and lead, and how much they explain of what the baseline leaves.

        That is a share of the variance by lead, and a correlation `by_place`. Lead 1 is the step
        that a start begins.
        """
        cases = self._cases.values()
        starts = np.transpose([np.isfinite(own.innovations[:, :, 0]).sum(axis=1) for own in cases])
        present = starts > 0
        main, of_models, of_lead, of_both, *_ = self._weights
        own = (of_models + self._by_lead @ of_both.reshape(-1, len(of_models))).T
        departures = own - np.sum(own * present, axis=0) / present.sum(axis=0)
        slopes = (main + self._by_lead @ of_lead + departures) / present.sum(axis=0)

        shifts = list(self._shifts.values())
        by_lead = np.array([np.mean(shift**2) for shift in shifts])
        by_output = by_lead.mean()
        if len(self._to_target.T) > 1:
            patterns = np.linalg.solve(self._to_target, self._state.factors.patterns)
            shift, target = (
                np.sum(patterns * (series.T @ series @ patterns), axis=0)
                for series in map(np.vstack, (shifts, [each.target for each in cases]))
            )
            by_output = shift / target.clip(1e-300)
        table = {
            "weight": (("model", "lead"), np.where(present, slopes, np.nan)),
            "starts": (("model", "lead"), starts),
            "explained": ("lead", by_lead),
            "by_place": ("output", np.where(self._state.outputs.active, by_output**0.5, np.nan)),
        }
        leads = "lead", list(self._cases), {"units": "steps"}
        return xr.Dataset(table, {"model": self._names, "lead": leads})

    def _cases_of(self, guides: list[Guide], lag: float) -> _Cases:
        state = self._state
        time = state.time.at_steps(np.unique(np.concatenate([guide.steps for guide in guides])))
        seen = state.climatology.seen.steps
        rows, earlier = (rows_at(seen, time.steps - back) for back in (0, lag))
        # Persistence stands in for the statistical forecasts that would have been made.
        [memory] = state.factor_persistence.correlation(np.abs([lag]))
        past = state.anomalies[earlier] * (earlier >= 0)[:, None] * memory
        both = np.hstack([state.anomalies[rows] @ self._to_target, past @ self._to_target])
        terms = max(guides, key=lambda guide: len(guide.steps)).terms
        design = terms.design(time)
        normals, [leverage] = masked_regression(design, both)
        target, past = np.hsplit(both - design @ normals, 2)

        series = np.full((1 + len(self._names), *past.shape), np.nan)
        series[0] = target
        for guide in guides:
            rows = np.searchsorted(time.steps, guide.steps)
            anomalies = guide.anomalies(time[rows], guide.record)
            series[1 + self._names.index(guide.name), rows] = anomalies @ self._to_target
        squares = np.sum(~np.isnan(series) * past**2, axis=(1, 2))
        # The share of persistence has a prior standard deviation of one.
        prior = np.nansum(series**2, axis=(1, 2)) / np.isfinite(series[:, :, 0]).sum(axis=1).clip(1)
        carried = np.nansum(series * past, axis=(1, 2)) / (squares + prior + 1e-300)
        series -= carried[:, None, None] * past
        of_all = np.nanmean(series[1:], axis=0)
        sizes = np.sqrt([np.mean(series[0] ** 2), np.mean(of_all**2)]) + 1e-300
        scaled = series[0] / sizes[0], series[1:] / sizes[1]
        # The climatology and persistence took their share of the variance.
        sizes *= np.sqrt(len(design) / (len(design) - design.shape[1] - 1 / past.shape[1]))
        return _Cases(time, *scaled, terms, normals, leverage, memory, carried, sizes)

    def _groups(self, ahead: float, time: TimeAxis, innovations: Array) -> list[Group]:
        """The mean's own; and by model, lead, both, season, pattern's size and mixed pattern."""
        present = ~np.isnan(innovations)
        count = present.sum(axis=0).clip(1)
        mean = np.nansum(innovations, axis=0) / count
        lead = self._by_lead[list(self._cases).index(ahead)]
        departures = np.where(present, innovations - mean, 0.0) / count
        season = np.zeros((0, len(time)))
        if (time.steps_per_year or 0) > 1 and time.year_phase is not None:
            season = np.stack([wave(2 * np.pi * time.year_phase) for wave in (np.cos, np.sin)])
        sizes = self._state.anomaly_spread**2 @ self._to_target**2
        logs = np.log(sizes) - np.average(np.log(sizes), weights=sizes)
        mixed = (
            Group((mean[:, : len(scales)] * scales).T[:, :, None], slice(i, i + 1))
            for i, scales in enumerate(self._mixing)
        )
        return [
            Group(mean[None]),
            Group(departures),
            Group(lead[:, None, None] * mean),
            Group(np.multiply.outer(lead, departures).reshape(-1, *mean.shape)),
            Group(season[:, :, None] * mean),
            Group(mean[None] * logs / 4),
            *mixed,
        ]

    def _shift(self, groups: list[Group]) -> Array:
        """(case, value): what the regression adds to the baseline."""
        shift = np.zeros(groups[0].terms.shape[1:])
        for weights, (terms, at) in zip(self._weights, groups, strict=True):
            shift[:, at] += np.tensordot(weights, terms, 1)
        return shift

    def _persistence_of_errors(self) -> float:
        """From a step to the next, of what the target does not explain of the shifts."""
        cases = self._cases
        errors = {}
        for ahead, shift in self._shifts.items():
            target = cases[ahead].target
            error = shift - target * np.vdot(shift, target) / np.vdot(target, target)
            errors[ahead] = error / np.sqrt(np.sum(error**2) / len(error) + 1e-300)
        products = [np.zeros(1)]
        for ahead, own in cases.items():
            # With one lead, consecutive steps are from consecutive starts.
            if (later := ahead + (len(cases) > 1)) in cases:
                rows = rows_at(cases[later].time.steps, own.time.steps + 1)
                products.append(np.vecdot(errors[ahead], errors[later][rows])[rows >= 0])
        return float(np.concatenate(products).mean().clip(0, MAX_PERSISTENCE))


def _smooth_terms(leads: Array) -> Array:
    """(lead, term): the leading terms of a Gaussian process that has no mean over the leads."""
    kernel = np.exp(-np.abs(np.subtract.outer(leads, leads)) / max(leads.std(), 1.0))
    centring = np.eye(len(leads)) - 1 / len(leads)
    sizes, axes = np.linalg.eigh(centring @ kernel @ centring)
    kept = sizes > 1e-2
    return axes[:, kept] * np.sqrt(sizes[kept])
