"""The skewness of Nino 3 anomalies, in the tropical Pacific record and in samples of a default fit.

CLIMATE_OILMM_DATA=folder uv run python -m benchmarks.skewness
"""

from scipy.stats import skew

import climate_oilmm as co
from benchmarks.real_data import open_real, table

# Samples run for 20 years. The first three still remember the record's end, and are left out.
STEPS, SPIN_UP, MEMBERS = 240, 36, 400


def row(sst):
    box = (abs(sst.lat) <= 5) & (sst.lon >= 210) & (sst.lon <= 270)
    by_month = sst.where(box).mean(["lat", "lon"]).groupby("time.month")
    observed = by_month - by_month.mean()
    forecast = co.fit(sst, progress=False).forecast(STEPS).spatial_mean(box)
    members = forecast.sample(MEMBERS).isel(time=slice(SPIN_UP, None))
    sampled = (members - members.mean("member")).values.ravel()
    return {
        "Months": sst.sizes["time"],
        "Observed": f"{skew(observed):.2f}; {observed.std():.2f}",
        "Sampled": f"{skew(sampled):.2f}; {sampled.std():.2f}",
    }


def main():
    sst = open_real("sst_ersstv3b_tropical_pacific").sst[:, 1::2, ::3]
    print(table([row(sst), row(sst[:468])]))


if __name__ == "__main__":
    main()
