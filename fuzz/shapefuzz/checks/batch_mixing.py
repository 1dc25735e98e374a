"""Does a sample's result depend on its neighbours, or on its place in the batch?

The batch is filled with copies of one sample. Every row of the result must then be what that sample got among its
real neighbours. The shapes stay the same, so the same kernels run and round alike.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from hypothesis_onnx.basis import Basis
from hypothesis_onnx.inputs.space import Feed
from hypothesis_onnx.model.graph import Array
from hypothesis_onnx.ops import has_any_trait, has_trait, nodes_with
from hypothesis_onnx.semantics.values import Batch, Quiet, RowLayout
from shapefuzz.checks.check import Check, Seen
from shapefuzz.compare.mixed_values import MixedValues
from shapefuzz.compare.relations import (
    Aligned,
    BrokenRelation,
    Call,
    Comparer,
    Difference,
    Incomparable,
    Relation,
    RunModel,
    finite_on_both_sides,
    is_alike_along,
)
from shapefuzz.compare.rows import batch_size, fits, take_rows, with_a_quiet_row, with_rows
from shapefuzz.compare.run import Criteria, Run
from shapefuzz.compare.tolerance import EXACT, LEAST_MASK, Sides, Tolerance, largest_gap
from shapefuzz.core.causes import cause_of_pairing
from shapefuzz.core.symptoms import Shape, Symptom
from shapefuzz.core.verdicts import DoesNotApply, NotChecked, SkipReason
from shapefuzz.core.warning_reasons import Because, WarningReason
from shapefuzz.model.tracing import walk_back
from shapefuzz.model.variant import Variant

# A column counts as at least this share of the whole output, or its rounding would pass for a difference.
LEAST_COLUMN_SHARE = 2e-3
# Columns are judged by their own sizes where the largest is this many times the smallest.
_UNEVEN_COLUMNS = 50


@dataclass(frozen=True)
class Copies:
    """How to make and judge one batch of copies. `inputs` and `outputs` say where each tensor holds the batch."""

    inputs: dict[str, RowLayout]
    outputs: dict[str, RowLayout]
    # The row that is copied. -1 is the last.
    row: int
    # The inputs whose first row is made all zeros, or half hidden, beforehand. Some faults need such a row.
    quiet: dict[str, Quiet]
    # The axis of an output along which each column is judged by its own size, as scores must be beside boxes.
    column_axes: dict[str, int] = dataclasses.field(default_factory=dict)


def derive(feed: Feed, params: Copies, run: RunModel) -> list[Call]:
    """Run the batch, and then a batch of copies of one of its samples."""
    size = batch_size(feed, params.inputs)
    real = with_a_quiet_row(feed, params.inputs, params.quiet)
    copies = with_rows(real, params.inputs, [params.row] * size)
    return [(real, run(real)), (copies, run(copies))]


def align(calls: list[Call], output: str, params: Copies) -> Aligned | None:
    """Return the sample's result in the real batch, repeated for each row, and the result for the copies."""
    (feed, real), (_, copies) = calls
    if real[output].shape != copies[output].shape:  # rows are padded to the longest, which shifts their values too
        return None
    size = batch_size(feed, params.inputs)
    expected = take_rows(real[output], params.outputs[output], size, [params.row] * size)
    expected, got = finite_on_both_sides(expected, copies[output])
    if output in params.column_axes:
        # Bring all columns to one magnitude, so that large ones do not hide a difference in small ones.
        sizes = column_sizes(expected, params.column_axes[output])
        scale = np.maximum(sizes / (sizes.max() or 1), LEAST_COLUMN_SHARE)
        return expected / scale, got / scale
    return expected, got


