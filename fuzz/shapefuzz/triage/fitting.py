"""Fits conditions to what was seen at some sizes. Nothing is run here."""

import itertools
from collections.abc import Collection, Iterator, Mapping

from hypothesis_onnx.shapes.conditions import FALSE, Condition, at_least, at_most, equal, one_of, within
from hypothesis_onnx.shapes.intervals import INFINITY, Intervals
from hypothesis_onnx.shapes.sizes import variable

LONGEST_PERIOD = 64

# For each size of one dim that was run, whether the fault showed.
Line = Mapping[int, bool]


def turns(line: Line) -> list[tuple[int, int]]:
    """Return each pair of neighbouring sizes between which the answer changes."""
    return [(low, high) for low, high in itertools.pairwise(sorted(line)) if line[low] != line[high]]


def with_hidden_sizes(line: Line, hidden: Collection[int]) -> Line:
    """Return a line in which the hidden sizes inside a turn count as showing the fault, since they did not pass."""
    widened = dict(line)
    for low, high in turns(line):
        widened.update({size: True for size in hidden if low < size < high})
    return widened


def as_ranges(label: str, line: Line) -> Condition:
    """Return the ranges in which the fault showed. The first and the last answer are taken to go on without end."""
    if not line:
        return FALSE
    starts = [-INFINITY, *(high for _, high in turns(line))]
    shows = line[min(line)]
    spans = []
    for start, following in itertools.pairwise([*starts, INFINITY]):
        if shows:
            spans.append((start, following - 1))
        shows = not shows
    return within(variable(label), Intervals.of(spans))


def as_period(label: str, line: Line) -> Condition | None:
    """Return a condition that repeats with the shortest period that fits the runs, or None if none does.

    Sizes under the period need not follow it, and are listed. The runs must reach past twice the period.
    """
    size = variable(label)
    for period in range(2, LONGEST_PERIOD + 1):
        answers = {(value % period, shows) for value, shows in line.items() if value >= period}
        residues_seen = {residue for residue, _ in answers}
        has_one_answer_each = len(answers) == len(residues_seen) == period
        if has_one_answer_each and max(line) > 2 * period:
            early = [value for value, shows in line.items() if shows and value < period]
            residues = [residue for residue, shows in answers if shows]
            return one_of(size, early) | (at_least(size, period) & one_of(size % period, residues))
    return None


def relations(first: str, second: str, failing: Mapping[str, int]) -> Iterator[Condition]:
    """Yield guesses at how two dims bring a fault on together.

    The failing input is the smallest, so a limit on a sum or a product lies right below it.
    """
    one, other = variable(first), variable(second)
    yield equal(one, other)
    yield ~equal(one, other)
    yield ~at_most(one, other)
    yield ~at_most(other, one)
    yield at_least(one + other, failing[first] + failing[second])
    yield at_least(one * other, failing[first] * failing[second])
    yield at_most(one * other, failing[first] * failing[second])
