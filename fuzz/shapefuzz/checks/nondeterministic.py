"""Does one input give different results?

It is run again with other values in whatever memory a kernel reads without writing it. The allocator puts them there
if it can. Elsewhere they are what the run before has left, which for the case itself was that of another input.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import SMALL_CONSTANT
from shapefuzz.checks import numbers
from shapefuzz.checks.check import Check, Run, Seen, Wording
from shapefuzz.core.verdicts import Caveat, NotChecked, Symptom
from shapefuzz.model.tracing import Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Value
from shapefuzz.runtime.worker.filling import fill_new_memory as fill_new_memory

_REPRO = """\
{% include "checks/difference.py.j2" %}
{{ "nondeterministic.another nondeterministic.fill_new_memory" | source }}


def fault():
    output, feed, run = {{ symptom.output | literal }}, read_feed(), load()
    first = run(feed)[output]
    for turn in range(1, 50):
        if turn in (2, 3):  # a session keeps its memory, so only a new one gets other memory
            fill_new_memory(61 + turn)
            run = load()
        try:
            run(another(feed, turn))
        except Exception:
            pass  # it is run only to stir the memory
        if how := difference(first, run(feed)[output], or_not_finite=True):
            return f"run again, {output} has {how}"
"""
_FLOAT32_TOLERANCE = (1e-5, 1e-4)
# Two draws for a small tensor can agree, and so can two blocks of old memory.
_TURNS_IF_SUSPECT = 4
# From this byte on, a few make ordinary numbers in every float format.
_FILLER = 0x3E


class Drawn(Caveat):
    TEMPLATE = "a random operator explains it; if none is meant, call model.eval() before you export"


@dataclass(frozen=True, kw_only=True)
class Unsteady(Symptom):
    kind: str = "nondeterministic"
    output: str
    tolerance: numbers.Tolerance

    TEMPLATE = "output {output!r} changes when the same input is run again"


def another(feed: Feed, turn: int) -> Feed:
    """The same shapes with other values. Settings, lengths and masks keep theirs."""

    def changed(value: object) -> object:
        if not isinstance(value, np.ndarray) or not value.ndim:
            return value
        if value.dtype.kind == "f" and (value.ndim > 1 or value.size > SMALL_CONSTANT):
            return np.ascontiguousarray(value[..., ::-1] / 2 + value.dtype.type(1 / (1 + turn)))
        is_ids = value.dtype.kind in "iu" and value.ndim > 1 and value.max(initial=0) > 1
        return np.roll(value, turn, -1) if is_ids else value

    return {name: changed(value) for name, value in feed.items()}


def _changed(first: Value, second: Value, limit: numbers.Tolerance) -> bool:
    if (first.shape, first.has_nan, first.has_inf) != (second.shape, second.has_nan, second.has_inf):
        return True
    return numbers.is_array(first) and numbers.is_array(second) and limit.apart(first.data, second.data)


def detect(run: Run, is_suspect: bool = False) -> Seen:
    variant, feed = run.variant, run.feed
    limit, first = numbers.tolerance(run, *_FLOAT32_TOLERANCE), run.outcome.outputs
    drawn = variant.random_values.intersection(first)
    for turn in range(_TURNS_IF_SUSPECT if drawn else 1 + is_suspect):
        if turn:
            variant.run(another(feed, turn))
        if not (again := variant.run(feed, data=True, filler=_FILLER + turn)).ok:
            yield NotChecked("the second run did not finish")
            return
        changed = [name for name, value in again.outputs.items() if _changed(first[name], value, limit)]
        for name in sorted(changed, key=drawn.__contains__):
            yield Unsteady(output=name, tolerance=limit, caveat=Drawn() if name in drawn else None)
        if changed:
            return
        first = again.outputs  # the case's own run may have come back without its values
    if not numbers.has_values(again):
        yield numbers.TOO_LARGE
    elif drawn and sum(getattr(value, "size", 0) for value in feed.values()) <= SMALL_CONSTANT:
        yield NotChecked("draws for so small an input can agree by chance")


def locate(variant: Variant, feed: Feed, symptom: Unsteady) -> Symptom | None:
    if symptom.caveat:
        return dataclasses.replace(symptom, node=_live_draw(variant, feed, symptom.output))
    tracer = Tracer(variant, [symptom.output])
    first = tracer(feed, data=True) or {}
    changed: set[str] = set()
    for turn in range(_TURNS_IF_SUSPECT):
        if symptom.output in changed:
            break
        tracer(another(feed, turn))
        again = tracer(feed, data=True, filler=_FILLER + turn) or {}
        changed |= {
            name for name in first.keys() & again.keys() if _changed(first[name], again[name], symptom.tolerance)
        }
    node = walk_back(variant, symptom.output, changed.__contains__) if symptom.output in changed else None
    if node is not None and numbers.jumps(node, first):  # threads may add up in another order
        return None
    return dataclasses.replace(symptom, node=node.name if node else None)


def _live_draw(variant: Variant, feed: Feed, output: str) -> str | None:
    """The first random node on the way to an output. A Dropout's mode may be an input, so that is asked."""
    upstream = variant.graph.ancestors([output])
    nodes = [node for node in variant.random_nodes if not upstream.isdisjoint(node.output)]
    live = (node for node in nodes if node.op_type != "Dropout" or np.any(feed.get(node.input[2], True)))
    return next((node.name for node in (*live, *nodes)), None)


_WORDING = Wording(
    "one input gives different results",
    "is the first to vary",
    "the model's if a random operator was left in, and otherwise the runtime's: it may read memory that nothing wrote",
)
CHECK = Check(Unsteady.kind, _WORDING, _REPRO, detect, locate, asked="some cases", compares=True)