def column_sizes(array: Array, axis: int) -> Array:
    """The largest magnitude at each index along an axis. Masked logits are left out."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    return np.asarray(np.where(array > -LEAST_MASK, np.abs(array), 0).max(others, keepdims=True), np.float64)


RELATION = Relation(derive, align)


@dataclass(frozen=True, kw_only=True)
class Mixed(BrokenRelation):
    """The result for the sample in `row` changes when only the other samples do."""

    kind: str = "batch_mixing"
    params: Copies
    row: int


@dataclass(frozen=True, kw_only=True)
class Misplaced(Mixed):
    """Copies of one sample get different results, by their place in the batch."""

    # The first place at which the sample gets another result than it does in the first row.
    place: int


@dataclass(frozen=True, kw_only=True)
class Paired(Mixed):
    """The output has the batch on two axes, so each sample's row holds a result for every other sample too."""

    shape: Shape


def rules_out(variant: Variant, criteria: Criteria) -> NotChecked | None:
    """Return why the model cannot be asked: it has no batch, or no output whose rows can be judged."""
    batch = variant.semantics.batch
    if batch is None:
        return DoesNotApply(SkipReason.NO_BATCH)
    if variant.is_all_random:
        return NotChecked(SkipReason.ALL_RANDOM)
    return None if _judged_outputs(variant, batch) else NotChecked(SkipReason.SECOND_LIST)


def _judged_outputs(variant: Variant, batch: Batch) -> list[str]:
    """Return the outputs whose rows should be independent.

    That leaves out random ones, and those for which a sample picks from a second list, as offsets pick from ids.
    """
    left_out = variant.random_values | variant.graph.descendants(batch.picks)
    return [port.name for port in variant.outputs if port.name not in left_out]


def detect(run: Run) -> Seen:
    """Yield a symptom for each output in which copies of a sample get another result than it got in the batch."""
    batch = run.variant.semantics.batch
    size = batch_size(run.feed, batch.inputs) if batch else 0
    if batch is None or size < 2:
        yield DoesNotApply(SkipReason.LONE_SAMPLE)
        return
    layouts = _output_layouts(run, batch, size)
    if not layouts:
        yield NotChecked(SkipReason.NO_BATCH_IN_OUTPUTS)
        return
    if all(is_alike_along(run.feed.get(name), layout.axis) for name, layout in batch.inputs.items()):
        yield NotChecked(SkipReason.ALIKE_SAMPLES)  # a fault that shows all the same outranks this

    comparer = Comparer(run, run.tolerance(Sides.SAME_SHAPES))
    clear_so_far, refusals = list(layouts), []
    trials = list(_trials(run, batch, layouts))
    needs_exact_rows, is_faint = _needs_exact_rows(run.variant, batch), False
    for params in trials:
        try:
            calls = derive(run.feed, params, comparer.run)
        except Incomparable as refusal:
            refusals.append(refusal)
            continue
        for found in comparer.differences(RELATION, params, calls, list(clear_so_far)):
            if isinstance(found, Difference):
                clear_so_far.remove(found.output)
                yield _symptom(found, params, batch, size, comparer.tolerance)
            else:
                yield found
        if not clear_so_far:
            return
        if needs_exact_rows and not is_faint:
            is_faint = any(_own_row_changes(calls, output, params) for output in clear_so_far)
    if is_faint:
        yield NotChecked(SkipReason.FAINT_MIXING)
    if len(refusals) == len(trials):
        yield refusals[0].as_verdict(SkipReason.RUN_FAILED)


def _needs_exact_rows(variant: Variant, batch: Batch) -> bool:
    """Whether a change within the tolerance keeps a case from passing, since a node may move the samples.

    Small weights can make such mixing faint. Shared scales, and shapes that follow the values, explain a faint change.
    """
    graph = variant.graph
    suspects = [graph.nodes[name] for name in batch.suspects if name in graph.nodes]
    if not any(has_any_trait(node, "reshapes", "picks positions") for node in suspects):
        return False
    return not nodes_with(graph, "quantises dynamically") and not nodes_with(graph, "selects")


def _own_row_changes(calls: list[Call], output: str, params: Copies) -> bool:
    """Whether the copied sample's result changes at all in its own row, where even the rounding is the same."""
    aligned = align(calls, output, params)
    if aligned is None:
        return False
    size = batch_size(calls[0][0], params.inputs)
    among_neighbours, among_copies = (take_rows(side, params.outputs[output], size, [params.row]) for side in aligned)
    return EXACT.differ(among_neighbours, among_copies)


