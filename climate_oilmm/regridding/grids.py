"""Regular and curvilinear grids, and where a point lies among their cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from climate_oilmm.field import Places
from climate_oilmm.field.space.places import EARTH_RADIUS_KM, unit_vectors
from climate_oilmm.regridding.sites import SAME_DEGREES

# The index of a cell beyond the edge.
ABSENT = -1
# A gap of more times the steps around it was cut out of the grid. Stretched grids stay below.
HOLE_STEPS = 4.5

# The four cells (q, 4) around each point, in the order (0, 0), (0, 1), (1, 0), (1, 1), and its
# fractions (q, 2) of the way across them. A point off the grid has only absent cells.
Corners = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Axis:
    """Latitudes or longitudes of a regular grid, in any order and convention."""

    degrees: np.ndarray
    is_longitude: bool

    @cached_property
    def ascending(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct centres in order, unbroken across any wrap, and their indices."""
        if not self.is_longitude:
            return np.unique(self.degrees, return_index=True)
        centres, index = np.unique(self.degrees % 360, return_index=True)
        distinct = np.diff(centres, append=centres[0] + 360) > 2 * SAME_DEGREES
        centres = centres[distinct]
        index = index[distinct]
        start = (np.diff(centres, append=centres[0] + 360).argmax() + 1) % len(centres)
        return np.concatenate([centres[start:], centres[:start] + 360]), np.roll(index, -start)

    @property
    def periodic(self) -> bool:
        centres, _ = self.ascending
        if not self.is_longitude or len(centres) < 3:
            return False
        # A missing column would make the gap across the seam two steps.
        return bool(centres[0] + 360 - centres[-1] < 1.5 * np.diff(centres).max())

    @property
    def step(self) -> float:
        centres, _ = self.ascending
        return float(np.median(np.diff(centres))) if len(centres) > 1 else 0.0

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Give ``ascending`` with one more centre at each end: wrapped around, or absent."""
        centres, index = self.ascending
        if self.periodic:
            around = np.r_[centres[-1] - 360, centres, centres[0] + 360]
            return around, np.pad(index, 1, mode="wrap")
        steps = np.diff(centres) if len(centres) > 1 else np.array([4 * SAME_DEGREES])
        around = np.r_[centres[0] - steps[0], centres, centres[-1] + steps[-1]]
        return around, np.pad(index, 1, constant_values=ABSENT)

    def edges(self) -> np.ndarray:
        """Give the ascending edges of the cells, halfway between centres."""
        centres, _ = self.padded()
        edges = (centres[1:] + centres[:-1]) / 2
        return edges if self.is_longitude else edges.clip(-90, 90)

    def containing(self, degrees: np.ndarray) -> np.ndarray:
        """Give the index of the cell that holds each coordinate, of repeated ones the first."""
        edges = self.edges()
        if self.is_longitude:
            degrees = (degrees - edges[0]) % 360 + edges[0]
        position = np.where(degrees == edges[0], 1, np.searchsorted(edges, degrees))
        return np.r_[ABSENT, self.ascending[1], ABSENT][position]

    def in_hole(self, degrees: np.ndarray) -> np.ndarray:
        """Tell the coordinates that lie where rows or columns were cut out."""
        centres = self.padded()[0] if self.periodic else self.ascending[0]
        if len(centres) < 3:
            return np.zeros(degrees.shape, dtype=bool)
        gaps = np.diff(centres)
        x = self.unwrap(degrees)
        around = np.maximum(np.r_[0, gaps[:-1]], np.r_[gaps[1:], 0])
        k = np.clip(np.searchsorted(centres, x) - 1, 0, len(gaps) - 1)
        apart = np.minimum(x - centres[k], centres[k + 1] - x)
        return (gaps[k] > HOLE_STEPS * around[k]) & (apart > around[k] / 2)

    def unwrap(self, degrees: np.ndarray) -> np.ndarray:
        """Express coordinates in the turn of the circle that ``ascending`` uses."""
        west = self.ascending[0][[0, -1]].mean() - 180
        return (degrees - west) % 360 + west if self.is_longitude else degrees


@dataclass(frozen=True)
class RegularGrid:
    """A grid with latitude along one dimension and longitude along the other."""

    latitude: Axis
    longitude: Axis
    latitude_first: bool

    @property
    def shape(self) -> tuple[int, int]:
        rows = len(self.latitude.degrees)
        columns = len(self.longitude.degrees)
        return (rows, columns) if self.latitude_first else (columns, rows)

    @property
    def square_degrees(self) -> float:
        """The usual cell's extent in latitude times that in longitude."""
        return self.latitude.step * self.longitude.step

    def in_hole(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        return self.latitude.in_hole(latitude) | self.longitude.in_hole(longitude)

    def cell(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Give the flat index of the cells at these latitude and longitude indices."""
        first, second = (row, column) if self.latitude_first else (column, row)
        absent = (row == ABSENT) | (column == ABSENT)
        return np.where(absent, ABSENT, first * self.shape[1] + second)

    def containing(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        return self.cell(self.latitude.containing(latitude), self.longitude.containing(longitude))

    def corners(self, latitude: np.ndarray, longitude: np.ndarray) -> Corners:
        centres, index = self.latitude.padded()
        over_pole = np.zeros(len(centres), dtype=bool)
        if self.longitude.periodic:
            # Beyond the last row of a global grid lies the same row, half a turn away.
            for end, last, pole in ((0, 1, -90), (-1, -2, 90)):
                gap = abs(pole - centres[last])
                if SAME_DEGREES < gap < 1.01 * abs(centres[end] - centres[last]):
                    centres[end] = 2 * pole - centres[last]
                    index[end] = index[last]
                    over_pole[end] = True
        below, north, inside = _bracket(centres, latitude)
        meridians, meridian_index = self.longitude.padded()
        west, east, between = _bracket(meridians, self.longitude.unwrap(longitude))

        cells = np.empty((len(latitude), 2, 2), dtype=np.int64)
        for up in (0, 1):
            start = west.copy()
            far = over_pole[below + up]
            start[far] = _bracket(meridians, self.longitude.unwrap(longitude[far] + 180))[0]
            for right in (0, 1):
                cells[:, up, right] = self.cell(index[below + up], meridian_index[start + right])
        cells[~(inside & between) | self.in_hole(latitude, longitude)] = ABSENT
        if self.latitude_first:
            return cells.reshape(-1, 4), np.stack([north, east], axis=1)
        return cells.transpose(0, 2, 1).reshape(-1, 4), np.stack([east, north], axis=1)


def _bracket(centres: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the centre below each x, the fraction of the way to the next, and whether it has one."""
    below = np.clip(np.searchsorted(centres, x, side="right") - 1, 0, len(centres) - 2)
    past = x - centres[below]
    step = np.diff(centres)[below]
    inside = (past >= 0) & (past <= step)
    return below, _snap(np.where(inside, past / step, 0), SAME_DEGREES / step), inside


def _snap(fraction: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Put on a centre, or on a cell's edge, what misses it only by rounded coordinates."""
    nearest = np.round(2 * fraction) / 2
    return np.where(np.abs(fraction - nearest) < tolerance, nearest, fraction)


@dataclass(frozen=True)
class CurvilinearGrid:
    """A grid given by the unit vectors (rows, columns, 3) of its cells' centres."""

    centres: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.centres.shape[0], self.centres.shape[1]

    @property
    def square_degrees(self) -> float:
        centres = self.centres
        sides = np.cross(np.diff(centres, axis=0)[:, 1:], np.diff(centres, axis=1)[1:])
        cos_latitude = np.maximum(np.hypot(centres[1:, 1:, 0], centres[1:, 1:, 1]), 1e-6)
        return np.nanmedian(np.linalg.norm(sides, axis=-1) / cos_latitude) * np.degrees(1) ** 2

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the centres and flat indices with one more ring of cells: wrapped, or absent."""
        centres = self.centres
        index = np.arange(np.prod(self.shape)).reshape(self.shape)
        ends = ((1, 1), (0, 0), (0, 0))
        for _ in range(2):
            step = np.linalg.norm(centres[-1] - centres[-2], axis=-1)
            extended = np.pad(centres, ends, mode="reflect", reflect_type="odd")
            wraps = np.linalg.norm(centres[0] - extended[-1], axis=-1) < step / 2
            if len(centres) > 3 and wraps.sum() > 0.8 * np.isfinite(step + centres[0, :, 0]).sum():
                centres = np.pad(centres, ends, mode="wrap").swapaxes(0, 1)
                index = np.pad(index, ends[:2], mode="wrap").T
            else:
                centres = extended.swapaxes(0, 1)
                index = np.pad(index, ends[:2], constant_values=ABSENT).T
        return centres, index

    @cached_property
    def _quadrilaterals(self) -> tuple[np.ndarray, np.ndarray, cKDTree, np.ndarray]:
        """The vertices (n, 4, 3) and cells (n, 4) of each, a tree of their middles, and radii."""
        vertices, cells = map(quadrilaterals, self.padded())
        located = np.isfinite(vertices).all(axis=(1, 2))
        vertices = vertices[located]
        cells = cells[located]
        middles = vertices.mean(axis=1)
        middles /= np.linalg.norm(middles, axis=1, keepdims=True)
        radii = np.linalg.norm(vertices - middles[:, None], axis=-1).max(axis=1)
        return vertices, cells, cKDTree(middles), radii

    def corners(self, latitude: np.ndarray, longitude: np.ndarray) -> Corners:
        vertices, all_cells, tree, radii = self._quadrilaterals
        points = unit_vectors(latitude, longitude)
        cells = np.full((len(points), 4), ABSENT)
        fractions = np.zeros((len(points), 2))
        pending = np.flatnonzero(np.isfinite(points).all(axis=1))
        reach = 1.01 * radii.max(initial=0)
        # The nearest middle is nearly always right; long, skewed cells need a wider search.
        for ranks in ([1], range(2, 5), range(5, 41)):
            distances, candidates = tree.query(points[pending], ranks, distance_upper_bound=reach)
            unsolved = np.ones(len(pending), dtype=bool)
            for distance, candidate in zip(distances.T, candidates.T, strict=True):
                near = unsolved & (distance <= 1.01 * radii.take(candidate, mode="clip"))
                rows = np.flatnonzero(near)
                quad = candidate[near]
                found = _invert_bilinear(vertices[quad], points[pending[rows]])
                found = _snap(found, np.radians(SAME_DEGREES) / radii[quad, None])
                inside = ((found >= 0) & (found <= 1)).all(axis=1)
                rows = rows[inside]
                quad = quad[inside]
                cells[pending[rows]] = all_cells[quad]
                fractions[pending[rows]] = found[inside]
                # Where a grid folds or repeats columns, real cells may overlap the added ring.
                unsolved[rows] = (all_cells[quad] == ABSENT).any(axis=1)
            pending = pending[unsolved & np.isfinite(distances[:, -1])]
        return cells, fractions


def quadrilaterals(values: np.ndarray) -> np.ndarray:
    """Give the values (n, 4, ...) at the corners of each square of a (row, column, ...) array."""
    corners = values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:]
    return np.stack(corners, axis=2).reshape(-1, 4, *values.shape[2:])


def patches(vertices: np.ndarray) -> np.ndarray:
    """Give a, b, c and d (n, 3) of the surfaces a + u b + v c + u v d, for |u|, |v| <= 1/2."""
    sums = np.array([[1, 1, 1, 1], [-2, -2, 2, 2], [-2, 2, -2, 2], [4, -4, -4, 4]]) / 4
    return (sums @ vertices).swapaxes(0, 1)


def _invert_bilinear(vertices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Find the fractions at which a patch meets the ray through each point, or NaN."""
    middle, first, second, twist = patches(vertices - points[:, None])

    def area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("qi,qi->q", np.cross(a, b), points)

    def fraction(along: np.ndarray, across: np.ndarray) -> np.ndarray:
        # Crossing the surface with its slope across leaves a quadratic, whose smaller root serves.
        a = area(along, twist)
        b = area(middle, twist) + area(along, across)
        c = area(middle, across)
        with np.errstate(invalid="ignore", divide="ignore"):
            return 0.5 - 2 * c / (b + np.copysign(np.sqrt(b * b - 4 * a * c), b))

    return np.stack([fraction(first, second), fraction(second, first)], axis=1)


Grid = RegularGrid | CurvilinearGrid


def grid_of(places: Places) -> Grid | None:
    """Give the grid that the places form, or None for scattered points and for several tiles."""
    latitude, longitude = places.positions
    shape = tuple(size for size in places.shape if size > 1)
    if places.kind == "regular":
        shape = (1, 1, *shape)[-2:]
        latitude = latitude.reshape(shape)
        longitude = longitude.reshape(shape)
        if (latitude == latitude[:, :1]).all() and (longitude == longitude[:1]).all():
            return RegularGrid(Axis(latitude[:, 0], False), Axis(longitude[0], True), True)
        return RegularGrid(Axis(latitude[0], False), Axis(longitude[:, 0], True), False)
    if places.kind == "curvilinear" and len(shape) == 2:
        return CurvilinearGrid(unit_vectors(latitude, longitude).reshape(*shape, 3))
    return None


def share_finer(grid: Grid | None, target: Grid | None) -> float:
    """Give the share of a source cell's area that a target's lacks. A site lacks it all."""
    if grid is None or target is None or min(*grid.shape, *target.shape) == 1:
        return 1.0
    share = 1 - target.square_degrees / grid.square_degrees
    # Parts of one uneven grid differ a little in their usual cell.
    return float(share) if share > 0.1 else 0.0


def cell_size(places: Places) -> tuple[float, float | np.ndarray]:
    """Give the usual height and width of the cells in degrees, which are zero for sites."""
    grid = grid_of(places)
    if grid is None or min(grid.shape) == 1:
        return 0.0, 0.0
    if isinstance(grid, RegularGrid):
        return grid.latitude.step, grid.longitude.step
    sides = [np.linalg.norm(np.diff(grid.centres, axis=axis), axis=-1) for axis in (0, 1)]
    side = float(np.degrees(np.sqrt(np.nanmedian(sides[0]) * np.nanmedian(sides[1]))))
    return side, side / np.cos(np.radians(places.positions[0])).clip(side / 360)


def longest_side_km(places: Places) -> float:
    return np.radians(np.max(np.append(*cell_size(places)))) * EARTH_RADIUS_KM
