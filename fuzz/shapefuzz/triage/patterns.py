"""When does a fault show? Read from the envelope, and from what sets the failing input apart."""

import shlex
from dataclasses import dataclass

from hypothesis_onnx.inputs.recipe import Recipe
from hypothesis_onnx.inputs.roles import split
from hypothesis_onnx.inputs.sizes import SizeSet, Span
from hypothesis_onnx.inputs.space import Dim, Oddity, Space
from shapefuzz.core.faults import NeedsOddInput
from shapefuzz.search.envelope import Envelope, Window
from shapefuzz.triage.joint_limits import joint_limit
from shapefuzz.triage.shrinking import Pair

_MOST_SPANS = 3
_MOST_REFUSALS = 2
# With fewer sizes run than this, as after minimize, a window says nothing.
_FEWEST_VERDICTS = 4
_VALUES = {
    "blank": "is blank",
    "absent": "is left out",
    "lowest": "holds its lowest values",
    "highest": "holds its highest values",
    "large": "holds huge values",
    "pixels": "holds values up to 255",
    "sample": "is your sample",
}


@dataclass(frozen=True)
class Pattern:
    # Follows a symptom, as in "the process dies at batch 0".
    when: str
    # Stands alone, as in "batch works only at 1".
    limit: str | None = None
    accept: str | None = None


def find_pattern(space: Space, envelope: Envelope, pair: Pair, found_nothing: bool) -> Pattern:
    if empty := space.empty_dims(pair.failing):
        needed = [label for label in empty if label in pair.dims] or empty
        return Pattern(f"at {_sizes(pair.failing, needed)}", None, _flag("--dim", needed[0], "1.."))
    if pair.passing is None:
        return Pattern("on every input tried")
    if found_nothing:
        blank = any(pair.failing.patterns[name] == "blank" for name in pair.inputs)
        return Pattern("only when nothing is detected" + ", as on a blank input" * blank)
    if pair.caveat == NeedsOddInput(Oddity("sliver")):
        return Pattern(f"at {_sizes(pair.failing, space.sides)}")
    if pair.dims:
        return _of_sizes(space, envelope, pair)
    if pair.inputs:
        return Pattern("when " + " and ".join(_values(space, name, pair.failing) for name in pair.inputs[:2]))
    return Pattern("on some values")


def _sizes(recipe: Recipe, labels: list[str]) -> str:
    return " and ".join(f"{label}{' ' if label.isidentifier() else ' = '}{recipe.sizes[label]}" for label in labels)


def _flag(flag: str, name: str, spec: object) -> str:
    return f"{flag} {shlex.quote(f'{name}={spec}')}"


def _values(space: Space, name: str, recipe: Recipe) -> str:
    pattern, argument = split(recipe.patterns[name])
    port = next(port for port in space.inputs if port.name == name)
    if pattern == "fill":
        value = {"0": "false", "1": "true"}[argument] if port.type_name == "bool" else argument
        return f"{name!r} is {value}" if port.fixed_count == 1 else f"{name!r} is all {value}"
    if pattern == "framed":
        return f"{name!r} starts with {argument.replace(',', ' and ends with ')}"
    return f"{name!r} " + (
        f"holds {argument}" if pattern == "spike" else _VALUES.get(pattern, f"holds {pattern} values")
    )


