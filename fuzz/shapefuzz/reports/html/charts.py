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
    """Lay out one dim's sizes on a logarithmic scale, since small sizes matter as much as large ones."""
    bands = [*_bands(failed, False, largest), *_bands(passed, True, largest)]
    # Labels are placed in this order while there is room, so the ends of what passed come first.
    spans = (*passed[:1], *passed[-1:], *passed[1:4])
    ends = [size for span in spans for size in span]
    return Strip(bands, _ticks([*ends, largest, 0, *_ROUND_SIZES], largest))


def _place(edge: float, largest: int) -> float:
    """Return how far along the strip a size begins, as a percentage."""
    return round(100 * math.log1p(edge) / math.log1p(largest + 1), 2)


def _bands(ranges: Ranges, passed: bool, largest: int) -> list[Band]:
    """Return a band on the strip for each range of sizes."""
    bands = []
    for (low, high), following in itertools.zip_longest(ranges, ranges[1:]):
        left = _place(low, largest)
        # A thin band is widened so that it shows, but never until it joins the next.
        spare = (_place(following[0], largest) - left) / 2 if following else math.inf
        least_width, true_width = min(_NARROWEST_BAND, spare), _place(high + 1, largest) - left
        width = round(max(least_width, true_width), 2)
        bands.append(Band(passed, low, high, min(left, 100 - width), width))
    return bands


def _ticks(wanted: list[int], largest: int) -> dict[int, float]:
    """Return the place of each size whose label would not touch an earlier one."""
    ticks: dict[int, float] = {}
    for size in wanted:
        middle = (_place(size, largest) + _place(size + 1, largest)) / 2
        has_room = all(abs(middle - at) > _ROOM_PER_DIGIT * len(f"{size}{other} ") for other, at in ticks.items())
        if size <= largest and has_room:
            ticks[size] = round(middle, 2)
    return ticks


@dataclass(frozen=True)
class Table:
    across: str
    down: str
    columns: list[int]
    # For each size down, whether each size across passed. None was not run.
    rows: dict[int, list[bool | None]]


def table(grid: Grid) -> Table | None:
    """Lay out the pairs of sizes that were run. None if they do not fill two rows and two columns."""
    verdicts = {(across, down): passed for across, down, passed in grid.cells}
    columns = _busiest(Counter(across for across, _ in verdicts))
    rows = _busiest(Counter(down for _, down in verdicts))
    if len(columns) < 2 or len(rows) < 2:
        return None
    # Few cases are run past a limit, but a grid without them would look all clear.
    failed = [cell for cell, passed in verdicts.items() if not passed]
    columns = _with_first_beyond(columns, [across for across, down in failed if down in rows])
    rows = _with_first_beyond(rows, [down for across, down in failed if across in columns])
    cells = {}
    for down in rows:
        cells[down] = [verdicts.get((across, down)) for across in columns]
    return Table(grid.across, grid.down, columns, cells)


def _with_first_beyond(shown: list[int], failed: list[int]) -> list[int]:
    """Return the sizes that are shown, and the smallest larger one that has failed."""
    return shown + sorted(size for size in failed if size > shown[-1])[:1]


def _busiest(cells: Counter[int]) -> list[int]:
    """Return the sizes that were run most often, in order."""
    least = min(_FEWEST_CELLS, max(cells.values(), default=0))
    return sorted(size for size, number in cells.most_common(_MOST_GRID_SIZES) if number >= least)


@dataclass(frozen=True)
class Scale:
    """A logarithmic axis, between two powers of its base. Places are percentages."""

    base: int
    low: int
    high: int

    def place(self, value: float | None) -> float:
        """Return how far along the axis a value stands.

        Zero is at the start, and None, which stands for no limit, at the end.
        """
        if value is None:
            return 100.0
        power = math.log(value, self.base) if value > 0 else self.low
        return round(100 * (max(self.low, power) - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        step = math.ceil((self.high - self.low) / _MOST_TICKS)
        return [self.base**power for power in range(self.low, self.high + 1, step)]


def scale(values: Iterable[float | None], base: int) -> Scale:
    """Return the shortest scale that holds these values."""
    powers = [math.log(value, base) for value in values if value] or [0]
    low = math.floor(min(powers))
    return Scale(base, low, max(low + 1, math.ceil(max(powers))))
