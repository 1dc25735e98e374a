"""Sets of sizes, as in `1..32`, `1..`, `1,8` and `32..1024:32`."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

_SPAN = re.compile(r"(\d{1,12})?(?:(\.\.)(\d{1,12})?(?::(\d{1,12}))?)?", re.ASCII)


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
        """None when the text is not of this form; ValueError when it is, but holds no size."""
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
        return ",".join(map(str, self.spans))
