"""Chooses the passes for a fault, and runs them until none helps or the time is spent."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import onnx
from onnx import helper

from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.weights import tensors_in
from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.compare.padding import PaddingScheme
from shapefuzz.compare.relations import BrokenRelation
from shapefuzz.core.budget import Budget
from shapefuzz.core.faults import Fault
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import Symptom
from shapefuzz.model import surgery
from shapefuzz.reduce import blanking, bypassing, cutting, narrowing, pruning, relation_cuts
from shapefuzz.reduce.against_reference import cut_to_the_difference
from shapefuzz.reduce.inner_inputs import can_feed_inner_values
from shapefuzz.reduce.reduction import Reduction, ports_of
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.search.oracle import Oracle

Pass = Callable[[Reduction], None]

# Each list has first the passes that take away the most for each model that they load.
_ENDING: tuple[Pass, ...] = (
    pruning.lift_the_node,
    pruning.cut_below,
    pruning.open_other_branches,
    narrowing.shorten_tables,
)
_CUTTING: tuple[Pass, ...] = (cutting.cut_above, cutting.cut_at_a_waist)
_CUTTING_FOR_RELATIONS: tuple[Pass, ...] = (relation_cuts.cut_at_sound_values, relation_cuts.fold_size_arithmetic)
_NARROWING: tuple[Pass, ...] = (narrowing.narrow_all_widths, narrowing.narrow_each_width)
_BYPASSING_AND_NARROWING: tuple[Pass, ...] = (
    bypassing.bypass_idle_nodes,
    narrowing.narrow_all_widths,
    bypassing.bypass_arithmetic,
    narrowing.narrow_each_width,
    bypassing.bypass_any_node,
)
# These load a model for each node or width, so a quick reduction does without them.
_SLOW: tuple[Pass, ...] = (narrowing.narrow_each_width, bypassing.bypass_any_node)
_FINISHING: tuple[Pass, ...] = (
    cutting.lift_constants,
    blanking.blank_weights,
    blanking.blank_inputs,
    blanking.generate_large_weights,
)
# The share of the time that is kept for taking the user's numbers out.
_FINISHING_SHARE = 0.2
# With no more seconds than this, each pass gets one turn and no edit is tried half by half.
QUICK_SECONDS = 3
# A heavier model is no attachment for a bug report, and does not belong in version control.
MOST_CASE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Reduced:
    reproducer: Reproducer
    symptom: Symptom
    # No pass could make it simpler, as opposed to the time running out.
    minimal: bool
    # It would not get small, so its case runs the user's own file and holds no model.
    is_borrowed: bool = False


def reduce(oracle: Oracle, fault: Fault, budget: Budget) -> Reduced:
    """Return the simplest model and feeds that still show a fault, as far as the budget allows."""
    start = _whole_model(oracle, fault)
    reference = oracle.checks.criteria.reference
    if reference and not reference.follows_edits and fault.symptom.kind == "target_mismatch":
        reduced = Reduced(*cut_to_the_difference(oracle, fault.symptom, reference, start), minimal=True)
        borrowed = Reduced(start, fault.symptom, minimal=True, is_borrowed=True)
    else:
        reduced = _by_passes(Reduction(oracle, fault, start, budget, is_quick=budget.left <= QUICK_SECONDS))
        borrowed = Reduced(start, fault.symptom, minimal=False, is_borrowed=True)
    can_borrow = oracle.variant.working.runs_as_given
    return borrowed if can_borrow and reduced.reproducer.size > MOST_CASE_BYTES else reduced


def _whole_model(oracle: Oracle, fault: Fault) -> Reproducer:
    """Return the reproducer that a reduction starts from: the whole model, without its metadata, and the two feeds."""
    failing, passing = oracle.feeds.of(fault)
    ports = ports_of(fault.symptom)
    return Reproducer(
        _anonymous(oracle.variant.model),
        failing,
        passing,
        _semantics_for_parts(oracle.variant.semantics, fault.symptom),
        private_inputs=frozenset(failing if fault.failing.uses_sample else ()),
        kept_inputs=frozenset(ports.inputs if ports else ()),
    )


def _semantics_for_parts(semantics: Semantics, symptom: Symptom) -> Semantics:
    """Return what the inputs mean, marked as causal if the fault was found with the padding in front.

    Only a causal decoder is padded in front, and a part of one may have no attention left to show that it is one.
    """
    scheme = symptom.params if isinstance(symptom, BrokenRelation) else None
    if not isinstance(scheme, PaddingScheme) or not scheme.in_front:
        return semantics
    return dataclasses.replace(semantics, padded_axes=[dataclasses.replace(scheme.along, is_causal=True)])


def _by_passes(reduction: Reduction) -> Reduced:
    """Make the reproducer small, take the user's numbers out of it, and return it.

    When the time is up or the user interrupts, the best so far is returned.
    """
    budget = reduction.budget
    is_settled = is_finished = False
    with contextlib.suppress(Interrupted):
        with contextlib.suppress(OutOfTime):
            reduction.budget = budget.within(budget.left * (1 - _FINISHING_SHARE))
            is_settled = _take_nodes_out(reduction)
        with contextlib.suppress(OutOfTime):
            reduction.budget = budget
            for finish in _FINISHING:
                finish(reduction)
            is_finished = True
        reduction.budget = Budget()
        _declare_outputs(reduction)
    return Reduced(reduction.best, reduction.symptom, minimal=is_settled and is_finished)


def _passes_for(symptom: Symptom) -> Sequence[Pass]:
    """Return the passes that suit a fault, in the order in which they are tried.

    Where a check makes feeds of other shapes, no passing input shows that an ordinary cut or bypass kept the fault. So
    those passes are left out.
    """
    makes_other_shapes = ports_of(symptom) is not None
    passes = list(_ENDING)
    if can_feed_inner_values(symptom):
        passes += _CUTTING_FOR_RELATIONS
    elif not makes_other_shapes:
        passes += _CUTTING
    passes += _NARROWING if makes_other_shapes else _BYPASSING_AND_NARROWING
    return passes


def _take_nodes_out(reduction: Reduction) -> bool:
    """Run the passes until none helps, and return True. A quick reduction runs each once, and returns False.

    So the result says whether the reproducer is known to be minimal. Raises OutOfTime.
    """
    passes = _passes_for(reduction.symptom)
    if reduction.is_quick:
        for each in passes:
            if each not in _SLOW:
                each(reduction)
        return False
    while _improves(reduction, passes):
        while _improves(reduction, passes):
            pass
        # What was refused for a larger model may work now, and costs little to try on a small one.
        reduction.forget_refusals()
    return True


def _improves(reduction: Reduction, passes: Sequence[Pass]) -> bool:
    """Run the passes until one finds a simpler reproducer, and return whether one did.

    Stopping there gives the cheap passes the next turn.
    """
    before = reduction.best
    for each in passes:
        each(reduction)
        if reduction.best is not before:
            return True
    return False


def _anonymous(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy without doc strings and metadata, which often hold local paths."""
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, producer_name="shapefuzz")
    bare.graph.CopyFrom(model.graph)
    bare.graph.name = "reproducer"
    graphs = list(graphs_in(bare.graph))
    if model.functions:
        called = {(node.domain, node.op_type) for graph in graphs for node in graph.node}
        if any((function.domain, function.name) in called for function in model.functions):
            bare.functions.extend(model.functions)

    parts = list(tensors_in(bare))
    for function in bare.functions:
        parts += [function, *function.node]
    for graph in graphs:
        graph.ClearField("quantization_annotation")
        parts += [graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return bare


def _declare_outputs(reduction: Reduction) -> None:
    """Give the outputs that cuts made a type and a rank, which onnx's checker asks for."""
    best = reduction.best
    is_declared = all(value.HasField("type") for value in best.model.graph.output)
    feed = best.passing if reduction.symptom.STOPS_A_TRACE else best.feeds[-1]
    if is_declared or feed is None or best.size > MOST_CASE_BYTES:
        return
    model = deepcopy(best.model)
    results = reduction.variant.run(feed).outputs
    for value in model.graph.output:
        seen = results.get(value.name)
        if not value.HasField("type") and seen and seen.shape is not None:
            declared = helper.make_tensor_type_proto(surgery.element_type(seen.dtype), [None] * len(seen.shape))
            value.type.CopyFrom(declared)
    reduction.accept(best.with_model(model), simpler=False)
