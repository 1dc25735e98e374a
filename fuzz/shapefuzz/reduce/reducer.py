"""Runs the passes until none helps or the time is spent."""

import contextlib
import itertools
from copy import deepcopy
from dataclasses import dataclass

import onnx
from onnx import helper

from hypothesis_onnx.model.graph import graphs_in
from hypothesis_onnx.model.weights import tensors_in
from shapefuzz.core.budget import Budget
from shapefuzz.core.stopping import Interrupted, OutOfTime
from shapefuzz.core.symptoms import Symptom
from shapefuzz.model import surgery
from shapefuzz.reduce import blanking, cutting, pruning
from shapefuzz.reduce.against_reference import cut_to_the_difference
from shapefuzz.reduce.reduction import Reduction
from shapefuzz.reduce.reproducer import Reproducer
from shapefuzz.triage.evidence import Evidence

_ENDING_PASSES = (pruning.lift_the_node, pruning.cut_below, pruning.open_other_branches, blanking.shorten_tables)
# The passes that one run informs come before those that must try node by node.
_PASSES = (
    *_ENDING_PASSES,
    cutting.cut_above,
    cutting.cut_at_a_waist,
    pruning.bypass_idle_nodes,
    blanking.shrink_fixed_sizes,
    pruning.bypass_any_node,
)
# Where a check makes feeds of its own, no passing input shows that a cut or a bypass left the fault as it was.
_GENTLE_PASSES = (*_ENDING_PASSES, blanking.shrink_fixed_sizes)
_LAST_PASSES = (cutting.lift_constants, blanking.blank_weights, blanking.blank_inputs, blanking.generate_large_weights)
# The share of the time that is kept for taking the user's numbers out.
_LAST_SHARE = 0.2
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


def reduce(evidence: Evidence, cause: str | None, from_sample: bool, budget: Budget) -> Reduced:
    variant, reference = evidence.variant, evidence.criteria.reference
    private = frozenset(evidence.failing if from_sample else ())
    start = Reproducer(
        _anonymous(variant.model), evidence.failing, evidence.passing, variant.semantics, frozenset(), private
    )
    can_borrow = variant.working.runs_as_given
    reduction = Reduction(evidence, start, cause, budget, is_quick=budget.left <= QUICK_SECONDS)
    if reference and not reference.follows_edits and evidence.symptom.kind == "target_mismatch":
        best, symptom = cut_to_the_difference(evidence, reference, start)
        is_heavy = can_borrow and best.size > MOST_CASE_BYTES
        return Reduced(start, evidence.symptom, True, is_borrowed=True) if is_heavy else Reduced(best, symptom, True)
    minimal = False
    reduction.budget = budget.within(budget.left * (1 - _LAST_SHARE))
    with contextlib.suppress(Interrupted):
        with contextlib.suppress(OutOfTime):
            minimal = _until_settled(reduction)
        settled, minimal, reduction.budget = minimal, False, budget
        with contextlib.suppress(OutOfTime):
            for last in _LAST_PASSES:
                last(reduction)
            minimal = settled
        reduction.budget = Budget()
        _declare_outputs(reduction)
    if can_borrow and reduction.best.size > MOST_CASE_BYTES:
        return Reduced(start, evidence.symptom, False, is_borrowed=True)
    return Reduced(reduction.best, reduction.symptom, minimal)


def _until_settled(reduction: Reduction) -> bool:
    """Whether no pass can make it simpler."""
    passes = _GENTLE_PASSES if reduction.ports else _PASSES
    if reduction.is_quick:
        for reducing in (each for each in passes if each is not pruning.bypass_any_node):
            reducing(reduction)
        return False
    idle = 0
    for reducing in itertools.cycle(passes):
        before = reduction.best
        reducing(reduction)
        if (idle := idle + 1 if reduction.best is before else 0) == len(passes):
            break
    return True


def _anonymous(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without doc strings and metadata, which often hold local paths."""
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, producer_name="shapefuzz")
    bare.graph.CopyFrom(model.graph)
    bare.graph.name = "reproducer"
    called = {(node.domain, node.op_type) for graph in graphs_in(model.graph) for node in graph.node}
    if any((function.domain, function.name) in called for function in model.functions):
        bare.functions.extend(model.functions)
    parts = [*tensors_in(bare), *bare.functions, *(node for function in bare.functions for node in function.node)]
    for graph in graphs_in(bare.graph):
        graph.ClearField("quantization_annotation")
        parts += [graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return bare


def _declare_outputs(reduction: Reduction) -> None:
    """Give the outputs that cuts made a type and a rank, which onnx's checker asks for."""
    best = reduction.best
    if best.size > MOST_CASE_BYTES or all(value.HasField("type") for value in best.model.graph.output):
        return
    model = deepcopy(best.model)
    ran = reduction.variant(best).run(best.passing).outputs if best.passing is not None else {}
    for value in model.graph.output:
        seen = ran.get(value.name)
        if not value.HasField("type") and seen and seen.shape is not None:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(surgery.element_type(seen.dtype), [None] * len(seen.shape))
            )
    reduction.accept(best.with_model(model), simpler=False)
