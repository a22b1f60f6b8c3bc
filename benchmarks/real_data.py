"""The real files that the benchmarks read, and the tables that they print."""

import os
from pathlib import Path

import xarray as xr


def real_path(prefix: str) -> Path:
    folder = Path(os.environ.get("CLIMATE_OILMM_DATA", "."))
    found = sorted(folder.glob(f"{prefix}*.nc"))
    if not found:
        raise SystemExit(f"No {prefix}*.nc in {folder}. Set CLIMATE_OILMM_DATA to its folder.")
    return found[0]


def open_real(prefix: str) -> xr.Dataset:
    return xr.load_dataset(real_path(prefix))


def table(rows: list[dict]) -> str:
    """Markdown, with the first row's keys as headings."""
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
