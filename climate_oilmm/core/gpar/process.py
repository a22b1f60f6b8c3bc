"""GPAR as a `Process`: it standardises what it is given, and hands that to the chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from climate_oilmm.core.arrays import Array
from climate_oilmm.core.checks import input_order
from climate_oilmm.core.gpar.chain import Chain, Steps
from climate_oilmm.core.gpar.conditioned import EXACT_STEPS, Conditioned
from climate_oilmm.core.gpar.filtering import later_log_ratios
from climate_oilmm.core.gpar.forecast import MANY_DRAWS
from climate_oilmm.core.gpar.training import Objective, fit_layers, pooled
from climate_oilmm.core.kernels import Extent, default_kernel, has_linear_form, periodic_part
from climate_oilmm.core.latents.evidence import Evidence
from climate_oilmm.core.latents.process import Drivers, ModePaths, Process
from climate_oilmm.core.threads import one_blas_thread
from climate_oilmm.errors import InputError

# Up to this many steps, the exact solver is cheap enough to be the default.
DENSE_BY_DEFAULT = 120
# The dense solver holds several (n, n) matrices for each layer, and is cubic in n.
DENSE_LIMIT = 5000
# On a longer record a second round for the gaps doubles the time and fills them no better.
TWO_ROUND_STEPS = 1500
# Pooled hyperparameters are few, so a few segments determine them. The weights still learn from
# every step. Segments from all over the record keep one calm season from setting the noise.
SEGMENTS = 4
SEGMENT_STEPS = 500
# Up to this many steps ahead, a long fill can afford as many draws as a forecast has.
SHORT_FORECAST = 240
# From the name in a saved model to the field of a `Chain`.
STORED_OPTIONS = {
    "n_modes": "n_modes",
    "markov": "markov",
    "lags": "lags",
    "memory": "memory",
    "linear": "linear",
    "nonlinear": "nonlinear",
    "n_predictors": "n_covariates",
    "dense_solver": "dense",
    "period": "period",
    "parent_sizes": "sizes",
    "pooled_centres": "centres",
    "widening": "widening",
    "curved_layers": "nonlinear_modes",
}


class Units(NamedTuple):
    """The chain sees (x - centre) * stretch, and modes / scale."""

    centre: Array
    stretch: Array
    scale: Array


@dataclass(frozen=True)
class ChainProcess(Process):
    """`options` is an unfitted `GPAR`, and `holder` makes a fitted one of a process."""

    options: Any
    holder: Callable[[ChainProcess], Any]
    # These three are None until it is fitted.
    units: Any = None
    conditioned: Conditioned | None = None
    converged: Any = None
    drivers: Any = None
    # By layer, a root of the inverse Hessian, which speeds the search for the basis.
    preconditioners: tuple[Array, ...] = ()
    # The part of the record's standardised modes that forecasts do not go on from.
    withheld: Array | None = None

    smooths = True

    @property
    def latent(self) -> Any:
        return self.options if self.conditioned is None else self.holder(self)

    @property
    def record(self) -> Conditioned:
        if self.conditioned is None:
            raise InputError("This GPAR has not been fitted. Call fit(x, z) first.")
        return self.conditioned

    @property
    def takes_added_noise(self) -> bool:  # type: ignore[override]
        options = self.options
        has_parents = options.markov != 0 and (options.linear or options.nonlinear)
        return not (options.lags or has_parents)

    @property
    def seasonal(self) -> bool:  # type: ignore[override]
        return self.options.period is not None

    @property
    def approximation(self) -> str | None:  # type: ignore[override]
        chain = self.record.chain
        exact = chain.dense or len(self.record.x) <= EXACT_STEPS or not chain.nonlinear_layers
        return None if exact else "the nonlinear kernel is of low rank"

    def without(self, x: Array, evidence: Evidence, part: Array) -> ChainProcess:
        # Given another record, the weights of the parents would be learned again.
        return replace(self, withheld=part / self.units.scale)

    def driven_by(self, drivers: Drivers) -> ChainProcess:
        return replace(self, drivers=drivers)

    @one_blas_thread()
    def fit(self, x: Array, evidence: Evidence) -> ChainProcess:
        _check_shapes(x, evidence, self.options.num_outputs)
        if len(x) < 3 or not np.ptp(x, axis=0).all():
            raise InputError("GPAR needs at least 3 inputs, and no column of x may be constant.")
        # One length scale serves all columns, so they get the spread of the first.
        units = Units(x.mean(axis=0), x[:, 0].std() / x.std(axis=0), np.diag(evidence.prior) ** 0.5)
        inputs, known, covariates = self._standardised(units, x, evidence)
        chain = _chain(self.options, inputs, len(units.scale), covariates.shape[1])
        record = Conditioned(chain, [], inputs, known, covariates)
        rows, objective = self.training(record)
        z = known.mean[rows]
        if self.options.pooled and chain.lags:
            # A large mode moves the others more than a small one does.
            chain = replace(chain, sizes=tuple((units.scale / units.scale.mean()).tolist()))
            # A cycle that the kernel explains would pass for strong links with the past.
            anomalies = z - periodic_part(chain.kernel, inputs[rows, 0], z)
            chain = pooled(replace(objective, chain=chain), anomalies)
            objective = replace(objective, chain=chain)
        thetas, preconditioners, converged = zip(*fit_layers(objective, z), strict=True)
        record = replace(record, chain=chain, thetas=list(thetas))
        fitted = replace(self, units=units, conditioned=record, converged=np.array(converged))
        return replace(fitted, preconditioners=preconditioners)

    def training(self, record: Conditioned) -> tuple[Any, Objective]:
        """The steps that the parameters are learned from, and the objective there."""
        chain = record.chain
        n = len(record.x)
        rows: Any = slice(None)
        length = max(SEGMENT_STEPS, 20 * max(window[-1] for window in chain.windows))
        length = max(length, round((chain.period or 0) / chain.extent.spacing / SEGMENTS))
        if self.options.pooled and n > SEGMENTS * length:
            unknown = np.cumsum(np.append(0, record.evidence.unexplained.mean(axis=1)))
            lacking = unknown[length:] - unknown[:-length]
            rows = []
            for part in np.array_split(np.arange(n), SEGMENTS):
                # Its best observed segment, and of equals the latest.
                firsts = part[: len(part) - length + 1][::-1]
                rows.append(firsts[np.argmin(lacking[firsts])] + np.arange(length))
            rows = np.concatenate(rows)
        steps = Steps(record.x[rows], chain, record.covariates[rows])
        return rows, Objective.of(chain, steps, record.evidence[rows])

    def given(self, x: Array, evidence: Evidence) -> ChainProcess:
        self._placed(x)
        _check_shapes(x, evidence, self.record.chain.n_modes)
        inputs, known, covariates = self._standardised(self.units, x, evidence)
        record = replace(self.record, x=inputs, evidence=known, covariates=covariates)
        return replace(self, conditioned=record)

    def including(self, x: Array, evidence: Evidence) -> ChainProcess:
        if len(np.unique(self._placed(x), axis=0)) < len(x):
            raise InputError("x repeats an input, so its steps cannot be told apart. Drop one.")
        record = self.record.including(*self._standardised(self.units, x, evidence))
        return replace(self, conditioned=record)

    @one_blas_thread()
    def moments(self, x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        mean, covariance = self.record.moments(self._placed(x), rng)
        scale = self.units.scale
        return mean * scale, covariance * np.outer(scale, scale)

    @one_blas_thread()
    def draws(self, x: Array, rng: np.random.Generator, count: int) -> Array:
        record = self.record.to_last_evidence
        x = self._placed(x)
        covariates = None
        if self.drivers is not None and len(ahead := record.ahead_of(x)):
            # Both draws of an antithetic pair share theirs, which so cannot follow the errors.
            half = (count + 1) // 2
            covariates = self.drivers.draws_at(ahead[:, 0] + self.units.centre[0], rng, half)
            covariates = covariates[np.arange(count) % half]
        draws = record.draws(x, rng, count, covariates, self.withheld)
        draws *= self.units.scale
        return draws

    def paths(self, x: Array, rng: np.random.Generator, count: int) -> ModePaths:
        record = self.record.to_last_evidence
        later = self._placed(x)[:, 0] > record.x[-1, 0]
        # So many balanced draws have the exact covariance of a year or so. Later steps need more.
        few = later.sum() * record.chain.n_modes <= 0.3 * MANY_DRAWS
        enough = MANY_DRAWS if few else 2 * MANY_DRAWS
        if later.all() or not later.any():
            count = min(count, enough if later.all() else record.distinct_draws)
        paths = ModePaths.of(self.draws(x, rng, count), not record.chain.nonlinear_layers)
        if 2 * count <= enough and 0 < later.sum() <= SHORT_FORECAST:
            # So few draws would leave the spread noisy past the last values, where it is largest.
            ahead = ModePaths.of(self.draws(x[later], rng, enough))
            paths.mean[later] = ahead.mean
            paths.covariance[later] = ahead.covariance
        return paths

    def modes(self, x: Array, evidence: Evidence) -> Array:
        if evidence.covariance is None:
            return evidence.mean
        return self.record.peak[0][self.record.rows_of(self._placed(x))] * self.units.scale

    @one_blas_thread()
    def density(self, x: Array, evidence: Evidence) -> tuple[float, Array]:
        """The log density of complete modes, and its derivative by them."""
        if evidence.covariance is not None:
            raise InputError("z has missing values. MultiOutput.log_density takes gaps.")
        record = self.given(x, evidence).record
        scale = self.units.scale
        z = record.evidence.mean
        value, _, by_sorted = record.exact_objective(z)(record.thetas, z)
        by_z = by_sorted[np.argsort(input_order(x))] / scale
        return value - len(x) * float(np.log(scale).sum()), by_z

    def log_ratio(self, x: Array, evidence: Evidence) -> float:
        process = self.given(x, evidence)
        # The record's own posterior is costly, and is needed again for the modes.
        same = np.array_equal(process.record.evidence.mean, self.record.evidence.mean)
        same = same and np.array_equal(process.record.x, self.record.x)
        record = self.record if same else process.record
        return record.log_ratio() + evidence.log_ratio(np.diag(self.units.scale**2))

    def log_ratios(self, x: Array, evidence: Evidence, first: int) -> Array:
        later = evidence[first:]
        ratios = later_log_ratios(self.record, *self._standardised(self.units, x[first:], later))
        return ratios + later.log_ratios(np.diag(self.units.scale**2))

    def term(self, x: Array, evidence: Evidence) -> ChainTerm:
        return ChainTerm(self, x)

    def saved(self) -> tuple[str, dict[str, tuple[str, Array]], dict[str, Any]]:
        chain = self.record.chain
        units = self.units
        arrays = {
            "log_parameters": ("parameter", np.concatenate(self.record.thetas)),
            "input_centre": ("input", units.centre),
            "input_stretch": ("input", units.stretch),
            "mode_scale": ("mode", units.scale),
            "converged": ("mode", self.converged),
        }
        values = {name: getattr(chain, field) for name, field in STORED_OPTIONS.items()}
        values |= {"kernel": chain.kernel.to_dict(), "spacing_and_span": chain.extent}
        return "gpar", arrays, values

    def columns(self) -> dict[str, Any]:
        scales = []
        noise = []
        parents = []
        for layer, theta in zip(self.record.chain.layers, self.record.thetas, strict=True):
            chosen = np.exp(theta[[prior.name == "scale" for prior in layer.priors]])
            scales.append(", ".join(f"{scale:.3g}" for scale in chosen))
            noise.append(layer.noise(theta, self.record.steps).mean())
            ends = sorted({int(end) + 1 for end in (*layer.parents[:1], *layer.parents[-1:])})
            parents.append("-".join(map(str, ends)) or "none")
        return {
            "kernel_scales": scales,
            "noise_share": noise,
            "parents": parents,
            "converged": self.converged,
        }

    def lag_weights(self) -> Array | None:
        record = self.record
        scale = self.units.scale
        m = self.record.chain.n_modes
        if not record.chain.lags:
            return None
        table = record.steps.table(record.evidence.mean)
        slopes = np.array([f.tangent(record.steps, table).mean(axis=0) for f in record.functions])
        now, *by_lag = np.einsum(
            "wl,awb->lab", record.chain.window_weights, slopes.reshape(m, -1, m)
        )
        # What the past does to a mode, it does through that mode to those later in the chain.
        return np.linalg.solve(np.eye(m) - now, by_lag) * np.outer(scale, 1 / scale)

    def parents(self, mode: int) -> list[int]:
        return self.record.chain.layers[mode].parents.tolist()

    def effect(self, mode: int, parent: int, values: Array) -> tuple[Array, Array]:
        scale = self.units.scale
        function = self.record.functions[mode]
        table = np.zeros((len(values) + 1, len(function.slopes)))
        table[1:, parent] = values / scale[parent]
        design = function.features(np.zeros(len(table)), table)[0]
        change = (design[1:] - design[0]) * scale[mode]
        return change @ function.weights, np.sum((change @ function.root) ** 2, axis=1)

    def _placed(self, x: Array) -> Array:
        if x.shape[1] != (width := self.record.x.shape[1]):
            raise InputError(f"x has {x.shape[1]} columns, but the model was fitted on {width}.")
        return (x - self.units.centre) * self.units.stretch

    def _standardised(
        self, units: Units, x: Array, evidence: Evidence
    ) -> tuple[Array, Evidence, Array]:
        """The inputs, the evidence and the covariates, sorted, as the chain sees them."""
        order = input_order(x)
        x = x[order]
        known = evidence.standardised(units.scale)[order]
        covariates = x[:, :0] if self.drivers is None else self.drivers.known_at(x[:, 0])
        return (x - units.centre) * units.stretch, known, covariates


class ChainTerm:
    """GPAR's part of the joint objective. Its parameters are offsets from where it stands."""

    def __init__(self, process: ChainProcess, x: Array) -> None:
        self.process = process
        self.x = x
        record = process.record
        self.rows, self.objective = process.training(record)
        self.modes = record.evidence.mean * process.units.scale
        self.size = sum(map(len, record.thetas))
        # Each round holds the noise from gaps fixed.
        gaps = record.evidence.covariance is not None and not process.options.pooled
        self.rounds = 1 + (gaps and len(x) <= TWO_ROUND_STEPS)

    def thetas(self, point: Array) -> list[Array]:
        record = self.process.record
        offsets = map(np.matmul, self.process.preconditioners, record.chain.split(point))
        layers = zip(record.chain.layers, record.thetas, offsets, strict=True)
        return [layer.bounded(theta + offset) for layer, theta, offset in layers]

    def __call__(self, point: Array, modes: Array) -> tuple[float, Array, Array]:
        thetas = self.thetas(point)
        scale = self.process.units.scale
        by_z = np.zeros_like(modes)
        value, by_thetas, by_z[self.rows] = self.objective(thetas, modes[self.rows] / scale)
        by_point = []
        for layer in self.objective.chain.layers:
            prior, by_theta = layer.log_prior(thetas[layer.mode])
            value += prior
            preconditioner = self.process.preconditioners[layer.mode]
            by_point.append(preconditioner.T @ (by_thetas[layer.mode] + by_theta))
        return value, np.concatenate(by_point), by_z / scale

    def finished(self, point: Array, evidence: Evidence, settled: bool) -> Process:
        record = replace(self.process.record, thetas=self.thetas(point))
        converged = np.full(len(record.thetas), settled)
        return replace(self.process, conditioned=record, converged=converged).given(
            self.x, evidence
        )


