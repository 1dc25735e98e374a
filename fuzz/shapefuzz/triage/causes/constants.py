"""Causes that lie in a constant which an earlier node takes without complaint, though it fits only some sizes."""

from collections.abc import Iterator

import onnx

from hypothesis_onnx.model.graph import int_attribute
from hypothesis_onnx.ops import has_trait
from hypothesis_onnx.shapes.periodic import PeriodicSet, size_set
from hypothesis_onnx.shapes.sizes import Expr, Size, Variable
from shapefuzz.core.causes import Cause, Why
from shapefuzz.core.symptoms import Misdeclared, Shape
from shapefuzz.triage.causes.contrast import Contrast


def frozen_padding(contrast: Contrast) -> Cause | None:
    """Name a Pad whose constant amounts fill up a block at only some sizes, if filling it up here cures the input."""
    for node in contrast.upstream("resizes"):
        if node.op_type != "Pad" or any(map(contrast.is_fed, node.input[1:])):
            continue
        given, padded = contrast.shape(node.input[0]), contrast.shape(node.output[0])
        if given is None or padded is None or 0 in given:
            continue
        wanted = _in_whole_blocks(contrast, node, given, padded)
        if wanted != padded and contrast.is_cured_by_shapes({node.output[0]: wanted}):
            return Cause(Why.FROZEN_PADDING, node.name, (given, padded, wanted, contrast.node.name))
    return None


def _in_whole_blocks(contrast: Contrast, pad: onnx.NodeProto, given: Shape, padded: Shape) -> Shape:
    """Return what a Pad would give if it filled up each block, or what it gives now if that is not its purpose.

    Its purpose shows in the sizes that run. If it adds 1, and just the sizes 3, 7, 11, ... run, it fills blocks of 4.
    """
    wanted = list(padded)
    adds_something = False
    for axis, formula in enumerate(contrast.formulas(pad.input[0])):
        sizes, amount = _sizes_that_run(contrast, formula), padded[axis] - given[axis]
        if sizes is None or sizes.period == 1:
            continue
        if 0 <= amount < sizes.period and sizes.residues == (-amount % sizes.period,):
            wanted[axis] = given[axis] + -given[axis] % sizes.period
            adds_something = adds_something or amount > 0
    return tuple(wanted) if adds_something else padded


def _sizes_that_run(contrast: Contrast, formula: "Size | None") -> PeriodicSet | None:
    """Return the sizes that the graph allows an axis, if that axis is simply a dim of the inputs."""
    if not isinstance(formula, Expr) or not isinstance(formula.atom, Variable):
        return None
    demand = contrast.proof.demand_on(formula.atom.name)
    return size_set(demand) if demand.variables else None


def stretched_to_constant(contrast: Contrast) -> Cause | None:
    """Name an earlier node that broadcasts an axis of 1 to the size of a constant, if not doing so cures the input.

    That node refuses most sizes itself. Only a size of 1 gets through it, and then fails later.
    """
    for node, (constant, given, made) in _stretching_nodes(contrast):
        if contrast.is_cured_by_shapes({node.output[0]: given}):
            return Cause(Why.STRETCHES_TO_CONSTANT, node.name, (constant, given, made, contrast.node.name))
    return None


def stretched_output(contrast: Contrast) -> Cause | None:
    """Name the first node that broadcasts an axis of 1 to the very size which an output has in place of a 1."""
    symptom = contrast.symptom
    if not isinstance(symptom, Misdeclared) or symptom.axis is None or symptom.expected != (1,):
        return None
    for node, (constant, given, made) in _stretching_nodes(contrast):
        if (1, symptom.shape[symptom.axis]) in zip(given, made, strict=True):
            return Cause(Why.STRETCHES_OUTPUT, node.name, (constant, given, made))
    return None


def _stretching_nodes(contrast: Contrast) -> Iterator[tuple[onnx.NodeProto, tuple[Shape, Shape, Shape]]]:
    """Yield each node that broadcasts an axis of 1 to a constant, with the shapes of constant, operand and result."""
    for node in contrast.upstream():
        fed = [name for name in node.input if contrast.is_fed(name)]
        constants = [name for name in node.input if name and not contrast.is_fed(name)]
        if len(fed) != 1 or len(constants) != 1:
            continue
        given, constant, made = contrast.shape(fed[0]), contrast.shape(constants[0]), contrast.shape(node.output[0])
        if given is None or constant is None or made is None:
            continue
        if _is_stretched(given, contrast.passing_shape(fed[0]) or (), constant, made):
            yield node, (constant, given, made)


def _is_stretched(given: Shape, usual: Shape, constant: Shape, made: Shape) -> bool:
    """Return whether the result differs from the operand only in axes of 1, which usually have the constant's size.

    `given` and `made` are the operand and the result under the failing input, and `usual` is the operand under the
    passing one. Such an axis got past the constant only by being broadcast.
    """
    if given == made or not len(constant) <= len(given) == len(usual) == len(made):
        return False
    aligned = (1,) * (len(given) - len(constant)) + constant
    for size, usual_size, constant_size, result_size in zip(given, usual, aligned, made, strict=True):
        if size != result_size and not (size == 1 and usual_size == constant_size == result_size):
            return False
    return True


def one_for_each_column(contrast: Contrast) -> Cause | None:
    """Name a quantised product whose scales, zero points or bias are for another number of columns than it gets."""
    node = contrast.node
    is_product = has_trait(node, "quantised") and has_trait(node, "multiplies matrices")
    if not is_product or not contrast.symptom.STOPS_A_TRACE or int_attribute(node, "transB"):
        return None
    matrices = [name for name in node.input if len(contrast.shape(name) or ()) >= 2]
    if len(matrices) != 2:
        return None
    shape, usual = contrast.shape(matrices[1]), contrast.passing_shape(matrices[1])
    if not shape or not usual or usual[-1] in (1, shape[-1]):
        return None
    for name in node.input:
        if not contrast.is_fed(name) and contrast.shape(name) == usual[-1:]:
            return Cause(Why.PER_COLUMN_CONSTANT, node.name, (name, usual[-1], shape[-1]))
    return None
