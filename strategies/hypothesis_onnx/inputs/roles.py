"""What an input's values mean, and which value patterns follow from that.

A pattern is a name, or a name and an argument: `normal`, `fill=5`, `spike=77`, `framed=1,2`, `sample=0`.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.ops.values import Kind
from hypothesis_onnx.shapes.sizes import Size, text, variable

LEFT_PADDED = "left-padded"
# The pattern of positions that count on from the cache, as in generation.
ONWARD = "onward"
EXTREME = "extreme magnitudes"
_GUESSED = "a guessed value"
# For each kind: the ordinary patterns, default first; then the others, mildest first, with what makes them unusual.
_PATTERNS: dict[Kind, tuple[tuple[str, ...], dict[str, str]]] = {
    "real": (
        ("normal", "blank", "image", "fill=0.5", "fill=1", "sparse", "uneven", "small"),
        {"pixels": EXTREME, "large": EXTREME},
    ),
    "positive": (("image", "fill=0.5", "fill=1"), {"blank": "a zero"}),
    "boxes": (("boxes",), {"blank": "a box of no size", "normal": "swapped corners"}),
    "scalar parameter": (("fill=1", "random"), {"fill=0": "a zero"}),
    "conditioning": (("small", "blank"), {}),
    "scales": (("fill=1", "doubled"), {"random": _GUESSED}),
    "axes": (("count",), {}),
    "total": (("highest",), {}),
    "grid": (("grid",), {}),
    "index": (("random", "lowest", "highest"), {}),
    "position": (("count", "random", "lowest", "highest"), {}),
    "mask": (("fill=1", "padded"), {"fill=0": "an all-zero mask", LEFT_PADDED: "a left-padded mask"}),
    "padding": (("fill=0", "padding"), {"fill=1": "a mask that hides everything"}),
    "length": (
        ("highest", "ragged"),
        {"short": "padding in every row", "lowest": "a length far below its dim", "fill=0": "a zero length"},
    ),
    "parts": (("even",), {}),
    "offsets": (("starts",), {"bounds": "an offset at the very end"}),
    "count": (("lowest", "highest", "random"), {"fill=0": "a zero count"}),
    "size": (("highest",), {"lowest": _GUESSED, "fill=0": "a zero size"}),
    "divisor": (("random", "lowest"), {"fill=0": "a zero divisor"}),
    "selector": ((), {}),
    "quantised": (("random", "blank", "highest", "uneven"), {}),
    "text": (("words",), {"blank": "an empty string", "unknown-words": "words outside its vocabulary"}),
    "unknown": (("binary", "fill=1"), {"fill=0": _GUESSED}),
    "range": (("random", "lowest", "highest"), {}),
    "choice": ((), {}),
}
# The kinds for which any number in the range is an ordinary value.
_FREE_IN_RANGE = {"index", "position", "selector", "range", "scalar parameter", "count", "divisor", "quantised", "real"}
_MOST_LANDMARKS = 8
# So many special ids are also tried in pairs, as the first and the last of each row.
_MOST_FRAMING = 3


def split(pattern: str) -> tuple[str, str]:
    """Return a pattern's name and its argument, which may be empty."""
    name, _, argument = pattern.partition("=")
    return name, argument


def number(text: str) -> float:
    """Read a number, as an int if it is written as one, so that a large id stays exact."""
    try:
        return int(text)
    except ValueError:
        return float(text)


def fill(value: float | str) -> str:
    """Return the pattern that gives every element this value."""
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return f"fill={int(value) if whole else value}"


