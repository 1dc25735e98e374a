"""The notes on where a model ran, and on what came of comparing it."""

import math
from collections.abc import Mapping, Sequence

from hypothesis_onnx.errors import listing
from shapefuzz.core.comparison import Comparison
from shapefuzz.core.text import count, first_of, shortened
from shapefuzz.core.verdicts import NotChecked
from shapefuzz.reports.checks import reason_text
from shapefuzz.reports.filling import Filler

_MOST_NAMED = 5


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


def comparison_note(
    comparison: Comparison,
    errors: Sequence[float],
    unmade: Sequence[tuple[NotChecked, int]],
    random: Sequence[str],
    no_tensors: Sequence[str],
) -> str:
    """`unmade` has each reason for which shapes could not be compared, with their number."""
    sentences = [f"It was compared with {comparison.reference} at {count(comparison.compared, 'input shape')}."]
    if finite := [error for error in errors if math.isfinite(error)]:
        start = "The largest" if len(finite) == len(errors) else "Where a number measures it, the largest"
        sentences.append(f"{start} error was {max(finite):.2g} of the output, and the line is at {comparison.line:g}.")
    sentences += [f"{number} more could not be compared: {reason_text(verdict)}." for verdict, number in unmade]
    for why, names in (("a random operator has a say", random), ("one side gives no tensor", no_tensors)):
        if names:
            named = first_of([repr(shortened(name)) for name in names], _MOST_NAMED)
            sentences.append(f"Never compared, since {why}: {named}.")
    return " ".join(sentences)
