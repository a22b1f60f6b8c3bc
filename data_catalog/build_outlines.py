"""Rebuild the coastlines and borders that maps are drawn with, from Natural Earth (public domain).

micromamba create -p ./offline -c conda-forge --no-deps cartopy_offlinedata
uv run python data_catalog/build_outlines.py offline/share/cartopy/shapefiles/natural_earth
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely
from cartopy.io.shapereader import Reader

TARGET = Path(__file__).parents[1] / "climate_oilmm" / "plotting" / "outlines.npz"
SMALLEST_LAKE = 0.5  # square degrees: keeps Titicaca


def outlines(folder: Path, scale: str) -> dict[str, list]:
    def read(path: str) -> list:
        return list(Reader(folder / path.format(f"ne_{scale}")).geometries())

    lakes = [lake.boundary for lake in read("physical/{}_lakes.shp") if lake.area > SMALLEST_LAKE]
    return {
        "coasts": read("physical/{}_coastline.shp") + lakes,
        "borders": read("cultural/{}_admin_0_boundary_lines_land.shp"),
    }


def state_lines(folder: Path) -> list:
    """The edges that two states of one country share; the rest are coasts or borders."""
    countries = defaultdict(list)
    for state in Reader(folder / "cultural/ne_50m_admin_1_states_provinces_lakes.shp").records():
        countries[state.attributes["admin"]].append(state.geometry.boundary)
    shared = [
        part
        for edges in countries.values()
        for i, edge in enumerate(edges)
        for other in edges[:i]
        for part in shapely.get_parts(edge.intersection(other))
        if part.length > 0
    ]
    return [shapely.line_merge(shapely.MultiLineString(shared))]


def pack(geometries: list, name: str) -> dict[str, np.ndarray]:
    """Steps between points, in thousandths of a degree, compress far better than the points."""
    lines = shapely.simplify(shapely.get_parts(geometries), 0.002)
    points = np.round(shapely.get_coordinates(lines) * 1000).astype("int32")
    return {
        f"{name}_steps": np.diff(points, axis=0, prepend=np.zeros((1, 2), "int32")),
        f"{name}_counts": shapely.get_num_coordinates(lines),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the coastlines and borders.")
    parser.add_argument("folder", type=Path, help="holds Natural Earth's physical/ and cultural/")
    source = parser.parse_args().folder
    arrays = pack(state_lines(source), "states_50m")
    for resolution in ("110m", "50m"):
        for layer, shapes in outlines(source, resolution).items():
            arrays |= pack(shapes, f"{layer}_{resolution}")
    np.savez_compressed(TARGET, **arrays)
