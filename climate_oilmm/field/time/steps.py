"""Time steps: the maps between step numbers and intervals of time, and their inference."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from climate_oilmm.field.time.calendars import DAY, Calendar

# Stamps stored in float32 stray from their places by up to this share of a step.
STAMP_TOLERANCE = 0.01


@dataclass(frozen=True)
class FixedStep:
    """Steps of one length, in seconds or in plain numbers.

    Step k is stamped ``origin + k * step``. Its interval starts `before` earlier and lasts `span`.
    Stamps may stray from their places by the share `tolerance` of a step.
    """

    origin: float
    step: float
    before: float = 0.0
    span: float = 0.0
    regular: bool = True
    tolerance: float = STAMP_TOLERANCE

    def stamps(self, steps: np.ndarray) -> np.ndarray:
        """Give the instants at which steps are stamped."""
        return self.origin + steps * self.step

    def intervals(self, steps: np.ndarray) -> np.ndarray:
        """Give the instants at which steps start and end, as (n, 2)."""
        return (self.stamps(steps) - self.before)[:, None] + np.array([0.0, self.span])

    def locate(self, instants: np.ndarray) -> np.ndarray:
        """Give the steps whose intervals hold instants, or fractions where there are none."""
        steps = (instants - self.origin) / self.step
        if not self.regular:
            return steps
        if self.span == self.step:
            return np.floor(steps + self.before / self.step + 1e-9)
        middle = steps + (self.before - self.span / 2) / self.step
        near = abs(middle - middle.round()) <= self.tolerance + self.span / self.step / 2
        return np.where(near, middle.round(), steps) + 0.0

    def locate_stamps(self, instants: np.ndarray) -> np.ndarray:
        """Give the steps of instants that may follow these steps' own stamping convention."""
        steps = (instants - self.origin) / self.step
        if self.regular and (abs(steps - steps.round()) <= self.tolerance).all():
            return steps.round() + 0.0
        return self.locate(instants)


