"""The experiment of W. Bruinsma's talk: impute four of eight outputs from the other four.

The outputs mix a four-mode Markov GPAR through a random H. Run from the project's folder:

    uv run python -m benchmarks.talk_experiment [--seeds 10] [--noise 0.2]
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import LogLocator

import climate_oilmm as co
from climate_oilmm.core.latents.adapter import process_of

N_STEPS, N_OUTPUTS, N_MODES, N_STARTS = 200, 8, 4, 3
STRETCH, HIDDEN = slice(120, 160), slice(4, 8)
NINETY = 1.6449
FIGURE = Path(__file__).parents[1] / "figures" / "talk_experiment.png"
# In the order of GPAR's parameters: noise, variance and scale in time; for later modes also the
# linear variance, and the nonlinear variance and scale.
FIRST = (0.01, 1.0, 6.0)
LATER = (0.01, 0.2, 15.0, 0.1, 1.0, 0.8)


def draw_modes(t, rng):
    modes = []
    for mode in range(N_MODES):
        noise, variance, scale, *on_parent = LATER if mode else FIRST
        s = np.sqrt(5) * np.abs(t[:, None] - t) / scale
        covariance = variance * (1 + s + s**2 / 3) * np.exp(-s) + noise * np.eye(len(t))
        if on_parent:
            (linear, nonlinear, reach), parent = on_parent, modes[-1]
            covariance += linear * np.outer(parent, parent)
            covariance += nonlinear * np.exp(-((parent[:, None] - parent) ** 2) / (2 * reach**2))
        modes.append(np.linalg.cholesky(covariance) @ rng.standard_normal(len(t)))
    return np.column_stack(modes)


def simulate(seed, noise):
    rng = np.random.default_rng(seed)
    t, H = np.arange(float(N_STEPS)), rng.standard_normal((N_OUTPUTS, N_MODES))
    errors = noise * rng.standard_normal((N_STEPS, N_OUTPUTS))
    return t, H, draw_modes(t, rng) @ H.T + errors - errors @ H @ np.linalg.pinv(H)


def learned(t, shown, **options):
    latent = co.GPAR(N_MODES, kernel=co.kernels.Matern(2.5), markov=1, **options)
    model = co.MultiOutput(latent, orthogonal=False, noise="isotropic", n_starts=N_STARTS)
    return model.fit(t, shown)


def with_true_parameters(model, H, noise):
    """Parameters cannot be set through the public interface, so this reaches inside."""
    model = copy.deepcopy(model)
    model.basis, model.noise_variance, model._prior = H, noise**2, np.eye(N_MODES)
    process = process_of(model.latent)
    thetas = [np.log(LATER if mode else FIRST) for mode in range(N_MODES)]
    record = replace(process.record, thetas=thetas, chain=replace(process.record.chain, dense=True))
    units = process.units._replace(scale=np.ones(N_MODES))
    model.latent = replace(process, conditioned=record, units=units).latent
    return model


def impute(t, shown, H, noise):
    """Each method's mean and variance of all outputs."""
    model = learned(t, shown)
    alone = co.GPAR(kernel=co.kernels.Matern(2.5), markov=0).fit(t, shown)
    mean, covariance = alone.predict(t)
    return {
        "GPAR, all learned": model.fill(t, shown),
        "Linear latent model": learned(t, shown, nonlinear=False).fill(t, shown),
        "Independent GPs": (mean, np.einsum("tii->ti", covariance)),
        "True parameters": with_true_parameters(model, H, noise).fill(t, shown),
    }


def run(seed, noise):
    t, H, y = simulate(seed, noise)
    shown = y.copy()
    shown[STRETCH, HIDDEN] = np.nan
    imputed, scores = impute(t, shown, H, noise), {}
    for name, (mean, variance) in imputed.items():
        errors, std = (mean - y)[STRETCH, HIDDEN], np.sqrt(variance[STRETCH, HIDDEN])
        scores[name] = np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors) < NINETY * std)
    return {"y": y, "imputed": imputed, "scores": scores, "condition": np.linalg.cond(H[:4])}


