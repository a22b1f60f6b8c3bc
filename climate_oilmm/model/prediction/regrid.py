"""Add a regridding to a distribution's maps."""

from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from climate_oilmm.core.arrays import Array, evenly_spaced
from climate_oilmm.core.memory import HELD_VALUES
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError, warn
from climate_oilmm.field import Layout, Places
from climate_oilmm.model.conditioning.sources import BasePeriod, ClimateNormals
from climate_oilmm.model.fitted import Fitted
from climate_oilmm.model.prediction.affine import AddedError, Maps, Offset, Scaling, along
from climate_oilmm.model.prediction.predictive import Predictive
from climate_oilmm.regridding import planning
from climate_oilmm.regridding.climatology import read_climatology
from climate_oilmm.regridding.methods import Regridding
from climate_oilmm.regridding.regions import region_weights
from climate_oilmm.regridding.sites import scale_rows
from climate_oilmm.regridding.terrain import (
    TerrainOption,
    are_on_land,
    choose_terrain,
    is_map_of_land,
    land_of,
)

# Enough fields to learn the covariance of the anomalies from, where memory allows.
SAMPLE_FIELDS = 120
# Height, or the trend of the places around, changes amounts by at most this factor.
MOST_SCALING = 3.0


def regridded(
    distribution: Predictive,
    target: Any,
    *,
    region: Any = None,
    method: planning.Method | None = None,
    climatology: Any = None,
    terrain: TerrainOption = None,
    mask_sea: bool | None = None,
) -> Predictive:
    """The distribution on the target's places."""
    layout = distribution.layout
    maps = distribution.maps
    source = distribution.source
    if climatology is not None and maps.as_anomaly:
        raise InputError(
            "These are anomalies, so they take no climatology. Regrid before anomaly()."
        )
    maps.refuse_if_reduced()
    blocks = list(zip(layout.blocks, layout.slices, strict=True))
    targets = {}
    for places in layout.place_sets:
        valid = np.any([maps.valid[at] for block, at in blocks if block.places is places], axis=0)
        targets[places] = planning.target_places(target, places, valid, region)
        planning.check_size(places, targets[places], method)
    moved = layout.moved_to(targets)
    inside = _inside(moved, region)
    shown = inside.copy()
    climate, anomalies = _typical_fields(distribution)
    plans = []
    used = {}
    for (block, at), new in zip(blocks, moved.slices, strict=True):
        valid = maps.valid[at]
        places = targets[block.places]
        ground = choose_terrain(terrain, block.places, places, climate[:, at], block.attrs)
        if ground is not None:
            used[block.places] = ground
        by_default = mask_sea is None and is_map_of_land(block.places, valid, block.attrs, places)
        if mask_sea or by_default:
            shown[new] &= land_of(places, block.places, valid)
        try:
            plan = planning.plan(
                block.places,
                places,
                attrs=block.attrs,
                valid=valid,
                climate=climate[:, at],
                anomalies=anomalies[:, at],
                method=method,
                terrain=ground,
                region=None if region is None else inside[new],
            )
        except planning.NoOverlap:
            if not isinstance(target, Real) or region is not None:
                raise
            raise InputError(
                f"A resolution of {target:g} degrees is too coarse for this source: no cell would "
                "get a value. Choose a finer one, or use spatial_mean() for the whole region."
            ) from None
        if region is not None and are_on_land(block.places, valid, block.attrs):
            _report_unreached(shown[new], plan.valid)
        if block.name in source.state.amounts:
            plan = _for_amounts(plan, climate[:, at])
        plans.append(plan)
    plan = Regridding.joined(plans)

    moved = layout.moved_to(targets | {p: found.marked(targets[p]) for p, found in used.items()})
    valid = plan.valid & shown
    if not valid.any():
        raise InputError("No place would get a value, as all are at sea. Give mask_sea=False.")
    # A station's move says nothing of the places around it.
    maps = replace(maps.in_space(plan.anomaly_map, plan.climate_map, valid), homogenised=True)
    for error, systematic in ((plan.climate_error, True), (plan.anomaly_error, False)):
        if error.nnz:
            added = AddedError.of(error, systematic=systematic, layout=moved, earlier=maps)
            maps = replace(maps, errors=(*maps.errors, added))
    if plan.offset is not None:
        maps = replace(maps, offsets=(*maps.offsets, Offset(plan.offset, source.seasons)))
    if climatology is not None:
        table = read_climatology(climatology, moved, source.time)
        maps = _with_climatology(replace(distribution, maps=maps, layout=moved), table)
    maps = maps.without_climate() if maps.as_anomaly else maps
    names = " and ".join(sorted({found.name for found in used.values()})) or "none"
    return distribution.then(f"regridded (terrain: {names})", maps=maps, layout=moved)


@one_blas_thread()
def regridded_basis(fitted: Fitted, name: str, target: Any) -> tuple[Places, Array]:
    """One variable's (mode, place) basis, by the weights that regrid a prediction's anomalies."""
    state = fitted.state
    source = BasePeriod(state, state.climatology.seen[:1])
    moved = regridded(Predictive.of(source, np.arange(1), "basis", False).only(name), target)
    basis = fitted.report.basis(state.factors.patterns[: state.factors.n_modes]) * state.slopes
    values = along(moved.maps.anomaly, np.where(state.outputs.kept, basis, 0))
    return moved.layout.places, np.where(moved.maps.valid, values, np.nan)