def _trials(run: Run, batch: Batch, layouts: dict[str, RowLayout]) -> Iterator[Copies]:
    """Yield the batches of copies to try, the plainest first.

    Where the graph proves the rows independent, one run is enough to hold that proof against the runtime.
    """
    plain = Copies(batch.inputs, layouts, row=-1, quiet={})
    yield plain
    if batch.is_independent:
        return
    yield dataclasses.replace(plain, quiet=batch.quiet)  # does a quiet row affect the last one?
    yield dataclasses.replace(plain, quiet=batch.quiet, row=0)  # do the others affect the quiet row?
    if batch.suspects:  # the graph lets rows mix, so look at the small columns too
        axes = {name: _uneven_axis(run.outcome.outputs[name].data, layout) for name, layout in layouts.items()}
        yield dataclasses.replace(plain, column_axes={name: axis for name, axis in axes.items() if axis is not None})


def _uneven_axis(result: Array | None, layout: RowLayout) -> int | None:
    """The axis along which an output's columns differ most in size, if they differ by much.

    Mixing in a column of small numbers would hide beside the large ones, so such columns are compared one by one.
    """
    if result is None or result.dtype.kind != "f" or not result.size or not np.isfinite(result).all():
        return None
    evenness = {}
    for axis in set(range(result.ndim)) - {layout.axis}:
        sizes = column_sizes(result, axis)
        if sizes.max() > _UNEVEN_COLUMNS * sizes.min():
            evenness[axis] = sizes.min() / sizes.max()
    return min(evenness, key=evenness.__getitem__, default=None)


def _symptom(found: Difference, params: Copies, batch: Batch, size: int, tolerance: Tolerance) -> Mixed:
    """Return the symptom for one output that differs.

    It is `Misplaced` if the copy in the sample's own row is right and the copies differ among themselves.
    """
    name, row = found.output, params.row % size
    layout = params.outputs[name]
    # repro.py needs the parameters of this output alone.
    column_axes = {name: params.column_axes[name]} if name in params.column_axes else {}
    params = dataclasses.replace(params, outputs={name: layout}, column_axes=column_axes)
    warning = None
    if batch.basis is Basis.GUESSED:
        first_input, input_layout = next(iter(batch.inputs.items()))
        warning = WarningReason(Because.MAY_NOT_BE_BATCH, (first_input, input_layout.axis))

    if pairing := next((each for each in batch.pairings if name in each.axes), None):
        return Paired(
            output=name,
            node=pairing.node,
            node_is_certain=True,
            cause=cause_of_pairing(pairing),
            warning=WarningReason(Because.MAY_BE_PAIRS) if pairing.may_be_meant else warning,
            params=params,
            tolerance=tolerance,
            gap=found.gap,
            row=row,
            shape=found.got.shape,
        )

    among_neighbours = take_rows(found.expected, layout, size, [row])
    copies = [take_rows(found.got, layout, size, [place]) for place in range(size)]
    unlike_first = [place for place in range(size) if tolerance.differ(copies[0], copies[place])]
    if unlike_first and not tolerance.differ(among_neighbours, copies[row]):
        place = unlike_first[0]
        gap = largest_gap(copies[0], copies[place])
        return Misplaced(
            output=name, params=params, tolerance=tolerance, gap=gap, row=row, place=place, warning=warning
        )
    gap = largest_gap(among_neighbours, copies[row]) or found.gap
    return Mixed(output=name, params=params, tolerance=tolerance, gap=gap, row=row, warning=warning)


