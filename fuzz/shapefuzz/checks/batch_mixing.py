"""Does a sample's result depend on its neighbours, or on its place in the batch?

The batch is filled with copies of one sample. Every row of the result must then be what that sample got among its
real neighbours. The shape stays the same, so the same kernels run and round alike.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from hypothesis_onnx.analysis import Analysis
from hypothesis_onnx.inputs.space import Feed, Space
from hypothesis_onnx.model.graph import Graph, attribute, reads
from hypothesis_onnx.model.signature import Port
from shapefuzz.checks import numbers
from shapefuzz.checks.check import Check, DoesNotApply, Run, Seen, Wording
from shapefuzz.core.verdicts import NotChecked, Symptom
from shapefuzz.model.tracing import Trace, Tracer, walk_back
from shapefuzz.model.variant import Variant
from shapefuzz.runtime.outcome import Outcome, Value

_REPRO = '''\
{% include "checks/difference.py.j2" %}
{{ "batch_mixing.with_rows batch_mixing.with_a_quiet_row" | source }}


def fault():
    """Fill the batch with copies of one sample. Each row must be what that sample got among its neighbours."""
    output, output_axis = {{ symptom.output | literal }}, {{ symptom.axis | int }}
    input_axes = {{ symptom.inputs | literal }}
    feed, run = read_feed(), load()
{% if symptom.quiet %}
    feed = with_a_quiet_row(feed, input_axes, {{ symptom.quiet | literal }})
{% endif %}
    result = run(feed)[output]
    input_axes = {name: axis for name, axis in input_axes.items() if feed[name] is not None}
    firsts = {name: feed[name][0] if isinstance(feed[name], list) else feed[name] for name in input_axes}
    size = max(np.shape(firsts[name])[axis] for name, axis in input_axes.items())
    for row in range(size if size > 1 else 0):
        copies = run(with_rows(feed, input_axes, [row] * size))[output]
        if how := difference(result.take([row] * size, output_axis), copies):
            return f"in a batch of copies of row {row}, {output} has {how}"
'''
_FLOAT32_TOLERANCE = (1e-5, 1e-4)
# Rows get into each other's places through these, though their values only meet later.
_LAYOUT_OPS = {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
# Where two lists meet in these, each item meets every item of the other. Elsewhere one may pick from the other.
_PAIRING_OPS = {"MatMul", "Gemm", "FusedMatMul", "Einsum", "CDist", "Add", "Sub", "Mul", "Div", "Expand", "Tile"}


class Quantised(numbers.Quantised):
    TEMPLATE = "dynamic quantisation takes one scale from the whole batch, by design"


@dataclass(frozen=True, kw_only=True)
class Mixed(Symptom):
    kind: str = "batch_mixing"
    output: str
    # The batch axis of each input, and of the output.
    inputs: Mapping[str, int]
    axis: int
    row: int
    gap: float
    tolerance: numbers.Tolerance
    # The inputs whose first row was made quiet to bring it out.
    quiet: Mapping[str, str]
    summary: str = "samples in a batch affect each other"

    TEMPLATE = "row {row} of output {output!r} moves by {gap:.2g} when its neighbours change"


@dataclass(frozen=True, kw_only=True)
class Misplaced(Mixed):
    # The first place at which the sample gets another result than it does in the first row.
    place: int
    summary: str = "a sample's result depends on its place in the batch"

    TEMPLATE = "in output {output!r}, copies of one sample differ by {gap:.2g}, first in row {place}"


@dataclass(frozen=True)
class Rows:
    # The inputs in which a row may be "silent" or "short".
    quiet: dict[str, str]
    # The inputs that say where each sample's items lie in another list.
    cutters: list[str]
    # The inputs that have a batch of their own, as texts do beside images.
    other_batches: list[str]
    # All inputs of the user's model. Cases of earlier releases lack them.
    inputs: tuple[str, ...] = ()

    @classmethod
    def of(cls, graph: Graph, space: Space, analysis: Analysis) -> "Rows":
        roles = {name: role for name, role in space.roles.items() if not role.trusted}
        silent = {name: "silent" for name, role in roles.items() if role.kind == "real"}
        short = {name: "short" for name, role in roles.items() if role.kind == "mask"}
        cutters = [name for name, role in space.roles.items() if role.kind in ("parts", "offsets")]
        batches = [name for name, dim in space.dims.items() if dim.kind == "batch" and name != space.batch]
        others = sorted({name for dim in batches for name in space.inputs_of(dim)})
        return cls(silent | short, cutters, others, tuple(space.roles))


def rules_out(variant: Variant) -> NotChecked | None:
    if not variant.batch_axes:
        return NotChecked("no input has a dynamic axis that is known to be the batch")
    if variant.is_all_random:
        return numbers.ALL_RANDOM
    if _unjudged(variant).issuperset(port.name for port in variant.outputs):
        return NotChecked("every output depends on a second list, whose items may belong to the samples")
    return None


def _unjudged(variant: Variant) -> set[str]:
    """Beside random values, those for which a sample picks from another list, as offsets pick from ids."""
    shared = {name for port in variant.inputs if port.name in variant.batch_axes for _, name in port.dynamic_axes()}
    lists = [
        port.name
        for port in variant.inputs
        if port.name not in variant.batch_axes
        if any(axis.position == 0 and (name is None or name not in shared) for axis, name in port.dynamic_axes())
    ]
    if not lists:
        return variant.random_values
    graph = variant.graph
    theirs, ours = graph.descendants(lists), graph.descendants(variant.batch_axes)
    picks = [
        name
        for node in graph.nodes.values()
        if node.op_type not in _PAIRING_OPS and any(name in theirs and name not in ours for name in reads(node))
        if not ours.isdisjoint(reads(node))
        for name in node.output
    ]
    cutters = [name for name in variant.reading(Rows).cutters if name in variant.batch_axes]
    return variant.random_values | graph.descendants([*picks, *cutters])


def with_rows(feed: Feed, axes: Mapping[str, int], rows: Sequence[int]) -> Feed:
    def take(value: object, axis: int) -> object:
        if isinstance(value, list):
            return [take(item, axis) for item in value]
        return value.take(rows, axis) if isinstance(value, np.ndarray) else value

    return {name: take(value, axes[name]) if name in axes else value for name, value in feed.items()}


def with_a_quiet_row(feed: Feed, axes: Mapping[str, int], quiet: Mapping[str, str]) -> Feed:
    """A floor that follows the loudest row shows only in a silent one, and a shared mask only beside a short one."""
    made = feed | {name: feed[name].copy() for name in quiet}
    for name, manner in quiet.items():
        row = np.moveaxis(made[name], axes[name], 0)[0]
        row[..., (row.shape[-1] + 1) // 2 if manner == "short" else 0 :] = 0
    return made


def _rows(variant: Variant, feed: Feed, rows: Sequence[int]) -> Feed:
    return with_rows(feed, variant.batch_axes, rows)


def _quiet(variant: Variant, feed: Feed) -> dict[str, str]:
    """An input that a reduction made of an inner value may be silent too."""
    manners, own = variant.reading(Rows).quiet, variant.reading(Rows).inputs
    arrays = {name: feed[name] for name in variant.batch_axes if isinstance(feed.get(name), np.ndarray)}
    return {
        name: manners.get(name, "silent")
        for name, array in arrays.items()
        if array.ndim > 1 and (name in manners or (name not in own and array.dtype.kind == "f"))
    }


def _batch_size(variant: Variant, feed: Feed) -> int:
    values = [(feed.get(name), axis) for name, axis in variant.batch_axes.items()]
    arrays = [(value[0] if isinstance(value, list) and value else value, axis) for value, axis in values]
    sizes = {array.shape[axis] for array, axis in arrays if isinstance(array, np.ndarray)}
    return sizes.pop() if len(sizes) == 1 else 0


def detect(run: Run) -> Seen:
    variant, feed, outcome, _ = run
    if (size := _batch_size(variant, feed)) < 2:
        yield DoesNotApply("a lone sample has no neighbour")
        return
    if not numbers.has_values(outcome):
        yield numbers.TOO_LARGE
        return
    if not any(_axes_as_long_as(value, size) for value in outcome.outputs.values()):
        yield NotChecked("no output has an axis as long as the batch")
        return
    if all(numbers.is_alike_along(feed.get(name), axis) for name, axis in variant.batch_axes.items()):
        yield NotChecked("the samples are all alike, so it would not show if they mixed")  # unless a fault shows
    if _is_plainly_sound(run, size):
        return
    last = variant.run(_rows(variant, feed, [size - 1] * size), data=True)
    control = numbers.Control(variant, feed)
    yield from _differences(run, control, last, size - 1, {})
    if quiet := _quiet(variant, feed):
        feed = with_a_quiet_row(feed, variant.batch_axes, quiet)
        run = run._replace(feed=feed, outcome=variant.run(feed, data=True))
        control = numbers.Control(variant, feed)
        yield from _differences(run, control, last, size - 1, quiet)
    first = variant.run(_rows(variant, feed, [0] * size), data=True)
    yield from _differences(run, control, first, 0, quiet)
    if not (last.ok or first.ok):
        yield NotChecked("the model refuses a batch of copies")


def _is_plainly_sound(run: Run, size: int) -> bool:
    """Clears most models in half the work: a quiet sample runs alone, and then among copies of the last one."""
    variant, feed, outcome, _ = run
    feed, limit = with_a_quiet_row(feed, variant.batch_axes, _quiet(variant, feed)), _tolerance(run)
    order = [size - 1, 0, *[size - 1] * (size - 2)]
    among, alone = (variant.run(_rows(variant, feed, rows), data=True) for rows in (order, [0]))

    def agrees(name: str, axis: int) -> bool:
        own, got, lone = (side.outputs[name].data for side in (outcome, among, alone))
        if got.shape != own.shape or lone.shape != own.take([0], axis).shape:
            return False
        return not limit.exceeded(np.concatenate([lone, own.take(range(1, size), axis)], axis).take(order, axis), got)

    if not all(side.ok and numbers.has_values(side) for side in (among, alone)):
        return False
    axes = {name: _axes_as_long_as(value, size) for name, value in outcome.outputs.items()}
    return all(any(agrees(name, axis) for axis in found) for name, found in axes.items() if found)


def _axes_as_long_as(value: Value, size: int) -> list[int]:
    return [axis for axis, length in enumerate(value.shape or ()) if length == size]


def _tolerance(run: Run) -> numbers.Tolerance:
    return numbers.tolerance(run, *_FLOAT32_TOLERANCE)


def _differences(run: Run, control: numbers.Control, copies: Outcome, row: int, quiet: Mapping[str, str]) -> Seen:
    variant, feed, outcome, _ = run
    size, limit = _batch_size(variant, feed), _tolerance(run)
    unjudged = cache(lambda: _unjudged(variant))
    larger = cache(lambda: variant.run(_rows(variant, feed, [*range(size), 0])))
    for name, value in outcome.outputs.items():
        other = copies.outputs.get(name)
        # Another shape means that rows are padded to the longest, which shifts their values too.
        if other is None or other.shape != value.shape or not (numbers.is_array(value) and numbers.is_array(other)):
            continue
        axes = _axes_as_long_as(value, size)
        differing = [axis for axis in axes if limit.exceeded(value.data.take([row] * size, axis), other.data)]
        if not differing or name in unjudged():
            continue
        named = _named_axes(variant, name)
        if named and named[0] not in differing:  # another axis is as long as the batch by chance
            continue
        axis = _batch_axis(variant, larger, name, size, axes)
        if axis is None and len(named) < 2 and not larger().ok:  # the batch is pinned, so only a name can tell its axis
            axis = named[0] if named and differing == axes else None
            if axis is None:
                yield NotChecked(f"it is not known which axis of {name!r} is the batch")
        if axis is None or axis not in differing:
            continue
        moved = numbers.gap(value.data.take([row] * size, axis), other.data)
        if control.explains(name, value, moved):
            continue
        facts: dict[str, Any] = {"output": name, "inputs": dict(variant.batch_axes), "axis": axis, "row": row}
        facts |= {"tolerance": limit, "quiet": quiet}
        own, rows = value.data.take([row], axis), np.split(other.data, size, axis)
        place = next((place for place in range(size) if limit.exceeded(rows[0], rows[place])), None)
        if place is None or limit.exceeded(own, rows[row]):
            yield Mixed(gap=numbers.gap(own, rows[row]) or moved, **facts)
        else:
            yield Misplaced(gap=numbers.gap(rows[0], rows[place]), place=place, **facts)


def _batch_axis(
    variant: Variant, with_one_more: Callable[[], Outcome], output: str, size: int, candidates: list[int]
) -> int | None:
    """The one axis of an output that grows with the batch, if it has exactly one."""
    named = _named_axes(variant, output)
    if len(named) > 1 or (named and candidates == named):
        return named[0] if len(named) == 1 else None
    larger = with_one_more().outputs.get(output)
    grown = [axis for axis in candidates if larger and (larger.shape or ())[axis : axis + 1] == (size + 1,)]
    # An axis that counts detections can grow by one as well, but not for every sample alike.
    if len(grown) == 1 and (grown == named if named else not _depends_on_values(variant, output)):
        return grown[0]
    return None


def _named_axes(variant: Variant, output: str) -> list[int]:
    """Those that are declared under the batch's name."""
    names = {(port.shape or ())[variant.batch_axes[port.name]] for port in variant.inputs if _is_batched(variant, port)}
    declared = next(port.shape or () for port in variant.outputs if port.name == output)
    return [axis for axis, name in enumerate(declared) if isinstance(name, str) and name in names]


