"""Reads the range of each dim that PyTorch's exporter records, such as `{s23: VR[1, 8], s27: VR[2, int_oo]}`.

The export is only valid inside these ranges. They are the author's own, or narrower: the exporter cuts a range short
where the source branches on a size. Being inside them promises nothing, since 0 stands for "no minimum was given".

A key is what a range is recorded under. It is a symbol, or a dim that is derived from one, such as `4*s39 + 1`. That
symbol is the derived dim's root.
"""

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from hypothesis_onnx.model.signature import Axis, fed_ports
from hypothesis_onnx.model.torch_symbols import Match, StaleError, match_keys

METADATA_KEY = "pkg.torch.export.ExportedProgram.range_constraints"
# A decoder whose 200 caches each have two symbols of their own needs a fifth of this.
LONGEST_METADATA = 50_000
MOST_RANGES = 1_000
# As much as fits in one line of a report.
LONGEST_QUOTE = 120
# Some releases write the largest int64, or nearly that, for "no upper end".
_ENDLESS = 2**62
# Torch assumes that a symbol is 2 or more while it traces, and records that for a root with no minimum of its own.
ASSUMED_LEAST = 2

_ENTRY = re.compile(r"(?P<key>[^\[\]]{1,200}?): VR\[(?P<low>[^,\[\]]{1,30}), (?P<high>[^,\[\]]{1,30})\](?:, |$)")
_WHOLE_NUMBER = re.compile(r"-?\d+", re.ASCII)
# The symbols of floats and of sizes that the data decides, such as u0, say nothing about the inputs.
_INNER_SYMBOL = re.compile(r"\b(u|zf|zuf)\d+\b")
# The only form that a derived dim can have.
_DERIVED = re.compile(r"(?:(?P<factor>[1-9]\d{0,8})\*)?(?P<root>[^\W\d]\w*)(?: (?P<offset>[+-] \d{1,9}))?")


@dataclass(frozen=True)
class DeclaredRange:
    """The sizes low, low + step and so on. `high` is the last of them, or None if there is no upper end."""

    low: int
    high: int | None = None
    step: int = 1


class ProblemKind(enum.Enum):
    # The text is not a list of ranges.
    DAMAGED = "damaged"
    # The inputs were edited after the export.
    STALE = "stale"
    # It is not certain which range belongs to which dim.
    UNCERTAIN = "uncertain"


@dataclass(frozen=True)
class RangeProblem:
    """Why the file's ranges are not used."""

    kind: ProblemKind
    # The file's own text, cut to one short line of printable characters.
    quoted: str


@dataclass(frozen=True)
class DeclaredRanges:
    """What a file declares. All is empty if it has no ranges, and only `problem` is set if they cannot be used."""

    # Axes that share a name have the same range.
    axes: Mapping[Axis, DeclaredRange] = field(default_factory=dict)
    # The names that occur only inside the names of dims, as h does in 4*h.
    symbols: Mapping[str, DeclaredRange] = field(default_factory=dict)
    problem: RangeProblem | None = None


class _Derived(NamedTuple):
    """A dim that is factor * root + offset."""

    factor: int
    root: str
    offset: int


def read_declared_ranges(model: onnx.ModelProto) -> DeclaredRanges:
    """Return the range of each named axis of the inputs. Bad metadata gives a `problem`, and never an error."""
    texts = [entry.value for entry in model.graph.metadata_props if entry.key == METADATA_KEY]
    if not texts:
        return DeclaredRanges()
    text = str(texts[0])  # protobuf hands back bytes for a string that is not UTF-8
    try:
        ranges = _with_steps(_parse(text))
    except ValueError:
        return _unusable(ProblemKind.DAMAGED, text)
    try:
        matches = match_keys(model, list(ranges))
    except StaleError:
        return _unusable(ProblemKind.STALE, text)
    if matches is None:
        if all(found.low <= ASSUMED_LEAST and found.high is None for found in ranges.values()):
            return DeclaredRanges()  # no range limits anything, so nothing is lost
        return _unusable(ProblemKind.UNCERTAIN, text)

    by_name = {}
    for name, match in matches.items():
        found = _range_of_dim(match, ranges)
        if found is None:
            return _unusable(ProblemKind.UNCERTAIN, text)
        by_name[name] = found
    axes = {axis: by_name[name] for axis, name in _named_axes(model).items()}
    return DeclaredRanges(axes, _ranges_of_roots(by_name))


def carry_declared_ranges(original: onnx.ModelProto, copy: onnx.ModelProto) -> None:
    """Keep the ranges true in an edited copy, whose inputs may have gained or lost dynamic axes.

    They are then written under the names of the copy's dims, and a new dim gets no limits. Ranges that could not be
    used in the original are removed.
    """
    if fed_ports(copy.graph) == fed_ports(original.graph):
        return
    declared = read_declared_ranges(original)
    kept = [entry for entry in copy.graph.metadata_props if entry.key != METADATA_KEY]
    del copy.graph.metadata_props[:]
    copy.graph.metadata_props.extend(kept)

    named_axes = _named_axes(copy)
    by_name = {name: declared.axes[axis] for axis, name in named_axes.items() if axis in declared.axes}
    if not by_name:
        return
    entries = []
    for name in dict.fromkeys(named_axes.values()):
        found = by_name.get(name, DeclaredRange(0))
        entries.append(f"{name}: VR[{found.low}, {'int_oo' if found.high is None else found.high}]")
    copy.graph.metadata_props.add(key=METADATA_KEY, value="{" + ", ".join(entries) + "}")


