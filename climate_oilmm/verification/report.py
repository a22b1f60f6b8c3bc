"""Score sums as labelled scores, with intervals on the differences between forecasters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from climate_oilmm.field import Layout
from climate_oilmm.model.prediction.terciles import CATEGORIES
from climate_oilmm.verification.baselines import BASELINES
from climate_oilmm.verification.scores import (
    COARSE_BINS,
    CONFIDENCE,
    COVERAGE,
    FORECASTERS,
    GROUPS,
    THRESHOLDS,
    ScoreSums,
    binned_scores,
    interval,
    resample_blocks,
    roc_rate,
    scores_of,
)

SEASONS = ("DJF", "MAM", "JJA", "SON")
LONG_NAMES = {
    "rmse": "root mean square error",
    "acc": "anomaly correlation",
    "crps": "continuous ranked probability score",
    "crps_skill": "CRPS skill against climatology",
    "rps_skill": "tercile RPS skill against climatology",
    "coverage": f"share of values in the {COVERAGE * 100:.0f} % interval",
    "ignorance": "ignorance of the terciles",
    "brier": "Brier score",
    "brier_skill": "Brier skill against climatology",
    "brier_reliability": "reliability term of the Brier score",
    "brier_resolution": "resolution term of the Brier score",
    "roc_area": "ROC area",
    "hit_rate": "hit rate",
    "false_alarm_rate": "false alarm rate",
    "rank_histogram": "share of the observations",
}
BY_CATEGORY = (
    "brier",
    "brier_skill",
    "brier_reliability",
    "brier_resolution",
    "roc_area",
    "hit_rate",
    "false_alarm_rate",
)
_LAST_DIMS = {
    "hit_rate": ["threshold"],
    "false_alarm_rate": ["threshold"],
    "rank_histogram": ["rank"],
}
_COORDINATES = {
    "threshold": "probability from which the category is announced",
    "rank": "tenth of the forecast distribution",
    "start_month": "month of the last step seen",
}
_SUMMARY = ("rmse", "acc", "crps", "crps_skill", "rps_skill", "coverage")


def score_dataset(
    variables: Sequence[ScoreSums],
    layout: Layout,
    lead: xr.Variable,
    block: int,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Label the sums of each variable."""
    units = {str(block.attrs.get("units") or "") for block in layout.blocks}
    data_units = units.pop() if len(units) == 1 else ""
    units_of = {"rmse": data_units, "crps": data_units, "ignorance": "bit"}
    coords: dict = {
        "forecaster": list(FORECASTERS),
        "baseline": list(BASELINES),
        "category": CATEGORIES,
        "lead": lead,
        "threshold": _axis("threshold", THRESHOLDS),
        "rank": _axis("rank", np.arange(1, COARSE_BINS + 1, dtype=np.int32)),
    }
    scores: dict[str, xr.Variable] = {}

    def put(suffix: str, dims: tuple, values: dict[str, np.ndarray], wording: str = "") -> None:
        for name, value in values.items():
            unit = units_of.get(name, "1")
            attrs = {"long_name": LONG_NAMES[name] + wording} | ({"units": unit} if unit else {})
            category = ["category"] if name in BY_CATEGORY else []
            own = (dims[0], *category, *dims[1:], *_LAST_DIMS.get(name, []))
            scores[name + suffix] = xr.Variable(own, value, attrs).transpose("variable", ...)

    by_start = np.stack([sums.by_start for sums in variables], axis=-1)
    ranks = np.stack([sums.ranks for sums in variables], axis=-2)
    for name, groups in variables[0].groups.items():
        member = (groups[..., None] == np.arange(GROUPS[name])).astype(float)
        binned = np.stack([sums.binned[name] for sums in variables], axis=-3)
        found = scores_of(np.einsum("itmlv,ilg->tmlvg", by_start, member))
        found |= binned_scores(binned)
        counts = np.einsum("imlvr,ilg->mlvgr", ranks, member)
        with np.errstate(invalid="ignore"):
            found["rank_histogram"] = counts / counts.sum(axis=-1, keepdims=True)
        if name == "all":
            found["hit_rate"] = roc_rate(binned[2])
            found["false_alarm_rate"] = roc_rate(binned[0] - binned[2])
        put("" if name == "all" else f"_by_{name}", ("forecaster", "lead", "variable", name), found)

    for key in variables[0].by_place:
        name, seasonal, _ = key.partition("_by_season")
        values = np.stack([sums.by_place[key] for sums in variables], axis=-2)
        values = values.reshape(*values.shape[:-1], *layout.places.shape)
        axes = (*(["season"] if seasonal else []), "lead", "variable", *layout.places.dims)
        suffix = "_by_season_and_place" if seasonal else "_by_place"
        if name != "count":
            put(suffix, ("forecaster", *axes), {name: values})
            continue
        scores[name + suffix if seasonal else name] = xr.Variable(
            axes,
            np.nan_to_num(values).astype(np.int32),
            {"long_name": "number of forecasts scored", "units": "1"},
        ).transpose("variable", ...)

    dims = ("baseline", "lead", "variable")
    overall = scores_of(by_start.sum(axis=0))
    put("_difference", dims, {k: _gain(v) for k, v in overall.items()}, ", model minus baseline")
    resampled = scores_of(resample_blocks(by_start, block, rng))
    limits = {name: interval(_gain(value)) for name, value in resampled.items()}
    for side, word in enumerate(("lower", "upper")):
        wording = f", model minus baseline, {word} {CONFIDENCE * 100:.0f} % limit"
        put(f"_difference_{word}", dims, {k: v[side] for k, v in limits.items()}, wording)

    ds = xr.Dataset(scores, coords).squeeze("all")
    if "season" in ds.dims:
        months = np.unique(variables[0].groups["start_month"]).astype(np.int32)
        ds = ds.isel(start_month=months)
        ds = ds.assign_coords(season=list(SEASONS), start_month=_axis("start_month", months))
    if layout.as_dataset or len(layout.blocks) > 1:
        return ds.assign_coords(variable=list(layout.names))
    return ds.squeeze("variable")


def score_table(
    sums: ScoreSums, leads: np.ndarray, block: int, rng: np.random.Generator
) -> pd.DataFrame:
    """A row for each forecaster, with its scores averaged over the leads at these positions."""
    by_start = sums.by_start[..., leads]
    # Data of one season a year have leads at which nothing is ever observed.
    scored = by_start[:, 0, 0].any(axis=0)
    by_start = by_start[..., scored] if scored.any() else by_start
    table = pd.DataFrame(
        {
            name: value.mean(axis=1)
            for name, value in scores_of(by_start.sum(axis=0)).items()
            if name in _SUMMARY
        },
        index=pd.Index(FORECASTERS, name="forecaster"),
    )
    skill = scores_of(resample_blocks(by_start, block, rng))["crps_skill"].mean(axis=1)
    lower, upper = interval(_gain(skill))
    gains = {"model_gain": _gain(table["crps_skill"].to_numpy()), "lower": lower, "upper": upper}
    return table.join(pd.DataFrame(gains, index=list(BASELINES)))


def _axis(name: str, values: np.ndarray) -> xr.Variable:
    return xr.Variable(name, values, {"long_name": _COORDINATES[name]})


def _gain(by_forecaster: np.ndarray) -> np.ndarray:
    return by_forecaster[0] - by_forecaster[1:]
