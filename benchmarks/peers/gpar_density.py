"""Record the `gpar` package's log density on a small case, for the tests to compare with.

Run it with the interpreter from `environment.reference_python`. It writes
tests/core/gpar_reference.json, after checking its reading of gpar's parameters with dense numpy.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from gpar import GPARRegressor
from scipy.stats import multivariate_normal

TARGET = Path(__file__).parents[2] / "tests" / "core" / "gpar_reference.json"
N_STEPS, N_MODES = 12, 3
KERNEL = (
    "time_variance * exp(-0.5 * ((x - x') / time_scale)**2)"
    " + sum_j linear_weights[j] * z_j * z_j'"
    " + nonlinear_variance * exp(-0.5 * sum_j ((z_j - z_j') / nonlinear_scales[j])**2)"
    " + noise * [same step];"
    " j runs over parents, which are columns of z counted from 0;"
    " a layer without parents has only the time and noise terms"
)


def draw_layer(rng: np.random.Generator, mode: int, markov: int | None) -> dict:
    parents = list(range(0 if markov is None else max(0, mode - markov), mode))

    def draw(low, high, size=None):
        return np.round(rng.uniform(low, high, size), 3).tolist()

    return {
        "parents": parents,
        "time_variance": draw(0.4, 1.6),
        "time_scale": draw(1.2, 4.0),
        "linear_weights": draw(0.1, 0.9, len(parents)),
        "nonlinear_variance": draw(0.2, 0.9) if parents else 0.0,
        "nonlinear_scales": draw(0.6, 2.5, len(parents)),
        "noise": draw(0.05, 0.4),
    }


def gpar_logpdf(x: np.ndarray, z: np.ndarray, layers: list[dict], markov: int | None) -> float:
    regressor = GPARRegressor(linear=True, nonlinear=True, markov=markov, normalise_y=False)
    for mode, layer in enumerate(layers):
        values = {
            "input/var": layer["time_variance"],
            "input/scales": [layer["time_scale"]],
            "noise": layer["noise"],
        }
        if layer["parents"]:
            # gpar's linear kernel divides each parent by a scale.
            values["output/lin/scales"] = np.power(layer["linear_weights"], -0.5)
            values["output/nonlin/var"] = layer["nonlinear_variance"]
            values["output/nonlin/scales"] = layer["nonlinear_scales"]
        for name, value in values.items():
            regressor.vs.bnd(np.array(value), name=f"{mode}/{name}")
    return float(regressor.logpdf(x, z))


def dense_logpdf(x: np.ndarray, z: np.ndarray, layers: list[dict]) -> float:
    def eq(inputs):
        return np.exp(-0.5 * ((inputs[:, None] - inputs) ** 2).sum(axis=-1))

    total = 0.0
    for mode, layer in enumerate(layers):
        parents = z[:, layer["parents"]]
        covariance = (
            layer["time_variance"] * eq(x[:, None] / layer["time_scale"])
            + (parents * layer["linear_weights"]) @ parents.T
            + layer["nonlinear_variance"] * eq(parents / layer["nonlinear_scales"])
            + layer["noise"] * np.eye(len(x))
        )
        total += multivariate_normal(cov=covariance).logpdf(z[:, mode])
    return total


def main() -> None:
    rng = np.random.default_rng(0)
    x = np.arange(N_STEPS, dtype=float)
    z = rng.standard_normal((N_STEPS, N_MODES)).round(3)
    cases = []
    for markov in (None, 1):
        layers = [draw_layer(rng, mode, markov) for mode in range(N_MODES)]
        logpdf = gpar_logpdf(x, z, layers, markov)
        np.testing.assert_allclose(logpdf, dense_logpdf(x, z, layers), rtol=1e-10)
        cases.append({"markov": markov, "layers": layers, "logpdf": logpdf})
    record = {
        "source": f"gpar {version('gpar')}, by benchmarks/peers/gpar_density.py",
        "kernel": KERNEL,
        "x": x.tolist(),
        "z": z.tolist(),
        "cases": cases,
    }
    TARGET.write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
