"""The ranges of sizes that users type, as in `1..32`, `1..`, `1,8` and `32..1024:32`."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.shapes.conditions import Condition, any_of, in_range
from hypothesis_onnx.shapes.sizes import Size

_SPAN = re.compile(r"(?P<low>\d{1,12})?(?:(?P<dots>\.\.)(?P<high>\d{1,12})?(?::(?P<step>\d{1,12}))?)?", re.ASCII)
_BOUND = re.compile(r"(?P<sign>[<>])(?P<equals>=?)(?P<size>\d{1,12})", re.ASCII)
_SPACED = re.compile(r"(?<=\d)\s+(?=\d)")
# A number that may have commas between its thousands, and the dots of a range before or after it.
_GROUPED = re.compile(r"(\.\.\s*)?(?<!\d)([1-9]\d{0,2}(?:,\d{3}){1,3})(?!\d)(\s*\.\.)?", re.ASCII)
_CD_SAMPLE_RATE = 44_100


def require_one_reading(text: str) -> None:
    """Raise ValueError where a comma or a space may part either the items of a list or the digits of one number."""
    if _SPACED.search(text):
        as_list = _SPACED.sub(",", text)
        as_one = _SPACED.sub("", text)
        raise ValueError(f"a space between digits has two readings; write {as_list} for a list, or {as_one}")
    if grouped := _thousands(text):
        items = [str(int(digits)) for digits in grouped.split(",")]
        as_list = text.replace(grouped, ", ".join(items))
        as_one = text.replace(grouped, grouped.replace(",", ""))
        raise ValueError(f"{grouped} has two readings; write {as_one} for one number, or '{as_list}' for a list")


def joined(items: Iterable[str]) -> str:
    """Join a list with commas, and with spaces too if it could otherwise be read as one number."""
    items = list(items)
    tight = ",".join(items)
    return ", ".join(items) if _thousands(tight) else tight


def _thousands(text: str) -> str | None:
    """Return the first stretch with commas that may well be one number.

    Nobody means 8128 by 8,128, so that is a list. But 8,192 is in doubt.
    """
    for dots_before, grouped, dots_after in _GROUPED.findall(text):
        has_leading_zero = ",0" in grouped
        # As a list, 1..1,500 would be a range of one size, and then a size that nobody singles out.
        ends_a_range = dots_before and not dots_after and int(grouped[-3:]).bit_count() > 1
        if has_leading_zero or ends_a_range or _is_customary(int(grouped.replace(",", ""))):
            return str(grouped)
    return None


def _is_customary(size: int) -> bool:
    """Return whether people often write this size: a power of two, three times one, or the sample rate of a CD."""
    power = size // 3 if size % 3 == 0 else size
    return power.bit_count() == 1 or size == _CD_SAMPLE_RATE


class Span(NamedTuple):
    """The sizes low, low + step and so on, up to `high` if there is one."""

    low: int
    high: int | None = None
    step: int = 1

    def nearest(self, size: int) -> int:
        """Return the member that is closest to a size. Of two, it is the larger."""
        steps = max(0, (size - self.low + self.step // 2) // self.step)
        if self.high is not None:
            steps = min(steps, (self.high - self.low) // self.step)
        return self.low + steps * self.step

    def intersection(self, other: "Span") -> "Span | None":
        """Return the sizes that are in both, or None if there are none."""
        step = math.lcm(self.step, other.step)
        # The shared sizes repeat with that step, so the first is among our members within one step.
        start = max(self.low, other.low)
        start += (self.low - start) % self.step
        ours = range(start, start + step, self.step)
        low = next((size for size in ours if (size - other.low) % other.step == 0), None)
        if low is None:
            return None
        highs = [span.high for span in (self, other) if span.high is not None]
        if not highs:
            return Span(low, None, step)
        high = min(highs)
        if high < low:
            return None
        return Span(low, high - (high - low) % step, step)

    def __str__(self) -> str:
        if self.low == self.high:
            return str(self.low)
        text = f"{self.low}.." if self.high is None else f"{self.low}..{self.high}"
        return f"{text}:{self.step}" if self.step > 1 else text


def _parse_span(text: str) -> Span | None:
    """Read one range such as `8`, `1..` or `32..1024:32`, or return None if the text is something else.

    Raises ValueError if it runs backwards or has a step of 0.
    """
    match = _SPAN.fullmatch(text)
    if not match or not (match["low"] or match["high"]):
        return None
    low = int(match["low"] or 0)
    if not match["dots"]:
        return Span(low, low)
    high = int(match["high"]) if match["high"] else None
    if high is not None and high < low:
        raise ValueError(f"the range runs backwards; write {high}..{low}")
    step = int(match["step"] or 1)
    if step == 0:
        raise ValueError("the step must be 1 or more")
    return Span(low, high, step)


def _refuse_comparison(text: str) -> None:
    """Raise ValueError for a text such as `<=32`, with the range that says the same."""
    bound = _BOUND.fullmatch(text)
    if bound is None:
        return
    size = int(bound["size"])
    gap = 0 if bound["equals"] else 1
    as_range = f"1..{size - gap}" if bound["sign"] == "<" else f"{size + gap}.."
    raise ValueError(f"write it as the range {as_range}")


@dataclass(frozen=True)
class SizeSet:
    """The sizes that a dim may have. It is never empty.

    The spans stay as the user wrote them, each with a step of its own, so that the set prints as it was typed.
    """

    spans: tuple[Span, ...]

    @classmethod
    def of(cls, low: int, high: int | None = None, step: int = 1) -> "SizeSet":
        return cls((Span(low, high, step),))

    @classmethod
    def parse(cls, text: str) -> "SizeSet | None":
        """Read a list of ranges, or return None if the text is something else, such as a formula.

        Raises ValueError if it holds no size, or can be read in two ways.
        """
        compact = "".join(text.split())
        _refuse_comparison(compact)
        if not re.search(r"[^\d\s.,:]", text):  # the names in a formula may hold anything
            require_one_reading(text)
        spans = []
        for part in compact.split(","):
            span = _parse_span(part)
            if span is None:
                return None
            spans.append(span)
        return cls(tuple(spans))

    def nearest(self, size: int) -> int:
        """Return the member that is closest to a size. Of two, it is the larger."""
        if len(self.spans) == 1:
            return self.spans[0].nearest(size)
        return min((span.nearest(size) for span in self.spans), key=lambda near: (abs(near - size), -near))

    def intersection(self, other: "SizeSet") -> "SizeSet | None":
        """Return the sizes that are in both, or None if there are none."""
        spans = []
        for ours, theirs in itertools.product(self.spans, other.spans):
            shared = theirs.intersection(ours)
            if shared is not None:
                spans.append(shared)
        return SizeSet(tuple(spans)) if spans else None

    def condition(self, size: Size) -> Condition:
        """Return the condition that a size is one of these."""
        return any_of(in_range(size, *span) for span in self.spans)

    def __contains__(self, size: int) -> bool:
        return self.nearest(size) == size

    @property
    def low(self) -> int:
        return min(span.low for span in self.spans)

    @property
    def high(self) -> int | None:
        """The greatest member, or None if there is no upper end."""
        tops = [span.nearest(span.high) for span in self.spans if span.high is not None]
        return max(tops) if len(tops) == len(self.spans) else None

    def ends(self) -> list[int]:
        """Return the first and the last member of each span, in order."""
        tops = [span.nearest(span.high) for span in self.spans if span.high is not None]
        return sorted({*(span.low for span in self.spans), *tops})

    def __str__(self) -> str:
        return joined(map(str, self.spans))