def _output_layouts(run: Run, batch: Batch, size: int) -> dict[str, RowLayout]:
    """Return where each output holds the batch, and leave out those for which that is not known.

    Where the axis analysis has lost the batch, the declared names and a run with one more row tell.
    """
    variant = run.variant

    @cache
    def shapes_with_one_more_row() -> dict[str, Shape]:
        outcome = variant.run(with_rows(run.feed, batch.inputs, [*range(size), 0]))
        return {name: value.shape or () for name, value in outcome.outputs.items()}

    layouts = {}
    for name in _judged_outputs(variant, batch):
        shape = run.outcome.outputs[name].shape or ()
        if name in batch.layouts and fits(shape, batch.layouts[name], size):
            layouts[name] = batch.layouts[name]
            continue
        candidates = [axis for axis, length in enumerate(shape) if length == size]
        named = _named_axes(variant, batch, name)
        if not candidates or len(named) > 1:  # a table of pairs has the batch twice
            continue
        if candidates != named:  # an axis may have the batch's size by chance, so see whether it grows with it
            larger = shapes_with_one_more_row().get(name, ())
            growing = [axis for axis in candidates if axis < len(larger) and larger[axis] == size + 1]
            # Where one more row does not run, only the name is left to go by.
            candidates = growing if larger else [axis for axis in candidates if axis in named]
        if len(candidates) != 1:
            continue
        # An axis that counts detections can grow by one as well, though not for every sample alike.
        if candidates == named or (not named and not _counts_selections(variant, name)):
            layouts[name] = RowLayout(candidates[0])
    return layouts


def _named_axes(variant: Variant, batch: Batch, output: str) -> list[int]:
    """The axes of an output that are declared under the batch's name."""
    names = {name for port in variant.inputs for axis, name in port.dynamic_axes() if axis in batch.axes.items()}
    declared = next(port.shape or () for port in variant.outputs if port.name == output)
    return [axis for axis, name in enumerate(declared) if isinstance(name, str) and name in names]


def _counts_selections(variant: Variant, output: str) -> bool:
    """Whether an output lies behind a node that selects by value, such as a NonZero.

    An axis of such an output may count detections, and only seem to be the batch.
    """
    upstream = variant.graph.ancestors([output])
    return any(not upstream.isdisjoint(node.output) for node in nodes_with(variant.graph, "selects"))


def locate(run: Run, symptom: Mixed) -> list[Symptom]:
    """Return the symptom once for each node at which the rows start to affect each other.

    Two things point at such a node: the suspects that the axis analysis found in the graph, and traces of the inner
    values. The list is empty if the difference turns out to be rounding, or what the model is meant to do.
    """
    if isinstance(symptom, Paired):  # the shapes have shown its node
        return [symptom]
    variant, batch, params = run.variant, run.variant.semantics.batch, symptom.params
    assert batch
    feed = with_a_quiet_row(run.feed, params.inputs, params.quiet)
    values = MixedValues(variant, batch, feed, row=symptom.row, output=symptom.output, tolerance=symptom.tolerance)
    upstream = variant.graph.ancestors([symptom.output])
    suspects = [variant.graph.nodes[name] for name in batch.suspects if name in variant.graph.nodes]
    suspects = [node for node in suspects if not upstream.isdisjoint(node.output)]
    if not values.has(symptom.output):  # the traces are too large, so only the graph can say where it is
        return [dataclasses.replace(symptom, node=suspects[0].name if suspects else None)]

    if batch.is_independent and not values.is_mixed(symptom.output):
        return [symptom]  # no node of the graph as written mixes, so it is the optimiser's doing

    confirmed = [node for node in suspects if any(map(values.is_mixed, node.output))]
    first = walk_back(variant, symptom.output, values.is_mixed)
    # Small columns are within rounding of the whole output, so they count only where a suspect is seen to mix.
    if params.column_axes and (first is None or not confirmed):
        return []
    if first is None:
        return [symptom]
    if first.name in batch.suspects and (meeting := _where_rows_meet(variant, symptom, first, values)):
        return [dataclasses.replace(symptom, node=meeting.name, node_is_certain=True)]
    if confirmed and not any(map(values.is_mixed, first.output)):  # the walk found no mixed value to follow
        first = confirmed[0]
    if first.name not in batch.suspects and has_any_trait(first, "broadcasts", "amplifies"):
        first = values.first_mixed_before(first) or _suspect_before(first, suspects, variant) or first
    from_other_batches = variant.graph.descendants(batch.other_batches)
    found: list[Symptom] = []
    for node in _distinct_faults(variant, first, confirmed):
        # To rank one batch against another is the purpose of a model that takes two.
        if from_other_batches.isdisjoint(node.output) and not values.vanishes_without_rounding(node):
            leader = _leader_of(node, variant, symptom, values)
            found.append(_placed(symptom, leader, values, batch))
    return found


