"""Station networks whose true patterns, shares and trend are known."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import climate_oilmm as co
from tests.model.fields import months, red_noise

PLACES = 30
ALONG = (np.arange(PLACES) + 0.5) / PLACES
# Orthonormal under equal weights.
WAVES = np.sqrt(2) * np.cos(np.pi * np.outer([1, 2, 3], ALONG))


def network(values):
    coords = {
        "time": months(len(values)),
        "lat": ("station", 40 + 10 * ALONG),
        "lon": ("station", 7 * np.arange(PLACES) % 11.0),
    }
    return xr.DataArray(values, coords, ("time", "station"), "t", {"units": "K"})


def red(rng, n, count, persistence):
    return np.column_stack([red_noise(rng, n, persistence) for _ in range(count)])


def field(seed, spreads=(2.0, 1.2, 0.7), *, n=360, gaps=0.0, persistence=0.7, noise=1.0, trend=0.0):
    """Red modes on `WAVES`, and red noise at each place. A gap is a run of two years."""
    rng = np.random.default_rng(seed)
    values = red(rng, n, 3, persistence) * spreads @ WAVES + noise * red(rng, n, PLACES, 0.3)
    values += trend * np.arange(n)[:, None] / 120
    hidden = np.repeat(rng.random((n // 24, PLACES)) < gaps, 24, axis=0)
    return network(np.where(hidden, np.nan, values))


def quick_fit(data, n_modes=3):
    return co.fit(data, n_modes=n_modes, latent=co.GPAR(markov=0), learn_basis=False)


def oscillating(seed, period, damping, *, travels, n=480):
    """A damped oscillation from the second of `WAVES` to the first, or in the first alone."""
    rng = np.random.default_rng(seed)
    root = np.exp(2j * np.pi / period - 1 / damping)
    oscillation = lfilter([1], [1, -root], rng.normal(size=(n, 2)) @ [1, 1j])
    other = red(rng, n, 2, 0.6)
    if not travels:
        oscillation = lfilter([1], np.poly([root, root.conjugate()]).real, rng.normal(size=n))
    second = -oscillation.imag / oscillation.real.std() if travels else other[:, 1]
    modes = np.column_stack(
        [2 * oscillation.real / oscillation.real.std(), 1.2 * second, 0.7 * other[:, 0]]
    )
    return network(modes @ WAVES + 0.5 * rng.normal(size=(n, PLACES)))


def uneven_field(seed, second, *, gaps, drift, n=480):
    """A strong mode and a `second`, at stations whose noise differs in size and persistence.

    With `gaps` each reports for one run of years, half of the record on average. A third of them
    have a slow `drift` of their own, as stations that are moved do.
    """
    rng = np.random.default_rng(seed)
    noise = np.column_stack([red_noise(rng, n, each) for each in rng.uniform(0.1, 0.6, PLACES)])
    noise += drift * red(rng, n, PLACES, 0.99) * (np.arange(PLACES) % 3 == 0)
    noise *= np.exp(0.5 * rng.normal(size=PLACES))
    values = red(rng, n, 2, 0.6) * [1.2, second] @ WAVES[:2] + noise
    length = rng.uniform(0.1, 1, PLACES) if gaps else np.ones(PLACES)
    since = np.arange(n)[:, None] / n - rng.random(PLACES) * (1 - length)
    return network(np.where((since >= 0) & (since < length), values, np.nan))