def _named_axes(model: onnx.ModelProto) -> dict[Axis, str]:
    return {axis: name for port in fed_ports(model.graph) for axis, name in port.dynamic_axes() if name}


def _unusable(kind: ProblemKind, text: str) -> DeclaredRanges:
    """Return no ranges, but the problem, with the start of the metadata quoted."""
    quoted = "".join(letter if letter.isprintable() else " " for letter in text[:LONGEST_QUOTE])
    if len(text) > LONGEST_QUOTE:
        quoted += "..."
    return DeclaredRanges(problem=RangeProblem(kind, quoted))


def _parse(text: str) -> dict[str, DeclaredRange]:
    """Read text such as `{s0: VR[2, 64]}`, and return the range of each key in the order of the text.

    Keys that say nothing about the inputs are left out. Raises ValueError.
    """
    if len(text) > LONGEST_METADATA or not text.startswith("{") or not text.endswith("}"):
        raise ValueError("it is no mapping of a usual length")
    body = text[1:-1]
    ranges: dict[str, DeclaredRange] = {}
    position = 0
    while position < len(body):
        entry = _ENTRY.match(body, position)
        if entry is None or entry["key"] in ranges or len(ranges) == MOST_RANGES:
            raise ValueError("an entry is malformed, repeated or one too many")
        position = entry.end()
        if not _INNER_SYMBOL.search(entry["key"]):
            ranges[entry["key"]] = _parse_range(entry["low"], entry["high"])
    return ranges


def _parse_range(low_text: str, high_text: str) -> DeclaredRange:
    """Read the two ends of `VR[low, high]`, where `int_oo` is infinity. Raises ValueError."""
    low = 0 if low_text == "-int_oo" else max(_parse_end(low_text), 0)
    high = _ENDLESS if high_text == "int_oo" else _parse_end(high_text)
    if high < low or low >= _ENDLESS:
        raise ValueError("the range holds no size")
    return DeclaredRange(low, None if high >= _ENDLESS else high)


def _parse_end(text: str) -> int:
    if not _WHOLE_NUMBER.fullmatch(text):
        raise ValueError("an end is no whole number")
    return int(text)


def _parse_derived(text: str) -> _Derived | None:
    """Read a text such as `4*h + 1`. Return None for a bare name, or for any other form."""
    found = _DERIVED.fullmatch(text)
    if found is None or found["root"] == text:
        return None
    offset = int(found["offset"].replace(" ", "")) if found["offset"] else 0
    return _Derived(int(found["factor"] or 1), found["root"], offset)


def _with_steps(ranges: dict[str, DeclaredRange]) -> dict[str, DeclaredRange]:
    """Narrow the range of each derived key to the sizes that its root can give. Raises ValueError if there are none."""
    stepped = dict(ranges)
    for key, written in ranges.items():
        derived = _parse_derived(key)
        if derived is None:
            continue
        allowed = [_range_of_root(derived, written)]
        if derived.root in ranges:
            root = ranges[derived.root]
            # If a minimum of 2 was the author's, the derived key shows it too.
            allowed.append(DeclaredRange(root.low if root.low > ASSUMED_LEAST else 0, root.high))
        common = _intersection(allowed)
        if common is None:
            raise ValueError("a derived dim contradicts its root")
        low = derived.factor * common.low + derived.offset
        high = None if common.high is None else derived.factor * common.high + derived.offset
        stepped[key] = DeclaredRange(low, high, derived.factor)
    return stepped


def _range_of_root(derived: _Derived, sizes: DeclaredRange) -> DeclaredRange:
    """Return the values of the root that put the derived dim between these ends."""
    rounded_up = -((derived.offset - sizes.low) // derived.factor)
    low = max(rounded_up, 0)
    high = None if sizes.high is None else (sizes.high - derived.offset) // derived.factor
    return DeclaredRange(low, high)


def _range_of_dim(match: Match, ranges: Mapping[str, DeclaredRange]) -> DeclaredRange | None:
    """Return what all the keys of a dim allow, or None if that depends on which reading of the keys is right."""
    possible = [ranges[key] for key in match.possible]
    narrowest = _intersection(possible)
    if len(set(possible)) == 1:
        return narrowest
    certain = _intersection(ranges[key] for key in match.certain)
    return certain if certain == narrowest else None


def _intersection(ranges: Iterable[DeclaredRange]) -> DeclaredRange | None:
    """Return the sizes that are in every range. None if there are none, or if two ranges have steps that differ."""
    ranges = list(ranges)
    # A range with a step holds the sizes that leave one residue when divided by it.
    grids = {(found.step, found.low % found.step) for found in ranges if found.step > 1}
    if len(grids) > 1:
        return None
    step, residue = grids.pop() if grids else (1, 0)
    low = max((found.low for found in ranges), default=0)
    low += (residue - low) % step
    high = min((found.high for found in ranges if found.high is not None), default=None)
    if high is None:
        return DeclaredRange(low, None, step)
    if high < low:
        return None
    return DeclaredRange(low, high - (high - low) % step, step)


def _ranges_of_roots(by_name: Mapping[str, DeclaredRange]) -> dict[str, DeclaredRange]:
    """Return the range of each root that is no dim itself, under the name that it has in the dims' names.

    A root is the name that a derived dim is computed from, as h is for a dim called `4*h`.
    """
    allowed: dict[str, list[DeclaredRange]] = {}
    for name, sizes in by_name.items():
        derived = _parse_derived(name)
        if derived is not None and derived.root not in by_name:
            allowed.setdefault(derived.root, []).append(_range_of_root(derived, sizes))
    roots = {}
    for root, ranges in allowed.items():
        common = _intersection(ranges)
        if common is not None:
            roots[root] = common
    return roots
