"""The geometry of a page's charts: a strip for one dim, a grid for two, and a plot of a quantity by size."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from shapefuzz.core.results import Grid, Ranges

# Lengths are percentages of the strip's width.
_NARROWEST_BAND = 0.25
_ROOM_PER_DIGIT = 1.1
_ROUND_SIZES = (1, 32, 256, 1024, 8, 128, 4096, 16384, 4, 64, 512, 2, 16)
_MOST_GRID_SIZES = 18
# A size that was run with fewer sizes of the other dim would be a nearly empty line of the grid.
_FEWEST_CELLS = 3
_MOST_TICKS = 6


@dataclass(frozen=True)
class Band:
    passed: bool
    low: int
    high: int
    left: float
    width: float


@dataclass(frozen=True)
class Strip:
    bands: list[Band]
    # Each labelled size, with its place.
    ticks: dict[int, float]


def strip(passed: Ranges, failed: Ranges, largest: int) -> Strip:
    """On a logarithmic scale, since small sizes matter as much as large ones."""

    def place(edge: float) -> float:
        return round(100 * math.log1p(edge) / math.log1p(largest + 1), 2)

    bands = []
    for verdict, ranges in ((False, failed), (True, passed)):
        for (low, high), following in itertools.zip_longest(ranges, ranges[1:]):
            # A thin band is widened so that it shows, but never until it joins the next.
            spare = (place(following[0]) - place(low)) / 2 if following else math.inf
            width = round(max(min(_NARROWEST_BAND, spare), place(high + 1) - place(low)), 2)
            bands.append(Band(verdict, low, high, min(place(low), 100 - width), width))
    ends = [size for span in (*passed[:1], *passed[-1:], *passed[1:4]) for size in span]
    ticks: dict[int, float] = {}
    for size in (*ends, largest, 0, *_ROUND_SIZES):
        at = (place(size) + place(size + 1)) / 2
        room = (abs(at - taken) > _ROOM_PER_DIGIT * len(f"{size}{other} ") for other, taken in ticks.items())
        if size <= largest and all(room):
            ticks[size] = round(at, 2)
    return Strip(bands, ticks)


@dataclass(frozen=True)
class Table:
    across: str
    down: str
    columns: list[int]
    # For each size down, whether each size across passed. None was not run.
    rows: dict[int, list[bool | None]]


def table(grid: Grid) -> Table | None:
    verdicts = {(across, down): passed for across, down, passed in grid.cells}
    columns, rows = (_busiest(Counter(pair[axis] for pair in verdicts)) for axis in (0, 1))
    if len(columns) < 2 or len(rows) < 2:
        return None
    cells = {down: [verdicts.get((across, down)) for across in columns] for down in rows}
    return Table(grid.across, grid.down, columns, cells)


def _busiest(cells: Counter[int]) -> list[int]:
    least = min(_FEWEST_CELLS, max(cells.values(), default=0))
    return sorted(size for size, number in cells.most_common(_MOST_GRID_SIZES) if number >= least)


@dataclass(frozen=True)
class Scale:
    """A logarithmic axis, between two powers of its base. Places are percentages."""

    base: int
    low: int
    high: int

    def place(self, value: float | None) -> float:
        """Zero is at the start, and None, which stands for no limit, at the end."""
        power = self.high if value is None else math.log(value, self.base) if value > 0 else self.low
        return round(100 * (max(self.low, power) - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        step = math.ceil((self.high - self.low) / _MOST_TICKS)
        return [self.base**power for power in range(self.low, self.high + 1, step)]


def scale(values: Iterable[float | None], base: int) -> Scale:
    powers = [math.log(value, base) for value in values if value] or [0]
    low = math.floor(min(powers))
    return Scale(base, low, max(low + 1, math.ceil(max(powers))))
