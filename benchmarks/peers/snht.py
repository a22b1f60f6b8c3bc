"""The iterated SNHT of González-Rouco et al. (2001), as the `rucola` package has it.

That needs Python 3.12, so this script runs in its own interpreter. It reads JSON from the standard
input, a list of annual anomalies for each station, and writes the adjusted ones in the same form.
"""

import json
import sys
from datetime import date

import polars as pl
import rucola


def adjusted(series: list[list[float]]) -> list[list[float]]:
    rows = [
        {"station_id": str(station), "date": date(1901 + year, 1, 1), "value": value}
        for station, values in enumerate(series)
        for year, value in enumerate(values)
    ]
    network = rucola.Rucola.from_polars(pl.DataFrame(rows).with_columns(parameter=pl.lit("t")))
    # A large break spoils a station's correlations, so the default limit leaves it no neighbours.
    found = network.run(rucola.RunConfig(mode="difference", min_correlation=0.0))
    results = found.normalize().station_results
    return [results[str(station)].annual_corrected.to_list() for station in range(len(series))]


if __name__ == "__main__":
    json.dump(adjusted(json.load(sys.stdin)), sys.stdout)