def _inside(layout: Layout, region: Any) -> Array:
    if region is None:
        return np.ones(layout.n_outputs, bool)
    inside = region_weights(layout, region) > 0
    if not all(inside[at].any() for at in layout.slices):
        raise InputError(
            "No place of the target lies in the region. Choose a finer resolution, or a target "
            "that overlaps it."
        )
    return inside


def _report_unreached(wanted: Array, reached: Array) -> None:
    if (wanted & ~reached).any():
        warn(
            f"{np.mean(~reached[wanted]):.1%} of the region is too far from the data to get a "
            "value, and is NaN. Add stations there, or choose a smaller region."
        )


def _with_climatology(distribution: Predictive, table: Array) -> Maps:
    """Anomalies are added to the (step, output) table. Amounts keep their ratio to the normal."""
    maps = distribution.maps
    amounts = distribution.amounts
    rows = np.arange(len(table))
    valid = maps.valid & np.isfinite(table).all(axis=0)
    table = np.nan_to_num(table)
    scaling = None
    if amounts.any():
        if (table[:, amounts] < 0).any():
            raise InputError("The climatology has negative amounts. Make those zero, or NaN.")
        source = ClimateNormals(distribution.source.state, distribution.source.time)
        plain = replace(maps, time=sparse.eye_array(len(rows), format="csr"), scaling=None)
        normal = np.asarray(replace(distribution, source=source, maps=plain).mean())
        ratios = np.where(amounts, table / np.where(normal > 0, normal, np.inf), 1.0)
        assert maps.anomaly is not None
        scaling = Scaling(maps.anomaly, ratios, rows, sparse.eye_array(len(valid), format="csr"))
        sizes = sparse.diags_array(np.sqrt(ratios.mean(axis=0)), format="csr")
        errors = tuple(replace(e, to_outputs=sizes @ e.to_outputs) for e in maps.errors)
        maps = replace(maps, errors=errors)
    own = Offset(table * ~amounts, rows)
    return replace(maps.without_climate(), offsets=(own,), scaling=scaling, valid=valid)


def _for_amounts(plan: Regridding, climate: Array) -> Regridding:
    """One map with no negative weight, scaled to the target's annual mean.

    Its errors are those of one unit of amount, as their variance grows in proportion.
    """
    weights = plan.anomaly_map.maximum(0)
    climate = np.nan_to_num(climate)
    interpolated = weights @ climate.mean(axis=0) / weights.sum(axis=1).clip(1e-300)
    wanted = plan.climate_map @ climate.mean(axis=0)
    if plan.offset is not None:
        wanted += plan.offset.mean(axis=0)

    def divided(matrix: sparse.csr_array, by: Array) -> sparse.csr_array:
        return scale_rows(matrix, 1 / np.where(by > 0, by, np.inf))

    wanted = wanted.clip(interpolated / MOST_SCALING, interpolated * MOST_SCALING)
    weights = divided(weights, weights.sum(axis=1) * (interpolated + 1e-300) / (wanted + 1e-300))
    errors = (divided(error, np.sqrt(wanted)) for error in (plan.climate_error, plan.anomaly_error))
    return Regridding(plan.valid, weights, weights, None, *errors)


def _typical_fields(distribution: Predictive) -> tuple[Array, Array]:
    """On the distribution's present places: the climatology by season, and sample anomalies."""
    state = distribution.source.state
    maps = distribution.maps
    columns = np.arange(len(state.outputs.kept))
    design = state.climatology.regression.design
    seasons = np.arange(state.climatology.terms.n_seasons)
    member = state.climatology.terms.seasons(state.climatology.seen) == seasons[:, None]
    # A season that the record lacks gets the mean of the others.
    member |= ~member.any(axis=1, keepdims=True)
    climate = state.normal(member @ design / member.sum(axis=1, keepdims=True), seasons, columns)
    for at, transform in state.marginals.by_season():
        climate[:, at] = transform.to_values(climate[:, at])

    count = int(np.clip(HELD_VALUES // max(len(columns), len(maps.valid)), 12, SAMPLE_FIELDS))
    # One member at steps far apart gives nearly independent fields.
    rows = evenly_spaced(len(state.seen), count)
    each = sparse.eye_array(len(rows), format="csr")
    plain = replace(maps.without_climate(), time=each, as_anomaly=True, percent=False, scaling=None)
    source = BasePeriod(state, state.climatology.seen[rows])
    fields = replace(distribution, source=source, maps=plain, lazy=False)
    anomalies = np.asarray(fields.sample(1, np.random.default_rng(0))[0])
    if maps.climate is not None:
        climate = (maps.climate @ np.nan_to_num(climate).T).T
        for offset in maps.offsets:
            climate += (
                offset.table if len(offset.table) == len(climate) else offset.table.mean(axis=0)
            )
    if state.amounts:
        means = np.zeros((len(seasons), len(columns)))
        for at, transform in state.marginals.by_season():
            means[:, at] = np.nan_to_num(transform.mean)
        means = means if maps.anomaly is None else means @ maps.anomaly.T
        climate = np.where(distribution.amounts, means, climate)
    return np.where(maps.valid, climate, np.nan), anomalies
