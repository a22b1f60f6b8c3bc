"""Bilinear and area-conservative weights from a grid, and the error of using them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial.distance import cdist

from climate_oilmm.field.space.terrain import MIN_COVER
from climate_oilmm.regridding.grids import ABSENT, Axis, CurvilinearGrid, Grid, RegularGrid
from climate_oilmm.regridding.sites import SAME_DEGREES, Sites, rows_to_map

# Targets at a time, which bounds the working arrays to tens of megabytes.
BILINEAR_BATCH = 65_536
# Along each side of a curvilinear cell, so that a piece is under 2 % of it.
PIECES = 8

# The power's prior is a random walk's, give or take one, which this many stencils are worth.
PRIOR_STENCILS = 16
# A variogram's power is below two.
SMOOTHEST = 1.9

# The offsets of the cells whose mean stands in for the one in the middle.
Stencil = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Roughness:
    """Mean squares around each of p cells.

    Attributes
    ----------
    midpoint : (p, 3)
        The error of interpolating halfway along the first dimension, the second, and both.
    step : (p,)
        The difference between adjacent cells.
    power : float
        The error grows as the spacing to this power: 1 for a random walk, 4 for a smooth field.
    """

    midpoint: np.ndarray
    step: np.ndarray
    power: float

    @classmethod
    def measure(
        cls,
        fields: np.ndarray,
        shape: tuple[int, int],
        *,
        rate: np.ndarray | None = None,
        height: np.ndarray | None = None,
    ) -> "Roughness":
        """Measure fields (k, p), leaving out what a lapse ``rate`` (k, p) explains by ``height``.

        Nothing is known between the cells. So interpolate each cell from those one and two
        cells away, and carry the ratio of the two errors one halving further.
        """

        def mean_square(stencil: Stencil, spacing: int = 1) -> np.ndarray:
            def miss(field: np.ndarray) -> np.ndarray:
                return field - _stencil_mean(field.reshape(shape), stencil, spacing)

            if rate is None or height is None:
                squares = (miss(field) ** 2 for field in fields)
            else:
                rise = np.nan_to_num(miss(height))
                squares = ((miss(f) - r * rise) ** 2 for f, r in zip(fields, rate, strict=True))
            return sum(squares, np.zeros(fields.shape[1])) / len(fields)

        sides = [((-1, 0), (1, 0)), ((0, -1), (0, 1))]
        corners = ((-1, -1), (-1, 1), (1, -1), (1, 1))
        near = np.stack([mean_square(stencil) for stencil in (*sides, corners)])
        far = np.stack([mean_square(stencil, 2) for stencil in sides])
        both = np.isfinite(far) & (far > 0) & (near[:2] > 0)
        ratio = far[both].sum() / near[:2][both].sum() if both.any() else 2.0
        trust = both.sum() / (both.sum() + PRIOR_STENCILS)
        power = 1 + trust * float(np.clip(np.log2(ratio), 0.25, 4) - 1)

        flat = np.zeros(fields.shape[1])
        steps = [_smoothed(mean_square(stencil[1:]), shape, flat) for stencil in sides]
        # A grid too small for a stencil is taken to be a random walk.
        fallbacks = [steps[0] / 2, steps[1] / 2, (steps[0] + steps[1]) / 3]
        midpoint = [_smoothed(m, shape, f) for m, f in zip(near, fallbacks, strict=True)]
        return cls(np.stack(midpoint, axis=1) / 2**power, (steps[0] + steps[1]) / 2, power)

    def covariance(self, targets: Sites, sources: Sites) -> np.ndarray:
        """Give a generalised covariance of this power, which holds for differences of values."""
        position = np.vstack([targets.position, sources.position])
        return -(cdist(position, position) ** min(self.power, SMOOTHEST))

    def shares(self, fractions: np.ndarray) -> np.ndarray:
        """Give the share (q, 3) of each midpoint error at these fractions (q, 2) of a cell."""
        # The exponent is exact for a random walk (1) and for a smooth field (2).
        exponent = min(self.power, (self.power + 2) / 3)
        first, second = ((4 * fractions * (1 - fractions)) ** exponent).T
        return np.stack([first * (1 - second), second * (1 - first), first * second], axis=1)


def _stencil_mean(field: np.ndarray, stencil: Stencil, spacing: int) -> np.ndarray:
    """Give the mean (p,) of the stencil's cells around each cell of a 2-D field, NaN at edges."""
    rows, columns = field.shape
    padded = np.full((rows + 2 * spacing, columns + 2 * spacing), np.nan)
    padded[spacing:-spacing, spacing:-spacing] = field
    starts = (((1 + i) * spacing, (1 + j) * spacing) for i, j in stencil)
    return np.ravel(sum(padded[i : i + rows, j : j + columns] for i, j in starts)) / len(stencil)