def _where_rows_meet(
    variant: Variant, symptom: Mixed, first: onnx.NodeProto, values: MixedValues
) -> onnx.NodeProto | None:
    """Return the later node at which samples meet, if the first faulty one only adds a table along the batch.

    That is a fault of its own, but it cannot be why a result changes with the other samples.
    """
    has_one_operand_of_data = sum(name in variant.data_values for name in first.input) == 1
    adds_a_table = has_trait(first, "broadcasts") and has_one_operand_of_data
    if isinstance(symptom, Misplaced) or not adds_a_table or values.follows_other_rows(first.output[0]):
        return None
    if not values.follows_other_rows(symptom.output):
        return None
    return walk_back(variant, symptom.output, values.follows_other_rows)


def _suspect_before(node: onnx.NodeProto, suspects: list[onnx.NodeProto], variant: Variant) -> onnx.NodeProto | None:
    """Return the last suspect that computes something on the way to a node, unless rows are also moved on that way.

    A Sqrt cannot mix samples. It can only make large enough to be seen what a mean before it has mixed faintly.
    """
    upstream = variant.graph.ancestors(node.input)
    before = [suspect for suspect in suspects if not upstream.isdisjoint(suspect.output)]
    if not before or any(has_any_trait(suspect, "rearranges", "picks positions") for suspect in before):
        return None
    return before[-1]


def _distinct_faults(variant: Variant, first: onnx.NodeProto, others: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Return the first faulty node, and those of the others that lie neither before it nor behind it.

    Layers repeat, so only one node of each operator is kept.
    """
    nodes = {first.op_type: first}
    related = variant.graph.ancestors(first.output) | variant.graph.descendants(first.output)
    for node in others:
        if related.isdisjoint(node.output):
            nodes.setdefault(node.op_type, node)
    return list(nodes.values())


def _leader_of(node: onnx.NodeProto, variant: Variant, symptom: Mixed, values: MixedValues) -> onnx.NodeProto:
    """Return the node under which to report a fault: this one, or the first of a series that it belongs to.

    The values decide which of several quantisers or unrolled slices shows it first, though all are one cause.
    """
    alike = [other for other in variant.graph.nodes.values() if other.op_type == node.op_type]
    if has_trait(node, "quantises dynamically"):
        return next((other for other in alike if other.input[0] in variant.fed_values), node)
    if isinstance(symptom, Misplaced) and node.op_type == "Slice":
        return next((other for other in alike if values.is_mixed(other.output[0])), node)
    return node


def _placed(symptom: Mixed, node: onnx.NodeProto, values: MixedValues, batch: Batch) -> Mixed:
    """Return the symptom at a node. Its origin is the Reshape or Transpose that brought the rows there, if any."""
    needs_no_origin = isinstance(symptom, Misplaced) or has_trait(node, "quantises dynamically")
    origin = None if needs_no_origin else values.rearranging_origin(node)
    # A suspect that computes across the rows stays to blame, though it may mix them too faintly to be seen.
    computes_across = node.name in batch.suspects and not has_any_trait(node, "rearranges", "picks positions", "trims")
    if origin and not computes_across and not any(map(values.is_mixed, node.output)):  # the values only changed places
        return dataclasses.replace(symptom, node=node.name if has_trait(node, "rearranges") else origin)
    return dataclasses.replace(symptom, node=node.name, origin=origin, node_is_certain=node.name in batch.suspects)


CHECK = Check(
    Mixed.kind,
    detect,
    locate,
    rules_out,
    relation=RELATION,
    asked="some cases",
    compares=True,
    needs_float_control=True,
)
