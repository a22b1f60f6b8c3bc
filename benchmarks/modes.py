"""Whether the errors and tests of the modes hold, on made-up fields whose truth is known.

Set CLIMATE_OILMM_DATA to the folder of the real files, for El Nino. Run from the project's folder,
with the number of fields if not 30:

    uv run python -m benchmarks.modes
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import climate_oilmm as co
from tests.model.known_fields import PLACES, WAVES, field, oscillating, quick_fit, uneven_field

SPREADS, TREND = np.array([2.0, 1.2, 0.7]), 0.2


def trial(seed: int, gaps: float) -> dict[str, float]:
    model = quick_fit(field(seed, SPREADS, gaps=gaps, trend=TREND), n_modes=5)
    table, basis, error = model.summary(), model.basis[:3].values, model.basis_std[:3].values
    truth = SPREADS[:, None] * WAVES
    truth = truth * np.sign(np.sum(truth * basis, axis=1, keepdims=True))
    # Along any pattern the field also has its share of the noise.
    share = (SPREADS**2 + 1 / PLACES) / (np.sum(SPREADS**2) + 1)
    unrelated = model.correlation(field(10_000 + seed, gaps=gaps, persistence=0.9))[:3]
    twins = quick_fit(field(seed, (2.0, 1.0, 1.0), gaps=gaps)).summary()
    return {
        "basis within 1.96 errors": np.mean(abs(basis - truth) < 1.96 * error),
        "share within its limits": np.mean((table.low[:3] < share) & (share < table.high[:3])),
        "trend within 1.96 errors": np.mean(abs(model.trend - TREND) < 1.96 * model.trend_std),
        "true modes above noise": table.above_noise[:3].mean(),
        "a further mode above noise": table.above_noise[4],
        "unequal modes distinct": table.distinct[:3].mean(),
        "equal modes distinct": twins.distinct[1:].mean(),
        "unrelated places with p < 0.05": np.mean(unrelated.p_value < 0.05),
        "unrelated maps with a discovery": np.mean(unrelated.significant.any("station")),
    }


def weak_mode(seed: int) -> dict[tuple[str, str, str], float]:
    """Whether a second mode is above noise, at stations whose noise is uneven."""
    found = {}
    for second, gaps, drift in product([0.35, 0.0], [False, True], [0.0, 1.5]):
        model = quick_fit(uneven_field(seed, second, gaps=gaps, drift=drift), n_modes=2)
        case = f"second mode {second}", f"gaps {gaps}", f"drift {drift}"
        found[case] = float(model.summary().above_noise[2])
    return found


def oscillations(seed: int) -> dict[str, float]:
    """With the default latent model, on clear oscillations and on weak ones."""
    found = {}
    for (period, damping), kind in product([(20, 15), (44, 12)], ["travelling", "standing"]):
        data = oscillating(seed, period, damping, travels=kind == "travelling")
        first = co.fit(data, n_modes=3).oscillations().reindex(oscillation=[1]).squeeze()
        for name in ("period", "damping_time", "significant"):
            found[f"{kind}, {period} and {damping}: {name}"] = float(first[name])
    red = co.fit(field(seed), n_modes=3).oscillations()
    return found | {"red noise with a significant one": float(red.significant.any())}


def pacific() -> None:
    sst = co.catalog.open("pacific").sst
    model = sst.oilmm.fit()
    nino = sst.where((abs(sst.lat) <= 5) & (sst.lon >= 190) & (sst.lon <= 240)).mean(["lat", "lon"])
    shares = (m.explained_variance_ratio[0].item() for m in (model, quick_fit(sst, n_modes=1)))
    print("Share of the first mode, and of the first EOF:", *shares)
    print("Its correlation with Nino 3.4:", model.correlation(nino)[0].item())
    print("Largest correlation of two modes:", abs(np.triu(np.corrcoef(model.latents.T), 1)).max())
    print(model.oscillations().drop_dims(["phase", "lat", "lon"]).to_dataframe())


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 30)
    found = {
        f"{gaps:.0%} gaps": pd.DataFrame([trial(seed, gaps) for seed in seeds], dtype=float).mean()
        for gaps in (0.0, 0.4)
    }
    print(pd.DataFrame(found).round(2))
    print(pd.DataFrame([weak_mode(seed) for seed in seeds]).mean().round(2))
    recovered = pd.DataFrame([oscillations(seed) for seed in seeds[:6]])
    print(recovered.agg(["mean", "min", "max"]).T.round(2))
    pacific()