@dataclass(frozen=True)
class Role:
    """What one input's values mean, and the range that they must lie in."""

    kind: Kind
    # Shown by `inspect`. Logic reads `basis`.
    reason: str
    low: float = 0
    high: float = 1
    # A dim that bounds the values as well: they reach at most its size plus `dim_offset`.
    dim: str | None = None
    dim_offset: Size = 0
    # Values that the graph compares the input with; for a selector, choice or text, the values to use.
    landmarks: tuple[float | str, ...] = ()
    # Nodes that use the values as they are.
    users: frozenset[str] = frozenset()
    optional: bool = False
    # The samples that serve as its values, and all that hold it: one is run as it is even where values were stated.
    samples: tuple[int, ...] = ()
    given: tuple[int, ...] = ()
    # Where each place along the last axis has a range of its own, as the columns of a table may.
    columns: tuple[tuple[int, int], ...] = ()
    # Set when running showed that only these patterns are sure to be valid.
    trusted: tuple[str, ...] = ()
    basis: Basis = Basis.PROVED

    @cached_property
    def usual(self) -> tuple[str, ...]:
        """The ordinary patterns, default first."""
        patterns = [f"sample={index}" for index in self.samples]
        if self.trusted:
            patterns += self.trusted
        elif not (self.samples and self.is_guess):  # beside a real sample, a guess is not ordinary
            ordinary, _ = _PATTERNS[self.kind]
            patterns += [*ordinary, *self._landmark_patterns()]
        if self.optional:
            patterns.append("absent")
        return tuple(dict.fromkeys(patterns))

    def _landmark_patterns(self) -> list[str]:
        """Return the patterns that feed the particular values which the graph looks for, or the user listed."""
        if self.kind == "choice":
            fills = [fill(value) for value in self.landmarks]
            return [*fills, "any"] if len(fills) > 1 else fills
        if self.kind in ("selector", "scalar parameter"):
            return [fill(value) for value in self.landmarks]
        if self.kind in ("index", "position"):
            return self._special_id_patterns()
        return []

    def _special_id_patterns(self) -> list[str]:
        """Return the patterns that put the ids which the graph looks for at the ends of each row."""
        marks = [value for value in self.landmarks[:_MOST_LANDMARKS] if self.allows(float(value))]
        frames = list(itertools.permutations(marks[:_MOST_FRAMING], 2))
        frames += [(mark, int(self.high)) for mark in marks[:_MOST_FRAMING]]  # as padding in front does
        spikes = [f"spike={value}" for value in marks]
        return spikes + [f"framed={first},{last}" for first, last in frames]

    @cached_property
    def unusual(self) -> Mapping[str, str]:
        """The patterns outside ordinary use, each with what makes it so."""
        ordinary, odd = _PATTERNS[self.kind]
        # An ordinary pattern is missing from `usual` only where running has shown it to be wrong for this input.
        reasons = dict.fromkeys(ordinary, "values unlike those that passed") | odd
        if self.kind == "unknown":
            for value in self.landmarks[:_MOST_LANDMARKS]:
                reasons[fill(value)] = _GUESSED
        return {pattern: why for pattern, why in reasons.items() if pattern not in self.usual}

    @cached_property
    def patterns(self) -> tuple[str, ...]:
        return (*self.usual, *self.unusual)

    @property
    def is_guess(self) -> bool:
        """Whether the range of its values is only guessed, so that an error on them may be our own mistake."""
        is_named_position = self.kind == "position" and self.basis is Basis.NAMED
        return self.kind in ("unknown", "size", "axes") or self.basis is Basis.GUESSED or is_named_position

    @property
    def takes_numbers(self) -> bool:
        """Whether any number between `low` and `high` is an ordinary value."""
        return self.kind in _FREE_IN_RANGE and not self.trusted and not self.columns

    @property
    def branches(self) -> tuple[str, ...]:
        """Patterns that may each send the model down another path."""
        if self.kind in ("selector", "choice") or (self.kind == "scalar parameter" and self.landmarks):
            return tuple(pattern for pattern in self.usual if pattern not in ("random", "any"))
        return (self.usual[0], "absent") if self.optional else ()

    def allows(self, value: float) -> bool:
        return self.low <= value <= self.high

    def accepts(self, pattern: str) -> bool:
        """Whether a pattern, such as one from a saved recipe, suits this role."""
        if pattern in self.patterns:
            return True
        name, argument = split(pattern)
        if name == "sample":
            return argument in map(str, self.given)
        try:
            return name in ("fill", "spike") and self.takes_numbers and self.allows(number(argument))
        except ValueError:
            return False

    def _end_text(self) -> str:
        """Write the upper end of the values, as a formula such as `length - 1` where a dim sets it."""
        return text(variable(self.dim) + self.dim_offset) if self.dim else str(self.high)

    def _span_text(self) -> str:
        """Write the range of the values, such as `0..99`, or one range for each column."""
        if self.columns and all(low == high for low, high in self.columns):
            return str([low for low, _ in self.columns])
        if self.columns:
            return ", ".join(f"{low}..{high}" for low, high in self.columns) + " by column"
        if isinstance(self.high, float) and not self.dim:
            return f"{self.low:g}..{self.high:g}"
        return f"{self.low}..{self._end_text()}"

    def __str__(self) -> str:
        """The values that the input is fed, in the words that `inspect` shows."""
        span = self._span_text()
        listed = ", ".join(split(fill(value))[1] for value in self.landmarks[:_MOST_LANDMARKS])
        and_listed = f", and {listed}" if listed else ""
        words = {
            "real": "any floats",
            "positive": "positive floats",
            "boxes": "boxes with their corners in order",
            "scalar parameter": f"near 1{and_listed}",
            "conditioning": "small floats",
            "mask": "a 0/1 mask",
            "padding": "a 0/1 mask in which 1 hides",
            "selector": f"one of {listed}",
            "choice": f"one of {listed}",
            "scales": "1, or 2 for the sides",
            "axes": "axes from 0 on",
            "total": f"always {self._end_text()}",
            "grid": f"grids of patches that add up to {self.dim}",
            "text": "words",
            "unknown": f"0 or 1{and_listed}",
            "range": span,
            "quantised": span,
            "index": f"indices {span}",
            "parts": f"lengths that add up to {self.dim}",
            "offsets": f"rising offsets into {self.dim}",
        }
        return words.get(self.kind, f"{self.kind}s {span}")