def _is_batched(variant: Variant, port: Port) -> bool:
    return port.name in variant.batch_axes and variant.batch_axes[port.name] < len(port.shape or ())


def _depends_on_values(variant: Variant, output: str) -> bool:
    producers = variant.graph.producer
    ops = {producers[name].op_type for name in variant.graph.ancestors([output]) if name in producers}
    return not ops.isdisjoint(numbers.SELECTING_OPS)


def locate(variant: Variant, feed: Feed, symptom: Mixed) -> Symptom | None:
    size, row = _batch_size(variant, feed), symptom.row
    limit, feed = symptom.tolerance, with_a_quiet_row(feed, variant.batch_axes, symptom.quiet)
    other = (row + 1) % size
    orders = [
        range(size),
        [row] * size,
        [other if place == row else place for place in range(size)],
        [*range(1, size), 0],
    ]
    tracer = Tracer(variant, [symptom.output], only_fed=True)
    feeds = [_rows(variant, feed, list(order)) for order in orders]
    traces = [tracer(rows, data=True) or tracer(rows, data=True, optimise=True) or {} for rows in feeds]
    node = None
    if all(symptom.output in trace and numbers.is_array(trace[symptom.output]) for trace in traces):
        is_mixed = cache(lambda name: _is_mixed(name, traces, limit))
        node = walk_back(variant, symptom.output, is_mixed)
        if isinstance(symptom, Misplaced) and node is not None and node.op_type == "Slice":
            # Of an unrolled loop's slices, the values decide which one is reached. They are all one cause.
            node = next((n for n in variant.model.graph.node if n.op_type == "Slice" and is_mixed(n.output[0])), node)
    if node is None:
        quantised = not numbers.DYNAMIC_QUANTISERS.isdisjoint(variant.graph.ops)
        return dataclasses.replace(symptom, caveat=Quantised() if quantised else None)
    if node.op_type in numbers.DYNAMIC_QUANTISERS:
        return dataclasses.replace(symptom, node=_first_quantiser(variant, node), caveat=Quantised())
    if not variant.graph.descendants(variant.reading(Rows).other_batches).isdisjoint(node.output):
        return None  # to rank one batch against another is the purpose of such a model
    is_touchy = numbers.jumps(node, traces[0]) or node.op_type in numbers.AMPLIFYING_OPS
    operands = variant.data_values.intersection(node.input)
    if is_touchy and any(_rounds_differently(name, traces, size) for name in operands):
        return None
    origin = None if isinstance(symptom, Misplaced) else _layout_origin(variant, node, traces[0], traces[1])
    if origin and not any(_is_mixed(name, traces, limit) for name in node.output):  # values only changed places
        return dataclasses.replace(symptom, node=node.name if node.op_type in _LAYOUT_OPS else origin)
    return dataclasses.replace(symptom, node=node.name, origin=origin)


