"""Bilinear and area-conservative weights from a grid, and the error of using them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial.distance import cdist

from climate_oilmm.field import Places
from climate_oilmm.field.space.terrain import MIN_COVER
from climate_oilmm.regridding.grids import (
    ABSENT,
    Axis,
    CurvilinearGrid,
    Grid,
    RegularGrid,
    patches,
    quadrilaterals,
)
from climate_oilmm.regridding.sharing import shared_error, source_shocks
from climate_oilmm.regridding.sites import SAME_DEGREES, Sites, rows_to_map, scale_rows

# Targets at a time, which bounds the working arrays to tens of megabytes.
BILINEAR_BATCH = 65_536
# Along each side of a curvilinear cell, so that a piece is under 2 % of it.
PIECES = 8
# The power's prior is a random walk's, give or take one, which this many stencils are worth.
PRIOR_STENCILS = 16
# A variogram's power is below two.
SMOOTHEST = 1.9
# Stencils: a cell less the next, and less the mean of two that are one or two away, or of four.
STEP = np.array([[0], [1], [-1]])
NEAR = np.array([[-1], [2], [-1]]) / 2
FAR = np.array([[-1], [0], [2], [0], [-1]]) / 2
DIAGONAL = np.array([[-1, 0, -1], [0, 4, 0], [-1, 0, -1]]) / 4


@dataclass(frozen=True)
class Roughness:
    """Mean squares around each of p cells.

    `midpoint` (p, 3) is the error of interpolating halfway along the first dimension, the second,
    and both. `step` (p,) is the difference between adjacent cells. The error grows as the spacing
    to the `power`: 1 for a random walk, 4 for a smooth field.
    """

    midpoint: np.ndarray
    step: np.ndarray
    power: float

    @classmethod
    def measure(
        cls,
        fields: np.ndarray,
        shape: tuple[int, int],
        rate: np.ndarray | None = None,
        height: np.ndarray | None = None,
    ) -> "Roughness":
        """Measure fields (k, p), leaving out what a lapse ``rate`` (k, p) explains by ``height``.

        Nothing is known between the cells. So interpolate each cell from those one and two
        cells away, and carry the ratio of the two errors one halving further.
        """

        def mean_square(stencil: np.ndarray) -> np.ndarray:
            def miss(field: np.ndarray) -> np.ndarray:
                image = field.reshape(shape)
                return ndimage.correlate(image, stencil, float, "constant", np.nan).ravel()

            misses: Iterable[np.ndarray] = map(miss, fields)
            if rate is not None and height is not None:
                rise = np.nan_to_num(miss(height))
                misses = (whole - own * rise for whole, own in zip(misses, rate, strict=True))
            return sum((each**2 for each in misses), np.zeros(fields.shape[1])) / len(fields)

        near = np.stack([mean_square(stencil) for stencil in (NEAR, NEAR.T, DIAGONAL)])
        far = np.stack([mean_square(stencil) for stencil in (FAR, FAR.T)])
        both = np.isfinite(far) & (far > 0) & (near[:2] > 0)
        ratio = far[both].sum() / near[:2][both].sum() if both.any() else 2.0
        trust = both.sum() / (both.sum() + PRIOR_STENCILS)
        power = 1 + trust * float(np.clip(np.log2(ratio), 0.25, 4) - 1)

        flat = np.zeros(fields.shape[1])
        steps = [_smoothed(mean_square(stencil), shape, flat) for stencil in (STEP, STEP.T)]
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


def _smoothed(squares: np.ndarray, shape: tuple[int, int], fallback: np.ndarray) -> np.ndarray:
    """Give edges and coasts the nearest measured value, then average over adjacent cells."""
    lacking = np.isnan(squares).reshape(shape)
    if lacking.all():
        return fallback
    nearest = ndimage.distance_transform_edt(lacking, return_distances=False, return_indices=True)
    window = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return ndimage.convolve(squares.reshape(shape)[tuple(nearest)], window, mode="nearest").ravel()


@dataclass(frozen=True)
class Weights:
    """The `map` (q, p), and the share (q, p) of each source's squared step that a target misses.

    Bilinear weights also have each target's `fractions` (q, 2) of its cell, and `finer`: the share
    of a source cell's area that a target lacks, which is one for a site.
    """

    map: sparse.csr_array
    missed: sparse.csr_array
    fractions: np.ndarray | None = None
    finer: float = 0.0

    def variance(self, roughness: Roughness) -> np.ndarray:
        """Give the variance (q,) of the error of regridding fields this rough."""
        variance = self.missed @ roughness.step
        if self.fractions is None:
            return variance
        shares = roughness.shares(self.fractions)
        # A value may be its cell's mean, so even the centre is unknown. In a random walk it is as
        # far from that mean as the midpoint error that is measured from such means.
        shares[:, 2] += self.finer
        return variance + np.einsum("qi,qi->q", shares, self.map @ roughness.midpoint)

    def error(
        self, roughness: Roughness, sources: Sites, targets: Sites, further: np.ndarray | float = 0
    ) -> sparse.csr_array:
        """Give that error, with a `further` variance, as loadings on shocks."""
        variance = self.variance(roughness) + further
        if self.fractions is None:
            return source_shocks(self.map, variance)
        return shared_error(self.map, variance, sources, targets, roughness.covariance)


def bilinear(grid: Grid, valid: np.ndarray, places: Places, finer: float) -> Weights:
    """Weight is lost to corners that have no value, at a coast or within half a cell of the edge.

    The rest is scaled up, unless the nearest corner is among the lost: then the row is empty.
    """
    has_value = np.append(valid, False)  # absent cells index the end
    maps = []
    fractions = np.empty((places.size, 2))
    lost = np.empty(places.size)
    for start in range(0, places.size, BILINEAR_BATCH):
        rows = slice(start, start + BILINEAR_BATCH)
        cells, fractions[rows] = grid.corners(*(angles[rows] for angles in places.positions))
        first, second = np.stack([1 - fractions[rows].T, fractions[rows].T], axis=-1)
        weights = (first[:, :, None] * second[:, None]).reshape(-1, 4)
        kept = weights * has_value[cells]
        total = np.where(kept.max(axis=1) == weights.max(axis=1), kept.sum(axis=1), np.inf)
        maps.append(rows_to_map(cells, kept / total[:, None], len(valid)))
        lost[rows] = (weights - kept).sum(axis=1)
    mapping = sparse.vstack(maps, format="csr")
    # Lost weight misses that share of the step to the lacking corner.
    return Weights(mapping, scale_rows(mapping, lost**2), fractions, finer)


def conservative(grid: Grid, valid: np.ndarray, places: Places, target: RegularGrid) -> Weights:
    """A target is the mean over the part of it that has values, if that is at least half."""
    if isinstance(grid, RegularGrid):
        overlap = _regular_overlap(grid, target)
        source_area = _regular_overlap(grid, grid).diagonal()
        in_hole = grid.in_hole(*places.positions)
    else:
        overlap, source_area = _curvilinear_overlap(grid, target)
        in_hole = np.zeros(places.size, bool)
    # A repeated meridian, as 360 after 0, takes the row of the first.
    rows = target.containing(*places.positions)
    overlap = overlap[rows] @ sparse.diags_array(valid.astype(float))
    covered = overlap.sum(axis=1)
    enough = (covered >= MIN_COVER * _regular_overlap(target, target).diagonal()[rows]) & ~in_hole
    share = 1 / np.where(enough & (covered > 0), covered, np.inf)
    missed = overlap.copy()
    missed.data *= (1 - overlap.data / source_area[overlap.indices]).round(9)
    # A part of a cell is taken to equal the whole. A ramp along each side has a variance of 1/12.
    return Weights(scale_rows(overlap, share), scale_rows(missed, share).power(2) / 6)


def _axis_overlap(source: Axis, target: Axis) -> sparse.coo_array:
    """Give what each target cell shares with each source cell, in a measure that makes areas."""
    cuts = np.concatenate([source.edges(), target.edges()])
    cuts = np.unique(np.r_[0, cuts % 360, 360] if source.is_longitude else cuts)
    middles = (cuts[1:] + cuts[:-1]) / 2
    rows = target.containing(middles)
    columns = source.containing(middles)
    shared = (rows != ABSENT) & (columns != ABSENT) & (np.diff(cuts) > SAME_DEGREES)
    lengths = np.diff(np.radians(cuts) if source.is_longitude else np.sin(np.radians(cuts)))
    shape = len(target.degrees), len(source.degrees)
    return sparse.coo_array((lengths[shared], (rows[shared], columns[shared])), shape=shape)


def _regular_overlap(grid: RegularGrid, target: RegularGrid) -> sparse.csr_array:
    """Give the areas (q, p) that cells share on the unit sphere."""
    north = _axis_overlap(grid.latitude, target.latitude)
    east = _axis_overlap(grid.longitude, target.longitude)
    rows = target.cell(north.row[:, None], east.row).ravel()
    columns = grid.cell(north.col[:, None], east.col).ravel()
    shape = np.prod(target.shape), np.prod(grid.shape)
    return sparse.csr_array((np.outer(north.data, east.data).ravel(), (rows, columns)), shape=shape)


def _curvilinear_overlap(
    grid: CurvilinearGrid, target: RegularGrid
) -> tuple[sparse.csr_array, np.ndarray]:
    """Cut each cell in small pieces, and give each piece to the target that holds its middle."""
    vertices = quadrilaterals(grid.padded()[0]).mean(axis=1).reshape(grid.shape[0] + 1, -1, 3)
    middle, first, second, twist = patches(quadrilaterals(vertices))
    area = np.linalg.norm(np.cross(first, second), axis=1)
    overlap = sparse.csr_array((np.prod(target.shape), len(area)))
    for u, v in (np.indices((PIECES, PIECES)).reshape(2, -1).T + 0.5) / PIECES - 0.5:
        x, y, z = (middle + u * first + v * second + u * v * twist).T
        rows = target.containing(*np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
        held = np.flatnonzero(rows != ABSENT)
        overlap += sparse.csr_array((area[held], (rows[held], held)), shape=overlap.shape)
    return overlap / PIECES**2, area
