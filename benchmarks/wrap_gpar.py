"""The `gpar` package's regressor, lifted from 10 modes to 10,000 outputs by `MultiOutput`.

That package needs an environment of its own, which docs/latents.md sets up. With its interpreter,
from the project's folder:

    python -m benchmarks.wrap_gpar [--learn-basis]
"""

import argparse
import warnings

import numpy as np
import torch
import wbml.out
from gpar import GPARRegressor

import climate_oilmm as co

N_STEPS, N_MODES, N_OUTPUTS, NOISE = 100, 10, 10_000, 0.5
NINETY = 1.6449


class PackageGPAR:
    """The whole adapter. With only `fit` and `predict`, the basis stays at the EOFs."""

    def __init__(self, num_outputs, **options):
        self.num_outputs, self.options = num_outputs, options

    def fit(self, x, z):
        # The package's own normalisation is applied the wrong way round in its density.
        self.scale = z.std(axis=0)
        self.regressor = GPARRegressor(normalise_y=False, **self.options)
        self.regressor.fit(x, z / self.scale, iters=30)

    def predict(self, x):
        draws = self.scale * np.array(self.regressor.sample(x, posterior=True, num_samples=100))
        return draws.mean(axis=0), np.array([np.cov(step.T) for step in draws.swapaxes(0, 1)])


class DifferentiablePackageGPAR(PackageGPAR):
    """With a density and its gradient, the basis is learned."""

    def log_density(self, x, z):
        return self._density(x, torch.tensor(z)).item()

    def log_density_gradient(self, x, z):
        modes = torch.tensor(z, requires_grad=True)
        return torch.autograd.grad(self._density(x, modes), modes)[0].numpy()

    def _density(self, x, z):
        scale = torch.tensor(self.scale)
        return self.regressor.logpdf(x, z / scale) - len(z) * scale.log().sum()


def simulate(rng):
    """Each mode is a wave of its own plus a function of the mode before."""
    t, modes = np.arange(float(N_STEPS)), [np.zeros(N_STEPS)]
    for _ in range(N_MODES):
        wave = np.sin(t / rng.uniform(1.5, 6) + rng.uniform(0, 2 * np.pi))
        modes.append(wave + 0.5 * np.sin(2 * modes[-1]) + 0.1 * rng.standard_normal(N_STEPS))
    H = rng.standard_normal((N_OUTPUTS, N_MODES)) * 0.8 ** np.arange(N_MODES)
    return t, np.transpose(modes[1:]) @ H.T + NOISE * rng.standard_normal((N_STEPS, N_OUTPUTS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--learn-basis", action="store_true", help="through torch's gradient; slow")
    adapter = DifferentiablePackageGPAR if parser.parse_args().learn_basis else PackageGPAR
    torch.manual_seed(0)
    wbml.out.streams = []
    warnings.simplefilter("ignore", DeprecationWarning)

    t, y = simulate(np.random.default_rng(0))
    held_out = t % 10 == 5
    print(f"{N_OUTPUTS:,} outputs of spread {y.std():.2f}, with noise {NOISE}\n")
    print("| Latent | Held-out RMSE | Coverage of 90 % intervals |\n|---|---|---|")
    for latent in (
        adapter(N_MODES, linear=True, nonlinear=True, markov=1, scale=3.0),
        co.GPAR(N_MODES, kernel=co.kernels.SquaredExponential(scale=3.0), markov=1),
    ):
        model = co.MultiOutput(latent, num_outputs=N_OUTPUTS).fit(t[~held_out], y[~held_out])
        mean, variance = model.predict(t[held_out])
        errors = mean - y[held_out]
        covered = np.mean(np.abs(errors) < NINETY * np.sqrt(variance))
        print(f"| {type(latent).__name__} | {np.sqrt(np.mean(errors**2)):.3f} | {covered:.1%} |")


if __name__ == "__main__":
    main()
