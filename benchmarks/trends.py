"""How often a trend's interval of 95 % holds the truth, at simulated stations with red weather.

uv run python -m benchmarks.trends
"""

import numpy as np
import pandas as pd

from tests.model.known_fields import PLACES, field, quick_fit, red

STEPS = 360
SHORT_STEPS = 96
TRIALS = 20


def trial(seed: int, gaps: str) -> dict[str, float]:
    """Each station has a trend of its own. With short records, only those are scored by place."""
    rng = np.random.default_rng(1000 + seed)
    truth = rng.normal(0.3, 0.3, PLACES)
    data = field(seed, (1.0, 0.6, 0.4), n=STEPS, trend=truth) + 0.8 * red(rng, STEPS, 1, 0.7)
    scored = np.ones(PLACES, bool)
    if gaps == "scattered":
        data = data.where(rng.random(data.shape) > 0.1)
    if gaps == "short records":
        scored = np.arange(PLACES) % 3 == 0
        since = np.arange(STEPS)[:, None] - rng.integers(0, STEPS - SHORT_STEPS, PLACES)
        data = data.where(~scored | ((since >= 0) & (since < SHORT_STEPS)))
    model = quick_fit(data, n_modes=4)
    filled = model.fill(data)
    places = filled.trend()
    region = filled.spatial_mean().trend()
    return {
        "model.trend": np.mean((abs(model.trend - truth) < 1.96 * model.trend_std).values[scored]),
        "places": np.mean((abs(places.t - truth) < 1.96 * places.t_std).values[scored]),
        "region": float(abs(region.t - truth.mean()) < 1.96 * region.t_std),
    }


if __name__ == "__main__":
    rows = {
        gaps: pd.DataFrame([trial(seed, gaps) for seed in range(TRIALS)]).mean()
        for gaps in ("none", "scattered", "short records")
    }
    print(pd.DataFrame(rows).round(2))