@dataclass(frozen=True)
class MonthStep:
    """Steps of whole calendar months, with the methods of `FixedStep`.

    The interval of step k starts with the month ``origin + k * step`` and lasts `span` months.
    Its stamp lies in a window of `window_length` months that starts `window_start` months into
    the interval: at `fraction` of the window, put back to midnight if `whole_day`, plus `offset`
    seconds. That covers month starts, ends and middles, and stamps at the end of the interval.
    """

    calendar: Calendar
    origin: int
    step: int
    span: int
    window_start: int = 0
    window_length: int = 1
    fraction: float = 0.0
    whole_day: bool = False
    offset: float = 0.0
    regular: bool = True

    def first_months(self, steps: np.ndarray) -> np.ndarray:
        """Give the months with which steps start."""
        return self.origin + np.floor(steps * self.step + 1e-9).astype(np.int64)

    def stamps(self, steps: np.ndarray) -> np.ndarray:
        months = self.first_months(steps) + self.window_start
        start = self.calendar.month_start(months)
        into = self.fraction * (self.calendar.month_start(months + self.window_length) - start)
        return start + (into // DAY * DAY if self.whole_day else into) + self.offset

    def intervals(self, steps: np.ndarray) -> np.ndarray:
        return self.calendar.month_start(self.first_months(steps)[:, None] + [0, self.span])

    def locate(self, instants: np.ndarray) -> np.ndarray:
        # With one value a year, a date outside its season means the value of that calendar year.
        early = max(0, min(self.origin % 12, self.step - self.span)) if self.step % 12 == 0 else 0
        months = self.calendar.month_of(instants)
        if self.span > self.step:
            # Running means overlap, and a month means the one that is centred on it.
            early = -((self.span - self.step) // 2)
            months = self.calendar.month_of(instants - 7 * DAY * (self.span % 2 == 0))
        return ((months - self.origin + early) // self.step).astype(np.float64)

    def locate_stamps(self, instants: np.ndarray) -> np.ndarray:
        first = self.stamps(np.zeros(1))
        steps = np.round((instants - first) / (self.step * self.calendar.year / 12)) + 0.0
        if (abs(self.stamps(steps) - instants) <= DAY / 24).all():
            return steps
        return self.locate(instants)


TimeStep = FixedStep | MonthStep


def infer_time_step(stamps: np.ndarray, bounds: Any, calendar: Calendar | None) -> TimeStep:
    """Find the time step of sorted, distinct instants and any (n, 2) bounds."""
    # Float32 days since 1900 come in multiples of 5.6 minutes, so they miss whole hours.
    gaps = np.round(np.diff(stamps) * 128).astype(np.int64) if calendar else 0
    quantum = np.gcd.reduce(gaps) / 128
    for unit in (3600, 1800, 900, 600, 300):
        rounded = np.round(stamps / unit) * unit
        error = abs(stamps - rounded).max()
        if 0 < error < 0.99 * quantum < unit / 2.5 and np.diff(rounded).all():
            edges = None if bounds is None else np.round(bounds / unit) * unit
            time_step = _infer_from_exact_stamps(rounded, edges, calendar)
            if isinstance(time_step, FixedStep) and time_step.regular:
                return replace(time_step, tolerance=max(STAMP_TOLERANCE, quantum / time_step.step))
    return _infer_from_exact_stamps(stamps, bounds, calendar)


def _infer_from_exact_stamps(
    stamps: np.ndarray, bounds: Any, calendar: Calendar | None
) -> TimeStep:
    starts, ends = (stamps, stamps) if bounds is None else bounds.T
    before = float(np.median(stamps - starts))
    span = float(np.median(ends - starts))
    step, regular = _step_length(stamps, span or (DAY if calendar else 1.0))
    origin = float(stamps[0])
    if calendar is None:
        return FixedStep(origin, step, before, span, regular)

    middles = (starts + ends) / 2
    typical = float(np.median(np.diff(middles))) if len(stamps) > 1 else step
    if typical >= 27.5 * DAY:
        # Steps of exactly 28 or 30 days slide through the months, and are not months.
        slides = regular and step > 20 * DAY and _slides(stamps, step, calendar)
        if not slides and (monthly := _month_step(stamps, middles, span, calendar)):
            return monthly
    near_daily = abs(typical / DAY - 1) < 0.2 and not (regular and step > 0.8 * DAY)
    if near_daily and (np.diff(middles // DAY) > 0).all():
        # Daily values whose hour of observation moves.
        step = DAY
        regular = True
    candidates = (max(round(step / unit), 1) * unit for unit in (3600.0, 60.0, 1.0))
    reach = STAMP_TOLERANCE * step**2 / (np.ptp(stamps) + step)
    step = next((whole for whole in candidates if abs(whole - step) <= reach), step)
    if regular and not span and step % DAY == 0:
        origin = round(origin / 60) * 60.0 if np.ptp(stamps % DAY) else origin
        return FixedStep(origin, step, before=origin % DAY, span=step)
    return FixedStep(origin, step, before, span, regular)


def infer_season(middles: np.ndarray, step: float, calendar: Calendar) -> tuple[int, int] | None:
    """Give the first and last dates, as mmdd, of a record that skips the same part of each year."""
    if step > calendar.year / 2.5 or len(middles) < 4:
        return None
    phases = calendar.year_phase(middles)
    order = np.argsort(phases)
    gaps = np.diff(phases[order], append=phases[order[0]] + 1)
    widest = int(gaps.argmax())
    gap = gaps[widest] * calendar.year
    skips = np.count_nonzero(np.diff(middles) >= gap - 2 * DAY)
    if gap < max(1.6 * step, step + 20 * DAY) or skips < (1 if gaps[widest] > 0.5 else 2):
        return None
    ends = middles[order[[(widest + 1) % len(order), widest]]]
    # The margin takes in the days by which steps shift from one year to the next.
    margin = 0.45 * step if step > DAY else 0.0
    first, last = calendar.month_and_day(ends + np.array([-margin, margin]))
    return int(first), 229 if last == 228 else int(last)


def _step_length(stamps: np.ndarray, alone: float) -> tuple[float, bool]:
    """Give the step, and whether every stamp is a whole number of steps from the first."""
    if len(stamps) == 1:
        return alone, True
    gaps = np.diff(stamps)
    typical = float(np.quantile(gaps, 0.5, method="lower"))
    # One stray stamp must not turn the record into a fine lattice that is nearly all holes.
    for guess in (typical, max(float(gaps.min()), typical / 12)):
        counts = np.round(gaps / guess)
        if counts.min() >= 1:
            step = float((stamps[-1] - stamps[0]) / counts.sum())
            if abs((stamps[1:] - stamps[0]) / step - counts.cumsum()).max() <= STAMP_TOLERANCE:
                return step, True
    return typical, False


def _slides(stamps: np.ndarray, step: float, calendar: Calendar) -> bool:
    exact = np.allclose(np.diff(stamps) / step, np.round(np.diff(stamps) / step), 0, 1e-6)
    return bool(exact and len(stamps) > 4 and np.ptp(calendar.split(stamps)[1]) > 1.5 * DAY)


def _month_step(
    stamps: np.ndarray, middles: np.ndarray, seconds: float, calendar: Calendar
) -> MonthStep | None:
    """For intervals of this many `seconds`. None if the stamps keep to no place in the month."""
    span = round(seconds / (calendar.year / 12))
    months = calendar.month_of(middles - max(span - 1, 0) * calendar.year / 24)
    step = int(np.gcd.reduce(np.diff(months))) or span or 1
    if not span:
        span = step if step < 12 else 1
        # A season without bounds starts, is centred or ends as its stamp does within the month.
        share = float(np.median(calendar.split(stamps)[1])) / (31 * DAY)
        months = months - min(int(share * span), span - 1)

    steps = (months - months[0]) / step
    windows = [(int(np.median(calendar.month_of(stamps) - months)), 1), (0, span)]
    errors = {}
    for window, fraction, whole_day in product(windows, (0.0, 1.0, 0.5), (False, True)):
        convention = MonthStep(calendar, int(months[0]), step, span, *window, fraction, whole_day)
        apart = stamps - convention.stamps(steps)
        # Where two conventions were joined, the later one is to be continued.
        offset = float(np.quantile(apart[-24:], 0.5, method="lower"))
        offset = round(offset / 60) * 60.0 if np.ptp(apart[-24:]) else offset
        errors[replace(convention, offset=offset)] = abs(apart - offset)
    best = max(errors, key=lambda convention: np.mean(errors[convention] < 600))
    consecutive = len(months) > 1 and np.diff(months).min() == np.median(np.diff(months)) == 1
    return best if np.mean(errors[best] <= 2 * DAY) >= 0.5 or consecutive else None