def report(runs, noise):
    conditions = [run["condition"] for run in runs]
    spread = np.median([run["y"].std(axis=0) for run in runs])
    print(f"{len(runs)} seeds; noise {noise}, on outputs whose median spread is {spread:.2f}")
    print(
        f"Condition number of H's observed rows: median {np.median(conditions):.1f}, "
        f"from {min(conditions):.1f} to {max(conditions):.1f}\n"
    )
    print("| Method | Median RMSE | Range | Median coverage of 90 % intervals | Mean coverage |")
    print("|---|---|---|---|---|")
    for name in runs[0]["scores"]:
        error, covered = np.transpose([run["scores"][name] for run in runs])
        print(
            f"| {name} | {np.median(error):.2f} | {error.min():.2f}-{error.max():.2f} "
            f"| {100 * np.median(covered):.0f} % | {100 * covered.mean():.0f} % |"
        )


def draw(runs, path):
    """The seed whose error is in the middle, and every seed's error."""
    names = list(runs[0]["scores"])
    colours = dict(zip(names, ("#0072B2", "#E69F00", "#999999", "#009E73"), strict=True))
    seed = np.argsort([run["scores"][names[0]][0] for run in runs])[len(runs) // 2]
    y, imputed, t = runs[seed]["y"], runs[seed]["imputed"], np.arange(N_STEPS)
    figure, axes = plt.subplot_mosaic(
        [[i, i + 4, "errors"] for i in range(4)],
        figsize=(12, 6.5), width_ratios=(1, 1.25, 0.9), layout="constrained",
    )  # fmt: skip
    for i in range(N_OUTPUTS):
        ax = axes[i]
        ax.plot(t, y[:, i], ".", color="black", markersize=2, label="Truth", zorder=3)
        ax.set(ylabel=f"Output {i + 1}", xlim=(80, N_STEPS), xlabel="Time" if i % 4 == 3 else "")
        ax.tick_params(labelbottom=i % 4 == 3)
        if i >= HIDDEN.start:
            mean, variance = (part[STRETCH, i] for part in imputed[names[0]])
            half = NINETY * np.sqrt(variance)
            ax.axvspan(STRETCH.start - 0.5, STRETCH.stop - 0.5, color="0.95", label="Hidden")
            band = {"color": colours[names[0]], "alpha": 0.3, "lw": 0, "label": "90 % interval"}
            ax.fill_between(t[STRETCH], mean - half, mean + half, **band)
            for name in (names[2], names[0]):
                ax.plot(t[STRETCH], imputed[name][0][STRETCH, i], c=colours[name], label=name)
    axes[0].set_title(f"Observed throughout (seed {seed})")
    axes[4].set_title("Hidden for 40 steps, and imputed")
    figure.legend(*axes[4].get_legend_handles_labels(), loc="outside lower left", ncols=5)
    ax, conditions = axes["errors"], [run["condition"] for run in runs]
    for name, marker in zip(names, "os^x", strict=True):
        errors = [run["scores"][name][0] for run in runs]
        face = colours[name] if name == names[0] else "none"
        ax.loglog(conditions, errors, marker, color=colours[name], mfc=face, ms=7, label=name)
    ax.set(title="Every seed", xlabel="Condition number of H's observed rows", ylabel="RMSE")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        axis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    figure.align_ylabels()
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower right", ncols=2)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--noise", type=float, default=0.2, help="standard deviation")
    parser.add_argument("--figure", type=Path, default=FIGURE)
    options = parser.parse_args()
    runs = [run(seed, options.noise) for seed in range(options.seeds)]
    report(runs, options.noise)
    draw(runs, options.figure)


if __name__ == "__main__":
    main()
