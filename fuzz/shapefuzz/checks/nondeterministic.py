"""Does one input give different results?

It is run again with other values in whatever memory a kernel reads without writing it. The allocator puts them there
if it can. Elsewhere they are what an earlier call has left, so such a call is made first.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.space import Feed, has_empty_input
from hypothesis_onnx.model.graph import SMALL_CONSTANT
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.controls import rounding_explains
from shapefuzz.compare.relations import Aligned, BrokenRelation, Call, Comparer, Incomparable, Relation, RunModel
from shapefuzz.compare.run import Run
from shapefuzz.compare.tolerance import Sides, Tolerance, largest_gap
from shapefuzz.core.symptoms import Symptom
from shapefuzz.core.verdicts import NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.tracing import Trace, Tracer, arrays_of, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value

# Two draws for a small tensor can agree by chance, and so can two blocks of old memory.
_TURNS_FOR_A_CLOSE_LOOK = 4
_TURNS_IN_A_SCRIPT = 24
# New memory is filled with this byte or one of the next two. All make ordinary numbers in every float format.
FIRST_FILLER = 0x3E


@dataclass(frozen=True)
class Reruns:
    # How many times the input is run again.
    turns: int
    # The shapes of an ordinary input. An empty input leaves nothing behind, so an earlier call must have these.
    usual_shapes: dict[str, tuple[int, ...]]


def earlier_call(feed: Feed, params: Reruns, turn: int) -> Feed:
    """Return an input to run just before the feed, so that other values are left in memory.

    Floats and ids are changed, differently for each turn. Settings, lengths and masks keep their values.
    """
    is_empty = any(getattr(value, "size", None) == 0 for value in feed.values())
    other = dict(feed)
    for name, value in feed.items():
        if not isinstance(value, np.ndarray) or not value.ndim:
            continue
        if is_empty and name in params.usual_shapes:
            value = np.resize(value if value.size else np.ones(1, value.dtype), params.usual_shapes[name])
        if value.dtype.kind == "f" and (value.ndim > 1 or value.size > SMALL_CONSTANT):
            value = (value[..., ::-1] / 2 + np.sin(turn + np.arange(value.shape[-1]))).astype(value.dtype)
        elif value.dtype.kind in "iu" and value.ndim > 1 and value.max(initial=0) > 1:
            value = np.roll(value, turn, -1)
        other[name] = value
    return other


def derive(feed: Feed, params: Reruns, run: RunModel) -> list[Call]:
    """Run the input, and then again and again. From the second turn on, another input runs just before it."""
    calls = [(feed, run(feed))]
    for turn in range(params.turns):
        filler = FIRST_FILLER + turn % 3
        if turn:
            try:  # noqa: SIM105  (repro.py imports nothing but NumPy)
                run(earlier_call(feed, params, turn), filler=filler)
            except Exception:
                pass  # it is run only to stir the memory
        calls.append((feed, run(feed, filler=filler)))
    return calls


def align(calls: list[Call], output: str, params: Reruns) -> Aligned:
    """The first result, and the first later one that is not the very same."""
    first, *later = (results[output] for _, results in calls)
    others = [result for result in later if result.shape != first.shape or result.tobytes() != first.tobytes()]
    return first, others[0] if others else first


@dataclass(frozen=True, kw_only=True)
class Unsteady(BrokenRelation):
    """An output changes when the same input is run again."""

    kind: str = "nondeterministic"


def detect(run: Run) -> Seen:
    """Yield a symptom for each output that changes when the input is run again.

    A kernel is likeliest to leave its result unwritten when an operand is empty, so that case gets a close look.
    """
    return _detect(run, _TURNS_FOR_A_CLOSE_LOOK if has_empty_input(run.feed) else 1)


def detect_closely(run: Run) -> Seen:
    """Like `detect`, but always with a second turn, in which another input runs just before."""
    return _detect(run, turns=2)


def _detect(run: Run, turns: int) -> Seen:
    """Run the input so many times more, and yield a symptom for each output that changes.

    An output of a random operator gets a close look, and only a warning.
    """
    variant, tolerance = run.variant, run.tolerance(Sides.SAME_SHAPES)
    random_outputs = variant.random_values.intersection(run.outcome.outputs)
    params = Reruns(_TURNS_FOR_A_CLOSE_LOOK if random_outputs else turns, variant.semantics.usual_shapes)
    gaps: dict[str, float] = {}
    try:
        calls = derive(run.feed, params, Comparer(run, tolerance).run)
    except Incomparable as refusal:
        if refusal.outcome:  # without the values, shapes, NaN and infinity can be compared all the same
            gaps = dict.fromkeys(_changed(run.outcome.outputs, refusal.outcome.outputs, tolerance), np.inf)
        yield refusal.as_verdict(SkipReason.RUN_FAILED)
    else:
        _, first_results = calls[0]
        for name in first_results:
            first, later = align(calls, name, params)
            if tolerance.differ(first, later):
                gaps[name] = largest_gap(first, later)

    in_a_script = dataclasses.replace(params, turns=_TURNS_IN_A_SCRIPT)
    for name in sorted(gaps, key=lambda name: name in random_outputs):  # failures first
        warning = WarningReason(Because.RANDOM_OPERATOR) if name in random_outputs else None
        yield Unsteady(output=name, params=in_a_script, tolerance=tolerance, gap=gaps[name], warning=warning)
    if random_outputs and sum(getattr(value, "size", 0) for value in run.feed.values()) <= SMALL_CONSTANT:
        yield NotChecked(SkipReason.FEW_DRAWS)


def _changed(first: Trace, second: Trace, tolerance: Tolerance) -> list[str]:
    return [name for name in first if name in second and _differ(first[name], second[name], tolerance)]


def _differ(first: Value, second: Value, tolerance: Tolerance) -> bool:
    """Whether a value differs between two runs: in shape, in being finite, or in its numbers if those came back."""
    if (first.shape, first.has_nan, first.has_inf) != (second.shape, second.has_nan, second.has_inf):
        return True
    are_whole = isinstance(first.data, np.ndarray) and isinstance(second.data, np.ndarray)
    return are_whole and tolerance.differ(first.data, second.data)


def locate(run: Run, symptom: Unsteady) -> list[Symptom]:
    """Return the symptom with the first node whose result varies, or nothing if rounding explains it."""
    variant, feed, output = run.variant, run.feed, symptom.output
    if symptom.warning:  # a random operator explains it
        return [dataclasses.replace(symptom, node=_first_live_draw(variant, feed, output))]
    tracer = Tracer(variant, [output])
    first = tracer(feed, data=True) or {}
    for turn in range(_TURNS_FOR_A_CLOSE_LOOK):
        filler = FIRST_FILLER + turn % 3
        tracer(earlier_call(feed, symptom.params, turn), filler=filler)
        again = tracer(feed, data=True, filler=filler) or {}
        changed = set(_changed(first, again, symptom.tolerance))
        node = walk_back(variant, output, changed.__contains__) if output in changed else None
        if node is None:
            continue
        if rounding_explains(variant, node, arrays_of(first), arrays_of(again), symptom.tolerance):
            return []  # threads added up in another order, and that tipped a near tie
        return [dataclasses.replace(symptom, node=node.name)]
    return [symptom]


def _first_live_draw(variant: Variant, feed: Feed, output: str) -> str | None:
    """The first random node on the way to an output. A Dropout's mode may be an input, so the feed is asked."""
    upstream = variant.graph.ancestors([output])
    nodes = [node for node in variant.random_nodes if not upstream.isdisjoint(node.output)]
    # A Dropout's third operand says whether it is in training mode.
    live = [node for node in nodes if node.op_type != "Dropout" or np.any(feed.get(node.input[2], True))]
    return next((node.name for node in live or nodes), None)


CHECK = Check(Unsteady.kind, detect, locate, relation=Relation(derive, align), asked="some cases", compares=True)