def _is_mixed(name: str, traces: list[Trace], limit: numbers.Tolerance) -> bool:
    """Whatever a tensor's layout, it is mixed if an element follows two samples, or if turning the batch changes it."""
    values = [trace[name] for trace in traces if name in trace and numbers.is_array(trace[name])]
    if len(values) < len(traces) or values[0].dtype == "string":
        return False
    if len({value.shape for value in values}) > 1:
        return values[0].shape != values[3].shape
    real, alone, replaced, turned = (value.data.astype(np.float64) for value in values)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(real[np.isfinite(real) & (real > -numbers.LEAST_MASK)])
        bound = limit.absolute + limit.relative * sizes.max(initial=0) if values[0].is_float else 0
        follows_both = (np.abs(real - alone) > bound) & (np.abs(real - replaced) > bound)
        # The batch's maximum follows one sample, wherever that stands.
        is_pooled = np.array_equal(real, turned) and (np.abs(alone - replaced) > bound).any()
        is_turned = (np.abs(np.sort(real, None) - np.sort(turned, None)) > bound).any()
        return bool(follows_both.any() or is_pooled or is_turned)


def _rounds_differently(name: str, traces: list[Trace], size: int) -> bool:
    """Whether a sample's last digits follow its place, as they do where a kernel takes rows in blocks."""
    if not all(name in trace and trace[name].is_float and numbers.is_array(trace[name]) for trace in traces):
        return False
    real, copies, _, turned = (np.sort(trace[name].data, None) for trace in traces)
    is_uneven = copies.size % size == 0 and not np.array_equal(copies[::size], copies[size - 1 :: size], equal_nan=True)
    return is_uneven or not np.array_equal(real, turned, equal_nan=True)


