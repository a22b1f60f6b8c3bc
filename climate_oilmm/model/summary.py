"""A model in words and as a table by mode."""

from html import escape
from typing import Any

import pandas as pd

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.residual.persistence import Persistence
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.field import Layout
from climate_oilmm.model.analysis.modes import Sampling
from climate_oilmm.model.breaks.table import describe_breaks
from climate_oilmm.model.fitted import Fitted


class Summary(pd.DataFrame):
    """A table by mode that also shows the facts in its `attrs`, which are about the whole fit."""

    def __repr__(self) -> str:
        return as_text("Model", self.attrs) + "\n\n" + self.to_string(float_format="{:.3g}".format)

    def _repr_html_(self) -> str:
        return as_html("Model", self.attrs) + self.to_html(float_format="{:.3g}".format, border=0)


@one_blas_thread()
def summarise(fitted: Fitted) -> Summary:
    sampling = Sampling(fitted)
    state = fitted.state
    report = fitted.report
    numbers = fitted.mode_numbers
    persistence = Persistence.of(fitted.unsmoothed, state.time.steps[state.seen], pooled_pairs=20)
    low, high = sampling.share_limits()
    distinct = sampling.distinct()
    real = sampling.above_noise()
    columns: dict[str, Any] = {
        "explained_variance_ratio": report.explained,
        "low": low,
        "high": high,
        "distinct": distinct,
        "above_noise": real,
        "time_scale": persistence.time_scale,
        "persistent_share": persistence.share,
    }
    # The latent model's own facts are about the modes as they were fitted.
    columns |= {} if report.rotation else fitted.process.columns()
    table = Summary(columns, index=pd.RangeIndex(1, len(numbers) + 1, name="mode"))
    cautions = {"like noise": numbers[~real], "like a neighbour": numbers[real & ~distinct]}
    table.attrs = _facts(fitted) | {
        f"modes {caution}": ", ".join(map(str, modes))
        for caution, modes in cautions.items()
        if len(modes)
    }
    return table


def _facts(fitted: Fitted) -> dict[str, str]:
    state = fitted.state
    report = fitted.report
    settings = fitted.settings
    layout = state.layout
    time = state.time
    outputs = state.outputs
    constant = _count_places(outputs.kept & ~outputs.active, layout)
    left_out = _count_places(~outputs.kept, layout)
    explained = report.explained.sum()
    further = len(state.factors.patterns) - state.factors.n_modes
    residual = f"{further} further patterns, and each place's own part"
    likelihood = "not offered by this latent"
    if report.log_likelihood is not None:
        likelihood = f"{report.log_likelihood:,.1f} ({_exactness(fitted)})"
    learned = "learned freely" if settings["learn_basis"] == "free" else "learned"
    members = time.members
    kinds = state.marginals.distributions
    missing = settings.get("gaps", f"{report.missing_share:.1%} of the values")
    facts = {
        "variable": ", ".join(layout.names),
        "distribution": "; ".join(f"{kinds.get(v, 'normal')} for {v}" for v in layout.variables),
        "times": f"{len(set(time.elapsed))} {time.frequency}, {time.extent}",
        "members": members and f"{len(members.labels)}; forecasts continue {members.labels[-1]!r}",
        "fitted on": settings.get("spans"),
        "places": f"{layout.extent()}; {left_out} left out for lack of data, {constant} constant",
        "missing": f"{missing} at the places kept",
        "climatology": settings["climatology"],
        "breaks": describe_breaks(state),
        "base period": settings["base_period"],
        "modes": f"{state.factors.n_modes}, explaining {explained:.1%} of the anomalies' variance",
        "basis": (learned if report.basis_learned else "held at the EOFs")
        + f"; {settings['noise']} noise",
        "rotation": report.rotation,
        "latent": settings["latent"],
        "predictors": settings["predictors"],
        "guidance": fitted.guidance.describe(),
        "residual": "white noise" if state.remainder.white else residual,
        "log likelihood": likelihood,
    }
    return {name: text for name, text in facts.items() if text is not None}


def _count_places(marked: Array, layout: Layout) -> str:
    """The places of marked outputs: one number, or one for each variable where they differ."""
    counts = [marked[at].sum() for at in layout.slices]
    names = layout.names
    if len(set(counts)) == 1:
        return str(counts[0])
    return " and ".join(f"{count} of {name}" for count, name in zip(counts, names, strict=True))


def _exactness(fitted: Fitted) -> str:
    state = fitted.state
    reason = fitted.process.approximation
    if state.factors.record.evidence.covariance is not None:
        return (
            "approximate: gaps enter training as noise on each mode, and by Laplace's method here"
        )
    if not state.remainder.white and not state.factors.by_weights:
        return "approximate: the noise includes the residual's patterns and persistence"
    return "exact" if reason is None else f"approximate: {reason}"


def as_text(title: str, facts: dict[Any, str]) -> str:
    width = max(map(len, facts), default=0)
    return "\n".join(
        [f"<climate_oilmm.{title}>", *(f"  {k:<{width}}  {v}" for k, v in facts.items())]
    )


def as_html(title: str, facts: dict[Any, str]) -> str:
    cell = 'style="text-align:left"'
    rows = "".join(
        f"<tr><th {cell}>{escape(k)}</th><td {cell}>{escape(v)}</td></tr>" for k, v in facts.items()
    )
    return f"<p><strong>climate_oilmm.{title}</strong></p><table>{rows}</table>"
