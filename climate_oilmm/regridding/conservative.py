"""Area-conservative weights from a grid to a regular one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from climate_oilmm.regridding.grids import ABSENT, Axis, CurvilinearGrid, Grid, RegularGrid
from climate_oilmm.regridding.roughness import Roughness
from climate_oilmm.regridding.sites import SAME_DEGREES

MIN_COVER = 0.5
PIECES = 8  # along each side of a curvilinear cell


@dataclass(frozen=True)
class Conservative:
    """The map (q, p), and the part (q, p) of each source cell's own variation that it leaves in.

    A target is the mean over the part of it that has values, if that is at least half.
    """

    map: sparse.csr_array
    unresolved: sparse.csr_array

    @classmethod
    def between(cls, grid: Grid, valid: np.ndarray, target: RegularGrid) -> "Conservative":
        if isinstance(grid, RegularGrid):
            overlap = _regular_overlap(grid, target)
            source_area = cell_areas(grid)
        else:
            overlap, source_area = _curvilinear_overlap(grid, target)
        overlap = sparse.csr_array(overlap @ sparse.diags_array(valid.astype(float)))
        covered = overlap.sum(axis=1)
        enough = (covered > 0) & (covered >= (MIN_COVER - 1e-3) * cell_areas(target))
        rows = np.repeat(np.arange(len(covered)), np.diff(overlap.indptr))
        weights = overlap.copy()
        unresolved = overlap.copy()
        weights.data /= np.where(enough, covered, np.inf)[rows]
        left_out = 1 - overlap.data / source_area[overlap.indices]
        unresolved.data = (weights.data * left_out.round(9)) ** 2
        weights.eliminate_zeros()
        return cls(weights, unresolved)

    def error_variance(self, roughness: Roughness) -> np.ndarray:
        """Give the variance (q,) that comes of taking a part of a cell to equal the whole."""
        return self.unresolved @ (roughness.step / 6)  # a ramp along each side has 1/12


def cell_areas(grid: RegularGrid) -> np.ndarray:
    """Give the areas (p,) of the cells on the unit sphere."""
    rows, columns = (np.zeros(len(axis.degrees)) for axis in (grid.latitude, grid.longitude))
    for sizes, axis in ((rows, grid.latitude), (columns, grid.longitude)):
        sizes[axis.ascending[1]] = np.diff(_measure(axis, axis.edges()))
        sizes[:] = sizes[_representatives(axis)]
    return np.outer(*((rows, columns) if grid.latitude_first else (columns, rows))).ravel()


def _measure(axis: Axis, degrees: np.ndarray) -> np.ndarray:
    """Give the coordinate in which equal lengths make equal areas."""
    return np.radians(degrees) if axis.is_longitude else np.sin(np.radians(degrees))


def _containing(axis: Axis, degrees: np.ndarray) -> np.ndarray:
    """Give the index of the cell that holds each coordinate."""
    edges = axis.edges()
    if axis.is_longitude:
        degrees = (degrees - edges[0]) % 360 + edges[0]
    position = np.where(degrees == edges[0], 1, np.searchsorted(edges, degrees))
    return np.r_[ABSENT, axis.ascending[1], ABSENT][position]


def _representatives(axis: Axis) -> np.ndarray:
    """Give each cell's own index, or for a repeat (360 after 0) that of the one in use."""
    return _containing(axis, axis.degrees)


def _axis_overlap(source: Axis, target: Axis) -> sparse.csr_array:
    """Give the length that each target cell shares with each source cell."""
    cuts = np.concatenate([source.edges(), target.edges()])
    cuts = np.unique(np.r_[0, cuts % 360, 360] if source.is_longitude else cuts)
    middles = (cuts[1:] + cuts[:-1]) / 2
    rows = _containing(target, middles)
    columns = _containing(source, middles)
    shared = (rows != ABSENT) & (columns != ABSENT) & (np.diff(cuts) > SAME_DEGREES)
    lengths = np.diff(_measure(source, cuts))[shared]
    shape = len(target.degrees), len(source.degrees)
    overlap = sparse.csr_array((lengths, (rows[shared], columns[shared])), shape=shape)
    return overlap[_representatives(target)]


def _regular_overlap(grid: RegularGrid, target: RegularGrid) -> sparse.csr_array:
    north = _axis_overlap(grid.latitude, target.latitude).tocoo()
    east = _axis_overlap(grid.longitude, target.longitude).tocoo()
    rows = target.cell(north.row[:, None], east.row).ravel()
    columns = grid.cell(north.col[:, None], east.col).ravel()
    shape = np.prod(target.shape), np.prod(grid.shape)
    return sparse.csr_array((np.outer(north.data, east.data).ravel(), (rows, columns)), shape=shape)


def _curvilinear_overlap(
    grid: CurvilinearGrid, target: RegularGrid
) -> tuple[sparse.csr_array, np.ndarray]:
    """Cut each cell in small pieces, and give each piece to the target that holds its middle."""
    padded, _ = grid.padded
    vertex = (padded[:-1, :-1] + padded[:-1, 1:] + padded[1:, :-1] + padded[1:, 1:]) / 4
    origin = vertex[:-1, :-1].reshape(-1, 3)
    first = vertex[1:, :-1].reshape(-1, 3) - origin
    second = vertex[:-1, 1:].reshape(-1, 3) - origin
    twist = vertex[1:, 1:].reshape(-1, 3) - origin - first - second

    overlap = sparse.csr_array((np.prod(target.shape), len(origin)))
    source_area = np.linalg.norm(np.cross(first + twist / 2, second + twist / 2), axis=1)
    area = source_area / PIECES**2
    for u, v in (np.indices((PIECES, PIECES)).reshape(2, -1).T + 0.5) / PIECES:
        x, y, z = (origin + u * first + v * second + u * v * twist).T
        rows = target.cell(
            _containing(target.latitude, np.degrees(np.arctan2(z, np.hypot(x, y)))),
            _containing(target.longitude, np.degrees(np.arctan2(y, x))),
        )
        held = np.flatnonzero(rows != ABSENT)
        overlap += sparse.csr_array((area[held], (rows[held], held)), shape=overlap.shape)
    rows = _representatives(target.latitude)
    columns = _representatives(target.longitude)
    in_use = target.cell(rows[:, None], columns)
    return overlap[(in_use if target.latitude_first else in_use.T).ravel()], source_area