def _first_quantiser(variant: Variant, node: onnx.NodeProto) -> str:
    """Which one shows it depends on the values, and they are all one cause."""
    nodes = variant.graph.nodes.values()
    return next((n.name for n in nodes if n.op_type == node.op_type and n.input[0] in variant.fed_values), node.name)


def _layout_origin(variant: Variant, node: onnx.NodeProto, trace: Trace, alone: Trace) -> str | None:
    """The layout operator that brings the samples' values to a node, seen through whatever keeps the shape."""
    seen_twice = (name for name in node.input if name in trace and name in alone)
    pending = deque(name for name in seen_twice if not np.array_equal(trace[name].data, alone[name].data))
    seen = set(pending)
    while pending:
        value = pending.popleft()
        if feeder := variant.graph.producer.get(value):
            if feeder.op_type == "Transpose" and attribute(feeder, "perm", [None])[0] == 0:
                continue
            if feeder.op_type in _LAYOUT_OPS:
                return feeder.name
            alike = [name for name in feeder.input if name in trace and trace[name].shape == trace[value].shape]
            pending += [name for name in alike if name not in seen]
            seen.update(alike)
    return None


_WORDING = Wording("{summary}", "is the first to show it")
CHECK = Check(Mixed.kind, _WORDING, _REPRO, detect, locate, rules_out, asked="some cases", compares=True)