def _of_sizes(space: Space, envelope: Envelope, pair: Pair) -> Pattern:
    assert pair.passing
    failing, label = pair.failing, pair.dims[0]
    base = envelope.base_for(failing)
    window = envelope.window(label, base) if base else Window({})
    passes_at = " and ".join(str(pair.passing.sizes[name]) for name in pair.dims)
    plain = Pattern(f"at {_sizes(failing, pair.dims)}, but not at {passes_at}")
    if base is None or len(window.verdicts) < _FEWEST_VERDICTS or pair.symptom.caveat:
        return plain
    if relation := len(pair.dims) == 1 and _relation(space, envelope, pair, window, base):
        return relation
    if joint := joint_limit(space, label, *envelope.sizes_on_either_side(pair.symptom.identity, failing)):
        accept = joint.label and _flag("--dim", joint.label, joint.sizes)
        return Pattern(
            f"when {joint.formula} is {'over' if joint.is_upper else 'under'} {joint.passes}", str(joint), accept
        )
    labels = [name for name in space.sides if label in space.sides and _same_limit(envelope.window(name, base), window)]
    labels = labels or [label]
    together = [name for name in space.dims if name == label or failing.sizes[name] > 1 or name in labels]
    jointly = f"at {_sizes(failing, together)} together" if len(together) > 1 else None
    if not _explains(space, envelope, pair, base):
        return Pattern(jointly) if jointly else plain
    if unmapped := _beyond_a_gap(space, window, failing, label):
        return unmapped
    when, limit = _describe(labels, window)
    if branches := envelope.branch_windows(label):
        limit = _by_branch(labels, branches)
        when += f", with {envelope.setting(base)}"
        window = common_window(list(branches.values()))
    if not _passes_somewhere(window):
        return Pattern(when, limit)
    accept = " ".join(_flag("--dim", name, sizes_to_accept(window, space.dims[name])) for name in labels)
    if jointly and not branches and envelope.overall(label).verdicts.get(failing.sizes[label]):
        return Pattern(jointly, None, accept)  # that size does work, with other sizes of the other dims
    return Pattern(when, limit, accept)


def _beyond_a_gap(space: Space, window: Window, failing: Recipe, label: str) -> Pattern | None:
    """When time ran out between the largest size that passed and the one that fails, neither is called the limit."""
    largest, size, allowed = max(window.sizes(True), default=0), failing.sizes[label], space.dims[label].sizes
    is_mapped = window.period or size - 1 not in allowed or any(largest < other < size for other in window.verdicts)
    if is_mapped or not 0 < largest < size - 1:
        return None
    *lower, last = passing_sizes(window).spans
    offer = SizeSet((*lower, Span(last.low, size - 1)))
    return Pattern(
        f"at {_sizes(failing, [label])}",
        f"{label} fails at {size}, and was seen to work up to {largest}",
        _flag("--dim", label, offer.intersection(allowed) or offer),
    )


def _passes_somewhere(window: Window) -> bool:
    return any(window.sizes(True))


def _explains(space: Space, envelope: Envelope, pair: Pair, base: Recipe) -> bool:
    """Whether every case with this fault has a size that fails by itself too."""
    windows = {name: envelope.window(name, base) for name in space.dims}
    allowed = {name: passing_sizes(window) for name, window in windows.items() if _passes_somewhere(window)}
    if pair.dims[0] not in allowed or pair.failing.sizes[pair.dims[0]] in allowed[pair.dims[0]]:
        return False
    cases = [case for case in envelope.showing(pair.symptom.identity) if case.patterns == base.patterns]
    return all(any(case.sizes[name] not in sizes for name, sizes in allowed.items()) for case in cases)


def _relation(space: Space, envelope: Envelope, pair: Pair, window: Window, base: Recipe) -> Pattern | None:
    """Two dims that must be equal, or must not be."""
    assert pair.passing
    label = pair.dims[0]
    cases = [recipe.sizes for recipe in (pair.failing, *envelope.showing(pair.symptom.identity))]
    passed = [size for size in window.sizes(True) if size > 1] or [1]
    good, _ = envelope.sizes_on_either_side(pair.symptom.identity, pair.failing)
    for other in (name for name in space.dims if name != label):
        first, second = sorted((label, other), key=list(space.dims).index)
        if len({sizes[label] for sizes in cases}) > 1 and all(sizes[label] == sizes[other] for sizes in cases):
            return Pattern(f"when {first} equals {second}")
        moves_along = passed == [base.sizes[other]] and len({s[label] for s in good if s[label] == s[other]}) > 3
        if moves_along and pair.passing.sizes[other] == pair.passing.sizes[label]:
            return Pattern(
                f"unless {first} equals {second}", f"{first} must equal {second}", _flag("--dim", second, first)
            )
    return None


