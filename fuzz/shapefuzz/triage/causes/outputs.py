"""Causes of an output that contradicts its declared shape."""

import onnx

from hypothesis_onnx.model.graph import attribute, reads
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.semantics.cutoffs import is_plain_pool
from hypothesis_onnx.shapes.conditions import TRUE, Condition
from hypothesis_onnx.shapes.simplify import is_impossible
from hypothesis_onnx.shapes.sizes import Size, has_unknown, variables
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Misdeclared
from shapefuzz.model.declared_shapes import named_sizes, promised_sizes
from shapefuzz.triage.causes.contrast import Contrast
from shapefuzz.triage.causes.gains import runs_with_batch_kept
from shapefuzz.triage.causes.indices import end_of_table
from shapefuzz.triage.causes.misfits import Misfit, find_cure
from shapefuzz.triage.causes.mixing import regrouped_rows

# Even a network for audio shrinks its input by no more than this.
_LARGEST_STRIDE = 512


def _misdeclared(contrast: Contrast) -> Misdeclared:
    assert isinstance(contrast.symptom, Misdeclared)
    return contrast.symptom


def moved_axis(contrast: Contrast) -> Cause | None:
    """Name the node that moves a dim away from the axis for which the output declares it, for good."""
    symptom = _misdeclared(contrast)
    formulas = contrast.formulas(symptom.output)
    if symptom.axis is None or len(formulas) != len(symptom.declared):
        return None
    for declared_axis, name in enumerate(symptom.declared):
        dim = _formula_of_dim(contrast, name) if isinstance(name, str) else None
        if dim is None or formulas.count(dim) != 1:
            continue
        axis = formulas.index(dim)
        if axis == declared_axis or symptom.axis not in (axis, declared_axis):
            continue
        if mover := _mover(contrast, symptom.output, dim, declared_axis):
            return Cause(Why.MOVES_AXIS, mover.name, (name, declared_axis, symptom.output, axis))
    return None


def overrun_table(contrast: Contrast) -> Cause | None:
    """Name a lookup past the end of a table, which the optimiser has turned into a Slice that comes back short."""
    refusing = next(iter(contrast.failing.refusals), None)
    return end_of_table(contrast.after_cure(refusing)) if refusing else None


def overhanging_pool(contrast: Contrast) -> Cause | None:
    """Name a pool that gets less than one window, if the output is as declared wherever all windows fit."""
    proof = contrast.proof
    least = {label: max(size, proof.least_for_windows(label)) for label, size in proof.least.items()}
    if not _is_kept_from(contrast, least, TRUE):
        return None
    for pool in filter(is_plain_pool, contrast.upstream("slides window")):
        given, window = contrast.shape(pool.input[0]) or (), attribute(pool, "kernel_shape")
        if any(size < span for size, span in zip(given[2:], window, strict=False)):
            return Cause(Why.WINDOW_OVERHANGS, pool.name, (given, window))
    return None


def batch_named_twice(contrast: Contrast) -> Cause | None:
    """Blame the declaration, if the output has the batch on another axis, and the wrong one does not follow it at all.

    An exporter gives an axis the batch's name where the two happen to be equal, or where it has lost count.
    """
    symptom = _misdeclared(contrast)
    formulas = contrast.formulas(symptom.output)
    if symptom.axis is None or not _is_about_the_batch(contrast) or len(formulas) != len(symptom.declared):
        return None
    batch, wrong = _formula_of_dim(contrast, str(symptom.dim)), formulas[symptom.axis]
    if batch is None or wrong is None or has_unknown(wrong) or not variables(wrong).isdisjoint(variables(batch)):
        return None
    if (symptom.dim, batch) not in zip(symptom.declared, formulas, strict=True):
        return None
    return Cause(Why.BATCH_NAMED_TWICE, contrast.node.name, (symptom.axis, symptom.output, symptom.dim))


def _formula_of_dim(contrast: Contrast, name: str) -> "Size | None":
    """Return the size that the analysis has for the first input axis that is declared under this name."""
    for port in contrast.variant.inputs:
        for declared, formula in zip(port.shape or (), contrast.formulas(port.name), strict=False):
            if declared == name:
                return formula
    return None


def _mover(contrast: Contrast, value: str, dim: Size, axis: int) -> onnx.NodeProto | None:
    """Follow a dim upstream to the last tensor that has it on this axis, and return the node that reads that tensor.

    That node moved the dim off the axis for which the output declares it. None unless it only rearranges.
    """
    while node := contrast.graph.producer.get(value):
        carriers = [name for name in reads(node) if contrast.formulas(name).count(dim) == 1]
        if not carriers:
            return None
        value = carriers[0]
        if contrast.formulas(value).index(dim) == axis:
            return node if has_trait(node, "rearranges") else None
    return None


