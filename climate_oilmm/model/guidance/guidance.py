"""A fitted model's guides together: the forecasts that are theirs, and the trust that they earn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import TimeAxis
from climate_oilmm.model.guidance.guide import Guide
from climate_oilmm.model.guidance.reading import AtLead, Forecasts, read_forecasts
from climate_oilmm.model.guidance.trust import Trust
from climate_oilmm.model.state import State


class Guidance:
    """The `guides` are in order of dynamical model, and then of lead."""

    def __init__(self, guides: Sequence[Guide], state: State) -> None:
        self.guides = guides
        self._state = state
        self._names = [guide.name for guide in guides]
        self._trusts: dict[tuple, Trust] = {}

    def trust(self, names: Sequence[str] = (), age: float = 0) -> Trust:
        """In these dynamical models, or in all. Each is learned once."""
        key = frozenset(names or self._names), age
        if key not in self._trusts:
            own = [guide for guide in self.guides if guide.name in key[0]]
            self._trusts[key] = Trust(own, self._state, age)
        return self._trusts[key]

    def describe(self) -> str | None:
        """For a summary: each model's mean slope, and their total at each lead."""
        if not self.guides:
            return None
        table = self.trust().table()
        words = [
            f"{name}: slope {own.weight.mean():.2f}, from {own.starts.max().item()} times"
            for name, own in table[["weight", "starts"]].to_dataframe().groupby("model", sort=False)
        ]
        if table.sizes["lead"] > 1:
            totals = table["weight"].sum("model").to_series()
            words.append("by lead " + ", ".join(f"{k:g}: {at:.2f}" for k, at in totals.items()))
        return "; ".join(words)

    def read(self, given: Any) -> dict[str, Forecasts]:
        layouts = {guide.name: guide.layout for guide in self.guides}
        return read_forecasts(given, self._state.time, layouts)

    def updated(self, given: Any) -> tuple[Guide, ...]:
        """With the forecasts of the steps that have been observed since."""
        found = self.read(given)
        guides = list(self.guides)
        for i, guide in enumerate(guides):
            if (offered := self._offered(guide, found)) is None:
                continue
            if np.isnan(offered.lead) and self._names.count(guide.name) > 1:
                raise InputError(
                    f"The guidance {guide.name!r} was fitted at several leads. Give it with its "
                    "starts and leads, as it was given to fit."
                )
            new = np.setdiff1d(self._state.climatology.seen.steps, guide.steps)
            guides[i] = guide.including(offered.among(new), self._state)
        return tuple(guides)

    def latest(
        self, found: dict[str, Forecasts], time: TimeAxis, horizon: Array
    ) -> tuple[Array, str]:
        """(guide, step, factor): the anomalies of the latest start that each step may use, or NaN.

        `horizon` says how far each step is past the data before it, and is zero for one with data.
        Also returns the words for a history.
        """
        anomalies = np.full((len(self.guides), len(time), len(self._state.factors.prior)), np.nan)
        for guide, own in zip(self.guides, anomalies, strict=True):
            if (offered := self._offered(guide, found)) is None:
                continue
            allowed = (horizon > 0) & ~(horizon > 1 + offered.lead)
            if np.isnan(offered.lead) and self._names.count(guide.name) > 1:
                allowed &= horizon == guide.steps_ahead
            if len((usable := offered.among(time.steps[allowed])).time):
                steps, factors = guide.factors(usable, self._state)
                rows = np.searchsorted(time.steps, steps)
                own[rows] = guide.anomalies(time[rows], factors)
        ahead = np.array([[guide.steps_ahead] for guide in self.guides])
        ahead = np.where(np.isnan(anomalies[:, :, 0]), np.inf, ahead)
        anomalies[ahead > ahead.min(axis=0)] = np.nan
        words = []
        for name in dict.fromkeys(self._names):
            own = np.equal(self._names, name)
            present = np.isfinite(anomalies[own, :, 0]).any(axis=0)
            last = self.guides[np.flatnonzero(own)[-1]]
            leads = found[name].leads if name in found else []
            words.append(_report_absent(last, leads, present, horizon, time))
        return anomalies, f" ({'; '.join(words)})"

    def _offered(self, guide: Guide, found: dict[str, Forecasts]) -> AtLead | None:
        """The forecasts for this guide. Where either lacks starts, one lead matches one."""
        for forecasts in found[guide.name].leads if guide.name in found else ():
            if guide.lead in (None, forecasts.lead) or np.isnan(forecasts.lead):
                return forecasts
        return None


def _report_absent(
    last: Guide, given: list[AtLead], present: Array, horizon: Array, time: TimeAxis
) -> str:
    """Steps beyond a model's `last` lead need no guidance, unless it was given for them."""
    offered = [1 + forecasts.lead for forecasts in given]
    undated = last.lead is None and np.isnan(offered).all()
    expected = undated | (horizon <= np.nanmax([last.steps_ahead, *offered]))
    for forecasts in () if present.any() else given:
        expected |= np.isin(time.steps, forecasts.time.steps)
    absent = (horizon > 0) & expected & ~present
    if not absent.any():
        return f"{'with' if present.any() else 'without'} the guidance {last.name!r}"
    which = f"{absent.sum()} of the times, from {time.label(int(absent.argmax()))}"
    warn(
        f"The guidance {last.name!r} is absent at {which}, so those are forecast without it. Pass "
        "guidance= for them, at leads and in seasons that were fitted. Its start may be no "
        "later than the step after the data's last: update the model first."
    )
    return f"without the guidance {last.name!r} at {which}"