def _chain(options: Any, x: Array, n_modes: int, n_covariates: int) -> Chain:
    n, d = x.shape
    lags = options.lags
    span = float(np.ptp(x[:, 0]))
    gaps = np.diff(np.unique(x[:, 0]))
    spacing = float(np.quantile(gaps, 0.25, method="lower")) if d == 1 else span / n ** (1 / d)
    if lags and (d > 1 or len(gaps) < n - 1 or lags > n // 4):
        raise InputError(
            f"lags={lags} needs one column of at least {4 * lags} distinct times. Use fewer lags."
        )
    kernel = options.kernel or default_kernel(spacing, weak=bool(options.pooled and lags))
    possible = d == 1 and has_linear_form(kernel)
    dense = options.solver == "dense" or (
        options.solver == "auto" and (n <= DENSE_BY_DEFAULT or not possible)
    )
    if (dense and n > DENSE_LIMIT) or not (dense or possible):
        raise InputError(
            f"The dense solver takes up to {DENSE_LIMIT} steps, and there are {n}. The linear "
            "one needs one column of inputs and a sum of Matern, Periodic and Linear kernels. "
            "Change the kernel or the solver."
        )
    return Chain(
        kernel,
        Extent(spacing, span),
        n_modes,
        markov=options.markov,
        lags=lags,
        linear=options.linear,
        nonlinear=options.nonlinear,
        n_covariates=n_covariates,
        dense=dense,
        memory=options.memory,
        period=options.period,
    )


def _check_shapes(x: Array, evidence: Evidence, num_outputs: int | None) -> None:
    n, m = evidence.mean.shape
    if n != len(x):
        raise InputError(f"x has {len(x)} rows, but z has {n}. Give one row for each input.")
    if num_outputs not in (None, m):
        raise InputError(f"z has {m} columns, but this GPAR has num_outputs={num_outputs}.")
