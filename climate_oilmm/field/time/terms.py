"""The terms of the climatology: a constant, harmonics of the year and the day, and a trend."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from climate_oilmm.errors import InputError
from climate_oilmm.field.time.axis import TimeAxis

# With the constant, these give 11 of the 12 degrees of freedom of monthly normals.
ANNUAL_HARMONICS = 5
# The daily cycle rises faster than it falls, which one harmonic cannot follow.
DAILY_HARMONICS = 3
# Later harmonics of the year are shrunk where the data do not support them, as the trend is.
UNSHRUNK_HARMONICS = 2
# In a shorter record, a trend cannot be told from interannual variability.
MIN_TREND_YEARS = 10
# A slope from fewer steps adds more error than it removes.
MIN_TREND_STEPS = 20
# Two calendar years fall a little short of two mean years.
TWO_CYCLES = 1.99
# The first harmonic's prior standard deviation, in those of the anomalies: a strong annual cycle.
HARMONIC_PRIOR_STD = 10.0
# That of harmonic k is smaller by k to this power, as cycles are smooth.
HARMONIC_PRIOR_DECAY = 2.5
# The cycles count as unknown where their error has this many times the anomalies' variance.
MAX_CYCLE_ERROR_VARIANCE = 2.0

Wave = tuple[int, int, bool]


@dataclass(frozen=True)
class Terms:
    """`waves` has (cycles a year, cycles a day, is a sine) for each column after the constant.

    `cyclic` says that the data are taken to have cycles, whether or not any could be fitted.
    `regional` says that trends are drawn toward that of their region, and not toward zero.
    The trend is a line plus any `nonlinear` part: rows of a step, its value there and its error.
    """

    waves: tuple[Wave, ...]
    trend: bool
    centre: float
    span: float
    cyclic: bool
    regional: bool = True
    nonlinear: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def choose(cls, time: TimeAxis, climatology: object, trend: object) -> Terms:
        """`time` has the steps with data."""
        span = float(np.ptp(time.elapsed)) + 1
        harmonics = ANNUAL_HARMONICS
        cyclic = climatology is not None and climatology is not False
        if isinstance(climatology, Integral) and not isinstance(climatology, bool):
            harmonics = int(climatology)
        elif cyclic and climatology is not True and str(climatology) != "auto":
            harmonics = -1
        if harmonics < 0:
            raise InputError(
                "climatology must be 'auto', False, or a number of harmonics of the year, "
                f"not {climatology!r}."
            )
        if isinstance(trend, str) and trend == "auto":
            trend = span >= max(MIN_TREND_YEARS * (time.steps_per_year or 0), MIN_TREND_STEPS)
        elif trend not in (True, False, None):
            raise InputError(f"trend must be 'auto', True or False, not {trend!r}.")
        waves = _waves(time, span, harmonics) if cyclic else ()
        every = cls(waves, bool(trend), float(time.elapsed.mean()), span, cyclic and harmonics > 0)
        return replace(every, waves=every._distinguishable(time))

    def _distinguishable(self, time: TimeAxis) -> tuple[Wave, ...]:
        """One season a year, or a short record, cannot tell every harmonic from the others."""
        design = self.design(time)
        basis = design[:, :1] / np.sqrt(len(time))
        kept: list[Wave] = []
        for wave, column in zip(self.waves, design.T[1:], strict=False):
            new = column - basis @ (basis.T @ column)
            if np.mean(new**2) > 1e-3 and len(kept) + 1 < len(time) / 3:
                basis = np.column_stack([basis, new / np.linalg.norm(new)])
                kept.append(wave)
        return tuple(kept)

    def left_out(self, time: TimeAxis) -> tuple[Wave, ...]:
        """The waves that these steps show, but that the caller chose to leave in the data."""
        if self.cyclic:
            return ()
        usual = Terms.choose(time, "auto", trend=False)
        return tuple(wave for wave in usual.waves if wave not in self.waves)

    def unknown(self, seen: TimeAxis, time: TimeAxis) -> np.ndarray:
        """Which times lie in a season, or at an hour, that the steps `seen` say too little of."""
        others = _waves(seen, self.span, ANNUAL_HARMONICS) if self.cyclic else ()
        others = tuple(wave for wave in others if wave not in self.waves)
        every = replace(self, waves=self.waves + others, trend=False)
        # The waves that were fitted have no prior, and the others have only that.
        orders = np.array([abs(yearly) + daily for yearly, daily, _ in others])
        prior = np.r_[np.zeros(self.n_cycles), orders**HARMONIC_PRIOR_DECAY / HARMONIC_PRIOR_STD]
        root = np.linalg.qr(np.vstack([every.design(seen), np.diag(prior)])).R
        variance = np.sum(np.linalg.solve(root.T, every.design(time).T) ** 2, axis=0)
        return variance > MAX_CYCLE_ERROR_VARIANCE

    def out_of_season(self, seen: TimeAxis, time: TimeAxis) -> np.ndarray:
        """With no annual cycle: times half a month from any data, and well past their season."""
        year = seen.steps_per_year or 0
        if not self.cyclic or year < 2 or self.span >= TWO_CYCLES * year:
            return np.zeros(len(time), bool)
        now, then = (np.exp(2j * np.pi * np.asarray(axis.year_phase)) for axis in (time, seen))
        nearest = seen.steps[np.searchsorted((seen.steps[1:] + seen.steps[:-1]) / 2, time.steps)]
        far = np.abs(now - then.mean()) > 2 * np.sin(np.pi / 8)
        return far & (np.abs(time.steps - nearest) > max(year / 24, 1.5))

    def design(self, time: TimeAxis) -> np.ndarray:
        design = np.ones((len(time), self.n_cycles + self.trend))
        if self.waves:
            yearly, daily, sine = np.transpose(self.waves)
            turns = np.array([time.year_phase, time.day_phase]).T @ [yearly, daily]
            design[:, 1 : self.n_cycles] = np.cos(2 * np.pi * (turns - sine / 4))
        if self.trend:
            line = 2 * (time.elapsed - self.centre) / self.span
            design[:, -1] = line + self.nonlinear_at(time)[0]
        return design

    def nonlinear_at(self, time: TimeAxis) -> np.ndarray:
        """(2, step): the trend's departure from its line, and the standard deviation of that."""
        knots, *columns = np.transpose(self.nonlinear or [(0.0, 0.0, 0.0)])
        return np.array([np.interp(time.elapsed, knots, column) for column in columns])

    @property
    def annual(self) -> int:
        return max((yearly for yearly, daily, _ in self.waves if not daily), default=0)

    @property
    def n_cycles(self) -> int:
        """The number of columns before the trend."""
        return 1 + len(self.waves)

    @property
    def n_seasons(self) -> int:
        return 12 if self.annual else 1

    def seasons(self, time: TimeAxis) -> np.ndarray:
        if not self.annual or time.month is None:
            return np.zeros(len(time), int)
        return time.month.astype(int) - 1

    def frequencies(self, time: TimeAxis) -> np.ndarray:
        """Of each column, in cycles a step."""
        per_year = time.steps_per_year or 1
        per_day = time.steps_per_day or 1
        waves = [yearly / per_year + daily / per_day for yearly, daily, _ in self.waves]
        trend = [0.5 / self.span] if self.trend else []
        return np.array([0.0, *waves, *trend])

    @property
    def harmonics(self) -> dict[tuple[int, int], list[int]]:
        """The columns of each harmonic, by its cycles a year and a day."""
        columns: dict[tuple[int, int], list[int]] = {}
        for column, wave in enumerate(self.waves, start=1):
            columns.setdefault(wave[:2], []).append(column)
        return columns

    @property
    def shrunk_groups(self) -> list[list[int]]:
        """The groups of columns that are shrunk together."""
        groups = [at for (yearly, _), at in self.harmonics.items() if yearly > UNSHRUNK_HARMONICS]
        return [*groups, [self.n_cycles]] if self.trend else groups

    def describe(self, time: TimeAxis) -> str:
        held = {
            f"annual cycle ({self.annual} harmonics)": self.annual,
            "daily cycle": any(daily for _, daily, _ in self.waves),
            "trend": self.trend,
        }
        text = ", ".join(["mean", *filter(held.get, held)])
        per_year = time.steps_per_year or 0
        if not self.annual and self.cyclic and self.span < TWO_CYCLES * per_year:
            text += "; no annual cycle, as the record is under two years"
        return text


def spans_two_years(time: TimeAxis) -> bool:
    """Whether an annual cycle could be told from anomalies. Plain numbers have none."""
    return bool(np.ptp(time.elapsed) + 1 >= TWO_CYCLES * (time.steps_per_year or 0))


def _waves(time: TimeAxis, span: float, harmonics: int) -> tuple[Wave, ...]:
    """Those of the cycles that the record covers twice and its steps resolve, slowest first."""
    per_year = time.steps_per_year or 0
    per_day = time.steps_per_day or 0
    annual = min(harmonics, int(per_year / 2)) if span >= TWO_CYCLES * per_year else 0
    daily = min(DAILY_HARMONICS, int(per_day / 2 + 1e-6)) if span >= TWO_CYCLES * per_day else 0
    pairs = [(k, 0) for k in range(1, annual + 1)] + [(0, k) for k in range(1, daily + 1)]
    if annual and daily:
        # The daily cycle itself follows the season.
        pairs += [(1, 1), (-1, 1)]
    pairs.sort(key=lambda pair: abs(pair[0]) + pair[1])
    return tuple((*pair, sine) for pair in pairs for sine in (False, True))
