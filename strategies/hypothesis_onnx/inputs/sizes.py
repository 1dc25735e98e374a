"""Sets of sizes, as in `1..32`, `1..`, `1,8` and `32..1024:32`."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_SPAN = re.compile(r"(\d{1,12})?(?:(\.\.)(\d{1,12})?(?::(\d{1,12}))?)?", re.ASCII)
_BOUND = re.compile(r"([<>])(=?)(\d{1,12})", re.ASCII)
_SPACED = re.compile(r"(?<=\d)\s+(?=\d)")
# A number that may have commas between its thousands, and the dots of a range before or after it.
_GROUPED = re.compile(r"(\.\.\s*)?(?<!\d)([1-9]\d{0,2}(?:,\d{3}){1,3})(?!\d)(\s*\.\.)?", re.ASCII)
_CD_SAMPLE_RATE = 44_100


def require_one_reading(text: str) -> None:
    """Raises ValueError where a comma or a space may part either the items of a list or the digits of one number."""
    if _SPACED.search(text):
        as_list, as_one = _SPACED.sub(",", text), _SPACED.sub("", text)
        raise ValueError(f"a space between digits has two readings; write {as_list} for a list, or {as_one}")
    if grouped := _thousands(text):
        parts = [int(part) for part in grouped.split(",")]
        as_list, as_one = (
            text.replace(grouped, ", ".join(map(str, parts))),
            text.replace(grouped, grouped.replace(",", "")),
        )
        raise ValueError(f"{grouped} has two readings; write {as_one} for one number, or '{as_list}' for a list")


def joined(items: Iterable[str]) -> str:
    """A list that has only one reading."""
    items = list(items)
    return (", " if _thousands(",".join(items)) else ",").join(items)


def _thousands(text: str) -> str | None:
    """The first stretch that may well be one number. Nobody means 8128 by 8,128, while 8,192 is in doubt."""
    for ends_range, grouped, starts_range in _GROUPED.findall(text):
        whole, last = int(grouped.replace(",", "")), int(grouped[-3:])
        is_usual = (
            whole == _CD_SAMPLE_RATE or whole.bit_count() == 1 or (whole % 3 == 0 and (whole // 3).bit_count() == 1)
        )
        if ",0" in grouped or is_usual or (ends_range and not starts_range and last.bit_count() > 1):
            return str(grouped)
    return None


class Span(NamedTuple):
    low: int
    high: int | None = None
    step: int = 1

    def nearest(self, size: int) -> int:
        steps = max(0, (size - self.low + self.step // 2) // self.step)
        if self.high is not None:
            steps = min(steps, (self.high - self.low) // self.step)
        return self.low + steps * self.step

    def intersection(self, other: "Span") -> "Span | None":
        step = math.lcm(self.step, other.step)
        start = max(self.low, other.low)
        start += (self.low - start) % self.step
        shared = (size for size in range(start, start + step, self.step) if (size - other.low) % other.step == 0)
        low = next(shared, None)
        high = min((span.high for span in (self, other) if span.high is not None), default=None)
        if low is None or (high is not None and high < low):
            return None
        return Span(low, None if high is None else high - (high - low) % step, step)

    def __str__(self) -> str:
        if self.low == self.high:
            return str(self.low)
        return f"{self.low}..{'' if self.high is None else self.high}" + (f":{self.step}" if self.step > 1 else "")


@dataclass(frozen=True)
class SizeSet:
    spans: tuple[Span, ...]

    @classmethod
    def of(cls, low: int, high: int | None = None, step: int = 1) -> "SizeSet":
        return cls((Span(low, high, step),))

    @classmethod
    def parse(cls, text: str) -> "SizeSet | None":
        """None when the text is not of this form; ValueError when it holds no size, or can be read in two ways."""
        if bound := _BOUND.fullmatch("".join(text.split())):
            size, gap = int(bound[3]), 0 if bound[2] else 1
            raise ValueError(f"write it as the range {f'1..{size - gap}' if bound[1] == '<' else f'{size + gap}..'}")
        if not re.search(r"[^\d\s.,:]", text):  # the names in a formula may hold anything
            require_one_reading(text)
        spans = []
        for part in "".join(text.split()).split(","):
            match = _SPAN.fullmatch(part)
            if not match or not (match[1] or match[3]):
                return None
            low = int(match[1] or 0)
            high = int(match[3]) if match[3] else None if match[2] else low
            if high is not None and high < low:
                raise ValueError(f"the range runs backwards; write {high}..{low}")
            if match[4] and not int(match[4]):
                raise ValueError("the step must be 1 or more")
            spans.append(Span(low, high, int(match[4] or 1)))
        return cls(tuple(spans))

    def nearest(self, size: int) -> int:
        if len(self.spans) == 1:
            return self.spans[0].nearest(size)
        return min((span.nearest(size) for span in self.spans), key=lambda near: (abs(near - size), -near))

    def intersection(self, other: "SizeSet") -> "SizeSet | None":
        spans = tuple(filter(None, (theirs.intersection(ours) for ours in self.spans for theirs in other.spans)))
        return SizeSet(spans) if spans else None

    def __contains__(self, size: int) -> bool:
        return self.nearest(size) == size

    @property
    def low(self) -> int:
        return min(span.low for span in self.spans)

    @property
    def high(self) -> int | None:
        tops = [span.nearest(span.high) for span in self.spans if span.high is not None]
        return max(tops) if len(tops) == len(self.spans) else None

    def ends(self) -> list[int]:
        tops = [span.nearest(span.high) for span in self.spans if span.high is not None]
        return sorted({*(span.low for span in self.spans), *tops})

    def __str__(self) -> str:
        return joined(map(str, self.spans))
