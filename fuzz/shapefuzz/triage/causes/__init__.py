"""Finds why a fault happens, and the node that a person would change.

A cause is checked before it is stated. It is the reason that the node's size rule gives, or a result of the axis
analysis, or else an edit at the named node is shown to cure the failing input. Where none of these holds, there is no
cause: naming an innocent node is worse than naming none.
"""

import dataclasses

from shapefuzz.checks import REFERENCE_KINDS
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Misdeclared, Symptom
from shapefuzz.search.oracle import Oracle
from shapefuzz.triage.causes import (
    constants,
    indices,
    lost_axes,
    misfits,
    mixing,
    outputs,
    phases,
    refusals,
    reshapes,
    stale_shapes,
)
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.gains import Finder, with_advice_tried

# Those that may name an earlier node come first. The failing node's own reason is the last resort.
_FOR_A_REFUSAL: tuple[Finder, ...] = (
    stale_shapes.shared_dim_name,
    stale_shapes.false_stored_shape,
    refusals.overflow,
    lost_axes.nothing_selected,
    reshapes.bad_wildcard,
    lost_axes.changed_rank,
    indices.clamped_table,
    misfits.needless_padding,
    constants.frozen_padding,
    misfits.idle_padding,
    reshapes.uncropped_padding,
    indices.baked_window,
    reshapes.baked_target,
    mixing.baked_batch,
    phases.uneven_phases,
    misfits.misfitting_result,
    misfits.folded_batch,
    misfits.constant_operand,
    misfits.sized_by_a_constant,
    constants.stretched_to_constant,
    indices.unrolled_loop,
    lost_axes.emptied,
    indices.baked_trip_count,
    indices.baked_strides,
    indices.end_of_table,
    indices.end_of_fused_table,
    constants.one_for_each_column,
    refusals.own_reason,
    refusals.only_once_optimised,
)
# A graph that does not load may be malformed anywhere, so only the node that the runtime names is looked at.
_FOR_A_LOAD_ERROR: tuple[Finder, ...] = (reshapes.bad_wildcard, misfits.constant_operand, refusals.own_reason)
_FOR_AN_OUTPUT_SHAPE: tuple[Finder, ...] = (
    outputs.overrun_table,
    lost_axes.nothing_selected,
    lost_axes.changed_rank,
    outputs.moved_axis,
    outputs.batch_named_twice,
    indices.baked_window,
    outputs.overhanging_pool,
    indices.clamped_table,
    reshapes.baked_target,
    mixing.baked_batch,
    constants.stretched_output,
    outputs.resized_output,
    outputs.regrouped_batch,
    outputs.false_declaration,
)
_FOR_MIXING: tuple[Finder, ...] = (
    mixing.left_in_training,
    mixing.pairs_samples,
    mixing.rows_in_two_orders,
    mixing.grouped_samples,
    mixing.stacked_batches,
    mixing.baked_reshape,
    mixing.regrouped_rows,
    mixing.shifted_rows,
    mixing.moved_batch,
    mixing.works_along_batch,
)
_FOR_ANY_OTHER: tuple[Finder, ...] = (
    stale_shapes.false_stored_shape,
    lost_axes.nothing_selected,
    lost_axes.emptied,
    constants.one_for_each_column,
)
# The checks of these kinds run inputs of their own, so the shapes under the failing input explain nothing.
_WITH_OWN_INPUTS = ("padding_sensitive", "step_mismatch")
# Here the node did not return either, but it gave no reason.
_DEADLY_KINDS = ("crash", "hang", "out_of_memory")


def find_cause(oracle: Oracle, fault: Fault, is_periodic: bool) -> Cause | None:
    """Return the first cause that a finder for this kind of symptom can show, or None.

    `is_periodic` says that every multiple of some size passes, so that size is meant and was not baked in.
    """
    symptom = fault.symptom
    if symptom.cause or symptom.node is None or symptom.kind in (*REFERENCE_KINDS, *_WITH_OWN_INPUTS):
        return symptom.cause
    contrast = Contrast(oracle, fault, symptom.node, is_periodic)
    finders = _finders_for(symptom)
    for finder in finders:
        contrast.cured = None
        cause = finder(contrast)
        # Opening a branch or a loop adds nodes that the user's model does not have.
        if cause is None or cause.node not in oracle.variant.graph.nodes:
            continue
        if finders is not _FOR_A_REFUSAL or fault.suggestion:  # a verified repair takes the place of advice
            return cause
        if fault.warning and contrast.has_empty_input:  # nearly every export has one, and a trial takes time
            return dataclasses.replace(cause, has_advice=False)
        tried = with_advice_tried(cause, contrast, finder)
        # A constant size or a padding may be right. It is named only if changing it helps, or it is known why not.
        if tried.why not in (Why.MAKES_CONSTANT, Why.PADS_NEEDLESSLY) or tried.has_advice or tried.also_held_by:
            return tried
    return None


def _finders_for(symptom: Symptom) -> tuple[Finder, ...]:
    """Return the functions that may explain a symptom, in the order in which to ask them."""
    if symptom.kind == "load_error":
        return _FOR_A_LOAD_ERROR
    if symptom.STOPS_A_TRACE and symptom.kind not in _DEADLY_KINDS:
        return _FOR_A_REFUSAL
    if isinstance(symptom, Misdeclared):
        return _FOR_AN_OUTPUT_SHAPE
    if symptom.kind == "batch_mixing":
        return _FOR_MIXING
    return _FOR_ANY_OTHER
