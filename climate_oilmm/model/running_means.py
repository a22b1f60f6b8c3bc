"""Notice a record of running means, whose overlap would pass for skill."""

import warnings

import numpy as np
import pandas as pd

from climate_oilmm.errors import DataWarning
from climate_oilmm.model.state import State

WIDTHS = range(3, 13)


def warn_of_running_means(state: State) -> None:
    """Second differences of a mean of w steps have a correlation near -0.5 at lag w alone.

    Weather has none beyond lag 2, and an oscillation has one at other lags too.
    """
    time = state.time[state.seen]
    factors = state.factors
    if not time.regular or len(time) < 60 or np.ptp(time.steps) > 2 * len(time):
        return
    modes = pd.DataFrame(factors.record.factors[state.seen, : factors.n_modes], time.steps)
    bends = modes.reindex(np.arange(time.steps[0], time.steps[-1] + 1)).diff().diff()
    if time.steps_per_year == 12:
        bends -= bends.groupby(bends.index % 12).transform("mean")
    values = np.nan_to_num((bends / bends.std()).to_numpy())

    def correlation(lag: int) -> float:
        found = np.vdot(values[lag:], values[:-lag]) / (np.vdot(values, values) or 1)
        # Taking off each month's mean over k years leaves a correlation of -1 / k a year apart.
        return float(found + (lag == time.steps_per_year) * lag / len(values))

    width = min(WIDTHS, key=correlation)
    chance = 4.5 / np.sqrt(values.size)
    echo = max(correlation(1), correlation(2 * width))
    later = max(abs(correlation(lag)) for lag in range(width + 3, width + 7))
    if correlation(width) < -max(0.3, chance, 2 * later) and echo < 0.2:
        warnings.warn(
            f"The data look like running means of {width} steps. Those overlap, so forecasts of "
            "them seem far more skilful than they are. Fit the single steps, and take "
            f"rolling_mean({width}) of the forecast or the hindcast.",
            DataWarning,
            stacklevel=4,
        )