def _smoothed(squares: np.ndarray, shape: tuple[int, int], fallback: np.ndarray) -> np.ndarray:
    """Give edges and coasts the nearest measured value, then average over adjacent cells."""
    lacking = np.isnan(squares).reshape(shape)
    if lacking.all():
        return fallback
    nearest = ndimage.distance_transform_edt(lacking, return_distances=False, return_indices=True)
    window = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return ndimage.convolve(squares.reshape(shape)[tuple(nearest)], window, mode="nearest").ravel()


@dataclass(frozen=True)
class Bilinear:
    """The map (q, p), each point's fractions (q, 2) of its cell, and the weight (q,) that it lost.

    Weight is lost to corners that have no value, at a coast or within half a cell of the edge.
    The rest is scaled up, unless the nearest corner is among the lost: then the row is empty.
    `finer` is the share of a source cell's area that a target lacks: one for a site.
    """

    map: sparse.csr_array
    fractions: np.ndarray
    lost: np.ndarray
    finer: float

    @classmethod
    def between(
        cls,
        grid: Grid,
        valid: np.ndarray,
        latitude: np.ndarray,
        longitude: np.ndarray,
        finer: float,
    ) -> "Bilinear":
        has_value = np.append(valid, False)  # absent cells index the end
        maps = []
        fractions = np.empty((len(latitude), 2))
        lost = np.empty(len(latitude))
        for start in range(0, len(latitude), BILINEAR_BATCH):
            rows = slice(start, start + BILINEAR_BATCH)
            corners = grid.corners(latitude[rows], longitude[rows])
            weights = corners.weights()
            kept = weights * has_value[corners.cells]
            covered = kept.max(axis=1) == weights.max(axis=1)
            total = np.where(covered, kept.sum(axis=1), np.inf)
            maps.append(rows_to_map(corners.cells, kept / total[:, None], len(valid)))
            fractions[rows] = corners.fractions
            lost[rows] = (weights - kept).sum(axis=1)
        return cls(sparse.vstack(maps, format="csr"), fractions, lost, finer)

    def error_variance(self, roughness: Roughness) -> np.ndarray:
        """Give the variance (q,) of the error of interpolating fields this rough."""
        shares = roughness.shares(self.fractions)
        # A value may be its cell's mean, so even the centre is unknown. In a random walk it is as
        # far from that mean as the midpoint error that is measured from such means.
        shares[:, 2] += self.finer
        between = np.einsum("qi,qi->q", shares, self.map @ roughness.midpoint)
        # Lost weight misses that share of the step to the lacking corner.
        return between + self.lost**2 * (self.map @ roughness.step)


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
            source_area = _cell_areas(grid)
        else:
            overlap, source_area = _curvilinear_overlap(grid, target)
        overlap = sparse.csr_array(overlap @ sparse.diags_array(valid.astype(float)))
        covered = overlap.sum(axis=1)
        enough = (covered > 0) & (covered >= MIN_COVER * _cell_areas(target))
        if isinstance(grid, RegularGrid):
            latitude = target.latitude.degrees[:, None]
            enough &= ~_flatten(target, grid.in_hole(latitude, target.longitude.degrees))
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


def _cell_areas(grid: RegularGrid) -> np.ndarray:
    """Give the areas (p,) of the cells on the unit sphere."""
    rows, columns = (np.zeros(len(axis.degrees)) for axis in (grid.latitude, grid.longitude))
    for sizes, axis in ((rows, grid.latitude), (columns, grid.longitude)):
        sizes[axis.ascending[1]] = np.diff(_measure(axis, axis.edges()))
        sizes[:] = sizes[_representatives(axis)]
    return _flatten(grid, np.outer(rows, columns))


def _flatten(grid: RegularGrid, values: np.ndarray) -> np.ndarray:
    """Put values (latitude, longitude) in the order of the grid's cells."""
    return (values if grid.latitude_first else values.T).ravel()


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
    return overlap[_flatten(target, in_use)], source_area