def resized_output(contrast: Contrast) -> Cause | None:
    """Name the node that gives the output a size which does not follow the dim that is declared for it."""
    symptom = _misdeclared(contrast)
    if symptom.axis is None or not isinstance(symptom.dim, str):
        return None
    if contrast.shape(symptom.output) != symptom.shape:  # as where the input runs only thanks to the optimiser
        return None
    cure = find_cure(contrast, [Misfit(symptom.output, symptom.shape, {symptom.axis: symptom.expected[0]})])
    if cure is None:
        return None
    if not (cure.is_constant or _absorbs_the_difference(contrast, cure.node)):
        return None  # an upsampling that doubles its input is right, though it could undo what went wrong before it
    return Cause(Why.STOPS_FOLLOWING, cure.node.name, (cure.shape, cure.wanted, symptom.dim))


def _absorbs_the_difference(contrast: Contrast, node: onnx.NodeProto) -> bool:
    """Whether the node gets other shapes under the two inputs, and gives the same.

    It is then the place at which the output's size stops following its dim.
    """
    given, made = node.input[0], node.output[0]
    gets_another_shape = contrast.passing_shape(given) not in (None, contrast.shape(given))
    return gets_another_shape and contrast.passing_shape(made) == contrast.shape(made)


def regrouped_batch(contrast: Contrast) -> Cause | None:
    """Name the Reshape that merges or splits the samples, if the output has the wrong number of rows."""
    cause = regrouped_rows(contrast) if _is_about_the_batch(contrast) else None
    if cause is None:
        return None
    return Cause(Why.REGROUPS_SAMPLES, cause.node, cause.facts, has_advice=runs_with_batch_kept(contrast, cause.node))


def _is_about_the_batch(contrast: Contrast) -> bool:
    """Return whether the axis that has the wrong size is declared to be the batch."""
    rows = contrast.proof.rows
    return rows is not None and _misdeclared(contrast).dim == rows.dim


def false_declaration(contrast: Contrast) -> Cause | None:
    """Where no node is to blame, say what the declaration promises that the graph does not keep.

    The name of the batch is never blamed. Samples were lost or added, and another name would only hide that.
    """
    symptom = _misdeclared(contrast)
    if symptom.dim is None or contrast.has_empty_input or _is_stretched_from_one(contrast, symptom):
        return None
    # An input that some node refuses has run only thanks to the optimiser, and that is no fault of the declaration.
    if _is_about_the_batch(contrast) or contrast.failing.refusals:
        return None
    formulas = contrast.formulas(symptom.output)
    if isinstance(symptom.dim, str) and symptom.axis is not None and symptom.axis < len(formulas):
        size = formulas[symptom.axis]
        if not _is_alike_on_every_path(contrast, symptom.output, symptom.axis):
            size = None
        if isinstance(size, int):  # it was traced, and another name would only hide that
            return Cause(Why.CONSTANT_AXIS, contrast.node.name, (symptom.axis, symptom.output, symptom.dim, size))
        if rounding := _rounding(size, _formula_of_dim(contrast, symptom.dim)):
            return Cause(Why.ROUNDS_AXIS, contrast.node.name, (symptom.axis, symptom.output, symptom.dim, *rounding))
    why = Why.MISNAMED_AXIS if isinstance(symptom.dim, str) else Why.STALE_NUMBER
    return Cause(why, contrast.node.name, (symptom.axis, symptom.output, symptom.dim))


def _is_alike_on_every_path(contrast: Contrast, output: str, axis: int) -> bool:
    """Whether an output's axis has one formula for all inputs. A branch for small ones may give it a plain number."""
    shapes = [path.tensors[output].shape or () for path in contrast.proof.analysis.paths if output in path.tensors]
    return len({shape[axis : axis + 1] for shape in shapes}) == 1


def _rounding(size: "Size | None", dim: "Size | None") -> tuple[str, int] | None:
    """Return the direction and the step, if a size is a dim that has been rounded to a multiple."""
    if size is None or dim is None:
        return None
    for step in range(2, _LARGEST_STRIDE + 1):
        if size == step * (dim // step):
            return "down", step
        if size == step * ((dim + step - 1) // step):
            return "up", step
    return None


def _is_stretched_from_one(contrast: Contrast, symptom: Misdeclared) -> bool:
    """Whether the axis should be 1 here, and is right at a larger size: that of the passing input, or every one.

    Broadcasting lets a size of 1 through where others raise, so such an axis may well have the right name.
    """
    sizes = named_sizes(contrast.variant.inputs, contrast.passing_feed or {})
    usual_size = max(promised_sizes(symptom.dim, sizes), default=1)
    if symptom.expected != (1,):
        return False
    proof = contrast.proof
    least = proof.least | {str(symptom.dim): 2}
    is_kept_if_larger = _is_kept_from(contrast, least, proof.runs)
    return usual_size > 1 or is_kept_if_larger


def _is_kept_from(contrast: Contrast, least: dict[str, int], given: Condition) -> bool:
    """Whether the graph shows that the wrong axis is as declared at all the given sizes, from the least ones on."""
    symptom = _misdeclared(contrast)
    kept = contrast.proof.promise(contrast.variant.outputs, symptom.output, symptom.axis)
    return kept is not None and is_impossible(~kept, given, least)
