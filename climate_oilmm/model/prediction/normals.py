"""Means over a period for each month of the year, as one more map in time."""

from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import TimeAxis


def monthly_means(time: TimeAxis, period: Any) -> tuple[sparse.csr_array, Array]:
    """The (month, time) weights, and the months that the period holds."""
    if time.month is None or not time.regular or (time.steps_per_year or 0) < 12:
        raise InputError(f"Monthly normals need monthly or finer data, not {time.frequency} ones.")
    inside = np.ones(len(time), bool) if period is None else time.within(period)
    record = f"The prediction runs from {time.label(0)} to {time.label(-1)}"
    if not inside.any():
        raise InputError(f"{record}, outside period={period!r}. Fill the data of that period.")
    months = np.unique(time.month[inside])
    steps = time.steps[inside]
    year = np.ceil(time.steps_per_year or 0)
    around = time.at_steps(np.arange(steps.min() - year, steps.max() + year + 1))
    wanted = (around.steps >= steps.min()) & (around.steps <= steps.max())
    ends = (period.start, period.stop) if isinstance(period, slice) else period
    if ends is not None and None not in ends:
        wanted = around.within(period)
    if np.sum(wanted & np.isin(np.asarray(around.month), months)) > len(steps):
        warn(
            f"{record}, and lacks steps of the period, so the normals are of its other steps. "
            "Add them to the data as NaN, with reindex, and fill again."
        )
    member = inside & (time.month == months[:, None])
    return sparse.csr_array(member / member.sum(axis=1, keepdims=True)), months
