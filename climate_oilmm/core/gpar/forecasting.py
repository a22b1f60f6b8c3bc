"""Joint draws at new inputs, step after step and mode after mode down the chain."""

import numpy as np

from climate_oilmm.core.arrays import Array, balanced_normals
from climate_oilmm.core.gpar.chain import Steps
from climate_oilmm.core.gpar.smoothing import Smoother

# Past this lead a draw's linear weights relax toward their mean. A few draws are unstable, which
# the record rules out, and in the end they would swamp the rest.
OWN_WEIGHT_STEPS = 12
# Drawing a function costs more than following it, so where draws are many this many share one.
SHARING = 4


def draw_ahead(
    smoother: Smoother, past: Array, x: Array, covariates: Array, rng: np.random.Generator
) -> Array:
    """Draws (draw, len(x), m) that continue `past`, draws (n, m, k) of the smoother's steps.

    Draw s continues past draw s modulo k. Each draw has a function of the parents and its own
    path in time. `covariates` is (draw, len(x), c). With lags, `x` is sorted and later.
    """
    chain = smoother.chain
    steps = smoother.steps
    count = len(covariates)
    horizon = len(x)
    m = chain.n_modes
    # One set for the noise and the parts in time, so that the first steps' are uncorrelated.
    normals = balanced_normals(rng, count, horizon + 1, m, 1 + smoother.functions[0].width)
    drawn = _DrawnLayers(smoother, past, x, normals[..., 1:], rng)

    # The steps that later ones look back on, and then those later ones.
    reach = max((window.stop for window in chain.windows), default=0) * chain.extent.spacing
    n = int(np.sum(steps.x[:, 0] > steps.x[-1, 0] - reach)) if reach else 0
    both = Steps(np.vstack([steps.x[len(past) - n :], x]), chain, np.empty((n + horizon, 0)))
    history = np.zeros((n + horizon, count, m))
    history[:n] = past[len(past) - n :, :, np.arange(count) % past.shape[-1]].mT
    noise = np.column_stack([f.layer.noise(f.theta, x[:, 0]) for f in smoother.functions])
    noise += both.orphaned[n:, None]
    for step, (t, draws) in enumerate(zip(x[:, :1], history[n:], strict=True)):
        row = np.hstack([draws, *both.earlier(history, n + step), covariates[:, step]])
        if step >= OWN_WEIGHT_STEPS and not step % 4:
            drawn.slopes += (drawn.usual - drawn.slopes) / 5
        expected = drawn.from_earlier_steps(t, row) + drawn.paths[step]
        for mode in range(m):
            value, missed = drawn.from_own_step(mode, t, row)
            shock = np.sqrt(noise[step, mode] + missed) * normals[:, step + 1, mode, 0]
            row[:, mode] = expected[:, mode] + value + shock
        draws[:] = row[:, :m]
    return history[n:].swapaxes(0, 1)


class _DrawnLayers:
    """Each draw's functions of the parents, and its `paths` in time, (step, draw, mode).

    Draw s has the functions s modulo their number. `slopes` are their linear weights, by mode,
    wave and column of the table, and `usual` is the mean of those.
    """

    def __init__(
        self, smoother: Smoother, past: Array, x: Array, normals: Array, rng: np.random.Generator
    ) -> None:
        chain = smoother.chain
        steps = smoother.steps
        count = len(normals)
        table = steps.table(smoother.mean)
        shifts = past - smoother.mean[:, :, None]
        if smoother.unknowns:
            shifts = smoother.error_shifts(shifts)
        distinct = count // SHARING if count >= 512 and not count % SHARING else count
        shape = (chain.n_modes, 3 if chain.period else 1, table.shape[1])
        self.slopes = np.zeros((distinct, *shape), np.float32)
        self.usual = np.zeros(shape)
        self.functions = smoother.functions
        self.paths = np.empty((len(x), count, chain.n_modes))
        self.curved: list[Array] = []
        for mode, function in enumerate(smoother.functions):
            design, missed = function.features(steps.x[:, 0], table)
            process = function.process(steps, missed + steps.orphaned)
            width = design.shape[1]
            errors = (table[:, mode] - design @ function.weights)[:, None] + shifts[:, mode]
            means, path = process.extend(x, np.hstack([design, errors]), normals[:, :, mode])
            deviations = balanced_normals(rng, distinct, width, exact=0) @ function.root.T
            # Where a draw's function explains more of the past, its part in time explains less.
            path -= np.tile(means[:, :width] @ deviations.T, count // distinct)
            self.paths[..., mode] = path + means[:, width + np.arange(count) % errors.shape[-1]]

            layer = function.layer
            weights = function.weights + deviations
            amplitudes = layer.linear_amplitudes(function.theta)
            at = (mode, layer.linear_waves, layer.linear_columns)
            self.slopes[:, *at] = weights[:, : len(amplitudes)] * amplitudes
            self.usual[at] = function.weights[: len(amplitudes)] * amplitudes
            self.curved.append(weights[:, len(amplitudes) :])

    def from_earlier_steps(self, t: Array, row: Array) -> Array:
        """(draw, mode): the linear part, while the step's own modes in `row` are still zero."""
        distinct, m, n_waves, _ = self.slopes.shape
        waves = self.functions[0].layer.waves(t)[0, :n_waves, None].astype(np.float32)
        seen = (waves * row[:, None].astype(np.float32)).reshape(
            -1, distinct, n_waves * row.shape[1]
        )
        values = seen.swapaxes(0, 1) @ self.slopes.reshape(distinct, m, -1).mT
        return values.swapaxes(0, 1).reshape(-1, m)

    def from_own_step(self, mode: int, t: Array, row: Array) -> tuple[Array, Array | float]:
        """By draw: the rest of a mode's function, and the variance that its features miss."""
        weights = self.curved[mode]
        shared = row.reshape(-1, len(self.slopes), row.shape[1])
        value = np.einsum("sdk,dk->sd", shared[..., :mode], self.slopes[:, mode, 0, :mode])
        if not weights.size:
            return value.ravel(), 0.0
        (nonlinear, *in_time), missed, _ = self.functions[mode].features.curved(t, row)
        features = np.hstack([nonlinear, *(block.repeat(len(row), axis=0) for block in in_time)])
        return (value + np.vecdot(features.reshape(-1, *weights.shape), weights)).ravel(), missed
