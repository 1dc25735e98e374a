"""Does the model leave out the end of an input that is longer than the one it was traced with?

It is asked only where the graph shows a cutoff, and only of inputs that reach past it. The end of the input gets other
values, and the fault shows if an output stays exactly as it was.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.semantics.values import Cutoff
from shapefuzz.checks.check import Check, Ports, Seen
from shapefuzz.compare.relations import Comparer, Incomparable, RunModel, judged_outputs, nothing_to_judge
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import Sides
from shapefuzz.core.causes import cause_of_cutoff
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.variant import Variant

# Floats are moved this far, up and down in turn, so that a maximum would notice them as well as a mean.
FLOAT_CHANGE = 4
# A maximum may still pass over one such change by chance, so the end is also moved by these multiples of it.
SCALES = (1, -1, 25, -25)


@dataclass(frozen=True, kw_only=True)
class EndIgnored(Symptom):
    kind: str = "ignored_input"
    output: str
    input: str
    axis: int
    # The least and the greatest id that the input may hold, or None for floats.
    ids: tuple[int, int] | None
    # The longest input that the graph reads to its end.
    longest: int
    # How many entries were changed, and of how many.
    changed: int
    length: int
    # A healthy layer before the node may drop fewer entries than this.
    stride: int = 1


def end_length(length: int, longest: int, stride: int) -> int:
    """Return how many entries to change: the later half of the excess, since a window may overlap the earlier half."""
    return min(length, max(stride, (length - longest + 1) // 2))


def with_other_end(feed: Feed, symptom: EndIgnored, count: int, scale: int = 1) -> Feed:
    """Return the feed with other values in the last entries of the input."""
    array = feed[symptom.input].copy()
    end = np.moveaxis(array, symptom.axis, 0)[array.shape[symptom.axis] - count :]
    end[...] = other_values(end, symptom.ids, scale)
    return {**feed, symptom.input: array}


def other_values(array: Any, ids: tuple[int, int] | None, scale: int = 1) -> Any:
    """Return an array in which every entry has another value: the next of these ids, or else a float well apart."""
    if ids:
        low, high = ids
        return np.where(array < high, array + 1, low).astype(array.dtype)
    change = scale * FLOAT_CHANGE
    return (array + np.resize([change, -change, change], array.shape)).astype(array.dtype)


def is_unchanged(before: Any, after: Any) -> bool:
    return before.shape == after.shape and bool(np.all((before == after) | (before != before)))


def reproduce(feed: Feed, symptom: EndIgnored, run: RunModel) -> str | None:
    """Return a sentence while the end of the input has no effect on the output, though the whole of it has."""
    length = feed[symptom.input].shape[symptom.axis]
    if length <= symptom.longest:
        return None
    count = end_length(length, symptom.longest, symptom.stride)
    result = run(feed)[symptom.output]
    for scale in SCALES[:1] if symptom.ids else SCALES:
        if not is_unchanged(result, run(with_other_end(feed, symptom, count, scale))[symptom.output]):
            return None
    if is_unchanged(result, run(with_other_end(feed, symptom, length))[symptom.output]):
        return None
    return f"{symptom.output} stays the same when the last {count} of {length} entries of {symptom.input} change"


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    return nothing_to_judge(variant) if _cutoffs(variant) else DoesNotApply(SkipReason.NO_CUTOFF)


def _cutoffs(variant: Variant) -> list[Cutoff]:
    return [cutoff for cutoff in variant.semantics.cutoffs if cutoff.node in variant.graph.nodes]


def detect(run: Run) -> Seen:
    """Yield a symptom for each cutoff that this input reaches past, if some output does not notice its end."""
    comparer = Comparer(run, run.tolerance(Sides.SAME_SHAPES))
    is_asked = False
    for cutoff in _cutoffs(run.variant):
        for symptom in _possible_symptoms(run, cutoff):
            is_asked = True
            try:
                shows = reproduce(run.feed, symptom, comparer.run)
            except Incomparable as refusal:
                yield refusal.as_verdict(SkipReason.RUN_FAILED)
                break
            if shows and not _is_silenced_by_another_input(run, symptom, comparer):
                yield symptom
                break
    if not is_asked:
        yield DoesNotApply(SkipReason.NO_SUITABLE_CASE)


def _is_silenced_by_another_input(run: Run, symptom: EndIgnored, comparer: Comparer) -> bool:
    """Whether the end has an effect once the other inputs hold other values. A query of zeros attends to nothing."""
    ranges = run.variant.semantics.data_ranges
    others = {name: other_values(run.feed[name], ids) for name, ids in ranges.items() if name != symptom.input}
    if not others:
        return False
    feed = {**run.feed, **others}
    try:
        result = comparer.run(feed)[symptom.output]
        changed = comparer.run(with_other_end(feed, symptom, symptom.changed))[symptom.output]
    except Incomparable:
        return False
    return not is_unchanged(result, changed)


def _possible_symptoms(run: Run, cutoff: Cutoff) -> list[EndIgnored]:
    """Return the symptom to look for in each output behind a cutoff. There are none if the input is too short."""
    ranges = run.variant.semantics.data_ranges
    name = next((name for name in cutoff.axes if name in ranges), None)
    if name is None or run.feed[name].shape[cutoff.axes[name]] <= cutoff.longest:
        return []
    axis = cutoff.axes[name]
    length = run.feed[name].shape[axis]
    return [
        EndIgnored(
            output=output,
            node=cutoff.node,
            node_is_certain=True,
            cause=cause_of_cutoff(cutoff),
            warning=None if cutoff.is_traced else WarningReason(Because.MAY_READ_ONLY_THE_START),
            input=name,
            axis=axis,
            ids=ranges[name],
            longest=cutoff.longest,
            changed=end_length(length, cutoff.longest, cutoff.stride),
            length=length,
            stride=cutoff.stride,
        )
        for output in _telling_outputs(run, cutoff)
    ]


def _telling_outputs(run: Run, cutoff: Cutoff) -> list[str]:
    """Return the outputs behind a cutoff. Floats are preferred, since a label often stays the same by chance."""
    graph = run.variant.graph
    behind = graph.descendants(graph.outermost(cutoff.node).output, by_value=True)
    outputs = [name for name in judged_outputs(run.variant) if name in behind]
    floats = [name for name in outputs if "float" in str(run.outcome.outputs[name].dtype)]
    return floats or outputs


def locate(run: Run, symptom: EndIgnored) -> list[Symptom]:
    """The graph has named the node already."""
    return [symptom]


CHECK = Check(
    EndIgnored.kind,
    detect,
    locate,
    rules_out,
    reproduce=reproduce,
    asked="some cases",
    compares=True,
    ports=lambda symptom: Ports(inputs=(symptom.input,)),
)
