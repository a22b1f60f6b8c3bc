"""How far the record says to trust some guides.

    target - baseline = slope(lead, season) * news + mixing + each model's departure + error

The target is the factors, or a region's mean. The baseline is its climatology over the guidance's
own years plus persistence, and the news is what the models' mean says beyond those two. Trust
that varies from place to place mixes the leading patterns, so it is as smooth as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from climate_oilmm.core.arrays import Array, rows_at
from climate_oilmm.field import TimeAxis
from climate_oilmm.field.time.terms import Terms
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.guidance.weights import pooled_weights
from climate_oilmm.model.state import State

# So many of the target's leading patterns may each draw on so many of the guidance's.
MIXED_PATTERNS = 6
MIXING_PATTERNS = 12
# The prior width of the share of persistence in the target and in the guidance.
REPEAT_WIDTH = 1.0
# Even the best guidance leaves some of the variance, and its errors change from lead to lead.
MOST_EXPLAINED = 0.95
MOST_PERSISTENT = 0.9


class _Cases(NamedTuple):
    """The past forecasts at one lead. `news` is (model, case, value), NaN where one is absent.

    `normals` gives the target's and persistence's climatology from the `terms`, and `repeats` is
    the share of persistence in the target, and then in each model. The target was divided by the
    first of `sizes` and the news by the second, so that a slope is a partial correlation.
    """

    time: TimeAxis
    target: Array
    news: Array
    terms: Terms
    normals: Array
    repeats: Array
    sizes: Array
    lag: float


class Signal(NamedTuple):
    """Of one forecast: factors @ `operator` has these `values`, with errors of this `variance`.

    `axes` has the errors' directions, which say how they relate to another step's.
    """

    operator: Array
    values: Array
    variance: Array
    axes: Array


@dataclass(frozen=True)
class Trust:
    """`view` takes factors to the target. `persistence` is that of the errors, lead to lead.

    `mixing` is (target's pattern, guidance's pattern), and scales the second to the first.
    """

    state: State
    view: Array
    cases: dict[float, _Cases]
    by_lead: Array
    mixing: Array
    weights: list[Array]
    persistence: float

    @classmethod
    def learn(cls, guides: Sequence[Guide], state: State, age: float = 0) -> Trust:
        """For forecasts whose last observation is `age` steps older than their start allows."""
        view = _view(guides, state)
        names = list(dict.fromkeys(guide.name for guide in guides))
        ahead = sorted({guide.steps_ahead for guide in guides})
        cases = {}
        for steps in ahead:
            own = {guide.name: guide for guide in guides if guide.steps_ahead == steps}
            cases[steps] = _cases([own.get(name) for name in names], view, state, steps + age)
        by_lead = _smooth_terms(np.array(ahead))
        mixing = _mixing(list(cases.values()))
        unlearned = cls(state, view, cases, by_lead, mixing, [], 0.0)
        each = [unlearned._terms(steps, own.time, own.news) for steps, own in cases.items()]
        groups = [np.concatenate(group, axis=1) for group in zip(*each, strict=True)]
        target = np.concatenate([own.target for own in cases.values()])
        starts = np.concatenate([own.time.steps - steps for steps, own in cases.items()])
        clusters = np.unique(starts, return_inverse=True)[1]
        weights = pooled_weights(groups, target, clusters)
        shifts = np.tensordot(np.concatenate(weights), np.concatenate(groups), 1)
        persistence = _persistence_of_errors(cases, shifts)
        return cls(state, view, cases, by_lead, mixing, weights, persistence)

    def signal(self, ahead: float, time: TimeAxis, guidance: Array, last: Array) -> Signal:
        """The regression as a likelihood, by Bayes' rule, at one time.

        From (model, factor) anomalies of the guidance, and those of the last observed factors.
        """
        state = self.state
        own = self.cases[ahead]
        design = own.terms.design(time)
        normal, usual = np.split((design @ own.normals)[0], 2)
        past = (last * state.factor_persistence.correlation(np.abs([own.lag]))[0]) @ self.view
        past = past - usual
        baseline = normal + own.repeats[0] * past + state.cycles.at(time)[0] @ self.view
        news = guidance @ self.view - np.outer(own.repeats[1:], past)
        shift = self._shift(ahead, time, news[:, None] / own.sizes[1])[0]

        spread = self._spread(own)
        explained, axes = np.linalg.eigh(self._covariance(ahead, time) / np.outer(spread, spread))
        explained = explained.clip(1e-9, MOST_EXPLAINED)
        to_axes = axes / (own.sizes[0] * spread[:, None])
        values = baseline @ to_axes + own.sizes[0] * shift @ to_axes / explained
        # The climatologies of the guidance and the target are as wrong as a mean of their errors.
        leverage = np.sum((design @ np.linalg.pinv(own.terms.design(own.time))) ** 2)
        season = self._seasonal_variance(time)[0] / self._seasonal_variance(own.time).mean()
        # Student's t, as the spread itself rests on few values.
        freedom = (len(own.time) - design.shape[1]) * len(spread) - 2
        variance = (1 / explained - 1) * (1 + leverage) * season * freedom / (freedom - 2)
        return Signal(self.view @ to_axes, values, variance, axes)

    def slopes(self) -> Array:
        """(model, lead): each one's weight, over all seasons and places."""
        main, of_models, of_lead, of_both, *_ = self.weights
        present = np.array([~np.isnan(own.news).all(axis=(1, 2)) for own in self.cases.values()]).T
        own = (of_models + self.by_lead @ of_both.reshape(-1, len(of_models))).T
        departures = own - np.sum(own * present, axis=0) / present.sum(axis=0)
        slopes = (main + self.by_lead @ of_lead + departures) / present.sum(axis=0)
        return np.where(present, slopes, np.nan)

    def explained(self) -> tuple[Array, Array]:
        """By lead and by output: the share of the variance that the baseline leaves."""
        shifts = [self._shift(steps, own.time, own.news) for steps, own in self.cases.items()]
        by_lead = np.array([np.mean(shift**2) for shift in shifts])
        if len(self.view.T) == 1:
            return by_lead, np.full(self.state.layout.n_outputs, by_lead.mean())
        patterns = np.linalg.solve(self.view, self.state.factors.patterns)
        shift, target = (
            np.sum(patterns * (series.T @ series @ patterns), axis=0)
            for series in map(np.vstack, (shifts, [own.target for own in self.cases.values()]))
        )
        return by_lead, shift / target.clip(1e-300)

    def _terms(self, ahead: float, time: TimeAxis, news: Array) -> list[Array]:
        """The mean's own; and by model, lead, both, season, pattern's size and mixed pattern."""
        present = ~np.isnan(news)
        count = present.sum(axis=0).clip(1)
        mean = np.nansum(news, axis=0) / count
        lead = self.by_lead[list(self.cases).index(ahead)]
        departures = np.where(present, news - mean, 0.0) / count
        season = np.zeros((0, len(time)))
        if (time.steps_per_year or 0) > 1 and time.year_phase is not None:
            season = np.stack([wave(2 * np.pi * time.year_phase) for wave in (np.cos, np.sin)])
        sizes = self.state.anomaly_spread**2 @ self.view**2
        logs = np.log(sizes) - np.average(np.log(sizes), weights=sizes)
        mixed = [
            (mean[:, : len(scales)] * scales).T[:, :, None] * unit
            for scales, unit in zip(self.mixing, np.eye(len(sizes)), strict=False)
        ]
        return [
            mean[None],
            departures,
            lead[:, None, None] * mean,
            np.multiply.outer(lead, departures).reshape(-1, *mean.shape),
            season[:, :, None] * mean,
            mean[None] * logs / 4,
            *mixed,
        ]

    def _shift(self, ahead: float, time: TimeAxis, news: Array) -> Array:
        pairs = zip(self.weights, self._terms(ahead, time, news), strict=True)
        return np.sum([np.tensordot(weights, terms, 1) for weights, terms in pairs], axis=0)

    def _covariance(self, ahead: float, time: TimeAxis) -> Array:
        """Of the shift, in this season. Few cases say little of its correlations."""
        shifts = self._shift(ahead, time, self.cases[ahead].news)
        covariance = shifts.T @ shifts / len(shifts)
        believed = len(shifts) / (len(shifts) + MIXING_PATTERNS)
        mixed = np.arange(len(covariance)) < MIXED_PATTERNS
        return covariance * np.maximum(np.eye(len(mixed)), believed * np.outer(mixed, mixed))

    def _spread(self, own: _Cases) -> Array:
        """Of the target about its baseline. Few cases give its size, and the record its shape."""
        state = self.state
        left = 1 - state.factor_persistence.correlation(np.abs([own.lag]))[0] ** 2
        shape = (state.anomaly_spread**2 * left.clip(1e-3)) @ self.view**2
        unseen = state.factors.record.variance[state.seen].mean(axis=0) @ self.view**2
        return np.sqrt(shape * (1 + unseen.mean() / own.sizes[0] ** 2) / shape.mean())

    def _seasonal_variance(self, time: TimeAxis) -> Array:
        state = self.state
        variance = (state.factor_seasons * state.anomaly_spread) ** 2 @ self.view**2
        return variance.sum(axis=1)[state.climatology.terms.seasons(time)]


