"""How wide the priors on the weights of earlier steps should be, learned from all layers at once.

One layer has too few steps to tell whether a group of parents matters, and all of them together
have enough. This is MacKay's fixed point for the evidence, with the part in time left out.
"""

from dataclasses import replace

import numpy as np

from climate_oilmm.core.arrays import Array, packed_outer
from climate_oilmm.core.gpar.chain import Chain
from climate_oilmm.core.gpar.solvers.dense import factorise, inverse_triangle
from climate_oilmm.core.gpar.training import Objective

ROUNDS = 10
# A prior's own centre counts as this many weights that the data have settled.
CENTRE_WEIGHTS = 0.5
MOST_WIDENING = 6.0
LEAST_SEASON = 1e-3
# In standard errors. Below it, a nonlinear part would cost most of a layer's time and fit noise.
CURVED_FROM = 3.5


def pooled(objective: Objective, z: Array) -> Chain:
    """The objective's chain, with the priors and the nonlinear parts that these modes support."""
    chain = objective.chain
    centres, errors = _centres(objective, z)
    curved = [
        mode
        for mode in chain.curved_layers
        if not chain.linear or _bends(z[:, chain.layers[mode].parents], errors[mode])
    ]
    return replace(chain, centres=centres, widening=_widening(objective, z), curved=tuple(curved))


def _bends(parents: Array, errors: Array) -> bool:
    """A score test of a linear layer's errors against products and cubes of its parents."""
    terms = np.hstack([packed_outer(parents), parents**3])
    straight = np.column_stack([np.ones(len(parents)), parents])
    scores = (terms - straight @ np.linalg.lstsq(straight, terms)[0]) * errors[:, None]
    return bool(np.any(scores.sum(axis=0) ** 2 > CURVED_FROM**2 * np.sum(scores**2, axis=0)))


def _centres(objective: Objective, z: Array) -> tuple[dict[str, float], list[Array]]:
    """The prior variance of a weight, or of a harmonic of the noise, by the name of its group.

    With them come each layer's weighted errors.
    """
    steps = objective.steps
    layers = objective.chain.layers
    table = steps.table(z)
    problems = []
    series = []
    start: dict[str, float] = {}
    for layer in layers:
        priors = layer.priors[layer.linear]
        start |= {prior.name: prior.centre for prior in priors}
        design = table.take(layer.linear_columns, axis=1) * layer.linear_amplitudes(
            0 * layer.start, steps.x[:, 0]
        )
        weights = 1 / (1 + 2 * objective.noise[:, layer.mode])
        columns = np.column_stack([z[:, layer.mode] * objective.boost[:, layer.mode], design])
        groups = np.array([list(start).index(priors[group].name) for group in layer.linear_groups])
        problems.append(((columns.T * weights) @ columns, weights.sum(), groups))
        series.append((columns, weights))

    centres = np.array(list(start.values()))
    variances = centres
    noise = np.full(len(layers), 0.5)
    combinations = [np.empty(0)] * len(layers)
    for _ in range(ROUNDS):
        squares = CENTRE_WEIGHTS * centres
        settled = np.full(len(centres), CENTRE_WEIGHTS)
        for i, (gram, count, groups) in enumerate(problems):
            precision = gram[1:, 1:] / noise[i] + np.diag(1 / variances[groups])
            root = inverse_triangle(factorise(precision, i))
            weights = root @ gram[1:, 0] @ root / noise[i]
            doubt = np.einsum("ab,ab->b", root, root)
            known = 1 - doubt / variances[groups]
            errors = np.append(1, -weights)
            noise[i] = max(errors @ gram @ errors / max(count - known.sum(), 1), 1e-4)
            combinations[i] = errors
            np.add.at(squares, groups, weights**2)
            np.add.at(settled, groups, known)
        variances = squares / settled

    # A harmonic of the logarithm of the noise is estimated with a variance of 4 / steps.
    waves = layers[0].waves(steps.x[:, 0])[:, 1:]
    excess = []
    left = [c @ errors * np.sqrt(w) for (c, w), errors in zip(series, combinations, strict=True)]
    for (_, weights), squares in zip(series, np.square(left), strict=True):
        harmonics = 2 * (squares / (squares.sum() + 1e-300) - weights / weights.sum()) @ waves
        excess.append(harmonics**2 - 4 / weights.sum())
    seasons = np.mean(excess, axis=0).reshape(2, 2).mean(axis=1).clip(LEAST_SEASON)
    found = [*variances.tolist(), *seasons.tolist()]
    return dict(zip([*start, "year", "half year"], found, strict=True)), left


def _widening(objective: Objective, z: Array) -> tuple[float, ...]:
    """What multiplies each layer's prior variances: half the steps that its mode takes to forget.

    The evidence judges one step ahead, and so undervalues small weights that add up over many.
    """
    before = objective.steps.filters[0] @ z
    kept = np.sum(z * before, axis=0) / np.sum(before**2, axis=0).clip(1e-12)
    return tuple((0.5 / (1 - kept).clip(0.5 / MOST_WIDENING, 0.5)).tolist())
