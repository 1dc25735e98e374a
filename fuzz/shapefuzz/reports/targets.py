"""The notes on where a model ran, and on what came of comparing it."""

import math
from collections.abc import Mapping, Sequence

from hypothesis_onnx.errors import listing
from hypothesis_onnx.inputs.space import Space
from hypothesis_onnx.shapes.conditions import FALSE, TRUE, Condition
from shapefuzz.core.comparison import Comparison, LostSize, RunTimes
from shapefuzz.core.text import count, first_of, shortened
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.reports.checks import reason_text
from shapefuzz.reports.filling import Filler
from shapefuzz.reports.rules import limits_text

CHANGES_UNKNOWN = "lost and gained sizes are not known, since a formula is not proved"
_MOST_NAMED = 5
# A run of fewer seconds is mostly overhead.
_SHORTEST_TIMED = 0.001


def found_elsewhere(target: str, python: str | None) -> str:
    return f"{target} was found in the active environment, and ran in {python}."


def placement_unknown(provider: str, version: str) -> str:
    return f"ONNX Runtime {version} does not say which nodes {provider} left to the CPU; 1.24 and newer do."


def left_to_cpu(provider: str, nodes: Sequence[tuple[str, str]]) -> str:
    """Each node is given by its operator and its name."""
    if not nodes:
        return f"{provider} left no node to the CPU."
    named = first_of([f"{op} {name!r}" for op, name in nodes], _MOST_NAMED)
    return f"{provider} left {count(len(nodes), 'node')} to the CPU: {named}."


def moved_channels(shapes: Mapping[str, Sequence[int | None]]) -> str:
    moved = ", ".join(Filler().format("{0!r} is {1}", name, shape) for name, shape in shapes.items())
    return f"The converted file has its channels last ({moved}). That is usual, and was mapped."


def uncomparable_outputs(names: Sequence[str]) -> str:
    return f"Outputs that are random or no tensors were not compared: {listing(names)}."


def errors_text(comparison: Comparison, errors: Sequence[float]) -> str:
    """Say how far the outputs were from the reference's, as a share of those."""
    compared = f"compared with {comparison.reference} at {count(comparison.compared, 'input shape')}"
    finite = [error for error in errors if math.isfinite(error)]
    if not finite:
        return compared
    largest = "largest error" if len(finite) == len(errors) else "largest error that a number measures"
    return f"{compared}, {largest} {max(finite):.2g} (a failure starts at {comparison.line:g})"


def changes_text(lost: Condition, gained: Condition, space: Space) -> str:
    """Say which sizes the model has lost and gained against the file that it is compared with."""
    changes = []
    for verb, sizes in (("lost", lost), ("gained", gained)):
        if sizes != FALSE:
            changes.append(f"{verb} the sizes where {limits_text(sizes, space)}")
    return "; ".join(changes) or "no size lost or gained"


def times_text(times: RunTimes) -> str:
    if max(times) < _SHORTEST_TIMED:
        return "both are too quick to time"
    return f"it takes {times.ratio:.2f} times as long"


def lost_size_text(lost: LostSize, space: Space) -> str:
    if lost.old_limit == TRUE:
        return f"this size is lost: {lost.other.title} has no such limit"
    return f"this size is lost: {lost.other.title} runs where {limits_text(lost.old_limit, space)}"


def not_compared_note(
    reasons: Sequence[tuple[NotChecked, int]], random: Sequence[str], no_tensors: Sequence[str]
) -> str:
    """Say which input shapes and which outputs were never compared with the reference, and why.

    `reasons` has each reason for which input shapes could not be compared, with their number.
    """
    sentences = []
    for verdict, number in reasons:
        sentences.append(f"{count(number, 'input shape')} could not be compared: {reason_text(verdict)}.")
    for why, names in (("a random operator has a say", random), ("one side gives no tensor", no_tensors)):
        if names:
            named = first_of([repr(shortened(name)) for name in names], _MOST_NAMED)
            sentences.append(f"Never compared, since {why}: {named}.")
    return " ".join(sentences)