def trust_table(guides: Sequence[Guide], state: State) -> xr.Dataset:
    """The weights by model and lead, and the correlation that they give `by_place`.

    Lead 1 is the step that a start begins.
    """
    trust = Trust.learn(guides, state)
    starts = [np.sum(~np.isnan(own.news[:, :, 0]), axis=1) for own in trust.cases.values()]
    by_lead, by_output = trust.explained()
    table = {
        "weight": (("model", "lead"), trust.slopes()),
        "starts": (("model", "lead"), np.transpose(starts)),
        "explained": ("lead", by_lead),
        "by_place": ("output", np.where(state.outputs.active, np.sqrt(by_output), np.nan)),
    }
    names = list(dict.fromkeys(guide.name for guide in guides))
    return xr.Dataset(
        table, {"model": names, "lead": ("lead", list(trust.cases), {"units": "steps"})}
    )


def describe(guides: Sequence[Guide], state: State) -> str | None:
    """For a summary: each model's mean slope, and their total at each lead."""
    if not guides:
        return None
    table = trust_table(guides, state)
    slopes = table["weight"].mean("lead").to_numpy()
    counts = table["starts"].max("lead").to_numpy()
    words = [
        f"{name}: slope {slope:.2f}, from {count} times"
        for name, slope, count in zip(table["model"].to_numpy(), slopes, counts, strict=True)
    ]
    if table.sizes["lead"] > 1:
        totals = table["weight"].sum("model").to_series()
        words.append("by lead " + ", ".join(f"{lead:g}: {at:.2f}" for lead, at in totals.items()))
    return "; ".join(words)


