"""How many planted errors `Model.outliers` finds among the Colorado stations.

A thousandth of the values are flipped in sign, or shifted by a decimal place either way. The model
is fitted to the spoiled data, as a user's would be. Set CLIMATE_OILMM_DATA to the folder of the
real files, and run from the project's folder:

    uv run --group benchmarks python -m benchmarks.outliers
"""

import warnings

import numpy as np

import climate_oilmm as co
from benchmarks.gap_filling import colorado
from benchmarks.real_data import table

SPOILED_SHARE, FACTORS = 0.001, (-1, 10, 0.1)
SEEDS = (0, 1, 2)
LARGE = 5  # K. A flipped or shifted value near 0 degrees C is hardly wrong.


def listed(data):
    """Where the outliers are, and whether the fit warned of gross errors."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", co.DataWarning)
        model = data.oilmm.fit()
    found, flagged = model.outliers(data), np.zeros(data.shape, bool)
    flagged[tuple(data.indexes[dim].get_indexer(found[dim]) for dim in data.dims)] = True
    return flagged, any("gross errors" in str(warning.message) for warning in caught)


def trial(name, data, factor):
    seen, spoiled = np.isfinite(data.values), data * factor
    planted, large = seen & (factor != 1), np.abs(spoiled - data).values > LARGE
    flagged, warned = listed(spoiled)

    def among(chosen):
        return f"{np.sum(flagged & chosen)} of {chosen.sum():,}"

    return {
        "Data": name,
        "Fit warns": "yes" if warned else "no",
        "Errors found": among(planted),
        f"Errors over {LARGE} K found": among(large),
        "Other values flagged": among(seen & ~planted),
    }


def main():
    data = colorado()
    rows = [trial("As published", data, np.ones(data.shape))]
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        factor = np.where(
            rng.random(data.shape) < SPOILED_SHARE, rng.choice(FACTORS, data.shape), 1
        )
        rows.append(trial(f"Spoiled, seed {seed}", data, factor))
    print(table(rows))


if __name__ == "__main__":
    main()
