"""Figures of a hindcast: skill by lead, start month and place; reliability, ROC and ranks."""

import calendar
import json
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, TimeAxis
from climate_oilmm.plotting.maps import Map, MapLayer, colour_scale, draw_maps
from climate_oilmm.plotting.panels import add_legend, graph, legend_below, name_of, with_units
from climate_oilmm.plotting.series import label_leads

# Okabe and Ito's colours. A baseline shares its colour with its twin that has a trend.
_FORECASTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "model": ("Model", {"color": "black", "linewidth": 2.2, "marker": "o", "zorder": 3}),
    "climatology": ("Climatology", {"color": "0.55", "linestyle": "--"}),
    "climatology_trend": ("Climatology with trend", {"color": "0.55"}),
    "persistence": ("Damped persistence", {"color": "#D55E00", "linestyle": "--"}),
    "persistence_trend": ("Damped persistence with trend", {"color": "#D55E00"}),
    "lim": ("Linear inverse model", {"color": "#0072B2"}),
}
_CATEGORIES = {"Below normal": "#0072B2", "Near normal": "0.5", "Above normal": "#D55E00"}
# A bin with a smaller share of the forecasts has a frequency that is mostly noise.
_MIN_BIN_SHARE = 0.005
# With fewer forecasts, the sign of a place's skill is mostly chance.
MIN_CASES = 10
# A score's value where there is no skill, on which its colours are centred.
_NO_SKILL = {"acc": 0, "crps_skill": 0, "rps_skill": 0, "brier_skill": 0, "roc_area": 0.5}
_REFERENCE: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": ":"}
_SCORE_DIMS = {"variable", "forecaster", "category", "lead"}
_LOWER_IS_BETTER = ("rmse", "crps", "ignorance", "brier")