def _view(guides: Sequence[Guide], state: State) -> Array:
    """Indices alone are judged on their region's mean, and anything else on the whole field."""
    if all(guide.region is not None for guide in guides):
        return np.asarray(guides[0].region)[:, None]
    return np.diag(np.sqrt(np.diag(state.geometry[0])))


def _cases(guides: list[Guide | None], view: Array, state: State, lag: float) -> _Cases:
    present = [guide for guide in guides if guide is not None]
    time = state.time.at_steps(np.unique(np.concatenate([guide.steps for guide in present])))
    seen = state.climatology.seen.steps
    rows, earlier = (rows_at(seen, time.steps - back, 0.499) for back in (0, lag))
    # Persistence stands in for the statistical forecasts that would have been made.
    past = state.anomalies[earlier] * (earlier >= 0)[:, None]
    past *= state.factor_persistence.correlation(np.abs([lag]))
    both = np.hstack([state.anomalies[rows] @ view, past @ view])
    terms = max(present, key=lambda guide: len(guide.steps)).terms
    design = terms.design(time)
    normals = np.linalg.lstsq(design, both)[0]
    target, past = np.hsplit(both - design @ normals, 2)

    series = np.full((1 + len(guides), *past.shape), np.nan)
    series[0] = target
    for news, guide in zip(series[1:], guides, strict=True):
        if guide is not None:
            rows = np.searchsorted(time.steps, guide.steps)
            news[rows] = guide.anomalies(time[rows], guide.record) @ view
    squares = np.sum(~np.isnan(series) * past**2, axis=(1, 2))
    counts = np.sum(~np.isnan(series[:, :, 0]), axis=1).clip(1)
    prior = np.nansum(series**2, axis=(1, 2)) / counts / REPEAT_WIDTH**2
    repeats = np.nansum(series * past, axis=(1, 2)) / (squares + prior + 1e-300)
    series -= repeats[:, None, None] * past
    of_all = np.nanmean(series[1:], axis=0)
    sizes = np.sqrt([np.mean(series[0] ** 2), np.mean(of_all**2)]) + 1e-300
    target = series[0] / sizes[0]
    news = series[1:] / sizes[1]
    # The climatology and persistence took their share of the variance.
    sizes *= np.sqrt(len(design) / (len(design) - design.shape[1] - 1 / past.shape[1]))
    return _Cases(time, target, news, terms, normals, repeats, sizes, lag)


def _mixing(cases: list[_Cases]) -> Array:
    target = np.vstack([own.target for own in cases])
    news = np.vstack([np.nanmean(own.news, axis=0) for own in cases])
    if target.shape[1] == 1:
        return np.zeros((0, 1))
    scales = 1 / (news.std(axis=0)[:MIXING_PATTERNS] + 1e-9 * news.std())
    return np.outer(target.std(axis=0)[:MIXED_PATTERNS], scales) / np.sqrt(len(scales))


def _persistence_of_errors(cases: dict[float, _Cases], shifts: Array) -> float:
    """The correlation from a step to the next of what the target does not explain of the shifts."""
    ends = np.cumsum([len(own.time) for own in cases.values()])
    errors = {}
    for (ahead, own), shift in zip(cases.items(), np.split(shifts, ends[:-1]), strict=True):
        error = shift - own.target * np.sum(shift * own.target) / np.sum(own.target**2)
        errors[ahead] = error / np.sqrt(np.sum(error**2) / len(error) + 1e-300)
    products = [np.zeros(1)]
    for ahead, own in cases.items():
        # With one lead, consecutive steps are from consecutive starts.
        later = ahead + (len(cases) > 1)
        if later in cases:
            rows = rows_at(cases[later].time.steps, own.time.steps + 1, 0.499)
            products.append(np.sum(errors[ahead] * errors[later][rows], axis=1)[rows >= 0])
    return float(np.concatenate(products).mean().clip(0, MOST_PERSISTENT))


def _smooth_terms(leads: Array) -> Array:
    """(lead, term): the leading terms of a Gaussian process that has no mean over the leads."""
    kernel = np.exp(-np.abs(np.subtract.outer(leads, leads)) / max(leads.std(), 1.0))
    centring = np.eye(len(leads)) - 1 / len(leads)
    sizes, axes = np.linalg.eigh(centring @ kernel @ centring)
    kept = sizes > 1e-2
    return axes[:, kept] * np.sqrt(sizes[kept])