def _same_limit(first: Window, second: Window) -> bool:
    return all(map(_passes_somewhere, (first, second))) and passing_sizes(first) == passing_sizes(second)


def _by_branch(labels: list[str], branches: dict[str, Window]) -> str:
    """The limit of each branch that has one."""
    settings: dict[str, list[str]] = {}
    for setting, window in branches.items():
        if any(window.sizes(False)):
            limit = _describe(labels, window)[1] if _passes_somewhere(window) else "nothing works"
            settings.setdefault(limit, []).append(setting)
    parts = [f"{limit} when {' or '.join(names)}" for limit, names in settings.items()]
    name = " and ".join(labels)
    return ", and ".join(
        [*parts[:1], *(part.removeprefix(f"{name} works ").removeprefix(f"{name} ") for part in parts[1:])]
    )


def common_window(windows: list[Window]) -> Window:
    """The sizes that pass in every branch."""
    sizes = {size for window in windows for size in window.verdicts}
    return Window({size: all(window.covers(size) for window in windows) for size in sizes})


def sizes_to_accept(window: Window, dim: Dim) -> SizeSet:
    """An empty cache is ordinary. For any other dim, a stated 0 would turn its warnings into failures."""
    sizes = passing_sizes(window)
    if dim.kind == "cache" and window.verdicts.get(0) and sizes.spans[0][::2] == (1, 1):
        sizes = SizeSet((Span(0, sizes.spans[0].high), *sizes.spans[1:]))
    return sizes.intersection(dim.sizes) or sizes


def passing_sizes(window: Window) -> SizeSet:
    """The sizes above 0 that pass, left open where no limit was seen. At least one must pass."""
    passed = [size for size in window.sizes(True) if size]
    if period := window.period:
        multiples = [size for size in passed if size % period == 0]
        limited = any(size > multiples[-1] and size % period == 0 for size in window.sizes(False))
        # Short inputs may take another path, on which every size works.
        low, high = window.ranges(True)[0]
        lead = (Span(max(1, low), high),) if high - low > period and high < multiples[-1] else ()
        first = next(size for size in multiples if not lead or size > high)
        return SizeSet((*lead, Span(first, multiples[-1] if limited else None, period)))
    largest = max(window.verdicts)
    return SizeSet(
        tuple(Span(max(1, low), None if high == largest else high) for low, high in window.ranges(True) if high)
    )


def _describe(labels: list[str], window: Window) -> tuple[str, str]:
    """The words for a window, after a symptom and alone."""
    name, (works, needs, be) = (
        " and ".join(labels),
        ("works", "needs", "is") if len(labels) == 1 else ("work", "need", "are"),
    )
    spans = passing_sizes(window).spans
    failed = [size for size in window.sizes(False) if size]
    low, high, _ = spans[0]
    if (step := spans[-1].step) > 1:
        multiple = f"a multiple of {step}" if len(labels) == 1 else f"multiples of {step}"
        multiple += f" when over {high}" * (len(spans) > 1)
        end = f", up to {spans[-1].high}" if spans[-1].high else ""
        return f"unless {name} {be} {multiple}", f"{name} must be {multiple}{end}"
    if len(failed) == 1 and len(spans) > 1 and spans[-1].high is None:
        return f"at {name} {failed[0]}", f"{name} {works} at every size but {failed[0]}"
    if len(spans) > 1:
        listed = ", ".join(map(str, spans[:_MOST_SPANS])) + (" and a few more" if len(spans) > _MOST_SPANS else "")
        return f"unless {name} {be} {listed}", f"{name} {works} only at {listed}"
    if high is None:
        return f"when {name} {be} under {low}", f"{name} {needs} to be at least {low}"
    if low == 1 and high > 1:
        return f"when {name} {be} over {high}", f"{name} {works} up to {high}"
    return f"unless {name} {be} {spans[0]}", f"{name} {works} only at {spans[0]}"
