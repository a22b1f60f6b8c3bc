"""`Predictive`: a source under a chain of maps, with its statistics as plain arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import whole
from climate_oilmm.core.distributions import Distribution, Ensemble
from climate_oilmm.core.memory import check_memory
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.field.cf.units import conversion, temperature_unit
from climate_oilmm.field.subset import select_outputs, select_times
from climate_oilmm.field.time.runs import calendar_runs, end_to_end, whole_runs
from climate_oilmm.model.conditioning.posterior import Forecast
from climate_oilmm.model.conditioning.sources import BasePeriod, ClimateNormals, Source
from climate_oilmm.model.prediction.affine import Maps, Offset, Pooling, Reduction, run_means
from climate_oilmm.model.prediction.evaluation import Statistic, evaluate, members, sample_size
from climate_oilmm.model.prediction.views import Wanted

SELECTION = "selection by"
CELSIUS = {"units": "degC"}


@dataclass(frozen=True)
class Predictive:
    """The joint predictive distribution that `Prediction` and `Hindcast` put labels on.

    A map gives another of the same type, and adds to its `history`. A statistic is shaped
    (..., time, output), and is a dask array if it is large or the distribution is `lazy`.
    `forecast` is what the source was made from, if it is one.
    """

    source: Source
    maps: Maps
    layout: Layout
    lazy: bool
    history: tuple[str, ...] = ()
    forecast: Forecast | None = None

    @classmethod
    def of(cls, source: Source, rows: Array, action: str, lazy: bool) -> Predictive:
        """These steps of a source, on the model's own places."""
        maps = Maps.picking(rows, len(source.time), source.state.outputs.kept)
        return cls(source, maps, source.state.layout, lazy, (action,))

    @cached_property
    def time(self) -> TimeAxis:
        """Each time is the last of the source's steps that it is made of."""
        return self.source.time[self.maps.last_steps]

    @property
    def firsts(self) -> Array:
        """The first of the source's steps that each time is made of."""
        spans = self.maps.spans
        return self.source.time.steps[np.minimum.reduceat(spans.indices, spans.indptr[:-1])]

    @property
    def amounts(self) -> Array:
        """Marks the outputs that are amounts, such as precipitation."""
        return self._marks(self.source.state.marginals.amounts)

    @property
    def floored(self) -> Array:
        """Marks the outputs of variables that have a floor, as amounts and sea ice do."""
        marginals = self.source.state.marginals
        each = zip(marginals.variables, marginals.by_season(), strict=True)
        return self._marks([name for name, (_, own) in each if np.isfinite(own.floor).any()])

    def then(self, action: str, **changes: Any) -> Predictive:
        return replace(self, history=(*self.history, action), **changes)

    def remapped(self, **changes: Any) -> Predictive:
        return replace(self, maps=replace(self.maps, **changes))

    def at_times(self, rows: Array) -> Predictive:
        return replace(self, maps=self.maps.at_times(rows))

    def normals(self) -> Predictive:
        """The base period's climatology, under the same maps."""
        return replace(self, source=ClimateNormals(self.source.state, self.source.time))

    def base_period(self) -> Predictive:
        """The base period's distribution, under the same maps."""
        return replace(self, source=BasePeriod(self.source.state, self.source.time))

    def quantity(self, name: str) -> str:
        """What a "value" or a "std" is called in a result's attributes."""
        renamed = {"value": "anomaly", "std": "anomaly_std"} if self.maps.as_anomaly else {}
        return renamed.get(name, name)

    def only(self, name: str) -> Predictive:
        layout = self.layout.only(name)
        return replace(self, layout=layout, maps=self.maps.only(self.layout.columns(name)))

    def sel(self, indexers: Mapping[str, Any], **options: Any) -> Predictive:
        """By label, with the `method` and `tolerance` of xarray. Time stays a dimension."""
        maps = self.maps
        layout = self.layout
        others = dict(indexers)
        if layout.time_dim in others:
            time = self.time.stamped_like(layout.blocks[0].time)
            maps = maps.at_times(select_times(time, others.pop(layout.time_dim), **options))
        if others:
            layout, outputs = select_outputs(layout, others, **options)
            maps = maps.only(outputs)
        return self.then(f"{SELECTION} {' and '.join(indexers)}", maps=maps, layout=layout)

    def anomaly(self, percent: bool = False) -> Predictive:
        self.maps.refuse_if_reduced()
        maps = replace(self.maps.without_climate(), as_anomaly=True)
        if not percent:
            return self.then("anomaly", maps=maps)
        if not self.amounts.all():
            raise InputError(
                "percent=True is for amounts. Fit with distribution='gamma', and among several "
                "variables choose one: prediction[name]."
            )
        maps = replace(maps, percent=True)
        layout = _with_attrs(self.layout, lambda block: block.attrs | {"units": "%"})
        return self.then("anomaly in percent of normal", maps=maps, layout=layout)

    def in_celsius(self) -> Predictive:
        """Variables that are not temperatures stay as they are."""
        layout = self.layout
        maps = self.maps
        scales = np.ones(layout.n_outputs)
        offsets = np.zeros((1, layout.n_outputs))
        blocks = []
        for block, at in zip(layout.blocks, layout.slices, strict=True):
            if temperature_unit(block.attrs.get("units")):
                change = conversion(block.name, block.attrs, CELSIUS, difference=maps.as_anomaly)
                scales[at], offsets[0, at] = change
                block = replace(block, attrs=block.attrs | CELSIUS)
            blocks.append(block)
        if (scales != 1).any():
            scaling = sparse.diags_array(scales, format="csr")
            maps = maps.in_space(scaling, scaling, maps.valid)
        offset = Offset(offsets, np.zeros(len(self.source.time), int))
        maps = replace(maps, offsets=(*maps.offsets, offset))
        return self.then("in degC", maps=maps, layout=replace(layout, blocks=tuple(blocks)))

    def spatial_mean(self, mask: Any = None) -> Predictive:
        weights = self.layout.weights("area") * self.maps.valid
        if mask is not None:
            from climate_oilmm.regridding.regions import check_covered, region_weights

            weights = weights * region_weights(self.layout, mask)
            check_covered(mask, self.source.state.layout, self.layout, self.maps.valid)
        rows = [weights[at] for at in self.layout.slices]
        if not all(row.any() for row in rows):
            raise InputError(
                "mask selects no place that has data. Check its longitudes' convention."
            )
        means = [sparse.csr_array(row[None] / row.sum()) for row in rows]
        matrix = sparse.block_diag(means, format="csr")
        maps = self.maps
        if maps.reduction and not maps.pooling:
            each = sparse.eye_array(len(weights), format="csr")
            maps = replace(maps, pooling=Pooling(each, self.layout, maps.valid))
        maps = maps.in_space(matrix, matrix, np.ones(len(rows), bool))
        layout = _with_method(self.layout.without_space(), "area: mean")
        return self.then("spatial mean", maps=maps, layout=layout)

    def rolling_mean(self, steps: int) -> Predictive:
        return self._means(self.runs(steps), f"mean of the {steps} steps up to each time")

    def resample(self, steps: int | str) -> Predictive:
        if not isinstance(steps, str):
            runs = end_to_end(self.runs(steps))
            return self._means(runs, f"mean of the {steps} steps up to each time")
        periods = calendar_runs(self.firsts, self.time, steps)
        self._warn_unless_joint("the spread of a mean over time is too small")
        return self._means(periods, f"mean of the period ({steps}) up to each time")

    def reduce(
        self, function: Callable[..., Any], steps: int | None = None, units: str | None = None
    ) -> Predictive:
        self.maps.refuse_if_reduced()
        if steps is None:
            self._warn_unless_joint("the spread of a result over time is too small")
        rows = np.argsort(self.time.steps)[None] if steps is None else self.runs(steps)
        maps = replace(self.maps, reduction=Reduction(function, rows))
        name = str(getattr(function, "__name__", "<")).replace("_", " ")
        action = f"{'reduction' if '<' in name else name} over {rows.shape[1]} steps"

        def attrs(block: Any) -> dict:
            long_name = f"{block.attrs.get('long_name', block.name)}: {action}"
            return {"long_name": long_name} | ({"units": units} if units else {})

        return self.then(action, maps=maps, layout=_with_attrs(self.layout, attrs))

    def runs(self, steps: int) -> Array:
        """(run, step): the times in each whole run of this many steps, in order."""
        rows = whole_runs(self.firsts, self.time.steps, whole("steps", steps, 1))
        if not len(rows):
            raise InputError(
                f"There are no {steps} consecutive steps to average. Predict more, or use fewer."
            )
        if steps > 1:
            self._warn_unless_joint("the spread of a mean over time is too small")
        return rows

    def mean(self) -> Any:
        return self._evaluate(Statistic(attrgetter("mean"), Wanted()))

    def std(self) -> Any:
        return self._evaluate(Statistic(attrgetter("std"), Wanted(spread=True, shape=False)))

    def moments(self, levels: Array | tuple = ()) -> Any:
        """The mean, the standard deviation and any quantiles, stacked, in one pass."""
        count = 2 + len(levels)
        moments = partial(_moments, levels)
        wanted = Wanted(spread=True, shape=len(levels) > 0)
        return self._evaluate(Statistic(moments, wanted, (count,), n_results=count))

    def std_of_sum(self, weights: Array) -> Any:
        """By output: the spread of a sum over the times, whose weights may have either sign."""
        if not (self.maps.reduction or self.amounts.any()):
            self._warn_unless_joint("the spread of a result over time is too small")
            return replace(self, maps=self.maps.in_time(sparse.csr_array(weights[None]))).std()[0]
        # Such a sum is no amount, and cannot follow a reduction. Lazy members are never held whole.
        drawn = replace(self, lazy=True).sample(sample_size(self.source), np.random.default_rng(0))
        std = (drawn * weights[:, None]).sum(axis=1).std(axis=0)
        return std if self.lazy else np.asarray(std)

    def quantiles(self, levels: Array) -> Any:
        quantile = methodcaller("quantile", levels)
        return self._evaluate(Statistic(quantile, Wanted(spread=True), (len(levels),)))

    def tails(self, edges: Any, above: tuple[bool, ...]) -> Any:
        """P(value > edge) or P(value < edge), for `edges` shaped (k, time or 1, output)."""
        tails = partial(_tails, above)
        return self._evaluate(Statistic(tails, Wanted(spread=True), (len(above),), edges))

    def sample(self, count: int, rng: np.random.Generator) -> Any:
        self._warn_unless_joint("members jump from step to step")
        row = self.maps.time.shape[0] * max(self.layout.bands(1))
        # Members of data in memory are likely to be read whole, which holds them twice.
        whole_field = 0 if self.lazy else self.maps.spans.shape[0] * self.layout.n_outputs
        remedy = "Ask for fewer at a time" + ("." if self.lazy else ", or fit chunked data.")
        check_memory(
            count * max(4 * row, 2 * whole_field), f"A sample of {count:,} members", remedy
        )
        wanted = members(self.source, count, rng)
        return self._evaluate(Statistic(attrgetter("members"), wanted, (count,)))

    def _means(self, runs: Array | list[Array], action: str) -> Predictive:
        maps = self.maps.in_time(run_means(runs, len(self.time)))
        layout = _with_method(self.layout, f"{self.layout.time_dim}: mean")
        return self.then(action, maps=maps, layout=layout)

    def _marks(self, names: Sequence[str]) -> Array:
        blocks = self.layout.blocks
        return np.repeat([b.name in names for b in blocks], [b.places.size for b in blocks])

    def _evaluate(self, statistic: Statistic) -> Any:
        if (pooling := self.maps.pooling) is None:
            return evaluate(statistic, self.source, self.maps, self.layout, self.lazy)
        # Every band draws the same members, so their sums keep the correlation between places.
        count = len(statistic.wanted.members) or sample_size(self.source)
        drawn = Statistic(attrgetter("members"), statistic.wanted, (count,))
        maps = replace(self.maps, pooling=None, valid=pooling.valid)
        results = evaluate(drawn, self.source, maps, pooling.layout, lazy=True)
        given = () if statistic.given is None else (np.asarray(statistic.given),)
        return statistic.function(Ensemble(pooling.applied(results)), *given)

    def _warn_unless_joint(self, harm: str) -> None:
        if not self.source.joint and len(self.time) > 1:
            warn(
                f"The latent model has no 'sample' method, so its modes have no correlation in "
                f"time, and {harm}. Give it one (see climate_oilmm.Latent), or use GPAR."
            )


def _moments(levels: Any, distribution: Distribution) -> Array:
    quantiles = distribution.quantile(levels) if len(levels) else ()
    return np.stack([distribution.mean, distribution.std, *quantiles])


def _tails(above: tuple[bool, ...], distribution: Distribution, edges: Array) -> Array:
    upper = np.array(above)[:, None, None]
    below = distribution.cdf(edges, strict=~upper)
    return np.where(upper, 1 - below, below)


def _with_method(layout: Layout, method: str) -> Layout:
    """Record an average in the variables' CF `cell_methods`."""

    def noted(attrs: dict) -> dict:
        methods = str(attrs.get("cell_methods", "")).removesuffix(method).strip()
        return attrs | {"cell_methods": f"{methods} {method}".strip()}

    return _with_attrs(layout, lambda block: noted(block.attrs))


def _with_attrs(layout: Layout, attrs: Callable[[Any], dict]) -> Layout:
    return replace(layout, blocks=tuple(replace(b, attrs=attrs(b)) for b in layout.blocks))
