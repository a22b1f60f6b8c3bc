"""The orthogonal-noise likelihood written on the `gpar` package, as a reference for speed.

The basis H and all kernel parameters are learned together by gpar's own L-BFGS, from the EOFs:

    log p(Y) = log p_x(H+ Y) - (n/2) log|H'H| - (n(p-m)/2) (1 + log(2 pi s2)),
    s2 = |(I - H H+) Y|^2 / (n(p-m)).

Run it with the interpreter from `environment.reference_python`. It prints one line of JSON:

    python reference.py anomalies.npy 8 [--iterations 1000]
"""

import argparse
import contextlib
import json
import math
import sys
import time
from unittest import mock

import numpy as np
import torch
import varz.minimise
from gpar import GPARRegressor
from gpar.regression import _construct_gpar
from varz.torch import minimise_l_bfgs_b


def fit(anomalies: np.ndarray, n_modes: int, max_iterations: int) -> dict:
    """Fit (time, place) anomalies, already weighted, and report on the optimisation."""
    started = time.perf_counter()
    n, p = anomalies.shape
    _, singular_values, eofs = np.linalg.svd(anomalies, full_matrices=False)
    # Latents of unit variance suit gpar's initial kernel parameters.
    start = eofs[:n_modes].T * singular_values[:n_modes] / math.sqrt(n)

    y = torch.tensor(anomalies)
    steps = torch.arange(n, dtype=torch.float64)[:, None]
    weights = torch.ones(n, n_modes, dtype=torch.float64)
    regressor = GPARRegressor(linear=True, nonlinear=True, normalise_y=False)

    def negative_log_likelihood(variables):
        basis = variables.unbounded(start, name="basis")
        gram = basis.T @ basis
        latents = torch.linalg.solve(gram, (y @ basis).T).T
        freedom = n * (p - n_modes)
        noise = ((y - latents @ basis.T) ** 2).sum() / freedom
        # As in GPARRegressor.fit: the optimiser's variables are a copy of the regressor's own.
        chain = _construct_gpar(regressor, variables, 1, n_modes)
        return (
            n / 2 * torch.logdet(gram)
            + freedom / 2 * (1 + torch.log(2 * math.pi * noise))
            - chain.logpdf(steps, latents, weights)
        )

    initial = float(negative_log_likelihood(regressor.vs))

    # varz drops scipy's account of the run, so listen in on the call.
    account = {}
    scipy_l_bfgs = varz.minimise.fmin_l_bfgs_b

    def recorded(*args, **kwargs):
        result = scipy_l_bfgs(*args, **kwargs)
        account.update(result[2])
        return result

    with mock.patch.object(varz.minimise, "fmin_l_bfgs_b", recorded):
        final = minimise_l_bfgs_b(negative_log_likelihood, regressor.vs, iters=max_iterations)
    return {
        "seconds": time.perf_counter() - started,
        "iterations": account["nit"],
        "evaluations": account["funcalls"],
        "converged": account["warnflag"] == 0,
        "initial_log_likelihood": -initial,
        "log_likelihood": -float(final),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("anomalies", help=".npy of weighted anomalies, (time, place), with no gaps")
    parser.add_argument("n_modes", type=int)
    parser.add_argument("--iterations", type=int, default=1000)
    arguments = parser.parse_args()
    anomalies = np.load(arguments.anomalies).astype(np.float64)
    with contextlib.redirect_stdout(sys.stderr):
        report = fit(anomalies, arguments.n_modes, arguments.iterations)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