class HindcastPlots:
    """The figures behind ``hindcast.plot``. With several variables, each takes ``variable=``.

    ``category=`` chooses the tercile, for a score that has one for each.
    """

    def __init__(self, hindcast: Any, skill_at: Callable[..., Any]) -> None:
        """Takes a `Hindcast` and its `Skill` at any threshold, whose modules import this one."""
        self._hindcast = hindcast
        self._skill_at = skill_at
        self._skill = skill_at()

    def skill(
        self,
        *,
        score: str = "crps_skill",
        category: str = "above",
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw a score against lead, for the model and each baseline.

        The band is the 95 % interval of the model's difference from the best baseline, drawn about
        the model: where that baseline's line is outside it, the difference is more than chance.

        Examples
        --------
        >>> figure = past.plot.skill(score="rps_skill")
        """
        scores = self._scores(score, "", category, variable)
        figure, ax = graph(ax, (6.6, 4.4), y=_label(scores[score]))
        lead = scores["lead"]
        marker: dict[str, Any] = {"marker": "s" if len(lead) == 1 else "", "markersize": 4}
        for forecaster, (label, style) in _FORECASTERS.items():
            if (line := scores[score].sel(forecaster=forecaster)).notnull().any():
                ax.plot(lead, line, label=label, **(marker | style))
        if score == "coverage":
            ax.axhline(0.9, label="Nominal", **_REFERENCE)
        elif f"{score}_difference" in scores:
            _draw_interval(ax, scores, score)
        label_leads(ax, lead)
        legend_below(ax, 0.5, ncols=2)  # The lines may lie anywhere on the axes.
        return figure

    def skill_map(
        self,
        *,
        lead: int | None = None,
        score: str = "crps_skill",
        category: str = "above",
        baseline: str | None = None,
        season: str | None = None,
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Map the model's score at a lead (the first by default), or its excess over `baseline`.

        `season`, such as "DJF", keeps only the forecasts for that season.

        Examples
        --------
        >>> figure = past.plot.skill_map(lead=2, baseline="persistence")
        """
        if season is not None and not self._skill.schedule.groups:
            raise InputError("These data have no seasons. Leave season out.")
        suffix = "_by_place" if season is None else "_by_season_and_place"
        scores = self._scores(score, suffix, category, variable)
        if season is not None:
            _check_choice("season", season, scores["season"].values.tolist())
            scores = scores.sel(season=season)
        scores = scores.isel(lead=self._skill.lead_positions(lead)[0])
        by_forecaster = scores[score + suffix]
        field = by_forecaster.sel(forecaster="model", drop=True)
        title = f"Model at lead {scores['lead'].item()} ({scores['lead'].attrs['units']})"
        title = title if season is None else f"{season}: {title}"
        label = _label(by_forecaster)
        if baseline is not None:
            _check_choice("baseline", baseline, scores["baseline"].values.tolist())
            field = field - by_forecaster.sel(forecaster=baseline, drop=True)
            title += f" minus {_FORECASTERS[baseline][0].lower()}"
            label += ", difference"
        centre = _NO_SKILL.get(score) if baseline is None else 0
        places = self._skill.layout.blocks[self._position(variable)].places
        layer = MapLayer(places, np.ravel(field.transpose(..., *places.dims)))
        return draw_maps([Map([layer], title, label, centre)], ax).figure

    def skill_by_start(
        self,
        *,
        score: str = "crps_skill",
        category: str = "above",
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Colour the model's score by the month of the last step seen, and by lead.

        Examples
        --------
        >>> figure = past.plot.skill_by_start()
        """
        if not self._skill.schedule.groups:
            raise InputError("These data have no seasons, and so no start months. Use skill().")
        scores = self._scores(score, "_by_start_month", category, variable)
        values = scores[f"{score}_by_start_month"].sel(forecaster="model").transpose(..., "lead")
        rows, leads = values.shape
        size = (5.6, 1 + 0.27 * rows)
        figure, ax = graph(ax, size, x=with_units("Lead", scores["lead"]), y="Last month seen")
        centre = _NO_SKILL.get(score)
        cmap = "viridis" if centre is None else "RdBu_r"
        cells = ax.imshow(values, cmap, colour_scale(values, centre), aspect="auto")
        ax.spines[:].set_visible(True)
        ax.set_yticks(range(rows), [calendar.month_abbr[m] for m in scores["start_month"].values])
        ticks = np.arange(0, leads, -(-leads // 12))
        ax.set_xticks(ticks, scores["lead"].values[ticks])
        label = _label(values, min(44, 4 * rows + 8))  # Few start months make a short bar.
        ax.figure.colorbar(cells, ax=ax).set_label(label, parse_math=False)
        return figure

    def roc(
        self,
        *,
        leads: int | Sequence[int] | None = None,
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw each tercile's hit rate against its false alarm rate, with all leads pooled.

        Examples
        --------
        >>> figure = past.plot.roc(leads=1)
        """
        figure, ax = _unit_square(ax, "No skill", "False alarm rate", "Hit rate")
        sums = self._binned(leads, variable)
        for (label, colour), weight, hits in zip(_CATEGORIES.items(), *sums[::2], strict=True):
            x, y = (np.r_[0, w[::-1].cumsum()] / (w.sum() or np.nan) for w in (weight - hits, hits))
            ax.plot(x, y, color=colour, label=f"{label}: area {np.trapezoid(y, x):.2f}")
        add_legend(ax, loc="lower right")
        return figure

    def rank_histogram(
        self,
        *,
        leads: int | Sequence[int] | None = None,
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the share of observations in each tenth of the forecast. A U is too narrow.

        Examples
        --------
        >>> figure = past.plot.rank_histogram()
        """
        ranks = self._skill.sums()[self._position(variable)].ranks
        counts = ranks[:, 0, self._skill.lead_positions(leads)].sum(axis=(0, 1))
        figure, ax = graph(ax, (4.8, 3.2), x="Percentile of the forecast", y="Observations (%)")
        ax.bar(np.arange(5, 100, 10), 100 * counts / counts.sum(), width=9, color="#0072B2")
        ax.axhline(10, **_REFERENCE)
        ax.set_xlim(0, 100)
        return figure

    def reliability(
        self,
        *,
        threshold: Any = None,
        leads: int | Sequence[int] | None = None,
        variable: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw how often each tercile occurred against the probability that the model gave it.

        With a `threshold`, the event is instead a value above that number or map.
        All leads are pooled by default. A marker's area shows its share of the forecasts. Bins
        with under 0.5 % of them are left out, as their frequencies are noise.

        Examples
        --------
        >>> figure = past.plot.reliability()
        """
        sums = self._binned(leads, variable, threshold).reshape(3, 3, 10, -1).sum(axis=-1)
        events = _CATEGORIES
        if threshold is not None:
            events = {"Above the threshold": _CATEGORIES["Above normal"]}
            sums = sums[:, -1:]
        figure, ax = _unit_square(ax, "Reliable", "Forecast probability", "Observed frequency")
        for (label, colour), bins in zip(events.items(), sums.swapaxes(0, 1), strict=True):
            weight, probability, outcome = bins[:, bins[0] > _MIN_BIN_SHARE * bins[0].sum()]
            points = probability / weight, outcome / weight
            ax.plot(*points, color=colour, label=label)
            ax.scatter(*points, s=4 + 300 * weight / weight.sum(), color=colour, clip_on=False)
        add_legend(ax, loc="upper left")
        return figure

    def _binned(
        self, leads: int | Sequence[int] | None, variable: str | None, threshold: Any = None
    ) -> np.ndarray:
        """The model's weight, probability and outcome, by category and bin of probability."""
        sums = self._skill_at(threshold).sums()[self._position(variable)].binned["all"][:, 0]
        return sums[:, :, self._skill.lead_positions(leads), 0].sum(axis=2)

    def _position(self, variable: str | None) -> int:
        names = self._skill.layout.names
        if variable is None and len(names) == 1:
            return 0
        _check_choice("variable", variable, names)
        return names.index(str(variable))

    def _scores(self, score: str, suffix: str, category: str, variable: str | None) -> xr.Dataset:
        position = self._position(variable)
        scores = self._hindcast.scores()
        single = [n for n in scores if set(scores[n].dims) <= _SCORE_DIMS]
        _check_choice("score", score, [n for n in single if f"{n}{suffix}" in scores])
        _check_choice("category", category, scores["category"].values.tolist())
        if "category" in scores[score].dims:
            scores[score + suffix].attrs["long_name"] += f", {category!r}"
        return scores.sel(category=category).isel(variable=position, missing_dims="ignore")


def skill_of_outlook(skill: Any, layout: Layout, times: TimeAxis, lead: int) -> np.ndarray:
    """The skill at each place, from a map, or a hindcast's at this lead and season."""
    skill = skill.scores() if hasattr(skill, "scores") else skill
    if isinstance(skill, xr.Dataset) and "rps_skill_by_place" in skill:
        skill = seasonal_skill(skill, times, lead)
        skill = skill.sel(variable=layout.names[0]) if "variable" in skill.dims else skill
        covered = np.isfinite(layout.flatten(xr.ones_like(skill)))
        if covered.mean() < 0.5:
            raise InputError(
                f"The hindcast has only {covered.sum()} of this map's {covered.size} places. "
                "Give it the same regrid."
            )
    if (values := layout.flatten(skill)).ndim > 1:
        raise InputError("skill must be one map. Select a forecaster and a lead.")
    return values


def seasonal_skill(scores: xr.Dataset, times: TimeAxis, lead: int) -> xr.DataArray:
    """The map of RPS skill for an outlook of these `times`, of which the last is at `lead`.

    It is that of their season, and NaN where the hindcast has too few cases.
    """
    settings = json.loads(scores.attrs["oilmm_settings"])
    leads = np.rint(scores["lead"].values / scores["lead"].values[-1] * settings["steps"])
    width = len(times)
    if leads[0] != width or lead not in leads:
        raise InputError(
            f"This map is a mean of {width} step(s) at lead {lead}, which the hindcast "
            "lacks. Give it the same rolling_mean, and enough steps."
        )
    scores = scores.sel(forecaster="model").isel(lead=np.argmax(leads == lead))
    skill = scores["rps_skill_by_place"]
    count = scores["count"]
    if "season" in scores.dims and times.month is not None:
        scores = scores.isel(season=times.month[width // 2] % 12 // 3)
        skill = scores["rps_skill_by_season_and_place"]
        count = scores["count_by_season_and_place"]
    # Forecasts that overlap share their outcome.
    cases = count * min(1, settings["every"] / width)
    if cases.max() < MIN_CASES:
        warn(
            f"The hindcast has at most {cases.max().item():.0f} separate forecasts for this season "
            f"and lead, and skill needs {MIN_CASES}, so no place is shown. Give it an earlier "
            "start, a smaller every=, or leave_out=."
        )
    return skill.where(cases >= MIN_CASES)


def _label(score: xr.DataArray, width: int = 44) -> str:
    return textwrap.fill(with_units(name_of(score), score), width)


def _unit_square(ax: Axes | None, diagonal: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure, ax = graph(ax, (4.8, 4.4), x=x, y=y)
    ax.plot([0, 1], [0, 1], label=diagonal, **_REFERENCE)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal")
    return figure, ax


def _draw_interval(ax: Axes, scores: xr.Dataset, score: str) -> None:
    gain = scores[f"{score}_difference"].mean("lead").values
    gain = -gain if score in _LOWER_IS_BETTER else gain
    best = str(scores["baseline"].values[np.nan_to_num(gain, nan=np.inf).argmin()])
    lower, upper = (
        scores[score].sel(forecaster=best) + scores[f"{score}_difference_{side}"].sel(baseline=best)
        for side in ("lower", "upper")
    )
    if lower.notnull().any():
        label = f"95 % interval against {_FORECASTERS[best][0].lower()}"
        ax.fill_between(scores["lead"], lower, upper, color="black", alpha=0.1, lw=0, label=label)


def _check_choice(option: str, given: object, choices: Sequence) -> None:
    if given not in choices:
        raise InputError(
            f"{option}={given!r} is not in this hindcast. Choose from {list(choices)}."
        )
